"""Draws plots at the width of a printed page. Colour never carries a meaning alone."""

from __future__ import annotations

import io
import textwrap
import warnings
from collections.abc import Sequence
from itertools import pairwise

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import NullLocator, StrMethodFormatter
from PIL import Image

from probing.report.figures.plots import Curves, Dots, Grid, HeatMaps, Lines, Plot, Scores

WIDTH = 7.2  # inches
INK, GREY, FAINT = "#1c1e21", "#666b73", "#e4e6ea"
COLOURS = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#000000",
    "#56B4E9",
    "#777777",
)  # Okabe and Ito
MARKERS = "os^DvPX*<"
STYLE = {
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.axisbelow": True,
    "grid.color": FAINT,
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    "lines.markersize": 4,
    "text.parse_math": False,  # PRP$ is a label
    "pdf.fonttype": 42,
}


def draw(plot: Plot) -> tuple[bytes, bytes]:
    """The plot as PNG and as PDF. Neither holds a date, nor depends on the user's matplotlibrc."""
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        # Labels in scripts that the font lacks, or too long to lay out, are whole in the tables.
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support|constrained_layout")
        figure = Figure(dpi=200, layout="constrained")
        canvas = FigureCanvasAgg(figure)
        if isinstance(plot, Scores):
            _scores(figure, plot)
        elif isinstance(plot, HeatMaps):
            _heat_maps(figure, plot)
        else:
            _curves(figure, plot)
        canvas.draw()
        png, pdf = io.BytesIO(), io.BytesIO()
        image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        # A palette makes the report, which embeds every PNG, a third of the size.
        image.quantize(256, Image.Quantize.MAXCOVERAGE).save(png, "png", dpi=(200, 200))
        figure.set_layout_engine("none")
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None, "Creator": None, "Producer": None})
    return png.getvalue(), pdf.getvalue()


def _short(label: str, limit: int = 32) -> str:
    return label if len(label) <= limit else f"{label[: limit // 2]}…{label[-limit // 2 + 1 :]}"


def _legend(figure: Figure, across: int) -> None:
    entries = {}
    for axes in figure.axes:
        for line in axes.get_lines():
            if line.get_gid():  # not the label: matplotlib would drop one that starts with an underscore
                entries[line.get_gid()] = line
    if entries:
        legend = figure.legend(
            entries.values(), ["."] * len(entries), loc="outside lower center", ncols=across
        )
        for text, label in zip(legend.get_texts(), entries, strict=True):
            text.set_text(_short(str(label)))


def _scores(figure: Figure, plot: Scores) -> None:
    figure.set_size_inches(WIDTH, 1.2 + 0.24 * max(len(panel.dots) for panel in plot.panels))
    all_axes = figure.subplots(1, len(plot.panels), squeeze=False, gridspec_kw={"wspace": 0.08})[0]
    for axes, panel in zip(all_axes, plot.panels, strict=True):
        _dots(axes, panel)
    _legend(figure, 4)


def _dots(axes: Axes, panel: Dots) -> None:
    for y, dot in enumerate(panel.dots):
        colour, face, kind = (
            (GREY, "white", "control") if dot.control else (COLOURS[0], COLOURS[0], "encoder")
        )
        axes.plot(dot.score, y, "o", color=colour, markerfacecolor=face, markersize=5, gid=kind)
        if dot.interval:
            axes.plot(dot.interval, (y, y), color=INK, linewidth=1, gid="95% interval")
        if dot.median is not None:
            axes.plot(
                dot.median, y, "x", color=COLOURS[1], markersize=5, gid="median of the family's variants"
            )
        axes.text(1.01, y, f"{dot.score:.1f}", transform=axes.get_yaxis_transform(), va="center")
    for label, value in panel.bounds:
        axes.axvline(value, color=GREY, linestyle=":", linewidth=0.9)
        side = "right" if value > max(dot.score for dot in panel.dots) else "left"
        axes.text(value, -0.9, f" {label} ", color=GREY, ha=side, va="center", fontsize=7)
    axes.set_yticks(range(len(panel.dots)), [_short(dot.label) for dot in panel.dots])
    axes.set(title=textwrap.fill(panel.title, 34), xlabel=panel.axis, ylim=(len(panel.dots) - 0.5, -1.4))
    axes.grid(axis="y")
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)


def _heat_maps(figure: Figure, plot: HeatMaps) -> None:
    across = min(plot.across, len(plot.panels))
    down = -(-len(plot.panels) // across)
    rows = max(len(panel.rows) for panel in plot.panels)
    figure.set_size_inches(WIDTH, down * (0.9 + 0.23 * rows))
    values = [value for panel in plot.panels for row in panel.values for value in row if value is not None]
    scale = Normalize(0, 100) if plot.shares else Normalize(min(values), max(values) + 1e-9)
    for index, panel in enumerate(plot.panels):
        _grid(figure.add_subplot(down, across, index + 1), panel, scale, 0 if plot.shares else 1, across)
    bar = figure.colorbar(
        figure.axes[0].collections[0], ax=figure.axes, label=plot.scale, aspect=6 + 2 * rows * down
    )
    bar.outline.set_visible(False)


def _grid(axes: Axes, panel: Grid, scale: Normalize, digits: int, across: int) -> None:
    values = np.array(panel.values, dtype=float)
    x, y = (np.arange(size + 1) - 0.5 for size in values.shape[::-1])
    axes.pcolormesh(
        x, y, np.ma.masked_invalid(values), cmap="Blues", norm=scale, edgecolors="white", linewidth=0.4
    )
    crowded = len(panel.columns) > 18
    for (row, column), value in np.ndenumerate(values):
        colour = "white" if scale(value) > 0.6 else INK
        if (row, column) in panel.tied:
            axes.plot(column + 0.38, row - 0.3, "o", color=colour, markersize=1.8)
        if round(value, digits) > 0:
            text = f"{value:.{0 if crowded else digits}f}"
            axes.text(
                column, row, text, color=colour, ha="center", va="center_baseline", size=6.5, in_layout=False
            )
    for row, column in panel.boxed:
        box = Rectangle(
            (column - 0.5, row - 0.5), 1, 1, fill=False, color=COLOURS[4], linewidth=2, clip_on=False
        )
        axes.add_patch(box)
    columns = [_short(label, 14) for label in panel.columns]
    slanted = len(columns) * max(map(len, columns)) > (80 if across == 1 else 30)
    axes.set_xticks(range(len(columns)), columns, rotation=90 if slanted else 0)
    axes.set_yticks(range(len(panel.rows)), [_short(label, 24) for label in panel.rows])
    axes.set(title=_short(panel.title, 44), xlabel=panel.x_axis, ylabel=panel.y_axis)
    axes.set(xlim=(x[0], x[-1]), ylim=(y[-1], y[0]))
    axes.tick_params(length=0, labelsize=7)
    axes.spines[:].set_visible(False)


def _curves(figure: Figure, plot: Curves) -> None:
    labels = {line.label for panel in plot.panels for line in panel.lines}
    across = 3 if max(map(len, labels)) > 18 else 4 if len(labels) > 6 or max(map(len, labels)) > 13 else 6
    figure.set_size_inches(WIDTH, 2.9 + 0.17 * -(-len(labels) // across))
    same_scale = len({panel.y_axis for panel in plot.panels}) == 1
    all_axes = figure.subplots(1, len(plot.panels), squeeze=False, sharey=same_scale)[0]
    for axes, panel in zip(all_axes, plot.panels, strict=True):
        _lines(axes, panel)
        axes.set_title(textwrap.fill(panel.title, 64 // len(plot.panels)))
        if same_scale and axes is not all_axes[0]:
            axes.set_ylabel("")
    _name_levels(all_axes[-1], plot.panels[-1].levels)
    _legend(figure, across)


def _lines(axes: Axes, panel: Lines) -> None:
    for line in panel.lines:
        colour, marker = COLOURS[line.style % len(COLOURS)], MARKERS[line.style % len(MARKERS)]
        dashes, face = ("--", "white") if line.dashed else ("-", colour)
        axes.plot(line.x, line.y, dashes, color=colour, marker=marker, markerfacecolor=face, gid=line.label)
    for _, value in panel.levels:
        axes.axhline(value, color=GREY, linestyle=":", linewidth=0.9, zorder=1)
    if panel.ticks:
        ticks = panel.ticks[:: 1 + len(panel.ticks) // 16]
        axes.set_xticks([x for x, _ in ticks], [label for _, label in ticks])
    else:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axes.xaxis.set_minor_locator(NullLocator())
    axes.set(xlabel=panel.x_axis, ylabel=panel.y_axis)
    axes.grid(axis="y")


def _name_levels(axes: Axes, levels: Sequence[tuple[str, float]]) -> None:
    """Write each name at its line's right end, moved down where two would overlap."""
    low, high = axes.get_ylim()
    ordered = sorted(levels, key=lambda level: -level[1])
    heights = [value for _, value in ordered]
    for above, below in pairwise(range(len(heights))):
        heights[below] = min(heights[below], heights[above] - 0.055 * (high - low))
    for (label, value), y in zip(ordered, heights, strict=True):
        text = f"{_short(label)} {value:.1f}"
        axes.text(1.02, y, text, transform=axes.get_yaxis_transform(), va="center", color=GREY, size=7)
