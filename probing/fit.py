"""Compare variants on labelled phrases, estimate how well the best one does, and save it as a classifier.

examples:
  phrase-probe fit --data terms.csv --out terms.safetensors
  phrase-probe fit --data terms.csv --out terms.safetensors --model FacebookAI/roberta-base --pool avg
  phrase-probe fit --find --data export.jsonl --out tagger.safetensors
  phrase-probe fit --example > terms.csv

The first estimate is for new phrases. A test part that you name is scored, and never trained on.
By default it tries the suite's 36 variants of BERT-base, or of each model that is named. The held-out
mistakes go beside the classifier, here to terms.mistakes.csv.

With --find it also learns where phrases are, for `tag`. It then tries three sets of layers, or reads all
those of --layer together.
"""

from __future__ import annotations

import argparse
import sys
from dataclasses import asdict
from pathlib import Path

from probing.classifier import DEFAULT_FOLDS, EXAMPLE, SMALL_DATA, example_export
from probing.cli import flags
from probing.cli.main import launch, refuse_given
from probing.methods.table import FEWEST_FOLDS, MOST_FOLDS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    either = parser.add_mutually_exclusive_group(required=True)
    either.add_argument("--out", type=Path, metavar="FILE", help="the classifier, a safetensors file")
    either.add_argument(
        "--example", action="store_true", help="print a model-labelled table; with --find, an export"
    )
    parser.add_argument(
        "--find", action="store_true", help="learn to find phrases too: every unmarked span counts as none"
    )
    parser.add_argument("--force", action="store_true", help="replace files that fit did not write")
    parser.add_argument(
        "--folds",
        type=flags.whole_number(FEWEST_FOLDS, MOST_FOLDS),
        metavar="K",
        help=f"of cross-validation (default: {DEFAULT_FOLDS}, up to {SMALL_DATA:,} phrases with no dev part)",
    )
    parser.add_argument(
        "--max-memory", type=flags.byte_size, metavar="SIZE", help="such as 4G (default: as for run)"
    )
    flags.add_data_flags(parser, default="none", for_results=False)
    flags.add_variant_flags(parser, default="bert", suite=True)
    flags.add_model_flags(parser)
    flags.add_runtime_flags(parser)


def run(args: argparse.Namespace) -> None:
    if args.example:
        refuse_given(args, args.flags_given.keys() - {"example", "find"}, "has no effect with --example")
        sys.stdout.write(example_export() if args.find else EXAMPLE.read_text("utf-8"))
        return
    refuse_given(args, ["name", "punctuation"], "is for results of run, and has no effect in fit")
    if encoders := flags.listed(args.encoder or []):
        flags.refuse_unused_models(args, encoders)

    from probing.classifier.fitting import fit_classifier

    names = ("find", "out", "force", "folds", "seed", "max_memory", "model", "elmo", "diora", "diora_cb")
    keywords = {name: getattr(args, name) for name in names} | flags.data_from(args)
    keywords.update(flags.axes_from(args))
    del keywords["name"], keywords["punctuation"]
    print(fit_classifier(encoder=encoders, **keywords, **asdict(flags.runtime_from(args))).summary)


if __name__ == "__main__":
    raise SystemExit(launch(__doc__, add_arguments, run))
