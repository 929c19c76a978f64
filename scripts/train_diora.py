"""Train the runs that the model card compares. The same command resumes, and skips what is finished.

  python -m scripts.train_diora                        every run, in order: about 14 CPU hours
  python -m scripts.train_diora appendix-c0-s1 ...     only these; other runs may go on beside them
  python -m scripts.train_diora --list

Each run gets the folder RUNS/NAME, and the CPU seconds that it has used go to RUNS/NAME.cpu.
"""

from __future__ import annotations

import argparse
import csv
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event, Thread

from baselines.errors import UserError, unknown_name
from baselines.runtime.files import write_atomically
from diora_model.training.recipes import RECIPES
from probing.cli.launch import launch
from probing.cli.main import main

SEEDS, CODES = (0, 1, 2), (0, 70)
# The pair with the best dev F1 goes on, this many steps at a time, until neither model's best score rises.
LONGER, MORE_STEPS = "appendix-longer", 1000

_APPENDIX = "train --recipe appendix --text {nli}"
_DISTIL = "distill --text conll2000 --votes {runs}/votes"
_FIRST = f"{_DISTIL} --teacher small --student-steps 1000"
_AGAIN = f"{_DISTIL} --teacher {{runs}}/distilled-g1/student-1/best.safetensors --seed 1"
_ATTENTION = f"{_AGAIN} --max-words 30 --grammars 3 --attention google-bert/bert-base-uncased"
_PAIRS = {f"appendix-c{c}-s{s}": f"{_APPENDIX} --codes {c} --seed {s}" for s in SEEDS for c in CODES}
_APPENDIX_TEACHERS = " ".join(f"{{runs}}/appendix-c0-s{seed}/best.safetensors" for seed in SEEDS)
RUNS = {
    **_PAIRS,
    "appendix-c70-s0-normal-codes": f"{_APPENDIX} --codes 70 --normal-codes",
    "distilled-g1": _FIRST,
    "distilled-g0": f"{_FIRST} --grammars 0",
    "distilled-g1-hard": f"{_FIRST} --hard-chart",
    "distilled-g1-pmi": f"{_FIRST} --pmi 0.05",
    "distilled-g1-no-capitals": f"{_FIRST} --capitals 0",
    "distilled-g1-many-teachers": f"{_FIRST} --teacher {_APPENDIX_TEACHERS} --teachers 2 "
    "--teacher-sizes 64 128 --teacher-vectors FacebookAI/roberta-base openai-community/gpt2",
    "distilled-g1-again-trees-0.4": f"{_AGAIN} --grammar-weight 6 --student-steps 1000 --tree-weight 0.4",
    "distilled-attention": f"{_ATTENTION} --student-steps 2000",
    "distilled-attention-trees-0.4": f"{_ATTENTION} --student-steps 2000 --tree-weight 0.4",
    "ablations": "ablate --text {nli} --size 48 --max-words 12 --steps 1500 --eval-every 500 --seeds 3 "
    "--runs {runs}/ablation-models",
    LONGER: f"{_APPENDIX}, for the best pair while its dev F1 rises",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="(default: all)")
    parser.add_argument("--runs", type=Path, default=Path("runs"), metavar="DIR", help="(default: runs)")
    parser.add_argument(
        "--nli", nargs="+", default=["snli", "multinli"], metavar="PATH", help="(default: download both)"
    )
    parser.add_argument("--list", action="store_true", help="show each run's command, and stop")


def run(args: argparse.Namespace) -> int:
    for name in set(args.names) - RUNS.keys():
        raise unknown_name("run", name, RUNS)
    for name in args.names or RUNS:
        print(f"{name}: {RUNS[name]}", flush=True)
        if not args.list and (status := _carry_on(args) if name == LONGER else _run(args, name, RUNS[name])):
            return status
    return 0


def _run(args: argparse.Namespace, name: str, command: str) -> int:
    words = [args.nli if word == "{nli}" else [word.format(runs=args.runs)] for word in command.split()]
    with _cpu_counted(args.runs / f"{name}.cpu"):
        return main([*(word for some in words for word in some), "--out", str(args.runs / name)])


def _carry_on(args: argparse.Namespace) -> int:
    """Go on with copies of the best pair, so that all seeds can still be compared at equal steps."""
    steps = RECIPES["appendix"].steps
    scores = {name: _dev_scores(args.runs / name) for name in _PAIRS}
    if unfinished := [name for name, own in scores.items() if steps not in own]:
        raise UserError(f"{LONGER} chooses among finished runs. First train {' '.join(unfinished)}")
    seed = max(SEEDS, key=lambda s: sum(max(scores[f"appendix-c{c}-s{s}"].values()) for c in CODES))
    pair = {f"{LONGER}-c{codes}": f"appendix-c{codes}-s{seed}" for codes in CODES}
    for name, source in pair.items():
        if not (args.runs / name).exists():
            shutil.copytree(args.runs / source, copy := args.runs / f"{name}.partial", dirs_exist_ok=True)
            copy.rename(args.runs / name)
    rising = True
    while rising:
        steps, rising = steps + MORE_STEPS, False
        for name, source in pair.items():
            if status := _run(args, name, f"{_PAIRS[source]} --steps {steps}"):
                return status
            so_far = {step: f1 for step, f1 in _dev_scores(args.runs / name).items() if step <= steps}
            rising |= max(so_far, key=so_far.__getitem__) > steps - MORE_STEPS
    return 0


def _dev_scores(folder: Path) -> dict[int, float]:
    lines = (folder / "log.csv").read_text().splitlines() if (folder / "log.csv").exists() else []
    return {int(row["step"]): float(row["dev_f1"]) for row in csv.DictReader(lines)}


@contextmanager
def _cpu_counted(path: Path) -> Iterator[None]:
    """Add the block's CPU time to the number in a file, often enough that a killed run loses little."""
    offset, ended = (float(path.read_text()) if path.exists() else 0) - time.process_time(), Event()

    def count() -> None:
        last = False
        while not last:
            last = ended.wait(20)
            write_atomically(path, f"{offset + time.process_time():.0f}\n")

    (counter := Thread(target=count)).start()
    try:
        yield
    finally:
        ended.set()
        counter.join()


if __name__ == "__main__":
    raise SystemExit(launch(__doc__, add_arguments, run))
