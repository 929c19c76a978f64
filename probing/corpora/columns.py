"""CoNLL files: a word a line, with spans as BIO labels (chunks, entities) or as CoNLL-2012 brackets."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from baselines.errors import UserError
from probing.corpora.brackets import WRAPPERS
from probing.corpora.coreference import mention_pairs
from probing.corpora.delimited import Row
from probing.corpora.escapes import unescape_word
from probing.corpora.faults import MAX_WORDS, TOO_LONG, BadRow, Tally, shown
from probing.corpora.layout import BIO_LABEL, NEW_DOCUMENT, PARSE_COLUMN, Layout, cells_of, is_heading
from probing.corpora.options import ReadOptions
from probing.corpora.trees import phrase_label
from probing.corpora.types import LabelledPair, LabelledSpan, Sentence, parents_first

_BRACKETS = re.compile(r"((?:\([^\s()*]+)*)\*?(\)*)")
_RANGE = re.compile(r"\d+[-.]\d+")


def column_documents(
    lines: Sequence[str], file: str, layout: Layout, options: ReadOptions, tally: Tally
) -> list[list[Sentence]]:
    """The sentences of each document in a file."""
    documents: list[list[Sentence]] = [[]]
    openings: dict[str, list[int]] = {"B": [], "I": []}
    blocks = _blocks(lines, layout, options)
    for rows in blocks if options.as_released or not layout.word else _by_numbering(blocks, layout):
        if not rows:
            documents.append([])
            continue
        number, cells = rows[0]
        with tally.at_line(file, number):
            documents[-1].append(_sentence(rows, layout, options))
            openings.get(cells[layout.labels[0]][:1], []).append(number)
    # In IOB1 a sentence never starts with B-. Elsewhere, a first I- hints at a stray blank line.
    if len(openings["I"]) <= len(openings["B"]):
        for number in openings["I"]:
            tally.doubt(
                "a sentence starts inside a span, and is read as opening it", f"{file}, line {number}"
            )
    return documents


def _blocks(lines: Sequence[str], layout: Layout, options: ReadOptions) -> Iterator[list[Row]]:
    """The rows between blank lines, and an empty list where a document starts."""
    rows: list[Row] = []
    first = True
    for number, line in enumerate(lines, 1):
        cells = cells_of(line, layout.empty_cells)
        new_document = bool(NEW_DOCUMENT.match(line))
        if not options.as_released and line.strip():
            new_document = new_document or "-DOCSTART-" in cells[: layout.word + 1]
            if first and line[0] != "#" and not new_document:
                first = False
                if is_heading(cells):
                    continue
            if len(cells) + 1 == layout.width and layout.word == 0 and line[0] in " \t":
                cells.insert(0, "")
        if new_document or not line.strip():
            if rows:
                yield rows
            if new_document:
                yield []
            rows = []
            continue
        # `#` and `#hashtag` are words too.
        if (
            line[0] != "#"
            or (len(cells) == layout.width and BIO_LABEL.fullmatch(cells[layout.labels[0]]))
            or (rows and layout.width and layout.word == 0)
        ):
            rows.append((number, cells))
    if rows:
        yield rows


def _by_numbering(blocks: Iterator[list[Row]], layout: Layout) -> Iterator[list[Row]]:
    """Where words are numbered, `2-3` and `2.1` are no words, and each new count is a sentence."""
    for block in blocks:
        numbers = ["".join(cells[layout.word - 1 : layout.word]) for _, cells in block]
        if 2 * sum(map(str.isdecimal, numbers)) <= len(block):
            yield block
            continue
        rows: list[Row] = []
        previous = ""
        for row, number in zip(block, numbers, strict=True):
            if _RANGE.fullmatch(number):
                continue
            if number in ("0", "1") and previous.isdecimal() and previous not in ("0", number):
                yield rows
                rows = []
            rows.append(row)
            previous = number
        yield rows


def _sentence(rows: list[Row], layout: Layout, options: ReadOptions) -> Sentence:
    if len(rows) > MAX_WORDS:
        raise UserError(f"{TOO_LONG}. A blank line ends each sentence")
    for number, cells in rows:
        if len(cells) <= layout.labels[0] or layout.width not in (None, len(cells)):
            wanted = layout.width or f"at least {layout.labels[0] + 1}"
            raise BadRow(f"a row has {len(cells)} columns, not {wanted}", number)
    words = [unescape_word(cells[layout.word]) for _, cells in rows]
    pairs: tuple[LabelledPair, ...] = ()
    if layout.width is None:
        # OntoNotes writes the final stop of speech as `/.`.
        words = [word[1] if word in ("/.", "/?", "/-") else word for word in words]
        if layout.unparsed and layout.labels == (PARSE_COLUMN,):
            spans, pairs = [], mention_pairs(rows)
        else:
            spans = _bracket_spans(rows, layout.labels[0], options)
            # Beside a parse the last column may hold anything.
            with suppress(BadRow):
                pairs = mention_pairs(rows)
    else:
        spans = [span for column in layout.labels for span in _column_spans(rows, column)]
        spans.sort(key=parents_first)
    tags = ["" if layout.tag is None else cells[layout.tag] for _, cells in rows]
    sentence = Sentence(tuple(words), tuple(tags), tuple(spans), pairs)
    # With a character a row, a blank is no word, and does not end a span.
    return sentence if all(words) else sentence.keeping(list(map(bool, words)))


def _column_spans(rows: list[Row], column: int) -> list[LabelledSpan]:
    for number, cells in rows:
        if not BIO_LABEL.fullmatch(cells[column]):
            raise BadRow(f"{shown(cells[column])} is not a label such as B-NP, I-NP or O", number)
    return bio_spans([cells[column] for _, cells in rows])


def bio_spans(labels: Sequence[str]) -> list[LabelledSpan]:
    """Spans as conlleval reads them, which suits IOB1, IOB2, BIOES and BILOU: an `I-` may open a span.

    >>> bio_spans(["I-PER", "I-PER", "O", "S-LOC"])
    [(0, 2, 'PER'), (3, 4, 'LOC')]
    """
    spans: list[LabelledSpan] = []
    unfinished = None
    for index, cell in enumerate(labels):
        place, label = cell[0], cell[2:]
        if place in "IMEL" and label == unfinished:
            spans[-1] = (spans[-1][0], index + 1, label)
        elif place != "O":
            spans.append((index, index + 1, label))
        unfinished = label if place in "BIM" else None
    return spans


def _bracket_spans(rows: list[Row], column: int, options: ReadOptions) -> list[LabelledSpan]:
    spans: list[LabelledSpan] = []
    unclosed: list[int] = []
    for index, (number, cells) in enumerate(rows):
        if not (match := _BRACKETS.fullmatch(cells[column])):
            raise BadRow(f"{shown(cells[column])} is not a cell such as (NP* or *)", number)
        for label in match[1].split("(")[1:]:
            unclosed.append(len(spans))
            spans.append((index, index, label))
        if len(match[2]) > len(unclosed):
            raise BadRow("the sentence has one ')' too many", number)
        for _ in match[2]:
            first, _end, label = spans[closed := unclosed.pop()]
            spans[closed] = (first, index + 1, label)
    if unclosed:
        raise BadRow("a bracket is never closed", rows[spans[unclosed[-1]][0]][0])
    if column != PARSE_COLUMN:
        return spans
    phrases = [span for span in spans if span[2] not in WRAPPERS and span[2] != "NOPARSE"]
    return [(i, j, phrase_label(label, options.function_tags)) for i, j, label in phrases]
