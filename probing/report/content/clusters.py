"""A look inside the clusters of the first seed."""

from __future__ import annotations

from collections import Counter

from probing.records.schema import Cluster, Record
from probing.report import wording
from probing.report.content.blocks import Dataset, Section, section
from probing.report.figures.plots import Figure, Grid, HeatMaps
from probing.report.table import Column, Table

_MOST_TAGS = 8


def inside_clusters(data: Dataset) -> Section | None:
    """Each encoder's clusters on test, and the verb tags of its VP clusters on the short sentences."""
    full, short = _with_clusters(data, "test"), _with_clusters(data, "all")
    return section(
        "Inside the clusters",
        _verb_tags(data, short or full),
        *(section(data.full_name(record), _examples(data, record)) for record in full or short),
    )


def _with_clusters(data: Dataset, split: str) -> list[Record]:
    comparison = data.clusterings(split)
    entries = [entry for entry in (comparison.rivals if comparison else []) if entry.kind == "encoder"]
    return [entry.record for entry in entries if entry.record.details.get("clusters")]


def _examples(data: Dataset, record: Record) -> Table:
    clusters: list[Cluster] = record.details["clusters"]
    rows = [
        [
            str(number),
            f"{cluster['size']:,}",
            cluster["label"] or "–",
            wording.number(cluster["purity"]) if cluster["label"] else "",
            " · ".join(cluster["examples"]),
        ]
        for number, cluster in enumerate(clusters, 1)
    ]
    columns = [Column("Cluster"), Column("Size"), Column("Label", text=True), Column("Purity")]
    return Table(
        data.stem(f"clusters_{wording.family_slug(record.row)}"),
        f"{wording.setup_name(record.row)} ({data.name}): the clusters of {data.names(record.row)}",
        [*columns, Column("Examples", text=True)],
        [rows],
        [
            "First seed. Size counts brackets; purity is the percentage of a cluster's gold phrases that "
            "have its label."
        ],
    )


def _verb_tags(data: Dataset, records: list[Record]) -> Figure | None:
    """The paper's Figure 3 is of diora-cb, so that is shown if it is there."""
    with_verbs = [record for record in records if any(c["verb_tags"] for c in record.details["clusters"])]
    if not with_verbs:
        return None
    record = min(
        with_verbs, key=lambda record: (record.row.encoder != "diora-cb", record.row.encoder != "diora")
    )
    counts = {
        number: Counter(cluster["verb_tags"])
        for number, cluster in enumerate(record.details["clusters"], 1)
        if cluster["verb_tags"]
    }
    overall = sum(counts.values(), Counter())
    tags = sorted(sorted(overall, key=lambda tag: (-overall[tag], tag))[:_MOST_TAGS])
    grid = Grid(
        f"VP clusters of {data.names(record.row)}",
        "tag of the phrase's first verb",
        "",
        tags,
        [f"cluster {number} (n = {own.total():,})" for number, own in counts.items()],
        [[100 * own[tag] / own.total() for tag in tags] for own in counts.values()],
    )
    caption = (
        f"{wording.setup_name(record.row)}: the verb forms in the clusters named VP, as in the paper's "
        "Figure 3. Rows that differ are clusters that split VPs by verb form. n counts the phrases with a "
        "verb."
    )
    if record.row.split == "all":
        caption += " A clustering of other sentences numbers its clusters differently."
    return Figure(data.stem("verb-tags"), caption, HeatMaps([grid], "share (%)", shares=True))
