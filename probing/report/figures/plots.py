"""What a figure shows. It is plain data, so a figure whose data is unchanged need not be drawn again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple


class Dot(NamedTuple):
    """One family's score. `median` is over its variants."""

    label: str
    score: float
    interval: tuple[float, float] | None
    median: float | None
    control: bool


class Dots(NamedTuple):
    """A panel of scores, one to a line. `bounds` are named vertical lines."""

    title: str
    axis: str
    dots: Sequence[Dot]
    bounds: Sequence[tuple[str, float]]


class Grid(NamedTuple):
    """A heat map. `boxed` cells get a solid outline, and `tied` cells a dot."""

    title: str
    x_axis: str
    y_axis: str
    columns: Sequence[str]
    rows: Sequence[str]
    values: Sequence[Sequence[float | None]]
    boxed: Sequence[tuple[int, int]] = ()
    tied: Sequence[tuple[int, int]] = ()


class Line(NamedTuple):
    """`style` picks a colour and a marker, so that the line can be told apart without colour."""

    label: str
    style: int
    x: Sequence[float]
    y: Sequence[float]
    dashed: bool = False


class Lines(NamedTuple):
    """A panel of curves. Without `ticks` its x-axis is logarithmic. `levels` are named horizontal lines."""

    title: str
    x_axis: str
    y_axis: str
    lines: Sequence[Line]
    ticks: Sequence[tuple[float, str]] = ()
    levels: Sequence[tuple[str, float]] = ()


@dataclass(frozen=True)
class Scores:
    """Panels of scores side by side."""

    panels: Sequence[Dots]


@dataclass(frozen=True)
class HeatMaps:
    """Heat maps on one scale, `across` to a line. `shares` are whole percentages, on a scale of 0 to 100."""

    panels: Sequence[Grid]
    scale: str
    across: int = 1
    shares: bool = False


@dataclass(frozen=True)
class Curves:
    """Panels of curves side by side, over one legend."""

    panels: Sequence[Lines]


Plot = Scores | HeatMaps | Curves


@dataclass(frozen=True)
class Figure:
    """`name` is the stem of its files."""

    name: str
    caption: str
    plot: Plot
