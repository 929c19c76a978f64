"""Runs the templates, which hold the report's words, and gives its sections, paragraphs, tables and figures.

A template is plain text, and is escaped later for each format. Lines that start with `%` are Jinja
statements. It builds its blocks by calling the methods of `_Builder`. `PAR` starts a new paragraph.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from probing.report import wording
from probing.report.figures import Plot
from probing.report.table import Column, Strong, Table

Body = Callable[[], str]
_PAR = "\f"


class Figure(NamedTuple):
    """`name` is the stem of its files."""

    name: str
    caption: str
    plot: Plot


class Section(NamedTuple):
    """A section inside another is shown folded."""

    title: str
    blocks: list[Block]


Block = str | Table | Figure | Section

TEMPLATES = Environment(
    loader=PackageLoader("probing.report"),
    autoescape=select_autoescape(),
    extensions=["jinja2.ext.do"],
    line_statement_prefix="%",
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
TEMPLATES.filters |= dict(inspect.getmembers(wording, inspect.isfunction))
TEMPLATES.filters["kind"] = lambda block: type(block).__name__
TEMPLATES.globals["PAR"] = _PAR
TEMPLATES.tests |= {"decimal": str.isdecimal, "strong": lambda text: isinstance(text, Strong)}
TEMPLATES.filters["strong"] = lambda text, wanted=True: Strong(text) if wanted else text


def build(names: Iterable[str], **facts: object) -> list[Block]:
    """The blocks that these templates make of `facts`. Each can use the macros of `words.jinja` as `w`."""
    builder = _Builder()
    facts |= {name: getattr(builder, name) for name in ("section", "say", "table", "row", "figure", "point")}
    words = TEMPLATES.get_template("words.jinja").make_module(facts)
    for name in names:
        TEMPLATES.get_template(f"{name}.jinja").render(facts, w=words)
    return builder.blocks


def walk(blocks: Iterable[Block]) -> Iterator[Block]:
    """The blocks, and those inside them."""
    for block in blocks:
        yield block
        if isinstance(block, Section):
            yield from walk(block.blocks)


def _paragraphs(text: str) -> list[str]:
    return [re.sub(r"\s*\n\s*", " ", part.strip()) for part in text.split(_PAR) if part.strip()]


class _Builder:
    """Collects blocks. One with nothing in it is left out."""

    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self._parts: dict[object, list[Mapping[str, str]]] = {}
        self._points: list[dict[str, Any]] = []

    def section(self, title: str, caller: Body) -> str:
        outer, self.blocks = self.blocks, []
        caller()
        self.blocks = [*outer, Section(title, self.blocks)] if self.blocks else outer
        return ""

    def say(self, text: str = "", caller: Body = str) -> str:
        """One or more paragraphs."""
        self.blocks += _paragraphs(text + caller())
        return ""

    def table(
        self,
        name: str,
        title: str,
        caller: Body,
        text: Collection[str] = (),
        quoted: Collection[str] = (),
        fewest: int = 1,
        sortable: bool = False,
    ) -> str:
        """The body calls `row`, and its text is the notes. Empty columns are left out.

        Args:
            text: the headings of the columns, besides the first, that hold words.
            quoted: those of columns that are not our own figures.
            fewest: the number of filled columns under which the table has nothing to say.
        """
        self._parts = {}
        notes, parts = _paragraphs(caller()), self._parts.values()
        rows = [row for part in parts for row in part]
        headings = dict.fromkeys(heading for row in rows for heading in row)
        kept = [heading for heading in headings if any(row.get(heading) for row in rows)]
        if len(kept) >= fewest:
            named = (heading if isinstance(heading, tuple) else ("", heading) for heading in kept)
            columns = [
                Column(own, group, n == 0 or own in text, own in quoted)
                for n, (group, own) in enumerate(named)
            ]
            sections = [[[row.get(heading) or "" for heading in kept] for row in part] for part in parts]
            self.blocks.append(Table(name, title, columns, sections, notes, sortable))
        return ""

    def row(self, cells: Mapping[str, str], part: object = "") -> None:
        """Cells by their heading, or by (group, heading). A rule is drawn between parts."""
        self._parts.setdefault(part, []).append(cells)

    def figure(self, name: str, kind: str, caller: Body, **shared: object) -> str:
        """The body calls `point`, and its text is the caption. Every point gets the `shared` values."""
        self._points = []
        caption = " ".join(_paragraphs(caller()))
        if self._points:
            self.blocks.append(Figure(name, caption, Plot(kind, [shared | own for own in self._points])))
        return ""

    def point(self, **values: object) -> None:
        self._points.append(values)
