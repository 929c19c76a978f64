"""Score the folders of `train` and `distill` into the CSV file beside the model card.

  python -m scripts.score_diora runs/appendix-* runs/distilled-*

A run's row replaces its earlier one. Choose on dev; --split test is for the models that were chosen.
It ends with the codebook's effect, over the seeds of the appendix's pair that have all their steps.
"""

from __future__ import annotations

import argparse
import csv
import tempfile
from pathlib import Path
from statistics import fmean

from baselines.catalogue import Variant
from baselines.errors import UserError
from baselines.runtime.files import write_atomically
from baselines.runtime.settings import Runtime
from diora_model.checkpoint import read_checkpoint
from diora_model.encoder import DioraEncoder
from diora_model.shipped import FOLDER
from diora_model.training.folder import RunFolder
from diora_model.training.recipes import RECIPES
from probing.bracketing.brackets import unlabelled_f1
from probing.cli.data_flags import add_data_flags, dataset_from
from probing.cli.launch import launch
from probing.cli.runtime_flags import add_runtime_flags, runtime_from
from probing.corpora.types import Dataset
from probing.encoders.registry import Registry
from probing.records.store import Store
from probing.report.csv_files import csv_text
from probing.sweep.rows import Rows
from probing.sweep.runner import Sweep
from scripts.train_diora import RUNS, SEEDS

COLUMNS = ["run", "dataset", "split", "steps", "chosen_step", "cpu_seconds"]
COLUMNS += ["unlabelled_final", "unlabelled_segments", "gold_cells", "induced_cells"]
COLUMNS += ["gold_code_scores", "induced_code_scores", "trained_on", "settings"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR", help="files among them are skipped")
    parser.add_argument("--split", choices=("dev", "test"), default="dev", help="(default: dev)")
    parser.add_argument("--csv", type=Path, default=FOLDER / "runs.csv", help="(default: the model card's)")
    add_data_flags(parser)
    add_runtime_flags(parser)


def run(args: argparse.Namespace) -> None:
    stored = csv.DictReader(args.csv.read_text("utf-8-sig").splitlines() if args.csv.exists() else [])
    if stored.fieldnames not in (None, COLUMNS):
        raise UserError(f"{args.csv} has other columns, so it is not replaced")
    rows = {(row["run"], row["dataset"], row["split"]): row for row in stored}
    dataset = dataset_from(args)
    for folder in (folder for folder in args.folders if not folder.is_file()):
        students = sorted(folder.glob("student-*"))
        for own in students or [folder]:
            if not RunFolder(own).last.exists():
                print(f"{own}: no checkpoint yet")
                continue
            name = f"{folder.name}/{own.name}" if students else folder.name
            row = {"run": name, "dataset": dataset.name, "split": args.split} | _facts(RunFolder(own), folder)
            row |= _scores(RunFolder(own).best, dataset, args.split, runtime_from(args))
            rows[name, dataset.name, args.split] = row
            write_atomically(args.csv, csv_text(COLUMNS, ([*map(own.get, COLUMNS)] for own in rows.values())))
            print(
                ", ".join(f"{column} {row[column]}" for column in COLUMNS[:-2] if row.get(column)), flush=True
            )
    _print_effect({run: row for (run, *where), row in rows.items() if where == [dataset.name, args.split]})


def _facts(run: RunFolder, folder: Path) -> dict[str, str]:
    best, cpu = read_checkpoint(run.best).training, folder.with_name(f"{folder.name}.cpu")
    usual = RECIPES["fast"].flat()
    changed = [
        name
        for name in usual
        if name != "word_vectors" and best["settings"].get(name, usual[name]) != usual[name]
    ]
    return {
        "steps": str(read_checkpoint(run.last).training["history"][-1][0]),
        "chosen_step": str(best["history"][-1][0]),
        "cpu_seconds": cpu.read_text().strip() if cpu.exists() else "",
        "trained_on": best["trained_on"],
        "settings": RUNS.get(folder.name)
        or ", ".join(f"{name} {best['settings'][name]}" for name in changed),
    }


def _scores(checkpoint: Path, dataset: Dataset, split: str, runtime: Runtime) -> dict[str, str]:
    encoder, gold, scores = DioraEncoder(checkpoint, runtime=runtime), getattr(dataset, split), {}
    for rule in ("final", "segments"):
        trees = encoder.trees([sentence.words for sentence in gold], punctuation=rule)
        scores[f"unlabelled_{rule}"] = unlabelled_f1(gold, trees, dataset.punctuation)
    coded = encoder.model.codebook is not None
    kinds = {"diora-cb": "cells", "diora-cb-scores": "code_scores"} if coded else {"diora": "cells"}
    registry = Registry(runtime, models=dict.fromkeys(("diora", "diora_cb"), {"run": str(checkpoint)}))
    rows = Rows(dataset.name).clusterings(
        [Variant(kind, model="run") for kind in kinds], split, ("gold", "induced")
    )
    with tempfile.TemporaryDirectory() as scratch:
        sweep = Sweep(dataset, registry, Store(Path(scratch)), command="scripts.score_diora")
        for record in sweep.run([row for row in rows if row.encoder in kinds], "clustering"):
            if not record.ok:
                raise UserError(f"{checkpoint}: {record.status}")
            scores[f"{record.row.trees}_{kinds[record.row.encoder]}"] = record.scores["f1_mean"]
    return {name: f"{score:.2f}" for name, score in scores.items()}


def _print_effect(rows: dict[str, dict[str, str]]) -> None:
    finished = {name: row for name, row in rows.items() if row["steps"] == str(RECIPES["appendix"].steps)}
    pairs = [(finished.get(f"appendix-c0-s{seed}"), finished.get(f"appendix-c70-s{seed}")) for seed in SEEDS]
    for column in ("gold_cells", "gold_code_scores"):
        if gains := [
            float(coded[column]) - float(plain["gold_cells"]) for plain, coded in pairs if plain and coded
        ]:
            spread = f"{min(gains):+.1f} to {max(gains):+.1f}, {len(gains)} seeds"
            print(f"The codebook's effect on {column}: {fmean(gains):+.1f} ({spread})")


if __name__ == "__main__":
    raise SystemExit(launch(__doc__, add_arguments, run))
