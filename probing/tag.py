"""Find and label the phrases of raw text, with a classifier that `fit --find` saved.

examples:
  phrase-probe tag tagger.safetensors notes/ > phrases.csv
  phrase-probe tag tagger.safetensors reviews.csv --out reviews.html
  phrase-probe tag tagger.safetensors test.conll --score

The CSV has a row for each phrase: where its text is, the input's other columns, and then `start`, `end`,
`phrase`, `prediction` and `probability`. Offsets count characters from 0, in a text file as it is written or
in a table's cell, and exclude their end.
"""

from __future__ import annotations

import argparse

from baselines.errors import UserError
from probing.cli.answers import add_classifier_arguments, answer_stream, classifier_from
from probing.cli.flags import reading_from
from probing.cli.main import launch

_INPUT_HELP = "text files, a folder, a table with a column text, any corpus, or - for standard input"
_KINDS = {
    ".jsonl": "jsonl",
    ".json": "jsonl",
    ".conll": "conll",
    ".bio": "conll",
    ".html": "html",
    ".htm": "html",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_classifier_arguments(parser, _INPUT_HELP).add_argument(
        "--to",
        choices=("csv", "jsonl", "conll", "html"),
        help="jsonl is for doccano, Prodigy and fit (default: by the suffix of --out, else csv)",
    )


def run(args: argparse.Namespace) -> None:
    kind = args.to or _KINDS.get(args.out and args.out.suffix.lower(), "csv")
    if args.top > 1 and kind != "csv":
        raise UserError(f"--top gives rows of CSV, and {kind} has one label for each phrase")

    from probing.classifier.answers import TEXT_WRITERS, Answering, tag_rows, write_csv
    from probing.corpora.passages import read_passages

    with answer_stream(args) as out:
        classifier = classifier_from(args)
        depth, labels = classifier.tagger.finding.depth, classifier.labels
        answering = Answering(labels, args.min_probability, args.top)
        file = read_passages(args.input, labelled=args.score, output=args.out, **reading_from(args))
        scored = list(classifier.tagged(file)) if args.score else []
        texts = scored or classifier.tagged(file)
        if kind == "csv":
            write_csv(
                out, tag_rows(file.header, texts, answering), file.is_ascii and "".join(labels).isascii()
            )
        else:
            out.writelines(TEXT_WRITERS[kind](file.header, texts, answering, depth))
    if args.score:
        from probing.classifier.span_scores import found_phrases

        found = found_phrases(scored, answering)
        coverage = found_phrases(scored, Answering(labels)).coverage(args.min_probability)
        print(f"Scored by exact match on {found.size}:", found.summary({}), coverage, sep="\n\n")


if __name__ == "__main__":
    raise SystemExit(launch(__doc__, add_arguments, run))
