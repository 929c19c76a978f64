"""brat's standoff format: a `.txt` file, and an `.ann` file of offsets beside it."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace

from baselines.errors import UserError
from probing.corpora.annotations import Annotated, gather, quoted_span
from probing.corpora.faults import Tally, shown
from probing.corpora.sources import TextFile, text_files
from probing.corpora.types import LabelledSpan, Part

_TEXT_BOUND = re.compile(r"T\S+\s+(\S+) +(\d{1,12} \d{1,12}(?:;\d{1,12} \d{1,12})*)(?:\s(.*))?")


def paired_texts(files: Sequence[TextFile]) -> dict[TextFile, TextFile]:
    """The text of each file of annotations, whichever of the two was named."""
    by_name = {file.name: file for file in files}

    def beside(file: TextFile, suffix: str) -> TextFile | None:
        name = file.name[: -len(suffix)] + suffix
        if name not in by_name and os.path.isfile(name):
            by_name[name] = replace(text_files(name, file.encoding)[0], parts=file.parts, named=file.named)
        return by_name.get(name)

    pairs = [
        (beside(file, ".ann"), beside(file, ".txt")) for file in files if file.name.endswith((".ann", ".txt"))
    ]
    return {annotations: text for annotations, text in pairs if annotations and text}


def brat_parts(lines: Sequence[str], file: str, text_file: TextFile, tally: Tally) -> list[Part]:
    """One document. Relations, events, attributes and notes are not read."""
    text = "".join(text_file.lines_with_ends())
    bound = [(number, line.strip()) for number, line in enumerate(lines, 1) if line.lstrip().startswith("T")]
    if "\r\n" in text and not all(_fits(text, line) for _, line in bound):
        # The line ends were converted after the text was annotated.
        unix = text.replace("\r\n", "\n")
        text = unix if sum(_fits(unix, line) - _fits(text, line) for _, line in bound) > 0 else text
    spans = []
    for number, line in bound:
        with tally.at_line(file, number):
            span, has_gap = _span(text, line)
            spans.append(span)
            if has_gap:
                tally.doubt("a discontinuous span is read with the words between", f"{file}, line {number}")
    return gather([Annotated(1, text, tuple(spans))], file, tally, by_line=True)


def _span(text: str, line: str) -> tuple[LabelledSpan, bool]:
    if not (match := _TEXT_BOUND.fullmatch(line)):
        raise UserError(f"{shown(line)} is not an annotation such as 'T1<tab>PER 0 9<tab>Ada Stone'")
    label, offsets, quoted = match.groups()
    pieces = sorted((int(start), int(end)) for start, end in map(str.split, offsets.split(";")))
    start, end = pieces[0][0], max(end for _, end in pieces)
    joined = "".join("".join(text[i:j] for i, j in pieces).split())
    has_gap = len(pieces) > 1 and joined != "".join(text[start:end].split())
    if has_gap and (quoted is None or sorted(joined) == sorted("".join(quoted.split()))):
        quoted = None
    return (*quoted_span(text, start, end, quoted), label), has_gap


def _fits(text: str, line: str) -> bool:
    try:
        _span(text, line)
    except UserError:
        return False
    return True
