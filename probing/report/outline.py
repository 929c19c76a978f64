"""Which sections the report, the Markdown summary and the terminal show, and in what order.

A section is a function from a `DatasetView` to blocks. To add one, list it in `TITLES`. A table or figure
with a name also gets files of its own, whose name must match `folder.OUR_NAMES`.
"""

from __future__ import annotations

import base64
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import product
from pathlib import Path
from textwrap import shorten

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from probing.report import analyses, findings, layers, paper
from probing.report.answer import answer, datasets, leaders, question, suite_scores
from probing.report.leaderboard import Leaderboard, depth_and_pooling, leaderboard, standings
from probing.report.provenance import provenance
from probing.report.table import (
    Blocks,
    Cells,
    Figure,
    Note,
    Section,
    Table,
    markdown_text,
    one_line,
    section,
    table,
    to_markdown,
    to_screen,
    walk,
    wrap,
)
from probing.report.wording import DatasetView, caveats, joined, listing, number
from probing.statistics.comparisons import Results
from probing.statistics.selection import grouped

SectionBuilder = Callable[[DatasetView], Blocks]

# The answer's title is its question. Only it and the layers are unfolded.
TITLES: dict[SectionBuilder, str] = {
    answer: "",
    suite_scores: "Scores with their intervals",
    layers.heat_maps: "Layers and poolings",
    layers.poolings_and_depth: "Poolings compared, and curves by layer",
    findings.headline_tables: "Every checkpoint and control, with tests",
    analyses.controls: "Gaps to the controls, and all pairs",
    analyses.other_probes: "Other probes and tasks",
    analyses.errors: "Errors of the probes",
    paper.clusterings: "Labelled parsing by clustering",
    findings.unit_length: "Clustering at unit length",
    paper.clusters: "Inside the clusters",
    findings.other_comparisons: "Every other comparison",
    findings.all_variants: "All variants",
    provenance: "Data, commands and models",
    findings.missing: "What is missing",
}
REPORT = tuple(TITLES)
SUMMARY = (answer, findings.main_tables)
SUMMARY_LINES, SCREEN_LINES = 120, 24
NO_RECORDS = "There are no results yet."


def outline(
    results: Results, builders: Sequence[SectionBuilder], damaged: Collection[Path] = ()
) -> list[Section]:
    """The leaderboard, if any; then for each dataset, those of the sections that have something to show."""
    chapters = []
    if board := leaderboard(results):
        title = "Leaderboard: which model gives the best phrase vectors?"
        parts = {title: standings(board), "Depth and pooling": depth_and_pooling(board)}
        chapters.append(section("The suite", (section(*part, is_open=True) for part in parts.items()), True))
    for data in datasets(results, damaged):
        titles = TITLES | {answer: question(data)}
        titles |= {paper.clusterings: "Beside the paper"} if paper.is_wsj(data) else {}
        unfolded = (answer, layers.heat_maps) if data.asked else ()
        sections = (section(titles.get(build, ""), build(data), build in unfolded) for build in builders)
        tasks = [comparison.setup.task for comparison in data.headlines.values()]
        title = data.name if data.asked or not tasks else f"{data.name} ({listing(tasks)})"
        chapters.append(section(title, sections, bool(unfolded)))
    return [chapter for chapter in chapters if chapter]


def page(report: Sequence[Section], pictures: Mapping[str, bytes], methods: str, has_suite: bool) -> str:
    """`report.html`, which needs no other file: each figure's PNG is inside it."""
    templates = Environment(
        loader=PackageLoader("probing.report"),
        autoescape=select_autoescape(),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["kind"] = lambda block: type(block).__name__
    encoded = {name: base64.b64encode(png).decode() for name, png in pictures.items()}
    template = templates.get_template("report.html")
    return template.render(datasets=report, pictures=encoded, methods=methods, has_suite=has_suite)


def summary_markdown(results: Results, damaged: Collection[Path] = ()) -> str:
    """`summary.md`: each answer, with its figure and the main scores, in `SUMMARY_LINES` at most."""
    parts: list[str | Table] = ["# Summary", "[report.html](report.html) has all the tables and figures."]
    for chapter in (chapter for chapter in outline(results, SUMMARY, damaged) if chapter.is_open):
        first, *_ = (block for block in chapter.blocks if isinstance(block, Section))
        parts.append(f"## {markdown_text(f'{first.title} ({chapter.title})')}")
        for block in walk(chapter.blocks):
            if isinstance(block, Figure) and block in first.blocks:
                image = f"figures/{block.name}.png"
                parts.append(f'<img src="{image}" width="480" alt="Main scores with their intervals">')
            elif isinstance(block, str | Table):
                parts.append(markdown_text(block) if isinstance(block, str) else block)
    return _fitted(parts if results.entries else [NO_RECORDS], to_markdown, SUMMARY_LINES) + "\n"


def headline_text(results: Results) -> str:
    """The answers on one screen of the terminal: the leaderboard, then the dataset that was run last."""
    parts: list[str | Table] = [*_top_of(board)] if (board := leaderboard(results)) else []
    asked = [data for data in datasets(results) if data.asked]
    last_run = {data: max(e.record.provenance.get("created", "") for e in data.entries) for data in asked}
    for data in sorted(asked, key=last_run.__getitem__, reverse=True):
        blocks = [block for block in (*answer(data), *leaders(data)) if block]
        sentences = (wrap(f"- {block}", "  ") for block in blocks if type(block) is str)
        parts.append("\n".join([wrap(f"{question(data)} ({data.name})"), *sentences]))
        parts += [block for block in blocks if isinstance(block, Table)]
        parts += [wrap(block) for block in blocks if isinstance(block, Note)]
    return _fitted(parts or [NO_RECORDS], to_screen, SCREEN_LINES)


def _top_of(board: Leaderboard) -> Iterable[str | Table]:
    """The leaderboard's finding, and the scores of its first models and of the user's."""
    yield from (wrap(block) for block in standings(board) if isinstance(block, str))
    ranked = [standing for standing in board.standings if standing.chosen]
    shown = sorted(sorted(ranked, key=lambda standing: not standing.is_yours)[:14], key=ranked.index)
    rows: list[Cells] = [{"Model": standing.label(), "Mean": number(standing.mean)} for standing in shown]
    for (cells, standing), task in product(zip(rows, shown, strict=True), board.tasks):
        short = board.titles[task].split()[-1][:5] + "."
        cells[task, short] = number(entry.score) if (entry := standing.chosen.get(task)) else "–"
    yield from filter(None, [table("", "", rows)])
    notes = caveats([entry for comparison in board.tasks.values() for entry in comparison.entries])
    yield wrap(shorten(joined("report.html has every model, with intervals and variants.", *notes), 360))


def _fitted(parts: Sequence[str | Table], write: Callable[[Table], str], limit: int) -> str:
    """The parts in at most `limit` lines. Tables are left out first, from the last."""
    texts = [part if isinstance(part, str) else write(part).rstrip() for part in parts]
    tables = [place for place, part in enumerate(parts) if isinstance(part, Table)]
    while len(lines := "\n\n".join(texts).splitlines()) > limit and tables:
        del texts[tables.pop()]
    while len(lines) > limit and len(texts) > 1:
        texts.pop()
        lines = "\n\n".join([*texts, "The rest is in report.html."]).splitlines()
    return "\n".join(lines)


def missing_text(results: Results, damaged: Collection[Path] = ()) -> str:
    """The work that was asked for and has no result, for the terminal. Datasets share identical lines."""
    found = [(line, data.name) for data in datasets(results) for line in findings.missing(data)]
    lines = [
        f"{'Each of ' * (len(group) > 1)}{listing(name for _, name in group)}: {line}"
        for line, group in grouped(found, lambda pair: pair[0]).items()
    ]
    lines += [f"{path} is damaged; run its variant again." for path in sorted(damaged)]
    return "\n- ".join(["Missing:", *map(one_line, lines)]) if lines else "Nothing is missing."
