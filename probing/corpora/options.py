"""The choices that change how a file is read."""

from __future__ import annotations

from dataclasses import dataclass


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
    """

    encoding: str | None = None
    skip_bad: bool = False
    function_tags: bool = False
    split_lemmas: bool = False
    label_column: int | None = None
    as_trees: bool = False
