"""Figures as plain data. `drawing` turns them into pictures."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Plot(NamedTuple):
    """`points` is a tidy table. `kind` names a function in `drawing`, which says what columns it reads."""

    kind: str
    points: Sequence[Mapping[str, Any]]
