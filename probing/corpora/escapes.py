"""Words as real text, and as a bracketed tree spells them."""

from __future__ import annotations

import re

_BRACKETS = {"LRB": "(", "RRB": ")", "LSB": "[", "RSB": "]", "LCB": "{", "RCB": "}"}
_ESCAPE = re.compile(r"-((?i:[LR][RSC]B))-|\\([/*])|-U\+([0-3][0-9A-F]{3})-", re.ASCII)


def unescape_word(word: str) -> str:
    r"""The text that a treebank's token stands for.

    >>> [unescape_word(word) for word in ("-LRB-", r"1\/2", "cat")]
    ['(', '1/2', 'cat']
    """
    return _ESCAPE.sub(_character, word) if "-" in word or "\\" in word else word


def escape_word(word: str) -> str:
    """`word` as one leaf of a bracketed tree, which both NLTK and this package read as one leaf.

    A word that is an escape already, such as `-LRB-`, stays one.

    >>> [escape_word(word) for word in ("f(x)", "1/2", "2 000")]
    ['f-LRB-x-RRB-', '1/2', '2-U+0020-000']
    """
    word = re.sub(r"(?<=\\)([/*])", r"\\\1", word).replace("(", "-LRB-").replace(")", "-RRB-")
    word = re.sub(r"\s", lambda space: f"-U+{ord(space[0]):04X}-", word)
    # NLTK would take a last backslash to escape the closing bracket.
    return word + " " if word.endswith("\\") else word


def _character(escape: re.Match[str]) -> str:
    bracket, literal, code = escape.groups()
    return _BRACKETS[bracket.upper()] if bracket else literal or chr(int(code, 16))
