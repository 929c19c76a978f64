"""A table of text, and how it is written for the terminal, Markdown and LaTeX. Cells stay text in each."""

from __future__ import annotations

import re
import textwrap
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

WIDTH = 110


class Strong(str):
    """A cell in bold."""


@dataclass(frozen=True)
class Column:
    """A heading, perhaps under one that it shares with its neighbours. Numbers are set flush right."""

    heading: str
    group: str = ""
    text: bool = False
    quoted: bool = False  # not our own figures

    @property
    def full_heading(self) -> str:
        """For formats with one line of headings."""
        return f"{self.group}: {self.heading}" if self.group else self.heading


@dataclass(frozen=True)
class Table:
    """A rule is drawn between `sections`, which are lists of rows.

    `name` is the stem of its files; a table without one is only shown. `sortable` applies to the HTML page.
    """

    name: str
    title: str
    columns: Sequence[Column]
    sections: Sequence[Sequence[Sequence[str]]]
    notes: Sequence[str] = ()
    sortable: bool = False

    @property
    def rows(self) -> list[Sequence[str]]:
        """The rows of all sections."""
        return [row for section in self.sections for row in section]

    @property
    def groups(self) -> list[tuple[str, int]]:
        """The upper line of headings, each with the number of columns under it; empty if there is none."""
        runs = [(group, len(list(run))) for group, run in groupby(column.group for column in self.columns)]
        return runs if any(group for group, _ in runs) else []

    def without_empty_columns(self) -> Table:
        """The same, less the columns that no row fills."""
        kept = [index for index in range(len(self.columns)) if any(row[index] for row in self.rows)]
        sections = [
            [[row[index] for index in kept] for row in section] for section in self.sections if section
        ]
        return replace(self, columns=[self.columns[index] for index in kept], sections=sections)


def one_line(text: str) -> str:
    """Line ends and other control characters become spaces."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", " ", text)


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def _aligned(table: Table, lines: list[list[str]]) -> list[list[str]]:
    widths = [max(3, *map(_width, cells)) for cells in zip(*lines, strict=True)]
    return [
        [
            cell + " " * (width - _width(cell)) if column.text else " " * (width - _width(cell)) + cell
            for cell, width, column in zip(line, widths, table.columns, strict=True)
        ]
        for line in lines
    ]


def wrap(text: str) -> str:
    """A paragraph for the terminal."""
    return textwrap.fill(one_line(text), WIDTH, break_long_words=False, break_on_hyphens=False)


def to_text(table: Table) -> str:
    """Aligned columns for the terminal."""
    lines = [
        [column.full_heading for column in table.columns],
        *([*map(one_line, row)] for row in table.rows),
    ]
    head, *body = _aligned(table, lines)
    ruled = (head, ["-" * _width(cell) for cell in head], *body)
    return "\n".join(
        [wrap(table.title), *("  ".join(line).rstrip() for line in ruled), *map(wrap, table.notes)]
    )


def markdown_text(text: str) -> str:
    r"""Text that no Markdown reader takes for markup, mathematics or HTML.

    >>> print(markdown_text("<b> PRP$ a_b |"))
    &lt;b&gt; PRP\$ a\_b \|
    """
    text = re.sub(r"([\\`*_\[\]|$~#])", r"\\\1", one_line(text))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def to_markdown(table: Table) -> str:
    """The title in bold, a pipe table, and the notes."""
    lines = [[markdown_text(column.full_heading) for column in table.columns]]
    for row in table.rows:
        lines.append([f"**{markdown_text(c)}**" if isinstance(c, Strong) else markdown_text(c) for c in row])
    head, *body = _aligned(table, lines)
    rule = [
        "-" * (_width(cell) - 1) + ("-" if column.text else ":")
        for cell, column in zip(head, table.columns, strict=True)
    ]
    grid = "\n".join(f"| {' | '.join(line)} |" for line in (head, rule, *body))
    return "\n\n".join([f"**{markdown_text(table.title)}**", grid, *map(markdown_text, table.notes)]) + "\n"


_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        # After a row's end, LaTeX would take these as its arguments.
        **{character: f"{{{character}}}" for character in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "`": r"\textasciigrave{}",
        "±": r"$\pm$",
        "−": "$-$",
        "–": "--",
    }
)


def _latex(text: str) -> str:
    pieces = re.split(r"(?<=([-',]))(?=\1)", one_line(text))[::2]  # or -- and '' would become ligatures
    escaped = "{}".join(piece.translate(_LATEX) for piece in pieces)
    return rf"\textbf{{{escaped}}}" if isinstance(text, Strong) else escaped


def _latex_columns(table: Table) -> str:
    """Long text wraps, or the whole table would shrink to fit it."""
    long = [any(len(row[index]) > 50 for row in table.rows) for index in range(len(table.columns))]
    kinds = zip(table.columns, long, strict=True)
    return "".join(r"p{0.65\linewidth}" if wraps else "l" if column.text else "r" for column, wraps in kinds)


def to_latex(table: Table) -> str:
    """A `table` float that needs the booktabs and graphicx packages. It shrinks to fit the page."""
    head = []
    if table.groups:
        head.append(" & ".join(rf"\multicolumn{{{n}}}{{c}}{{{_latex(g)}}}" for g, n in table.groups) + r" \\")
        first = 1
        for group, size in table.groups:
            if group:
                head.append(rf"\cmidrule(lr){{{first}-{first + size - 1}}}")
            first += size
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}",
        r"\begin{table}",
        r"\centering\small\setlength{\tabcolsep}{4pt}",
        rf"\caption{{{_latex(table.title)}}}",
        r"\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{_latex_columns(table)}}}",
        r"\toprule",
        *head,
    ]
    for section in ([[column.heading for column in table.columns]], *table.sections):
        # The braces keep a rule from reading the next row's opening bracket as its argument.
        lines += [*("{}" + " & ".join(map(_latex, row)) + r" \\" for row in section), r"\midrule"]
    lines[-1:] = [r"\bottomrule", r"\end{tabular}}"]
    if table.notes:
        lines += [
            r"\par\smallskip\raggedright\footnotesize",
            *(rf"{_latex(note)}\par" for note in table.notes),
        ]
    return "\n".join([*lines, r"\end{table}", ""])
