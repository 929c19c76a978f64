"""CSV that pandas and spreadsheets open as it is, and the way back to the exact text."""

from __future__ import annotations

import csv
import io
import os
import re

import pandas as pd

from baselines.errors import UserError
from probing.report.frames import TEXT_COLUMNS

FORMAT_VERSION = 1

# What a spreadsheet would run, what pandas would read as missing, and the guard itself.
_NEEDS_GUARD = re.compile(
    r"\s*[=+\-@＝＋－＠']|[\t\r\n]|(?i:na|n/a|nan|null|none(?<!(?-i:none))|<na>|#n/a.*|#na|1\.#(ind|qnan))\Z"
)
_SMALL_NUMBERS = {"p", "p_holm", "strength"}


def _guard(text: str) -> str:
    return f"'{text}" if _NEEDS_GUARD.match(text) else text


def to_csv(frame: pd.DataFrame) -> str:
    """The file's text. A text cell that would be run or lost gets an apostrophe in front."""
    columns = []
    for name, column in frame.items():
        values = column.tolist()
        if name in TEXT_COLUMNS:
            guarded = {value: _guard(value) for value in set(values)}
            columns.append([guarded[value] for value in values])
        else:
            style = "d" if column.dtype == "Int64" else ".3g" if name in _SMALL_NUMBERS else ".2f"
            gaps = column.isna().tolist()
            columns.append(
                ["" if gap else format(value, style) for value, gap in zip(values, gaps, strict=True)]
            )
    buffer = io.StringIO()
    lines = csv.writer(buffer)  # with its default line end, it quotes cells that hold either CR or LF
    text = []
    for cells in ([*frame.columns, "format"], *zip(*columns, [FORMAT_VERSION] * len(frame), strict=True)):
        lines.writerow(cells)
        text.append(buffer.getvalue().removesuffix("\r\n") + "\n")
        buffer.seek(0)
        buffer.truncate()
    content = "".join(text)
    # Excel reads UTF-8 only after a byte-order mark, which pandas skips.
    return content if content.isascii() else "\ufeff" + content


def read_csv(path: str | os.PathLike[str]) -> pd.DataFrame:
    """Read one of our CSV files, with every text cell exactly as it was: `NA`, `=1+1`, `007` or empty."""
    try:
        frame = pd.read_csv(
            path, dtype=dict.fromkeys(TEXT_COLUMNS, str), keep_default_na=False, na_values=[""]
        )
    except (pd.errors.ParserError, pd.errors.EmptyDataError, UnicodeError) as error:
        raise UserError(
            f"{path} is not comma-separated UTF-8 ({error}); `probing.tables` writes it anew"
        ) from None
    if "format" not in frame or (len(frame) and not pd.api.types.is_integer_dtype(frame["format"])):
        raise UserError(
            f"{path} has no whole `format` column, so it is cut short or not comma-separated; "
            "`probing.tables` writes it anew"
        )
    if (frame["format"] > FORMAT_VERSION).any():
        raise UserError(
            f"{path} has format {frame['format'].max()}, from a newer phrase-probe; upgrade to read it"
        )
    for name in TEXT_COLUMNS.intersection(frame):
        frame[name] = frame[name].fillna("").str.removeprefix("'")
    return frame.drop(columns="format")
