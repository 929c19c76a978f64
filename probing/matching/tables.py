"""Tables of names in, and tables of matches out: what `match`, `nearest` and `match_phrases` share."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TextIO, TypeAlias

import numpy as np
import pandas as pd

from baselines.errors import UserError
from probing.corpora.csv_output import csv_text
from probing.corpora.formats.phrase_tables import find_columns
from probing.corpora.formats.tables import ROWS_SAMPLED, InputTable
from probing.corpora.names import Columns, Names, cell_texts, divided_columns, exact_key
from probing.corpora.types import Malformed
from probing.embedding.files import input_names
from probing.embedding.text import PathLike, TextEncoder, load_encoder
from probing.matching.duplicates import THRESHOLD, group_names, pair_probabilities
from probing.matching.scoring import Matches, best_matches
from probing.matching.search import CachedVectors, Dictionary, Encode

NameSource: TypeAlias = pd.DataFrame | Iterable[str] | PathLike


def read_names(source: NameSource, columns: Columns = None, **reading: Any) -> Names:
    """The names of a file, a DataFrame or a list. `reading` has the other fields of `ReadOptions`."""
    if isinstance(source, str | os.PathLike):
        return Names.read(source, columns, **reading)
    named, headers = divided_columns(columns)
    if isinstance(source, pd.DataFrame):
        table, phrases = source, cell_texts(source.iloc[:, _phrase_column(source, headers)])
    else:
        cells = source if isinstance(source, pd.Series) else pd.Series(list(source), dtype=object)
        if isinstance(source, Mapping) or any(map(pd.api.types.is_list_like, cells)):
            raise UserError("give the names as a list of strings, a DataFrame or the path of a file")
        table, phrases = cells.to_frame("phrase" if cells.name is None else cells.name), cell_texts(cells)
    return Names(table, phrases, ["" if phrase else "the phrase is empty" for phrase in phrases], named)


def _phrase_column(frame: pd.DataFrame, named: Mapping[str, str]) -> int:
    """The column that would be taken for the phrases if the frame were a file."""
    if frame.shape[1] == 1 and not named:
        return 0
    sample = zip(*(cell_texts(column) for _, column in frame.head(ROWS_SAMPLED).items()), strict=True)
    header, rows = tuple(map(str, frame.columns)), list(enumerate(map(list, sample), 2))
    with suppress(LookupError, Malformed):
        table = InputTable("the DataFrame", header, 1, lambda _: iter(rows))
        return find_columns(table, named, labelled=False)["phrase"]
    raise UserError(
        f"which of the columns {', '.join(header)} has the names? Give columns or among_columns, "
        "as in 'phrase=Vendor'"
    )


def search(names: Sequence[str], among: Names, encode: Encode, top: int, by_cosine: bool = False) -> Matches:
    """`best_matches` for names that may repeat, as rows of `among.table`. An empty name has the row -1."""
    distinct: dict[tuple[str, Hashable], int] = {}
    all_cells = zip(*(cell_texts(column) for _, column in among.table.items()), strict=True)
    for row, (phrase, id, cells) in enumerate(zip(among.phrases, among.ids, all_cells, strict=True)):
        if phrase:
            # Without an id, only identical rows are one entry.
            distinct.setdefault((phrase, id or cells), row)
    if not distinct:
        raise UserError("the dictionary holds no names")
    dictionary = Dictionary([phrase for phrase, _ in distinct], encode, [entry for _, entry in distinct])
    shape = len(names), min(top, dictionary.entry_count)
    matches = Matches(np.full(shape, -1), np.full(shape, np.nan), np.full(shape, np.nan))
    places, wanted = pd.factorize(np.array([name or None for name in names], object))
    if len(wanted):
        rows, chances, cosines = best_matches(dictionary, wanted.tolist(), top, by_cosine)
        found = np.array([*distinct.values()])[rows], chances.round(4), cosines.astype(float).round(4)
        for whole, part in zip(matches, found, strict=True):
            whole[places >= 0] = part[places[places >= 0]]
    return matches


def match_table(
    names: Names, among: Names, matches: Matches, min_probability: float, top: int
) -> pd.DataFrame:
    """Each name's row with each of its matches. A row without a name stands once."""
    rows, ranks = np.nonzero((matches.rows >= 0) | (np.arange(matches.rows.shape[1]) == 0))
    chances = matches.probability[rows, ranks]
    answers = _entry_cells(among, np.where(chances >= min_probability, matches.rows[rows, ranks], -1))
    if top > 1:
        answers.insert(0, "rank", ranks + 1)
    return _beside(names, rows, answers.assign(probability=chances))


def nearest_table(among: Names, matches: Matches) -> pd.DataFrame:
    """The dictionary's rows that match a single name, then `phrase` if they lack it, and their scores."""
    [rows], [chances], [cosines] = matches
    added = {} if "phrase" in among.table else {"phrase": [among.phrases[row] for row in rows]}
    return _beside(among, rows, pd.DataFrame({**added, "cosine": cosines, "probability": chances}))


class Duplicates:
    """The near-duplicates among the rows of a table. Names with one `exact_key` always share a group."""

    def __init__(self, names: Names, encode: Encode) -> None:
        self._names = names
        keys = np.array([exact_key(phrase) or None for phrase in names.phrases], object)
        self._places = pd.factorize(keys)[0]
        places, first_rows = np.unique(self._places, return_index=True)
        if not (distinct := [names.phrases[row] for row in first_rows[places >= 0]]):
            raise UserError("the list holds no names")
        self._links = pair_probabilities(distinct, encode)

    def groups(self, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        """Each row's group, from 1 in order of appearance, and its probability of being a duplicate."""
        groups, chances = group_names(self._links, threshold)
        has_name, rows = self._places >= 0, np.arange(len(self._places))
        chances[np.bincount(self._places[has_name]) > 1] = 1
        numbers = pd.factorize(np.where(has_name, groups[self._places], -1 - rows))[0] + 1
        return numbers, np.where(has_name, chances[self._places].round(4), np.nan)

    def table(self, threshold: float) -> pd.DataFrame:
        """Each row with its `group`. Unless it is alone there, also the group's commonest spelling."""
        groups, chances = self.groups(threshold)
        spellings = list(zip(groups.tolist(), self._names.phrases, strict=True))
        counts, leaders = Counter(spellings), dict[int, int]()
        for row in sorted(range(len(groups)), key=lambda row: -counts[spellings[row]]):
            leaders.setdefault(groups[row], row)
        is_alone = np.bincount(groups)[groups] == 1
        answers = _entry_cells(self._names, np.where(is_alone, -1, [leaders[group] for group in groups]))
        answers.insert(0, "group", groups)
        return _beside(self._names, np.arange(len(groups)), answers.assign(probability=chances))


def _entry_cells(among: Names, rows: np.ndarray) -> pd.DataFrame:
    """Those rows as `match_*`. Row -1 is empty, and must not turn a column of integers into floats."""
    table = among.table.reset_index(drop=True).add_prefix("match_")
    if (rows < 0).any():
        table = table.astype({name: object for name, kind in table.dtypes.items() if kind.kind in "iub"})
    return table.reindex(rows).reset_index(drop=True)


def _beside(names: Names, rows: np.ndarray, answers: pd.DataFrame) -> pd.DataFrame:
    """Those rows of `names` with their index, then `answers`, and last a `problem` if any row has one."""
    if any(problems := [names.problems[row] for row in rows]):
        answers = answers.assign(problem=problems)
    given = names.table.iloc[rows]
    table = pd.concat([given.reset_index(drop=True), answers], axis=1).set_axis(given.index)
    return table.set_axis([*input_names(list(given.columns), list(answers.columns)), *answers], axis=1)


def write_table(out: TextIO, table: pd.DataFrame) -> None:
    """Write it as CSV, without its index."""
    cells = table.astype(object).where(table.notna(), None)
    out.write(csv_text(list(table.columns), cells.itertuples(index=False, name=None)))


def match_phrases(
    phrases: NameSource,
    among: NameSource | None = None,
    *,
    top: int = 1,
    min_probability: float = 0.0,
    columns: Columns = None,
    among_columns: Columns = None,
    encoder: str | TextEncoder | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Match names to the entries of a dictionary, or without `among` group the duplicates among them.

    Args:
        phrases, among: each a list of strings, a Series, a DataFrame, or the path of a file. A named index
            of `among` counts as one of its columns.
        top, min_probability, columns, among_columns: as the flags of `phrase-probe match`.
        encoder, settings: as for `load_encoder`; or an encoder that it returned, to load it only once.

    Returns:
        What the command writes, with the index of `phrases`: its columns, the entry's as `match_*`, and
        `probability`. With `top` above 1 there is also `rank`, and without `among` there is `group`.

    >>> found = match_phrases(["OSLO", "Bergn"], among=["Bergen", "Oslo", "Bodø"], encoder="span-length")
    >>> found.match_phrase.tolist()
    ['Oslo', 'Bergen']
    """
    if top < 1 or not 0 <= min_probability <= 1:
        raise UserError("top must be 1 or more, and min_probability from 0 to 1")
    if among is None and (top > 1 or among_columns):
        raise UserError("top and among_columns need a dictionary: give among")
    if not isinstance(encoder, TextEncoder):
        encoder = load_encoder(encoder, **settings)
    elif unused := settings.keys() - {"cache_dir"}:
        raise UserError(f"{min(unused)} has no effect on an encoder that is already loaded")
    names, encode = read_names(phrases, columns), CachedVectors(encoder, settings.get("cache_dir"))
    if among is None:
        return Duplicates(names, encode).table(min_probability or THRESHOLD)
    entries = read_names(among, among_columns)
    levels = [name for name in entries.table.index.names if name is not None and name not in entries.table]
    entries = replace(entries, table=entries.table.reset_index(levels))
    return match_table(names, entries, search(names.phrases, entries, encode, top), min_probability, top)
