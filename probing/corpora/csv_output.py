"""Rows as CSV that pandas and spreadsheets open as it is. `formats.tables` reads such text back."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from types import SimpleNamespace

from probing.corpora.formats.tables import NEEDS_GUARD

# Excel reads UTF-8 only after this, and pandas skips it.
BYTE_ORDER_MARK = "\ufeff"
_PLAIN_NUMBER = re.compile(r" *[+-]?([0-9]*[.,])?[0-9]+([eE][+-]?[0-9]+)? *")


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A whole file: `csv_lines`, after a byte-order mark unless they are ASCII."""
    content = csv_lines(chain([header], rows))
    return content if content.isascii() else BYTE_ORDER_MARK + content


def csv_lines(rows: Iterable[Sequence[object]]) -> str:
    """Rows as CSV. A text that would be run or lost gets an apostrophe in front; None is empty.

    >>> print(csv_lines([["-1", "=1+1", None, "NA"]]), end="")
    -1,'=1+1,,'NA
    """
    lines: list[str] = []
    # With its default line end, the writer quotes cells that hold either CR or LF.
    csv.writer(SimpleNamespace(write=lines.append)).writerows(map(_guarded, row) for row in rows)
    return "".join(line.removesuffix("\r\n") + "\n" for line in lines)


def _guarded(cell: object) -> object:
    needs_guard = isinstance(cell, str) and NEEDS_GUARD.match(cell) and not _PLAIN_NUMBER.fullmatch(cell)
    return f"'{cell}" if needs_guard else cell
