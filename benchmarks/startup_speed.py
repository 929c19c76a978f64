"""Time predict, tag, embed and match on one row, beside an earlier commit of this repository.

  python -m benchmarks.startup_speed 1f56b48

Each figure is the median CPU time of a whole process. The two sides take turns, each with its bytecode
compiled as in an installed package. A command that the commit lacks is left out.
"""

from __future__ import annotations

import argparse
import compileall
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.timing import unpack_commit
from probing.classifier import EXAMPLE, example_export
from probing.cli.flags import whole_number
from probing.cli.main import PACKAGES, launch

# predict and tag use BERT-base, and the others their default model. match soon has its vectors cached.
LINES = {
    "predict": "predict classifier row.csv",
    "tag": "tag tagger row.csv",
    "embed": "embed row.csv --out vectors.npy",
    "match": "match row.csv --among row.csv",
}
FITS = {
    "predict": "fit --data terms.csv --out classifier --pool avg --layer 8",
    "tag": "fit --data terms.jsonl --out tagger --find --layer 8",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("commit")
    parser.add_argument("--only", nargs="+", choices=LINES, default=list(LINES))
    parser.add_argument("--repeats", type=whole_number(1), default=5, help="(default: 5)")


def run(args: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        then, now = unpack_commit(args.commit, folder / "then"), folder / "now"
        for package in PACKAGES:
            shutil.copytree(package, now / package)
        compileall.compile_dir(folder, quiet=1)
        shutil.copy(EXAMPLE, folder / "terms.csv")
        (folder / "terms.jsonl").write_text(example_export())
        (folder / "row.csv").write_text("text,phrase\nShe was given aspirin for her headache.,aspirin\n")
        for name in (name for name in args.only if (then / "probing" / f"{name}.py").exists()):
            if name in FITS:
                cpu_seconds(then, FITS[name])
            pairs = [[cpu_seconds(code, LINES[name]) for code in (then, now)] for _ in range(args.repeats)]
            before, after = map(median, zip(*pairs, strict=True))
            ratios = [old / new for old, new in pairs]
            print(
                f"{name}: {before:.1f} s at {args.commit}, {after:.1f} s now, {before / after:.2f} times as "
                f"fast ({min(ratios):.2f} to {max(ratios):.2f})"
            )


def cpu_seconds(code: Path, line: str) -> float:
    """The user and system time of a command of the packages in `code`, run in the folder above."""
    name, *rest = line.split()
    settings = os.environ | {"PYTHONPATH": str(code), "PHRASE_PROBE_CACHE": f"{code}-cache"}
    start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, "-m", f"probing.{name}", *rest]
    subprocess.run(command, cwd=code.parent, env=settings, check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start


if __name__ == "__main__":
    raise SystemExit(launch(__doc__, add_arguments, run))
