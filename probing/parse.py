"""Parse text, a sentence a line, into labelled trees: one line out for each line in, blank ones too.

examples:
  echo "The cat sat on the mat." | phrase-probe parse
  phrase-probe parse --tokenized words.txt > trees.txt
  phrase-probe parse --checkpoint runs/mine/best.safetensors --fit-names mine.names --data trees/
  phrase-probe parse --checkpoint runs/mine/best.safetensors --names mine.names text.txt

DIORA gives the brackets. Each gets the name of the nearest cluster, from those fitted on a treebank.
"""

from __future__ import annotations

import argparse
import logging
import re
import sys
from collections.abc import Iterable, Iterator
from os.path import lexists
from pathlib import Path

from baselines.errors import UserError
from baselines.runtime.progress import progress
from diora_model.architecture import MAX_WORDS, check_length
from diora_model.shipped import checkpoint_file
from probing.cli.data_flags import add_data_flags, dataset_from
from probing.cli.launch import launch
from probing.cli.runtime_flags import add_runtime_flags, runtime_from
from probing.cli.sweep_flags import whole_number
from probing.corpora.sources import STANDARD_INPUT, text_files
from probing.corpora.text import split_tokens, tokenize
from probing.records.schema import PAPER_CLUSTERS

_ENCODERS = ("diora", "diora-cb", "diora-cb-scores")
_FITTING_FLAGS = ("encoder", "clusters", "seed", "data", "train", "dev", "test")
# Enough for batches of equal length to fill up. Their vectors take a few tens of megabytes.
_BATCH_WORDS = 20_000
# From here on, a sentence takes seconds.
_SLOW_WORDS = 150
# The end of a sentence with another after it. A stop after a capitalised word may end an abbreviation.
_SENTENCE_BREAK = re.compile(
    r"""(?:(?<![\w.])(?!(?:vs|cf|al|etc|viz)\.)[a-z]{2,}[.?!]|(?<=\w) [.?!]|\d[.?!])["”')]*\s+["“(]?[A-Z]"""
    r"""|\w[.?!]\s+(?:The|This|It|He|She|They|We|But|Then)\s|\w \. \w"""
)

log = logging.getLogger("probing.parse")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="*", metavar="FILE", help=f"at most {MAX_WORDS} words a line (default: standard input)"
    )
    parser.add_argument("--tokenized", action="store_true", help="split lines at spaces and tabs only")
    parser.add_argument(
        "--line-buffered", action="store_true", help="answer each line as it arrives, as at a terminal"
    )
    model = parser.add_argument_group("model")
    model.add_argument("--checkpoint", type=Path, metavar="FILE", help="DIORA (default: a shipped one)")
    model.add_argument("--names", type=Path, metavar="FILE", help="its cluster names (default: the shipped)")
    model.add_argument("--elmo", metavar="NAME|DIR", help="for a checkpoint trained on ELMo's word vectors")
    model.add_argument(
        "--word-vectors", metavar="SPEC", help="the checkpoint's word vectors, if they have moved"
    )
    fit = parser.add_argument_group("fitting names", "On the data's train split; dev chooses among the fits.")
    fit.add_argument(
        "--fit-names", type=Path, metavar="FILE", help="write cluster names there, and parse nothing"
    )
    fit.add_argument(
        "--encoder", nargs="+", choices=_ENCODERS, help="(default: all that the checkpoint allows)"
    )
    fit.add_argument("--clusters", "-k", type=whole_number(1, 1000), metavar="K", help="(default: 25)")
    fit.add_argument(
        "--seed", type=whole_number(0), metavar="N", help="the first of k-means' five (default: 0)"
    )
    add_data_flags(parser)
    add_runtime_flags(parser)


def run(args: argparse.Namespace) -> None:
    if args.fit_names:
        if args.files or args.names:
            raise UserError(
                "--fit-names parses nothing, so it takes no FILE or --names. Give trees with --data"
            )
        _fit(args)
    elif given := [flag for flag in _FITTING_FLAGS if getattr(args, flag) is not None]:
        raise UserError(f"--{given[0]} goes with --fit-names")
    else:
        _parse(args)


def _parse(args: argparse.Namespace) -> None:
    sources = args.files or [STANDARD_INPUT]
    typed = sources == [STANDARD_INPUT] and sys.stdin.isatty()
    sentences = _sentences(sources, args.encoding, args.tokenized)
    batches: Iterable[list[list[str]]]
    if typed or args.line_buffered:
        batches = ([words] for words in sentences)
    else:
        # Reading all first refuses a bad line before any model loads, and before any tree is written.
        batches = progress(list(_batches(sentences)), label="parsing", unit="batch")

    from probing.parsing.parser import Parser, bracketed

    parser = Parser(args.checkpoint, args.names, runtime_from(args), args.elmo, args.word_vectors)
    if typed:
        log.info("Type a sentence a line. Ctrl-D ends.")
    for batch in batches:
        print("\n".join(map(bracketed, batch, parser.parse(batch))), flush=True)


def _sentences(sources: list[str], encoding: str | None, tokenized: bool) -> Iterator[list[str]]:
    warned = False
    for file in (file for source in sources for file in text_files(source, encoding)):
        for number, line in enumerate(file.lines(), start=1):
            # Tokenizing only adds words, and would take long on a whole book in one line.
            split = tokenized or len(line.split()) > MAX_WORDS
            words = split_tokens(line if tokenized else " ".join(line.split())) if split else tokenize(line)
            place = f"{file.name}, line {number}"
            check_length(len(words), f"{place}: the sentence")
            if not warned and (warned := bool(_SENTENCE_BREAK.search(line))):
                log.warning(
                    "%s seems to hold several sentences, and gets one tree. Put each sentence on a line of "
                    "its own. Later lines are not reported",
                    place,
                )
            if len(words) >= _SLOW_WORDS:
                log.info("%s has %d words. Parsing it may take a minute or more", place, len(words))
            yield list(map(sys.intern, words))


def _batches(sentences: Iterable[list[str]]) -> Iterator[list[list[str]]]:
    batch, words = [], 0
    for sentence in sentences:
        batch.append(sentence)
        if (words := words + len(sentence)) >= _BATCH_WORDS:
            yield batch
            batch, words = [], 0
    if batch:
        yield batch


def _fit(args: argparse.Namespace) -> None:
    from baselines.runtime.files import file_digest
    from diora_model.checkpoint import read_checkpoint
    from diora_model.encoder import DioraEncoder
    from probing.methods.experiment import Context
    from probing.parsing.fitting import fit_names
    from probing.parsing.names import Names
    from probing.sweep.budget import vector_memory
    from probing.vectors.source import VectorSource

    out, runtime, kinds = args.fit_names.expanduser(), runtime_from(args), args.encoder or _ENCODERS
    if lexists(out):
        try:
            Names.read(out)
        except UserError:
            raise UserError(f"{out} exists and holds no cluster names, so it is not replaced") from None
    if args.checkpoint and not args.encoder:
        kinds = _ENCODERS[1:] if read_checkpoint(args.checkpoint).model.codebook else _ENCODERS[:1]
    dataset, source = dataset_from(args), VectorSource(runtime)
    context = Context(dataset, source, args.seed or 0, vector_memory(source, None))
    out.parent.mkdir(parents=True, exist_ok=True)
    fits = []
    for kind in kinds:
        path = checkpoint_file(args.checkpoint, kind)
        encoder = DioraEncoder(
            path, kind=kind, runtime=runtime, elmo=args.elmo, word_vectors=args.word_vectors
        )
        own = list(fit_names(context, encoder, kind, file_digest(path), args.clusters or PAPER_CLUSTERS))
        log.info("%s: dev F1 by seed %s", kind, " ".join(f"{names.about['dev_f1']:.2f}" for names in own))
        fits += own
    best = max(fits, key=lambda names: names.about["dev_f1"])
    best.write(out)
    print(
        f"{out}: {len(best.labels)} named clusters of {best.encoder}, fitted on the train split of "
        f"{dataset.name}. Labelled F1 on dev, which chose among {len(fits)} fits: {best.about['dev_f1']:.2f}"
    )


if __name__ == "__main__":
    raise SystemExit(launch(__doc__, add_arguments, run))
