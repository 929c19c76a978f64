"""Run the benchmark: seven tasks, any models, one leaderboard.

examples:
  phrase-probe suite                                      the default models
  phrase-probe suite --model my-org/my-model --out mine   only yours; the leaderboard adds the published ones
  phrase-probe suite --encoder diora --task entities similarity
  phrase-probe suite --model my-org/my-model --data terms.csv --out mine   and your dataset, as one more task

For each model and task, dev chooses the layer and the pooling. A stopped run resumes.
"""

from __future__ import annotations

import argparse
from pathlib import Path

from baselines.errors import UserError
from baselines.runtime.settings import DEFAULT_TRANSFORMER
from probing.cli import flags
from probing.cli.execution import add_execution_flags, dispatch
from probing.cli.main import launch, refuse_given
from probing.run import add_data_flags, data_from
from probing.sweep.config import QUICK_LAYERS
from probing.tasks import SUITE

TRANSFORMERS = (
    DEFAULT_TRANSFORMER,
    "FacebookAI/roberta-base",
    "answerdotai/ModernBERT-base",
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M",
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "intfloat/e5-small-v2",
)
QUICK_TRANSFORMER = "sentence-transformers/all-MiniLM-L6-v2"
# Those of a transformer go with the first one only.
CONTROLS = ("bert-ci", "bert-random", "elmo-random", "random")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--task",
        nargs="+",
        choices=(*SUITE, "own"),
        default=list(SUITE),
        help="own is that of --data, which always runs (default: all)",
    )
    parser.add_argument(
        "--data-dir",
        type=Path,
        metavar="DIR",
        help="holds wnut17/, ewt/, litbank/, bird/, autofj/ (default: download)",
    )
    parser.add_argument(
        "--quick",
        action="store_true",
        help="only a check, into results-quick/suite: few sentences, three layers, small models",
    )
    flags.add_variant_flags(parser, default="the models named, else all", suite=True)
    flags.add_model_flags(parser, transformers=", ".join(TRANSFORMERS), checkpoints="all of them")
    add_data_flags(parser, default="none")
    flags.add_output_flags(parser, "results/suite")
    flags.add_runtime_flags(parser)
    add_execution_flags(parser)


def run(args: argparse.Namespace) -> int:
    """Models that are named run alone. Otherwise all the default ones do, with the controls."""
    named, axes = flags.named_encoders(args), flags.axes_from(args)
    encoders = flags.listed(args.encoder or named or ["all", *CONTROLS])
    flags.refuse_unused_models(args, encoders)
    if args.quick and not (args.layer or args.encoder) and (args.model or not named):
        axes["layer"] = QUICK_LAYERS
    models = flags.with_shipped_models(args, encoders)
    models["model"] = args.model or ([QUICK_TRANSFORMER] if args.quick else TRANSFORMERS)
    out = "results-quick/suite" if args.quick else "results/suite"
    settings = {"protocol": "suite", "tasks": args.task, "encoders": encoders, "axes": axes, "models": models}
    config = flags.config_from(args, out, data=data_from(args), **settings)
    if not config.has_data:
        refuse_given(args, data_from(args), "is for a dataset of your own, which --data names")
        if "own" in args.task:
            raise UserError("--task own is for a dataset of your own, which --data names")
    return dispatch(args, config)


if __name__ == "__main__":
    raise SystemExit(launch(__doc__, add_arguments, run))
