"""Run the whole comparison, and write every table, figure and the report. This is what run_all.sh runs.

Every variant is probed, and clustered on dev. Each family's best on dev and the controls then get the further
probes and tasks, and are clustered on test and max10. A run that was stopped goes on where it was.
"""

from __future__ import annotations

import argparse
import random
from dataclasses import replace

from probing.cli import sweep_flags
from probing.cli.closing import report_problems, show, write_tables
from probing.cli.data_flags import add_data_flags, dataset_from
from probing.cli.launch import launch
from probing.cli.runtime_flags import add_runtime_flags
from probing.corpora.types import Dataset, Sentence
from probing.sweep.rows import Rows

QUICK_SENTENCES = {"train": 160, "dev": 60, "test": 80}
QUICK_WORDS = 40


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--quick",
        action="store_true",
        help=f"on {sum(QUICK_SENTENCES.values())} sentences, into results-quick: only a check",
    )
    sweep_flags.add_variant_flags(parser)
    add_data_flags(parser)
    sweep_flags.add_model_flags(parser)
    sweep_flags.add_output_flags(parser)
    add_runtime_flags(parser)


def run(args: argparse.Namespace) -> int:
    registry = sweep_flags.registry_from(args)
    variants = sweep_flags.variants_from(args, registry)
    dataset = _sampled(dataset_from(args)) if args.quick else dataset_from(args)
    args.default_out += "-quick" * args.quick
    sweep = sweep_flags.sweep_from(args, dataset, registry)

    from probing.report import headline
    from probing.sweep.plans import compare

    compare(sweep, Rows(dataset.name), variants)
    write_tables(sweep.store.out, [sweep.ledger])
    show(headline(sweep.store.out))
    return report_problems([sweep.ledger])


def _sampled(dataset: Dataset) -> Dataset:
    def sample(split: str) -> tuple[Sentence, ...]:
        whole = getattr(dataset, split)
        short = [sentence for sentence in whole if len(sentence.words) <= QUICK_WORDS] or whole
        return tuple(random.Random(0).sample(short, min(len(short), QUICK_SENTENCES[split])))

    how = f"{dataset.split_method}; then a random sample of each split's short sentences"
    name = f"{dataset.name}-quick"
    return replace(
        dataset, name=name, train=sample("train"), dev=sample("dev"), test=sample("test"), split_method=how
    )


if __name__ == "__main__":
    raise SystemExit(launch(__doc__, add_arguments, run))
