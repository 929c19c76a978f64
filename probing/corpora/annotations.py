"""Gathers the labelled character spans of tables and annotation tools into sentences."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from baselines.errors import UserError
from probing.corpora.faults import Tally, shown
from probing.corpora.raw_text import checked_span, place_spans, whole_phrase
from probing.corpora.types import LabelledSpan, Part, Sentence, Span, parents_first

# Chinese, Japanese and Thai put no spaces between words, so any of their characters may start one.
_IN_WORD = re.compile(r"[^\W\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]{2}")


@dataclass(frozen=True)
class Annotated:
    """A text, some of its labelled spans of characters, and the user's own split and group for it."""

    line: int
    text: str
    spans: tuple[LabelledSpan, ...]
    split: str = ""
    group: str = ""


def is_whole_words(text: str, start: int, end: int) -> bool:
    """Whether a span is in the text, and has neither white space nor half a word at its edges."""
    inside = text[start:end]
    return end <= len(text) and inside == inside.strip() != "" and not splits_word(text, start, end)


def as_counted(text: str, spans: Sequence[Span]) -> str:
    """The text that the offsets count in. A space before it is either part of it or stray."""

    def fits(version: str) -> bool:
        return all(is_whole_words(version, *span) for span in spans)

    return text.lstrip() if text[:1].isspace() and not fits(text) and fits(text.lstrip()) else text


def quoted_span(text: str, start: int, end: int, quoted: str | None) -> Span:
    """A span that is checked against the file's own copy of its text, where there is one.

    Tools in a browser may count an emoji as two characters. Their offsets are taken where the copy fits them.
    """
    if quoted is None:
        return checked_span(text, start, end)
    if start >= 0 and _same(text[start:end], quoted):
        return checked_span(text, start, end)
    units = text.encode("utf-16-le", "surrogatepass")
    first, last = (len(units[: 2 * offset].decode("utf-16-le", "ignore")) for offset in (start, end))
    if start >= 0 and _same(text[first:last], quoted):
        return checked_span(text, first, last)
    checked_span(text, start, end)
    raise UserError(f"the span [{start}, {end}] holds {shown(text[start:end])}, not {shown(quoted)}")


def offset_of(value: object, name: str) -> int:
    """An offset that may be written as text, or as `9.0`."""
    if not (match := re.fullmatch(r"\s*(-?\d{1,12})(?:[.,]00?)?\s*", str(value))):
        raise UserError(f"{name} is {shown(str(value))}, not a whole number")
    return int(match[1])


def label_of(value: object) -> str:
    """A label as text, without stray spaces."""
    if type(value) not in (str, int) or not str(value).strip():
        raise UserError("the label is missing")
    return unicodedata.normalize("NFC", " ".join(str(value).split()))


def gather(texts: Iterable[Annotated], file: str, tally: Tally, by_line: bool = False) -> list[Part]:
    """A part for each distinct text, with all its spans."""
    found: dict[tuple[str, str, str], tuple[int, dict[LabelledSpan, None]]] = {}
    for each in texts:
        # A stray space does not make another text.
        lead = len(each.text) - len(each.text.lstrip())
        if any(splits_word(each.text, start, end) for start, end, _ in each.spans):
            tally.doubt("a span starts or ends inside a word, which is split", f"{file}, line {each.line}")
        text = re.sub(r"[^\S\r\n]", " ", each.text.strip())
        _, spans = found.setdefault((text, each.split, each.group), (each.line, {}))
        spans.update(dict.fromkeys((start - lead, end - lead, label) for start, end, label in each.spans))
    parts = []
    for (text, split, group), (line, spans) in found.items():
        if len({span[:2] for span in spans}) < len(spans):
            tally.doubt("a phrase has several labels, and the last is used", f"{file}, line {line}")
        with tally.at_line(file, line):
            parts.append(Part(_sentences(text, list(spans), by_line), split, group))
    return parts


def _sentences(text: str, spans: list[LabelledSpan], by_line: bool) -> list[Sentence]:
    if spans and all(span[:2] == (0, len(text)) for span in spans):
        sentences = [whole_phrase(text)]
        places = [(0, (0, len(sentences[0].words)))] * len(spans)
    else:
        sentences, places = place_spans(text, [span[:2] for span in spans], by_line=by_line)
    own: list[list[LabelledSpan]] = [[] for _ in sentences]
    for (home, (start, end)), (_, _, label) in zip(places, spans, strict=True):
        own[home].append((start, end, label))
    return [
        replace(sentence, spans=tuple(sorted(inside, key=parents_first)))
        for sentence, inside in zip(sentences, own, strict=True)
    ]


def splits_word(text: str, start: int, end: int) -> bool:
    """Whether a span of characters starts or ends inside a word."""
    return any(edge and _IN_WORD.fullmatch(text[edge - 1 : edge + 1]) for edge in (start, end))


def _same(found: str, quoted: str) -> bool:
    r"""Whether two texts differ only in white space. Label Studio writes a line end as `\n`."""
    return "".join(found.replace("\\n", " ").split()) == "".join(quoted.replace("\\n", " ").split())
