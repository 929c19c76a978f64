"""Sentences to train on: SNLI and MultiNLI, plain text, and the words of treebanks."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import PurePath

from baselines.errors import UserError
from baselines.runtime.progress import progress
from probing.corpora.brackets import RawTree, parse_brackets
from probing.corpora.columns import column_documents
from probing.corpora.decoding import NotText
from probing.corpora.delimited import header_cells, tab_rows
from probing.corpora.dependencies import FIRST_ROW, conllu_documents
from probing.corpora.escapes import unescape_word
from probing.corpora.faults import Malformed, Tally, Unrelated
from probing.corpora.json_lines import is_content, is_unrelated, json_records
from probing.corpora.layout import find_layout
from probing.corpora.nli import COLUMNS_ADVICE, SENTENCE_FIELDS, sentence_fields, table_records
from probing.corpora.options import ReadOptions
from probing.corpora.raw_text import tokenizers
from probing.corpora.reading import corpus_files
from probing.corpora.sources import Source, TextFile, described
from probing.corpora.splits import split_named
from probing.corpora.trees import tree_sentences

_LINES_SAMPLED = 500
_LONGEST_PROSE = 1_000_000
_TYPOGRAPHY = str.maketrans({"“": " `` ", "‘": " ` ", "’": "'", "…": " ... "})


def read_sentences(
    paths: Source,
    *,
    encoding: str | None = None,
    tokenized: bool | None = None,
    skip_bad: bool = False,
    columns: str | Mapping[str, str] | None = None,
    train_only: bool = False,
    repeats: bool = False,
    labelled_only: bool = False,
    as_released: bool = False,
) -> Iterator[list[str]]:
    """The words of each distinct sentence, in the order of first appearance.

    The original DIORA reads SNLI and MultiNLI with `train_only`, `repeats` and `labelled_only`.

    Args:
        paths: files, folders, globs or archives. Each file's format is told from its content.
        encoding: of files that are not UTF-8 or UTF-16.
        tokenized: whether plain text has spaces between its tokens already. By default each file is judged
            by how its punctuation is spaced.
        skip_bad: go past malformed rows and trees, with a warning.
        columns: the headers of a table's sentences, as `"text=Sentence"`.
        train_only: leave out the files of a folder or archive that are named for dev or test.
        repeats: give a sentence each time that it occurs.
        labelled_only: leave out NLI pairs whose annotators did not agree: their `gold_label` is `-`.
        as_released: read as version 0.1 did, mistakes included, so that its training runs can resume.
    """
    files = corpus_files(paths, encoding)
    names = {file.name for file in files}
    options = ReadOptions(columns=columns, as_released=as_released)
    reader = _Reader(options, Tally(skip_bad), tokenized, repeats, labelled_only)
    seen, found = set(), False
    for file in files:
        # The official archives hold each part twice.
        twin = file.name.removesuffix(".txt") + ".jsonl"
        if not file.named and twin in names and re.match("snli|multinli", PurePath(twin).name):
            continue
        if train_only and not file.named and split_named(file.parts) in ("dev", "test"):
            continue
        try:
            for words in filter(None, reader.sentences(file)):
                if not repeats:
                    if (key := "\n".join(words)) in seen:
                        continue
                    seen.add(key)
                found = True
                yield words
        except (NotText, Unrelated) as error:
            if file.named:
                raise
            reader.tally.doubt("a file is left out", str(error))
    reader.tally.warn()
    if not found:
        raise UserError(f"{described(paths)} holds no sentences")


def tokenize(line: str) -> list[str]:
    """One sentence of raw text as Penn-style tokens, with brackets as real text.

    >>> tokenize('She said "it isn\\'t (very) far."')
    ['She', 'said', '``', 'it', 'is', "n't", '(', 'very', ')', 'far', '.', "''"]
    """
    # NLTK tells a closing quote by the lack of a space before it, and knows only straight ones.
    line = re.sub(r"\s?(”|(?<=\s)''(?!\S))", '"', " ".join(line.split()))
    _, word_tokenizer = tokenizers()
    return word_tokenizer.tokenize(" ".join(line.translate(_TYPOGRAPHY).split()))


def split_tokens(line: str) -> list[str]:
    """The words of a line that is tokenized already, as real text.

    A no-break space is part of a word, unless the line has no other spaces.
    """
    separator = r"[ \t\f\v]+" if " " in line.strip() else r"[ \t]|(?<!\d)\s|\s(?!\d)"
    return [unescape_word(token.strip()) for token in re.split(separator, line) if token.strip()]


@dataclass(frozen=True)
class _Reader:
    options: ReadOptions
    tally: Tally
    tokenized: bool | None
    repeats: bool
    labelled_only: bool

    def sentences(self, file: TextFile) -> Iterator[list[str]]:
        rest = iter(progress(file.lines(), label=f"reading {file.basename}", unit=" lines"))
        head = list(islice(rest, _LINES_SAMPLED))
        first = next(filter(is_content, head), "").strip()
        if first in ("{", "[") and not self.options.as_released:
            head += rest
        lines = chain(head, rest)
        if first.startswith(("{", "[")) and not self.options.as_released:
            if is_unrelated("\n".join(head)) and not file.named:
                raise Unrelated(f"{file.name} is JSON with no words, tokens or text")
            if first == "{":
                raise UserError(f"{file.name} is one JSON object, where JSON Lines has one object a line")
        if re.match(r'\{\s*"', first):
            yield from self._of_records(json_records(lines, file.name, self.tally), file.name)
        elif re.match(r'\[\s*(\{\s*"|\{?$)', first):
            raise UserError(f"{file.name} is one JSON array, where JSON Lines has one object a line")
        elif (records := table_records(head, rest, file, self.options)) is not None:
            yield from self._of_records(records, file.name)
        elif _are_trees("\n".join(head)):
            for sentence in tree_sentences("\n".join(lines), file.name, self.options, self.tally):
                yield list(sentence.words)
        elif layout := find_layout(head, file.name, self.options):
            for document in column_documents(list(lines), file.name, layout, self.options, self.tally):
                yield from (list(sentence.words) for sentence in document)
        elif FIRST_ROW.match(first) and not self.options.as_released:
            for document in conllu_documents(list(lines), file.name, self.tally):
                yield from (list(sentence.words) for sentence in document)
        else:
            yield from self._of_prose(head, lines, file)

    def _of_prose(self, head: list[str], lines: Iterable[str], file: TextFile) -> Iterator[list[str]]:
        filled = [line for line in head if line.strip()]
        is_csv = file.basename.lower().endswith(".csv") and not self.options.as_released
        tabbed = 2 * sum("\t" in line.strip() for line in filled) > len(filled)
        if tabbed or (not self.options.as_released and _is_comma_table(filled, is_csv)):
            cause = f"no header names a column of sentences ({', '.join(SENTENCE_FIELDS)})"
            raise UserError(f"{file.name}, line 1: this is a table, but {cause}. {COLUMNS_ADVICE}")
        tokenized = _is_tokenized(head) if self.tokenized is None else self.tokenized
        for number, line in enumerate(lines, 1):
            if len(line) > _LONGEST_PROSE and not self.options.as_released:
                cause = f"the line is longer than {_LONGEST_PROSE:,} characters. Put each sentence on a line"
                self.tally.reject(Malformed(file.name, number, cause))
                continue
            if is_csv:
                line = "\t".join(next(tab_rows([line], 0, quoted=True))[1])
            yield split_tokens(line) if tokenized else tokenize(line)

    def _of_records(self, records: Iterable[tuple[int, dict]], file: str) -> Iterator[list[str]]:
        named = list(self.options.headers.values())
        # Each premise comes three times or more in a row.
        previous: list[tuple[str, str]] = []
        for number, record in records:
            tagged = "ner_tags" in record and not self.options.as_released
            words = record.get("words", record.get("tokens") if tagged else None)
            if isinstance(words, list) and all(isinstance(word, str) for word in words):
                yield words
                continue
            if self.labelled_only and record.get("gold_label") == "-":
                continue
            with self.tally.at_line(file, number):
                fields = sentence_fields(record, named)
                for text, parse in fields:
                    if self.repeats or (text, parse) not in previous:
                        yield split_tokens(parse) if parse else tokenize(text)
                previous = fields


def _is_comma_table(lines: list[str], is_csv: bool) -> bool:
    """Whether nearly all lines have the same number of cells. In prose, a space follows a comma."""
    for separator in ",;":
        rows = [header_cells(line[: 1 << 16], separator) for line in lines]
        [(width, count)] = Counter(map(len, rows)).most_common(1) or [(0, 0)]
        tight = sum(bool(re.search(rf"{separator}[^\s\d]|\D{separator}\S", line)) for line in lines)
        if width > 1 and count > 1 and count >= 0.75 * len(rows) and (is_csv or tight >= count):
            return True
    return False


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
