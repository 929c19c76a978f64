"""The texts to tag: the rows of a table, the lines and paragraphs of a text file, or any corpus."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, groupby, islice, pairwise, starmap
from pathlib import Path
from typing import Any, NamedTuple

from baselines.errors import UserError
from baselines.runtime.progress import progress
from probing.corpora.formats import FORMATS, IdentifiedFile, identify, open_files, read_documents
from probing.corpora.formats.annotations import Annotated
from probing.corpora.formats.conll import BIO_LABEL
from probing.corpora.formats.json_lines import is_json, is_list_of, json_object, json_records, sampled_records
from probing.corpora.formats.phrase_tables import SYNONYMS
from probing.corpora.formats.tables import InputTable, cell_text, open_tables, report_sheets
from probing.corpora.phrases import RowFile
from probing.corpora.raw_text import SENTENCE_END, split_text
from probing.corpora.sources import InputFile, ReadOptions, Source, described
from probing.corpora.splits import Document
from probing.corpora.types import FaultLog, LabelledSpan, NotACorpus, Sentence, Span, check_word_count

_TEXT_HEADINGS = (*(heading for group in SYNONYMS["text"] for heading in group), "content", "body")
_TEXT_WANTED = "no header has the column text. Name yours, as in --columns text=Review, or give --format text"
# An export's lists under these keys grow with the text, and would be repeated for each phrase.
_ANNOTATIONS = ("label", "labels", "spans", "ents", "entities", "annotations", "tokens", "ner_tags")
_CHUNK_PASSAGES, _LONGEST_PARAGRAPH = 64, 200
# The widths at which editors and mail programs wrap lines.
_WRAPPED_WIDTHS = range(40, 133)

log = logging.getLogger(__name__)


class Passage(NamedTuple):
    """A text that is tagged by itself.

    Attributes:
        cells: what the output says of it: where it is, and the other columns of its row.
        words: if the input has them. The text is then these words, with a space between each two.
        gold: its labelled spans of characters, if the input has them.
        origin: where it starts in its file, if that is plain text.
        is_wrapped: whether its line ends are only those of a page's margin.
    """

    text: str
    cells: tuple[str, ...] = ()
    words: tuple[str, ...] = ()
    gold: tuple[LabelledSpan, ...] = ()
    origin: int = 0
    is_wrapped: bool = False
    problem: str = ""

    @classmethod
    def of_words(cls, words: Sequence[str]) -> Passage:
        """A sentence that is split into words already."""
        check_word_count(words)
        return cls(" ".join(words), words=tuple(words))

    @classmethod
    def of_sentence(cls, sentence: Sentence, shortest: int) -> Passage:
        """A corpus's sentence, with its phrases of `shortest` words or more."""
        passage = cls(sentence.text) if sentence.offsets else cls.of_words(sentence.words)
        offsets = sentence.offsets or _spaced(sentence.words)
        labels = sentence.labels(shortest).items()
        return passage._replace(gold=tuple((offsets[i][0], offsets[j - 1][1], tag) for (i, j), tag in labels))

    def sentences(self, fine: bool) -> Iterator[tuple[tuple[str, ...], list[Span]]]:
        """Each sentence's words and their offsets in `text`. `fine` is as for `split_text`."""
        if self.words:
            return iter([(self.words, _spaced(self.words))])
        return split_text(re.sub("[\r\n]", " ", self.text) if self.is_wrapped else self.text, fine)


Headed = tuple[tuple[str, ...], Passage]  # a passage, after the names of its cells


def read_passages(
    source: Source, *, labelled: bool = False, output: Path | None = None, **reading: Any
) -> RowFile[Passage]:
    """All the passages of an input. Plain text, tables and JSON Lines are never held whole.

    Args:
        labelled: read the input as `fit` does, with its phrases.
        output: where the answers will go. A folder may hold an earlier run's there, which are not tagged.
        reading: fields of `ReadOptions`.
    """
    options = ReadOptions(**reading)
    faults = FaultLog(options.skip_bad)
    found = _labelled(source, options, faults) if labelled else _unlabelled(source, options, faults, output)
    passages = _spooled(found)
    faults.warn()
    # A slice of a DataFrame may well have only missing texts.
    texts = (passage.text.strip() for chunk in passages.chunks() for passage in chunk)
    if not (passages.row_count if hasattr(source, "columns") else any(texts)):
        raise UserError(f"{described(source)} holds no text")
    return passages


def given_passages(texts: Iterable[str | Iterable[str]]) -> RowFile[Passage]:
    """Strings or lists of words, each with its position as `row`."""

    def passage(row: int, text: Any) -> Headed:
        if isinstance(text, str):
            return ("row",), Passage(text, (str(row),))
        if not isinstance(text, Iterable) or not is_list_of(words := list(text), str):
            raise UserError(f"text {row}: {text!r} is neither a string nor a list of words")
        return ("row",), Passage.of_words(words)._replace(cells=(str(row),))

    file = _spooled(starmap(passage, enumerate(texts)))
    file.header = ("row",)
    return file


def _spooled(passages: Iterable[Headed]) -> RowFile[Passage]:
    """The passages in a temporary file, under the names of all their cells."""
    file = RowFile[Passage]()
    for header, run in groupby(progress(passages, label="reading", unit="text"), lambda pair: pair[0]):
        while chunk := [passage for _, passage in islice(run, _CHUNK_PASSAGES)]:
            file.add(header, chunk)
            file.is_ascii &= all(passage.text.isascii() for passage in chunk)
    return file


def _unlabelled(
    source: Source, options: ReadOptions, faults: FaultLog, output: Path | None
) -> Iterator[Headed]:
    files = open_files(source, options, faults, "sentences", prose=True)
    several = len(files) > 1 or not files[0].source.named
    if output:
        files = [file for file in files if Path(file.name).resolve() != output.expanduser().resolve()]
    while files:
        file = files.pop(0)
        try:
            for header, passage in _in_file(file):
                if several and header[0] != "file":
                    header, passage = ("file", *header), passage._replace(cells=(file.name, *passage.cells))
                yield header, passage
        except NotACorpus as error:
            if file.source.named:
                raise
            faults.doubt("a file is left out", str(error))


def _in_file(file: InputFile) -> Iterator[Headed]:
    # As for phrases, a table's header is then looked for only after the formats of corpora.
    named, file.wanted = file.options.format, "phrases"
    records = (record for _, record in sampled_records(file) if isinstance(record, dict))
    if named != "text" and any(_text_key(record, file) or _word_key(record) for record in records):
        return _json_rows(file)
    is_table = named in ("table", "sentences") if named else file.is_table

    def has_text(table: InputTable) -> bool:
        # "Well, text" may be prose, so without a table's suffix a header has no space after its commas.
        is_plain = table.line == 1 and ", " not in "".join(file.head[:1]) and len(table.header) > 1
        is_plain &= not any(map(BIO_LABEL.fullmatch, table.header))
        return bool(_text_key(table.header, file)) and (is_table or is_plain and not named)

    if tables := not is_json(file) and open_tables(file, has_text):
        return _table_rows(file, tables)
    if named == "text" or not (is_table or file.opening):
        return _paragraphs(file)
    if not (file.is_binary or file.filled):
        raise NotACorpus(f"{file.name} is empty")
    try:
        match = identify(file)
    except NotACorpus:
        if not is_table:
            raise
    else:
        if match.format not in ("text", "table", "similarity"):
            log.info("%s: read as %s", file.name, FORMATS[match.format].title)
            return _numbered(_in_corpus(match))
    if is_table or is_json(file) or all("\t" in line for line in file.filled[:20]) and len(file.filled) > 1:
        raise NotACorpus(f"{file.name}, line 1: {_TEXT_WANTED}")
    return _paragraphs(file)


def _text_key(keys: Iterable[str], file: InputFile) -> str | None:
    """The heading or key of the text: the one that `--columns` names, or else the most usual."""
    found = {key.strip().lower(): key for key in keys}
    wanted = [file.options.headers["text"]] if "text" in file.options.headers else _TEXT_HEADINGS
    return next((found[name] for name in wanted if name in found), None)


def _word_key(record: Mapping[str, Any]) -> str | None:
    return next((key for key in ("words", "tokens") if is_list_of(record.get(key), str)), None)


def _json_rows(file: InputFile) -> Iterator[Headed]:
    for row, (line, record) in enumerate(json_records(file)):
        with file.at_line(line):
            if key := _text_key(json_object(record), file):
                if isinstance(record[key], (list, dict)):
                    raise UserError(f"{key} is no string. Name the text's key with --columns text=KEY")
                others = {
                    name: cell_text(value)
                    for name, value in record.items()
                    if name != key and not (name in _ANNOTATIONS and isinstance(value, list))
                }
                yield ("row", *others), Passage(cell_text(record[key]), (str(row), *others.values()))
            elif key := _word_key(record):
                yield from _numbered([Passage.of_words(record[key])], row)
            else:
                raise UserError('the record has no "text". Name its key with --columns text=KEY')


def _table_rows(file: InputFile, tables: Sequence[InputTable]) -> Iterator[Headed]:
    report_sheets(file, tables)
    for table in tables:
        column = table.header.index(str(_text_key(table.header, file)))
        table.log_columns({"text": column}, with_unused=False)
        sheet = [table.sheet] * (len(tables) > 1)
        header = (*["sheet"] * len(sheet), "row", *table.header[:column], *table.header[column + 1 :])
        # Empty rows count, as they do for pandas. A workbook's show only as gaps between its lines.
        for count, (line, cells) in enumerate(table.filled_rows(keep_empty=True)):
            row = line - table.line - 1 if table.sheet else count
            with file.faults.at_line(table.name, line):
                table.check_width(cells)
                others = (*cells[:column], *cells[column + 1 : len(table.header)])
                yield header, Passage(cells[column], (*sheet, str(row), *others))


def _paragraphs(file: InputFile) -> Iterator[Headed]:
    """Each line that is not blank, except that a paragraph which was wrapped at a margin stays whole."""
    origin, number = 0, 1
    for is_blank, run in groupby(file.stream(), lambda line: not line.strip()):
        while lines := list(islice(run, _LONGEST_PARAGRAPH)):
            is_wrapped = not is_blank and _is_wrapped(lines)
            for text in ["".join(lines)] if is_wrapped else lines:
                if not is_blank:
                    cells = (file.name, str(number))
                    passage = Passage(text.rstrip("\r\n"), cells, origin=origin, is_wrapped=is_wrapped)
                    yield ("file", "line"), passage
                origin += len(text)
                number += len(lines) if is_wrapped else 1


def _is_wrapped(lines: Sequence[str]) -> bool:
    """Whether nearly all lines are too full for the next word, and most end inside a sentence."""
    lines = [line.rstrip() for line in lines]
    # Headlines, titles and the lines of a log may be of one length too, but each starts anew.
    is_list = all(line[0].isupper() or line[0].isdigit() or line[0] in "[-*•" for line in lines)
    if is_list and not SENTENCE_END.search(lines[-1]):
        return False
    width, breaks = max(map(len, lines)), len(lines) - 1
    full = sum(len(line) + 1 + len(following.split()[0]) > 0.9 * width for line, following in pairwise(lines))
    finished = sum(bool(SENTENCE_END.search(line)) for line in lines[:-1])
    return width in _WRAPPED_WIDTHS and full >= 0.9 * breaks and 2 * finished < breaks


def _in_corpus(match: IdentifiedFile) -> Iterator[Passage]:
    if match.format == "strings":
        yield from (Passage(text) for _, text in match.found)
        return
    for item in match.read():
        if isinstance(item, Annotated):
            yield Passage(item.text)
        elif isinstance(item, Document):
            yield from (Passage.of_sentence(sentence, 1) for sentence in item.sentences)


def _labelled(source: Source, options: ReadOptions, faults: FaultLog) -> Iterator[Headed]:
    documents = read_documents(source, options, faults)
    if not any(sentence.spans for document in documents for sentence in document.sentences):
        raise UserError(f"{described(source)} marks no phrases, so there is nothing to score against")
    return _numbered(
        Passage.of_sentence(sentence, document.shortest_span)
        for document in documents
        for sentence in document.sentences
    )


def _numbered(passages: Iterable[Passage], first: int = 0) -> Iterator[Headed]:
    """The passages of a corpus. The output repeats their text, since the file may not show it as it is."""
    for row, passage in enumerate(passages, first):
        yield ("row", "text"), passage._replace(cells=(str(row), passage.text))


def _spaced(words: Sequence[str]) -> list[Span]:
    ends = accumulate(len(word) + 1 for word in words)
    return [(end - 1 - len(word), end - 1) for word, end in zip(words, ends, strict=True)]
