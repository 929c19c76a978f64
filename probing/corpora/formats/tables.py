"""CSV, TSV, Excel, Parquet and JSON files as a header and rows of text.

Each row comes with the line that it starts on, and text files are read as far as they are asked for. pandas
does neither, so this stands on the libraries under it: `csv`, openpyxl and pyarrow.
"""

from __future__ import annotations

import csv
import io
import json
import logging
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, time
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from baselines.errors import UserError
from probing.corpora.formats.json_lines import is_json, is_list_of, json_object, json_records, sampled_records
from probing.corpora.sources import MAX_LINE, InputFile, TextFile
from probing.corpora.types import Malformed

NumberedRow = tuple[int, list[str]]

LINES_ABOVE_HEADER = 10
ROWS_SAMPLED = 200
# What a spreadsheet would run, what pandas would read as missing, and the guard itself.
NEEDS_GUARD = re.compile(
    r"\s*[=+\-@＝＋－＠']|[\t\r\n]|(?i:na|n/a|nan|null|none(?<!(?-i:none))|<na>|#n/a.*|#na|1\.#(ind|qnan))\Z"
)
# A table with one of these was written by one of our commands.
OUTPUT_COLUMNS = frozenset({"prediction", "probability", "cosine", "problem", "format"})

_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_QUOTED_CELL = re.compile(r'(?<![^\t\r\n]) *"[^"]*(?:""[^"]*)*"(?![^\t\r\n])')
# An Excel number format of zeros and literal characters alone, such as 000, 000\-00 or "ID "0000.
_CODE_PIECE = re.compile(r'"([^"]*)"|\\(.)|([-() /])|(0)')

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class InputTable:
    """A header and the rows under it.

    Attributes:
        name: what messages call it: its file, and its sheet if there are several.
        line: of the header, from 1; 0 if there is none.
        read: gives the rows as they are written. With True, only those near the start, which costs nothing
            that a pipe could not give again.
        sheet: its name in a workbook.
        separator: of its cells, if it is a CSV or TSV.
    """

    name: str
    header: tuple[str, ...]
    line: int
    read: Callable[[bool], Iterator[NumberedRow]]
    sheet: str = ""
    separator: str = ""

    def filled_rows(self, is_sample: bool = False, keep_empty: bool = False) -> Iterator[NumberedRow]:
        """The rows that are not empty, padded to the header's width.

        Args:
            is_sample: as for `read`.
            keep_empty: also give the rows that have only separators. A blank line is never a row.
        """
        is_ours = not OUTPUT_COLUMNS.isdisjoint(self.header)
        for line, cells in self.read(is_sample):
            # The readers give [""] only for a value that was written as empty, such as "" in a CSV.
            if cells == [""] or keep_empty and len(cells) > 1 or "".join(cells).strip() not in ("", "```"):
                cells = [unguarded(cell, is_ours) for cell in cells]
                yield line, cells + [""] * (len(self.header) - len(cells))

    @cached_property
    def sample(self) -> list[list[str]]:
        """The cells of the first filled rows, to judge the columns by."""
        rows = []
        with suppress(Malformed):
            for _, cells in islice(self.filled_rows(is_sample=True), ROWS_SAMPLED):
                rows.append(cells)
        return rows

    def overflows(self, cells: Sequence[str]) -> bool:
        """Whether a row is wider than the header."""
        return any(map(str.strip, cells[len(self.header) :]))

    def check_width(self, cells: Sequence[str]) -> None:
        """Raise a `UserError` if a row is wider than the header."""
        if self.overflows(cells):
            cause = f"the row has more cells than the header's {len(self.header)}"
            raise UserError(f"{cause}: quote any that hold a separator")

    def log_columns(self, columns: Mapping[str, int], with_unused: bool) -> None:
        """Say which column was taken for each of our names, unless the header says just that."""
        others = ", ".join(name for n, name in enumerate(self.header) if name and n not in columns.values())
        if (others and with_unused) or any(self.header[n].lower() != name for name, n in columns.items()):
            read = ", ".join(f"{name}={self.header[n]}" for name, n in columns.items())
            title = "not used" if with_unused else "other columns"
            log.info("%s: columns read as %s%s", self.name, read, others and f"; {title}: {others}")

    def is_header(self, cells: Sequence[str]) -> bool:
        """Whether a row repeats the header, as where files were joined."""
        return all(cell.strip() == name for cell, name in zip(cells, self.header, strict=False))


class Sheet(NamedTuple):
    """A sheet of a workbook, with its rows that are not empty."""

    title: str
    is_visible: bool
    rows: list[NumberedRow]


_WORKBOOKS: WeakKeyDictionary[TextFile, list[Sheet]] = WeakKeyDictionary()


def open_tables(file: InputFile, fits: Callable[[InputTable], object]) -> list[InputTable]:
    """The first table that `fits` in a file, or in each visible sheet. A title may stand above its header."""
    return [table for tables in possible_tables(file) for table in islice(filter(fits, tables), 1)]


def possible_tables(file: InputFile) -> list[list[InputTable]]:
    """For the file, or for each visible sheet: the tables that its first lines would head, in order."""
    source = file.source
    if source.is_parquet:
        # pandas stores the row numbers of a shuffled or filtered frame as a column.
        names = [name for name in _parquet_schema(source).names if not name.startswith("__index_level_")]
        header = tuple(name.strip() for name in names)
        return [[InputTable(file.name, header, 1, partial(_parquet_rows, source, names))]]
    if file.is_binary:
        visible = [sheet for sheet in sheets(source) if sheet.is_visible and sheet.rows]
        return [list(_sheet_tables(sheet, file.name, len(visible) > 1)) for sheet in visible]
    if is_json(file):
        return [_json_tables(file)]
    filled = ((number, line) for number, line in enumerate(file.head, 1) if line.strip(" \t\r\n,;"))
    return [[_text_table(file, line, number) for number, line in islice(filled, LINES_ABOVE_HEADER)]]


def single_columns(file: InputFile, name: str) -> list[InputTable]:
    """The file, or each visible sheet, that has no header and only one column, which is called `name`."""
    if file.is_binary:
        return [
            table for tables in possible_tables(file) if tables and (table := _single_column(tables[0], name))
        ]
    unquoted = _QUOTED.sub("", "".join(file.head))
    separator = "\t" if file.suffix == ".tsv" else _separator_of(unquoted)
    lines = [line for line in unquoted.splitlines() if line.strip()]
    # A second column may be empty in all but its header.
    has_two_cells = any(separator in line.strip(f"{separator} ") for line in lines)
    if has_two_cells and 2 * sum(separator in line for line in lines) > len(lines):
        return []
    has_preamble = bool(file.head and re.fullmatch(r"(```\w*|sep=.)\s*", file.head[0]))

    def read(is_sample: bool) -> Iterator[NumberedRow]:
        for line, cells in text_rows(file, separator, int(has_preamble), is_sample, 1):
            yield line, [separator.join(cells).strip(separator)] if len(cells) > 1 and any(cells) else cells

    return [InputTable(file.name, (name,), 0, read)]


def _single_column(table: InputTable, name: str) -> InputTable | None:
    first = [(table.line, list(table.header))] if table.sheet else []
    used = {
        index for cells in (*table.sample, table.header) for index, cell in enumerate(cells) if cell.strip()
    }

    def read(is_sample: bool) -> Iterator[NumberedRow]:
        return ((line, cells[min(used) :]) for line, cells in chain(first, table.read(is_sample)))

    return InputTable(table.name, (name,), 0, read, table.sheet) if len(used) == 1 else None


def _json_tables(file: InputFile) -> list[InputTable]:
    """JSON objects as one table, under all their keys. A lone object in a folder is some tool's settings."""
    records = [row for row in sampled_records(file, whole=True) if isinstance(row[1], dict)]
    keys = list(dict.fromkeys(key for _, record in records for key in record))

    def read(is_sample: bool) -> Iterator[NumberedRow]:
        for line, record in records if is_sample else json_records(file):
            with file.at_line(line):
                # doccano writes a text's one class as a list.
                values: Iterator[Any] = map(json_object(record).get, keys)
                yield (
                    line,
                    [cell_text("".join(v) if is_list_of(v, str) and len(v) < 2 else v) for v in values],
                )

    is_table = len(records) > (0 if file.source.named else 1)
    return [InputTable(file.name, tuple(map(str.strip, keys)), records[0][0], read)] if is_table else []


def report_sheets(file: InputFile, tables: Sequence[InputTable]) -> None:
    """Say which sheets of a workbook are read, if it has several."""
    if not tables[0].sheet or len(filled := [sheet for sheet in sheets(file.source) if sheet.rows]) < 2:
        return
    read = [table.sheet for table in tables]
    left = [
        f"{sheet.title!r} ({'no such header' if sheet.is_visible else 'hidden'})"
        for sheet in filled
        if sheet.title not in read
    ]
    log.info("%s: reading the sheet%s %s", file.name, "s" * (len(read) > 1), ", ".join(map(repr, read)))
    if left:
        log.warning("%s: sheets left out: %s", file.name, ", ".join(left))


def unguarded(cell: str, is_ours: bool) -> str:
    """A cell without the apostrophe that guards it in a CSV that we wrote.

    Args:
        is_ours: the table is known to be our output. In any other, a quotation keeps its opening mark.

    >>> [unguarded(cell, False) for cell in ("'=1+1", "''tis", "'tis", "'-'")]
    ['=1+1', "'tis", "'tis", "'-'"]
    """
    if cell[:1] == "'" and NEEDS_GUARD.match(cell, 1) and (is_ours or not re.search(r"'(?!\w)", cell[1:])):
        return cell[1:]
    return cell


def _separator_of(header: str) -> str:
    """The tab, comma or semicolon that a header has most of."""
    return max("\t,;", key=header.count) if re.search("[\t,;]", header) else ","


def header_cells(line: str, separator: str) -> list[str]:
    """The names in a header, without quotes and stray spaces."""
    cells = next(csv.reader([line.strip("\r\n")], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def text_rows(
    file: InputFile, separator: str, above: int, is_sample: bool, width: int = 0
) -> Iterator[NumberedRow]:
    """The rows of a CSV or TSV that follow line `above`. Its first lines show whether a TSV quotes cells.

    Args:
        width: the number of columns, if it is known.
    """
    lines = (line.rstrip("\x1a") for line in islice(file.head if is_sample else file.stream(), above, None))
    if separator != "\t":
        return _csv_rows(lines, separator, file.name, above, width)
    outside, quoted = _QUOTED_CELL.subn("", "".join(file.head[above:]))
    if quoted and '"' not in outside:
        rows = _csv_rows(lines, "\t", file.name, above, width)
    else:
        rows = tab_rows(lines, above, '"' not in outside)
    return (row for row in rows if row[1] != [""])


def tab_rows(lines: Iterable[str], above: int, quoted: bool) -> Iterator[NumberedRow]:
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


def _text_table(file: InputFile, header_line: str, above: int) -> InputTable:
    separator = _separator_of(header_line)
    header = header_cells(header_line[: 1 << 16], separator)
    if len(header) == 1 and file.suffix == ".tsv":
        separator = "\t"

    def read(is_sample: bool) -> Iterator[NumberedRow]:
        for line, cells in text_rows(file, separator, above, is_sample, len(header)):
            # Under a single heading, `Smith, John` is one cell.
            is_prose = len(header) == 1 < len(cells) and all(cell[:1] == " " for cell in cells[1:])
            yield line, [separator.join(cells)] if is_prose else cells

    return InputTable(file.name, tuple(unguarded(name, False) for name in header), above, read, "", separator)


def _csv_rows(
    lines: Iterable[str], separator: str, file: str, above: int, width: int
) -> Iterator[NumberedRow]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    taken: list[str] = []

    def taking() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    number = above + 1
    try:
        for cells in csv.reader(taking(), delimiter=separator, skipinitialspace=True, strict=True):
            if len(taken) == 1 or not _are_rows(taken, separator, width or len(cells)):
                yield number, _with_leading_spaces(cells, taken, separator)
            elif separator == "\t" and "\t" in taken[0]:
                yield from tab_rows(taken, number - 1, quoted=False)
            else:
                cause = f"quotation marks join {len(taken)} lines that look like rows"
                advice = 'Write a mark that is text as in "nail 5""", or save the table as .xlsx'
                raise Malformed(file, number, f"{cause}. {advice}")
            number += len(taken)
            taken.clear()
    except csv.Error as error:
        raise Malformed(file, number, f"the row is not valid CSV: {error}") from None


def _are_rows(lines: Sequence[str], separator: str, width: int) -> bool:
    """Whether the lines of one quoted row start and end with whole rows, as between two stray quotes."""
    if width == 1:
        filled = [text for line in lines if (text := line.strip('" \r\n'))]
        return len(filled) > 1 and not any(text[-1] in ".!?。" for text in filled)
    # In prose a space follows a comma, or else it is in a number.
    is_plain = separator == "\t" or f'"{separator} ' in lines[-1]
    between = separator if is_plain else rf"{separator}(?![ \r\n]|(?<=\d,)\d{{3}}\b)"
    return all(len(re.findall(between, line)) == width - 1 for line in (lines[0], lines[-1]))


def _with_leading_spaces(cells: list[str], lines: list[str], separator: str) -> list[str]:
    """The cells with the spaces that were skipped to read `a, "b"`, since offsets may count them."""
    if not any(line.startswith(" ") or f"{separator} " in line for line in lines):
        return cells
    try:
        spaced = next(csv.reader(lines, delimiter=separator))
    except csv.Error:
        return cells
    return spaced if [cell.lstrip(" ") for cell in spaced] == [cell.lstrip(" ") for cell in cells] else cells


def sheets(file: TextFile) -> list[Sheet]:
    """The sheets of a workbook. It is parsed once, however many formats ask."""
    from openpyxl.reader.excel import ExcelReader

    if file in _WORKBOOKS:
        return _WORKBOOKS[file]
    with file.opener() as stream:
        content = io.BytesIO(stream.read())
    try:
        # openpyxl warns of styles and extensions that it would lose on saving.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            reader = ExcelReader(content, read_only=True, data_only=True, keep_links=False)
            reader.read()
            paths = {sheet.name: relation.target for sheet, relation in reader.parser.find_sheets()}
            found = [_sheet(sheet, reader.archive.read(paths[sheet.title])) for sheet in reader.wb.worksheets]
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, OSError) as error:
        raise UserError(f"{file.name} is not an Excel workbook, or is damaged ({error})") from None
    return _WORKBOOKS.setdefault(file, found)


def _sheet(worksheet: Any, xml: bytes) -> Sheet:
    from openpyxl.utils import range_boundaries

    # Some programs write a wrong size, past which no row would be read.
    worksheet.reset_dimensions()
    rows = [list(map(_shown_in_excel, row)) for row in worksheet.iter_rows()]
    width = max((n for row in rows for n, cell in enumerate(row, 1) if cell), default=0)
    filled = {n: (row + [""] * width)[:width] for n, row in enumerate(rows, 1) if "".join(row).strip()}
    # A cell that is merged down a column belongs to each of its rows. Read-only sheets do not list these.
    for merged in re.findall(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"', xml):
        column, top, _, bottom = range_boundaries(merged.decode())
        for line in range(top + 1, min(bottom, len(rows)) + 1):
            if top in filled and line in filled and column <= width:
                filled[line][column - 1] = filled[top][column - 1]
    return Sheet(worksheet.title, worksheet.sheet_state == "visible", list(filled.items()))


def _sheet_tables(sheet: Sheet, file: str, is_one_of_several: bool) -> Iterator[InputTable]:
    def rows_after(index: int, is_sample: bool) -> Iterator[NumberedRow]:
        return islice(sheet.rows, index + 1, None)

    name = f"{file}, sheet {sheet.title!r}" if is_one_of_several else file
    for index, (line, cells) in enumerate(sheet.rows[:LINES_ABOVE_HEADER]):
        header = tuple(unguarded(cell.strip(), False) for cell in cells)
        yield InputTable(name, header, line, partial(rows_after, index), sheet.title)


def _shown_in_excel(cell: Any) -> str:
    """A cell's text. A number keeps the zeros and dashes that its format adds, and is never rounded."""
    value = None if cell.data_type == "e" else cell.value
    if type(value) not in (int, float):
        return cell_text(value)
    text, style = cell_text(value), cell.number_format.partition(";")[0]
    if fixed := re.fullmatch(r"(0+)\.(0+)", style):
        padded = f"{value:0{len(style)}.{len(fixed[2])}f}"
        return padded if float(padded) == value else text
    if not text.isdigit() or "0" not in style or _CODE_PIECE.sub("", style):
        return text
    pieces = _CODE_PIECE.findall(style)
    places = sum(bool(piece[-1]) for piece in pieces)
    text = text.zfill(places)
    # The first place takes all the digits that the others have no room for.
    first = len(text) - places + 1
    digits = iter([text[:first], *text[first:]])
    return "".join(next(digits) if piece[-1] else "".join(piece) for piece in pieces)


@contextmanager
def _parquet_file(file: TextFile) -> Iterator[Any]:
    from pyarrow import ArrowException, parquet

    try:
        with file.opener() as stream:
            yield parquet.ParquetFile(stream)
    except (ArrowException, OSError) as error:
        if getattr(error, "errno", None):
            raise
        raise UserError(f"{file.name} is not a Parquet file, or is damaged ({error})") from None


def _parquet_schema(file: TextFile) -> Any:
    with _parquet_file(file) as opened:
        return opened.schema_arrow


def parquet_records(file: TextFile) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row of a Parquet file, with the line that it would have under a header."""
    with _parquet_file(file) as opened:
        batches = (batch.to_pylist() for batch in opened.iter_batches(ROWS_SAMPLED))
        yield from enumerate(chain.from_iterable(batches), 2)


def class_names(file: InputFile, column: str) -> list[str]:
    """The names of a column's numbered labels: from `--label-names`, or Hugging Face's Parquet metadata."""
    if file.options.tag_names or not file.source.is_parquet:
        return file.options.tag_names
    try:
        features = json.loads(_parquet_schema(file.source).metadata[b"huggingface"])["info"]["features"]
        [feature] = (feature for name, feature in features.items() if name.lower() == column.lower())
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        return list(map(str, feature["names"]))
    except (TypeError, LookupError, ValueError, AttributeError):
        return []


def _parquet_rows(file: TextFile, names: Sequence[str], is_sample: bool) -> Iterator[NumberedRow]:
    for line, record in parquet_records(file):
        cells = [cell_text(record[name]) for name in names]
        yield line, cells if "".join(cells).strip() else [""]


def cell_text(value: object) -> str:
    """A value of JSON, Excel or Parquet as the cell that a CSV would have."""
    if value is None or value != value:
        return ""
    if isinstance(value, (list, dict)):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, datetime) and value.timetz() == time():
        return value.date().isoformat()
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)
