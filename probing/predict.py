"""Label phrases with a classifier that `fit` saved.

  phrase-probe predict terms.safetensors new.csv > labelled.csv
  phrase-probe predict terms.safetensors checked.csv --score

It prints CSV: the input's rows and columns in their order, then `phrase` (unless the input has it),
`prediction` and `probability`. Text that a spreadsheet would run, or pandas would read as missing, has an
apostrophe in front. A row whose phrase is empty or cannot be placed has its cause in a last column,
`problem`, and the exit status is then 1. To find the phrases of raw text, use `tag`.
"""

from __future__ import annotations

import argparse

from probing.cli import flags
from probing.cli.answers import add_classifier_arguments, answer_stream, classifier_from
from probing.cli.main import launch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_classifier_arguments(parser, flags.INPUT_HELP)
    parser.add_argument("--whole", action="store_true", help="label rows that seem to be whole sentences")


def run(args: argparse.Namespace) -> int:
    from probing.classifier.answers import Answering, predicted_rows, write_csv

    with answer_stream(args) as out:
        classifier = classifier_from(args)
        phrases = flags.phrases_from(args, classifier.description.in_context, labelled=args.score)
        if not args.whole:
            classifier.check_phrases(phrases)
        answers = list(classifier.answers(phrases)) if args.score else classifier.answers(phrases)
        rows = predicted_rows(phrases, answers, Answering(classifier.labels, args.min_probability, args.top))
        write_csv(out, rows, phrases.is_ascii and "".join(classifier.labels).isascii())
        if args.score:
            from probing.classifier.summary import GivenLabels

            print(GivenLabels(classifier.labels, answers).summary(args.min_probability, args.top))
    return flags.exit_status(phrases, "no prediction")


if __name__ == "__main__":
    raise SystemExit(launch(__doc__, add_arguments, run))
