"""SNLI and MultiNLI: their fields in every layout, and their official downloads."""

from __future__ import annotations

import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from baselines.errors import Unavailable, UserError, unknown_name
from baselines.runtime.files import cache_root
from baselines.runtime.settings import Runtime
from probing.corpora.delimited import LINES_ABOVE_HEADER, delimited_rows, header_cells, separator_of, tab_rows
from probing.corpora.options import ReadOptions
from probing.corpora.sources import TextFile

NLI_URLS = {
    "snli": "https://nlp.stanford.edu/projects/snli/snli_1.0.zip",
    "multinli": "https://cims.nyu.edu/~sbowman/multinli/multinli_1.0.zip",
}
_FIELDS = (("sentence1", "sentence2"), ("premise", "hypothesis"), ("sentence",), ("text",))
COLUMNS_ADVICE = "Name others with --columns, as in text=Sentence or sentence1=A,sentence2=B"
SENTENCE_FIELDS = tuple(field for pair in _FIELDS for field in pair)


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


def sentence_fields(record: Mapping[str, Any], named: Sequence[str] = ()) -> list[tuple[str, str]]:
    """Each sentence of a row: its raw text, and the corpus's own tokens between spaces if it has them.

    Args:
        named: the user's own fields, in lower case. Rows that lack them are read by the usual fields.
    """
    own: Sequence[str] = [key for name in named for key in record if key.lower() == name]
    fields = own or next((list(pair) for pair in _FIELDS if pair[0] in record), [])
    if not fields:
        raise UserError(f"the row has none of the fields {', '.join(SENTENCE_FIELDS)}. {COLUMNS_ADVICE}")
    sentences = []
    for field in fields:
        if not isinstance(text := record.get(field), str):
            raise UserError(f"the row has no text for {field}")
        parse = record.get(f"{field}_binary_parse")
        tokens = [token for token in parse.split(" ") if token not in "()"] if isinstance(parse, str) else []
        sentences.append((text, " ".join(tokens)))
    return sentences


def table_records(
    head: Sequence[str], rest: Iterable[str], file: TextFile, options: ReadOptions
) -> Iterator[tuple[int, dict]] | None:
    """Each row's line and cells by column, or None if the first lines have no header that names sentences."""
    is_csv = file.basename.lower().endswith(".csv")
    named = set(options.headers.values())
    for above, line in enumerate(head[:LINES_ABOVE_HEADER], 1):
        separator = separator_of(line)
        header = _as_header(header_cells(line[: 1 << 16], separator))
        # "Well, text" could be prose, so a lone field counts only in what is plainly a table.
        known = any(
            set(fields) <= set(header) for fields in (_FIELDS if is_csv or "\t" in line else _FIELDS[:2])
        )
        if known or (named and named <= set(header)):
            below = [line + "\n" for line in head[above:]]
            lines = chain(below, (line + "\n" for line in rest))
            if options.as_released and separator == "\t":
                rows = tab_rows(lines, above, quoted=False)
            else:
                rows = delimited_rows(below, lines, separator, len(header), file.name, above)
            # Rows vary in length, since they have from one to five annotators' labels.
            return (
                (number, dict(zip(header, cells, strict=False)))
                for number, cells in rows
                if "".join(cells).strip() and _as_header(cells) != header
            )
    return None


def _as_header(cells: list[str]) -> list[str]:
    return [cell.strip().strip('"').lower() for cell in cells]
