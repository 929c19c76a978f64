"""Show how a corpus was read: its splits, counts, labels and punctuation.

python -m probing.data                     the WSJ sample
python -m probing.data my-treebank/
python -m probing.data trees.mrg --json    a line per sentence, with its words and spans
"""

from __future__ import annotations

import argparse
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

from tabulate import tabulate

from baselines.errors import UserError
from probing.cli.data_flags import add_data_flags, corpus_from
from probing.cli.launch import launch
from probing.cli.runtime_flags import add_cache_flags
from probing.corpora.json_lines import to_json
from probing.corpora.loading import Corpus
from probing.corpora.options import FORMATS
from probing.corpora.types import SPLITS, Sentence

_HEADINGS = ("", "sentences", "words", "spans", "labelled spans", "longest")
_LABELS_SHOWN = 40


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
        print("\n".join(_summary(corpus, args)))
        return
    sentences = corpus.sentences
    if args.split:
        sentences = getattr(corpus.dataset(args.name, args.punctuation, args.split_seed), args.split)
    for sentence in sentences:
        print(to_json(sentence, args.tags))


def _summary(corpus: Corpus, args: argparse.Namespace) -> Iterator[str]:
    try:
        dataset = corpus.dataset(args.name, args.punctuation, args.split_seed)
    except UserError as error:
        # A file too small to evaluate on is still worth seeing.
        name, method, parts = args.name or corpus.stem, f"none, as {error}", {"all": corpus.sentences}
        punctuation = corpus.punctuation(args.punctuation)
    else:
        name, method, punctuation = dataset.name, dataset.split_method, dataset.punctuation
        parts = {split: getattr(dataset, split) for split in SPLITS}
    shortest = 2 if corpus.is_treebank else 1
    sentences = [sentence for part in parts.values() for sentence in part]
    files = len({document.file.name for document in corpus.documents})

    yield _field("dataset", name)
    yield _field("format", f"{FORMATS[corpus.format]}, in {files:,} file{'s' * (files > 1)}")
    yield _field("split", method)
    yield _field("skipped", ", ".join(f"{n:,} ({cause})" for cause, n in corpus.skipped.items()) or "none")
    yield _field("spans", "two or more words" if corpus.is_treebank else "one word or more")
    yield ""
    rows = [(part, *_counts(parts[part], shortest)) for part in parts]
    yield tabulate(rows, _HEADINGS, "plain", intfmt=",")
    yield ""
    yield _field("labels", _tallied(Counter(span[2] for s in sentences for span in s.phrases(shortest))))
    yield _field("punctuation", _tallied(Counter(t for s in sentences for t in s.tags if t in punctuation)))
    yield _field("first", " ".join(sentences[0].words))
    for start, end, label in sentences[0].phrases(shortest)[:5]:
        yield _field("", f"{label}: {textwrap.shorten(' '.join(sentences[0].words[start:end]), 80)}")


def _counts(sentences: Sequence[Sentence], shortest: int) -> list[int]:
    phrases = [sentence.phrases(shortest) for sentence in sentences]
    lengths = [len(sentence.words) for sentence in sentences]
    spans = sum(len({span[:2] for span in labelled}) for labelled in phrases)
    return [len(sentences), sum(lengths), spans, sum(map(len, phrases)), max(lengths)]


def _tallied(counts: Counter[str]) -> str:
    listed = [f"{name}\0({count:,})" for name, count in counts.most_common(_LABELS_SHOWN)]
    more = [f"and {len(counts) - len(listed):,} more"] * (len(counts) > len(listed))
    return "  ".join(listed + more) or "none"


def _field(heading: str, text: str) -> str:
    """A heading and its wrapped text, in which a zero byte is a space that does not break."""
    lead = heading.ljust(13)
    wrapped = textwrap.fill(
        text, 100, initial_indent=lead, subsequent_indent=" " * 13, break_on_hyphens=False
    )
    return wrapped.replace("\0", " ")


if __name__ == "__main__":
    raise SystemExit(launch(__doc__, add_arguments, run))
