"""Tables of labelled phrases, and of pairs of phrases with a similarity."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from unicodedata import normalize

from baselines.errors import UserError
from probing.corpora.annotations import Annotated, gather, label_of
from probing.corpora.faults import Tally, shown
from probing.corpora.options import ReadOptions
from probing.corpora.phrase_columns import BIRD, check_header, find_columns, has_phrases, locate, row_of
from probing.corpora.raw_text import whole_phrase
from probing.corpora.tables import Table
from probing.corpora.types import SPLIT_WORDS, Part, Sentence

COLUMNS_WANTED = (
    "no header has the columns phrase and label; text, start, end and label; or phrase1, phrase2 and score. "
    "Name yours with --columns, as in text=Sentence,phrase=Term,label=Type"
)


def is_labelled(header: Sequence[str], options: ReadOptions) -> bool:
    """Whether a header has all the columns of some kind of table."""
    columns = find_columns(header, options.headers)
    return (has_phrases(columns) and "label" in columns) or BIRD.keys() <= columns.keys()


def table_parts(
    table: Table, file: str, options: ReadOptions, tally: Tally, names: Sequence[str] = ()
) -> list[Part]:
    """A part for each distinct text or first phrase.

    Args:
        names: what the file's metadata calls each numbered label.
    """
    check_header(table.header, options.headers, file, table.line)
    columns = find_columns(table.header, options.headers)
    if not (has_phrases(columns) and "label" in columns):
        return _similarities(table, columns, file, tally)
    named = {str(number): name for number, name in enumerate(options.tag_names or names)}
    texts = []
    for line, cells in table.filled_rows():
        with tally.at_line(file, line):
            row = row_of(cells, columns, len(table.header))
            text, (start, end) = locate(row)
            label = label_of(row["label"])
            texts.append(Annotated(line, text, ((start, end, named.get(label, label)),), *_sides(row)))
    return gather(texts, file, tally)


def _sides(row: Mapping[str, str]) -> tuple[str, str]:
    """The user's split and group."""
    split = row.get("split", "").strip()
    if "split" in row and split.lower() not in SPLIT_WORDS:
        raise UserError(f"the split is {shown(split)}, not train, dev or test")
    return SPLIT_WORDS.get(split.lower(), ""), row.get("group", "").strip()


def _similarities(table: Table, columns: Mapping[str, int], file: str, tally: Tally) -> list[Part]:
    # BiRD's terms are tokenized already.
    phrase = _split_at_spaces if table.header[columns["score"]].lower() == BIRD["score"] else whole_phrase
    found: dict[tuple[Sentence, str, str], list[tuple[tuple[str, ...], float]]] = {}
    for line, cells in table.filled_rows():
        with tally.at_line(file, line):
            row = row_of(cells, columns, len(table.header))
            second = (phrase(row["phrase2"]).words, _score(row["score"]))
            found.setdefault((phrase(row["phrase1"]), *_sides(row)), []).append(second)
    return [
        Part([replace(first, related=tuple(related))], split, group)
        for (first, split, group), related in found.items()
    ]


def _split_at_spaces(phrase: str) -> Sentence:
    if not (words := tuple(phrase.split())):
        raise UserError("the phrase is empty")
    return Sentence(words, ("",) * len(words), ())


def _score(cell: str) -> float:
    if re.fullmatch(r"\s*-?[1-9]\d{0,2},\d{3}\s*", cell):
        raise UserError(
            f"the comma in the score {shown(cell)} is ambiguous. Write a decimal point, or no comma"
        )
    try:
        score = float(normalize("NFKC", cell).replace(",", ".").replace("−", "-"))
    except ValueError:
        score = math.nan
    if not math.isfinite(score):
        raise UserError(f"the score is {shown(cell)}, not a number")
    return score
