"""What every reader gives: sentences with labelled spans in three splits, or the faults that it found."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, compress

from baselines.errors import UserError
from baselines.runtime.files import digest

log = logging.getLogger(__name__)

Span = tuple[int, int]
Words = tuple[str, ...]
LabelledSpan = tuple[int, int, str]
LabelledPair = tuple[Span, Span, str]

SPLITS = ("train", "dev", "test")
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trn"), "train"),
    **dict.fromkeys(("dev", "devel", "development", "val", "valid", "validation", "testa"), "dev"),
    **dict.fromkeys(("test", "testing", "tst", "testb"), "test"),
}
COREFERENCE_LABELS = frozenset({"same", "different"})
PENN_PUNCTUATION = frozenset({",", ".", ":", "``", "''", "-LRB-", "-RRB-", "$", "#"})
MAX_WORDS = 2_000
TOO_LONG = f"the sentence is longer than the limit of {MAX_WORDS:,} words"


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
            its second terms, each with its score. In matching data it is a name, and these its right entries.
        dictionary: the key in `Dataset.dictionaries` of the entries that a name is matched among.
        group: what must stay on one side of a split: a document, a book or the user's `group`.
        text, offsets: where the file had raw text, that text and each word's characters in it.
    """

    words: tuple[str, ...]
    tags: tuple[str, ...]
    spans: tuple[LabelledSpan, ...]
    pairs: tuple[LabelledPair, ...] = ()
    related: tuple[tuple[tuple[str, ...], float], ...] = ()
    group: str = field(default="", compare=False)
    text: str = field(default="", compare=False, repr=False)
    offsets: tuple[Span, ...] = field(default=(), compare=False, repr=False)
    dictionary: str = field(default="", repr=False)

    @classmethod
    def untagged(cls, words: Sequence[str], spans: Iterable[LabelledSpan] = ()) -> Sentence:
        """A sentence of a file that has no part-of-speech tags."""
        return cls(tuple(words), ("",) * len(words), tuple(spans))

    def quote(self, span: Span | None = None) -> str:
        """The sentence, or a span of its words, as the file wrote it."""
        start, end = span or (0, len(self.words))
        if not self.offsets:
            return " ".join(self.words[start:end])
        return self.text[self.offsets[start][0] : self.offsets[end - 1][1]]

    def phrases(self, shortest: int = 2) -> list[LabelledSpan]:
        """The distinct labelled spans of at least `shortest` words, in order."""
        return list(dict.fromkeys(span for span in self.spans if span[1] - span[0] >= shortest))

    def labels(self, shortest: int) -> dict[Span, str]:
        """Each span of at least `shortest` words, with the innermost label of its unary chain."""
        return {(start, end): label for start, end, label in self.spans if end - start >= shortest}

    def without_tags(self, tags: frozenset[str]) -> Sentence:
        """This sentence less the words with those tags, and less the spans left empty."""
        return self.keeping([tag not in tags for tag in self.tags])

    def keeping(self, kept: Sequence[bool]) -> Sentence:
        """This sentence with only the words whose flag is set, and the spans and pairs that keep a word."""
        before = kept_before(kept)
        return replace(
            self,
            offsets=tuple(compress(self.offsets, kept)),
            words=tuple(compress(self.words, kept)),
            tags=tuple(compress(self.tags, kept)),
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
        task: the task that fits the data: `label`, `relations`, `coreference`, `pairs`; or `similarity`
            or `matching`, which have no training split.
        left_out: the spans that would be in two splits, in their sentences. Cross-validation uses them.
        by_phrase: whether cross-validation keeps equal phrases together, as the split of a table does.
        split_seed: what the split was drawn with, which also draws the folds.
        dictionaries: for `matching`, the entries of each.
        shared: how many sentences of dev and of test are also in train. Built-in corpora are not counted.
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
    left_out: tuple[Sentence, ...] = ()
    by_phrase: bool = False
    split_seed: int = 0
    dictionaries: Mapping[str, Sequence[Words]] = field(default_factory=dict, repr=False)
    shared: dict[str, int] = field(default_factory=dict)

    @property
    def shortest_span(self) -> int:
        """The fewest words in a span that is evaluated."""
        return 2 if self.is_treebank else 1

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the content, whatever the files were called or how they were laid out.

        Pairs that only accompany labelled spans, as CoNLL-2012's coreference does its parses, are left out,
        so that stored results on those spans stay valid. Tasks on pairs use `fingerprint_with_pairs`.
        """
        accompany = self.task == "label" and any(sentence.spans for sentence in self.train)
        return self._digest() if accompany else self.fingerprint_with_pairs

    @cached_property
    def fingerprint_with_pairs(self) -> str:
        """`fingerprint`, always covering the pairs. The two are equal where there are none."""
        paired = [(self.pairs_of(s), s.related) for s in (*self.train, *self.dev, *self.test)]
        if self.dictionaries:
            return self._digest(paired, self.dictionaries, [s.dictionary for s in (*self.dev, *self.test)])
        return self._digest(paired) if any(map(any, paired)) else self._digest()

    def pairs_of(self, sentence: Sentence) -> tuple[LabelledPair, ...]:
        """A sentence's pairs, less the coreference that accompanies relations, as in CorefUD."""
        if self.task != "relations":
            return sentence.pairs
        return tuple(pair for pair in sentence.pairs if pair[2] not in COREFERENCE_LABELS)

    def _digest(self, *more: object) -> str:
        splits = [[(s.words, s.tags, s.spans) for s in getattr(self, split)] for split in SPLITS]
        splits += [[(s.words, s.tags, s.spans) for s in self.left_out]] if self.left_out else []
        return digest(splits, self.is_treebank, sorted(self.punctuation), *more)


def kept_before(kept: Iterable[bool]) -> list[int]:
    """Maps each offset of a sentence, its end included, to the offset among the words that are kept."""
    return list(accumulate(map(int, kept), initial=0))


def parents_first(span: Span | LabelledSpan) -> tuple[int, int]:
    """The key that sorts spans as a tree's brackets open."""
    return span[0], -span[1]


def any_cross(spans: Iterable[Span | LabelledSpan]) -> bool:
    """Whether two spans overlap and neither holds the other."""
    ends: list[int] = []
    for start, end, *_ in sorted(spans, key=parents_first):
        while ends and ends[-1] <= start:
            ends.pop()
        if ends and end > ends[-1]:
            return True
        ends.append(end)
    return False


def check_word_count(words: Sized, advice: str = "") -> None:
    """Raise a `UserError` if a sentence has more than `MAX_WORDS` words."""
    if len(words) > MAX_WORDS:
        raise UserError(TOO_LONG + advice)


def letters(words: Iterable[str]) -> str:
    """A text's letters and digits, by which it is known whatever its case and tokenization."""
    return "".join(filter(str.isalnum, "".join(words).lower()))


class Malformed(UserError):
    """One tree or sentence that cannot be read. `--skip-bad` goes past it."""

    def __init__(self, file: str, line: int, cause: str, fault_line: int | None = None) -> None:
        super().__init__(file, line, cause, fault_line)
        self.file, self.line, self.cause, self.fault_line = file, line, cause, fault_line

    def __str__(self) -> str:
        at = f" (at line {self.fault_line})" if self.fault_line not in (None, self.line) else ""
        return f"{self.file}, line {self.line}: {self.cause}{at}"


class BadRow(UserError):
    """A fault on one line of a sentence that has several. `FaultLog.at_line` says where the sentence is."""

    def __init__(self, cause: str, line: int) -> None:
        super().__init__(cause)
        self.line = line


class NotACorpus(UserError):
    """A whole file in a format that holds no labelled spans."""


class NotText(NotACorpus):
    """A file that is no text in any encoding, such as a picture."""


class Unrelated(NotACorpus):
    """A whole, valid file of something else, such as statistics. It is never a damaged part of a corpus."""


class FaultLog:
    """Counts what was skipped, and gathers doubts so that each kind makes one warning."""

    def __init__(self, skip_bad: bool = False) -> None:
        self.skip_bad = skip_bad
        self.skipped: Counter[str] = Counter()
        self.leaves_dropped = 0
        self._doubts: dict[str, tuple[str, int]] = {}

    def reject(self, error: Malformed) -> None:
        """Raise `error`, or count it if bad sentences are being skipped."""
        if not self.skip_bad:
            raise error
        self.skip("malformed", "skipped as malformed", str(error))

    def skip(self, cause: str, what: str, place: str, count: int = 1) -> None:
        """Count something that is left out under `cause`, and note it as a `doubt`."""
        self.skipped[cause] += count
        self.doubt(what, place)

    @contextmanager
    def at_line(self, file: str, line: int) -> Iterator[None]:
        """Reject the row, sentence or tree that starts on `line`, if reading it raises a `UserError`."""
        try:
            yield
        except Malformed as error:
            self.reject(error)
        except UserError as error:
            self.reject(Malformed(file, line, str(error), error.line if isinstance(error, BadRow) else None))

    def doubt(self, what: str, place: str) -> None:
        """Note something that was read in the likeliest way, but might be meant otherwise."""
        first, count = self._doubts.get(what, (place, 0))
        self._doubts[what] = (first, count + 1)

    def warn(self) -> None:
        """Log the doubts so far."""
        for what, (first, count) in self._doubts.items():
            log.warning("%s: %s%s", what, first, f", and {count - 1:,} more" if count > 1 else "")
        self._doubts.clear()


def shown(text: str) -> str:
    """A user's text, quoted and cut to fit in a message."""
    return repr(text if len(text) <= 40 else text[:37] + "...")
