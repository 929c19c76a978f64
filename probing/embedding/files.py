"""Files of phrases, read and answered a chunk at a time, so that memory does not grow with their length."""

from __future__ import annotations

import json
import logging
import os
import re
from collections import UserString
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from heapq import nlargest
from pathlib import Path
from typing import TextIO

import numpy as np

from baselines.errors import UserError
from baselines.runtime.files import atomic_path, file_digest, write_atomically
from baselines.runtime.progress import progress
from probing.corpora.phrases import PhraseChunk, PhraseRow
from probing.embedding.text import Phrase, TextEncoder
from probing.report.csv_files import csv_text
from probing.sweep.rows import variant_fields

FORMAT_VERSION = 1
_NUMBER = re.compile(r"\s*[+-]?[0-9]*[.,]?[0-9]+([eE][+-]?[0-9]+)?")

log = logging.getLogger(__name__)


def counted(chunks: Iterable[PhraseChunk]) -> Iterator[PhraseChunk]:
    """The same chunks, with a progress bar."""
    with progress(label="phrases", unit="row") as bar:
        for chunk in chunks:
            yield chunk
            bar.update(len(chunk.rows))


def phrases_of(chunk: PhraseChunk) -> list[Phrase]:
    """A phrase for each row."""
    return [Phrase(row.words, row.span) for row in chunk.rows]


class Annotated:
    """Writes the input's rows as CSV, with further columns. `phrase` is one, unless the input has it."""

    def __init__(self, out: TextIO, added: Sequence[str]) -> None:
        self._out, self._added = out, added
        self._first: PhraseChunk | None = None

    def write(self, chunk: PhraseChunk, values: Iterable[Sequence[object]]) -> None:
        """Write the chunk's rows, each followed by its `values`."""
        is_first, self._first = self._first is None, self._first or chunk
        check_columns(self._first, chunk)
        extra = "phrase" not in chunk.header
        rows = [
            [*map(_cell, row.cells), *[row.phrase] * extra, *own]
            for row, own in zip(chunk.rows, values, strict=True)
        ]
        if is_first:
            header = [self._renamed(name, chunk.header) for name in chunk.header]
            self._out.write(csv_text([*header, *["phrase"] * extra, *self._added], rows))
        else:
            self._out.write(csv_text([], rows).partition("\n")[2])

    def _renamed(self, name: str, header: Sequence[str]) -> str:
        if name not in self._added:
            return name
        new = name
        while new in header:
            new = f"input_{new}"
        log.warning("the input's column %s is written as %s", name, new)
        return new


def check_columns(first: PhraseChunk, chunk: PhraseChunk) -> None:
    """Refuse files whose rows do not fit one table."""
    if chunk.header != first.header:
        raise UserError(f"{chunk.file} has other columns than {first.file}; give one file at a time")


def check_replaceable(path: Path, written: str | None, force: bool) -> None:
    """Refuse a path that cannot be written, or that holds anything but the file whose hash is `written`."""
    if path.is_dir():
        raise UserError(f"{path} is a folder; give a file name with --out")
    if path.exists() and not force and (not written or file_digest(path) != written):
        raise UserError(
            f"{path} exists, and this command did not write it or it was edited since. "
            "Give another --out, or --force to replace it"
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise UserError(f"cannot write to {path.parent}; give another --out")


def write_vectors(out: Path, encoder: TextEncoder, chunks: Iterable[PhraseChunk], force: bool) -> int:
    """Write a vector for each row to `out`, and what made them to `out`.json. Returns the number of rows."""
    beside = out.with_name(f"{out.name}.json")
    earlier = _read_about(beside)
    check_replaceable(out, earlier.get("vectors_hash"), force)
    if not earlier:
        check_replaceable(beside, None, force)
    rows = 0
    with atomic_path(out) as scratch:
        with scratch.open("wb") as file:

            def write_header() -> None:
                # NumPy pads the header, so that it has the same length whatever the number of rows.
                header = {"descr": "<f4", "fortran_order": False, "shape": (rows, encoder.dim)}
                np.lib.format.write_array_header_1_0(file, header)

            write_header()
            for chunk in counted(chunks):
                file.writelines(part.astype("<f4").tobytes() for part in encoder.chunks(phrases_of(chunk)))
                rows += len(chunk.rows)
            file.seek(0)
            write_header()
        about = {"format": FORMAT_VERSION, "shape": (rows, encoder.dim), **variant_fields(encoder.variant)}
        about |= {"revision": encoder.about.get("revision", ""), "vectors_hash": file_digest(scratch)}
    write_atomically(beside, json.dumps(about, indent=1) + "\n")
    return rows


def nearest(
    encoder: TextEncoder, phrase: str, chunks: Iterable[PhraseChunk], top: int
) -> tuple[PhraseChunk, list[float]]:
    """The `top` rows whose vectors have the highest cosine with the phrase's, and those cosines.

    The phrase has no context, so that of the rows is left out too.
    """
    query, first = _unit(encoder.embed([phrase]))[0], None
    best: list[tuple[float, PhraseRow]] = []
    for chunk in counted(chunks):
        check_columns(first := first or chunk, chunk)
        parts = encoder.chunks([own.alone() for own in phrases_of(chunk)])
        cosines = np.concatenate([_unit(part) @ query for part in parts])
        best = nlargest(top, [*best, *zip(cosines.tolist(), chunk.rows, strict=True)], key=lambda p: p[0])
    assert first, "the reader refuses an empty input"
    return PhraseChunk(first.file, first.header, [row for _, row in best]), [cosine for cosine, _ in best]


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-30)


def _cell(text: str) -> object:
    """A number such as -5 is no formula, so it must not get the apostrophe that `csv_text` gives a `str`."""
    return UserString(text) if _NUMBER.fullmatch(text) else text


def _read_about(path: Path) -> Mapping[str, str]:
    """What `write_vectors` wrote there; nothing for any other file."""
    with suppress(OSError, ValueError):
        if isinstance(about := json.loads(path.read_bytes()), dict) and "vectors_hash" in about:
            return about
    return {}
