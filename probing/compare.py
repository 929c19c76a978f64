"""Run the whole comparison, and write every table, figure and the report. This is what run_all.sh runs.

Every variant is probed, and clustered on dev. Each family's best on dev and the controls then get the further
probes and tasks, and are clustered on test and max10. The rows that the report's answer needs come first, and
the tables are written as soon as those are there. A stopped run resumes.

Unless --pool is given, the extra poolings are tried too. Unless a DIORA is named, all shipped ones run.
Unless encoders are named, ELMo-mini runs beside the paper's ELMo, or beside those of --elmo.
"""

from __future__ import annotations

import argparse

from probing.cli import flags
from probing.cli.execution import run_here
from probing.cli.main import launch
from probing.sweep.config import QUICK_LAYERS, QUICK_SENTENCES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--quick",
        action="store_true",
        help=f"only a check, into results-quick: {sum(QUICK_SENTENCES.values())} sentences, three layers "
        "and the small DIORA",
    )
    flags.add_variant_flags(parser)
    flags.add_data_flags(parser)
    flags.add_model_flags(parser, checkpoints="all of them")
    flags.add_output_flags(parser)
    flags.add_runtime_flags(parser)


def run(args: argparse.Namespace) -> int:
    encoders, axes = flags.listed(args.encoder or ["all"]), flags.axes_from(args)
    flags.refuse_unused_models(args, encoders, borrows_trees=True)
    if args.quick and not (args.layer or args.encoder):
        axes["layer"] = QUICK_LAYERS
    settings = {"encoders": encoders, "axes": axes, "models": flags.with_shipped_models(args, encoders)}
    out = "results-quick" if args.quick else "results"
    return run_here(flags.config_from(args, out, protocol="compare", **settings))


if __name__ == "__main__":
    raise SystemExit(launch(__doc__, add_arguments, run))
