"""Labelled spans of characters, from tables and annotation tools: how offsets count, and their sentences."""

from __future__ import annotations

import logging
import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import chain, product
from typing import NamedTuple
from unicodedata import is_normalized, normalize

from baselines.errors import UserError
from probing.corpora.raw_text import checked_span, place_spans, whole_phrase
from probing.corpora.sources import OFFSET_COUNTS, InputFile
from probing.corpora.splits import Document, split_named
from probing.corpora.types import LabelledSpan, Malformed, Sentence, Span, parents_first, shown

_ACCENT = "[\u0300-\u036f\u3099\u309a\u1161-\u1175\u11a8-\u11c2]"
# Chinese, Japanese and Thai put no spaces between words, so any of their characters may start one.
_IN_WORD = re.compile(rf"([^\W\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]|[\u0300-\u036f]){{2}}|.{_ACCENT}")
_COUNTED_UNEVENLY = re.compile(rf"\r?\n|.{_ACCENT}+|[^\0-\x7f\u4e00-\u9fff]")
_WIDE = re.compile("[\U00010000-\U0010ffff]")
_JSON_VALUE = re.compile(r"""\[\s*([\[{("'].*|[-\d.,\s]*)\]|\{\s*(["'].*)?\}""", re.S)
_ADDRESS = re.compile(r"([-\w]+://\S+|(\w:|\.{0,2})[/\\]\S+\.\w{2,4}|(\S*[/\\].*|\S+)\.(txt|html?|pdf|xml))")
_WHOLE_NUMBER = re.compile(r"\+?(0|-?[1-9]\d*)([.,]00?)?")
_LISTED = 20
INSIDE_A_WORD = "a span starts or ends inside a word, which is split"

# A way of counting characters: the names in `OFFSET_COUNTS` of its differences from Python's.
Count = frozenset[str]
_COUNTS = [
    Count(filter(None, names))
    for names in product(("", "nfc", "nfd"), ("", "stripped", "bom"), ("", "lf", "crlf"), ("", "utf16"))
]
# How well a span fits its text.
_IMPOSSIBLE, _IN_A_WORD, _WITH_A_SPACE, _EXACT = range(4)

log = logging.getLogger(__name__)


class Mark(NamedTuple):
    """A labelled span of characters.

    Attributes:
        copy: the file's own copy of the span's text, if it has one.
        line: where the span has a line of its own. `--skip-bad` then leaves out the span, and not its text.
        is_found: whether the offsets come from a search of the text, and so are known to be Python's.
    """

    start: int
    end: int
    label: str = ""
    copy: str | None = None
    line: int = 0
    is_found: bool = False


class Annotated(NamedTuple):
    """A text, some of its labelled spans of characters, and the user's own split and group for it.

    Attributes:
        by_line: whether each line end ends a sentence, however short the text is.
        table: what messages call its table, if it is a row of one and not a text's whole annotation.
    """

    file: InputFile
    line: int
    text: str
    marks: Sequence[Mark]
    split: str = ""
    group: str = ""
    by_line: bool = False
    table: str = ""

    @property
    def place(self) -> str:
        """What messages call its table or file."""
        return self.table or self.file.name


def aligned(texts: Iterable[Annotated]) -> Iterator[Annotated]:
    """The texts of one file with checked offsets, which count Python's characters."""
    texts = [annotated._replace(text=re.sub("^\ufeff", " ", annotated.text)) for annotated in texts]
    addresses = sum(bool(_ADDRESS.fullmatch(annotated.text.strip())) for annotated in texts)
    all_readings = list(best_readings(texts))
    if not (among_addresses := 2 * addresses > len(texts)):
        _refuse_shifted(texts, all_readings)
    for annotated, readings in zip(texts, all_readings, strict=True):
        at_line, marks = partial(annotated.file.faults.at_line, annotated.place), []
        with at_line(annotated.line):
            _check_text(annotated.text, annotated.marks, among_addresses)
            for index, mark in enumerate(annotated.marks):
                with at_line(mark.line) if mark.line else nullcontext():
                    marks.append(checked_mark(annotated, index, readings))
            yield annotated._replace(marks=marks)


def _refuse_shifted(texts: Sequence[Annotated], all_readings: Sequence[dict[Count, list[Span]]]) -> None:
    """Refuse a file whose spans mostly cut Latin words, as offsets that count something else would."""
    cut = [
        annotated
        for annotated, readings in zip(texts, all_readings, strict=True)
        for mark, span in zip(annotated.marks, next(iter(readings.values())), strict=True)
        if not mark.copy and any(re.match("[A-Za-zÀ-ÿ]{2}", annotated.text[n - 1 : n + 1]) for n in span)
    ]
    if 2 * len(cut) > max(2, sum(len(text.marks) for text in texts)) and not cut[0].file.options.offsets:
        cause = "most spans start or end inside a word. Offsets count characters from 0 and exclude their end"
        advice = "Give --offsets inclusive if they include it, or --offsets python to keep parts of words"
        raise Malformed(cut[0].place, cut[0].line, f"{cause}. {advice}")


def best_readings(texts: Sequence[Annotated]) -> Iterator[dict[Count, list[Span]]]:
    """For each text of one file, the counts that fit it best, each with the spans that it gives the marks.

    Those are the counts under which most spans match their copies or, without copies, are whole words.
    Where several fit a text equally, the rest of the file decides, as far as it can.
    """
    readings = [(Count().union(*by_count), by_count) for by_count in map(_readings, texts)]
    fits: Counter[tuple[Count, Count]] = Counter()
    for possible, by_count in readings:
        fits.update({(possible, count): fit for count, (fit, _) in by_count.items()})
    support = {c: sum(fit for (p, count), fit in fits.items() if c & p == count) for c in _COUNTS}
    # Any accent could have been counted as two, so that count needs evidence before it can make a tie.
    shows_nfd = "nfd" in max(support, key=support.__getitem__)
    backing = {
        (p, count): max((support[c] for c in _COUNTS if c & p == count), default=0) for p, count in fits
    }
    for annotated, (possible, by_count) in zip(texts, readings, strict=True):
        may_be_nfd = shows_nfd or len(by_count) == 1 or all(mark.copy for mark in annotated.marks)
        counts = [count for count in by_count if may_be_nfd or "nfd" not in count]
        ranks = {c: (by_count[c][0], backing[possible, c], ("nfd" in c) == shows_nfd) for c in counts}
        yield {count: by_count[count][1] for count in counts if ranks[count] == max(ranks.values())}


def _readings(annotated: Annotated) -> dict[Count, tuple[int, list[Span]]]:
    """For each count that could make a difference to a text, how well its marks fit, and their spans."""
    text, marks, options = annotated.text, annotated.marks, annotated.file.options

    def reading(count: Count) -> tuple[int, list[Span]]:
        spans = _counted(text, marks, count)
        return sum(_fit(text, *span, mark.copy) for span, mark in zip(spans, marks, strict=True)), spans

    if all(mark.is_found for mark in marks):
        return {Count(): reading(Count())}
    if options.offsets:
        return {options.offset_count: reading(options.offset_count)}
    # Nothing in a text shows that `crlf` or `bom` could apply, so only a copy can.
    misses_copy = any(mark.copy for mark in marks) and reading(Count())[0] < _EXACT * len(marks)
    applies = {
        "utf16": not text.isascii() and _WIDE.search(text),
        "lf": "\r\n" in text,
        "crlf": misses_copy,
        "stripped": text[:1].isspace(),
        "bom": misses_copy,
        "nfc": not is_normalized("NFC", text),
        "nfd": not is_normalized("NFD", text),
    }
    possible = {name for name in applies if applies[name]}
    return {count: reading(count) for count in _COUNTS if count <= possible}


def _counted(text: str, marks: Sequence[Mark], count: Count) -> list[Span]:
    """The marks' offsets in Python's count, if they were written in `count`."""
    edges, shifts = _shifts(text, count)
    ends = [(start, end + ("inclusive" in count)) for start, end, *_ in marks]
    return [(i + shifts[bisect_right(edges, i)], j + shifts[bisect_right(edges, j)]) for i, j in ends]


@lru_cache(32)
def _shifts(text: str, count: Count) -> tuple[list[int], list[int]]:
    """The offsets in `count` at which its distance to Python's changes, and the distances around them."""
    first = len(text) - len(text.lstrip()) if "stripped" in count else 0
    edges, shifts = [], [first - ("bom" in count)]
    for match in _COUNTED_UNEVENLY.finditer(text, first) if count else ():
        piece = match[0]
        if piece[-1] == "\n":
            piece = "\n" if "lf" in count else "\r\n" if "crlf" in count else piece
        elif count & {"nfc", "nfd"}:
            piece = normalize("NFC" if "nfc" in count else "NFD", piece)
        width = len(piece) + ("utf16" in count and len(_WIDE.findall(piece)))
        shifts.append(shifts[-1] + len(match[0]) - width)
        edges.append(match.end() - shifts[-1])
    return edges, shifts


def _fit(text: str, start: int, end: int, copy: str | None) -> int:
    if not 0 <= start < end <= len(text) or text[start:end].isspace():
        return _IMPOSSIBLE
    if copy is not None:
        return _EXACT if _same(text[start:end], copy) else _IMPOSSIBLE
    if splits_word(text, start, end):
        return _IN_A_WORD
    return _EXACT if is_whole_words(text, start, end) else _WITH_A_SPACE


def checked_mark(annotated: Annotated, index: int, readings: dict[Count, list[Span]]) -> Mark:
    """A text's mark number `index`, with the offsets of its `best_readings` and no white space at its edges.

    Raises:
        UserError: the span is not in the text, differs from its copy, or depends on the count.
    """
    text, mark = annotated.text, annotated.marks[index]
    fitting: dict[Span, Count] = {}
    for count, spans in readings.items():
        if _fit(text, *spans[index], mark.copy) != _IMPOSSIBLE:
            fitting.setdefault(checked_span(text, *spans[index]), count)
    if not fitting:
        found = shown(text[slice(*checked_span(text, *next(iter(readings.values()))[index]))])
        raise UserError(f"the span [{mark.start}, {mark.end}] holds {found}, not {shown(mark.copy or '')}")
    if len(fitting) > 1:
        choices = (
            f"{shown(text[i:j])} at {i} with --offsets {','.join(sorted(count)) or 'python'}"
            + "".join(f" ({OFFSET_COUNTS[name]})" for name in sorted(count))
            for (i, j), count in fitting.items()
        )
        cause = f"the span [{mark.start}, {mark.end}] depends on how the file counts characters"
        raise UserError(f"{cause}. Say how: it is {', or '.join(choices)}")
    [(start, end)] = fitting
    return mark._replace(start=start, end=end)


def is_whole_words(text: str, start: int, end: int) -> bool:
    """Whether a span is in the text, and has neither white space nor half a word at its edges."""
    inside = text[start:end]
    return end <= len(text) and inside == inside.strip() != "" and not splits_word(text, start, end)


def offset_of(value: object, name: str) -> int:
    """An offset that may be written as text, or as `9.0`."""
    if not (match := re.fullmatch(r"\s*(-?\d{1,12})(?:[.,]00?)?\s*", str(value))):
        raise UserError(f"{name} is {shown(str(value))}, not a whole number")
    return int(match[1])


def _check_text(text: str, marks: Sequence[Mark], among_addresses: bool) -> None:
    """Refuse a text that only says where the annotated text is, as Label Studio's uploads do."""
    about_itself = all(m.is_found or m.copy == text[slice(*m[:2])] or m[:2] == (0, len(text)) for m in marks)
    is_upload = text.startswith(("/data/upload/", "/data/local-files"))
    if is_upload or among_addresses and _ADDRESS.fullmatch(text) and not about_itself:
        raise UserError(
            f"the text {shown(text)} is a path or URL, so the export lacks the words that were annotated. "
            'Put the content there. In Label Studio, import the texts without valueType="url"'
        )


def label_of(value: object) -> str:
    """A label as text, without stray spaces."""
    if isinstance(value, (list, dict)) or _JSON_VALUE.fullmatch(str(value).strip()):
        raise UserError(f"the label {shown(str(value))} is a list or JSON, and no class name. Give one label")
    if type(value) not in (str, int) or not str(value).strip():
        raise UserError("the label is missing")
    return normalize("NFC", " ".join(str(value).split()))


def plain_number(label: str) -> str:
    """A whole number such as `1.0` or `+1` as `1`, and any other label as it is."""
    return match[1] if (match := _WHOLE_NUMBER.fullmatch(label)) else label


def respellings(labels: Collection[str]) -> dict[str, str]:
    """The plain form of each whole number that `labels`, which are distinct, spell in several ways.

    >>> respellings({"1", "1.0", "2.0"}), respellings({"250", "250.0", "250.1"})
    ({'1.0': '1'}, {})
    """
    counts = Counter(map(plain_number, labels))
    # Beside 250.1, the labels 250 and 250.0 are codes of a hierarchy.
    codes = {match[1] for label in counts if (match := re.fullmatch(r"(\d+)\.\d+", label))}
    repeated = {number for number in counts if counts[number] > 1} - codes
    return {label: plain_number(label) for label in set(labels) - repeated if plain_number(label) in repeated}


def gather(texts: Sequence[Annotated]) -> list[Document]:
    """A document for each distinct text, with all its spans, in the first file that has it.

    A span with several labels gets the commonest, or on a tie the last, so a later table can correct an
    earlier one. Only rows of tables add up across files, and never between train, dev and test.
    """
    sides = {file: split_named(file.source.parts) for file in {annotated.file for annotated in texts}}
    has_sides = len(set(sides.values()) - {None}) > 1
    firsts: dict[tuple[str, str | None], Annotated] = {}
    found: dict[tuple[str, str | None, str, str], tuple[Annotated, dict[Span, list[_Vote]]]] = {}
    votes: dict[tuple[str, str | None, str, Span], list[_Vote]] = {}
    plain = respellings({mark.label for annotated in texts for mark in annotated.marks})
    for annotated in map(_trimmed, texts):
        file, line, text, marks, split, group, *_ = annotated
        is_whole = bool(marks) and all(mark[:2] == (0, len(text)) for mark in marks)
        # Without offsets into it, a phrase is the same however its spaces and accents are stored.
        key = normalize("NFC", " ".join(text.split())) if is_whole else text
        side = (sides[file] if has_sides else None) if annotated.table else file.name
        if (first := firsts.setdefault((key, side), annotated)).file is not file:
            split, group = split or first.split, group or first.group
        home, spans = found.setdefault((key, side, split, group), (annotated, {}))
        if home is not annotated and not annotated.table:
            file.doubt("a record repeats an earlier one's text, and the two count as one", line)
        for mark in marks:
            label = plain.get(mark.label, mark.label)
            vote = _Vote(label, annotated.place, mark.line or line, text[mark.start : mark.end])
            if splits_word(text, *mark[:2]):
                file.faults.doubt(INSIDE_A_WORD, f"{vote.file}, line {vote.line}")
            span_votes = votes.setdefault((key, side, split, (0, len(key)) if is_whole else mark[:2]), [])
            span_votes.append(vote)
            spans[(0, len(home.text)) if is_whole else mark[:2]] = span_votes
    _report_conflicts(votes.values())
    _report_lookalikes(votes)
    documents = []
    for (_, _, split, group), (home, spans) in found.items():
        labels = {span: _majority(span_votes) for span, span_votes in spans.items()}
        with home.file.faults.at_line(home.place, home.line):
            documents.append(Document(home.file.source, _sentences(home, labels), split, group))
    return documents


class _Vote(NamedTuple):
    """The label that one row or record gives a phrase."""

    label: str
    file: str
    line: int
    phrase: str


def _trimmed(annotated: Annotated) -> Annotated:
    """A text with plain spaces and none at its edges, since a stray space does not make another text."""
    lead = len(annotated.text) - len(annotated.text.lstrip())
    marks = [mark._replace(start=mark.start - lead, end=mark.end - lead) for mark in annotated.marks]
    return annotated._replace(text=re.sub(r"[^\S\r\n ]", " ", annotated.text.strip()), marks=marks)


def _majority(votes: Sequence[_Vote]) -> str:
    # Of equal counts, `most_common` gives the one that it met first.
    return Counter(vote.label for vote in reversed(votes)).most_common(1)[0][0]


def _report_conflicts(all_votes: Iterable[Sequence[_Vote]]) -> None:
    conflicts = [
        f"{shown(votes[0].phrase)} is read as {shown(_majority(votes))}: {_places(votes)}"
        for votes in all_votes
        if len({vote.label for vote in votes}) > 1
    ]
    if conflicts:
        rule = "phrases with several labels get the commonest, or on a tie the last"
        log.warning("%s:\n  %s", rule, _first_few(conflicts, "\n  "))


def _report_lookalikes(votes: Mapping[tuple[str, str | None, str, Span], list[_Vote]]) -> None:
    """List the examples that keep different labels, where one may have been meant to correct another.

    They differ only in letter case or split, or one has no context. Two sentences may rightly disagree.
    """
    folded = cache(lambda text: normalize("NFC", " ".join(text.casefold().split())))
    phrases: dict[str, dict[object, list[list[_Vote]]]] = defaultdict(lambda: defaultdict(list))
    for (text, _, _, span), span_votes in votes.items():
        context = None if span == (0, len(text)) else (folded(text), span)
        phrases[folded(span_votes[0].phrase)][context].append(span_votes)
    conflicts = [
        f"{shown(alike[0][0].phrase)}: {_places(chain(*alike))}"
        for contexts in phrases.values()
        for alike in ([list(chain(*contexts.values()))] if None in contexts else contexts.values())
        if len(alike) > 1 and len(set(map(_majority, alike))) > 1
    ]
    if conflicts:
        rule = "phrases keep several labels. To correct a row, repeat its text, letter case and split"
        log.warning("%s:\n  %s", rule, _first_few(conflicts, "\n  "))


def _places(votes: Iterable[_Vote]) -> str:
    lines = defaultdict(list)
    for vote in votes:
        lines[f"{shown(vote.label)} in {vote.file}"].append(str(vote.line))
    return "; ".join(f"{key}, line{'s' * (len(n) > 1)} {_first_few(n, ', ')}" for key, n in lines.items())


def _first_few(items: Sequence[str], separator: str) -> str:
    if len(items) <= _LISTED or log.isEnabledFor(logging.DEBUG):
        return separator.join(items)
    return separator.join([*items[:_LISTED], f"and {len(items) - _LISTED:,} more, which --debug lists"])


def _sentences(annotated: Annotated, labels: Mapping[Span, str]) -> list[Sentence]:
    """The sentences of a text, with the spans of characters in `labels` as their spans of words."""
    if list(labels) == [(0, len(annotated.text))]:
        sentences = [whole_phrase(annotated.text)]
        places = [(0, (0, len(sentences[0].words)))]
    else:
        sentences, places = place_spans(annotated.text, list(labels), by_line=annotated.by_line)
    sentence_spans: list[list[LabelledSpan]] = [[] for _ in sentences]
    for (home, span), label in zip(places, labels.values(), strict=True):
        sentence_spans[home].append((*span, label))
    return [
        replace(sentence, spans=tuple(sorted(spans, key=parents_first)))
        for sentence, spans in zip(sentences, sentence_spans, strict=True)
    ]


def splits_word(text: str, start: int, end: int) -> bool:
    """Whether a span of characters starts or ends inside a word."""
    return any(edge and _IN_WORD.fullmatch(text[edge - 1 : edge + 1]) for edge in (start, end))


def _same(found: str, copy: str) -> bool:
    r"""Whether texts differ only in spaces and in how accents are stored. Label Studio writes LF as `\n`."""
    return len({normalize("NFC", re.sub(r"\\n|[\s\ufeff]", "", text)) for text in (found, copy)}) == 1
