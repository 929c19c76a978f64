"""One `probing.run`: chosen variants under chosen settings, whole or as one shard."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from baselines.catalogue import Variant
from probing.records.schema import BOUNDS, Record, Row
from probing.sweep.rows import TREES, Rows
from probing.sweep.shards import Shard

if TYPE_CHECKING:
    from probing.sweep.runner import Sweep


@dataclass(frozen=True)
class Request:
    """What to evaluate.

    Attributes:
        seeds: how many times each probe is trained.
        splits: where each family's choice is clustered: `dev`, `test`, or `all` (which is `max10`).
        grid: cluster every variant on those splits, and not only each family's choice.
    """

    rows: Rows
    variants: Sequence[Variant]
    method: str = "probe"
    tasks: Sequence[str] = ("label",)
    probes: Sequence[str] = ("linear",)
    seeds: int = 1
    splits: Sequence[str] = ("test", "all")
    trees: Sequence[str] = TREES
    grid: bool = False

    def first_rows(self, shard: Shard | None = None) -> list[Row]:
        """The rows that depend on no result. The bounds go to the first shard."""
        variants = shard.of(self.variants) if shard else self.variants
        if self.method == "probe":
            rows = self.rows.probes(variants, self.tasks, self.probes, range(self.seeds))
        else:
            rows = self.rows.clusterings(variants, "dev") + (self._held_out(variants) if self.grid else [])
        return [row for row in rows if row.encoder not in BOUNDS or not shard or shard.number == 1]

    def run(self, sweep: Sweep, shard: Shard | None = None) -> list[Record]:
        """Fill the rows, and return their records.

        Clustering chooses on dev across all shards, so the shard that ends last runs those choices.
        """
        from probing.sweep.plans import best_variants, check_runnable

        check_runnable(sweep, self.rows, self.variants, self.method)
        if shard:
            sweep.announce([row for row in self.first_rows() if sweep.store.get(row) is None])
        records = sweep.run(self.first_rows(shard), self.method)
        if self.method == "probe" or self.grid:
            return records
        dev = [sweep.stored(row) for row in self.first_rows()] if shard else records
        if not all(dev):
            return records
        later = sweep.run(self._held_out(best_variants(filter(None, dev))), "chosen variants")
        return records + [record for record in later if record not in records]

    def _held_out(self, variants: Sequence[Variant]) -> list[Row]:
        return [row for split in self.splits for row in self.rows.clusterings(variants, split, self.trees)]
