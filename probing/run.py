"""Evaluate variants, store their rows and rebuild the tables. Rows that are already stored are not computed.

examples:
  phrase-probe run --encoder bert --pool max+avg --layer 7
  phrase-probe run --method cluster --encoder diora diora-cb-scores
  phrase-probe run --data trees/ --model FacebookAI/roberta-base openai-community/gpt2
  phrase-probe run --task matching --data pairs.csv --among dictionary.csv --encoder bert --pool sentence
  phrase-probe run --encoder bert --executor slurm --partition gpu --gpus 1 --shards 6
"""

from __future__ import annotations

import argparse
from typing import Any

from baselines.errors import UserError
from probing.cli import flags
from probing.cli.execution import add_execution_flags, dispatch
from probing.cli.flags import whole_number
from probing.cli.main import launch
from probing.methods.table import FEWEST_FOLDS, METHODS, MOST_FOLDS, PROBES, SCALINGS, SETTINGS, TREES
from probing.sweep.config import method_of
from probing.tasks import TASKS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_variant_flags(parser, default="the models named, else all")
    parser.add_argument(
        "--task", nargs="+", choices=tuple(TASKS), help="(default: the one that fits the data)"
    )
    parser.add_argument(
        "--method", choices=[name for name in METHODS if name != "cv"], help="(default: the task's)"
    )
    parser.add_argument("--projection", type=whole_number(1), metavar="WIDTH", help="reduce vectors by PCA")

    probe = parser.add_argument_group("--method probe")
    probe.add_argument(
        "--probe", nargs="+", choices=PROBES, help="mdl is online codelength (default: linear)"
    )
    probe.add_argument("--seeds", type=whole_number(1, 100), metavar="N", help="train N times (default: 1)")
    probe.add_argument(
        "--folds",
        type=whole_number(FEWEST_FOLDS, MOST_FOLDS),
        metavar="K",
        help="nested cross-validation over all the data, in place of one split",
    )

    cluster = parser.add_argument_group(
        "--method cluster",
        "Every variant is clustered on dev with gold trees; each family's best then as below.",
    )
    cluster.add_argument("--setting", nargs="+", choices=SETTINGS, help="(default: both)")
    cluster.add_argument("--split", nargs="+", choices=("dev", "test"), help="of full (default: test)")
    cluster.add_argument("--trees", nargs="+", choices=TREES, help="(default: both)")
    cluster.add_argument(
        "--grid-on-test", action="store_true", help="every variant, not only each family's best"
    )
    cluster.add_argument("--clusters", "-k", type=whole_number(1, 1000), metavar="K", help="(default: 25)")
    cluster.add_argument("--binarize", choices=("right", "left"), help="of gold trees (default: right)")
    cluster.add_argument("--scaling", choices=SCALINGS, help="unit: standardised, length one (default: none)")

    add_data_flags(parser)
    flags.add_model_flags(parser)
    flags.add_output_flags(parser)
    flags.add_runtime_flags(parser)
    add_execution_flags(parser)


def add_data_flags(parser: argparse.ArgumentParser, default: str = "wsj-sample") -> None:
    """The flags of a dataset, and of the dictionary that its names are matched among."""
    flags.add_data_flags(parser, default)
    group = parser.add_argument_group("matching", "For --data with the columns phrase and entry.")
    group.add_argument(
        "--among", metavar="DICTIONARY", help="a list or table of all entries (default: those in --data)"
    )
    group.add_argument(
        "--among-columns", metavar="NAME=HEADER,...", help="its headers, as in phrase=Term,id=Key"
    )


def data_from(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `load_dataset` for those flags."""
    return flags.data_from(args) | {"among": args.among, "among_columns": args.among_columns}


def run(args: argparse.Namespace) -> int:
    settings = {"tasks": args.task, "probes": args.probe, "splits": _splits(args), "data": data_from(args)}
    config = flags.config_from(args, "results", **settings)
    borrows_trees = "cluster" in map(method_of, config.tasks_for()) and "induced" in config.trees
    flags.refuse_unused_models(args, config.encoders, borrows_trees)
    if args.folds and (args.seeds or args.projection or args.probe not in (None, ["linear"])):
        raise UserError(
            "--folds trains the linear probe once, so leave out --probe, --seeds and --projection"
        )
    return dispatch(args, config)


def _splits(args: argparse.Namespace) -> list[str]:
    """`max10` draws on every split, test included, so `--split dev` alone leaves it out."""
    full = args.split or ["test"]
    if args.split and args.setting == ["max10"]:
        raise UserError("--split is for the full setting; max10 draws on every split")
    settings = args.setting or (SETTINGS if "test" in full else ["full"])
    return (full if "full" in settings else []) + (["all"] if "max10" in settings else [])


if __name__ == "__main__":
    raise SystemExit(launch(__doc__, add_arguments, run))
