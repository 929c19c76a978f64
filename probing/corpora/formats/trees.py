"""Bracketed trees: as they are written, and as sentences without wrappers, traces or function tags.

NLTK's reader is not used, because it gives no line numbers and drops or splits some words without saying so.
Nothing here recurses, so a tree's depth is bounded by `MAX_DEPTH` alone.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

from baselines.errors import UserError
from probing.corpora.sources import InputFile, ReadOptions, start_of_content
from probing.corpora.splits import Document
from probing.corpora.types import MAX_WORDS, TOO_LONG, FaultLog, Malformed, NotACorpus, Sentence, shown

MAX_DEPTH = 5_000
WRAPPERS = frozenset({"", "ROOT", "TOP", "S1", "VROOT", "Root", "Top", "root", "top"})

# Only ASCII white space separates words: `2 000` with a no-break space is one.
_WORD = r"[^\s()](?:[^ \t\n\f\v()]*[^\s()])?"
_TOKEN = re.compile(
    rf"\(\s*(?P<tag>[^\s()]+)(?:\s+(?P<word>{_WORD})\s*|[ ](?P<space>[\xa0\u2000-\u200a\u202f\u3000]+))\)"
    r"|(?P<open>\(\s*(?P<label>[^\s()]*))"
    r"|(?P<close>\))"
    r"|(?P<comment>^(?:#|;;|%%|//)[^\n]*)"
    rf"|(?P<bare>{_WORD})",
    re.M,
)
_LINE_OPENING = re.compile(r"^([^\S\n]*)\(\s*([^\s()]*)", re.M)
_NEVER_CLOSED = "the tree is never closed: a ')' is missing, or a word holds a '(' that should be -LRB-"
_SURPLUS = "the tree has one ')' too many, or a word holds a ')' that should be -RRB-"
_BRACKETS = {"LRB": "(", "RRB": ")", "LSB": "[", "RSB": "]", "LCB": "{", "RCB": "}"}
_ESCAPE = re.compile(r"-((?i:[LR][RSC]B))-|\\([/*])|-U\+([0-3][0-9A-F]{3})-", re.ASCII)
NESTED = re.compile(r"^[^\S\n]*\(\s*([^\s()]+\s*)?\(", re.M)
_NOT_TEXT = frozenset({"-NONE-", "-none-", "-DFL-", "ID", "CODE", "METADATA"})
_TRACE = re.compile(r"\*([A-Z?]+\*(-\d+)?|-\d+)")
_ODD_LEAF = re.compile(r"\((?:META\s|(?i:lemma)\s|[^\s()]+\s*\))")
_SPACED_LEAF = re.compile(r"\(\s*[^\s()]+\s+[^\s()]+\s+[^\s()]")
# Among so many phrases of untagged words, lengths would differ.
_MANY_LEAVES = 20
_PENN_OPEN_CLASS = re.compile(r"NNP?S?|CD|JJ|RB|IN|FW|VB[DGNPZ]?")
_ABOUT_THE_TREE = ("ID", "URL", "COMMENT")


@dataclass(eq=False, slots=True)
class Node:
    """A pair of brackets. `label` is "" where there is none, and a child that is a string is a word."""

    label: str
    children: list[Node | str] = field(repr=False)

    @property
    def word(self) -> str | None:
        """The word, if this node is a tag over one."""
        only = self.children[0] if len(self.children) == 1 else None
        return only if isinstance(only, str) else None

    def walk(self) -> Iterator[Node]:
        """This node and all below it, parents first and from left to right."""
        waiting: list[Node | str] = [self]
        while waiting:
            if isinstance(node := waiting.pop(), Node):
                yield node
                waiting += node.children[::-1]


@dataclass(frozen=True, eq=False)
class RawTree:
    """A tree with its wrapper, empty elements, function tags and escapes intact.

    Attributes:
        line: where it starts, from 1.
        flush_left: whether it goes on, unindented, after a line that might have ended it.
    """

    root: Node
    file: str
    line: int
    flush_left: bool = False


def parse_brackets(text: str, file: str = "text") -> Iterator[RawTree | Malformed]:
    """Each tree in `text`, or in its place the reason that it cannot be read.

    >>> [tree] = parse_brackets("( (NP-SBJ (DT a) (NN cat)) )")
    >>> [node.label for node in tree.root.walk()]
    ['', 'NP-SBJ', 'DT', 'NN']
    """
    return _Parser(text, file).trees()


class _Parser:
    """Finds the trees in a text, and after a fault the place where the next one starts."""

    def __init__(self, text: str, file: str) -> None:
        self.text, self.file = text, file
        self.line_ends = [end.start() for end in re.finditer("\n", text)]

    def trees(self) -> Iterator[RawTree | Malformed]:
        # A surplus bracket ends a tree early and shows only after its remains have been read as
        # further trees. So trees are held back until one comes that is plainly no such remnant.
        pending: list[RawTree] = []
        first = position = 0
        while (position := start_of_content(self.text, position)) < len(self.text):
            if self.text[position] == "(":
                if not pending or self._starts_afresh(position, first, pending[0]):
                    yield from pending
                    pending, first = [], position
                try:
                    tree, position = self._tree(position)
                    pending.append(tree)
                    continue
                except Malformed as error:
                    yield from pending
                    yield error
                    first = position
            elif self.text[position] == ")" and pending:
                yield Malformed(self.file, pending[0].line, _SURPLUS, self._line(position))
            else:
                stray = self.text[position : position + 50].partition("\n")[0]
                cause = f"text outside any tree: {shown(stray)}"
                if pending and self._column(position) > self._column(first):
                    yield Malformed(self.file, pending[0].line, cause, self._line(position))
                else:
                    yield from pending
                    yield Malformed(self.file, self._line(position), cause)
                    first = position
            pending = []
            position = self._next_tree(position, first)
        yield from pending

    def _tree(self, start: int) -> tuple[RawTree, int]:
        """The tree that opens at `start`, and the offset of its end."""
        text = self.text
        top = Node("", [])
        stack = [top]
        leaves = 0
        unindented = flush_left = False
        for token in _TOKEN.finditer(text, start):
            kind = token.lastgroup
            if kind == "close":
                stack.pop()
            elif kind == "open":
                node = Node(token["label"], [])
                if len(stack) > 1 and text[token.start() - 1] == "\n":
                    might_have_ended = (
                        text[max(start, token.start() - 80) : token.start()].rstrip()[-1:] == ")"
                    )
                    unindented = unindented or not might_have_ended
                    like_root = node.label == stack[1].label and not unindented
                    if leaves and (like_root or node.label in WRAPPERS and stack[1].label in WRAPPERS):
                        raise self._fault(start, _NEVER_CLOSED, token.start())
                    flush_left = not unindented
                elif node.label in ("ROOT", "TOP") and leaves and node.label == stack[1].label:
                    raise self._fault(start, _NEVER_CLOSED, token.start())
                stack[-1].children.append(node)
                stack.append(node)
                if len(stack) > MAX_DEPTH + 1:
                    raise self._fault(start, f"the tree is nested deeper than the limit of {MAX_DEPTH:,}")
            elif kind != "comment":
                word = token[kind or 0]
                stack[-1].children.append(word if kind == "bare" else Node(token["tag"], [word]))
                leaves += 1
                if leaves > MAX_WORDS:
                    raise self._fault(start, _NEVER_CLOSED if unindented or flush_left else TOO_LONG)
            if len(stack) == 1:
                [root] = top.children
                assert isinstance(root, Node)
                return RawTree(root, self.file, self._line(start), flush_left), token.end()
        raise self._fault(start, _NEVER_CLOSED)

    def _starts_afresh(self, position: int, first: int, earlier: RawTree) -> bool:
        """Whether the bracket at `position` cannot be a remnant of the tree that opened at `first`."""
        if earlier.root.label in WRAPPERS:
            return self._label(position) in WRAPPERS or self._column(position) == 0
        return self._column(position) <= self._column(first) or self._label(position) in WRAPPERS

    def _next_tree(self, fault: int, first: int) -> int:
        """Where to go on after a fault in the tree that opened at `first`."""
        label = self._label(first) if self.text[first] == "(" else None
        if label and label in WRAPPERS:
            again = re.compile(rf"\(\s*{label}[\s(]").search(self.text, fault + 1)
            if again and self._line(again.start()) == self._line(fault):
                return again.start()
        for opening in _LINE_OPENING.finditer(self.text, fault + 1):
            if opening[2] in WRAPPERS and label in WRAPPERS | {None}:
                return opening.start()
            after_blank = self.text[max(0, opening.start() - 2) : opening.start()] == "\n\n"
            plausible = after_blank or opening[2] == label or not self._unindented
            if plausible and len(opening[1]) <= self._column(first):
                return opening.start()
        return len(self.text)

    @cached_property
    def _unindented(self) -> bool:
        """Whether this text lays its trees out over lines without indenting them."""
        return len(re.findall(r"\([^\s()]* *\n\(", self.text)) > 1 + len(self.line_ends) / 10

    def _label(self, position: int) -> str:
        token = _TOKEN.match(self.text, position)
        return (token["tag"] or token["label"] or "") if token else ""

    def _line(self, position: int) -> int:
        return bisect_left(self.line_ends, position) + 1

    def _column(self, position: int) -> int:
        line = self._line(position)
        return position - (self.line_ends[line - 2] + 1 if line > 1 else 0)

    def _fault(self, start: int, cause: str, next_tree: int | None = None) -> Malformed:
        if next_tree is not None:
            cause += f". The next tree starts on line {self._line(next_tree)}"
        return Malformed(self.file, self._line(start), cause)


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


def holds_trees(file: InputFile) -> bool:
    """Whether a file has bracketed trees near its start. A file of a treebank may also be empty."""
    head = file.opening[: 1 << 16]
    if file.wanted == "spans":
        is_page = re.match(r"(?i)<(\?xml|!doctype|html)", "".join(file.head[:1]))
        return not (head or file.is_binary or is_page) or head.startswith("(") or bool(NESTED.search(head))
    # Prose may open with a bracket too, but it has more outside brackets than trees have.
    parsed = list(parse_brackets(head))
    nested = sum(isinstance(tree, RawTree) and len(list(tree.root.walk())) > 1 for tree in parsed)
    return 2 * nested > len(parsed) or bool(re.search(r"^\s*\(\s*[A-Z]*\s*\([A-Z]+[-\s]", head, re.M))


def read_treebank(file: InputFile, _: object = None) -> list[Document]:
    """A file of trees as one document. A tree of empty elements gives a sentence with no words."""
    return [Document(file.source, tuple(_sentences(file)))]


def raw_trees(file: InputFile) -> Iterator[RawTree]:
    """The trees of a file just as they are written. The first that is malformed is an error."""
    for tree in parse_brackets(file.text, file.name):
        if isinstance(tree, Malformed):
            raise tree
        yield tree


def _sentences(file: InputFile) -> Iterator[Sentence]:
    parsed = list(parse_brackets(file.text, file.name))
    trees = [tree for tree in parsed if isinstance(tree, RawTree)]
    _refuse_other_notations(trees[:50])
    if _ODD_LEAF.search(file.text):
        _standardise(trees)
    options = file.options
    if _SPACED_LEAF.search(file.text) and _drop_spaced_lemmas(trees, file):
        # The hyphens that remain are the words' own.
        options = replace(options, split_lemmas=False)
    normaliser = _Normaliser(trees, options, file.faults)
    for tree in parsed:
        if isinstance(tree, Malformed):
            file.faults.reject(tree)
            continue
        with file.at_line(tree.line):
            yield normaliser.sentence(tree)


@cache
def phrase_label(label: str, function_tags: bool = False) -> str:
    """A label without its indices and alternatives, and unless they are wanted, its function tags.

    >>> phrase_label("NP-SBJ-1"), phrase_label("ADVP|PRT=2"), phrase_label("NP-SBJ=2", function_tags=True)
    ('NP', 'ADVP', 'NP-SBJ')
    """
    if label.startswith("-"):
        return label
    unwanted = r"[-=]\d+(?=[-=;|]|$)|\|[^-=]*|;.*|##.*" if function_tags else r"(?:[-=|;]|##).*"
    return label[:1] + re.sub(unwanted, "", label[1:])


class _Normaliser:
    """Reads the trees of one file. Where a tree alone is ambiguous, the others decide."""

    def __init__(self, trees: Sequence[RawTree], options: ReadOptions, faults: FaultLog) -> None:
        self.trees, self.options, self.faults = trees, options, faults
        self.mostly_historical = 2 * sum(map(_has_id, trees)) > len(trees)
        self.mostly_flush_left = 2 * sum(tree.flush_left for tree in trees) >= len(trees)

    def sentence(self, tree: RawTree) -> Sentence:
        historical = self.mostly_historical or _has_id(tree)
        words: list[str] = []
        tags: list[str] = []
        spans: list[list] = []
        # A list on the stack is a span that ends once all above it has been read.
        waiting: list[Node | str | list] = [*self._unwrapped(tree)[::-1]]
        while waiting:
            item = waiting.pop()
            if isinstance(item, list):
                item[1] = len(words)
                continue
            if isinstance(item, str):
                tag, word = "", item
            elif item.label in _NOT_TEXT:
                continue
            elif (tagged := item.word or self._spaced_word(item, tree)) is not None:
                tag, word = item.label, tagged
            else:
                self._check(item, tree, historical)
                spans.append([len(words), 0, phrase_label(item.label, self.options.function_tags)])
                waiting.append(spans[-1])
                waiting += item.children[::-1]
                continue
            if historical and _is_historical_empty(word):
                continue
            if word[0] == "*" and _TRACE.fullmatch(word):
                self._doubt("read as a word, though it looks like a trace without -NONE-", tree, word)
            words.append(unescape_word(_without_lemma(word) if self.options.split_lemmas else word))
            tags.append(tag.partition("##")[0] or tag)
        if historical and not self.options.split_lemmas and len(words) > 3 and all("-" in w for w in words):
            self._doubt("words are read with their lemmas; --split-lemmas removes those", tree, words[0])
        if tree.flush_left and not self.mostly_flush_left:
            self._doubt("read as one tree, though its lines are not indented", tree)
        return Sentence(tuple(words), tuple(tags), tuple((i, j, label) for i, j, label in spans if i < j))

    def _unwrapped(self, tree: RawTree) -> list[Node | str]:
        if tree.root.word is not None and tree.root.label not in _NOT_TEXT:
            self._doubt("a tagged word outside any phrase is read as a sentence", tree, tree.root.word)
        inside: list[Node | str] = []
        waiting: list[Node | str] = [tree.root]
        while waiting:
            item = waiting.pop()
            # An unlabelled bracket is a wrapper only around the whole tree.
            outermost = not waiting and not inside
            if (
                isinstance(item, Node)
                and item.word is None
                and item.label in WRAPPERS
                and (item.label or outermost)
            ):
                waiting += item.children[::-1]
            else:
                inside.append(item)
        return inside

    def _check(self, node: Node, tree: RawTree, historical: bool) -> None:
        """Refuse, or warn of, a phrase that is not a label over other nodes."""
        if not node.label:
            cause = "a bracket has no label" if node.children else "a word is a bracket: write it as -LRB-"
            raise UserError(cause)
        if not node.children:
            self.faults.leaves_dropped += 1
            self._doubt("a tag with no word is left out", tree, node.label)
        for child in node.children:
            if isinstance(child, str) and not (historical and _is_historical_empty(child)):
                if any(isinstance(other, Node) and not other.children for other in node.children):
                    cause = f"the word at {shown(child)} holds brackets: write them as -LRB- and -RRB-"
                    raise UserError(cause)
                self._doubt("words without a tag are read as words of the phrase above them", tree, child)
                break

    def _spaced_word(self, node: Node, tree: RawTree) -> str | None:
        """`New York` for `(NNP New York)`, but None for `(NP New York)`."""
        if not node.children or isinstance(node.children[0], Node):
            return None
        pieces = [child for child in node.children if isinstance(child, str)]
        if len(pieces) < len(node.children):
            return None
        if node.label not in self._tags and not _PENN_OPEN_CLASS.fullmatch(node.label):
            return None
        self._doubt("a tag over several tokens is read as one word", tree, " ".join(pieces))
        return " ".join(pieces)

    @cached_property
    def _tags(self) -> set[str]:
        """The labels that are never over a node, if this file tags most of its words."""
        tags, phrases = [], set()
        bare = 0
        for node in (node for tree in self.trees for node in tree.root.walk()):
            if node.word is not None:
                tags.append(node.label)
                continue
            bare += sum(isinstance(child, str) for child in node.children)
            if any(isinstance(child, Node) for child in node.children):
                phrases.add(node.label)
        return set(tags) - phrases - {"NP", "VP", "PP", "ADJP", "ADVP"} if len(tags) > bare else set()

    def _doubt(self, what: str, tree: RawTree, text: str = "") -> None:
        self.faults.doubt(what, f"{tree.file}, line {tree.line}" + (f" ({shown(text)})" if text else ""))


def _has_id(tree: RawTree) -> bool:
    """Whether a tree has an `ID` node, as those of the Penn historical family have."""
    return any(isinstance(child, Node) and child.label == "ID" for child in tree.root.children)


def _is_historical_empty(word: str) -> bool:
    return word == "0" or word[0] == "*"


def _without_lemma(word: str) -> str:
    """`word-lemma` less its lemma. A hyphenated word usually has as many hyphens in its lemma."""
    hyphens = [index for index in range(1, len(word) - 1) if word[index] == "-"]
    return word[: hyphens[len(hyphens) // 2]] if hyphens else word


def _refuse_other_notations(trees: Sequence[RawTree]) -> None:
    """Refuse a file in another notation whole, or `--skip-bad` would keep what passes for Penn trees."""
    for cause, shows in (
        ("it is in CGEL or PENMAN notation, with roles such as :Head", _has_role),
        ("its brackets have no labels", _has_unlabelled_child),
    ):
        odd = [tree for tree in trees if any(map(shows, tree.root.walk()))]
        if 2 * len(odd) > len(trees):
            raise NotACorpus(
                f"{odd[0].file}, line {odd[0].line}: not a labelled Penn-style treebank: {cause}"
            )


def _has_role(node: Node) -> bool:
    return len(node.children) > 1 and any(
        isinstance(child, str) and re.fullmatch(r":[A-Za-z][-\w]{2,}", child) for child in node.children
    )


def _has_unlabelled_child(node: Node) -> bool:
    if node.label in WRAPPERS and len(node.children) == 1:
        return False
    return any(isinstance(child, Node) and child.children and not child.label for child in node.children)


def _standardise(trees: Sequence[RawTree]) -> None:
    """Rewrite in place the trees of a file whose leaves are not `(TAG word)`, to read as Penn trees do."""
    nodes = [node for tree in trees for node in tree.root.walk()]
    for tree in trees:
        if tree.root.label in WRAPPERS:
            tree.root.children = [child for child in tree.root.children if not _is_metadata(child)]
    for node in nodes:
        if len(node.children) > 1 and isinstance(node.children[0], str):
            _drop_lemma(node)
    leaves = [node for node in nodes if _is_leaf(node)]
    wrapped = sum(len(node.children) == 1 and _is_bracketed_word(node.children[0]) for node in nodes)
    if 2 * wrapped > len(leaves):
        _unwrap_words(nodes)


def _is_leaf(node: Node) -> bool:
    return all(isinstance(child, str) for child in node.children)


def _is_bracketed_word(child: Node | str) -> bool:
    return isinstance(child, Node) and bool(child.label) and not child.children


def _is_metadata(child: Node | str) -> bool:
    """Whether a node is Greynir's `(META (ID-LOCAL ...) (URL ...))`. In OntoNotes, META is a phrase."""
    return (
        isinstance(child, Node)
        and child.label == "META"
        and any(
            isinstance(field, Node) and field.label.startswith(_ABOUT_THE_TREE) for field in child.children
        )
    )


def _drop_lemma(node: Node) -> None:
    """Reduce Greynir's `(no hundurinn (lemma hundur))`, and any notes beside the lemma, to the word."""
    notes = [child for child in node.children if isinstance(child, Node)]
    if any(note.label.lower() == "lemma" for note in notes) and all(map(_is_leaf, notes)):
        node.children = [" ".join(child for child in node.children if isinstance(child, str))]


def _drop_spaced_lemmas(trees: Sequence[RawTree], file: InputFile) -> bool:
    """Reduce CESS's `(TAG word lemma)` to the word, if nearly all leaves are so. Returns whether they are.

    Trees without tags have `(NP the cat)` too, but only a lemma often repeats the word before it.
    """
    nodes = [node for tree in trees for node in tree.root.walk() if node.label not in _NOT_TEXT]
    traces = {node for node in nodes if node.word and _is_historical_empty(node.word)}
    worded = [n for n in nodes if n not in traces and any(isinstance(child, str) for child in n.children)]
    [(width, count)] = Counter(len(n.children) for n in worded if _is_leaf(n)).most_common(1) or [(0, 0)]
    if width < 2 or count < 0.9 * len(worded):
        return False
    leaves = {n: list(map(str, n.children)) for n in worded if _is_leaf(n) and len(n.children) == width}
    repeats = sum(word.lower() == lemma.lower() for word, lemma, *_ in leaves.values())
    if not file.options.split_lemmas:
        if repeats > max(1, count / 5):
            file.doubt("leaves are read as (TAG word lemma), without the lemma", trees[0].line)
        elif count < _MANY_LEAVES:
            return False
        else:
            cause = f"nearly all leaves have {width} words, as in (TAG word lemma)"
            advice = "Give --split-lemmas to read the first alone. If all are words, give each a tag"
            raise UserError(f"{file.name}, line {trees[0].line}: {cause}. {advice}")
    for node in leaves:
        del node.children[1:]
    for node in traces:
        node.label = "-NONE-"
    return True


def _unwrap_words(nodes: Sequence[Node]) -> None:
    """Make words of the idn-treebank's `(NN (pesta olahraga))`, and traces of its `(*-1)` and `(0)`."""
    words = {node for node in nodes if node.label and _is_leaf(node)}
    for node in nodes:
        for index, child in enumerate(node.children):
            if isinstance(child, str) or child not in words:
                continue
            alone = len(node.children) == 1
            if not child.children and (child.label[0] == "*" or child.label == "0" and node.label != "CD"):
                node.children[index] = Node("-NONE-", [child.label])
            elif alone or not child.children:
                node.children[index] = " ".join([child.label, *map(str, child.children)])
