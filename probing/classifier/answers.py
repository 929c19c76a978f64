"""The rows that `predict` and `tag` give, and tagged text as JSON Lines, CoNLL columns and a web page."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any, TextIO

import numpy as np

from baselines.errors import UserError
from probing.classifier.tagging import Tagged
from probing.corpora.csv_output import BYTE_ORDER_MARK, csv_lines
from probing.corpora.formats.json_lines import json_line
from probing.corpora.phrases import PhraseFile, PhraseRow
from probing.corpora.types import LabelledSpan, parents_first
from probing.embedding.files import input_names

if TYPE_CHECKING:
    from pandas import DataFrame

_PAGE = """<!DOCTYPE html>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Tagged text</title>
<style>
body {{ max-width: 56em; margin: 2em auto; padding: 0 1em; font: 17px/2 system-ui, sans-serif; }}
header {{ padding-bottom: .8em; border-bottom: 1px solid #ccc; }}
h2 {{ margin: 1.4em 0 0; font-size: .75em; font-weight: normal; color: #666; overflow-wrap: anywhere; }}
p {{ margin: 0 0 .6em; white-space: pre-wrap; overflow-wrap: anywhere; }}
mark, header span {{ padding: .15em .3em; border-radius: .3em; color: inherit;
  background: hsl(var(--hue) 80% 86%);
  box-decoration-break: clone; -webkit-box-decoration-break: clone; print-color-adjust: exact; }}
header span {{ white-space: nowrap; }}
mark mark {{ padding: 0 .2em; box-shadow: 0 0 0 1px hsl(var(--hue) 40% 45%); }}
mark::after {{ content: attr(data-label); margin-inline-start: .5em; font-size: .65em; font-weight: 600; }}
</style>
<header>{legend}</header>
"""


@dataclass(frozen=True)
class Answering:
    """Which of the labels are given for a phrase, as `--min-probability` and `--top` say."""

    labels: Sequence[str]
    min_probability: float = 0.0
    top: int = 1

    def __post_init__(self) -> None:
        if not (0 <= self.min_probability <= 1 and self.top >= 1):
            raise UserError("min_probability must be from 0 to 1, and top at least 1")

    @property
    def columns(self) -> list[str]:
        """The names of an answer's cells."""
        return [*["rank"] * (self.top > 1), "prediction", "probability"]

    def best(self, chances: np.ndarray) -> list[tuple[str | None, float]]:
        """The likeliest labels with their probabilities, as they are written. An unsure label is None."""
        ranked = [(n, round(float(chances[n]), 4)) for n in np.argsort(-chances, kind="stable")[: self.top]]
        return [(self.labels[n] if chance >= self.min_probability else None, chance) for n, chance in ranked]

    def cells(self, chances: np.ndarray) -> list[tuple]:
        """`best`, under `columns`. Without any probabilities, there is one row of empty cells."""
        if not len(chances):
            return [(None,) * len(self.columns)]
        return [(rank, *answer)[self.top == 1 :] for rank, answer in enumerate(self.best(chances), 1)]

    def phrases(self, tagged: Tagged) -> dict[LabelledSpan, float]:
        """The phrases that are sure enough, each with its best label and that label's probability."""
        answers = ((start, end, *self.best(chances)[0]) for start, end, chances in tagged.tags)
        return {(start, end, label): chance for start, end, label, chance in answers if label is not None}


def column_names(header: Sequence[str], added: Sequence[str]) -> list[str]:
    """The input's columns and then the added ones. An input's name that is taken gets `input_` before it."""
    # These say where a passage is, and stand before the input's own columns of the same names.
    names = list(header)
    for n, name in enumerate(header):
        if name in ("file", "sheet", "row") and name in header[:n]:
            while names[n] in header:
                names[n] = f"input_{names[n]}"
    return [*input_names(names, added), *added]


def write_csv(out: TextIO, rows: Iterator[Sequence[object]], is_ascii: bool) -> None:
    """Write rows, the header first. Unless all of them are ASCII, Excel needs a byte-order mark."""
    out.write(BYTE_ORDER_MARK * (not is_ascii))
    out.writelines(csv_lines([row]) for row in rows)


def as_frame(
    rows: Sequence[Sequence[object]], sources: Sequence[str | None], data: Any, positions: Sequence[int]
) -> DataFrame:
    """Rows under their header. If `data` is a DataFrame, they get the values and index of its `positions`.

    Args:
        sources: what the first columns are called in `data`.
    """
    from pandas import DataFrame

    frame = DataFrame(rows[1:], columns=rows[0]).astype({"probability": float})
    if hasattr(data, "columns") and min(positions, default=0) >= 0:
        given = data.iloc[list(positions)]
        frame.index = given.index
        for name, source in zip(rows[0], sources, strict=False):
            if source in data.columns:
                frame[name] = given[source].array
    return frame


def predicted_rows(
    file: PhraseFile, answers: Iterable[tuple[PhraseRow, np.ndarray]], answering: Answering
) -> Iterator[Sequence[object]]:
    """The header, and each row with `phrase` (unless it has that), each answer, and any `problem`."""
    adds_phrase, adds_problem = "phrase" not in file.header, file.problem_count > 0
    yield column_names(
        file.header, [*["phrase"] * adds_phrase, *answering.columns, *["problem"] * adds_problem]
    )
    for row, chances in answers:
        for cells in answering.cells(chances):
            yield [*row.cells, *[row.phrase] * adds_phrase, *cells, *[row.problem] * adds_problem]


def tag_rows(
    header: Sequence[str], texts: Iterable[Tagged], answering: Answering, in_words: bool = False
) -> Iterator[Sequence[object]]:
    """The header, and then a row for each answer for each phrase.

    Args:
        in_words: whether the offsets count words, in a passage that was given as words.
    """
    yield column_names(header, ["start", "end", "phrase", *answering.columns])
    for passage, tags, sentences in texts:
        for start, end, chances in tags:
            span = passage.origin + start, passage.origin + end
            if in_words and passage.words:
                span = sentences[0][:, 0].searchsorted([start, end]).tolist()
            for cells in answering.cells(chances):
                yield *passage.cells, *span, passage.text[start:end], *cells


def json_lines(header: Sequence[str], texts: Iterable[Tagged], answering: Answering, _: int) -> Iterator[str]:
    """A record for each text. doccano reads its `label`, and Prodigy its `spans` and `meta`."""
    names = column_names(header, ())
    for tagged in (tagged for tagged in texts if tagged.sentences):
        text, phrases = tagged.passage.text, answering.phrases(tagged)
        spans = [
            {"start": start, "end": end, "label": label, "text": text[start:end], "score": chance}
            for (start, end, label), chance in phrases.items()
        ]
        meta = {name: cell for name, cell in zip(names, tagged.passage.cells, strict=True) if name != "text"}
        yield json_line({"text": text, "label": list(phrases), "spans": spans, "meta": meta}) + "\n"


def conll_lines(_: Sequence[str], texts: Iterable[Tagged], answering: Answering, depth: int) -> Iterator[str]:
    """A word and its BIO tag on each line, with a column for each level of nesting, the outermost last."""
    for tagged in texts:
        text, waiting = tagged.passage.text, sorted(answering.phrases(tagged), key=parents_first)[::-1]
        for offsets in tagged.sentences:
            inside: list[LabelledSpan] = []
            for start, end in offsets.tolist():
                inside = [span for span in inside if span[1] >= end]
                while waiting and waiting[-1][0] == start:
                    inside.append(waiting.pop())
                tags = [f"{'B' if first == start else 'I'}-{label}" for first, _, label in inside]
                yield "\t".join([text[start:end], *"O" * (depth - len(tags)), *tags[::-1]]) + "\n"
            yield "\n"


def html_lines(header: Sequence[str], texts: Iterable[Tagged], answering: Answering, _: int) -> Iterator[str]:
    """One page without scripts, on which the phrases are highlighted."""
    # Steps of the golden angle keep any number of hues apart.
    styles = {
        label: f'style="--hue:{(45 + n * 137.5) % 360:.0f}"' for n, label in enumerate(answering.labels)
    }
    yield _PAGE.format(legend=" ".join(f"<span {styles[name]}>{escape(name)}</span>" for name in styles))
    latest = ""
    for tagged in (tagged for tagged in texts if tagged.sentences):
        cells = zip(header, tagged.passage.cells, strict=True)
        heading = " · ".join(
            f"{name}: {cell[:100]}" for name, cell in cells if cell and name not in ("line", "text")
        )
        if heading != latest:
            yield f"<h2>{escape(latest := heading)}</h2>\n"
        edges = []
        for order, ((start, end, label), chance) in enumerate(answering.phrases(tagged).items()):
            opening = f'<mark {styles[label]} data-label="{escape(label)}" title="probability {chance:.2f}">'
            edges += [(start, order, opening), (end, -1, "</mark>")]
        text, done, parts = tagged.passage.text, 0, []
        for edge, _, markup in sorted(edges):
            parts += [escape(text[done:edge]), markup]
            done = edge
        yield f'<p dir="auto">{"".join(parts)}{escape(text[done:])}</p>\n'


# From the cells' names, the tagged texts, the answers wanted and the depth of nesting, to a file's lines.
TEXT_WRITERS: dict[str, Callable[[Sequence[str], Iterable[Tagged], Answering, int], Iterator[str]]] = {
    "jsonl": json_lines,
    "conll": conll_lines,
    "html": html_lines,
}
