"""The choices that change how a file is read."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from baselines.errors import UserError, unknown_name

FORMATS = {
    "trees": "bracketed trees",
    "bio": "BIO columns",
    "conll2012": "CoNLL-2012 columns",
    "conllu": "CoNLL-U",
    "json": "JSON Lines",
    "table": "a table of phrases",
    "export": "an annotation tool's export",
    "brat": "brat",
}


@dataclass(frozen=True)
class ReadOptions:
    """What `load_dataset` and `read_trees` take as keywords.

    Attributes:
        encoding: of files that are not UTF-8 or UTF-16.
        skip_bad: leave out and count malformed sentences, where otherwise the first is an error.
        function_tags: keep `NP-SBJ` apart from `NP`. Indices go either way.
        split_lemmas: read a leaf `word-lemma` as `word`.
        label_column: the column of a CoNLL file that holds the spans, from 1.
        as_trees: treat spans from columns or JSON Lines as a treebank's.
        format: one of `FORMATS`. By default each file's content tells.
        word_column: the column of a CoNLL file that holds the words, from 1.
        columns: a table's headers for our names, as `{"text": "Sentence"}` or `"text=Sentence"`.
        label_names: the names of labels that are numbers, in order, as a list or between commas.
        as_released: read as version 0.1 did, mistakes included, so that its training runs can resume.
    """

    encoding: str | None = None
    skip_bad: bool = False
    function_tags: bool = False
    split_lemmas: bool = False
    label_column: int | None = None
    as_trees: bool = False
    format: str | None = None
    word_column: int | None = None
    columns: str | Mapping[str, str] | None = None
    label_names: str | Sequence[str] = ()
    as_released: bool = False

    def __post_init__(self) -> None:
        if self.format not in (None, *FORMATS):
            raise unknown_name("format", str(self.format), FORMATS)
        if self.word_column is not None and self.word_column < 1:
            raise UserError("--word-column counts from 1")

    @property
    def tag_names(self) -> list[str]:
        """`label_names` as a list."""
        given = [self.label_names] if isinstance(self.label_names, str) else self.label_names
        return [name.strip() for names in given for name in names.split(",") if name.strip()]

    @property
    def headers(self) -> dict[str, str]:
        """`columns` as a mapping, in lower case.

        >>> ReadOptions(columns="text=Sentence, label=Type, main").headers
        {'text': 'sentence', 'label': 'type, main'}
        """
        if not isinstance(self.columns, str):
            pairs = list((self.columns or {}).items())
        else:
            parts = [part.partition("=") for part in re.split(r",(?=\s*\w+\s*=)", self.columns)]
            pairs = [(name, header) for name, _, header in parts]
        if not all(name.strip() and header.strip() for name, header in pairs):
            raise UserError(
                f"--columns takes NAME=HEADER, as in text=Sentence,label=Type, not {self.columns!r}"
            )
        return {name.strip().lower(): header.strip().lower() for name, header in pairs}
