"""Reads the files of a source into documents, leaving out those that are no part of the corpus."""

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
from probing.corpora.brackets import RawTree, parse_brackets
from probing.corpora.brat import paired_texts
from probing.corpora.decoding import NotText
from probing.corpora.faults import Malformed, NotACorpus, Tally, Unrelated
from probing.corpora.formats import Found, holds_trees, identify, not_a_corpus, read_parts
from probing.corpora.layout import with_levels
from probing.corpora.options import FORMATS, ReadOptions
from probing.corpora.sources import Source, TextFile, described, text_files
from probing.corpora.trees import tree_sentences
from probing.corpora.types import SPLITS, Sentence

WSJ_FILE = re.compile(r"wsj_(\d\d)(\d\d)\.(mrg|parse)", re.I)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Document:
    """Sentences that a split keeps together: a file, a marked part of one, or one text of a table.

    Attributes:
        format: one of `FORMATS`.
        split, group: from the user's columns of those names.
    """

    file: TextFile
    format: str
    sentences: tuple[Sentence, ...]
    split: str = ""
    group: str = ""

    def in_group(self, group: str) -> Document:
        """This document with `group` on each of its sentences."""
        return replace(self, sentences=tuple(replace(sentence, group=group) for sentence in self.sentences))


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

    listed = corpus_files(source, options.encoding)
    brat = paired_texts(listed) if options.format in (None, "brat") else {}
    files = [Found(file, "brat", list(file.lines()), text_file=text) for file, text in brat.items()]
    paired = {file.name for pair in brat.items() for file in pair}
    for file in listed:
        if file.name not in paired and not (brat and file.name.endswith(".conf")):
            with setting_aside(file):
                files.append(identify(file, options))
    if options.label_column is None:
        levels = iter(with_levels([(found.lines, found.layout) for found in files if found.layout]))
        files = [replace(found, layout=next(levels)) if found.layout else found for found in files]
    documents: list[Document] = []
    has_primary = False
    for found in progress(sorted(files, key=lambda found: found.is_secondary), label="reading", unit="file"):
        with setting_aside(found.file):
            if (
                has_primary
                and found.is_secondary
                and found.format != documents[0].format
                and not found.file.named
            ):
                raise Unrelated(f"{found.file.name} holds {FORMATS[found.format]}. Choose it with --format")
            documents += (own := _documents(found, options, tally))
            has_primary |= not found.is_secondary and any(document.sentences for document in own)
    position = {file.name: index for index, file in enumerate(listed)}
    documents.sort(key=lambda document: position.get(document.file.name, 0))
    if not any(document.sentences for document in documents):
        tally.warn()
        raise strangers[0][1] if strangers else UserError(f"{described(source)} holds no sentences")
    _leave_out(strangers, documents, tally)
    return documents


def _documents(found: Found, options: ReadOptions, tally: Tally) -> list[Document]:
    parts = read_parts(found, options, tally)
    if wordless := sum(not sentence.words for part in parts for sentence in part.sentences):
        tally.skipped["no words"] += wordless
        tally.doubt("skipped for having no words", f"{wordless:,} in {found.file.name}")
    return [
        Document(found.file, found.format, tuple(s for s in sentences if s.words), split, group)
        for sentences, split, group in parts
    ]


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
    if not holds_trees(text):
        raise not_a_corpus(text, file.name, "it has no bracketed trees")
    return text
