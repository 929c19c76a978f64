"""Tables of names, and which entries of a dictionary an answer means. `match` and its task share both."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from unicodedata import normalize

import pandas as pd

from baselines.encoder import text_of
from baselines.errors import UserError
from probing.corpora.formats.pair_tables import ANSWER_HEADERS, as_name, columns_under, matched
from probing.corpora.phrases import PhraseFile, read_phrases
from probing.corpora.sources import ReadOptions, Source
from probing.corpora.splits import Document, sentences_of
from probing.corpora.types import FaultLog, Malformed, Words, shown

Columns = str | Mapping[str, str] | None

# The columns besides the name, as for `columns_under`. `id` is what synonyms share, and `entry` holds the
# known answers. A bare `id` is no answer, since two tables often number their rows apart.
_HEADERS = {
    "id": ("id", "entryid", "entityid", "conceptid", "entryuri", "entityuri", "concepturi", "cui", "code"),
    "entry": (*ANSWER_HEADERS, "cluster", "group"),
}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Names:
    """A table with a name in each row.

    Attributes:
        phrases: each row's name, with single spaces; "" if it has none, and then `problems` says why.
        named: the headers that the user gave for `id` and `entry`.
        file: what it was read from, if that was a file.
    """

    table: pd.DataFrame
    phrases: list[str]
    problems: list[str]
    named: Mapping[str, str]
    file: PhraseFile | None = None

    @classmethod
    def read(cls, source: Source, columns: Columns = None, **reading: Any) -> Names:
        """The names in any file of phrases. `reading` has the other fields of `ReadOptions`."""
        named, others = divided_columns(columns)
        file = read_phrases(source, context=False, columns=others or None, **reading)
        for name, header in named.items():
            log.info("%s is read from the column %s", name, header)
        rows = [(row.cells, row.phrase, row.problem) for chunk in file.chunks() for row in chunk]
        table = pd.DataFrame([cells for cells, _, _ in rows], columns=list(file.header), dtype=object)
        phrases = ["" if problem else " ".join(phrase.split()) for _, phrase, problem in rows]
        return cls(table, phrases, [problem for _, _, problem in rows], named, file)

    def column(self, name: str) -> tuple[str, list[str]]:
        """The header and the cells of the column `id` or `entry`; empty ones if there is no such column."""
        headers = [str(header) for header in self.table.columns]
        if (index := columns_under(headers, _HEADERS, self.named).get(name)) is not None:
            return headers[index], cell_texts(self.table.iloc[:, index])
        if name in self.named:
            raise UserError(f"no column is called {self.named[name]}. There are {', '.join(headers)}")
        return "", [""] * len(self.table)

    @cached_property
    def ids(self) -> list[str]:
        """For each row of a dictionary, what its synonyms share; or ""."""
        header, ids = self.column("id")
        names, entries = sum(map(bool, ids)), len(set(ids) - {""})
        if entries < names:
            log.info("%s names are synonyms of %s entries, by the column %s", names, entries, header)
        return ids


def divided_columns(columns: Columns) -> tuple[dict[str, str], dict[str, str]]:
    """The headers that `--columns` gives for `id` and `entry`, and those that it gives for the names."""
    headers = ReadOptions(columns=columns or None).headers
    return {name: headers.pop(name) for name in _HEADERS if name in headers}, headers


def cell_texts(cells: pd.Series) -> list[str]:
    """Each cell as text with single spaces; "" where it is missing."""
    return [" ".join(str(cell).split()) for cell in cells.astype(object).where(cells.notna(), "")]


def exact_key(name: str) -> str:
    """What two names share if they differ only in case, white space or the encoding of their characters."""
    return " ".join(normalize("NFKC", name).casefold().split())


class NameIndex:
    """Finds a dictionary's rows by name or by id. Rows that share an id other than "" are synonyms.

    >>> index = NameIndex(["Cat", "CAT", "catalase"], ["1", "2", "2"])
    >>> index.meant_by("Cat"), index.meant_by("CAT"), index.meant_by("cat"), index.meant_by("2")
    ({0}, {1, 2}, {0, 1, 2}, {1, 2})
    """

    def __init__(self, names: Sequence[str], ids: Sequence[str] = ()) -> None:
        self._names, self._ids = names, [normalize("NFC", id) for id in ids] or [""] * len(names)
        self._by_key: dict[str, list[int]] = defaultdict(list)
        self._by_id: dict[str, list[int]] = defaultdict(list)
        for row, (name, id) in enumerate(zip(names, self._ids, strict=True)):
            if name:
                self._by_key[exact_key(name)].append(row)
            if name and id:
                self._by_id[id].append(row)

    def named(self, name: str) -> list[int]:
        """The rows that have this very name; failing that, those that have its `exact_key`."""
        rows = self._by_key.get(exact_key(name), [])
        return [row for row in rows if normalize("NFC", self._names[row]) == normalize("NFC", name)] or rows

    def meant_by(self, answer: str) -> set[int]:
        """The rows of the entry with this id, or else of those `named` so, with all their synonyms."""
        rows = self._by_id.get(normalize("NFC", answer)) or self.named(answer)
        return {synonym for row in rows for synonym in self._by_id.get(self._ids[row], [row])}


def in_dictionary(
    parts: Mapping[str, Sequence[Document]], among: Names | None, faults: FaultLog
) -> tuple[dict[str, list[Document]], tuple[Words, ...]]:
    """The parts with one document for each name, related to all its right entries; and the sorted entries.

    Args:
        parts: a document for each row, whose name is related to its answer.
        among: the dictionary. By default it is the answers, of which those with one `exact_key` are synonyms.
    """
    if among is None:
        names = list({text_of(name.related[0][0]) for part in parts.values() for name in sentences_of(part)})
        if names and all(map(str.isdecimal, names)):
            raise UserError("every entry is a number. Give the dictionary that has these ids with --among")
        index = NameIndex(names, list(map(exact_key, names)))
    else:
        names, index = among.phrases, NameIndex(among.phrases, among.ids)
    entries = [as_name(name).words for name in names]

    def distinct(rows: Iterable[int]) -> list[Words]:
        by_text = {text_of(entries[row]): entries[row] for row in rows}
        return [by_text[text] for text in sorted(by_text)]

    merged = {}
    for part, documents in parts.items():
        found: dict[tuple[str, str, str], tuple[Document, set[int]]] = {}
        for document in documents:
            [name] = document.sentences
            with faults.at_line(document.file.name, document.line):
                if not (rows := index.meant_by(answer := text_of(name.related[0][0]))):
                    raise UserError(f"the dictionary has no entry or id {shown(answer)}")
                key = text_of(name.words), document.split, document.group
                found.setdefault(key, (document, set()))[1].update(rows)
        if not found:
            raise UserError("the dictionary has none of the names' entries")
        merged[part] = [
            replace(document, sentences=(matched(document.sentences[0], distinct(rows)),))
            for document, rows in found.values()
        ]
    return merged, tuple(distinct(range(len(entries))))


def read_dictionary(source: Source, columns: str | None, options: ReadOptions) -> Names:
    """The dictionary of a dataset, in which a row without a name is an error."""
    try:
        names = Names.read(source, columns=columns, encoding=options.encoding, skip_bad=options.skip_bad)
    except Malformed as error:
        # The reader's advice names the flags of the data.
        cause = error.cause.partition(", or take")[0].replace("--columns", "--among-columns")
        raise Malformed(error.file, error.line, cause) from None
    for row in names.file.first_problems if names.file else ():
        raise Malformed(row.file, row.line, row.problem)
    return names
