"""Vectors for the rows of a file of phrases, written a chunk at a time."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from baselines.runtime.files import WriteGuard, atomic_paths, file_digest
from baselines.runtime.progress import progress
from probing.corpora.phrases import PhraseFile, PhraseRow
from probing.embedding.text import Phrase, TextEncoder
from probing.sweep.config import variant_fields

FORMAT_VERSION = 1

log = logging.getLogger(__name__)


def input_names(header: Sequence[str], added: Sequence[str]) -> list[str]:
    """The input's columns as they are written beside the `added` ones. One that clashes gets `input_`."""
    names = list(header)
    for index, name in enumerate(header):
        if name in added:
            while names[index] in (*header, *added):
                names[index] = f"input_{names[index]}"
            log.warning("the input's column %s is written as %s", name, names[index])
    return names


def chunks_of(file: PhraseFile) -> Iterator[tuple[list[PhraseRow], list[Phrase]]]:
    """Each chunk of rows, with the phrases of those that have no problem. It shows its progress."""
    with progress(total=file.row_count, label="phrases", unit="row") as bar:
        for rows in file.chunks():
            yield rows, [Phrase(row.words, row.span) for row in rows if not row.problem]
            bar.update(len(rows))


def _check_paths(out: Path, about: Path, guard: WriteGuard) -> None:
    """Refuse to write vectors over an input, or over files that `write_vectors` did not leave there."""
    written = None
    with suppress(OSError, ValueError, LookupError, TypeError):  # Any other file may lie there.
        written = json.loads(about.read_bytes())["vectors_hash"]
    guard.check(out, about, ours=lambda path: bool(written) and (path != out or file_digest(out) == written))


def write_vectors(out: Path, encoder: TextEncoder, file: PhraseFile, guard: WriteGuard) -> None:
    """Write a vector for each row to `out`, and what made them to `out`.json.

    A row that has no phrase gets NaN throughout, and its cause under `problems` in the second file.
    """
    about_path = out.with_name(f"{out.name}.json")
    _check_paths(out, about_path, guard)
    shape, problems, done = (file.row_count, encoder.dim), [], 0
    with atomic_paths(about_path, out) as (about_scratch, vectors_scratch):
        with vectors_scratch.open("wb") as stream:
            np.lib.format.write_array_header_1_0(
                stream, {"descr": "<f4", "fortran_order": False, "shape": shape}
            )
            for rows, phrases in chunks_of(file):
                vectors = np.full((len(rows), encoder.dim), np.nan, "<f4")
                if phrases:
                    vectors[[not row.problem for row in rows]] = np.concatenate(list(encoder.chunks(phrases)))
                stream.write(vectors.tobytes())
                problems += [
                    {"row": index, "file": row.file, "line": row.line, "cause": row.problem}
                    for index, row in enumerate(rows, done)
                    if row.problem
                ]
                done += len(rows)
        about = {"format": FORMAT_VERSION, "shape": shape, **variant_fields(encoder.variant)}
        about |= {"revision": encoder.about.get("revision", ""), "vectors_hash": file_digest(vectors_scratch)}
        about_scratch.write_bytes(f"{json.dumps({**about, 'problems': problems}, indent=1)}\n".encode())
        _check_paths(out, about_path, guard)
