"""Show how a corpus was read: its splits, counts, labels and punctuation.

python -m probing.data                     the WSJ sample
python -m probing.data my-treebank/
python -m probing.data trees.mrg --json    a line per sentence, with its words and spans
"""

from __future__ import annotations

import argparse
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from tabulate import tabulate

from baselines.errors import UserError
from probing.cli.flags import add_cache_flags, add_data_flags, corpus_from
from probing.cli.main import launch, refuse_given
from probing.corpora.formats import FORMATS
from probing.corpora.formats.json_lines import to_json
from probing.corpora.loading import Corpus
from probing.corpora.types import SPLITS, Sentence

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
    if args.json or args.tags or args.split:
        refuse_given(args, ["name", "punctuation"], "is for the summary, and changes no line of JSON")
        if not args.split:
            refuse_given(args, ["split_seed"], "changes no line of JSON without --split")
    corpus = corpus_from(args)
    if not (args.json or args.tags or args.split):
        print("\n".join(_summary(corpus, args.name, args.punctuation, args.split_seed)))
        return
    sentences = corpus.sentences
    if args.split:
        sentences = getattr(corpus.dataset(args.name, args.punctuation, args.split_seed), args.split)
    for sentence in sentences:
        print(to_json(sentence, args.tags, corpus.task))


def _summary(corpus: Corpus, name: str | None, punctuation: Iterable[str] | None, seed: int) -> Iterator[str]:
    """The lines that describe a corpus. The other arguments are those of `Corpus.dataset`."""
    try:
        dataset = corpus.dataset(name, punctuation, seed)
    except UserError as error:
        # A file too small to evaluate on is still worth seeing.
        name, method, parts = name or corpus.stem, f"none, as {error}", {"all": corpus.sentences}
        marks = corpus.punctuation(punctuation)
    else:
        name, method, marks = dataset.name, dataset.split_method, dataset.punctuation
        parts = {split: getattr(dataset, split) for split in SPLITS if getattr(dataset, split)}
    sentences = [sentence for part in parts.values() for sentence in part]
    files = len({document.file.name for document in corpus.documents})

    yield _field("dataset", name)
    yield _field("format", f"{FORMATS[corpus.format].title}, in {files:,} file{'s' * (files > 1)}")
    yield _field("split", method)
    yield _field("skipped", ", ".join(f"{n:,} ({cause})" for cause, n in corpus.skipped.items()) or "none")
    yield _field("task", corpus.task)
    if corpus.task == "label":
        yield _field("spans", "two or more words" if corpus.is_treebank else "one word or more")
    yield ""
    yield tabulate(
        [{"": part, **_counts(parts[part], corpus)} for part in parts], "keys", "plain", intfmt=","
    )
    yield ""
    if corpus.task not in ("similarity", "matching"):
        yield _field(
            "labels", _tallied(Counter(label for s in sentences for label, _ in _examples(s, corpus)))
        )
        yield _field("punctuation", _tallied(Counter(t for s in sentences for t in s.tags if t in marks)))
    yield _field("first", " ".join(sentences[0].words))
    for target, phrases in _examples(sentences[0], corpus)[:5]:
        yield _field("", f"{target}: {textwrap.shorten(' | '.join(map(' '.join, phrases)), 80)}")


def _examples(sentence: Sentence, corpus: Corpus) -> list[tuple[str, list[tuple[str, ...]]]]:
    """The label or score of each example, and the words of its phrases."""
    words = sentence.words
    if corpus.task == "label":
        return [(label, [words[i:j]]) for i, j, label in sentence.phrases(corpus.shortest_span)]
    pairs = [(label, [words[slice(*a)], words[slice(*b)]]) for a, b, label in sentence.pairs]
    return pairs + [(f"{score:g}", [second]) for second, score in sentence.related]


def _counts(sentences: Sequence[Sentence], corpus: Corpus) -> dict[str, int]:
    lengths = [len(sentence.words) for sentence in sentences]
    if corpus.task == "label":
        phrases = [sentence.phrases(corpus.shortest_span) for sentence in sentences]
        spans = sum(len({span[:2] for span in labelled}) for labelled in phrases)
        examples = {"spans": spans, "labelled spans": sum(map(len, phrases))}
    else:
        examples = {"pairs": sum(len(sentence.pairs) + len(sentence.related) for sentence in sentences)}
    return {"sentences": len(sentences), "words": sum(lengths), **examples, "longest": max(lengths)}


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
