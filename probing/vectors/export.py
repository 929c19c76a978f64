"""Writes one encoder's span vectors for use elsewhere, with the files that say what each row is."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from baselines.encoder import PhraseEncoder, Span
from baselines.runtime.files import atomic_path
from baselines.runtime.progress import progress
from probing.report.csv_files import csv_text
from probing.vectors.source import VectorSource
from probing.vectors.spans import SpanSet

FORMAT_VERSION = 1
# In the order in which they are put in place: a folder without the last is unfinished.
FILES = ("vectors.npy", "index.csv", "sentences.jsonl", "about.json")


class Labelled(NamedTuple):
    """A split's spans, and for each sentence their labels."""

    spans: SpanSet
    labels: list[dict[Span, str]]


def write_export(
    out: Path,
    encoder: PhraseEncoder,
    source: VectorSource,
    splits: Mapping[str, Labelled],
    about: Mapping[str, Any],
) -> None:
    """Write `FILES` in `out`, one chunk of vectors at a time. A failure leaves `out` as it was."""
    shape = (sum(len(split.spans) for split in splits.values()), encoder.dim)
    with ExitStack() as stack:
        scratch = [stack.enter_context(atomic_path(out / name)) for name in reversed(FILES)]
        facts, sentences, index, vectors = scratch
        with vectors.open("wb") as file, progress(total=shape[0], label="vectors", unit="span") as bar:
            np.lib.format.write_array_header_1_0(
                file, {"descr": "<f4", "fortran_order": False, "shape": shape}
            )
            for split in splits.values():
                for _, chunk in split.spans.placed_chunks():
                    blocks = [source.encode(block, chunk).cpu() for block in encoder.blocks()]
                    file.write(torch.cat(blocks, 1).numpy().astype("<f4", order="C", copy=False).data)
                    bar.update(len(chunk))
        header = ("row", "split", "sentence", "start", "end", "label", "text", "format")
        rows = ((row, *cells, FORMAT_VERSION) for row, cells in enumerate(_index(splits)))
        index.write_bytes(csv_text(header, rows).encode())
        sentences.write_bytes("".join(_sentences(splits)).encode())
        facts.write_text(json.dumps({"format": FORMAT_VERSION, "shape": shape, **about}, indent=1) + "\n")
        (out / FILES[-1]).unlink(missing_ok=True)


def _index(splits: Mapping[str, Labelled]) -> Iterator[tuple[str | int, ...]]:
    for name, (spans, labels) in splits.items():
        for number, start, end in spans.index.tolist():
            words = spans.sentences[number][start:end]
            yield name, number, start, end, labels[number][start, end], " ".join(words)


def _sentences(splits: Mapping[str, Labelled]) -> Iterator[str]:
    for name, (spans, _) in splits.items():
        for number, words in enumerate(spans.sentences):
            yield json.dumps({"split": name, "sentence": number, "words": words}) + "\n"
