"""Every variant, where the numbers came from, and what is missing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

from probing.records.schema import NOT_RUN, Record, Row
from probing.report import wording
from probing.report.content.blocks import Dataset, Section, section
from probing.report.table import Column, Table
from probing.statistics.comparisons import Comparison, score
from probing.statistics.selection import setup

_VARIANTS_NAMED = 3
_COMMANDS_SHOWN = 8


def all_variants(data: Dataset) -> Section | None:
    """A sortable table of each method's sweep, and of any other comparison that holds a sweep."""
    sweeps = [data.probes(), data.clusterings("dev")]
    return section(
        "All variants",
        *(
            _variants(data, comparison)
            for comparison in data.comparisons
            if any(comparison is sweep for sweep in sweeps)
            or any(len(entry.scored) > 1 for entry in comparison.entries if entry.kind == "encoder")
        ),
    )


def _variants(data: Dataset, comparison: Comparison) -> Table:
    where, best, gaps = comparison.setup, comparison.best, comparison.variant_gaps
    rows = []
    for record in data.records:
        row = record.row
        if row.replicate == 0 and setup(row) == where:
            verdict = "best" if best and best.row == row else gaps[row].verdict if row in gaps else ""
            rows.append(
                [
                    *(data.names(row), row.subwords, row.pool, row.layer, str(record.dim or "")),
                    wording.number(record.scores.get("dev_accuracy"), 2),
                    wording.number(score(record), 2) if record.ok else "not run",
                    "" if row.probe == "mdl" else wording.interval(data.analysis.intervals.get(row)),
                    *(wording.number(record.scores.get(name), 2) for name in ("test_macro_f1", "f1_max")),
                    verdict,
                ]
            )
    columns = [Column(name, text=True) for name in ("Encoder", "Subwords", "Pool", "Layer")]
    heading = wording.metric_name(where)
    heading = heading[0].upper() + heading[1:]
    columns += map(Column, ("Width", "Dev accuracy", heading, "95% interval", "Macro-F1", "F1 max"))
    columns.append(Column("Versus best", text=True))
    notes = ["Choose a heading to sort by it."]
    if gaps:
        notes[0] += (
            " Best: on dev. Tied: a paired test cannot tell it from the best (Holm-corrected for "
            f"{wording.count(len(gaps), 'variant')}, 5% level), which does not show that they are equal."
        )
    return Table("", wording.setup_name(where), columns, [rows], notes, sortable=True).without_empty_columns()


def missing(data: Dataset) -> list[str]:
    """A line for each family with work that was not run."""
    absent: dict[tuple[Row, str, str], list[Row]] = defaultdict(list)
    stored = {record.row for record in data.records}
    # An entry with a choice but no stored row stands for work that nobody asked for yet.
    implied = [e.record for one in data.comparisons for e in one.entries if e.scored and e.row not in stored]
    for record in (*data.records, *implied):
        if not record.ok:
            reason = record.status.removeprefix(NOT_RUN).rstrip(".")
            absent[setup(record.row), data.names(record.row), reason].append(record.row)
    return [
        f"{wording.setup_name(where)}: {name}{_which(rows)} not run: {reason}."
        for (where, name, reason), rows in absent.items()
    ]


def _which(rows: list[Row]) -> str:
    names = [
        ", ".join(filter(None, (wording.variant_name(r), f"replicate {r.replicate}" * bool(r.replicate))))
        for r in rows
    ]
    if len(names) > _VARIANTS_NAMED + 1:
        names[_VARIANTS_NAMED:] = [f"and {len(names) - _VARIANTS_NAMED} more"]
    return f" ({'; '.join(names)})" if any(names) else ""


def provenance(data: Dataset) -> Section | None:
    """Records are made one at a time, so each fact lists every value that it has among them."""
    done = [record for record in data.records if record.ok]
    sources = [record.provenance for record in done]
    commands = _distinct(source.get("command") for source in sources)
    if len(commands) > _COMMANDS_SHOWN:
        commands[_COMMANDS_SHOWN:] = [f"and {len(commands) - _COMMANDS_SHOWN} more, each in its record"]
    seeds = sorted({source["seed"] for source in sources if "seed" in source})
    facts = {
        "Data hash": _distinct(source.get("data_hash") for source in sources),
        "Sentences": _distinct(_pairs(source.get("data_sizes", {})) for source in sources),
        "Split": _distinct(source.get("data_split") for source in sources),
        "Skipped": _distinct(
            _pairs({k: n for k, n in s.get("data_skipped", {}).items() if n}) for s in sources
        ),
        "Seeds": _distinct([", ".join(map(str, seeds))]),
        "Device": _distinct(", ".join(_distinct([s.get("device"), s.get("precision")])) for s in sources),
        "Versions": _distinct(_pairs(source.get("versions", {})) for source in sources),
        "Command": commands,
    }
    run = [[name, value] for name, values in facts.items() for value in values]
    columns = [Column("What", text=True), Column("Value", text=True)]
    table = Table(
        "", "Where the numbers came from", columns, [run, _models(data, done)]
    ).without_empty_columns()
    return section("Provenance", table if table.rows else None, section("What is missing", *missing(data)))


def _models(data: Dataset, records: list[Record]) -> list[list[str]]:
    described: dict[tuple[str, str], None] = {}
    for record in records:
        about = record.provenance.get("about", {})
        facts = [record.row.model, *(f"{key.replace('_', ' ')}: {value}" for key, value in about.items())]
        described[data.names(record.row), "; ".join(filter(None, facts))] = None
    return [[name, text] for name, text in described if text]


def _distinct(values: Iterable[str | None]) -> list[str]:
    return list(dict.fromkeys(filter(None, values)))


def _pairs(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name} {value}" for name, value in values.items())
