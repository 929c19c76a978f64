"""CSV from plain rows, for files whose columns are not those of the result tables."""

from __future__ import annotations

import csv
from collections.abc import Iterable, Sequence
from itertools import chain
from types import SimpleNamespace

from probing.report.csv_files import _guard


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """The file's text, with every `str` cell guarded as in the result tables. None is an empty cell.

    >>> print(csv_text(["n", "text"], [[-1, "=1+1"]]), end="")
    n,text
    -1,'=1+1
    """
    lines: list[str] = []
    writer = csv.writer(SimpleNamespace(write=lines.append))
    writer.writerows([_guard(c) if isinstance(c, str) else c for c in row] for row in chain([header], rows))
    content = "".join(line.removesuffix("\r\n") + "\n" for line in lines)
    return content if content.isascii() else "\ufeff" + content
