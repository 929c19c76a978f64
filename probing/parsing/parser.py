"""From lists of words to labelled trees in brackets."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from baselines.encoder import Sentences
from baselines.errors import UserError
from baselines.runtime.files import file_digest
from baselines.runtime.settings import Runtime
from diora_model.encoder import DioraEncoder
from diora_model.shipped import checkpoint_file
from probing.corpora.escapes import escape_word
from probing.corpora.types import LabelledSpan
from probing.parsing.names import SHIPPED_NAMES, Names

WORD_TAG = "_"
# Clusters hold phrases of two words or more, so nothing is known of a sentence of one.
ONE_WORD_LABEL = "X"


class Parser:
    """A checkpoint with its cluster names. By default, the shipped ones.

    >>> (tree,) = Parser().parse([["The", "cat", "sat", "."]])
    >>> len(tree), max(end - start for start, end, label in tree)
    (3, 4)

    Args:
        elmo, word_vectors: where the checkpoint's word vectors are, as for `DioraEncoder`.
    """

    def __init__(
        self,
        checkpoint: Path | None = None,
        names: Path | None = None,
        runtime: Runtime = Runtime(),  # noqa: B008 (it is frozen)
        elmo: str | None = None,
        word_vectors: str | None = None,
    ) -> None:
        self._names = Names.read(names.expanduser() if names else SHIPPED_NAMES)
        kind = self._names.encoder
        path = checkpoint_file(checkpoint, kind)
        if path.is_file() and file_digest(path) != self._names.checkpoint:
            raise UserError(
                f"{names or 'the shipped names'} and {checkpoint or 'the shipped checkpoint'} do not belong "
                "together: names are fitted to one checkpoint. Fit them with --checkpoint FILE --fit-names "
                "NAMES, then parse with --checkpoint FILE --names NAMES"
            )
        self._encoder = DioraEncoder(path, kind=kind, runtime=runtime, elmo=elmo, word_vectors=word_vectors)

    def parse(self, sentences: Sentences) -> list[list[LabelledSpan]]:
        """Each sentence's n-1 brackets as (start, end, label), sorted."""
        trees = self._encoder.trees(sentences)
        if not any(trees):
            return [[] for _ in trees]
        clusters = iter(self._names.nearest(self._encoder.encode(sentences, trees)))
        return [[(i, j, self._names.labels[next(clusters)]) for i, j in tree] for tree in trees]


def bracketed(words: Sequence[str], spans: Iterable[LabelledSpan]) -> str:
    """A tree on one line; "" for no words.

    >>> bracketed(["f(x)", "is", "odd"], [(0, 3, "S"), (1, 3, "VP")])
    '(S (_ f-LRB-x-RRB-) (VP (_ is) (_ odd)))'
    """
    opening: dict[int, str] = defaultdict(str)
    closing: Counter[int] = Counter()
    for start, end, label in sorted(spans, key=lambda span: -span[1]) or [(0, 1, ONE_WORD_LABEL)]:
        opening[start] += f"({escape_word(label)} "
        closing[end - 1] += 1
    return " ".join(
        f"{opening[n]}({WORD_TAG} {escape_word(w)}){')' * closing[n]}" for n, w in enumerate(words)
    )
