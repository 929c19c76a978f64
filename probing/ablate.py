"""Run the paper's ablations of DIORA: train its models on one budget, score them, and draw its Figure 2.

  argmax   the highest of 25 code scores in place of k-means, on max10
  codes    25, 70, 100, 200, 300 and 400 codes, on dev
  layers   2 to 5 composition layers without a codebook, on dev

examples:
  phrase-probe ablate --text corpus.txt --size 64 --steps 1000
  phrase-probe ablate --recipe paper --seeds 3 --executor slurm --gpus 1 --time 24h

All three take ten models for each seed. The recipe's flags are the budget. The same command resumes.
"""

from __future__ import annotations

import argparse
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from baselines.errors import TrainingStopped, UnusableFolder, UserError
from diora_model.architecture import LAYERS
from probing.ablations import (
    ABLATIONS,
    PAPER_CODES,
    PAPER_LAYERS,
    Model,
    OutputFolder,
    Result,
    not_run,
    plan,
    score,
    write_views,
)
from probing.cli.flags import dataset_from, runtime_from, whole_number
from probing.cli.main import guard_from, launch, refuse_given
from probing.cli.slurm import JobArray, Slurm, add_executor_flags, check_paths, slurm_from
from probing.cli.training import add_training_flags, recipe_from, train_from
from probing.corpora.downloads import CORPORA, NLI_URLS
from probing.corpora.types import Dataset

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # The flags of probing.train, but for those that are given anew below.
    parser.conflict_handler = "resolve"
    group = parser.add_argument_group("ablations")
    add_training_flags(parser)
    group.add_argument("--ablation", nargs="+", choices=ABLATIONS, default=ABLATIONS, help="(default: all)")
    for flag, kind, default in (
        ("--codes", whole_number(1, 10_000), PAPER_CODES),
        ("--layers", whole_number(LAYERS[0], LAYERS[-1]), PAPER_LAYERS),
    ):
        text = f"the numbers to try (default: {' '.join(map(str, default))})"
        group.add_argument(flag, nargs="+", type=kind, default=default, metavar="N", help=text)
    group.add_argument(
        "--seeds", type=whole_number(1, 100), default=1, metavar="N", help="train each N times (default: 1)"
    )
    for flag, folder, text in (
        ("--out", "results/ablations", "tables"),
        ("--runs", "runs/ablations", "models"),
    ):
        group.add_argument(
            flag, type=Path, default=folder, metavar="DIR", help=f"for the {text} (default: {folder})"
        )
    group.add_argument("--no-dev", action="store_true", help=argparse.SUPPRESS)
    add_executor_flags(parser)


def run(args: argparse.Namespace) -> int:
    if args.no_dev:
        raise UserError("the ablations are scored on a treebank, so --no-dev does not apply")
    for ablation in {"codes", "layers"}.difference(args.ablation):
        refuse_given(args, [ablation], f"goes with --ablation {ablation}")
    args.out, args.runs = args.out.expanduser(), args.runs.expanduser()
    first = args.seed or 0
    models = plan(args.ablation, args.codes, args.layers, range(first, first + args.seeds))
    slurm = slurm_from(args)
    given = (args.text, args.data, args.train, args.dev, args.test)
    check_paths([path for paths in given for path in paths or ()], [*NLI_URLS, *CORPORA])
    return _train_and_score(args, models, slurm)


def _train_and_score(args: argparse.Namespace, models: Sequence[Model], slurm: Slurm | None) -> int:
    """Train and score every model, write the tables, and give the exit status."""
    from diora_model.training.trainer import RunFolder

    recipe_from(_training_flags(args, models[-1]))
    OutputFolder(args.out, args.runs, guard_from(args)).check()
    with _naming_runs():
        for model in models:
            RunFolder(args.runs / model.name).check()
    args.out.mkdir(parents=True, exist_ok=True)
    if slurm:
        training = JobArray("models", [partial(_model_job, args, model) for model in models])
        return slurm.run(
            [training, JobArray("tables", [partial(_tables, args, models, {})])], args.runs / "jobs"
        )

    failures: dict[Model, str] = {}
    for number, model in enumerate(models, start=1):
        log.info("Model %d of %d: %s", number, len(models), model.name)
        try:
            _train(args, model)
        except TrainingStopped as error:  # Any other fault would only come again with the next model.
            failures[model] = error.cause
    return _tables(args, models, failures)


def _training_flags(args: argparse.Namespace, model: Model) -> argparse.Namespace:
    shape = {"codes": model.codes, "layers": model.layers, "seed": model.seed, "out": args.runs / model.name}
    return argparse.Namespace(**vars(args) | shape)


def _train(args: argparse.Namespace, model: Model) -> None:
    with _naming_runs():
        train_from(_training_flags(args, model))


@contextmanager
def _naming_runs() -> Iterator[None]:
    """Have errors name --runs, since that is where the training folders are."""
    try:
        yield
    except UnusableFolder as error:
        raise UnusableFolder(error.cause, "--runs") from error


def _score(args: argparse.Namespace, model: Model, dataset: Dataset) -> list[Result]:
    flags = _training_flags(args, model)
    return score(model, recipe_from(flags), flags.out, dataset, runtime_from(args), args.command_line)


def _model_job(args: argparse.Namespace, model: Model) -> None:
    _train(args, model)
    _score(args, model, dataset_from(args))


def _tables(args: argparse.Namespace, models: Sequence[Model], failures: Mapping[Model, str]) -> int:
    dataset, results = dataset_from(args), []
    for model in models:
        try:
            results += _score(args, model, dataset)
        except UserError as error:
            recipe = recipe_from(_training_flags(args, model))
            results += not_run(model, recipe, dataset.name, failures.get(model, str(error)))
    if not any(result.record.ok for result in results):
        raise UserError(f"no model could be scored. {models[0].name} {results[0].record.status}")
    print(write_views(results, OutputFolder(args.out, args.runs, guard_from(args))), flush=True)
    log.info("Tables and figure: %s", args.out)
    return int(not all(result.record.ok for result in results))


if __name__ == "__main__":
    raise SystemExit(launch(__doc__, add_arguments, run))
