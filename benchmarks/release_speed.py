"""Time the whole comparison beside that of version 0.2.0, on its rows, and say how far the scores differ.

  python -m benchmarks.release_speed

Each side starts from a cache that holds only the corpus. ELMo is left out, as that version had no weights.
"""

from __future__ import annotations

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from baselines.runtime.files import cache_root
from benchmarks.timing import clock, unpack_commit
from probing.cli.main import launch
from probing.corpora import load_dataset
from probing.records.store import Store

COMMIT = "1f56b48"
ENCODERS = "--encoder bert diora diora-cb diora-cb-scores"
# The first checkpoint lends its trees and its size to the others' rows. In that version it was `small`.
CHECKPOINTS = "--diora small appendix distilled --diora-cb small appendix"
NOT_POINTS = {"strength", "inertia"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, help="keep the two folders of results here")


def run(args: argparse.Namespace) -> None:
    load_dataset()
    with tempfile.TemporaryDirectory() as scratch:
        folder, out = Path(scratch), (args.out or Path(scratch)).resolve()
        before = seconds(unpack_commit(COMMIT, folder / "code"), ENCODERS, out / "before")
        after = seconds(Path.cwd(), f"{ENCODERS} {CHECKPOINTS}", out / "after")
        print(f"{before:.0f} s at {COMMIT}, {after:.0f} s now, {before / after:.2f} times as fast")
        print(differences(out / "before", out / "after"))


def seconds(code: Path, flags: str, out: Path) -> float:
    """The time of `compare` from the packages in `code`."""
    with tempfile.TemporaryDirectory() as cache:
        shutil.copytree(cache_root(None) / "corpora", Path(cache, "corpora"))
        command = [sys.executable, "-m", "probing.compare", *flags.split(), "--force"]
        start = clock()
        subprocess.run([*command, "--cache-dir", cache, "--out", out], cwd=code, check=True)
        return clock() - start


def differences(before: Path, after: Path) -> str:
    """How many rows the two folders share, and the largest change in each score."""
    old, new = ({r.row: r.scores for r in Store(out).records() if r.ok} for out in (before, after))
    largest: dict[str, float] = {}
    for row in (shared := old.keys() & new.keys()):
        for name in (old[row].keys() & new[row].keys()) - NOT_POINTS:
            largest[name] = max(largest.get(name, 0), abs(old[row][name] - new[row][name]))
    lines = [f"{name}: at most {change:.2f}" for name, change in sorted(largest.items())]
    return "\n".join([f"{len(old)} rows before, {len(new)} now, {len(shared)} in both", *lines])


if __name__ == "__main__":
    raise SystemExit(launch(__doc__, add_arguments, run))
