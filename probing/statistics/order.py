"""The order in which rows are shown. It never depends on a score."""

from __future__ import annotations

import re

from probing.encoders.families import ALL, controls
from probing.records.schema import BOUNDS, PAPER_CLUSTERS, Row

_ENCODERS = (*ALL, None, *controls(), *BOUNDS)


def _rank(value: str, known: tuple[str | None, ...]) -> tuple[int, str]:
    """Known values keep their order; the others go alphabetically where None stands, or last."""
    return (*known, None).index(value if value in known else None), value


def layer_order(layer: str) -> tuple[bool, list[int], str]:
    """Single layers by number, then ranges.

    >>> sorted(["9..12", "10", "1..4", "2"], key=layer_order)
    ['2', '10', '1..4', '9..12']
    """
    return not layer.isdecimal(), [int(number) for number in re.findall(r"\d+", layer)], layer


def row_order(row: Row) -> tuple:
    """By dataset, then the main comparison first, then encoders before controls before bounds."""
    return (
        row.dataset,
        _rank(row.method, ("probe", "cluster")),
        _rank(row.task, ("label", "detect", "control")),
        _rank(row.probe, ("linear", "mlp", "mdl")),
        _rank(row.projection, ("none",)),
        _rank(row.split, ("test", "all", "dev")),
        row.setting,
        row.trees,
        _rank(row.binarize, ("right",)),
        _rank(row.assign, ("kmeans",)),
        (row.clusters != PAPER_CLUSTERS, row.clusters),
        _rank(row.encoder, _ENCODERS),
        (row.model, row.subwords, row.pool),
        layer_order(row.layer),
        row.replicate,
    )
