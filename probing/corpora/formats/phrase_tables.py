"""Tables of phrases: what their columns mean, where each row's phrase is in its text, and its label."""

from __future__ import annotations

import logging
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from unicodedata import normalize

from baselines.errors import UserError, unknown_name
from probing.corpora.formats.annotations import (
    Annotated,
    Mark,
    aligned,
    is_whole_words,
    label_of,
    offset_of,
    plain_number,
)
from probing.corpora.formats.conll import BIO_LABEL
from probing.corpora.formats.json_lines import is_json
from probing.corpora.formats.tables import (
    OUTPUT_COLUMNS,
    ROWS_SAMPLED,
    InputTable,
    NumberedRow,
    class_names,
    possible_tables,
    report_sheets,
    single_columns,
)
from probing.corpora.sources import InputFile
from probing.corpora.splits import split_in_cell
from probing.corpora.types import SPLIT_WORDS, Malformed, Span, shown

# The headers that stand for each of our names. One in an earlier group wins; two in one group are ambiguous.
SYNONYMS = {
    "phrase": (
        ("phrase", "phrases"),
        ("term", "terms", "mention", "mentions", "entity", "entity text", "span text", "keyword", "keywords"),
        ("name", "names", "title", "titles", "word", "words", "expression"),
    ),
    "text": (("text", "texts"), ("sentence", "sentences"), ("context", "contexts"), ("passage", "paragraph")),
    "start": (("start",), ("begin", "start offset", "start char", "char start", "start index")),
    "end": (("end",), ("end offset", "end char", "char end", "end index")),
    "label": (
        ("label",),
        ("labels", "class", "category", "type", "entity type", "class name", "label name"),
        ("tag",),
    ),
    "split": (("split",),),
    "group": (("group",),),
}
COLUMNS_WANTED = (
    "no header has the columns phrase and label; text, start, end and label; phrase and entry; "
    "or phrase1, phrase2 and score. Name yours with --columns, as in text=Sentence,phrase=Term,label=Type"
)

_MEANINGS = {
    header: (name, rank)
    for name, groups in SYNONYMS.items()
    for rank, group in enumerate(groups)
    for header in group
}
_IDENTIFIER = re.compile(r"|#|no\.?|idx|index|row|unnamed: \d+|(.* )?id")
_KEY_HEADING = re.compile(r"qid|(.* )?(code|key|uri|iri|url|cui|curie|sku|slug|ticker)")
_KEY_CELL = re.compile(r"\S*(\d|://)\S*|[A-Z_.:-]*")
# Among so many rows, classes would repeat.
_MANY_ROWS = 20
_NUMBER = re.compile(r"[\s\d.,+-]*")
# A price, share, date or time: digits and signs, perhaps beside a currency's code.
_AMOUNT = re.compile(r"([A-Z]{3} )?\W*\d[\W\d]*( [A-Z]{3})?")

log = logging.getLogger(__name__)


def find_tables(file: InputFile) -> list[InputTable] | None:
    """The file's table of phrases, or one for each visible sheet that has such a header."""
    named, labelled = file.options.headers, file.wanted != "phrases"
    is_table = file.is_table or file.options.format == "table" or is_json(file)
    if "phrase1" in named or "score" in named:
        return None
    sheets = possible_tables(file)
    found = [table for tables in sheets if (table := _headed(tables, named, labelled, is_table))]
    # Notes often start with `Title` or `Name`, so such a sheet needs more to show beside better ones.
    vague = set(SYNONYMS["phrase"][-1])
    sure = [
        t for t in found if len(_candidates(t.header, named)) > 1 or vague.isdisjoint(map(_key, t.header))
    ]
    headings = {_key(heading) for table in sure for heading in table.header if _key(heading) in _MEANINGS}
    found = [t for t in found if not sure or t in sure or not headings.isdisjoint(map(_key, t.header))]
    if not found and is_table and not is_json(file) and (file.source.named or not labelled):
        for table in (tables[0] for tables in sheets if tables):
            known = _candidates(table.header, named)
            if ("label" in known or not (labelled or named)) and _by_elimination(table, known) is not None:
                found.append(table)
        if not (found or labelled or named):
            found = single_columns(file, "phrase")
    return found or None


def _headed(
    tables: Sequence[InputTable], named: Mapping[str, str], labelled: bool, is_table: bool
) -> InputTable | None:
    """Of the tables that a file's first lines would head, the one whose header is a header of phrases."""
    best, best_known = None, 0
    for index, table in enumerate(tables):
        known, width = _candidates(table.header, named), len(list(filter(None, table.header)))
        if known.keys().isdisjoint(("phrase", "text")) or (labelled and "label" not in known):
            continue
        if len(known) > 1 and (is_table or _is_regular(table)):
            return table
        # One known word may also be a phrase, or the start of one, and the lines above it would be lost.
        follows_gap = index > 0 and table.line > tables[index - 1].line + 1
        if width > 1:
            is_widest = all(len(list(filter(None, above.header))) < width for above in tables[:index])
            fits = (is_widest or follows_gap) and (is_table or _is_regular(table))
        else:
            is_plain = any(heading.lower() in ("phrase", *named.values()) for heading in table.header)
            fits = (is_table or is_plain) if index == 0 else is_table and is_plain and follows_gap
        if fits and min(width, 2) > best_known:
            best, best_known = table, min(width, 2)
    return best


def _is_regular(table: InputTable) -> bool:
    """Whether nearly all rows are as wide as the header, which lines of prose are not."""
    widths = []
    with suppress(Malformed):
        for _, cells in islice(table.read(True), ROWS_SAMPLED):
            widths += [len(cells)] * any(cells)
    return widths.count(len(table.header)) >= 0.75 * len(widths)


def _key(heading: str) -> str:
    """A heading in the form of `SYNONYMS`: `startOffset` and `Start_Offset` are both `start offset`."""
    return " ".join(re.sub(r"[_-]|(?<=[a-z])(?=[A-Z])", " ", heading).lower().split())


def _candidates(header: Sequence[str], named: Mapping[str, str]) -> dict[str, list[tuple[int, int]]]:
    """For each of our names, the rank and position of each column that it may be, best first.

    A column of `--columns` has the rank -1. There are none if the header lacks one of those.
    """
    if not set(named.values()) <= {heading.lower() for heading in header}:
        return {}
    found: dict[str, list[tuple[int, int]]] = {}
    for index, heading in enumerate(header):
        meanings = [(name, -1) for name, wanted in named.items() if wanted == heading.lower()]
        if not meanings and (meaning := _MEANINGS.get(_key(heading))) and meaning[0] not in named:
            meanings = [meaning]
        for name, rank in meanings:
            found.setdefault(name, []).append((rank, index))
    return {name: sorted(columns) for name, columns in found.items()}


def _by_elimination(table: InputTable, known: Mapping[str, list[tuple[int, int]]]) -> int | None:
    """The phrase's column, where a label or an id shows that there is a header, and only one other fits."""
    keys = [_key(heading) for heading in table.header if heading]
    is_header = "label" in known or any(map(_IDENTIFIER.fullmatch, keys))
    if not is_header or any(map(_NUMBER.fullmatch, keys)):
        return None
    taken = {index for columns in known.values() for _, index in columns}
    spare = [index for index in _spare(table) if index not in taken]
    if len(spare) != 1 or not _varies(table, spare[0]):
        return None
    filled = [cell for cells in table.sample if (cell := cells[spare[0]].strip())]
    return None if 2 * sum(bool(_AMOUNT.fullmatch(cell)) for cell in filled) > len(filled) else spare[0]


def _varies(table: InputTable, column: int) -> bool:
    """Whether most rows differ in a column, as phrases do, and a source or an author does not."""
    return 2 * len({cells[column] for cells in table.sample}) > len(table.sample)


def _holds_names(table: InputTable, label: int, beside: int) -> bool:
    """Whether a column `label` seems to hold the phrases, as in a vocabulary's `uri,label`."""
    labels, others = ([cells[column].strip() for cells in table.sample] for column in (label, beside))
    if _key(table.header[label]) not in ("label", "labels") or all(map(_NUMBER.fullmatch, labels)):
        return False
    if _KEY_HEADING.fullmatch(_key(table.header[beside])) or all(map(_KEY_CELL.fullmatch, others)):
        return _varies(table, label)
    return len(labels) >= _MANY_ROWS and len(set(labels)) > 0.9 * len(labels)


def _spare(table: InputTable) -> list[int]:
    """The columns that hold words, and are neither identifiers nor the answers of one of our commands."""
    return [
        index
        for index, key in enumerate(map(_key, table.header))
        if not (_IDENTIFIER.fullmatch(key) or key.removeprefix("input ") in OUTPUT_COLUMNS)
        and not all(_NUMBER.fullmatch(cells[index]) for cells in table.sample)
    ]


def find_columns(table: InputTable, named: Mapping[str, str], labelled: bool) -> dict[str, int]:
    """The position of each column that is read, under our name for it. The log says how they were taken.

    The result has `phrase`, or `text`, `start` and `end`, or all four.

    Args:
        named: the headers that `--columns` gives for our names, in lower case.
        labelled: whether the label, split and group are read too.

    Raises:
        Malformed: the table can be read in two ways.
    """
    for name in named.keys() - SYNONYMS.keys():
        raise unknown_name("column", name, SYNONYMS)
    known = _candidates(table.header, named)
    if known.keys().isdisjoint(("phrase", "text")) and (index := _by_elimination(table, known)) is not None:
        for _, label in known.get("label", []):
            if not labelled and "label" not in named and _holds_names(table, label, beside=index):
                raise _ambiguous(table, "phrase", [label, index])
        known["phrase"] = [(0, index)]
    columns = _phrase_columns(table, known)
    for name in ("label", "split", "group") if labelled else ():
        if name in known:
            columns[name] = _only(table, name, known[name])
    if table.line:
        table.log_columns(columns, with_unused=labelled)
    else:
        log.info("%s: there is no header, so the first row is a phrase too", table.name)
    return columns


def _phrase_columns(table: InputTable, known: Mapping[str, list[tuple[int, int]]]) -> dict[str, int]:
    texts, phrases = known.get("text", []), known.get("phrase", [])
    if not texts:
        return {"phrase": _only(table, "phrase", phrases)}
    text_rank, text = texts[0][0], _only(table, "text", texts)
    if "start" in known and "end" in known:
        columns = {"text": text, **{name: _only(table, name, known[name]) for name in ("start", "end")}}
        # Beside `sentence`, a column `text` is often the span's own copy of its words.
        if not phrases and (around := [i for _, i in texts[1:] if _share_inside(table, text, i) > 0.5]):
            return columns | {"text": around[0], "phrase": text}
        if copies := [(rank, i) for rank, i in phrases if rank <= 0 or _share_inside(table, i, text) > 0.5]:
            columns["phrase"] = copies[0][1]
        return columns
    if phrases:
        inside = [(rank, i) for rank, i in phrases if rank <= 0 or _share_inside(table, i, text) > 0.25]
        phrase = _only(table, "phrase", inside or phrases)
        if (text_rank <= 0 and phrases[0][0] == 0) or text_rank < 0 or not table.sample:
            return {"text": text, "phrase": phrase}
        for _, index in texts:
            if _share_inside(table, phrase, index) > 0.25:
                return {"text": index, "phrase": phrase}
        # `context` may also be a topic, and `sentence` a number. A few rows cannot show that they are.
        is_prose = any(len(cells[text].split()) > 1 for cells in table.sample)
        if is_prose and len(table.sample) < 5 and phrases[0][0] in (0, 1):
            return {"text": text, "phrase": phrase}
        if phrases[0][0] > 0 and text in _spare(table):
            if _varies(table, text) != _varies(table, phrase):
                return {"phrase": text if _varies(table, text) else phrase}
            raise _ambiguous(table, "phrase", [phrase, text])
        heading = table.header[text]
        log.warning("%s: the phrases are not in the column %s, so it is no context", table.name, heading)
        return {"phrase": phrase}
    if "start" in known or "end" in known:
        lacking = "end" if "start" in known else "start"
        raise Malformed(table.name, table.line, f"the offsets lack their {lacking}. Name it with --columns")
    if around := [index for _, index in texts[1:] if _share_inside(table, text, index) > 0.5]:
        return {"text": around[0], "phrase": text}
    labels = {index for name in ("label", "group", "split") for _, index in known.get(name, [])}
    parts = [i for i in _spare(table) if i not in labels and _share_inside(table, i, text, True) > 0.75]
    if text_rank < 0 and len(parts) == 1:
        return {"text": text, "phrase": parts[0]}
    if parts:
        raise _ambiguous(table, "phrase", [*parts, text])
    return {"phrase": text}


def _only(table: InputTable, name: str, candidates: Sequence[tuple[int, int]]) -> int:
    """The best of the columns that a name may mean. Copies of one column count once."""
    best = [index for rank, index in candidates if rank == candidates[0][0]]
    if len(best) == 1:
        return best[0]
    contents = {tuple(" ".join(cells[i].casefold().split()) for cells in table.sample): i for i in best[::-1]}
    filled = sorted(index for content, index in contents.items() if any(content))
    if len(filled) > 1 and not (name == "phrase" and OUTPUT_COLUMNS.intersection(table.header)):
        raise _ambiguous(table, name, filled)
    return (filled or best)[0]


def _ambiguous(table: InputTable, name: str, columns: Sequence[int]) -> Malformed:
    headings = [table.header[index] for index in columns]
    if len({heading.lower() for heading in headings}) == 1:
        return Malformed(table.name, table.line, f"two columns are called {shown(headings[0])}")
    cause = f"the {name} may be in {' or '.join(map(shown, headings))}"
    choice = shlex.quote(f"{name}={headings[0]}")
    return Malformed(table.name, table.line, f"{cause}. Say which, as in --columns {choice}")


def _share_inside(table: InputTable, part: int, whole: int, proper: bool = False) -> float:
    """Of the sampled rows that fill both columns, the share in which the first is within the second."""
    rows = [(cells[part].strip(), cells[whole].strip()) for cells in table.sample]
    found = [
        bool(_occurrences(text, phrase, re.I)) and not (proper and len(phrase) >= len(text))
        for phrase, text in rows
        if phrase and text
    ]
    return sum(found) / max(1, len(found))


def _find_phrase(text: str, phrase: str) -> Span:
    """The one place of a phrase in a text, as whole words. Letter case counts only where it settles this.

    >>> _find_phrase("Aspirin helps.", "aspirin"), _find_phrase("Turkey eats turkey.", "turkey")
    ((0, 7), (12, 18))
    """
    found = _occurrences(text, phrase, 0) or _occurrences(text, phrase, re.I)
    if len(found) > 1:
        raise UserError(f"{shown(phrase)} occurs {len(found)} times in its text. Add start and end columns")
    if not found:
        raise UserError(f"{shown(phrase)} does not occur in its text as whole words")
    return found[0]


def _occurrences(text: str, phrase: str, flags: int) -> list[Span]:
    """Where the phrase is as whole words, overlaps included, whatever its spacing, accents or apostrophes."""
    spellings = dict.fromkeys((phrase, normalize("NFC", phrase), normalize("NFD", phrase)))
    pattern = "|".join(r"\s+".join(map(re.escape, spelling.split())) for spelling in spellings)
    matches = re.finditer("(?=({}))".format(re.sub("['’]", "['’]", pattern)), text, flags)
    return [match.span(1) for match in matches if is_whole_words(text, *match.span(1))]


def marked_row(file: InputFile, table: InputTable, columns: Mapping[str, int], row: NumberedRow) -> Annotated:
    """A row's text, with a mark for its phrase. A phrase without context is its own text.

    Raises:
        UserError: the row has no phrase, or does not say where it is.
    """
    line, cells = row
    table.check_width(cells)
    named = {name: cells[index] for name, index in columns.items()}
    text, phrase, start, end = (named.get(name, "") for name in ("text", "phrase", "start", "end"))
    if (start + end).strip():
        span = offset_of(start, "start"), offset_of(end, "end")
        copy = phrase.strip() or None
        if copy and text[slice(*span)] != copy:
            # The offsets are checked against the phrase as the text spells it.
            nearest = min(_occurrences(text, copy, re.I), key=lambda s: abs(s[0] - span[0]), default=None)
            copy = text[slice(*nearest)] if nearest else copy
        return Annotated(file, line, text, [Mark(*span, copy=copy)], table=table.name)
    if not (phrase := phrase.strip()):
        raise UserError("the phrase is empty" if "phrase" in columns else "start and end are empty")
    text = text if text.strip() else phrase
    span = (0, len(text)) if text == phrase else _find_phrase(text, phrase)
    return Annotated(file, line, text, [Mark(*span, is_found=True)], table=table.name)


def read_tables(file: InputFile, tables: Sequence[InputTable]) -> Iterator[Annotated]:
    """The labelled phrase of each row."""
    report_sheets(file, tables)
    splits = [SPLIT_WORDS.get(table.sheet.strip().lower(), "") for table in tables]
    is_split = all(splits) and {"train", "test"} <= set(splits)
    for table, split in zip(tables, splits, strict=True):
        rows = list(_labelled_rows(file, table, split * is_split))
        if {plain_number(row.marks[0].label) for row in rows} == {"-1"}:
            raise Malformed(table.name, table.line, "every label is -1, as where a test set's are withheld")
        yield from aligned(rows)


def _labelled_rows(file: InputFile, table: InputTable, sheet_split: str) -> Iterator[Annotated]:
    columns, faults = find_columns(table, file.options.headers, labelled=True), file.faults
    _refuse_word_tags(table, columns)
    read_label = label_reader(file, table.header[columns["label"]])
    for line, cells in table.filled_rows():
        place = f"{table.name}, line {line}"
        if table.is_header(cells):
            if columns.keys() - {"phrase", "label", "group"}:
                faults.skipped["repeated header"] += 1
                continue
            faults.doubt("a row repeats the header, and is read as data", place)
        if not "".join(cells).strip():
            continue
        with faults.at_line(table.name, line):
            annotated = marked_row(file, table, columns, (line, cells))
            if not (label := read_label(cells[columns["label"]])):
                faults.skip("no label", "skipped for the label -1, which has no name", place)
                continue
            yield annotated._replace(
                marks=[annotated.marks[0]._replace(label=label)],
                split=split_in_cell(cells[columns["split"]]) if "split" in columns else sheet_split,
                group=cells[columns["group"]].strip() if "group" in columns else "",
            )


def label_reader(file: InputFile, column: str) -> Callable[[str], str]:
    """From a cell of a column of labels to its class. Where numbers have names, -1 is "", for no label."""
    names = {str(number): name for number, name in enumerate(class_names(file, column))}
    if names:
        names["-1"] = ""  # Hugging Face's convention.
    return lambda cell: names.get(plain_number(label := label_of(cell)), label)


def _refuse_word_tags(table: InputTable, columns: Mapping[str, int]) -> None:
    """Refuse a table that has a word in each row, and the tags of spans over such rows."""
    labels = {cells[columns["label"]].strip() for cells in table.sample} - {""}
    if "text" in columns or "O" not in labels or len(labels) < 2:
        return
    if all(map(BIO_LABEL.fullmatch, labels)) or _key(table.header[columns["phrase"]]) in ("word", "token"):
        cause = "its rows are words with BIO tags. Save it with tabs, and a blank line after each sentence"
        raise Malformed(table.name, table.line, cause)
