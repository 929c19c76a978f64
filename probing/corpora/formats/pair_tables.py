"""Tables with two phrases in a row: pairs with a similarity, and names with their right entries."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, dropwhile
from typing import NamedTuple
from unicodedata import normalize

from baselines.encoder import text_of
from baselines.errors import UserError
from probing.corpora.formats.json_lines import is_json
from probing.corpora.formats.tables import (
    InputTable,
    NumberedRow,
    open_tables,
    possible_tables,
    report_sheets,
    text_rows,
)
from probing.corpora.raw_text import whole_phrase
from probing.corpora.sources import InputFile
from probing.corpora.splits import Document, split_in_cell
from probing.corpora.types import Malformed, Sentence, Words, shown

MATCHING_COLUMNS = (
    "no header has the columns phrase and entry. Name yours, as in --columns phrase=Vendor,entry=Company"
)

_SIDE = "(?:phrase|term|word|w|text|sentence|sent|s|concept|item|entity)"
# The headers of each column, the surest first, with only their letters and digits.
_SIMILARITY_HEADERS = {
    "phrase1": ("phrase1", f"{_SIDE}[1a]|anchor"),
    "phrase2": ("phrase2", f"{_SIDE}[2b]|target"),
    "score": (
        "score",
        "relatednessscore|simlex999|humanmean",
        "(?:gold|human|mean|average|avg)?(?:similarity|relatedness|sim|rating|score)(?:score)?",
        "mean|average|avg|gold|human",
    ),
    "split": ("split",),
    "group": ("group",),
}
_MATCHING_HEADERS = {
    "phrase": ("phrase|titler", "mention|query|variant|alias|(raw|messy|input)name", "name|term|title|text"),
    "entry": (
        "entry|titlel",
        "(right|correct|gold|true|canonical)(entry|name|match|id)|canonical|answer|match",
    ),
    "split": ("split",),
    "group": ("group",),
}
# In a file that is known to be for matching, vaguer headers mean an entry too.
ANSWER_HEADERS = (
    *_MATCHING_HEADERS["entry"],
    "target|gold|label",
    "(entry|entity|concept|match)(id|uri)|cui",
)
_VERDICT = re.compile("score|similarity|label|(is[_ ]?)?(match|duplicate)", re.I)
_NEEDED = ("phrase1", "phrase2", "score")
_NUMBER = re.compile(r"[-−]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?")


class PairTable(NamedTuple):
    """A table, and the column of each of our names in it."""

    table: InputTable
    columns: Mapping[str, int]

    def rows(self) -> Iterator[NumberedRow]:
        """The rows that hold data. The log says how the columns were taken."""
        table, header = self.table, [name.lower() for name in self.table.header]
        if twice := [header[index] for index in self.columns.values() if header.count(header[index]) > 1]:
            raise Malformed(table.name, table.line, f"two columns are called {shown(twice[0])}")
        table.log_columns(self.columns, with_unused="entry" in self.columns)
        return (row for row in table.filled_rows() if any(row[1]) and not table.is_header(row[1]))

    def fields(self, cells: Sequence[str]) -> dict[str, str]:
        """A row's cells under our names."""
        if self.table.line:
            self.table.check_width(cells)
        return {name: cells[index].strip() for name, index in self.columns.items()}


def columns_under(
    header: Sequence[str], known: Mapping[str, Sequence[str]], named: Mapping[str, str]
) -> dict[str, int]:
    """The position of each `known` column: under the header `named` for it, or else by its patterns."""
    plain = [re.sub(r"[\W_]", "", cell.lower()) for cell in header]
    free = [index for index, cell in enumerate(header) if cell.lower() not in named.values()]
    columns = {}
    for name, patterns in known.items():
        if name in named:
            found = [index for index, cell in enumerate(header) if cell.lower() == named[name]]
        else:
            matches = ([i for i in free if re.fullmatch(p, plain[i])] for p in patterns)
            found = next(filter(None, matches), [])
        # Two different headers that fit equally are the user's to choose from.
        if len({plain[index] for index in found}) == 1:
            columns[name] = found[0]
    return columns


def _headed_tables(
    file: InputFile, known: Mapping[str, Sequence[str]], named: Mapping[str, str], needed: Sequence[str]
) -> list[PairTable]:
    """The tables that have a column of its own for each of the `needed` names."""

    def columns(table: InputTable) -> dict[str, int]:
        found = columns_under(table.header, known, named)
        return found if len({found[name] for name in needed if name in found}) == len(needed) else {}

    return [PairTable(table, columns(table)) for table in open_tables(file, columns)]


def find_pairs(file: InputFile) -> list[PairTable]:
    """The tables whose header names two phrases and a score; or else rows of just those, with no header."""
    if tables := _headed_tables(file, _SIMILARITY_HEADERS, file.options.headers, _NEEDED):
        return tables
    if file.wanted == "phrases" or file.opening.startswith("(") or is_json(file):
        return []
    found = (_without_header(tables[0], file) for tables in possible_tables(file) if tables)
    return list(filter(None, found))


def read_pairs(file: InputFile, tables: list[PairTable]) -> list[Document]:
    """A document for each distinct first phrase, with its second phrases and their scores."""
    report_sheets(file, [table for table, _ in tables])
    firsts: dict[tuple[str, str, str], Sentence] = {}
    related = defaultdict(list)
    for pairs in tables:
        # BiRD's terms are tokenized already.
        is_bird = pairs.table.header[pairs.columns["score"]].lower() == "relatedness score"
        phrase = _split_at_spaces if is_bird else whole_phrase
        for line, cells in pairs.rows():
            if _is_note(cells):
                continue
            with file.faults.at_line(pairs.table.name, line):
                row = pairs.fields(cells)
                first, second = phrase(row["phrase1"]), (phrase(row["phrase2"]).words, _score(row["score"]))
                split = split_in_cell(row["split"]) if "split" in row else ""
                firsts.setdefault(key := (text_of(first.words), split, row.get("group", "")), first)
                related[key].append(second)
    return [
        Document(file.source, [replace(firsts[key], related=tuple(related[key]))], *key[1:]) for key in firsts
    ]


def _without_header(first: InputTable, file: InputFile) -> PairTable | None:
    """The rows from the first line on, less any title, if they hold two phrases and a score."""
    lines = [line for line in file.head if line.strip() and not line.startswith(("#", "```"))]
    separator = next((s for s in "\t;," if 2 * sum(line.count(s) > 1 for line in lines) > len(lines)), " ")
    if separator == " " and file.wanted != "spans" and not file.is_binary:
        return None

    def read(is_sample: bool) -> Iterator[NumberedRow]:
        rows: Iterator[NumberedRow] = chain([(first.line, list(first.header))], first.read(is_sample))
        if not file.is_binary:
            rows = text_rows(file, separator, 0, is_sample)
        rows = (row for row in rows if not _is_note(row[1]))
        return dropwhile(lambda row: sum(bool(cell.strip()) for cell in row[1]) < 2, rows)

    top = next(iter(InputTable(first.name, (), 0, read).sample), [])
    # A header that we do not know may say anything.
    if not any(_NUMBER.fullmatch(cell.strip()) for cell in top):
        return None
    width = len(top)
    table = InputTable(first.name, tuple(f"column {n + 1}" for n in range(width)), 0, read, first.sheet)
    values = [[cells[column].strip() for cells in table.sample] for column in range(width)]

    def mostly(column: int, test: Callable[[str], object]) -> bool:
        return sum(map(bool, map(test, values[column]))) > 0.6 * len(table.sample)

    numbers = [column for column in range(width) if mostly(column, _NUMBER.fullmatch)]
    texts = [column for column in range(width) if column not in numbers and mostly(column, bool)]
    # Classes repeat. SimVerb-3500 and STS have columns of them, and a table of phrases has its labels.
    classes = [column for column in texts if 4 * len(set(values[column])) <= len(table.sample)]
    if len(texts) > 2:
        texts = [column for column in texts if column not in classes and not mostly(column, str.isupper)]
    decimals = [column for column in numbers if any(re.search(r"[.,]\d", value) for value in values[column])]
    scores = decimals or [column for column in numbers if texts and column > texts[-1]]
    if len(texts) != 2 or len(scores) != 1:
        return None
    # Whole numbers may be classes too, or tags if the rows come in sentences.
    are_labels = not decimals and (len(set(values[scores[0]])) < 3 or "\n\n" in file.opening.strip())
    if (are_labels or texts[1] in classes) and not file.options.format:
        return None
    return PairTable(table, dict(zip(_NEEDED, (*texts, *scores), strict=True)))


def _is_note(row: Sequence[str]) -> bool:
    """Whether a row is a comment, as a pair that starts with a hashtag is not."""
    first = "".join(row[:1])
    return first.startswith("#") and (first[1:2] in " #" or not any(map(_NUMBER.fullmatch, row)))


def _split_at_spaces(phrase: str) -> Sentence:
    if not (words := tuple(phrase.split())):
        raise UserError("the phrase is empty")
    return Sentence.untagged(words)


def _score(cell: str) -> float:
    if re.fullmatch(r"\s*-?[1-9]\d{0,2},\d{3}\s*", cell):
        raise UserError(f"the comma in the score {shown(cell)} is ambiguous. Write a point, or no comma")
    try:
        score = float(normalize("NFKC", cell).replace(",", ".").replace("−", "-"))
    except ValueError:
        score = math.nan
    if not math.isfinite(score):
        raise UserError(f"the score is {shown(cell)}, not a number")
    return score


def find_names(file: InputFile) -> list[PairTable]:
    """The tables whose header has a column of names and a column of their entries."""
    known = _MATCHING_HEADERS | ({"entry": ANSWER_HEADERS} if file.options.format else {})
    named = {"phrase" if name == "name" else name: header for name, header in file.options.headers.items()}
    if file.wanted != "spans" or named.keys() - known.keys():
        return []
    return _headed_tables(file, known, named, ("phrase", "entry"))


def read_names(file: InputFile, tables: list[PairTable]) -> Iterator[Document]:
    """A document for each row: its name, related to what its entry's cell holds."""
    report_sheets(file, [table for table, _ in tables])
    for pairs in tables:
        _refuse_verdicts(*pairs)
        for line, cells in pairs.rows():
            with file.faults.at_line(pairs.table.name, line):
                if not (row := pairs.fields(cells))["entry"]:
                    place = f"{pairs.table.name}, line {line}"
                    file.faults.skip("no entry", "skipped for having no entry", place)
                    continue
                name = matched(as_name(row["phrase"]), [as_name(row["entry"]).words])
                split = split_in_cell(row["split"]) if "split" in row else ""
                yield Document(file.source, [name], split, row.get("group", ""), line=line)


def _refuse_verdicts(table: InputTable, columns: Mapping[str, int]) -> None:
    """Refuse a table that scores its pairs, since those with a low score are no matches."""
    for index, header in enumerate(table.header):
        values = {cells[index].strip().lower() for cells in table.sample} - {""}
        is_verdict = len(values) > 1 and all(re.fullmatch(r"[-\d.,]+|true|false|yes|no", v) for v in values)
        if index not in columns.values() and _VERDICT.fullmatch(header) and is_verdict:
            cause = f"the column {shown(header)} suggests that some rows are no matches"
            raise Malformed(table.name, table.line, f"{cause}. Keep the right pairs, and delete that column")


def as_name(text: str) -> Sentence:
    """A name as a sentence of its own, with single spaces."""
    return whole_phrase(" ".join(text.split()))


def matched(name: Sentence, entries: Iterable[Words], dictionary: str = "") -> Sentence:
    """A name with its right entries, and the key of their dictionary."""
    return replace(name, related=tuple((words, 1.0) for words in entries), dictionary=dictionary)
