"""Rows of CSV and TSV files, each with the line that it starts on, which pandas does not give."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator, Sequence

from probing.corpora.faults import MAX_LINE, Malformed

Row = tuple[int, list[str]]

LINES_ABOVE_HEADER = 10
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_QUOTED_CELL = re.compile(r'(?<![^\t\r\n]) *"[^"]*(?:""[^"]*)*"(?![^\t\r\n])')


def separator_of(header: str) -> str:
    """The tab, comma or semicolon that a header has most of."""
    return max("\t,;", key=header.count) if re.search("[\t,;]", header) else ","


def header_cells(line: str, separator: str) -> list[str]:
    """The names in a header, without quotes and stray spaces."""
    cells = next(csv.reader([line.strip("\r\n")], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def delimited_rows(
    head: Sequence[str], lines: Iterable[str], separator: str, width: int, file: str, above: int
) -> Iterator[Row]:
    """The rows under a header of `width` cells on line `above`.

    Args:
        head: the first of `lines`, which show whether a TSV quotes its cells.
        lines: with their ends.
    """
    outside, quoted = _QUOTED_CELL.subn("", "".join(head))
    if separator != "\t" or (quoted and '"' not in outside):
        return _csv_rows(lines, separator, width, file, above)
    return tab_rows(lines, above, quoted='"' not in outside)


def tab_rows(lines: Iterable[str], above: int, quoted: bool) -> Iterator[Row]:
    """A row for each line of a TSV, in which a lone quote is text.

    Unless the file is known to be `quoted`, only quotes that a spreadsheet plainly added are removed.
    """
    for number, line in enumerate(lines, above + 1):
        cells = line.rstrip("\r\n").split("\t")
        if '"' in line:
            found = [(_QUOTED.fullmatch(cell), cell) for cell in cells]
            every = quoted or all(match or not cell or cell.isdigit() for match, cell in found)
            cells = [
                match[1].replace('""', '"')
                if match and (every or '""' in match[1] or match[1][:2] == "( ")
                else cell
                for match, cell in found
            ]
        yield number, cells


def _csv_rows(lines: Iterable[str], separator: str, width: int, file: str, above: int) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    taken: list[str] = []

    def taking() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    number = above + 1
    try:
        for cells in csv.reader(taking(), delimiter=separator, skipinitialspace=True, strict=True):
            if separator != "\t" and any(cell.strip() for cell in cells[width:]):
                raise csv.Error(f"it has more cells than the header: quote those that hold {separator!r}")
            yield number, _with_leading_spaces(cells, taken, separator)
            number += len(taken)
            taken.clear()
    except csv.Error as error:
        raise Malformed(file, number, f"the row is not valid CSV: {error}") from None


def _with_leading_spaces(cells: list[str], lines: list[str], separator: str) -> list[str]:
    """Spaces are skipped so that `a, "b"` is read, but character offsets may count them."""
    if not any(line.startswith(" ") or f"{separator} " in line for line in lines):
        return cells
    try:
        spaced = next(csv.reader(lines, delimiter=separator))
    except csv.Error:
        return cells
    return spaced if [cell.lstrip(" ") for cell in spaced] == [cell.lstrip(" ") for cell in cells] else cells
