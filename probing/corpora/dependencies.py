"""CoNLL-U, as pairs of a governor and a dependent phrase with their relation."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

import conllu
from conllu.exceptions import ParseException

from baselines.errors import UserError
from probing.corpora.faults import MAX_WORDS, TOO_LONG, BadRow, Tally
from probing.corpora.types import LabelledPair, Sentence

FIRST_ROW = re.compile(r"(?:1(?:-\d+)?|0\.1)(?:\t[^\t\n]*){9}$", re.M)
_FIELDS = ("id", "form", "lemma", "upos", "tag", "features", "head", "deprel")


def conllu_documents(lines: Sequence[str], file: str, tally: Tally) -> list[list[Sentence]]:
    """The sentences of each document. `# newdoc` starts one."""
    documents: list[list[Sentence]] = [[]]
    for filled, block in groupby(enumerate(lines, 1), key=lambda row: bool(row[1].strip())):
        rows = list(block)
        if any(re.match(r"# ?newdoc\b", line) for _, line in rows):
            documents.append([])
        if filled and (rows := [row for row in rows if not row[1].startswith("#")]):
            with tally.at_line(file, rows[0][0]):
                documents[-1].append(_sentence(rows))
    return [document for document in documents if document]


def _sentence(rows: list[tuple[int, str]]) -> Sentence:
    if len(rows) > MAX_WORDS:
        raise UserError(TOO_LONG)
    words: list[tuple[int, conllu.Token]] = []
    for number, line in rows:
        if (width := line.rstrip().count("\t") + 1) != 10:
            raise BadRow(f"a row has {width} columns between tabs, not 10", number)
        try:
            [[token]] = conllu.parse(line, fields=_FIELDS)
        except (ParseException, ValueError) as error:
            raise BadRow(f"the row is not CoNLL-U ({error})", number) from None
        # Ranges and empty nodes have tuples for ids.
        if not isinstance(token["id"], tuple):
            words.append((number, token))
    for index, (number, token) in enumerate(words, 1):
        if token["id"] != index:
            raise BadRow(f"word {index} has another ID. A blank line ends each sentence", number)
        if token.get("head") not in range(len(words) + 1) or token.get("deprel", "_") in ("", "_"):
            raise BadRow("a word needs a relation, and a HEAD in its sentence", number)
    pairs = tuple(_relations([token["head"] - 1 for _, token in words], [t["deprel"] for _, t in words]))
    return Sentence(tuple(t["form"] for _, t in words), tuple(t["upos"] for _, t in words), (), pairs)


def _relations(heads: list[int], relations: list[str]) -> Iterator[LabelledPair]:
    """A pair for each word but the root whose subtree is contiguous and has two or more words."""
    subtrees: list[list[int]] = [[] for _ in heads]
    for word in range(len(heads)):
        above = word
        while above >= 0:
            if subtrees[above][-1:] == [word]:
                raise UserError("the heads form a cycle")
            subtrees[above].append(word)
            above = heads[above]
    for head, relation, subtree in zip(heads, relations, subtrees, strict=True):
        if head >= 0 and subtree[-1] + 1 - subtree[0] == len(subtree) > 1:
            yield (head, head + 1), (subtree[0], subtree[-1] + 1), relation.partition(":")[0]
