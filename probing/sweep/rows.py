"""Which rows a run is to fill."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product

from baselines.catalogue import Variant
from probing.encoders.registry import Models
from probing.records.schema import BOUNDS, PAPER_CLUSTERS, Row

PROBES = ("linear", "mlp", "mdl")
SETTINGS = ("full", "max10")
TREES = ("gold", "induced")
NO_PROJECTION = "none"


def variant_of(row: Row) -> Variant:
    """The variant that a row evaluates."""
    return Variant(row.encoder, row.subwords, row.pool, row.layer)


def settings_of(row: Row) -> Row:
    """All that a row says of the method and nothing of the encoder. Rows that agree on it run together."""
    return replace(row, encoder="", model="", subwords="", pool="", layer="", projection=NO_PROJECTION)


def projection_name(width: int | None) -> str:
    """The `projection` column for a PCA width."""
    return NO_PROJECTION if width is None else f"pca-{width}"


def projection_width(row: Row) -> int | None:
    """The inverse of `projection_name`."""
    return None if row.projection == NO_PROJECTION else int(row.projection.removeprefix("pca-"))


@dataclass(frozen=True)
class Rows:
    """Makes the rows of one dataset and one choice of weights.

    Attributes:
        width: project every encoder to this width.
    """

    dataset: str
    models: Models
    width: int | None = None
    clusters: int = PAPER_CLUSTERS
    binarize: str = "right"

    def probes(
        self,
        variants: Sequence[Variant],
        tasks: Iterable[str] = ("label",),
        probes: Iterable[str] = ("linear",),
        replicates: Iterable[int] = (0,),
    ) -> list[Row]:
        """Each variant under each task and probe, and the majority row of each of those."""
        rows = []
        for task, probe, replicate in product(tasks, probes, replicates):
            shared = Row("probe", self.dataset, "majority", task=task, probe=probe, replicate=replicate)
            rows += [self._of(variant, shared) for variant in variants]
            if replicate == 0 and probe != "mdl":
                rows.append(shared)
        return rows

    def clusterings(
        self, variants: Sequence[Variant], split: str, trees: Iterable[str] = ("gold",)
    ) -> list[Row]:
        """Each variant and the bounds on `dev` or `test` of the `full` setting, or on `all` of `max10`."""
        rows = []
        for kind in trees:
            shared = Row(
                "cluster",
                self.dataset,
                "",
                setting="max10" if split == "all" else "full",
                trees=kind,
                split=split,
                clusters=self.clusters,
                binarize=self.binarize if kind == "gold" else "",
            )
            rows += [self._of(variant, replace(shared, assign="kmeans")) for variant in variants]
            rows += [replace(shared, encoder=bound) for bound in BOUNDS]
        return rows

    def _of(self, variant: Variant, shared: Row) -> Row:
        model, projection = self.models.label(variant.encoder), projection_name(self.width)
        return replace(shared, **vars(variant), model=model, projection=projection)
