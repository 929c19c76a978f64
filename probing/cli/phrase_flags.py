"""The flags of the commands that read a file of phrases, and of those that use a single encoder."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from dataclasses import asdict
from itertools import chain
from typing import TYPE_CHECKING

from baselines.catalogue import AXES
from baselines.errors import UserError
from probing.cli.runtime_flags import add_runtime_flags, runtime_from
from probing.embedding import DEFAULT, USUAL
from probing.encoders.families import FAMILIES
from probing.encoders.registry import Registry

if TYPE_CHECKING:
    from probing.corpora.phrases import PhraseChunk
    from probing.embedding.text import TextEncoder

CHUNK_ROWS = 2048
INPUT_HELP = "a text file with a phrase on each line, a table of phrases, or - for standard input"
# The encoder that each flag for a model stands for, if --encoder is left out.
_IMPLIED = {"model": "bert", "diora": "diora", "diora_cb": "diora-cb", "elmo": "elmo"}


def add_input_flags(parser: argparse.ArgumentParser) -> None:
    """How to read the file of phrases."""
    group = parser.add_argument_group("input")
    group.add_argument(
        "--columns", metavar="NAME=HEADER,...", help="a table's own headers, as in text=Sentence,phrase=Term"
    )
    group.add_argument("--encoding", metavar="NAME", help="of files that are not UTF-8 or UTF-16")


def chunks_from(args: argparse.Namespace) -> Iterator[PhraseChunk]:
    """The rows of `args.input`. The first are read now, so that a bad file fails before a model loads."""
    from probing.corpora.phrases import read_phrases

    chunks = read_phrases(args.input, columns=args.columns, encoding=args.encoding, chunk_rows=CHUNK_ROWS)
    return chain([next(chunks)], chunks)


def add_encoder_flags(parser: argparse.ArgumentParser) -> None:
    """One encoder with its model and axes, and the runtime flags."""
    group = parser.add_argument_group(
        "encoder", f"Default: {DEFAULT.model}, with --pool {DEFAULT.pool} --layer {DEFAULT.layer}."
    )
    group.add_argument("--encoder", metavar="NAME", help="as for run, such as bert, diora or elmo")
    group.add_argument("--model", metavar="NAME|DIR", help="a transformer's hub name or folder")
    group.add_argument("--elmo", metavar="NAME|DIR", help="ELMo's official name, folder or zip")
    group.add_argument("--diora", metavar="NAME|FILE", help="a DIORA checkpoint")
    group.add_argument("--diora-cb", metavar="NAME|FILE", help="the same, with a codebook")
    for axis in AXES:
        group.add_argument(
            f"--{axis}", help=f"as for run (default with other models: {getattr(USUAL, axis)})"
        )
    add_runtime_flags(parser)


def implied_encoders(args: argparse.Namespace) -> list[str]:
    """The encoders whose models are named."""
    return [encoder for flag, encoder in _IMPLIED.items() if getattr(args, flag)]


def encoder_from(args: argparse.Namespace) -> TextEncoder:
    """The encoder that `add_encoder_flags` describes."""
    from probing.embedding.text import load_encoder

    runtime, typed = runtime_from(args), args.encoder or next(iter(implied_encoders(args)), None)
    name = typed and Registry(runtime).name(typed)
    own = FAMILIES[name].weights.flag if name in FAMILIES else ""
    if unused := [flag for flag in _IMPLIED if getattr(args, flag) and flag not in (own, "elmo")]:
        raise UserError(f"--{unused[0].replace('_', '-')} does not apply to --encoder {name}")
    axes = {axis: getattr(args, axis) for axis in AXES}
    return load_encoder(name, model=getattr(args, own, None), elmo=args.elmo, **axes, **asdict(runtime))
