"""What every reader produces: sentences with labelled spans, in three splits."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from baselines.runtime.files import digest

Span = tuple[int, int]
LabelledSpan = tuple[int, int, str]
LabelledPair = tuple[Span, Span, str]

SPLITS = ("train", "dev", "test")
PENN_PUNCTUATION = frozenset({",", ".", ":", "``", "''", "-LRB-", "-RRB-", "$", "#"})


@dataclass(frozen=True)
class Sentence:
    """Words as real text, and the spans annotated over them.

    Attributes:
        words: the tokens.
        tags: a part-of-speech tag for each word; "" where the file has none.
        spans: half-open (start, end, label) for every constituent above the tags, one-word ones too.
            A parent comes before its children, so the last label of a unary chain is the innermost.
        pairs: labelled pairs of half-open spans, such as a word, its head and their relation.
        related: in similarity data a sentence is one distinct first term, and these are the words of
            its second terms, each with its score.
        group: what must stay on one side of a split: a document, a book or the user's `group`.
    """

    words: tuple[str, ...]
    tags: tuple[str, ...]
    spans: tuple[LabelledSpan, ...]
    pairs: tuple[LabelledPair, ...] = ()
    related: tuple[tuple[tuple[str, ...], float], ...] = ()
    group: str = ""

    def phrases(self, shortest: int = 2) -> list[LabelledSpan]:
        """The distinct labelled spans of at least `shortest` words, in order."""
        return list(dict.fromkeys(span for span in self.spans if span[1] - span[0] >= shortest))

    def without_tags(self, tags: frozenset[str]) -> Sentence:
        """This sentence less the words with those tags, and less the spans left empty."""
        kept = [index for index, tag in enumerate(self.tags) if tag not in tags]
        before = [0]
        for tag in self.tags:
            before.append(before[-1] + (tag not in tags))
        return replace(
            self,
            words=tuple(self.words[index] for index in kept),
            tags=tuple(self.tags[index] for index in kept),
            spans=tuple((before[i], before[j], label) for i, j, label in self.spans if before[i] < before[j]),
            pairs=tuple(
                ((before[i], before[j]), (before[k], before[m]), label)
                for (i, j), (k, m), label in self.pairs
                if before[i] < before[j] and before[k] < before[m]
            ),
        )


@dataclass(frozen=True)
class Dataset:
    """A corpus, split.

    Attributes:
        name: the `dataset` column of the results.
        is_treebank: True for trees, whose phrases have two or more words. False for other spans
            (chunks, entities), where one-word spans count too and clustering does not apply.
        punctuation: the tags that the `max10` setting and unlabelled F1 remove.
        split_method: how the splits were made, in a sentence.
        skipped: how many sentences were left out, by cause.
        task: the task that fits the data: `label`, `relations`, `coreference`, `pairs`, or `similarity`
            (which has no training split).
    """

    name: str
    train: tuple[Sentence, ...]
    dev: tuple[Sentence, ...]
    test: tuple[Sentence, ...]
    is_treebank: bool = True
    punctuation: frozenset[str] = PENN_PUNCTUATION
    split_method: str = ""
    skipped: dict[str, int] = field(default_factory=dict)
    task: str = "label"

    @property
    def shortest_span(self) -> int:
        """The fewest words in a span that is evaluated."""
        return 2 if self.is_treebank else 1

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the content, whatever the files were called or how they were laid out."""
        splits = [[(s.words, s.tags, s.spans) for s in getattr(self, split)] for split in SPLITS]
        sentences = (*self.train, *self.dev, *self.test)
        # Pairs count only where there are some, so that stored results for plain spans stay valid.
        paired = (
            [[(s.pairs, s.related) for s in sentences]]
            if any(s.pairs or s.related for s in sentences)
            else []
        )
        return digest(splits, self.is_treebank, sorted(self.punctuation), *paired)


def letters(words: Iterable[str]) -> str:
    """A text's letters and digits, by which it is known whatever its case and tokenization."""
    return "".join(filter(str.isalnum, "".join(words).lower()))
