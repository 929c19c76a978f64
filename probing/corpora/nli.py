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

NLI_URLS = {
    "snli": "https://nlp.stanford.edu/projects/snli/snli_1.0.zip",
    "multinli": "https://cims.nyu.edu/~sbowman/multinli/multinli_1.0.zip",
}
_PAIRS = (("sentence1", "sentence2"), ("premise", "hypothesis"), ("sentence",), ("text",))
SENTENCE_FIELDS = tuple(field for pair in _PAIRS for field in pair)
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
    """Each sentence of a row: its raw text, and the corpus's own tokens between spaces, or "" without those."""
    fields = next((pair for pair in _PAIRS if pair[0] in record), None)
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


def table_records(head: Sequence[str], rest: Iterable[str], file: str) -> Iterator[tuple[int, dict]] | None:
    """Each row's line and cells by column, or None if the first lines have no header that names sentences."""
    for index, line in enumerate(head[:10]):
        for separator in "\t,;":
            header = [cell.strip(' "').lower() for cell in line.split(separator)]
            paired = any(set(pair) <= set(header) for pair in _PAIRS[:2])
            if paired or (
                len(header) > 1 and set(header) & set(SENTENCE_FIELDS) and " " not in "".join(header)
            ):
                lines = chain(head[index + 1 :], rest)
                rows = _tab_rows(lines) if separator == "\t" else _csv_rows(lines, separator, file, index + 1)
                # Rows vary in length, since they have from one to five annotators' labels.
                return (
                    (index + 1 + number, dict(zip(header, cells, strict=False)))
                    for number, cells in rows
                    if "".join(cells).strip() and [cell.lower() for cell in cells] != header
                )
    return None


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


def _csv_rows(lines: Iterable[str], separator: str, file: str, above: int) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(
        (line + "\n" for line in lines), delimiter=separator, skipinitialspace=True, strict=True
    )
    try:
        for cells in reader:
            yield reader.line_num, cells
    except csv.Error as error:
        raise Malformed(file, above + reader.line_num, f"the row is not valid CSV ({error})") from None
