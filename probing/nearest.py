"""Print the rows of a file that match PHRASE best, as CSV with their cosine and probability, best first.

  phrase-probe nearest "heart attack" --among phrases.txt

This is match for a single phrase, so spelling counts as well as vectors.
"""

from __future__ import annotations

import argparse
import os
import re
import sys

from baselines.errors import UserError
from probing.cli import flags
from probing.cli.flags import whole_number
from probing.cli.main import launch

_DATA_FILE = re.compile(r"\S+\.(txt|csv|tsv|xlsx?|parquet|jsonl?|conll)(\.gz)?", re.I)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("phrase", metavar="PHRASE", help="the phrase itself, and not a file of phrases")
    parser.add_argument(
        "--literal", action="store_true", help="take PHRASE as text, though it is a file's name"
    )
    parser.add_argument("--among", dest="input", required=True, metavar="INPUT", help=flags.INPUT_HELP)
    parser.add_argument("--among-columns", dest="columns", metavar="NAME=HEADER,...", help="as --columns")
    parser.add_argument("--top", "-k", type=whole_number(1), default=10, metavar="N", help="(default: 10)")
    parser.add_argument("--by-cosine", action="store_true", help="rank by the vectors alone")
    flags.add_input_flags(parser)
    flags.add_encoder_flags(parser)


def run(args: argparse.Namespace) -> int:
    if not args.phrase.strip():
        raise UserError("the phrase is empty")
    if not args.literal and _names_file(args.phrase):
        raise UserError(
            f"{args.phrase} is the name of a file, and nearest takes a single phrase. Give the file to "
            "search with --among, or add --literal to search for this very text"
        )

    from probing.matching import tables
    from probing.matching.search import CachedVectors

    among = tables.read_names(args.input, **flags.reading_from(args))
    encode = CachedVectors(flags.encoder_from(args), args.cache_dir)
    matches = tables.search([" ".join(args.phrase.split())], among, encode, args.top, args.by_cosine)
    tables.write_table(sys.stdout, tables.nearest_table(among, matches))
    return flags.exit_status(among.file, "no cosine") if among.file else 0


def _names_file(phrase: str) -> bool:
    """Whether a phrase is a path. A bare word that is also a folder, such as `results`, is a phrase."""
    path = os.path.expanduser(phrase)
    exists = os.path.exists(path) and (os.sep in path or not os.path.isdir(path))
    return exists or phrase == "-" or bool(_DATA_FILE.fullmatch(phrase))


if __name__ == "__main__":
    raise SystemExit(launch(__doc__, add_arguments, run))
