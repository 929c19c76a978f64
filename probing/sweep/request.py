"""One `probing.run`: chosen variants under chosen settings, whole or as one shard."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from baselines.catalogue import Variant
from baselines.errors import UserError
from probing.methods.table import METHODS, TREES
from probing.records.schema import BOUNDS, Record, Row
from probing.sweep.rows import Rows
from probing.sweep.shards import Shard
from probing.tasks import task_named

if TYPE_CHECKING:
    from probing.sweep.runner import Sweep


def tasks_for(tasks: Sequence[str] | None, method: str | None, fitting: str = "label") -> list[str]:
    """The tasks that were named, else the one that fits the data, else the method's own."""
    for task in tasks or ():
        if method not in (None, own := task_named(task).method):
            raise UserError(f"--task {task} goes with --method {own}")
    if tasks or method is None or method == task_named(fitting).method:
        return list(tasks or [fitting])
    return [METHODS[method].task if "task" in METHODS[method].axes else ""]


@dataclass(frozen=True)
class Request:
    """What to evaluate.

    Attributes:
        tasks: each is evaluated by its own method. "" is the paper's clustering.
        seeds: how many times each probe is trained.
        splits: where each family's choice is clustered: `dev`, `test`, or `all` (which is `max10`).
        grid: cluster every variant on those splits, and not only each family's choice.
    """

    rows: Rows
    variants: Sequence[Variant]
    tasks: Sequence[str] = ("label",)
    probes: Sequence[str] = ("linear",)
    seeds: int = 1
    splits: Sequence[str] = ("test", "all")
    trees: Sequence[str] = TREES
    grid: bool = False

    def first_rows(self, shard: Shard | None = None) -> list[Row]:
        """The rows that depend on no result. The bounds go to the first shard."""
        variants = shard.of(self.variants) if shard else self.variants
        rows = []
        for task in self.tasks:
            if task in self._clustered:
                rows += self.rows.clusterings(variants, "dev", task=task)
                rows += self._held_out(variants, task) if self.grid else []
            elif "probe" in METHODS[method := task_named(task).method].axes:
                rows += self.rows.probes(variants, [task], self.probes, range(self.seeds))
            else:
                rows += self.rows.of(variants, method, task=task)
        return [row for row in rows if row.encoder not in BOUNDS or not shard or shard.number == 1]

    def run(self, sweep: Sweep, shard: Shard | None = None) -> list[Record]:
        """Fill the rows, and return their records.

        Clustering chooses on dev across all shards, so the shard that ends last runs those choices.
        """
        from probing.sweep.plans import best_variants, check_runnable

        check_runnable(sweep, everything := self.first_rows())
        if shard:
            sweep.ledger.announce([row for row in everything if sweep.store.get(row) is None])
        records = sweep.run(self.first_rows(shard))
        for task in () if self.grid else self._clustered:
            rows = self.rows.clusterings(self.variants, "dev", task=task)
            dev = [sweep.ledger.records.get(row) or sweep.ledger.stored(row) for row in rows]
            if all(dev):
                records += sweep.run(
                    self._held_out(best_variants(filter(None, dev)), task), "chosen variants"
                )
        return list({record.row: record for record in records}.values())

    @property
    def _clustered(self) -> list[str]:
        """The tasks that are scored one split at a time, and so on test only after a choice on dev."""
        return [task for task in self.tasks if not task or "split" in METHODS[task_named(task).method].axes]

    def _held_out(self, variants: Sequence[Variant], task: str) -> list[Row]:
        return [
            row for split in self.splits for row in self.rows.clusterings(variants, split, self.trees, task)
        ]
