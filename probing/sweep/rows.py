"""Which rows a run is to fill."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from baselines.catalogue import Variant
from probing.encoders.families import FAMILIES
from probing.methods.table import METHODS
from probing.records.schema import PAPER_CLUSTERS, Row

NO_PROJECTION = "none"


def variant_of(row: Row) -> Variant:
    """The variant that a row evaluates."""
    model = "" if row.model == _default_model(row.encoder) else row.model
    return Variant(row.encoder, row.subwords, row.pool, row.layer, model)


def variant_fields(variant: Variant) -> dict[str, Any]:
    """The inverse of `variant_of`."""
    return vars(variant) | {"model": variant.model or _default_model(variant.encoder)}


def projection_width(row: Row) -> int | None:
    """The width that a row's vectors are reduced to."""
    return None if row.projection == NO_PROJECTION else int(row.projection.removeprefix("pca-"))


@dataclass(frozen=True)
class Rows:
    """Makes the rows of one dataset.

    Attributes:
        width: project every encoder to this width.
        folds: cross-validate the probes in this many folds.
    """

    dataset: str
    width: int | None = None
    clusters: int = PAPER_CLUSTERS
    binarize: str = "right"
    scaling: str = "none"
    folds: int = 0

    def of(self, variants: Sequence[Variant], method: str, **settings: Any) -> list[Row]:
        """Each variant under a method's settings, and then the bounds, which have no replicates."""
        where = Row(method, self.dataset, "", **{**METHODS[method].sweep, **settings})
        projection = NO_PROJECTION if self.width is None else f"pca-{self.width}"
        rows = [
            replace(where, **variant_fields(variant), projection=projection, scaling=self.scaling)
            for variant in variants
        ]
        return rows + list(() if where.replicate else METHODS[method].bounds(where))

    def probes(
        self,
        variants: Sequence[Variant],
        tasks: Iterable[str] = ("label",),
        probes: Iterable[str] = ("linear",),
        replicates: Iterable[int] = (0,),
    ) -> list[Row]:
        """The rows of each task, probe and replicate."""
        method, folds = "cv" if self.folds else "probe", self.folds
        return [
            row
            for task, probe, replicate in product(tasks, probes, replicates)
            for row in self.of(variants, method, task=task, probe=probe, replicate=replicate, folds=folds)
        ]

    def clusterings(
        self, variants: Sequence[Variant], split: str, trees: Iterable[str] = ("gold",), task: str = ""
    ) -> list[Row]:
        """The rows on `dev` or `test` of the `full` setting, or on `all` of `max10`."""
        shared = {"task": task, "setting": "max10" if split == "all" else "full", "split": split}
        return [
            row
            for kind, binarize in ((kind, self.binarize if kind == "gold" else "") for kind in trees)
            for row in self.of(
                variants, "cluster", **shared, trees=kind, clusters=self.clusters, binarize=binarize
            )
        ]


def _default_model(encoder: str) -> str:
    return FAMILIES[encoder].weights.default if encoder in FAMILIES else ""
