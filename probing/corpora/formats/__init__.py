"""The one table of formats, by which every command tells what a file is and reads it.

To add a format, write its test and its reader beside those of related formats, and enter them in `FORMATS`.
"""

from __future__ import annotations

import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any, NamedTuple

from baselines.errors import UserError, unknown_name
from baselines.runtime.progress import progress
from probing.corpora.formats import conll, exports, json_lines, pairs, standoff, text, trees
from probing.corpora.formats.annotations import Annotated, gather
from probing.corpora.formats.pair_tables import (
    MATCHING_COLUMNS,
    find_names,
    find_pairs,
    read_names,
    read_pairs,
)
from probing.corpora.formats.phrase_tables import COLUMNS_WANTED, find_tables, read_tables
from probing.corpora.raw_text import place_spans
from probing.corpora.sources import (
    WSJ_FILE,
    InputFile,
    ReadOptions,
    Source,
    TextFile,
    Wanted,
    described,
    text_files,
)
from probing.corpora.splits import Document, split_named
from probing.corpora.types import SPLITS, FaultLog, NotACorpus, Unrelated, shown

log = logging.getLogger(__name__)


class Format(NamedTuple):
    """A kind of file.

    Attributes:
        title: what messages call it.
        test: from a file to what its reader needs, such as its columns; or to something false if it differs.
        read: from the file and that finding to documents, texts with spans of characters, or lists of words.
        options: those of `FORMAT_OPTIONS` that its reader heeds.
        preferred: whether, in a folder that has this format, files of formats not preferred are left out.
    """

    title: str
    test: Callable[[InputFile], Any]
    read: Callable[[InputFile, Any], Iterable[Document | Annotated | list[str]]]
    options: tuple[str, ...] = ()
    preferred: bool = False


_OF_TREES = ("function_tags", "split_lemmas")
_OF_COLUMNS = ("word_column", "label_column")
_OF_TABLES = ("columns", "label_names", "offsets")
_OF_CONLL2012 = (*_OF_COLUMNS, "function_tags")
FORMAT_OPTIONS = _OF_TREES + _OF_COLUMNS + _OF_TABLES

# A file has the first format whose test it passes, so those with the surest signs come first.
FORMATS = {
    "brat": Format("brat", lambda file: file.text_file, standoff.read_brat, ("offsets",)),
    "webanno": Format("WebAnno TSV", standoff.find_webanno_layers, standoff.read_webanno, ("label_column",)),
    "pubtator": Format("PubTator", standoff.is_pubtator, standoff.read_pubtator, ("offsets",)),
    "strings": Format("a JSON list of strings", json_lines.find_strings, text.read_strings),
    "sentences": Format("a table of sentences", text.find_records, text.read_records, ("columns",)),
    "json": Format("JSON Lines", json_lines.has_word_spans, json_lines.read_word_spans, preferred=True),
    "export": Format("an annotation tool's export", exports.find_records, exports.read_export, _OF_TABLES),
    "conll2012": Format("CoNLL-2012 columns", conll.find_conll2012, conll.read_columns, _OF_CONLL2012, True),
    "bio": Format("BIO or IO columns", conll.find_tag_columns, conll.read_columns, _OF_COLUMNS, True),
    "conllu": Format("CoNLL-U", pairs.is_conllu, pairs.read_conllu),
    "table": Format("a table of phrases", find_tables, read_tables, _OF_TABLES),
    "matching": Format("names with their right entries", find_names, read_names, ("columns",)),
    "similarity": Format("similarity scores", find_pairs, read_pairs, ("columns",)),
    "trees": Format("bracketed trees", trees.holds_trees, trees.read_treebank, _OF_TREES, preferred=True),
    "text": Format("plain text", text.is_plain_text, text.read_plain_text),
}
# How files that fit no format begin, and what they are.
_SIGNS = {
    r"version https://git-lfs": "a Git LFS pointer. Fetch the file with `git lfs pull`",
    r"(?i:<!doctype html|<html)": "a web page. Download the raw file in its place",
    r"<[?\w]": "XML. Export the annotations as CoNLL, WebAnno TSV, brat, PubTator or JSON Lines",
    r"T\d+\t\S+ \d+ \d+": "brat's annotations, which need their .txt file beside them",
    r"[^\n()]{1,40}[\t ,]\"?\(\s*([^\s()]+\s*)?\(": "trees, each with other text before it on its line",
    r'.*[,;"][BI]-\w+"?$|.*[,;]"?O"?$': "a CSV of tags. CoNLL columns have tabs or spaces, and no quotes",
}


class IdentifiedFile(NamedTuple):
    """A file, the name of its format, and what that format's test found."""

    file: InputFile
    format: str
    found: Any

    def read(self) -> Iterable[Document | Annotated | list[str]]:
        """What the format's reader gives."""
        return FORMATS[self.format].read(self.file, self.found)

    def sentences(self) -> Iterator[Sequence[str]]:
        """The words of each sentence, whatever is annotated in it. Files without spans are streamed."""
        for item in self.read():
            if isinstance(item, Annotated):
                yield from (sentence.words for sentence in place_spans(item.text, [], by_line=True)[0])
            elif isinstance(item, Document):
                for sentence in item.sentences:
                    yield from (sentence.words, *(words for words, _ in sentence.related))
            else:
                yield item

    @property
    def preferred(self) -> bool:
        """Whether other formats beside it are left out. LitBank's coreference lies beside its entities."""
        return FORMATS[self.format].preferred and not getattr(self.found, "unparsed", False)


def open_files(
    source: Source, options: ReadOptions, faults: FaultLog, wanted: Wanted = "spans", prose: bool = False
) -> list[InputFile]:
    """The files of `source`, not yet read. A text with brat's annotations beside it counts as one file."""
    if options.format not in (None, *FORMATS):
        raise unknown_name("format", str(options.format), FORMATS)
    files = text_files(source, options.encoding, prose)
    # The Penn Treebank holds each article four times over, and other corpora beside the WSJ.
    wsj = [file for file in files if WSJ_FILE.fullmatch(file.basename)]
    if wsj and len(wsj) < len(files) and not any(file.named for file in files):
        log.warning("reading the %d parsed WSJ files, and not %d others", len(wsj), len(files) - len(wsj))
        files = wsj
    may_be_brat = options.format in (None, "brat") and not wsj
    texts = standoff.paired_texts(files) if may_be_brat else {}
    if texts:
        paired = {file.name for pair in texts.items() for file in pair}
        files = [file for file in files if file.name not in paired and not file.name.endswith(".conf")]
        if wanted == "sentences":
            files, texts = sorted([*files, *texts.values()], key=lambda file: file.parts), {}
    return [InputFile(file, options, faults, wanted, texts.get(file)) for file in (*texts, *files)]


def identify(file: InputFile) -> IdentifiedFile:
    """The format of a file, or a `NotACorpus` that says what the file seems to be."""
    named = file.options.format
    # The Penn Treebank's suffix spares its many files the tests of the other formats.
    guesses = ["trees", *FORMATS] if file.suffix == ".mrg" and trees.NESTED.match(file.opening) else FORMATS
    for name in {None: guesses, "table": ["table", "similarity", "matching"]}.get(named, [str(named)]):
        if name == "text" and not named and conll.find_tag_columns(file, doubtful=True):
            other = "a header such as phrase and label, for a table"
            other += ", or --format text for a phrase on each line" * (file.wanted != "spans")
            cause = "the rows may be phrases, or the words of a text with their tags"
            raise NotACorpus(f"{file.name}, line 1: {cause}. Give --format bio for tags, or {other}")
        if found := FORMATS[name].test(file):
            return IdentifiedFile(file, name, found)
    if named == "matching":
        raise NotACorpus(f"{file.name}, line 1: {MATCHING_COLUMNS}")
    raise _refusal(file, f"the file does not fit --format {named}" if named else f"no {file.wanted} found")


def check_options(format: str, options: ReadOptions) -> None:
    """Refuse the options that the reader of `format` would ignore."""
    for option in FORMAT_OPTIONS:
        if getattr(options, option) and option not in FORMATS[format].options:
            raise UserError(f"--{option.replace('_', '-')} does not apply to {FORMATS[format].title}")


def tree_files(source: Source, options: ReadOptions, faults: FaultLog) -> Iterator[InputFile]:
    """The files of `source`, which all have to be treebanks."""
    check_options("trees", options)
    for file in open_files(source, options, faults):
        if not trees.holds_trees(file):
            raise _refusal(file, "not a treebank")
        yield file


def read_documents(source: Source, options: ReadOptions, faults: FaultLog) -> list[Document]:
    """All the documents in `source`, less the files that are no part of the corpus."""
    matches = []
    refused: list[tuple[TextFile, UserError]] = []
    for file in open_files(source, options, faults):
        try:
            matches.append(identify(file))
        except NotACorpus as error:
            refused.append((file.source, error))
            if file.source.named:
                raise
    if preferred := {match.format for match in matches if match.preferred and match.file.opening}:
        for match in [m for m in matches if m.format not in preferred and not m.preferred]:
            if not match.file.source.named:
                matches.remove(match)
                cause = f"holds {FORMATS[match.format].title}. Choose it with --format {match.format}"
                refused.append((match.file.source, Unrelated(f"{match.file.name} {cause}")))
    documents = documents_of(matches, refused) if matches else []
    if not any(document.sentences for document in documents):
        faults.warn()
        raise refused[0][1] if refused else UserError(f"{described(source)} holds no sentences")
    _leave_out(refused, documents, faults)
    return documents


def documents_of(
    matches: Sequence[IdentifiedFile], refused: list[tuple[TextFile, UserError]] | None = None
) -> list[Document]:
    """The documents of files that are one corpus, in order, less the sentences that have no words.

    Args:
        refused: takes the files of folders that turn out to be no corpus, which are otherwise an error.
    """
    layouts = {match.file: match.found for match in matches if isinstance(match.found, conll.Layout)}
    layouts = layouts and dict(conll.with_levels(layouts))
    items: list[object] = []
    for match in progress(matches, label="reading", unit="file"):
        try:
            items += list(match._replace(found=layouts.get(match.file, match.found)).read())
        except NotACorpus as error:
            if refused is None or match.file.source.named:
                raise
            refused.append((match.file.source, error))
    if texts := [item for item in items if isinstance(item, Annotated)]:
        items += gather(texts)
    documents: dict[str, list[Document]] = {match.file.name: [] for match in matches}
    formats, faults = {match.file.name: match.format for match in matches}, matches[0].file.faults
    for document in (item for item in items if isinstance(item, Document)):
        name, kept = document.file.name, tuple(sentence for sentence in document.sentences if sentence.words)
        if wordless := len(document.sentences) - len(kept):
            faults.skip("no words", "skipped for having no words", f"{wordless:,} in {name}", wordless)
        documents[name].append(replace(document, sentences=kept, format=formats[name]))
    return _once_each([document for in_file in documents.values() for document in in_file], faults)


def _once_each(documents: list[Document], faults: FaultLog) -> list[Document]:
    """Where files annotate one text differently, each text as the last file that marks anything has it.

    doccano and INCEpTION write a file for each annotator, and INCEpTION's curated copy comes last.
    """
    versions: dict[tuple[str | None, str], list[Document]] = defaultdict(list)
    for document in documents:
        has_text = any(sentence.text for sentence in document.sentences)
        if document.format == "webanno" or document.format in ("brat", "pubtator", "export") and has_text:
            characters = "".join(word for sentence in document.sentences for word in sentence.words)
            versions[split_named(document.file.parts), characters].append(document)
    shared = [found for found in versions.values() if found[0].file is not found[-1].file]
    if all(document.sentences == found[0].sentences for found in shared for document in found):
        return documents
    dropped = set()
    for found in shared:
        kept = max(reversed(found), key=lambda document: any(s.spans or s.pairs for s in document.sentences))
        for document in (document for document in found if document.file is not kept.file):
            dropped.add(id(document))
            doubt = "a text is in several files, and the last that annotates it is read"
            faults.skip("by a second annotator", doubt, f"{kept.file.name}, not {document.file.name}")
    return [document for document in documents if id(document) not in dropped]


def _leave_out(
    refused: list[tuple[TextFile, UserError]], documents: list[Document], faults: FaultLog
) -> None:
    """Warn of a folder's other files, but refuse those named like the corpus's own, as its damaged parts."""
    suffixes = {PurePath(document.file.basename).suffix for document in documents} - {"", ".txt"}
    for file, refusal in refused:
        stem, suffix = os.path.splitext(file.basename)
        alike = suffix in suffixes and (stem in SPLITS or not isinstance(refusal, Unrelated))
        if alike or stem in SPLITS and suffix in ("", ".txt"):
            if not faults.skip_bad:
                raise refusal
            faults.skipped["unreadable files"] += 1
        faults.doubt("a file is left out", str(refusal))


def _refusal(file: InputFile, verdict: str) -> NotACorpus:
    """The error for a file that is not what is wanted, which says what it seems to be."""
    whole = "\n".join(file.sample)
    line = whole.count("\n", 0, len(whole) - len(file.opening)) + 1
    lead = f"{file.name}, line {line}: {verdict}: it seems to be"
    file.options = replace(file.options, format=None)
    if title := next((format.title for format in FORMATS.values() if format.test(file)), None):
        return NotACorpus(f"{lead} {title}")
    if json_lines.is_json(file):
        description, unrelated = json_lines.describe(file)
        return (Unrelated if unrelated else NotACorpus)(f"{lead} {description}")
    for sign, kind in _SIGNS.items():
        if re.match(sign, whole.lstrip(), re.M):
            return NotACorpus(f"{lead} {kind}")
    first = file.opening.partition("\n")[0]
    if file.is_table or "\t" in first.strip():
        start = f" that starts {shown(first)}" if first else ""
        return NotACorpus(f"{lead} a table{start}, but {COLUMNS_WANTED}")
    return NotACorpus(f"{lead} plain text, or columns with no tags such as B-PER and O")
