"""Show how a corpus was read: its splits, counts, labels and punctuation.

python -m probing.data                     the WSJ sample
python -m probing.data my-treebank/
python -m probing.data trees.mrg --json    a line per sentence, with its words and spans
"""

from __future__ import annotations

import argparse

from probing.cli.data_flags import add_data_flags, corpus_from
from probing.cli.launch import launch
from probing.cli.runtime_flags import add_cache_flags
from probing.corpora.json_lines import to_json
from probing.corpora.summary import summary
from probing.corpora.types import SPLITS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", metavar="PATH", help="the same as --data")
    parser.add_argument(
        "--json",
        action="store_true",
        help='print {"words": [...], "spans": [[start, end, label], ...]} lines',
    )
    parser.add_argument("--tags", action="store_true", help='print those lines with "tags" as well')
    parser.add_argument("--split", choices=SPLITS, help="print those lines for this split alone")
    add_data_flags(parser)
    add_cache_flags(parser)


def run(args: argparse.Namespace) -> None:
    args.data = [*args.paths, *(args.data or [])] or None
    corpus = corpus_from(args)
    if not (args.json or args.tags or args.split):
        print("\n".join(summary(corpus, args.name, args.punctuation, args.split_seed)))
        return
    sentences = corpus.sentences
    if args.split:
        sentences = getattr(corpus.dataset(args.name, args.punctuation, args.split_seed), args.split)
    for sentence in sentences:
        print(to_json(sentence, args.tags, corpus.task))


if __name__ == "__main__":
    raise SystemExit(launch(__doc__, add_arguments, run))
