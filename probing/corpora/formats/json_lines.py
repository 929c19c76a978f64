"""JSON as records, and the records whose spans count words: those of `probing.data --json`, and jiant's."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from baselines.errors import UserError
from probing.corpora.formats.trees import unescape_word
from probing.corpora.sources import InputFile, start_of_content, without_ends
from probing.corpora.splits import Document
from probing.corpora.types import (
    FaultLog,
    LabelledPair,
    LabelledSpan,
    Malformed,
    Sentence,
    check_word_count,
    parents_first,
    shown,
)

NumberedRecord = tuple[int, Any]

_JSON = re.compile(r'(\[\s*)?\{\s*"|\[\s*\[\s*"|\[\s*".*\}\]|[\[{][\[{\s]*$', re.M)
_WHOLE_LINE = re.compile(r'(\{.*\}|\[\s*".*\])[ \t]*$|\{\s*".*\n\{', re.M)
_NEXT = re.compile(r"[^\s,]")
_STRING = re.compile(r'"([^"\\]|\\["\\/bfnrtu])*"|null')
_TEXT_KEYS = {"words", "tokens", "text", "sentence", "sentence1", "premise", "annotations"}


def to_json(sentence: Sentence, tags: bool = False, task: str = "label") -> str:
    """One line that `read_word_spans` reads back, with the pairs or related phrases if `task` is on those."""
    record: dict[str, Any] = {"words": sentence.words, "spans": sentence.spans}
    if tags:
        record["tags"] = sentence.tags
    if task != "label":
        record |= {"related": sentence.related} if sentence.related else {"pairs": sentence.pairs}
    return json_line(record)


def json_line(record: dict[str, Any]) -> str:
    """A record as JSON that every reader takes for one line."""
    line = json.dumps(record, ensure_ascii=False)
    # Many readers, `str.splitlines` among them, would end the line at these.
    return re.sub("[\x85\u2028\u2029]", lambda character: f"\\u{ord(character[0]):04x}", line)


def is_json(file: InputFile) -> bool:
    """Whether a file starts as JSON does."""
    return bool(_JSON.match(file.opening))


def json_records(file: InputFile) -> Iterator[NumberedRecord]:
    """Each record with its line: from JSON Lines, which are streamed, or from JSON laid out over lines."""
    return _records(file, without_ends(file.stream()), file.faults)


def sampled_records(file: InputFile, whole: bool = False) -> Iterator[NumberedRecord]:
    """The records of a file's `sample`, or of the `whole` file. Faults are left for the reader to report."""
    if is_json(file):
        with suppress(Malformed):
            yield from _records(file, file.lines if whole else file.sample, FaultLog(skip_bad=True))


def _records(file: InputFile, lines: Iterable[str], faults: FaultLog) -> Iterator[NumberedRecord]:
    if _WHOLE_LINE.match(file.opening):
        return _by_line(lines, file.name, faults)
    return _laid_out(file.text, file.name)


def describe(file: InputFile) -> tuple[str, bool]:
    """What JSON that fits no format is, and whether it is whole and has no text, as statistics are."""
    try:
        records = [record for _, record in islice(_records(file, file.sample, FaultLog()), 100)]
    except Malformed as error:
        return f"damaged JSON: on line {error.fault_line or error.line}, {error.cause}", False
    fields = {key: value for record in records if isinstance(record, dict) for key, value in record.items()}
    keys = f" with the keys {', '.join(map(shown, islice(fields, 8)))}" * bool(fields)
    wanted = "a text" if file.wanted == "sentences" else "a text with a label or spans, or tokens with tags"
    has_text = any(isinstance(fields[key], (str, list)) for key in _TEXT_KEYS & fields.keys())
    advice = "Name its keys with --columns, as in text=KEY,label=KEY"
    return f"JSON{keys}, where a record needs {wanted}. {advice}", not has_text


def _by_line(lines: Iterable[str], file: str, faults: FaultLog) -> Iterator[NumberedRecord]:
    for number, line in enumerate(lines, 1):
        if not line.strip() or line.lstrip().startswith(("#", "//", "```")):
            continue
        try:
            record = json.loads(line)
            if "\\ud" in line or "\\uD" in line:
                json.dumps(record, ensure_ascii=False).encode()
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", None) or getattr(error, "reason", "it is too large")
            faults.reject(Malformed(file, number, f"the line is not one whole JSON object ({cause})"))
        else:
            yield number, record


def _laid_out(text: str, file: str) -> Iterator[NumberedRecord]:
    """The items of one array, or else one value after another."""
    position, counted, line = start_of_content(text), 0, 1
    in_array = text.startswith("[", position)
    position += in_array
    while (following := _NEXT.search(text, position)) and following[0] not in "]`":
        position = following.start()
        line, counted = line + text.count("\n", counted, position), position
        try:
            record, position = json.JSONDecoder().raw_decode(text, position)
            json.dumps(record, ensure_ascii=False).encode()
        except (ValueError, RecursionError) as error:
            cause = f"the record is not valid JSON ({getattr(error, 'msg', 'bad text')})"
            raise Malformed(file, line, cause, getattr(error, "lineno", None)) from None
        yield line, record
    if text[position:].strip("`,\n\t ") != "]" * in_array:
        raise Malformed(file, text.count("\n", 0, position) + 1, "the file is not one whole JSON value")


def find_strings(file: InputFile) -> Iterator[tuple[int, str]] | None:
    """Where no labels are wanted, each string of a JSON array or of JSON Lines, with its line."""
    if file.wanted == "spans" or file.options.columns:
        return None
    is_named = bool(file.options.format) or file.suffix in (".json", ".jsonl", ".ndjson")
    records: Iterable[NumberedRecord]
    if re.match(r'\[\s*("|null)', file.opening):
        records = []
        try:
            for line, value in _laid_out(file.text, file.name):
                if isinstance(value, (list, dict)):
                    return None
                records.append((line, value))
        except Malformed:
            if is_named:
                raise
            return None
    else:
        # In a text file the marks may be the writer's, and a pipe may be a CSV with its header.
        lines = file.filled or [""]
        is_piped = not file.suffix and lines[0].lower() != '"phrase"' and all(map(_STRING.fullmatch, lines))
        if not (is_piped or is_named and _STRING.fullmatch(lines[0])):
            return None
        records = _by_line(without_ends(file.stream()), file.name, file.faults)
    return _strings(records, file)


def _strings(records: Iterable[NumberedRecord], file: InputFile) -> Iterator[tuple[int, str]]:
    for line, value in records:
        if isinstance(value, (list, dict)):
            file.faults.reject(Malformed(file.name, line, "the record is no string, as the first one is"))
        else:
            yield line, "" if value is None else str(value)


def has_word_spans(file: InputFile) -> bool:
    """Whether some record has "words" and "spans", or jiant's "text" and "targets"."""
    return any(_reader_of(record) for _, record in sampled_records(file))


def read_word_spans(file: InputFile, _: object) -> list[Document]:
    """One document, with a sentence for each record."""
    sentences = []
    for line, record in json_records(file):
        with file.at_line(line):
            if not (read := _reader_of(record)):
                raise UserError('the record needs "words" and "spans", or "text" and "targets"')
            sentences.append(read(record))
    return [Document(file.source, sentences)]


def _reader_of(record: Any) -> Callable[[dict[str, Any]], Sentence] | None:
    keys = record.keys() if isinstance(record, dict) else set()
    return _word_spans if {"words", "spans"} <= keys else _jiant if {"text", "targets"} <= keys else None


def _word_spans(record: dict[str, Any]) -> Sentence:
    sentence = _sentence(record["words"], record["spans"], record.get("tags"))
    if sentence.spans:
        return sentence
    with suppress(TypeError, ValueError, OverflowError):
        pairs = tuple(_pair(a, b, label, len(sentence.words)) for a, b, label in record.get("pairs", ()))
        related = tuple((tuple(words), float(score)) for words, score in record.get("related", ()))
        if all(is_list_of(list(words), str) and words and math.isfinite(score) for words, score in related):
            return replace(sentence, pairs=pairs, related=related)
    raise UserError('"pairs" must hold [[start, end], [start, end], label], and "related" [words, score]')


def _pair(first: Any, second: Any, label: Any, length: int) -> LabelledPair:
    if not (isinstance(first, list) and isinstance(second, list)):
        raise UserError("each span of a pair must be [start, end]")
    a, b = (_span([*ends, label], length) for ends in (first, second))
    return a[:2], b[:2], a[2]


def _jiant(record: dict[str, Any]) -> Sentence:
    text, targets = record["text"], record["targets"]
    if not (isinstance(text, str) and is_list_of(targets, dict)):
        raise UserError('"text" must be a string, and "targets" a list of objects')
    words = [unescape_word(word) for word in text.split()]
    spans, pairs = [], []
    for target in sorted(targets, key=_height, reverse=True):
        ends, labels = target.get("span1"), target.get("label")
        if not isinstance(ends, list):
            raise UserError('a target needs a "span1" of [start, end]')
        for label in labels if isinstance(labels, list) else [labels]:
            if target.get("span2") is None:
                spans.append([*ends, label])
            else:
                pairs.append(_pair(ends, target["span2"], label, len(words)))
    return replace(_sentence(words, spans, None), pairs=tuple(pairs))


def _height(target: dict[str, Any]) -> int:
    """The height of one of jiant's constituents in its tree, which orders a unary chain."""
    info = target.get("info")
    return info["height"] if isinstance(info, dict) and isinstance(info.get("height"), int) else 0


def _sentence(words: Any, spans: Any, tags: Any) -> Sentence:
    if not is_list_of(words, str):
        raise UserError('"words" must be a list of strings')
    check_word_count(words)
    if tags is not None and not (is_list_of(tags, str) and len(tags) == len(words)):
        raise UserError('"tags" must be a list with a string for each word')
    if not isinstance(spans, list):
        raise UserError('"spans" must be a list of [start, end, label]')
    checked = sorted((_span(span, len(words)) for span in spans), key=parents_first)
    return Sentence(tuple(words), tuple(tags or [""] * len(words)), tuple(checked))


def json_object(record: Any) -> dict[str, Any]:
    """A record, or a `UserError` if it is no object."""
    if not isinstance(record, dict):
        raise UserError("the record is not a JSON object")
    return record


def is_list_of(values: Any, kind: type) -> bool:
    """Whether a JSON value is a list whose items are all of one type."""
    return isinstance(values, list) and all(isinstance(value, kind) for value in values)


def _span(span: Any, length: int) -> LabelledSpan:
    if isinstance(span, list) and len(span) == 3:
        start, end, label = span
        whole = all(type(n) is int or (type(n) is float and n.is_integer()) for n in (start, end))
        if whole and type(label) in (str, int) and str(label).strip():
            if not 0 <= start < end <= length:
                raise UserError(
                    f"the span [{start}, {end}] is empty or outside the {length} words. "
                    "Spans count words from 0, and exclude their end"
                )
            return int(start), int(end), str(label).strip()
    raise UserError(f"{shown(json.dumps(span, ensure_ascii=False))} is not a span of [start, end, label]")
