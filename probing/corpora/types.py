"""What every reader produces: sentences with labelled spans, in three splits."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from baselines.runtime.files import digest

LabelledSpan = tuple[int, int, str]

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
    """

    words: tuple[str, ...]
    tags: tuple[str, ...]
    spans: tuple[LabelledSpan, ...]

    def phrases(self, shortest: int = 2) -> list[LabelledSpan]:
        """The distinct labelled spans of at least `shortest` words, in order."""
        return list(dict.fromkeys(span for span in self.spans if span[1] - span[0] >= shortest))

    def without_tags(self, tags: frozenset[str]) -> Sentence:
        """This sentence less the words with those tags, and less the spans left empty."""
        kept = [index for index, tag in enumerate(self.tags) if tag not in tags]
        before = [0]
        for tag in self.tags:
            before.append(before[-1] + (tag not in tags))
        return Sentence(
            tuple(self.words[index] for index in kept),
            tuple(self.tags[index] for index in kept),
            tuple((before[i], before[j], label) for i, j, label in self.spans if before[i] < before[j]),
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
    """

    name: str
    train: tuple[Sentence, ...]
    dev: tuple[Sentence, ...]
    test: tuple[Sentence, ...]
    is_treebank: bool = True
    punctuation: frozenset[str] = PENN_PUNCTUATION
    split_method: str = ""
    skipped: dict[str, int] = field(default_factory=dict)

    @property
    def shortest_span(self) -> int:
        """The fewest words in a span that is evaluated."""
        return 2 if self.is_treebank else 1

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the content, whatever the files were called or how they were laid out."""
        splits = [[(s.words, s.tags, s.spans) for s in getattr(self, split)] for split in SPLITS]
        return digest(splits, self.is_treebank, sorted(self.punctuation))


def letters(words: Iterable[str]) -> str:
    """A text's letters and digits, by which it is known whatever its case and tokenization."""
    return "".join(filter(str.isalnum, "".join(words).lower()))
