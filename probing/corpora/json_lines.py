"""JSON Lines of spans: what `python -m probing.data --json` prints, and jiant's edge-probing format."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from probing.corpora.escapes import unescape_word
from probing.corpora.faults import MAX_WORDS, TOO_LONG, Malformed, NotACorpus, Tally, shown
from probing.corpora.types import LabelledPair, LabelledSpan, Sentence, parents_first


def to_json(sentence: Sentence, tags: bool = False, task: str = "label") -> str:
    """One line that `json_sentences` reads back, with the pairs or related phrases if `task` is on those."""
    record: dict[str, Any] = {"words": sentence.words, "spans": sentence.spans} | (
        {"tags": sentence.tags} if tags else {}
    )
    if task != "label":
        record |= {"related": sentence.related} if task == "similarity" else {"pairs": sentence.pairs}
    line = json.dumps(record, ensure_ascii=False)
    # Many readers, `str.splitlines` among them, would end the line at these.
    return re.sub("[\x85\u2028\u2029]", lambda character: f"\\u{ord(character[0]):04x}", line)


def is_content(line: str) -> bool:
    """Whether a line is more than white space, a comment or a Markdown fence."""
    return bool(line.strip()) and not line.lstrip().startswith(("#", "//", "```"))


def is_unrelated(text: str) -> bool:
    """Whether the text is one whole JSON value, such as statistics, with no sentence in it."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return False
    first = value[0] if isinstance(value, list) and value else value
    fields = ("words", "tokens", "text", "sentence", "sentence1", "premise", "annotations")
    return not isinstance(first, dict) or not any(isinstance(first.get(key), (str, list)) for key in fields)


def json_records(lines: Iterable[str], file: str, tally: Tally) -> Iterator[tuple[int, dict[str, Any]]]:
    """The number and the object of each line that is not blank or a comment."""
    for number, line in enumerate(lines, 1):
        if not is_content(line):
            continue
        try:
            record = json.loads(line)
            if "\\ud" in line or "\\uD" in line:
                json.dumps(record, ensure_ascii=False).encode()
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", None) or getattr(error, "reason", "it is too large")
            tally.reject(Malformed(file, number, f"the line is not one whole JSON object ({cause})"))
            continue
        if isinstance(record, dict):
            yield number, record
        else:
            tally.reject(Malformed(file, number, "the line is not a JSON object"))


def json_sentences(lines: Iterable[str], file: str, tally: Tally) -> Iterator[Sentence]:
    """A sentence for each line."""
    for index, (number, record) in enumerate(json_records(lines, file, tally)):
        ours = "words" in record and "spans" in record
        if not ours and not ("text" in record and "targets" in record):
            cause = 'it needs the keys "words" and "spans", or jiant\'s "text" and "targets"'
            if index == 0:
                raise NotACorpus(f"{file}, line {number}: not a corpus of spans: {cause}")
            tally.reject(Malformed(file, number, cause))
            continue
        try:
            sentence = _ours(record) if ours else _jiant(record)
        except ValueError as error:
            tally.reject(Malformed(file, number, str(error)))
        else:
            yield sentence


def _ours(record: dict[str, Any]) -> Sentence:
    sentence = _sentence(record["words"], record["spans"], record.get("tags"))
    if sentence.spans:
        return sentence
    try:
        pairs = tuple(_pair(a, b, label, len(sentence.words)) for a, b, label in record.get("pairs", ()))
        related = tuple((tuple(words), float(score)) for words, score in record.get("related", ()))
        if all(_are_strings(list(words)) and words and math.isfinite(score) for words, score in related):
            return replace(sentence, pairs=pairs, related=related)
    except (TypeError, OverflowError):
        pass
    raise ValueError('"pairs" must hold [[start, end], [start, end], label], and "related" [words, score]')


def _pair(first: Any, second: Any, label: Any, length: int) -> LabelledPair:
    if not (isinstance(first, list) and isinstance(second, list)):
        raise ValueError("each span of a pair must be [start, end]")
    a, b = (_span([*ends, label], length) for ends in (first, second))
    return a[:2], b[:2], a[2]


def _jiant(record: dict[str, Any]) -> Sentence:
    text, targets = record["text"], record["targets"]
    if not (
        isinstance(text, str) and isinstance(targets, list) and all(isinstance(t, dict) for t in targets)
    ):
        raise ValueError('"text" must be a string, and "targets" a list of objects')
    words = [unescape_word(word) for word in text.split()]
    spans, pairs = [], []
    for target in sorted(targets, key=_height, reverse=True):
        ends, labels = target.get("span1"), target.get("label")
        if not isinstance(ends, list):
            raise ValueError('a target needs a "span1" of [start, end]')
        for label in labels if isinstance(labels, list) else [labels]:
            if target.get("span2") is None:
                spans.append([*ends, label])
            else:
                pairs.append(_pair(ends, target["span2"], label, len(words)))
    return replace(_sentence(words, spans, None), pairs=tuple(pairs))


def _height(target: dict[str, Any]) -> int:
    """jiant's constituents come with their height in the tree, which orders a unary chain."""
    info = target.get("info")
    return info["height"] if isinstance(info, dict) and isinstance(info.get("height"), int) else 0


def _sentence(words: Any, spans: Any, tags: Any) -> Sentence:
    if not _are_strings(words):
        raise ValueError('"words" must be a list of strings')
    if len(words) > MAX_WORDS:
        raise ValueError(TOO_LONG)
    if tags is not None and not (_are_strings(tags) and len(tags) == len(words)):
        raise ValueError('"tags" must be a list with a string for each word')
    if not isinstance(spans, list):
        raise ValueError('"spans" must be a list of [start, end, label]')
    checked = sorted((_span(span, len(words)) for span in spans), key=parents_first)
    return Sentence(tuple(words), tuple(tags or [""] * len(words)), tuple(checked))


def _are_strings(values: Any) -> bool:
    return isinstance(values, list) and all(isinstance(value, str) for value in values)


def _span(span: Any, length: int) -> LabelledSpan:
    if isinstance(span, list) and len(span) == 3:
        start, end, label = span
        whole = all(type(n) is int or (type(n) is float and n.is_integer()) for n in (start, end))
        if whole and type(label) in (str, int) and str(label).strip():
            if not 0 <= start < end <= length:
                raise ValueError(
                    f"the span [{start}, {end}] is empty or outside the {length} words. "
                    "Spans count words from 0, and exclude their end"
                )
            return int(start), int(end), str(label).strip()
    raise ValueError(f"{shown(json.dumps(span, ensure_ascii=False))} is not a span of [start, end, label]")
