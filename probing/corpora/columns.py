"""CoNLL files: a word a line, with spans as BIO labels (chunks, entities) or as CoNLL-2012 brackets."""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from baselines.errors import UserError
from probing.corpora.brackets import WRAPPERS
from probing.corpora.escapes import unescape_word
from probing.corpora.faults import MAX_WORDS, TOO_LONG, Malformed, Tally, shown
from probing.corpora.options import ReadOptions
from probing.corpora.trees import phrase_label
from probing.corpora.types import LabelledSpan, Sentence

_BIO = re.compile(r"O|([BIESLUM])[-_](\S+)")
_BRACKETS = re.compile(r"((?:\([^\s()*]+)*)\*?(\)*)")
_NEW_DOCUMENT = re.compile(r"-DOCSTART-|#begin document|# ?newdoc\b")
_SPREADSHEET_QUOTES = {'""""': '"', '","': ",", '";"': ";"}
_PARSE_COLUMN = 5
_ROWS_SAMPLED = 2_000

Row = tuple[int, list[str]]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Layout:
    """Which columns, from 0, hold what. `width` is None for CoNLL-2012, where it varies by sentence."""

    word: int
    tag: int | None
    label: int
    width: int | None


def find_layout(lines: Sequence[str], file: str, label_column: int | None) -> Layout | None:
    """The layout of these lines, or None if they have no column of spans."""
    filled = (line for line in lines if line.strip() and line[0] != "#" and not _NEW_DOCUMENT.match(line))
    rows = [_cells(line) for line in islice(filled, _ROWS_SAMPLED)]
    if not rows:
        return None
    parsed = [
        row for row in rows if len(row) > _PARSE_COLUMN and row[2].isdigit() and "*" in row[_PARSE_COLUMN]
    ]
    if 2 * len(parsed) > len(rows):
        if all(row[3] == "[WORD]" for row in parsed):
            raise UserError(f"{file} is an OntoNotes skeleton: its words are masked. Use the _conll files")
        if label_column is not None and label_column <= _PARSE_COLUMN:
            raise UserError(f"{file}: column {label_column} holds no spans. The parse is in column 6")
        return Layout(3, 4, label_column - 1 if label_column else _PARSE_COLUMN, None)

    [(width, _)] = Counter(map(len, rows)).most_common(1)
    rows = [row for row in rows if len(row) == width]
    labels = [c for c in range(1, width) if 2 * sum(bool(_BIO.fullmatch(row[c])) for row in rows) > len(rows)]
    if not labels:
        return None
    listed = " and ".join(str(column + 1) for column in labels)
    if label_column is not None and label_column - 1 not in labels:
        raise UserError(f"{file}: column {label_column} holds no BIO labels. They are in column {listed}")
    if label_column is None and len(labels) > 1:
        log.info("%s has labels in columns %s. Reading the last; --label-column picks another", file, listed)
    numbered = labels[0] > 1 and all(row[0].isdigit() for row in rows)
    word = int(numbered)
    tag = word + 1 if word + 1 < labels[0] else None
    return Layout(word, tag, label_column - 1 if label_column else labels[-1], width)


def column_documents(
    lines: Sequence[str], file: str, layout: Layout, options: ReadOptions, tally: Tally
) -> list[list[Sentence]]:
    """The sentences of each document in a file."""
    documents: list[list[Sentence]] = [[]]
    openings: dict[str, list[int]] = {"B": [], "I": []}
    for rows in _blocks(lines, layout):
        if not rows:
            documents.append([])
            continue
        try:
            documents[-1].append(_sentence(rows, file, layout, options))
        except Malformed as error:
            tally.reject(error)
        else:
            number, cells = rows[0]
            openings.get(cells[layout.label][0], []).append(number)
    # In IOB1 a sentence never starts with B-. Elsewhere, a first I- hints at a stray blank line.
    if len(openings["I"]) <= len(openings["B"]):
        for number in openings["I"]:
            tally.doubt(
                "a sentence starts inside a span, and is read as opening it", f"{file}, line {number}"
            )
    return documents


def _cells(line: str) -> list[str]:
    line = line.strip(" \t")
    if "\t" not in line:
        return re.split(" +", line)
    return [_SPREADSHEET_QUOTES.get(cell, cell) for cell in re.split(r" *\t[ \t]*", line)]


def _blocks(lines: Sequence[str], layout: Layout) -> Iterator[list[Row]]:
    """The rows of each sentence, and an empty list where a document starts."""
    rows: list[Row] = []
    for number, line in enumerate(lines, 1):
        new_document = _NEW_DOCUMENT.match(line)
        if new_document or not line.strip():
            if rows:
                yield rows
            if new_document:
                yield []
            rows = []
            continue
        cells = _cells(line)
        # `#` and `#hashtag` are words too.
        labelled = len(cells) == layout.width and _BIO.fullmatch(cells[layout.label])
        if line[0] != "#" or labelled or (rows and layout.width and layout.word == 0):
            rows.append((number, cells))
    if rows:
        yield rows


def _sentence(rows: list[Row], file: str, layout: Layout, options: ReadOptions) -> Sentence:
    start = rows[0][0]
    if len(rows) > MAX_WORDS:
        raise Malformed(file, start, f"{TOO_LONG}. A blank line ends each sentence")
    for number, cells in rows:
        if len(cells) <= layout.label or layout.width not in (None, len(cells)):
            wanted = layout.width or f"at least {layout.label + 1}"
            raise Malformed(file, start, f"a row has {len(cells)} columns, not {wanted}", number)
    words = [unescape_word(cells[layout.word]) for _, cells in rows]
    if layout.width is None:
        # OntoNotes writes the final stop of speech as `/.`.
        words = [word[1] if word in ("/.", "/?", "/-") else word for word in words]
        spans = _bracket_spans(rows, file, layout.label, options)
    else:
        spans = _bio_spans(rows, file, layout.label)
    tags = ("" if layout.tag is None else cells[layout.tag] for _, cells in rows)
    return Sentence(tuple(words), tuple(tags), tuple(spans))


def _bio_spans(rows: list[Row], file: str, column: int) -> list[LabelledSpan]:
    """As conlleval reads them, which suits IOB1, IOB2, BIOES and BILOU: an `I-` may open a span."""
    spans: list[LabelledSpan] = []
    unfinished = None
    for index, (number, cells) in enumerate(rows):
        if not (match := _BIO.fullmatch(cells[column])):
            cause = f"{shown(cells[column])} is not a label such as B-NP, I-NP or O"
            raise Malformed(file, rows[0][0], cause, number)
        place, label = match.groups()
        if place and place in "IMEL" and label == unfinished:
            spans[-1] = (spans[-1][0], index + 1, label)
        elif place:
            spans.append((index, index + 1, label))
        unfinished = label if place and place in "BIM" else None
    return spans


def _bracket_spans(rows: list[Row], file: str, column: int, options: ReadOptions) -> list[LabelledSpan]:
    spans: list[LabelledSpan] = []
    unclosed: list[int] = []
    for index, (number, cells) in enumerate(rows):
        if not (match := _BRACKETS.fullmatch(cells[column])):
            raise Malformed(
                file, rows[0][0], f"{shown(cells[column])} is not a cell such as (NP* or *)", number
            )
        for label in match[1].split("(")[1:]:
            unclosed.append(len(spans))
            spans.append((index, index, label))
        if len(match[2]) > len(unclosed):
            raise Malformed(file, rows[0][0], "the sentence has one ')' too many", number)
        for _ in match[2]:
            first, _end, label = spans[closed := unclosed.pop()]
            spans[closed] = (first, index + 1, label)
    if unclosed:
        raise Malformed(file, rows[0][0], "a bracket is never closed", rows[spans[unclosed[-1]][0]][0])
    if column != _PARSE_COLUMN:
        return spans
    phrases = [span for span in spans if span[2] not in WRAPPERS and span[2] != "NOPARSE"]
    return [(i, j, phrase_label(label, options.function_tags)) for i, j, label in phrases]
