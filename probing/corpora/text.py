"""Sentences to train on: SNLI and MultiNLI, plain text, and the words of treebanks."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain, islice
from pathlib import PurePath

from baselines.errors import UserError
from baselines.runtime.progress import progress
from probing.corpora.brackets import RawTree, parse_brackets
from probing.corpora.columns import column_documents, find_layout
from probing.corpora.decoding import NotText
from probing.corpora.escapes import unescape_word
from probing.corpora.faults import Malformed, Tally
from probing.corpora.json_lines import is_content, json_records
from probing.corpora.nli import SENTENCE_FIELDS, sentence_fields, table_records
from probing.corpora.options import ReadOptions
from probing.corpora.reading import corpus_files
from probing.corpora.sources import Source, TextFile, described
from probing.corpora.trees import tree_sentences

_LINES_SAMPLED = 500
_TYPOGRAPHY = str.maketrans({"“": " `` ", "‘": " ` ", "’": "'", "…": " ... "})


def read_sentences(
    paths: Source, *, encoding: str | None = None, tokenized: bool | None = None, skip_bad: bool = False
) -> Iterator[list[str]]:
    """The words of each distinct sentence, in the order of first appearance.

    Args:
        paths: files, folders, globs or archives. Each file's format is told from its content.
        encoding: of files that are not UTF-8 or UTF-16.
        tokenized: whether plain text has spaces between its tokens already. By default each file is judged
            by how its punctuation is spaced.
        skip_bad: go past malformed rows and trees, with a warning.
    """
    files = corpus_files(paths, encoding)
    names = {file.name for file in files}
    tally = Tally(skip_bad)
    seen = set()
    for file in files:
        # The official archives hold each part twice.
        twin = file.name.removesuffix(".txt") + ".jsonl"
        if not file.named and twin in names and re.match("snli|multinli", PurePath(twin).name):
            continue
        try:
            for words in _file_sentences(file, tokenized, tally):
                if words and (key := "\n".join(words)) not in seen:
                    seen.add(key)
                    yield words
        except NotText as error:
            if file.named:
                raise
            tally.doubt("a file is left out", str(error))
    tally.warn()
    if not seen:
        raise UserError(f"{described(paths)} holds no sentences")


def tokenize(line: str) -> list[str]:
    """One sentence of raw text as Penn-style tokens, with brackets as real text.

    >>> tokenize('She said "it isn\\'t (very) far."')
    ['She', 'said', '``', 'it', 'is', "n't", '(', 'very', ')', 'far', '.', "''"]
    """
    # NLTK tells a closing quote by the lack of a space before it, and knows only straight ones.
    line = re.sub(r"\s?(”|(?<=\s)''(?!\S))", '"', " ".join(line.split()))
    return _penn_tokenizer()(" ".join(line.translate(_TYPOGRAPHY).split()))


def split_tokens(line: str) -> list[str]:
    """The words of a line that is tokenized already, as real text.

    A no-break space is part of a word, unless the line has no other spaces.
    """
    separator = r"[ \t\f\v]+" if " " in line.strip() else r"[ \t]|(?<!\d)\s|\s(?!\d)"
    return [unescape_word(token.strip()) for token in re.split(separator, line) if token.strip()]


@cache
def _penn_tokenizer() -> Callable[[str], list[str]]:
    from nltk.tokenize import NLTKWordTokenizer

    return NLTKWordTokenizer().tokenize


def _file_sentences(file: TextFile, tokenized: bool | None, tally: Tally) -> Iterator[list[str]]:
    rest = iter(progress(file.lines(), label=f"reading {file.basename}", unit=" lines"))
    head = list(islice(rest, _LINES_SAMPLED))
    lines = chain(head, rest)
    first = next(filter(is_content, head), "").strip()
    if re.match(r'\{\s*"', first):
        yield from _record_sentences(json_records(lines, file.name, tally), file.name, tally)
    elif re.match(r'\[\s*(\{\s*"|\{?$)', first):
        raise UserError(f"{file.name} is one JSON array, where JSON Lines has one object a line")
    elif (records := table_records(head, rest, file)) is not None:
        yield from _record_sentences(records, file.name, tally)
    elif _are_trees("\n".join(head)):
        for sentence in tree_sentences("\n".join(lines), file.name, ReadOptions(), tally):
            yield list(sentence.words)
    elif layout := find_layout(head, file.name, None):
        for document in column_documents(list(lines), file.name, layout, ReadOptions(), tally):
            yield from (list(sentence.words) for sentence in document)
    else:
        if 2 * sum("\t" in line.strip() for line in head) > sum(bool(line.strip()) for line in head):
            wanted = ", ".join(SENTENCE_FIELDS)
            raise UserError(f"{file.name} is a table, but no header names a column of sentences: {wanted}")
        if tokenized is None:
            tokenized = _is_tokenized(head)
        yield from map(split_tokens if tokenized else tokenize, lines)


def _record_sentences(records: Iterable[tuple[int, dict]], file: str, tally: Tally) -> Iterator[list[str]]:
    # Each premise comes three times or more in a row.
    previous: list[tuple[str, str]] = []
    for number, record in records:
        words = record.get("words")
        if isinstance(words, list) and all(isinstance(word, str) for word in words):
            yield words
            continue
        try:
            fields = sentence_fields(record)
        except ValueError as error:
            tally.reject(Malformed(file, number, str(error)))
            continue
        for text, parse in fields:
            if (text, parse) not in previous:
                yield split_tokens(parse) if parse else tokenize(text)
        previous = fields


def _are_trees(head: str) -> bool:
    """Prose may open with a bracket too, but it has more outside brackets than trees have."""
    parsed = list(parse_brackets(head))
    nested = sum(isinstance(tree, RawTree) and len(list(tree.root.walk())) > 1 for tree in parsed)
    return 2 * nested > len(parsed) or bool(re.search(r"^\s*\(\s*[A-Z]*\s*\([A-Z]+[-\s]", head, re.M))


def _is_tokenized(head: list[str]) -> bool:
    text = "\n".join(head)
    spaced = len(re.findall(r" [,.?!](?= |$)", text, re.M))
    attached = len(re.findall(r"\w(?:,(?= )|[.?!] *$)", text, re.M))
    return spaced > 4 * attached
