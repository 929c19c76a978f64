"""Match each name of INPUT to an entry of a dictionary, or group the duplicates within INPUT.

examples:
  phrase-probe match vendors.csv --among companies.csv --min-probability 0.8 --out matched.csv
  phrase-probe match vendors.csv --among companies.csv --columns phrase=Vendor,entry=Company --score
  phrase-probe match vendors.csv --out grouped.csv

It writes CSV: the input's rows and columns in their order, then the entry's columns as match_*, and the
probability that the entry is right. Rows of the dictionary that share an id are synonyms of one entry.
Without --among, duplicates share a number in the column group, and --min-probability defaults to 0.5.
"""

from __future__ import annotations

import argparse
import re
from typing import TYPE_CHECKING

from baselines.errors import UserError
from probing.cli import flags
from probing.cli.answers import add_answer_flags, answer_stream
from probing.cli.main import launch, refuse_given

if TYPE_CHECKING:
    from probing.corpora.names import Names

# The reading flags that the dictionary has apart from INPUT, as --among-NAME.
_OWN_FLAGS = ("columns", "encoding", "format")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="INPUT", help=flags.INPUT_HELP)
    parser.add_argument("--among", metavar="DICTIONARY", help="the entries, in any form that INPUT may have")
    parser.add_argument(
        "--among-columns",
        metavar="NAME=HEADER,...",
        help="the dictionary's headers, as in phrase=Term,id=Key",
    )
    parser.add_argument("--among-encoding", metavar="NAME", help="as --encoding, for the dictionary")
    parser.add_argument("--among-format", choices=("table", "text"), help="as --format, for the dictionary")
    add_answer_flags(parser)
    flags.add_input_flags(parser)
    flags.add_encoder_flags(parser)


def run(args: argparse.Namespace) -> int:
    if args.among is None:
        refuse_given(args, ["top", *(f"among_{name}" for name in _OWN_FLAGS)], "needs --among")
    elif args.among == args.input == "-":
        raise UserError("INPUT and --among cannot both be standard input")

    from probing.matching import known, tables
    from probing.matching.duplicates import THRESHOLD
    from probing.matching.search import CachedVectors

    with answer_stream(args) as out:
        names = tables.read_names(args.input, **flags.reading_from(args))
        status = flags.exit_status(names.file, "no match") if names.file else 0
        if args.among is None:
            if args.score:
                known.known_answers(names)
            threshold = args.min_probability or THRESHOLD
            duplicates = tables.Duplicates(names, CachedVectors(flags.encoder_from(args), args.cache_dir))
            tables.write_table(out, duplicates.table(threshold))
            scores = args.score and known.group_scores(names, duplicates, threshold)
        else:
            among = _read_dictionary(args)
            status |= flags.exit_status(among.file, "no place in the dictionary") if among.file else 0
            # Missing answers are refused before the encoding, which may take minutes.
            right = known.right_rows(names, among) if args.score else []
            encode = CachedVectors(flags.encoder_from(args), args.cache_dir)
            matches = tables.search(names.phrases, among, encode, args.top)
            tables.write_table(out, tables.match_table(names, among, matches, args.min_probability, args.top))
            scores = args.score and known.match_scores(names, right, matches, args.min_probability)
    if scores:
        print(scores)
    return status


def _read_dictionary(args: argparse.Namespace) -> Names:
    from probing.matching.tables import read_names

    reading = {name: getattr(args, f"among_{name}") for name in _OWN_FLAGS}
    try:
        return read_names(args.among, skip_bad=args.skip_bad, **reading)
    except UserError as error:
        # The reader's advice names the flags of INPUT.
        raise UserError(re.sub(rf"--({'|'.join(_OWN_FLAGS)})\b", r"--among-\1", str(error))) from None


if __name__ == "__main__":
    raise SystemExit(launch(__doc__, add_arguments, run))
