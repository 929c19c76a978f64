"""The seeded stream of training batches."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import count

import numpy as np

from baselines.errors import UserError
from baselines.runtime.files import digest
from diora_model.training.recipes import MIN_WORDS

_NEGATIVE_POWER = 0.75
_PAUSES = frozenset({",", ";", ":", "--", "—"})


def pieces(words: Sequence[str], max_words: int) -> Iterator[Sequence[str]]:
    """A sentence cut after pauses, into pieces as long as `max_words` allows. Some may still be too long.

    >>> [" ".join(piece) for piece in pieces("a , b , c d e .".split(), 4)]
    ['a , b ,', 'c d e .']
    """
    start = end = 0
    for place, word in enumerate(words, 1):
        if word in _PAUSES or place == len(words):
            if place - start > max_words and end > start:
                yield words[start:end]
                start = end
            end = place
    yield words[start:]


class TrainingText:
    """Lower-cased sentences of `MIN_WORDS` to `max_words` words, grouped by length.

    Attributes:
        vocabulary: the word types. Batches hold indices into it.
        counts: how often each occurs.
        size: the number of sentences.
        fingerprint: a hash of the sentences.
    """

    def __init__(self, sentences: Iterable[Sequence[str]], max_words: int) -> None:
        index: dict[str, int] = {}
        by_length = defaultdict(list)
        for words in sentences:
            if MIN_WORDS <= len(words) <= max_words:
                by_length[len(words)].append([index.setdefault(word.lower(), len(index)) for word in words])
        if not by_length:
            raise UserError(f"the text has no sentence of {MIN_WORDS} to {max_words} words to train on")
        self.vocabulary = list(index)
        self.fingerprint = digest(self.vocabulary, by_length)
        self._groups = [np.array(by_length[length]) for length in sorted(by_length)]
        self.counts = np.bincount(np.concatenate([group.ravel() for group in self._groups]))
        self.size = sum(map(len, self._groups))

    def batches(
        self, batch_size: int, negatives: int, seed: int, skip: int = 0
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Endless sentences (batch, words), each time with distinct negative words (negatives,).

        A length is drawn in proportion to its sentences, and those come in shuffled rounds. The stream is a
        function of the arguments alone, so that every process and every resumed run sees the same one.
        """
        negatives = min(negatives, len(self.vocabulary))
        by_word = self.counts**_NEGATIVE_POWER
        by_word /= by_word.sum()
        by_length = np.array([len(group) for group in self._groups]) / self.size
        random = np.random.default_rng(seed)
        waiting = [np.empty(0, dtype=np.int64) for _ in self._groups]
        for step in count():
            which = random.choice(len(self._groups), p=by_length)
            while len(waiting[which]) < batch_size:
                waiting[which] = np.append(waiting[which], random.permutation(len(self._groups[which])))
            rows, waiting[which] = waiting[which][:batch_size], waiting[which][batch_size:]
            if step >= skip:
                own = np.random.default_rng([seed, step + 1])
                yield self._groups[which][rows], own.choice(len(by_word), negatives, replace=False, p=by_word)
