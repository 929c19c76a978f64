"""What is read from a sentence's chart, and a store that lets several encoders fill that chart once."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from torch import Tensor

from baselines.encoder import Span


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
    """Keeps readings in the host's memory, up to `room` bytes. Later ones are not kept.

    Give one to all the `DioraEncoder`s of a run. Their models must not be changed afterwards.
    """

    def __init__(self, room: int = 1 << 29) -> None:
        self._room = room
        self._kept: dict[Hashable, Reading] = {}

    def get(self, key: Hashable) -> Reading | None:
        """What was kept under that key."""
        return self._kept.get(key)

    def keep(self, key: Hashable, reading: Reading) -> None:
        """Keep this reading in place of an older one, if there is room."""
        older = self._kept.get(key)
        if (needed := reading.cells.nbytes - (older.cells.nbytes if older else 0)) <= self._room:
            self._room -= needed
            self._kept[key] = reading._replace(cells=reading.cells.to("cpu", copy=True))
