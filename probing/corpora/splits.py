"""Divides documents into train, dev and test: by the Penn Treebank's sections, by name, or with a seed."""

from __future__ import annotations

import logging
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass

from baselines.errors import UserError
from probing.corpora.reading import WSJ_FILE, Document
from probing.corpora.types import SPLITS, Sentence

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trn"), "train"),
    **dict.fromkeys(("dev", "devel", "development", "val", "valid", "validation", "testa"), "dev"),
    **dict.fromkeys(("test", "testing", "tst", "testb"), "test"),
}
SPLIT_WORD = re.compile(rf"(?<![^\W\d_])({'|'.join(_SPLIT_WORDS)})(?:set)?(?![^\W\d_])", re.I)
# The names that parsing papers give the Penn Treebank's three parts.
_SECTION_FILES = {"02-21": "train", "22": "dev", "23": "test"}
_WSJ_SPLITS = {
    "the Penn Treebank's sections 02-21, 22 and 23": (range(200, 2200), range(2200, 2300), range(2300, 2400)),
    "wsj_0001-0099, wsj_0100-0109 and wsj_0110-0199": (range(100), range(100, 110), range(110, 200)),
}
_HELD_OUT_SHARE = 0.1
_FEWEST_DOCUMENTS = 3

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Split:
    """The three parts, how they were made in a sentence, and whether the seed had a say."""

    train: tuple[Sentence, ...]
    dev: tuple[Sentence, ...]
    test: tuple[Sentence, ...]
    method: str
    seeded: bool = False


def split_documents(documents: Sequence[Document], seed: int) -> Split:
    """The split that the files' names call for, or else a seeded one."""
    if split := _by_wsj_number(documents) or _by_name(documents, seed):
        return split
    (train, dev, test), unit = _hold_out(documents, 2, seed)
    return Split(train, dev, test, f"at random by {unit}, a tenth each for dev and test (seed {seed})", True)


def given_split(
    train: Sequence[Document], dev: Sequence[Document] | None, test: Sequence[Document], how: str, seed: int
) -> Split:
    """These parts. Where there is no dev, a tenth of train becomes that."""
    if dev is not None:
        return Split(sentences_of(train), sentences_of(dev), sentences_of(test), how)
    (rest, held), unit = _hold_out(train, 1, seed)
    method = f"{how}; dev is a tenth of train, at random by {unit} (seed {seed})"
    return Split(rest, held, sentences_of(test), method, True)


def sentences_of(documents: Sequence[Document]) -> tuple[Sentence, ...]:
    """The documents' sentences, in order."""
    return tuple(sentence for document in documents for sentence in document.sentences)


def _by_wsj_number(documents: Sequence[Document]) -> Split | None:
    names = [WSJ_FILE.fullmatch(document.file.basename) for document in documents]
    numbers = [int(name[1] + name[2]) for name in names if name]
    if len(numbers) < len(documents):
        return None
    # The sample's split would leave most of a larger part of the treebank unused.
    method = list(_WSJ_SPLITS)[max(numbers) < 200]
    numbered = list(zip(numbers, documents, strict=True))
    train, dev, test = (sentences_of([d for n, d in numbered if n in part]) for part in _WSJ_SPLITS[method])
    if train and dev and test:
        return Split(train, dev, test, method)
    log.warning("these WSJ files lack part of the standard split (%s)", method)
    return None


def _by_name(documents: Sequence[Document], seed: int) -> Split | None:
    names = [split_named(document.file.parts) for document in documents]
    sections = [_SECTION_FILES.get(document.file.basename.partition(".")[0]) for document in documents]
    if set(sections) >= set(SPLITS):
        names = sections
    parts = {
        split: [d for d, name in zip(documents, names, strict=True) if name == split] for split in SPLITS
    }
    if not parts["train"] or not (parts["dev"] or parts["test"]):
        return None
    if not parts["test"]:
        raise UserError(
            f"{parts['train'][0].file.name} has a dev set beside it, but no test set. "
            "Name the parts with --train and --test; without --dev, a tenth of train becomes dev"
        )
    if others := [d for d, name in zip(documents, names, strict=True) if name is None]:
        log.warning("not named train, dev or test, and so left out: %s", _listed(others))
    how = "by name: " + "; ".join(_listed(part) for part in parts.values() if part)
    return given_split(parts["train"], parts["dev"] or None, parts["test"], how, seed)


def split_named(path: Sequence[str]) -> str | None:
    """The split that a file is named for, or failing that its nearest folder."""
    for step in reversed(path):
        if len(found := {_SPLIT_WORDS.get(word.casefold()) for word in SPLIT_WORD.findall(step)}) == 1:
            return found.pop()
    return None


def _listed(documents: Sequence[Document]) -> str:
    files = list(dict.fromkeys("/".join(document.file.parts) for document in documents))
    return ", ".join(files) if len(files) <= 3 else f"{files[0]} and {len(files) - 1:,} more"


def _hold_out(documents: Sequence[Document], parts: int, seed: int) -> tuple[list[tuple[Sentence, ...]], str]:
    """What is left and `parts` tenths, each in the corpus's order, and the unit that was drawn."""
    units = [document.sentences for document in documents if document.sentences]
    unit = "document"
    if len(units) < _FEWEST_DOCUMENTS:
        units, unit = [(sentence,) for sentence in sentences_of(documents)], "sentence"
    if len(units) <= parts:
        raise UserError(f"{documents[0].file.name} has too few sentences to split: {len(units)}")
    # Of Python's generator, only random() is promised to stay the same between versions.
    generator = random.Random(seed)
    order = sorted(range(len(units)), key=lambda _: generator.random())
    if unit == "document":
        # Holding out the longest of a few documents could leave little to train on.
        order.remove(max(order, key=lambda index: len(units[index])))
    size = max(1, round(len(units) * _HELD_OUT_SHARE))
    part_of = {index: 1 + rank // size for rank, index in enumerate(order[: parts * size])}
    return [
        tuple(s for index, sentences in enumerate(units) if part_of.get(index, 0) == part for s in sentences)
        for part in range(parts + 1)
    ], unit
