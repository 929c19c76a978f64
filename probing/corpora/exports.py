"""The exports of Prodigy, spaCy, doccano and Label Studio, and Hugging Face's `tokens` with `ner_tags`."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from baselines.errors import UserError
from probing.corpora.annotations import Annotated, as_counted, gather, label_of, offset_of, quoted_span
from probing.corpora.brackets import start_of_content
from probing.corpora.columns import bio_spans
from probing.corpora.faults import MAX_WORDS, TOO_LONG, Malformed, Tally, shown
from probing.corpora.json_lines import json_records
from probing.corpora.layout import BIO_LABEL
from probing.corpora.options import ReadOptions
from probing.corpora.types import LabelledSpan, Part, Sentence

Record = tuple[int, Any]

_SPAN_KEYS = ("ents", "spans", "entities", "label", "labels", "annotations")
_ARRAY = re.compile(r"\[\s*(?=[\[{])")
_NEXT = re.compile(r"[^\s,]")


def is_export(text: str, start: int, options: ReadOptions) -> bool:
    """Whether the first record of the JSON at `start` is in one of these layouts."""
    array = _ARRAY.match(text, start)
    try:
        record = _renamed(json.JSONDecoder().raw_decode(text, array.end() if array else start)[0], options)
    except (ValueError, RecursionError):
        return False
    if {"words", "spans"} <= record.keys() or "targets" in record:
        return False
    has_spans = "answer" in record or any(isinstance(record.get(key), (list, dict)) for key in _SPAN_KEYS)
    return _has_tags(record) or _is_task(record) or (isinstance(record.get("text"), str) and has_spans)


def export_records(lines: Sequence[str], file: str, tally: Tally) -> Iterator[Record]:
    """Each record with its line, from JSON Lines, or from JSON that is laid out over lines."""
    text = "\n".join(lines)
    start = start_of_content(text)
    if re.compile(r"\{.*\}[ \t]*$", re.M).match(text, start):
        yield from json_records(lines, file, tally)
        return
    array = _ARRAY.match(text, start)
    position, counted, line = array.end() if array else start, 0, 1
    while position < len(text) and not (array and text[position] == "]"):
        line, counted = line + text.count("\n", counted, position), position
        try:
            record, position = json.JSONDecoder().raw_decode(text, position)
            json.dumps(record, ensure_ascii=False).encode()
        except (ValueError, RecursionError) as error:
            cause = f"the record is not valid JSON ({getattr(error, 'msg', 'bad text')})"
            raise Malformed(file, line, cause, getattr(error, "lineno", None)) from None
        yield line, record
        position = following.start() if (following := _NEXT.search(text, position)) else len(text)
    if array and text[position:].strip("`\n\t ") != "]":
        raise Malformed(file, text.count("\n", 0, position) + 1, "the file is not one whole JSON array")


def export_parts(
    records: Iterable[Record], file: str, options: ReadOptions, tally: Tally, names: Sequence[str] = ()
) -> list[Part]:
    """A part for each distinct text, or for each row of tokens.

    Args:
        names: what the file's metadata calls each numbered tag.
    """
    texts, tokenized = [], []
    for line, given in records:
        with tally.at_line(file, line):
            record = _renamed(given, options)
            if _has_tags(record):
                tokenized.append(Part([_tagged(record, options.tag_names or names)]))
                continue
            if _is_task(record):
                record = _from_task(record, options, tally, f"{file}, line {line}")
            if record.get("answer", "accept") != "accept":
                tally.skipped["rejected or not annotated"] += 1
            elif not isinstance(text := record.get("text"), str):
                raise UserError('the record has no "text". Name its key with --columns text=KEY')
            else:
                texts.append(_annotated(line, text, list(_span_fields(record))))
    return tokenized + gather(texts, file, tally)


def _renamed(record: Any, options: ReadOptions) -> dict[str, Any]:
    # spaCy's training examples are [text, {"entities": [...]}].
    if isinstance(record, list) and len(record) == 2 and isinstance(record[1], dict):
        record = {"text": record[0], **record[1]}
    if not isinstance(record, dict):
        raise UserError("the record is not a JSON object")
    headers = options.headers.items()
    return record | {name: record[key] for name, header in headers for key in record if key.lower() == header}


def _has_tags(record: Mapping[str, Any]) -> bool:
    return isinstance(record.get("tokens"), list) and isinstance(record.get("ner_tags"), list)


def _is_task(record: Mapping[str, Any]) -> bool:
    return isinstance(record.get("data"), dict) and isinstance(record.get("annotations"), list)


def _tagged(record: Mapping[str, Any], names: Sequence[str]) -> Sentence:
    words, tags = record["tokens"], record["ner_tags"]
    if len(words) != len(tags) or not all(isinstance(word, str) for word in words):
        raise UserError('"tokens" must be strings, with one of "ner_tags" for each')
    if len(words) > MAX_WORDS:
        raise UserError(TOO_LONG)
    labels = [names[tag] if type(tag) is int and 0 <= tag < len(names) else tag for tag in tags]
    for label in labels:
        if type(label) is int:
            raise UserError(
                f"the tag {label} has no name. List the names in order: --label-names O,B-PER,I-PER"
            )
        if not isinstance(label, str) or not BIO_LABEL.fullmatch(label):
            raise UserError(f"{shown(str(label))} is not a label such as B-PER, I-PER or O")
    return Sentence(tuple(words), ("",) * len(words), tuple(bio_spans(labels)))


def _from_task(task: Mapping[str, Any], options: ReadOptions, tally: Tally, where: str) -> dict[str, Any]:
    """A task of Label Studio as a record of text and spans. Its predictions are not annotations."""
    done = [each for each in task["annotations"] if isinstance(each, dict) and not each.get("was_cancelled")]
    if not done:
        return {"answer": "ignore"}
    chosen = next((each for each in done if each.get("ground_truth")), done[0])
    if len(done) > 1 and not chosen.get("ground_truth"):
        tally.doubt("a task has several annotations and no ground truth, and the first is read", where)
    results = chosen.get("result")
    if not isinstance(results, list) or not all(isinstance(result, dict) for result in results):
        raise UserError('an annotation needs a "result" that is a list of objects')
    data = _renamed(task["data"], options)
    strings = [value for value in data.values() if isinstance(value, str)]
    spans = [result.get("value") for result in results if result.get("type") == "labels"]
    return {"text": data.get("text", strings[0] if len(strings) == 1 else None), "spans": spans}


def _span_fields(record: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """The accepted spans, each with a `start` and an `end` that are numbers."""
    listed: Any = next((record[key] for key in _SPAN_KEYS if record.get(key)), [])
    # spaCy has named groups of spans.
    if isinstance(listed, dict) and all(isinstance(group, list) for group in listed.values()):
        listed = [span for group in listed.values() for span in group]
    for span in listed if isinstance(listed, list) else [listed]:
        fields = dict(zip(("start", "end", "label"), span, strict=False)) if isinstance(span, list) else span
        fields = fields if isinstance(fields, dict) else {}
        start, end = (fields.get(edge, fields.get(f"{edge}_offset")) for edge in ("start", "end"))
        if start is None or end is None:
            raise UserError(f"{shown(json.dumps(span, default=str))} is not a span with a start and an end")
        if fields.get("answer", "accept") == "accept":
            yield fields | {"start": offset_of(start, "start"), "end": offset_of(end, "end")}


def _annotated(line: int, text: str, spans: Sequence[Mapping[str, Any]]) -> Annotated:
    if not all(span.get("text") == text[span["start"] : span["end"]] for span in spans):
        text = as_counted(text, [(span["start"], span["end"]) for span in spans])
    labelled: list[LabelledSpan] = []
    for span in spans:
        quoted, labels = span.get("text"), span.get("labels", span.get("label"))
        start, end = quoted_span(
            text, span["start"], span["end"], quoted if isinstance(quoted, str) else None
        )
        labels = labels if isinstance(labels, list) and labels else [labels]
        labelled += [(start, end, label_of(label)) for label in labels]
    return Annotated(line, text, tuple(labelled))
