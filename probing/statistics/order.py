"""The order in which rows are shown. It never depends on a score."""

from __future__ import annotations

import re
from itertools import filterfalse

from baselines.pooling import ALL_POOLS, POOLS
from probing.encoders.families import FAMILIES, controls, is_control
from probing.methods.table import METHODS, PROBES
from probing.records.schema import BOUNDS, PAPER_CLUSTERS, Row
from probing.tasks import TASKS


def _rank(value: str, known: tuple[str | None, ...]) -> tuple[int, str]:
    """Known values keep their order; the others go alphabetically where None stands, or last."""
    return (*known, None).index(value if value in known else None), value


def layer_order(layer: str) -> tuple[bool, list[int], str]:
    """Single layers by number, then ranges.

    >>> sorted(["9..12", "10", "1..4", "2"], key=layer_order)
    ['2', '10', '1..4', '9..12']
    """
    return not layer.isdecimal(), [int(number) for number in re.findall(r"\d+", layer)], layer


def pool_order(pool: str) -> tuple[int, str]:
    """As the table of poolings lists them."""
    return _rank(pool, (*POOLS, *ALL_POOLS))


def row_order(row: Row) -> tuple:
    """By dataset, then the main comparison first, then encoders before controls before bounds."""
    return (
        row.dataset,
        _rank(row.method, (*METHODS,)),
        _rank(row.task, ("", *TASKS)),
        _rank(row.probe, (*PROBES,)),
        row.folds,
        _rank(row.projection, ("none",)),
        _rank(row.scaling, ("none",)),
        _rank(row.split, ("test", "all", "dev")),
        row.setting,
        row.trees,
        _rank(row.binarize, ("right",)),
        _rank(row.assign, ("kmeans",)),
        (row.clusters != PAPER_CLUSTERS, row.clusters),
        _rank(row.encoder, (*filterfalse(is_control, FAMILIES), None, *controls(), *BOUNDS)),
        (row.model, row.subwords, row.pool),
        layer_order(row.layer),
        row.replicate,
    )
