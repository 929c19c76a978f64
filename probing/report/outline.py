"""Which sections the report, the Markdown summary and the terminal show, and in what order."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from probing.records.schema import Record
from probing.report.content import answer, appendix, checks, clusters, errors, layers, parsing
from probing.report.content.blocks import Dataset, Section
from probing.report.table import Table, markdown_text, one_line, to_markdown, to_text, wrap
from probing.statistics.analysis import Analysis

Builder = Callable[[Dataset], Section | None]

HEADLINE: Sequence[Builder] = (answer.answer,)
SUMMARY: Sequence[Builder] = (*HEADLINE, checks.checks, parsing.parsing)
REPORT: Sequence[Builder] = (
    *HEADLINE,
    checks.checks,
    layers.layers,
    errors.errors,
    parsing.parsing,
    clusters.inside_clusters,
    answer.other_comparisons,
    appendix.all_variants,
    appendix.provenance,
)
NO_RECORDS = "There are no results yet."


def _datasets(analysis: Analysis) -> list[Dataset]:
    return [Dataset(name, analysis) for name in sorted({record.row.dataset for record in analysis.records})]


def outline(analysis: Analysis, builders: Sequence[Builder]) -> list[Section]:
    """A section for each dataset, which holds those of `builders` that have something to show."""
    return [
        Section(data.name, [built for build in builders if (built := build(data))])
        for data in _datasets(analysis)
    ]


def summary_markdown(analysis: Analysis) -> str:
    """`summary.md`: the main sentences and tables."""
    parts = ["# Summary\n"]
    for dataset in outline(analysis, SUMMARY):
        parts.append(f"## {markdown_text(dataset.title)}\n")
        for section in _sections(dataset):
            if body := _written(section, lambda text: markdown_text(text) + "\n", to_markdown):
                parts += [f"### {section.title}\n", *body]
    return "\n".join(parts if analysis.records else [*parts, NO_RECORDS + "\n"])


def headline_text(records: Iterable[Record]) -> str:
    """The answer for each dataset, for the terminal."""
    sections = [section for dataset in outline(Analysis(records), HEADLINE) for section in _sections(dataset)]
    return (
        "\n\n".join(part for section in sections for part in _written(section, wrap, to_text)) or NO_RECORDS
    )


def missing_text(records: Iterable[Record]) -> str:
    """The work that was asked for and has no result, for the terminal."""
    lines = [
        f"{data.name}: {line}" for data in _datasets(Analysis(records)) for line in appendix.missing(data)
    ]
    return (
        "\n".join(["Missing:", *(f"- {one_line(line)}" for line in lines)])
        if lines
        else "Nothing is missing."
    )


def _sections(dataset: Section) -> list[Section]:
    return [block for block in dataset.blocks if isinstance(block, Section)]


def _written(section: Section, paragraph: Callable[[str], str], table: Callable[[Table], str]) -> list[str]:
    blocks = (block for block in section.blocks if isinstance(block, str | Table))
    return [paragraph(block) if isinstance(block, str) else table(block) for block in blocks]
