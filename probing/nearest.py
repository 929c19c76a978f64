"""Print the rows of a file whose phrases are nearest to PHRASE, as CSV with their cosines, nearest first.

phrase-probe nearest "heart attack" --among phrases.txt
"""

from __future__ import annotations

import argparse
import sys

from baselines.errors import UserError
from probing.cli import phrase_flags
from probing.cli.launch import launch
from probing.cli.sweep_flags import whole_number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("phrase", metavar="PHRASE")
    parser.add_argument("--among", dest="input", required=True, metavar="INPUT", help=phrase_flags.INPUT_HELP)
    parser.add_argument("--top", "-k", type=whole_number(1), default=10, metavar="N", help="(default: 10)")
    phrase_flags.add_input_flags(parser)
    phrase_flags.add_encoder_flags(parser)


def run(args: argparse.Namespace) -> None:
    if not args.phrase.strip():
        raise UserError("the phrase is empty")
    chunks, encoder = phrase_flags.chunks_from(args), phrase_flags.encoder_from(args)

    from probing.embedding.files import Annotated, nearest

    rows, cosines = nearest(encoder, args.phrase, chunks, args.top)
    Annotated(sys.stdout, ["cosine"]).write(rows, ([round(cosine, 4)] for cosine in cosines))


if __name__ == "__main__":
    raise SystemExit(launch(__doc__, add_arguments, run))
