"""The sweep: how a family's score moves with its layer and pooling."""

from __future__ import annotations

from baselines.pooling import POOLS
from probing.records.schema import Record
from probing.report import wording
from probing.report.content.blocks import Block, Dataset, Section, section
from probing.report.figures.plots import Curves, Figure, Grid, HeatMaps, Line, Lines
from probing.statistics.comparisons import Comparison, Entry, score
from probing.statistics.order import layer_order

_FEWEST_VARIANTS = 4  # fewer are read more easily from the table of all variants


def layers(data: Dataset) -> Section | None:
    """A heat map and layer curves for each family that was swept over layers."""
    blocks: list[Block | None] = []
    for comparison in filter(None, (data.probes(), data.clusterings("dev"))):
        for entry in comparison.rivals:
            if (
                len(entry.scored) >= _FEWEST_VARIANTS
                and len({record.row.layer for record in entry.scored}) > 1
            ):
                blocks += [_spread(data, comparison, entry), _heat_map(data, comparison, entry)]
                blocks.append(_curves(data, comparison, entry))
    return section("Layers and poolings", *blocks)


def _spread(data: Dataset, comparison: Comparison, entry: Entry) -> str:
    values = [score(record) or 0 for record in entry.scored]
    text = (
        f"{wording.setup_name(comparison.setup)}: the {len(values)} variants of {data.names(entry.row)} run "
        f"from {min(values):.1f} to {max(values):.1f} {wording.metric_name(entry.row)}, with a median of "
        f"{wording.number(entry.median)}."
    )
    if entry is comparison.best and comparison.variant_gaps:
        tied = len(_tied(comparison, entry))
        verdict = f"cannot be told from {tied} of the" if tied else "differs significantly from all"
        text += f" The one chosen on dev {verdict} {len(values) - 1} others."
    return text


def _tied(comparison: Comparison, entry: Entry) -> list[Record]:
    gaps = comparison.variant_gaps
    return [record for record in entry.scored if record.row in gaps and gaps[record.row].verdict == "tied"]


def _axes(entry: Entry) -> tuple[list[str], list[str], list[str]]:
    rows = [record.row for record in entry.scored]
    pools = {row.pool for row in rows}
    return (
        sorted({row.subwords for row in rows}),
        [pool for pool in (*POOLS, *sorted(pools - set(POOLS))) if pool in pools],
        sorted({row.layer for row in rows}, key=layer_order),
    )


def _scores(entry: Entry) -> dict[tuple[str, str, str], float | None]:
    return {(one.row.subwords, one.row.pool, one.row.layer): score(one) for one in entry.scored}


def _title(data: Dataset, entry: Entry, subwords: str) -> str:
    return f"{data.names(entry.row)}, subwords: {subwords}" if subwords else data.names(entry.row)


def _axis(entry: Entry) -> str:
    return f"{'dev ' if entry.row.split == 'dev' else ''}{wording.metric_name(entry.row)} (%)"


def _heat_map(data: Dataset, comparison: Comparison, entry: Entry) -> Figure:
    modes, pools, depths = _axes(entry)
    scores, tied = _scores(entry), _tied(comparison, entry)

    def cells(records: list[Record], mode: str) -> list[tuple[int, int]]:
        rows = [record.row for record in records if record.row.subwords == mode]
        return [(pools.index(row.pool), depths.index(row.layer)) for row in rows]

    panels = [
        Grid(
            _title(data, entry, mode),
            "layer",
            "",
            depths,
            pools,
            [[scores.get((mode, pool, layer)) for layer in depths] for pool in pools],
            cells([entry.record], mode),
            cells(tied, mode),
        )
        for mode in modes
    ]
    caption = f"{wording.setup_name(comparison.setup)}, by layer and pooling. The box is the choice on dev."
    caption += (
        " A dot marks a variant that cannot be told from the best on dev of all families." if tied else ""
    )
    stem = data.stem(f"{entry.row.method}-heat-map_{wording.family_slug(entry.row)}")
    return Figure(stem, caption, HeatMaps(panels, _axis(entry)))


def _curves(data: Dataset, comparison: Comparison, entry: Entry) -> Figure | None:
    modes, pools, depths = _axes(entry)
    numbers = [int(layer) for layer in depths if layer.isdecimal()]
    if len(numbers) < 2:
        return None
    scores = _scores(entry)
    levels = [
        (data.names(other.row), score(other.record) or 0)
        for other in comparison.rivals
        if other is not entry and other.kind == "encoder"
    ]
    panels = []
    for mode in modes:
        lines = []
        for style, pool in enumerate(pools):
            points = {x: y for x in numbers if (y := scores.get((mode, pool, str(x)))) is not None}
            lines.append(Line(pool or "score", style, list(points), list(points.values())))
        ticks = [(float(number), str(number)) for number in numbers]
        panels.append(Lines(_title(data, entry, mode), "layer", _axis(entry), lines, ticks, levels))
    caption = f"{wording.setup_name(comparison.setup)}, one layer at a time."
    caption += " Dotted lines are the other families' chosen variants." if levels else ""
    stem = data.stem(f"{entry.row.method}-layers_{wording.family_slug(entry.row)}")
    return Figure(stem, caption, Curves(panels))
