"""Tells each file's format from its content, and reads a source into documents."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

from baselines.errors import UserError
from baselines.runtime.progress import progress
from probing.corpora.brackets import RawTree, parse_brackets, start_of_content
from probing.corpora.columns import column_documents
from probing.corpora.decoding import NotText
from probing.corpora.faults import Malformed, NotACorpus, Tally, Unrelated
from probing.corpora.json_lines import is_unrelated, json_sentences
from probing.corpora.layout import Layout, find_layout, with_levels
from probing.corpora.options import ReadOptions
from probing.corpora.sources import Source, TextFile, described, text_files
from probing.corpora.trees import tree_sentences
from probing.corpora.types import SPLITS, Sentence

WSJ_FILE = re.compile(r"wsj_(\d\d)(\d\d)\.(mrg|parse)", re.I)

_NESTED_BRACKETS = re.compile(r"^[^\S\n]*\(\s*([^\s()]+\s*)?\(", re.M)
_BIO_ROW = re.compile(r"[^)]*\s(O|[BISU]-[^\s()]+)\s*$", re.M)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Document:
    """Sentences that a split keeps together: a file, or a marked part of one."""

    file: TextFile
    format: str
    sentences: tuple[Sentence, ...]


@dataclass(frozen=True)
class _Found:
    """A file whose format is known."""

    file: TextFile
    format: str
    lines: list[str]
    layout: Layout | None = None


def read_documents(source: Source, options: ReadOptions, tally: Tally) -> list[Document]:
    """All the documents in `source`, less the sentences that have no words."""
    strangers: list[tuple[TextFile, UserError]] = []

    @contextmanager
    def setting_aside(file: TextFile) -> Iterator[None]:
        try:
            yield
        except (NotACorpus, NotText) as error:
            if file.named:
                raise
            strangers.append((file, error))

    files = []
    for file in corpus_files(source, options.encoding):
        with setting_aside(file):
            files.append(_identify(file, options))
    if options.label_column is None:
        levels = iter(with_levels([(found.lines, found.layout) for found in files if found.layout]))
        files = [replace(found, layout=next(levels)) if found.layout else found for found in files]
    documents = []
    for found in progress(files, label="reading", unit="file"):
        with setting_aside(found.file):
            documents += _with_words(_read(found, options, tally), found.file, tally)
    if not any(document.sentences for document in documents):
        tally.warn()
        raise strangers[0][1] if strangers else UserError(f"{described(source)} holds no sentences")
    _leave_out(strangers, documents, tally)
    return documents


def _with_words(documents: list[Document], file: TextFile, tally: Tally) -> list[Document]:
    if wordless := sum(not sentence.words for document in documents for sentence in document.sentences):
        tally.skipped["no words"] += wordless
        tally.doubt("skipped for having no words", f"{wordless:,} in {file.name}")
    return [replace(d, sentences=tuple(s for s in d.sentences if s.words)) for d in documents]


def _leave_out(strangers: list[tuple[TextFile, UserError]], documents: list[Document], tally: Tally) -> None:
    """Folders hold notes and scripts too, but a file named like the corpus's own is a damaged part of it."""
    suffixes = {PurePath(document.file.basename).suffix for document in documents} - {"", ".txt"}
    for file, refusal in strangers:
        stem, suffix = os.path.splitext(file.basename)
        alike = suffix in suffixes and (stem in SPLITS or not isinstance(refusal, Unrelated))
        if alike or stem in SPLITS and suffix in ("", ".txt"):
            if not tally.skip_bad:
                raise refusal
            tally.skipped["unreadable files"] += 1
        tally.doubt("a file is left out", str(refusal))


def read_trees(source: Source, *, keep_empty: bool = False, **reading: Any) -> list[Sentence]:
    """The trees of one unsplit source, in order.

    Args:
        source: a file, folder, glob or archive, `-` for standard input, or several of these.
        keep_empty: give a sentence of no words for a tree that has none, such as a failed parse `(())`.
        reading: fields of `ReadOptions`.
    """
    options = ReadOptions(**reading)
    tally = Tally(options.skip_bad)
    sentences = [
        sentence
        for file in corpus_files(source, options.encoding)
        for sentence in tree_sentences(_tree_text(file), file.name, options, tally)
        if sentence.words or keep_empty
    ]
    tally.warn()
    return sentences


def read_raw_trees(source: Source, *, encoding: str | None = None) -> Iterator[RawTree]:
    """The trees of one source just as they are written, each with its file and line."""
    for file in corpus_files(source, encoding):
        for tree in parse_brackets(_tree_text(file), file.name):
            if isinstance(tree, Malformed):
                raise tree
            yield tree


def corpus_files(source: Source, encoding: str | None) -> list[TextFile]:
    """The files of `source` that are worth reading.

    The Penn Treebank holds each article four times over, and other corpora beside the WSJ.
    """
    files = text_files(source, encoding)
    wsj = [file for file in files if WSJ_FILE.fullmatch(file.basename)]
    if wsj and len(wsj) < len(files) and not any(file.named for file in files):
        log.warning("reading the %d parsed WSJ files, and not %d others", len(wsj), len(files) - len(wsj))
        return wsj
    return files


def _tree_text(file: TextFile) -> str:
    text = "\n".join(file.lines())
    if not _holds_trees(text):
        raise _not_a_corpus(text, file.name, "it has no bracketed trees")
    return text


def _holds_trees(text: str) -> bool:
    start = start_of_content(text)
    return text[start : start + 1] in ("(", "") or bool(_NESTED_BRACKETS.search(text, 0, 1 << 16))


def _identify(file: TextFile, options: ReadOptions) -> _Found:
    lines = list(file.lines())
    text = "\n".join(lines)
    start = start_of_content(text)

    def may_be(*formats: str) -> bool:
        return options.format in (None, *formats)

    if text.startswith(("{", "["), start) and is_unrelated(text):
        raise Unrelated(f"{file.name}, line 1: not a corpus of spans: this JSON has no words, tokens or text")
    if may_be("json") and re.compile(r'\{\s*"').match(text, start):
        return _Found(file, "json", lines)
    # A column file may open with a bracket too, but its label follows before any bracket closes.
    opens_tree = _NESTED_BRACKETS.match(opening := text[start : start + 200]) and not _BIO_ROW.match(opening)
    in_columns = options.format in ("bio", "conll2012") or may_be() and not opens_tree
    if in_columns and (layout := find_layout(lines, file.name, options)):
        return _Found(file, "bio" if layout.width else "conll2012", lines, layout)
    if may_be("trees") and _holds_trees(text):
        return _Found(file, "trees", lines)
    if options.format:
        raise NotACorpus(f"{file.name}, line 1: the file does not fit --format {options.format}")
    raise _not_a_corpus(text, file.name, "it has no bracketed trees, CoNLL labels or JSON Lines")


def _read(found: _Found, options: ReadOptions, tally: Tally) -> list[Document]:
    name = found.file.name
    if found.layout:
        parts = column_documents(found.lines, name, found.layout, options, tally)
    elif found.format == "json":
        parts = [list(json_sentences(found.lines, name, tally))]
    else:
        parts = [list(tree_sentences("\n".join(found.lines), name, options, tally))]
    return [Document(found.file, found.format, tuple(part)) for part in parts]


def _not_a_corpus(text: str, file: str, otherwise: str) -> NotACorpus:
    start = start_of_content(text)
    known = {
        r"1(-\d+)?(\t[^\t\n]*){9}$": "it is CoNLL-U, which has dependencies and no phrases",
        r'\[\s*\{\s*"': "it is one JSON array, where JSON Lines has one object a line",
        r"[^\n()]{1,40}[\t ,]\"?\(\s*([^\s()]+\s*)?\(": "each tree has other text before it on its line",
        r'.*[,;"][BI]-\w+"?$|.*[,;]"?O"?$': "it is a CSV. CoNLL columns have tabs or spaces, and no quotes",
        r"version https://git-lfs": "it is a Git LFS pointer. Fetch the file with `git lfs pull`",
    }
    cause = next((why for sign, why in known.items() if re.compile(sign, re.M).match(text, start)), otherwise)
    line = text.count("\n", 0, start) + 1
    return NotACorpus(f"{file}, line {line}: not a treebank: {cause}")
