"""SNLI and MultiNLI: their fields in every layout, and their official downloads."""

from __future__ import annotations

import csv
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from baselines.errors import Unavailable, unknown_name
from baselines.runtime.files import cache_root
from baselines.runtime.settings import Runtime
from probing.corpora.faults import Malformed
from probing.corpora.sources import TextFile

NLI_URLS = {
    "snli": "https://nlp.stanford.edu/projects/snli/snli_1.0.zip",
    "multinli": "https://cims.nyu.edu/~sbowman/multinli/multinli_1.0.zip",
}
_FIELDS = (("sentence1", "sentence2"), ("premise", "hypothesis"), ("sentence",), ("text",))
SENTENCE_FIELDS = tuple(field for pair in _FIELDS for field in pair)
_LINES_ABOVE_HEADER = 10
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


def download_nli(name: str, runtime: Runtime) -> Path:
    """The official zip of `snli` or `multinli`, downloaded into the cache on first use."""
    from baselines.runtime.download import download

    if name not in NLI_URLS:
        raise unknown_name("corpus", name, NLI_URLS)
    url = NLI_URLS[name]
    path = cache_root(runtime.cache_dir) / "corpora" / url.rpartition("/")[2]
    remedy = f"Download {url} elsewhere, and give the path of the zip"
    # A zip lists its files at its end, so this notices a truncated one without knowing its size.
    if not zipfile.is_zipfile(path):
        path.unlink(missing_ok=True)
        try:
            download(url, path, offline=runtime.offline)
        except Unavailable as error:
            raise Unavailable(error.reason, remedy) from None
        if not zipfile.is_zipfile(path):
            path.unlink()
            raise Unavailable(f"what {url} sent is not a whole zip file", remedy)
    return path


def sentence_fields(record: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Each sentence of a row: its raw text, and the corpus's own tokens between spaces if it has them."""
    fields = next((pair for pair in _FIELDS if pair[0] in record), None)
    if fields is None:
        raise ValueError(f"the row has none of the fields {', '.join(SENTENCE_FIELDS)}")
    sentences = []
    for field in fields:
        if not isinstance(text := record.get(field), str):
            raise ValueError(f"the row has no text for {field}")
        parse = record.get(f"{field}_binary_parse")
        tokens = [token for token in parse.split(" ") if token not in "()"] if isinstance(parse, str) else []
        sentences.append((text, " ".join(tokens)))
    return sentences


def table_records(
    head: Sequence[str], rest: Iterable[str], file: TextFile
) -> Iterator[tuple[int, dict]] | None:
    """Each row's line and cells by column, or None if the first lines have no header that names sentences."""
    is_csv = file.basename.lower().endswith(".csv")
    for above, line in enumerate(head[:_LINES_ABOVE_HEADER], 1):
        separator = max("\t,;", key=line.count) if re.search("[\t,;]", line) or not is_csv else ","
        header = _as_header(line.split(separator))
        # "Well, text" could be prose, so a lone field counts only in what is plainly a table.
        if any(set(fields) <= set(header) for fields in (_FIELDS if is_csv or "\t" in line else _FIELDS[:2])):
            lines = chain(head[above:], rest)
            rows = (
                _tab_rows(lines)
                if separator == "\t"
                else _csv_rows(lines, separator, header, file.name, above)
            )
            # Rows vary in length, since they have from one to five annotators' labels.
            return (
                (above + number, dict(zip(header, cells, strict=False)))
                for number, cells in rows
                if "".join(cells).strip() and _as_header(cells) != header
            )
    return None


def _as_header(cells: list[str]) -> list[str]:
    return [cell.strip().strip('"').lower() for cell in cells]


def _tab_rows(lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
    """The corpora quote nothing, so a lone quote is text. A spreadsheet quotes cells and doubles quotes."""
    for number, line in enumerate(lines, 1):
        cells = line.split("\t")
        if '"' in line:
            quoted = [_QUOTED.fullmatch(cell) for cell in cells]
            every = all(
                match or not cell or cell.isdigit() for match, cell in zip(quoted, cells, strict=True)
            )
            cells = [
                match[1].replace('""', '"')
                if match and (every or '""' in match[1] or match[1][:2] == "( ")
                else cell
                for match, cell in zip(quoted, cells, strict=True)
            ]
        yield number, cells


def _csv_rows(
    lines: Iterable[str], separator: str, header: list[str], file: str, above: int
) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(
        (line + "\n" for line in lines), delimiter=separator, skipinitialspace=True, strict=True
    )
    try:
        for cells in reader:
            if any(cells[len(header) :]):
                raise csv.Error(f"it has more cells than the header: quote those that hold {separator!r}")
            yield reader.line_num, cells
    except csv.Error as error:
        raise Malformed(file, above + reader.line_num, f"the row is not valid CSV: {error}") from None
