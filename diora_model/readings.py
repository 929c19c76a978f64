"""What is read from a sentence's chart, and a store that lets several encoders fill that chart once."""

from __future__ import annotations

import os
import pickle
import shutil
from collections.abc import Hashable, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, NamedTuple

import torch
from torch import Tensor

from baselines.encoder import Span
from baselines.runtime.files import scratch_file


class Reading(NamedTuple):
    """A sentence's tree, if it was decoded, and the vectors of some of its spans.

    Attributes:
        rows: each span's row in `cells`.
        cells: (spans, 2, size), inside and outside. With a codebook, two more follow: those before it.
    """

    tree: list[Span]
    rows: dict[Span, int]
    cells: Tensor

    def of(self, spans: Sequence[Span], before_codebook: bool) -> Tensor:
        """The inside and the outside vector of these spans, (spans, 2, size)."""
        first = 2 * before_codebook
        return self.cells[[self.rows[start, end] for start, end in spans], first : first + 2]


class Readings:
    """Keeps readings in a file without a name in `folder`, which the system deletes when the process ends.

    It takes at most `room` bytes, and a quarter of the free disk. Later readings are not kept. Give one to
    all the `DioraEncoder`s of a run. Their models must not be changed afterwards.
    """

    def __init__(self, folder: Path, room: int = 6 * 10**9) -> None:
        self._folder, self._room = folder, room
        self._offsets: dict[Hashable, int] = {}

    def get(self, key: Hashable) -> Reading | None:
        """What was kept under that key."""
        if key not in self._offsets:
            return None
        self._file.seek(self._offsets[key])
        tree, rows, cells = pickle.load(self._file)
        return Reading(tree, rows, torch.from_numpy(cells))

    def keep(self, key: Hashable, reading: Reading) -> None:
        """Keep this reading in place of an older one, if there is room."""
        if (end := self._file.seek(0, os.SEEK_END)) + reading.cells.nbytes <= self._room:
            pickle.dump((reading.tree, reading.rows, reading.cells.cpu().numpy()), self._file)
            self._offsets[key] = end

    @cached_property
    def _file(self) -> IO[bytes]:
        file = scratch_file(self._folder, self)
        self._room = min(self._room, shutil.disk_usage(self._folder).free // 4)
        return file
