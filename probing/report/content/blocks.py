"""The pieces that sections are made of, and the view of one dataset that they are built from."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from probing.records.schema import Record
from probing.report import wording
from probing.report.figures.plots import Figure
from probing.report.table import Table
from probing.statistics.analysis import Analysis
from probing.statistics.comparisons import Comparison, Entry
from probing.statistics.selection import family, sweep_setup


@dataclass(frozen=True)
class Section:
    """Paragraphs, tables and figures. A section inside another is shown folded."""

    title: str
    blocks: Sequence[Block]


Block = str | Table | Figure | Section


def section(title: str, *blocks: Block | None) -> Section | None:
    """A section of those blocks that there are; None if there are none."""
    present = [block for block in blocks if block]
    return Section(title, present) if present else None


def walk(blocks: Iterable[Block]) -> Iterator[Block]:
    """The blocks, and those inside them."""
    for block in blocks:
        yield block
        if isinstance(block, Section):
            yield from walk(block.blocks)


class Dataset:
    """The records of one dataset.

    Attributes:
        comparisons: the main one first.
        names: gives a row's family in words.
    """

    def __init__(self, name: str, analysis: Analysis) -> None:
        self.name = name
        self.analysis = analysis
        self.records = [record for record in analysis.records if record.row.dataset == name]
        self.comparisons = [one for where, one in analysis.comparisons.items() if where.dataset == name]
        self.names = wording.Names(self.records)
        self._scored = list(dict.fromkeys(family(record.row) for record in self.records if record.ok))

    def probes(self, task: str = "label", probe: str = "linear") -> Comparison | None:
        """The comparison of unprojected vectors under a probe."""
        where = replace(sweep_setup("probe", self.name), task=task, probe=probe)
        return self.analysis.comparisons.get(where)

    def clusterings(self, split: str, trees: str = "gold", projection: str = "none") -> Comparison | None:
        """The comparison by the paper's k-means, on `dev`, `test` or `all` (the short sentences)."""
        where = replace(sweep_setup("cluster", self.name), split=split, trees=trees, projection=projection)
        where = replace(where, setting="max10") if split == "all" else where
        return self.analysis.comparisons.get(replace(where, binarize="") if trees == "induced" else where)

    def projections(self, method: str) -> list[str]:
        """The projections that were run, `none` aside."""
        setups = (comparison.setup for comparison in self.comparisons)
        return sorted({where.projection for where in setups if where.method == method} - {"none"})

    def stem(self, name: str) -> str:
        """The stem of a table's or figure's files."""
        return f"{wording.slug(self.name)}_{name}"

    def style(self, entry: Entry) -> int:
        """A family keeps its colour and marker from figure to figure."""
        return self._scored.index(family(entry.row))

    def full_name(self, record: Record) -> str:
        """The family, and the variant if it has axes."""
        variant = wording.variant_name(record.row)
        return f"{self.names(record.row)} ({variant})" if variant else self.names(record.row)

    def reasons(self, entries: Iterable[Entry]) -> list[str]:
        """Why those entries that have no score have none."""
        return wording.reasons((self.names(entry.row), entry.record) for entry in entries)
