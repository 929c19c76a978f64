"""Score shipped checkpoints, or folders of `train` and `distill`, into the CSV file beside the model card.

  python -m scripts.score_diora runs/appendix-* runs/distilled-*
  python -m scripts.score_diora small appendix distilled --split test

A run's row replaces its earlier one, and so does its log in logs.csv. Choose on dev; --split test is for the
models that were chosen. It ends with the codebook's effect in each recipe, and its 95% interval over the
seeds (Student's t).
"""

from __future__ import annotations

import argparse
import csv
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean

from scipy.stats import ttest_1samp

from baselines.errors import UserError
from baselines.runtime.files import write_atomically
from diora_model.checkpoint import read_checkpoint
from diora_model.shipped import CHECKPOINTS, FOLDER
from diora_model.training.recipes import RECIPES
from diora_model.training.trainer import RunFolder
from probing.cli.flags import add_data_flags, add_runtime_flags, dataset_from, runtime_from
from probing.cli.main import launch
from probing.corpora.csv_output import csv_text
from scripts.diora_scores import cluster_scores, unlabelled_scores
from scripts.train_diora import RUNS

COLUMNS = ["run", "dataset", "split", "steps", "chosen_step", "cpu_seconds"]
COLUMNS += ["unlabelled_final", "unlabelled_segments", "gold_cells", "induced_cells"]
COLUMNS += ["gold_code_scores", "induced_code_scores", "trained_on", "settings"]
LOG_COLUMNS = ["run", "step", "loss", "dev_f1"]
_SCORERS: list[Callable[..., dict[str, float]]] = [unlabelled_scores, cluster_scores]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", metavar="NAME|DIR", help="files among them are skipped")
    parser.add_argument("--split", choices=("dev", "test"), default="dev", help="(default: dev)")
    text = "best, last or step-N. Rows of any but the best are named RUN/NAME (default: best)"
    parser.add_argument("--checkpoint", default="best", metavar="NAME", help=text)
    parser.add_argument("--gold-only", action="store_true", help="only cluster gold trees, which is faster")
    parser.add_argument("--csv", type=Path, default=FOLDER / "runs.csv", help="(default: the model card's)")
    add_data_flags(parser)
    add_runtime_flags(parser)


def run(args: argparse.Namespace) -> None:
    rows = {(row["run"], row["dataset"], row["split"]): row for row in _read(args.csv, COLUMNS)}
    dataset, suffix = dataset_from(args), f"/{args.checkpoint}" * (args.checkpoint != "best")
    scorers = [partial(cluster_scores, trees=["gold"])] if args.gold_only else _SCORERS
    for model in args.models:
        for row, checkpoint in (
            _shipped(model) if model in CHECKPOINTS else _trained(Path(model), args, suffix)
        ):
            row |= {"dataset": dataset.name, "split": args.split}
            for scorer in scorers:
                scores = scorer(checkpoint, dataset, args.split, runtime_from(args))
                row |= {column: f"{score:.2f}" for column, score in scores.items()}
            rows[row["run"], dataset.name, args.split] = row
            _write(args.csv, COLUMNS, rows.values())
            print(
                ", ".join(f"{column} {row[column]}" for column in COLUMNS[:-2] if row.get(column)), flush=True
            )
    here = {run: row for (run, *where), row in rows.items() if where == [dataset.name, args.split]}
    for name, gains in codebook_effects(here).items():
        if len(gains) > 1:
            low, high = ttest_1samp(gains, 0).confidence_interval()
            print(f"{name}: {fmean(gains):+.1f} ({low:+.1f} to {high:+.1f}), {len(gains)} seeds")


def _shipped(name: str) -> Iterator[tuple[dict[str, str], Path]]:
    for path in filter(None, (CHECKPOINTS[name].plain, CHECKPOINTS[name].coded)):
        yield {"run": f"shipped/{path.stem}"} | _facts(path), path


def _trained(folder: Path, args: argparse.Namespace, suffix: str) -> Iterator[tuple[dict[str, str], Path]]:
    """The row and checkpoint of a run, or of each of its students. Their logs go to logs.csv."""
    students, cpu = sorted(folder.glob("student-*")), folder.with_name(f"{folder.name}.cpu")
    for own in [] if folder.is_file() else students or [folder]:
        if not RunFolder(own).last.exists():
            print(f"{own}: no checkpoint yet")
            continue
        name = f"{folder.name}/{own.name}" if students else folder.name
        logs = _read(logs_file := args.csv.with_name("logs.csv"), LOG_COLUMNS)
        logs = [line for line in logs if line["run"] != name]
        logs += [line | {"run": name} for line in _read(own / "log.csv", LOG_COLUMNS[1:])]
        _write(logs_file, LOG_COLUMNS, logs)
        row = _facts(checkpoint := own / f"{args.checkpoint}.safetensors") | {
            "run": name + suffix,
            "steps": str(read_checkpoint(RunFolder(own).last).training["history"][-1][0]),
            "cpu_seconds": cpu.read_text().strip() if cpu.exists() else "",
        }
        yield row | {"settings": RUNS.get(folder.name, row["settings"])}, checkpoint


def _read(path: Path, columns: Sequence[str]) -> list[dict[str, str]]:
    stored = csv.DictReader(path.read_text("utf-8-sig").splitlines() if path.exists() else [])
    if stored.fieldnames not in (None, columns):
        raise UserError(f"{path} has other columns than {', '.join(columns)}, so it is left as it is")
    return list(stored)


def _write(path: Path, columns: Sequence[str], rows: Iterable[dict[str, str]]) -> None:
    write_atomically(path, csv_text(columns, ([*map(row.get, columns)] for row in rows)))


def _facts(checkpoint: Path) -> dict[str, str]:
    best, usual = read_checkpoint(checkpoint).training, RECIPES["fast"].flat()
    changed = [
        name
        for name in usual
        if name != "word_vectors" and best["settings"].get(name, usual[name]) != usual[name]
    ]
    return {
        "chosen_step": str(best["history"][-1][0]),
        "trained_on": best["trained_on"],
        "settings": ", ".join(f"{name} {best['settings'][name]}" for name in changed),
    }


def codebook_effects(rows: Mapping[str, Mapping[str, str]]) -> dict[str, list[float]]:
    """By recipe, codebook and column, each seed's gain in cluster F1 over its twin without a codebook."""
    effects = defaultdict(list)
    for run, coded in rows.items():
        if not (parts := re.fullmatch(r"(.+)-(c70.*)(-s[0-9]+)(/.+)?", run)):
            continue
        recipe, book, seed, checkpoint = parts.groups("")
        if (plain := rows.get(f"{recipe}-c0{seed}{checkpoint}")) and plain["steps"] == coded["steps"]:
            for column in ("gold_cells", "gold_code_scores"):
                gain = float(coded[column]) - float(plain["gold_cells"])
                effects[f"{recipe}-{book}{checkpoint}, {coded['steps']} steps, {column}"].append(gain)
    return effects


if __name__ == "__main__":
    raise SystemExit(launch(__doc__, add_arguments, run))
