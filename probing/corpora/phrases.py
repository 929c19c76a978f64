"""The phrases to label or embed, from a table, a list with a phrase a line, or any corpus with spans."""

from __future__ import annotations

import logging
import os
import pickle
import weakref
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, islice
from tempfile import SpooledTemporaryFile
from textwrap import shorten
from typing import Any, Generic, NamedTuple, TypeVar

from baselines.errors import UserError
from baselines.runtime.progress import progress
from probing.corpora.formats import FORMATS, check_options, documents_of, identify, open_files, read_documents
from probing.corpora.formats.annotations import (
    INSIDE_A_WORD,
    Annotated,
    best_readings,
    checked_mark,
    splits_word,
)
from probing.corpora.formats.phrase_tables import find_columns, label_reader, marked_row
from probing.corpora.formats.tables import InputTable, possible_tables, report_sheets
from probing.corpora.raw_text import place_spans, whole_phrase
from probing.corpora.sources import (
    STANDARD_INPUT,
    InputFile,
    ReadOptions,
    Source,
    as_paths,
    described,
    without_ends,
)
from probing.corpora.splits import Document
from probing.corpora.types import FaultLog, Malformed, NotACorpus, Sentence, Span, shown

_PROBLEMS_KEPT = 10
_BYTES_IN_MEMORY = 1 << 20
_SPAN_HEADER = ("text", "start", "end", "phrase", "label")

log = logging.getLogger(__name__)


class PhraseRow(NamedTuple):
    """One row of the input.

    Attributes:
        file: what messages call its file.
        line: where it starts, from 1, counting the header; 0 in a corpus, whose spans have no lines.
        cells: one for each column of the header.
        phrase: as it is written in its text.
        words: of its sentence; or of the phrase alone, if it has no context.
        span: the phrase's place in `words`.
        problem: why the row has no words and no span; "" if it has them.
        label: the right answer, if the input has one and that was asked for.
    """

    file: str
    line: int
    cells: tuple[str, ...]
    phrase: str = ""
    words: tuple[str, ...] = ()
    span: Span = (0, 0)
    problem: str = ""
    label: str = ""


Row = TypeVar("Row", bound=Any)  # a named tuple with `cells` and `problem`


class RowFile(Generic[Row]):
    """All the rows of an input, kept in a temporary file so that memory does not grow with their number.

    Since they are read before any is answered, a file that is damaged near its end leaves no partial output.

    Attributes:
        header: the columns of all its files and sheets. A list of phrases has `("phrase",)`.
        is_ascii: whether the header and every row are.
        first_problems: the first few of the `problem_count` rows that have a problem.
    """

    def __init__(self) -> None:
        self.header: tuple[str, ...] = ()
        self.row_count = self.problem_count = 0
        self.is_ascii = True
        self.first_problems: list[Row] = []
        self._positions: dict[tuple[str, int], int] = {}
        self._offsets: list[int] = []
        self._store = SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._store.close)

    def add(self, header: Sequence[str], rows: list[Row]) -> None:
        """Append a chunk of rows, whose cells follow `header`."""
        positions, seen = [], Counter[str]()
        for name in header:
            seen[name.lower()] += 1
            positions.append(self._positions.setdefault((name.lower(), seen[name.lower()]), len(self.header)))
            self.header += (name,) * (positions[-1] == len(self.header))
        problems = [row for row in rows if row.problem]
        self.first_problems += problems[: _PROBLEMS_KEPT - len(self.first_problems)]
        self.row_count += len(rows)
        self.problem_count += len(problems)
        self.is_ascii &= all(map(str.isascii, chain(header, *(row.cells for row in rows))))
        self._offsets.append(self._store.seek(0, os.SEEK_END))
        pickle.dump((positions, rows), self._store)

    def chunks(self) -> Iterator[list[Row]]:
        """The rows in order, with their cells under `header`."""
        columns = list(range(len(self.header)))
        for offset in self._offsets:
            self._store.seek(offset)
            positions, rows = pickle.load(self._store)
            if positions != columns:
                by_position = [dict(zip(positions, row.cells, strict=True)) for row in rows]
                rows = [
                    row._replace(cells=tuple(cells.get(column, "") for column in columns))
                    for row, cells in zip(rows, by_position, strict=True)
                ]
            yield rows


PhraseFile = RowFile[PhraseRow]


def read_phrases(
    source: Source, *, context: bool = True, labelled: bool = False, chunk_rows: int = 2_048, **reading: Any
) -> PhraseFile:
    """A row for each row of a table, each line of a list, or each labelled span of a corpus.

    Blank lines and a spreadsheet's empty rows are no rows.

    Args:
        context: whether the text around a phrase is wanted. If not, a phrase need not be found in it.
        labelled: read each row's label too. A row without one has the label "".
        chunk_rows: the most rows in a chunk.
        reading: fields of `ReadOptions`. With `skip_bad`, rows that have a problem are left out.
    """
    options = ReadOptions(**reading)
    faults, phrases = FaultLog(options.skip_bad), PhraseFile()
    with progress(label="reading", unit="row") as bar:
        for header, rows in _all_rows(source, options, faults, context, labelled, chunk_rows):
            while chunk := list(islice(rows, chunk_rows)):
                bar.update(len(chunk))
                for row in (row for row in chunk if row.problem and options.skip_bad):
                    faults.reject(Malformed(row.file, row.line, row.problem))
                phrases.add(header, [row for row in chunk if not (row.problem and options.skip_bad)])
    faults.warn()
    if not phrases.row_count:
        raise UserError(f"{described(source)} holds no phrases")
    return phrases


def _all_rows(
    source: Source, options: ReadOptions, faults: FaultLog, context: bool, labelled: bool, chunk_rows: int
) -> Iterator[tuple[tuple[str, ...], Iterator[PhraseRow]]]:
    """The header and the rows of each table, list or corpus in `source`."""
    files = open_files(source, options, faults, "phrases")
    # A corpus of several files is read as `fit` reads it, so the notes beside it are no lists of phrases.
    if len(files) > 1 and STANDARD_INPUT not in as_paths(source) and any(map(_is_corpus, files)):
        documents = read_documents(source, options, faults)
        log.info("%s: read as %s", described(source), FORMATS[documents[0].format].title)
        yield _SPAN_HEADER, _span_rows(documents, options)
        return
    for file in files:
        match = identify(file)
        if match.format == "text":
            _refuse_table(file)
        log.info("%s: read as %s", file.name, FORMATS[match.format].title)
        if match.format == "table":
            report_sheets(file, match.found)
            for table in match.found:
                rows = _table_rows(file, table, context, chunk_rows)
                yield table.header, _with_labels(rows, file, table) if labelled else rows
        elif match.format == "text":
            yield ("phrase",), _listed_rows(file)
        elif match.format == "strings":
            yield ("phrase",), (_alone(PhraseRow(file.name, n, (s,), s.strip())) for n, s in match.found)
        else:
            yield _SPAN_HEADER, _span_rows(documents_of([match]), options)


def _is_corpus(file: InputFile) -> bool:
    try:
        return identify(file).format not in ("table", "text", "strings")
    except NotACorpus:
        return False


def _table_rows(file: InputFile, table: InputTable, context: bool, chunk_rows: int) -> Iterator[PhraseRow]:
    columns, width = find_columns(table, file.options.headers, labelled=False), len(table.header)
    written = table.filled_rows()
    while chunk := list(islice(written, chunk_rows)):
        rows: list[PhraseRow] = []
        marked: dict[int, Annotated] = {}
        for line, cells in chunk:
            # What overflows stays in the last cell, so that nothing is lost.
            last = ",".join(cells[width - 1 :]) if table.overflows(cells) else cells[width - 1]
            phrase = cells[columns["phrase"]].strip() if "phrase" in columns else ""
            row = PhraseRow(table.name, line, (*cells[: width - 1], last), phrase)
            try:
                marked[len(rows)] = marked_row(file, table, columns, (line, cells))
            except UserError as error:
                row = row._replace(problem=str(error))
            rows.append(row)
        split_text = cache(_SplitText)
        all_readings = best_readings(list(marked.values()))
        for (index, annotated), readings in zip(marked.items(), all_readings, strict=True):
            try:
                text, (start, end, *_) = annotated.text, checked_mark(annotated, 0, readings)
                words, span = split_text(text).place(start, end)
            except UserError as error:
                rows[index] = rows[index]._replace(problem=str(error))
                continue
            if splits_word(text, start, end):
                file.faults.doubt(INSIDE_A_WORD, f"{table.name}, line {annotated.line}")
            rows[index] = rows[index]._replace(phrase=text[start:end], words=words, span=span)
        if not context and "phrase" in columns:
            for index, (_, cells) in enumerate(chunk):
                phrase, row = cells[columns["phrase"]].strip(), rows[index]
                if phrase and (row.problem or row.phrase != phrase) and not table.overflows(cells):
                    rows[index] = _alone(row._replace(phrase=phrase))
        yield from rows


def _with_labels(rows: Iterator[PhraseRow], file: InputFile, table: InputTable) -> Iterator[PhraseRow]:
    if (column := find_columns(table, file.options.headers, labelled=True).get("label")) is None:
        raise Malformed(
            table.name, table.line, "no column holds labels. Name one with --columns label=HEADER"
        )
    read_label = label_reader(file, table.header[column])
    for row in rows:
        with file.faults.at_line(table.name, row.line):
            yield row._replace(label=row.cells[column].strip() and read_label(row.cells[column]))


def _alone(row: PhraseRow) -> PhraseRow:
    """The row with its phrase as a sentence of its own."""
    try:
        words = whole_phrase(row.phrase).words
    except UserError as error:
        return row._replace(problem=str(error))
    return row._replace(words=words, span=(0, len(words)), problem="")


class _SplitText:
    """A text that is split into sentences and words once, however many spans are placed in it.

    Each span is placed as if it were the only one, so that no row's answer depends on another row.
    """

    def __init__(self, text: str) -> None:
        self._text, self._length = text, len(text.strip())
        self._sentences: list[Sentence] = []
        self._starts: list[int] = []

    def place(self, start: int, end: int) -> tuple[tuple[str, ...], Span]:
        """The words of the sentence around a span of characters, and the span in those words."""
        if end - start == self._length:
            words = whole_phrase(self._text).words
            return words, (0, len(words))
        if not self._sentences:
            self._sentences, position = place_spans(self._text, [])[0], 0
            for sentence in self._sentences:
                self._starts.append(position := self._text.index(sentence.text, position))
                position += len(sentence.text)
        first, last = (bisect_right(self._starts, edge) - 1 for edge in (start, end - 1))
        sentence, origin = self._sentences[first], self._starts[first]
        i, j = (bisect_left(sentence.offsets, (edge - origin,)) for edge in (start, end))
        if i < j and (sentence.offsets[i][0], sentence.offsets[j - 1][1]) == (start - origin, end - origin):
            return sentence.words, (i, j)
        # The span splits a word or joins sentences, so those that it touches are split again.
        around = self._text[origin : self._starts[last] + len(self._sentences[last].text)]
        sentences, [(home, span)] = place_spans(around, [(start - origin, end - origin)])
        return sentences[home].words, span


def _refuse_table(file: InputFile) -> None:
    """Refuse a table that passes for plain text only because none of its columns is known."""
    is_table = file.is_table or 2 * sum("\t" in line for line in file.filled) > len(file.filled)
    if file.filled and (file.options.columns or (is_table and not file.options.format)):
        # A title may stand above the header.
        headers = [[shown(name) for name in table.header if name] for table in possible_tables(file)[0]]
        header: list[str] = max(headers, key=len, default=["none"])
        found = shorten(", ".join(header), 300)
        cause = f"no header has the column phrase, or text, start and end. Found: {found}"
        advice = "Name yours with --columns, as in phrase=Term, or take each line whole with --format text"
        raise Malformed(file.name, 1, f"{cause}. {advice}")


def _listed_rows(file: InputFile) -> Iterator[PhraseRow]:
    for number, line in enumerate(without_ends(file.stream()), 1):
        if line.strip():
            yield _alone(PhraseRow(file.name, number, (line,), line.strip()))


def _span_rows(documents: Sequence[Document], options: ReadOptions) -> Iterator[PhraseRow]:
    """The spans that `fit` would learn from, each with its character offsets in its sentence."""
    if documents and not any(sentence.spans for document in documents for sentence in document.sentences):
        file, title = documents[0].file.name, FORMATS[documents[0].format].title
        raise UserError(f"{file} holds {title}, and marks no phrases. Give a table or a list of phrases")
    for document in documents:
        check_options(document.format, options)
        for sentence in document.sentences:
            text = sentence.quote()
            for span, label in sentence.labels(document.shortest_span).items():
                phrase, end = sentence.quote(span), len(sentence.quote((0, span[1])))
                cells = (text, str(end - len(phrase)), str(end), phrase, label)
                yield PhraseRow(document.file.name, 0, cells, phrase, sentence.words, span, label=label)
