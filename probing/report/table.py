"""The blocks of a document, and how a table is written for the terminal, Markdown and LaTeX, all as text."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from string import Template
from typing import Any, NamedTuple

from tabulate import tabulate

WIDTH = 100


class Strong(str):
    """A cell in bold."""


class Note(str):
    """A paragraph in small print."""


class Yours(str):
    """The name of a user's model among published ones. Screens add "(yours)"; LaTeX and figures do not."""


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


class Plot(NamedTuple):
    """`points` is a tidy table. `kind` names a function in `figures`, which says what columns it reads."""

    kind: str
    points: Sequence[Mapping[str, Any]]


class Figure(NamedTuple):
    """`name` is the stem of its files."""

    name: str
    caption: str
    plot: Plot


class Section(NamedTuple):
    """The page shows a section folded, unless it `is_open`."""

    title: str
    blocks: list[Block]
    is_open: bool = False


Block = str | Table | Figure | Section
# What a section's function yields. None and "" are left out.
Blocks = Iterator[Block | None]
# A row's cells by their heading, or by (group, heading). One that is false stays empty.
Cells = dict[Any, Any]


def section(title: str, blocks: Iterable[Block | None], is_open: bool = False) -> Section | None:
    """A section of those blocks that have something to show, if any has."""
    shown = [block for block in blocks if block]
    return Section(title, shown, is_open) if shown else None


def figure(name: str, kind: str, points: Sequence[Cells], caption: str, **shared: object) -> Figure | None:
    """A figure, if there are points. Every point gets the `shared` values."""
    return Figure(name, caption, Plot(kind, [shared | point for point in points])) if points else None


def table(
    name: str,
    title: str,
    rows: Sequence[Cells],
    *notes: str,
    parts: Iterable[object] = (),
    text: Collection[str] = (),
    quoted: Collection[str] = (),
    fewest: int = 1,
    sortable: bool = False,
) -> Table | None:
    """A table of the columns that are not empty, if there are at least `fewest`.

    Args:
        name: the stem of its files in `tables/`, from `DatasetView.stem`; "" for a table without files.
        rows: for each row, its cells as text by their heading.
        parts: a key for each row. Rows with the same key stand together, between rules.
        text: the headings of the columns, besides the first, that hold words.
        quoted: the headings of the columns that are not our own figures.
    """
    by_part: dict[object, list[Cells]] = {}
    for row, part in zip(rows, [*parts] or [""] * len(rows), strict=True):
        by_part.setdefault(part, []).append(row)
    keys = dict.fromkeys(key for part in by_part.values() for row in part for key in row)
    kept = [key for key in keys if any(row.get(key) for row in rows)]
    if len(kept) < fewest:
        return None
    columns = [
        Column(heading, group, index == 0 or heading in text, heading in quoted)
        for index, (group, heading) in enumerate(key if isinstance(key, tuple) else ("", key) for key in kept)
    ]
    sections = [[[row.get(key) or "" for key in kept] for row in part] for part in by_part.values()]
    return Table(name, title, columns, sections, [*filter(None, notes)], sortable)


def walk(blocks: Iterable[Block]) -> Iterator[Block]:
    """The blocks, and those inside them."""
    for block in blocks:
        yield block
        if isinstance(block, Section):
            yield from walk(block.blocks)


def one_line(text: str) -> str:
    """Line ends and other control characters become spaces."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", " ", text)


def wrap(text: str, indent: str = "") -> str:
    """A paragraph for the terminal, with `indent` before its later lines."""
    wrapper = textwrap.TextWrapper(WIDTH, "", indent, break_long_words=False, break_on_hyphens=False)
    return wrapper.fill(one_line(text))


def _laid_out(table: Table, style: str, escape: Callable[[str], str]) -> str:
    return tabulate(
        [[escape(cell) + " (yours)" * isinstance(cell, Yours) for cell in row] for row in table.rows],
        [escape(column.full_heading) for column in table.columns],
        style,
        disable_numparse=True,
        colalign=["left" if column.text else "right" for column in table.columns] if table.rows else None,
    )


def to_text(table: Table) -> str:
    """Aligned columns for the terminal."""
    return "\n".join([wrap(table.title), _laid_out(table, "simple", one_line), *map(wrap, table.notes)])


def to_screen(table: Table) -> str:
    """The rows alone, under the lower headings. What passes `WIDTH` is cut off."""
    columns = [Column("", text=column.text) for column in table.columns]  # tabulate would pad headings
    rows = [[column.heading for column in table.columns], *table.rows]
    lines = _laid_out(Table("", "", columns, [rows]), "plain", one_line).splitlines()
    cut = (line[: WIDTH - 1].rpartition(" ")[0] + " …" if len(line) > WIDTH else line for line in lines)
    return "\n".join(filter(str.strip, cut))


def markdown_text(text: str) -> str:
    r"""Text that no Markdown reader takes for markup, mathematics or HTML.

    >>> print(markdown_text("<b> PRP$ a_b |"))
    &lt;b&gt; PRP\$ a\_b \|
    """
    text = re.sub(r"([\\`*_\[\]|$~#])", r"\\\1", one_line(text))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def to_markdown(table: Table) -> str:
    """The title in bold, a pipe table, and the notes."""

    def cell(text: str) -> str:
        return f"**{markdown_text(text)}**" if isinstance(text, Strong) else markdown_text(text)

    parts = [cell(Strong(table.title)), _laid_out(table, "pipe", cell), *map(markdown_text, table.notes)]
    return "\n\n".join(parts) + "\n"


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
        "×": r"$\times$",
        "−": "$-$",
        "–": "--",
    }
)
_FLOAT = Template(r"""% Needs \usepackage{booktabs,graphicx}
\begin{table}
\centering\small\setlength{\tabcolsep}{4pt}
\caption{$title}\label{tab:$name}
\smallskip
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%
$tabular}
\par\smallskip\raggedright\footnotesize
$notes\end{table}
""")


def latex_text(text: str) -> str:
    """Text that LaTeX prints as it is."""
    pieces = re.split(r"(?<=([-',]))(?=\1)", one_line(text))[::2]  # or -- and '' would become ligatures
    escaped = "{}".join(piece.translate(_LATEX) for piece in pieces)
    escaped = re.sub(r"(?:(DIORA)(\{\*\})?|(ELMo))\\_(CB|CI)\b", r"\1\2\3\\textsubscript{\4}", escaped)
    return rf"\textbf{{{escaped}}}" if isinstance(text, Strong) else escaped


def to_latex(table: Table) -> str:
    """A `table` float that needs the booktabs and graphicx packages. It shrinks to fit the page."""
    import pandas as pd

    groups = [latex_text(column.group) for column in table.columns]
    headings = [latex_text(column.heading) for column in table.columns]
    # A rule is written in front of the first cell under it.
    ends = zip(table.groups, accumulate(size for _, size in table.groups), strict=True)
    rules = "".join(rf"\cmidrule(lr){{{end - size + 1}-{end}}}" for (group, size), end in ends if group)
    headings[0] = rules + headings[0]
    cells = pd.DataFrame([[*map(latex_text, row)] for row in table.rows])
    cells.loc[list(accumulate(map(len, table.sections[:-1]))), 0] = r"\midrule{}" + cells[0]
    cells.columns = [groups, headings] if table.groups else headings
    kinds = (
        r"p{0.65\linewidth}" if max(map(len, texts)) > 60 else "l" if column.text else "r"  # long text wraps
        for column, texts in zip(table.columns, zip(*table.rows, strict=True), strict=True)
    )
    tabular = cells.style.hide().to_latex(column_format="".join(kinds), hrules=True, multicol_align="c")
    notes = "".join(f"{latex_text(note)}\\par\n" for note in table.notes)
    return _FLOAT.substitute(
        title=latex_text(table.title), name=table.name, tabular=tabular.rstrip(), notes=notes
    )
