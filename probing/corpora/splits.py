"""Divides documents into train, dev and test, and finds the examples that a split must keep together."""

from __future__ import annotations

import logging
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from baselines.errors import UserError
from baselines.runtime.files import digest
from probing.corpora.sources import WSJ_FILE, TextFile
from probing.corpora.types import SPLIT_WORDS, SPLITS, Sentence, shown

SPLIT_WORD = re.compile(rf"(?<![^\W\d_])({'|'.join(SPLIT_WORDS)})(?:set)?(?![^\W\d_])", re.I)
# The names that parsing papers give the Penn Treebank's three parts.
_SECTION_FILES = {"02-21": "train", "22": "dev", "23": "test"}
_WSJ_SPLITS = {
    "the Penn Treebank's sections 02-21, 22 and 23": (range(200, 2200), range(2200, 2300), range(2300, 2400)),
    "wsj_0001-0099, wsj_0100-0109 and wsj_0110-0199": (range(100), range(100, 110), range(110, 200)),
}
_HELD_OUT_SHARE = 0.1
_FEWEST_DOCUMENTS = 3
# Phrases are held out only if some label has this many distinct ones: one each to fit, choose and score.
_FEWEST_PHRASES = 3
# Linked examples stay together unless they are more than this share of all.
_LARGEST_UNIT = 1 / 3

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Document:
    """Sentences that a split keeps together: a file, a marked part of one, or one text of a table.

    Attributes:
        split, group: from the user's columns of those names.
        format: the name in `FORMATS` of its file's format. A reader leaves it empty.
        line: where its row is, if a fault can show only after all the files are read.
    """

    file: TextFile
    sentences: Sequence[Sentence]
    split: str = ""
    group: str = ""
    format: str = ""
    line: int = 0

    @property
    def shortest_span(self) -> int:
        """The fewest words in a span that is evaluated."""
        return 2 if self.format == "trees" else 1

    def in_group(self, group: str) -> Document:
        """This document with `group` on each of its sentences."""
        return replace(self, sentences=tuple(replace(sentence, group=group) for sentence in self.sentences))


class Split(NamedTuple):
    """The three parts, how they were made in a sentence, and whether the seed had a say.

    Attributes:
        left_out: the sentences with spans that would be in two parts, each with those spans alone.
    """

    train: tuple[Sentence, ...]
    dev: tuple[Sentence, ...]
    test: tuple[Sentence, ...]
    method: str
    seeded: bool = False
    left_out: tuple[Sentence, ...] = ()


class NamedParts(NamedTuple):
    """The documents that the user put in each part, any of which may be empty, and how that was said."""

    train: Sequence[Document]
    dev: Sequence[Document]
    test: Sequence[Document]
    method: str


class Occurrence(NamedTuple):
    """A labelled example: its sentence's group ("" for none), that sentence's words, and its own."""

    group: str
    text: Sequence[str]
    phrase: Sequence[str]
    label: str


class Overlap:
    """Which examples share a group, a text or a phrase, and so must not be on two sides of a split.

    Args:
        by_phrase: whether equal phrases in different texts count as shared.
        seed: orders the units. Their order does not depend on that of the examples.

    Attributes:
        keys: (examples, 3), a number for each example's group (or else its text), text and phrase.
        phrases: (examples,), a number for each distinct phrase, whatever `by_phrase` is.
        units: (examples,), the connected components of sharing, numbered from 0. One that is too large to
            hold out is divided into its groups or texts, and `homes` then says which examples to leave out.
        splits_phrases: whether a phrase may be on two sides: it is in several texts, and either `by_phrase`
            is off or there are too few distinct phrases to hold any out.
    """

    def __init__(self, examples: Sequence[Occurrence], by_phrase: bool, seed: object = 0) -> None:
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        texts = [f"text {spelling(example.text)}" for example in examples]
        phrases = [f"phrase {spelling(example.phrase)}" for example in examples]
        groups = [f"group {e.group}" if e.group else text for e, text in zip(examples, texts, strict=True)]
        names = sorted({*groups, *texts, *phrases}, key=lambda name: digest(seed, name))
        number = {name: place for place, name in enumerate(names)}
        self.keys = np.array([[number[name] for name in row] for row in (groups, texts, phrases)], int).T
        self.phrases = self.keys[:, 2].copy()
        self._labels = [example.label for example in examples]
        variety = Counter(label for label, _ in set(zip(self._labels, phrases, strict=True)))
        by_phrase = by_phrase and max(variety.values(), default=0) >= _FEWEST_PHRASES
        self.splits_phrases = not by_phrase and len(set(zip(phrases, texts, strict=True))) > len(set(phrases))
        if not by_phrase:
            self.keys[:, 2] = self.keys[:, 1]

        edges = self.keys[:, :2].ravel(), self.keys[:, 1:].ravel()
        graph = coo_array((np.ones(len(edges[0])), edges), shape=(len(names), len(names)))
        _, component = connected_components(graph, directed=False)
        _, first_key = np.unique(component, return_index=True)
        linked = component[self.keys[:, 0]]
        is_too_large = np.bincount(linked)[linked] > _LARGEST_UNIT * len(examples)
        unit_keys = np.where(is_too_large, self.keys[:, 0], first_key[linked])
        _, self.units = np.unique(unit_keys, return_inverse=True)

    def homes(self, part: np.ndarray, shares: Sequence[float]) -> np.ndarray:
        """(examples, 3): the one part that each example's group, text and phrase may appear in.

        An example counts in a part only if all three are at home there. A text or phrase that is in several
        parts is dealt to one of them, so that each part gets its share of each label's.

        Args:
            part: (examples,), the part that each example's unit was put in.
            shares: the parts' relative sizes.
        """
        homes = np.repeat(part[:, None], 3, 1)
        for column in (1, 2):
            rows_of = defaultdict(list)
            for row, key in enumerate(self.keys[:, column].tolist()):
                rows_of[key].append(row)
            is_left_out = (homes[:, :column] != part[:, None]).any(1)
            dealt: dict[str | None, np.ndarray] = defaultdict(lambda: np.zeros(len(shares)))
            for _, rows in sorted(rows_of.items()):
                if len(rows) > 1 and len(parts := set(part[rows].tolist())) > 1:
                    label = min(self._labels[row] for row in rows)
                    options = {int(part[row]) for row in rows if not is_left_out[row]} or parts
                    *_, home = min((dealt[label][n], -shares[n], dealt[None][n], n) for n in options)
                    dealt[label][home] += 1 / shares[home]
                    dealt[None][home] += 1 / shares[home]
                    homes[rows, column] = home
        return homes

    def is_new(self, known: int) -> np.ndarray:
        """For each example after the first `known`: whether it shares no group, text or phrase with those."""
        keys = np.column_stack([self.keys, self.phrases])
        return np.logical_not(np.isin(keys[known:], keys[:known]).any(1))


def spelling(words: Iterable[str]) -> str:
    """What equal phrases have in common, whatever their letter case, accents, spacing and punctuation.

    >>> spelling(["Café", "-", "Noir"]) == spelling(["CAFE", "NOIR"])
    True
    """
    text = normalize("NFKD", "".join(words)).upper().casefold()
    return "".join(filter(str.isalnum, text)) or text


def split_parts(parts: Mapping[str, Sequence[Document]], seed: int, by_phrase: bool) -> Split:
    """The split that the user named, or else a seeded one.

    Args:
        parts: the documents of `train`, `dev` and `test`, or of a single source under `data`.
        by_phrase: put no text or phrase on both sides of a cut that the seed makes.
    """
    if (named := named_parts(parts)) is None:
        return random_split(parts["data"], seed, by_phrase)
    if not (named.train and named.test) and (first := parts["data"][0]).split:
        raise UserError(f"the split column of {first.file.name} needs rows for both train and test")
    if not named.test:
        raise UserError(
            f"{named.train[0].file.name} has a dev set beside it, but no test set. "
            "Name the parts with --train and --test; without --dev, a tenth of train becomes dev"
        )
    train, dev, test = map(sentences_of, named[:3])
    if named.dev:
        return Split(train, dev, test, named.method)
    (train, dev, left_out), how = _hold_out(named.train, 1, seed, by_phrase)
    return Split(train, dev, test, f"{named.method}; dev is taken from train, {how}", True, left_out)


def random_split(documents: Sequence[Document], seed: int, by_phrase: bool) -> Split:
    """A seeded tenth each for dev and test, whatever the documents are called."""
    (train, dev, test, left_out), how = _hold_out(documents, 2, seed, by_phrase)
    return Split(train, dev, test, how, True, left_out)


def named_parts(parts: Mapping[str, Sequence[Document]]) -> NamedParts | None:
    """The parts that flags, a column or the files' names give; None if the user gave no split."""
    if "data" not in parts:
        return NamedParts(parts["train"], parts.get("dev", ()), parts["test"], "as given")
    return _by_column(parts["data"]) or _by_wsj_number(parts["data"]) or _by_name(parts["data"])


def split_similarity(parts: Mapping[str, Sequence[Document]], unit: str = "first phrase") -> Split:
    """Dev and test, from named parts or one called `data`. Nothing is trained, so train joins dev."""
    named = [
        (replace(document, sentences=(sentence,)), part if part in SPLITS else document.split or name)
        for part, documents in parts.items()
        for document, name in zip(documents, _names(documents), strict=True)
        for sentence in document.sentences
    ]
    documents, names = zip(*named, strict=True)
    if "test" in names and {"train", "dev"} & set(names):
        method, in_dev = "as given, with any train in dev", [name != "test" for name in names]
    else:
        keys = [document.group or " ".join(document.sentences[0].words) for document in documents]
        firsts = [document.sentences[0].words for document in documents]
        terms = [Occurrence(key, words, words, "") for key, words in zip(keys, firsts, strict=True)]
        units = Overlap(terms, by_phrase=False).units.tolist()
        fifth = set(list(dict.fromkeys(number for _, number in sorted(zip(keys, units, strict=True))))[::5])
        unit = "group" if any(document.group for document in documents) else unit
        method, in_dev = f"every fifth {unit} in sorted order is dev", [n in fifth for n in units]
    dev, test = (list(compress(documents, chosen)) for chosen in (in_dev, np.logical_not(in_dev)))
    return Split((), sentences_of(dev), sentences_of(test), method)


def split_in_cell(cell: str) -> str:
    """The split that a cell of a table's `split` column names, or a `UserError`."""
    if (split := SPLIT_WORDS.get(cell.strip().lower())) is None:
        raise UserError(f"the split is {shown(cell)}, not train, dev or test")
    return split


def sentences_of(documents: Sequence[Document]) -> tuple[Sentence, ...]:
    """The documents' sentences, in order."""
    return tuple(sentence for document in documents for sentence in document.sentences)


def _sorted_into_parts(documents: Sequence[Document], names: Sequence[str | None], method: str) -> NamedParts:
    train, dev, test = (list(compress(documents, (name == split for name in names))) for split in SPLITS)
    return NamedParts(train, dev, test, method)


def _by_column(documents: Sequence[Document]) -> NamedParts | None:
    names = [document.split for document in documents]
    if "" in names and any(names):
        raise UserError(f"{documents[names.index('')].file.name} has no split column, though others have")
    return _sorted_into_parts(documents, names, "by the split column") if len(set(names)) > 1 else None


def _by_wsj_number(documents: Sequence[Document]) -> NamedParts | None:
    matches = [WSJ_FILE.fullmatch(document.file.basename) for document in documents]
    numbers = [int(match[1] + match[2]) for match in matches if match]
    if len(numbers) < len(documents):
        return None
    # The sample's split would leave most of a larger part of the treebank unused.
    method = list(_WSJ_SPLITS)[max(numbers) < 200]
    names = {
        number: split for split, part in zip(SPLITS, _WSJ_SPLITS[method], strict=True) for number in part
    }
    parts = _sorted_into_parts(documents, list(map(names.get, numbers)), method)
    if all(map(sentences_of, parts[:3])):
        return parts
    log.warning("these WSJ files lack part of the standard split (%s)", method)
    return None


def _names(documents: Sequence[Document]) -> list[str | None]:
    """The split that each document's file is named for."""
    files = {document.file.parts: document.file.basename for document in documents}
    names = {parts: _SECTION_FILES.get(name.partition(".")[0]) for parts, name in files.items()}
    if not set(names.values()) >= set(SPLITS):
        names = {parts: split_named(parts) for parts in files}
    return [names[document.file.parts] for document in documents]


def _by_name(documents: Sequence[Document]) -> NamedParts | None:
    parts = _sorted_into_parts(documents, names := _names(documents), "")
    if not parts.train or not (parts.dev or parts.test):
        return None
    if others := list(compress(documents, (name is None for name in names))):
        log.warning("not named train, dev or test, and so left out: %s", _listed(others))
    return parts._replace(method="by name: " + "; ".join(map(_listed, filter(None, parts[:3]))))


def split_named(path: Sequence[str]) -> str | None:
    """The split that a file is named for, or failing that its nearest folder."""
    for step in reversed(path):
        if len(found := {SPLIT_WORDS.get(word.casefold()) for word in SPLIT_WORD.findall(step)}) == 1:
            return found.pop()
    return None


def _listed(documents: Sequence[Document]) -> str:
    files = list(dict.fromkeys("/".join(document.file.parts) for document in documents))
    return ", ".join(files) if len(files) <= 3 else f"{files[0]} and {len(files) - 1:,} more"


def _hold_out(
    documents: Sequence[Document], parts: int, seed: int, by_phrase: bool
) -> tuple[list[tuple[Sentence, ...]], str]:
    """The rest, `parts` tenths and `Split.left_out`, each in the corpus's order; and how they were drawn."""
    documents = [document for document in documents if document.sentences] or documents
    sentences = sentences_of(documents)
    # Each sentence's unit: the user's group, or else its document.
    keys: list[object] = [d.group or index for index, d in enumerate(documents) for _ in d.sentences]
    unit = "group" if any(document.group for document in documents) else "document"
    if unit == "document" and len(documents) < _FEWEST_DOCUMENTS:
        keys, unit = list(range(len(keys))), "sentence"
    spans = [(n, span) for n, sentence in enumerate(sentences) for span in sentence.spans if by_phrase]
    words = [sentence.words for sentence in sentences]
    examples = [Occurrence(repr(keys[n]), words[n], words[n][i:j], label) for n, (i, j, label) in spans]
    overlap, how = Overlap(examples, by_phrase, seed) if spans else None, f"at random by {unit} (seed {seed})"
    if overlap:
        linked = {keys[n]: ("linked", number) for (n, _), number in zip(spans, overlap.units, strict=True)}
        keys = [linked.get(key, key) for key in keys]
        if overlap.splits_phrases:
            how += "; the distinct phrases are too few to hold any out, so the parts share them"
        elif len(set(linked.values())) < len(linked):
            how += ", with equal phrases and texts together"
    part = _draw(keys, unit, parts, seed, documents[0].file.name)

    left_out = defaultdict(set)
    if overlap:
        drawn = np.array([part[n] for n, _ in spans])
        homes = overlap.homes(drawn, [1 - parts * _HELD_OUT_SHARE, *[_HELD_OUT_SHARE] * parts])
        for row in np.flatnonzero((homes != drawn[:, None]).any(1)):
            left_out[spans[row][0]].add(spans[row][1])
    if left_out:
        how += f"; {sum(map(len, left_out.values())):,} phrases that would be in two parts are left out"
    placed: list[list[Sentence]] = [[] for _ in range(parts + 2)]
    for n, sentence in enumerate(sentences):
        kept = tuple(span for span in sentence.spans if span not in left_out[n])
        if kept or not left_out[n]:
            placed[part[n]].append(replace(sentence, spans=kept) if left_out[n] else sentence)
        if left_out[n]:
            placed[-1].append(replace(sentence, spans=tuple(s for s in sentence.spans if s in left_out[n])))
    return list(map(tuple, placed)), how


def _draw(keys: Sequence[object], unit: str, parts: int, seed: int, file: str) -> list[int]:
    """For each key, its part: a tenth of the distinct keys each get 1 to `parts`, and the rest 0."""
    sizes = Counter(keys)
    units = list(sizes)
    if len(units) <= parts:
        raise UserError(f"{file} has too few {unit}s to split: {len(units)}")
    # Of Python's generator, only random() is promised to stay the same between versions.
    generator = random.Random(seed)
    order = sorted(range(len(units)), key=lambda _: generator.random())
    if unit != "sentence":
        # Holding out the longest of a few documents could leave little to train on.
        order.remove(max(order, key=lambda index: sizes[units[index]]))
    size = max(1, round(len(units) * _HELD_OUT_SHARE))
    part_of = {units[index]: 1 + rank // size for rank, index in enumerate(order[: parts * size])}
    return [part_of.get(key, 0) for key in keys]
