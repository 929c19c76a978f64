"""Train the runs that the model card compares. The same command resumes, and skips what is finished.

  python -m scripts.train_diora                        every run, in order: about 25 CPU hours
  python -m scripts.train_diora appendix-c0-s1 ...     only these; other runs may go on beside them
  python -m scripts.train_diora --list

Each run gets the folder RUNS/NAME, and the CPU seconds that it has used go to RUNS/NAME.cpu.
"""

from __future__ import annotations

import argparse
import csv
import json
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from threading import Event, Thread

from baselines.errors import UserError, unknown_name
from baselines.runtime.files import digest, file_digest, write_atomically
from baselines.runtime.settings import Runtime
from diora_model.checkpoint import read_checkpoint
from diora_model.training.recipes import RECIPES
from diora_model.training.trainer import RunFolder
from probing.cli.main import launch, main
from probing.corpora import load_dataset
from scripts.diora_scores import cluster_scores

SEEDS, CODES = (0, 1, 2), (0, 70)
# The pair with the best cluster F1 on dev is trained on, so many steps at a time. It stops when neither that
# score nor a model's unlabelled F1 has had a new best for so many.
LONGER, MORE_STEPS, PATIENCE = "appendix-longer", 1000, 2000

_APPENDIX = "train --recipe appendix --text {nli}"
_DISTIL = "distill --text conll2000 --votes {runs}/votes"
_FIRST = f"{_DISTIL} --teacher small --student-steps 1000"
_AGAIN = f"{_DISTIL} --teacher {{runs}}/distilled-g1/student-1/best.safetensors --seed 1"
_ATTENTION = (
    f"{_DISTIL} --teacher small --max-words 30 --grammars 3 --attention google-bert/bert-base-uncased"
)
_PAIRS = {f"appendix-c{c}-s{s}": f"{_APPENDIX} --codes {c} --seed {s}" for s in SEEDS for c in CODES}
_APPENDIX_TEACHERS = " ".join(f"{{runs}}/appendix-c0-s{seed}/best.safetensors" for seed in SEEDS)
_LONGER_TEACHERS = " ".join(f"{{runs}}/{LONGER}-c{codes}/step-8000.safetensors" for codes in CODES)
# The codebook on the paper's kind of word vectors. Runs of one seed start alike, and see the same batches.
_BOOKS = {"c0": "--codes 0", "c70": "--codes 70", "c70-identity": "--codes 70 --no-code-projection"}
_MINI = {
    f"mini-{recipe}-{book}-s{seed}": f"{command} --word-vectors elmo:mini {_BOOKS[book]} --seed {seed}"
    for recipe, command, seeds, books in (
        ("fast", "train --text conll2000 --precision bfloat16", range(5), _BOOKS),
        ("appendix", _APPENDIX, SEEDS, ("c0", "c70")),
        ("appendix-bfloat16", f"{_APPENDIX} --precision bfloat16", SEEDS, ("c0", "c70")),
    )
    for seed in seeds
    for book in books
}
RUNS = {
    **_PAIRS,
    LONGER: f"{_APPENDIX}, for the best pair while its dev F1 rises",
    "appendix-c70-s0-normal-codes": f"{_APPENDIX} --codes 70 --normal-codes",
    **{f"small-c{c}-s{s}": f"train --text conll2000 --codes {c} --seed {s}" for s in SEEDS for c in CODES},
    "distilled-g1": _FIRST,
    "distilled-g0": f"{_FIRST} --grammars 0",
    "distilled-g1-hard": f"{_FIRST} --hard-chart",
    "distilled-g1-pmi": f"{_FIRST} --pmi 0.05",
    "distilled-g1-no-capitals": f"{_FIRST} --capitals 0",
    "distilled-g1-many-teachers": f"{_FIRST} --teacher {_APPENDIX_TEACHERS} --teachers 2 "
    "--teacher-sizes 64 128 --teacher-vectors FacebookAI/roberta-base openai-community/gpt2",
    "distilled-g1-again-trees-0.4": f"{_AGAIN} --grammar-weight 6 --student-steps 1000 --tree-weight 0.4",
    "distilled-attention": f"{_ATTENTION} --student-steps 2000",
    "distilled-attention-wide": f"{_ATTENTION} --student-steps 5000 --size 192 --tree-weight 1",
    "distilled-attention-trees-0.4": f"{_ATTENTION} --student-steps 2000 --tree-weight 0.4",
    "distilled-attention-appendix": f"{_ATTENTION} --teacher {_LONGER_TEACHERS} --student-steps 2000 "
    "--size 400 --tree-weight 1",
    # A run's grammars have its seed and the next two, so these runs share none.
    **{
        f"distilled-s{seed}": f"{_ATTENTION} --start appendix --student-steps 3000 --size 400 "
        f"--tree-weight 1 --seed {seed}"
        for seed in (0, 3, 6)
    },
    **_MINI,
    "ablations": "ablate --text {nli} --size 48 --max-words 12 --steps 1500 --eval-every 500 --seeds 3 "
    "--runs {runs}/ablation-models",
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
        if not args.list and (
            status := _carry_on(args) if name == LONGER else run_training(args, name, RUNS[name])
        ):
            return status
    return 0


def run_training(args: argparse.Namespace, name: str, command: str) -> int:
    words = [args.nli if word == "{nli}" else [word.format(runs=args.runs)] for word in command.split()]
    with _cpu_counted(args.runs / f"{name}.cpu"):
        return main([*(word for some in words for word in some), "--out", str(args.runs / name)])


def _carry_on(args: argparse.Namespace) -> int:
    """Go on with copies of the best pair, so that all seeds can still be compared at equal steps."""
    steps = RECIPES["appendix"].steps
    if unfinished := [name for name in _PAIRS if steps not in _dev_scores(args.runs / name)]:
        raise UserError(f"{LONGER} chooses among finished runs. First train {' '.join(unfinished)}")
    pairs = [[f"appendix-c{codes}-s{seed}" for codes in CODES] for seed in SEEDS]
    sources = max(pairs, key=lambda pair: _noted_f1(args.runs, [RunFolder(args.runs / n).last for n in pair]))
    folders, scores = [args.runs / f"{LONGER}-c{codes}" for codes in CODES], {}
    for folder, source in zip(folders, sources, strict=True):
        if not folder.exists():
            shutil.copytree(args.runs / source, copy := folder.with_suffix(".partial"), dirs_exist_ok=True)
            copy.rename(folder)
    while True:
        for folder, source in zip(folders, sources, strict=True):
            if not (kept := folder / f"step-{steps}.safetensors").exists():
                if status := run_training(args, folder.name, f"{_PAIRS[source]} --steps {steps}"):
                    return status
                keep_weights(RunFolder(folder).last, kept)
        scores[steps] = _noted_f1(args.runs, [folder / kept.name for folder in folders])
        print(f"{LONGER}, step {steps}: cluster F1 {scores[steps]:.2f} on dev", flush=True)
        parsing = [{n: f1 for n, f1 in _dev_scores(folder).items() if n <= steps} for folder in folders]
        peaks = [max(own, key=own.__getitem__) for own in (scores, *parsing)]
        if max(peaks) <= steps - PATIENCE:
            print(f"{LONGER}: the pair to ship is from step {peaks[0]}")
            return 0
        steps += MORE_STEPS


def _noted_f1(runs: Path, pair: Sequence[Path]) -> float:
    """A pair's cluster F1, which a run that resumes does not compute again."""
    notes, key = runs / f"{LONGER}.json", digest(*map(file_digest, pair))
    noted: dict[str, float] = json.loads(notes.read_text()) if notes.exists() else {}
    if key not in noted:
        noted[key] = cluster_f1(pair)
        write_atomically(notes, json.dumps(noted))
    return noted[key]


def cluster_f1(pair: Sequence[Path]) -> float:
    """The mean over cells and code scores, on the gold trees of dev."""
    dataset = load_dataset()
    return fmean(
        f1 for path in pair for f1 in cluster_scores(path, dataset, "dev", Runtime(), ["gold"]).values()
    )


def keep_weights(last: Path, kept: Path) -> None:
    saved = read_checkpoint(last)
    facts = {**saved.training, "chosen_on": "the pair's cluster F1 on the gold dev trees of wsj-sample"}
    replace(saved, training=facts, state={}).write(kept)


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
