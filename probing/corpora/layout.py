"""Finds which columns of a CoNLL file hold the words, the tags and the spans."""

from __future__ import annotations

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, islice, pairwise

from baselines.errors import UserError
from probing.corpora.options import ReadOptions

BIO_LABEL = re.compile(r"O|([BIESLUM])[-_](\S+)")
NEW_DOCUMENT = re.compile(r"-DOCSTART-|#begin document|# ?newdoc\b")
NUMBERING = re.compile(r"\d+([-.:_]\d+)*")
PARSE_COLUMN = 5
_SPREADSHEET_QUOTES = {'""""': '"', '","': ",", '";"': ";"}
_WORD_HEADINGS = ("token", "tokens", "word", "words", "form", "text")
_ROWS_SAMPLED = 2_000

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Layout:
    """Which columns, from 0, hold what.

    Attributes:
        labels: the columns of spans that are read. Several are levels of nested spans.
        width: None for CoNLL-2012, where it varies by sentence.
        candidates: every column of BIO labels.
        empty_cells: whether two tabs in a row have an empty cell between them, or only align the columns.
        unparsed: whether this is CoNLL-2012 with a blank for its parse, as LitBank is.
    """

    word: int
    tag: int | None
    labels: tuple[int, ...]
    width: int | None
    candidates: tuple[int, ...] = ()
    empty_cells: bool = False
    unparsed: bool = False


def cells_of(line: str, empty_cells: bool = False) -> list[str]:
    """The cells of a row, between tabs if it has any and else between spaces."""
    if empty_cells:
        cells = [cell.strip(" ") for cell in line.split("\t")]
    elif "\t" in (line := line.strip(" \t")):
        cells = re.split(r" *\t[ \t]*", line) if " " in line or "\t\t" in line else line.split("\t")
    else:
        return re.split(" +", line) if "  " in line else line.split(" ")
    return [_SPREADSHEET_QUOTES.get(cell, cell) for cell in cells]


def is_heading(cells: Sequence[str]) -> bool:
    """Whether a row names the columns, as `TOKEN NE` does."""
    return any(cell.lower() in _WORD_HEADINGS for cell in cells) and not any(map(BIO_LABEL.fullmatch, cells))


def find_layout(lines: Sequence[str], file: str, options: ReadOptions) -> Layout | None:
    """The layout of these lines, or None if they have no column of spans."""
    rows = [cells_of(line) for line in islice(_filled(lines), _ROWS_SAMPLED)]
    if not rows:
        return None
    parsed = [
        row for row in rows if len(row) > PARSE_COLUMN and row[2].isdigit() and "*" in row[PARSE_COLUMN]
    ]
    if options.format == "conll2012" or (options.format != "bio" and 2 * len(parsed) > len(rows)):
        unparsed = not options.as_released and not any("(" in row[PARSE_COLUMN] for row in parsed)
        return replace(_conll_2012(parsed, file, options), unparsed=unparsed)
    if empty_cells := _has_empty_cells(lines) and not options.as_released:
        rows = [cells_of(line, True) for line in islice(_filled(lines), _ROWS_SAMPLED)]
    if layout := _bio(rows, file, options):
        return replace(layout, empty_cells=empty_cells)
    if options.format is None and not options.as_released and all(map(_is_unparsed, rows)):
        return replace(_conll_2012(rows, file, options), unparsed=True)
    return None


def with_levels(files: Sequence[tuple[Sequence[str], Layout]]) -> list[Layout]:
    """The layouts of a corpus's files, with all the columns that are levels of one set of nested spans.

    Such columns share labels, as chunks and entities do not. One file may have too few spans to show it.
    """
    openings: dict[int, set[tuple[int, int, str]]] = defaultdict(set)
    for file, (lines, layout) in enumerate(files):
        for number, line in enumerate(_filled(lines) if len(layout.candidates) > 1 else ()):
            cells = cells_of(line, layout.empty_cells)
            for column in layout.candidates if len(cells) == layout.width else ():
                if cells[column] != "O" and BIO_LABEL.fullmatch(cells[column]):
                    openings[column].add((file, number, cells[column]))
    names = {column: {label[2:] for *_, label in found} for column, found in openings.items()}
    levels = {max(names)} if names else set()
    for _ in names:
        levels |= {column for column in names if any(names[column] & names[level] for level in levels)}
    # A tagger's predictions share the labels of the gold column too, but mostly repeat it.
    repeated = any(
        2 * len(openings[a] & openings[b]) > max(len(openings[a]), len(openings[b]))
        for a, b in combinations(levels, 2)
    )
    last = max((layout.labels[0] for _, layout in files if len(layout.candidates) > 1), default=0)
    chunks_alone = len(levels) == 1 and "NP" in names[max(levels)]
    if repeated or chunks_alone or levels <= {last}:
        if names:
            log.info("reading the last column of labels; --label-column picks another")
        return [layout for _, layout in files]
    log.info("reading columns %s as levels of nested spans; --label-column picks one", _listed(levels))
    return [
        replace(layout, labels=tuple(c for c in layout.candidates if c in levels) or layout.labels)
        for _, layout in files
    ]


def _filled(lines: Iterable[str]) -> Iterable[str]:
    return (line for line in lines if line.strip() and line[0] != "#" and not NEW_DOCUMENT.match(line))


def _listed(columns: Iterable[int]) -> str:
    return " and ".join(str(column + 1) for column in sorted(columns))


def _has_empty_cells(lines: Sequence[str]) -> bool:
    """Whether more rows have the same width with empty cells than without."""
    if not any(_filled(line for line in lines if "\t\t" in line or "\t \t" in line or line[-1:] == "\t")):
        return False
    exact, aligned = (Counter(len(cells_of(line, e)) for line in _filled(lines)) for e in (True, False))
    return max(exact.values()) > max(aligned.values())


def _is_unparsed(row: list[str]) -> bool:
    return (
        len(row) > PARSE_COLUMN and row[1].isdigit() and row[2].isdigit() and row[PARSE_COLUMN] in ("_", "-")
    )


def _conll_2012(parsed: list[list[str]], file: str, options: ReadOptions) -> Layout:
    if parsed and all(row[3] == "[WORD]" for row in parsed):
        raise UserError(f"{file} is an OntoNotes skeleton: its words are masked. Use the _conll files")
    label = options.label_column
    if label is not None and label <= PARSE_COLUMN:
        raise UserError(f"{file}: column {label} holds no spans. The parse is in column 6")
    if (options.word_column or 4) > PARSE_COLUMN:
        raise UserError(f"{file}: column {options.word_column} holds no words. They are usually in column 4")
    return Layout((options.word_column or 4) - 1, 4, (label - 1 if label else PARSE_COLUMN,), None)


def _bio(rows: list[list[str]], file: str, options: ReadOptions) -> Layout | None:
    given = None if options.word_column is None else options.word_column - 1
    if len(rows) > 1 and is_heading(rows[0]) and not options.as_released:
        heading, rows = [cell.lower() for cell in rows[0]], rows[1:]
        if given is None and len(heading) == len(rows[0]):
            given = next(heading.index(name) for name in _WORD_HEADINGS if name in heading)
    [(width, _)] = Counter(map(len, rows)).most_common(1)
    rows = [row for row in rows if len(row) == width]
    labels = tuple(
        column
        for column in range(width)
        if column != (given or 0)
        and 2 * sum(bool(BIO_LABEL.fullmatch(row[column])) for row in rows) > len(rows)
    )
    if not labels:
        return None
    if options.word_column and options.word_column > width:
        raise UserError(f"{file} has {width} columns, so --word-column cannot be {options.word_column}")
    label = labels[-1] if options.label_column is None else options.label_column - 1
    if label not in labels:
        raise UserError(
            f"{file}: column {label + 1} holds no BIO labels. They are in column {_listed(labels)}"
        )
    if given is not None and given < width:
        word = given
    elif options.as_released:
        word = int(labels[0] > 1 and all(row[0].isdigit() for row in rows))
    else:
        word = _first_after_numbers(rows, labels[0])
    return Layout(word, word + 1 if word + 1 < labels[0] else None, (label,), width, labels)


def _first_after_numbers(rows: list[list[str]], first_label: int) -> int:
    """The first column that does not number the rows, nor name their document before a column that does."""

    def numbers(column: int) -> bool:
        return column + 1 < first_label and all(NUMBERING.fullmatch(row[column]) for row in rows)

    word = int(numbers(1) and 2 * sum(a[0] == b[0] for a, b in pairwise(rows)) > len(rows))
    while numbers(word):
        word += 1
    return word
