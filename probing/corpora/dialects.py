"""Rewrites trees whose leaves are not `(TAG word)`, so that they read as Penn trees do."""

from __future__ import annotations

from collections.abc import Sequence

from probing.corpora.brackets import WRAPPERS, Node, RawTree

_ABOUT_THE_TREE = ("ID", "URL", "COMMENT")


def standardise(trees: Sequence[RawTree]) -> None:
    """Change the trees of one file in place."""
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
    """Greynir's `(META (ID-LOCAL ...) (URL ...))`. In OntoNotes, META is a phrase."""
    return (
        isinstance(child, Node)
        and child.label == "META"
        and any(
            isinstance(field, Node) and field.label.startswith(_ABOUT_THE_TREE) for field in child.children
        )
    )


def _drop_lemma(node: Node) -> None:
    """Greynir's `(no hundurinn (lemma hundur))`, which may have other notes beside the lemma."""
    notes = [child for child in node.children if isinstance(child, Node)]
    if any(note.label.lower() == "lemma" for note in notes) and all(map(_is_leaf, notes)):
        node.children = [" ".join(child for child in node.children if isinstance(child, str))]


def _unwrap_words(nodes: Sequence[Node]) -> None:
    """The idn-treebank's `(NN (pesta olahraga))`. Its empty elements are `(*)`, `(*-1)` and `(0)`."""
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
