"""What a training step sees: sentences, negative words, a prior on spans, and any trees to learn."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from baselines.encoder import Sentences, Span, Spans
from baselines.errors import UserError
from baselines.runtime.files import digest, file_digest
from baselines.training import SentencesByLength
from diora_model.chart.passes import Chart
from diora_model.chart.stages import dot
from diora_model.decoding import cuts_segment, is_punctuation
from diora_model.layout import cell_index, cell_spans
from diora_model.model import Diora
from diora_model.training.recipes import MIN_WORDS, Recipe

_NEGATIVE_POWER = 0.75
_PAUSES = frozenset({",", ";", ":", "--", "—"})


def split_at_pauses(words: Sequence[str], max_words: int) -> Iterator[Sequence[str]]:
    """A sentence cut after pauses, into pieces as long as `max_words` allows. Some may still be too long.

    >>> [" ".join(piece) for piece in split_at_pauses("a , b , c d e .".split(), 4)]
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


def fitting_sentences(sentences: Iterable[Sequence[str]], recipe: Recipe) -> Iterator[Sequence[str]]:
    """The sentences, or their pieces, of a length that the recipe trains on. There must be some."""
    is_empty = True
    for words in sentences:
        for piece in split_at_pauses(words, recipe.max_words) if recipe.split_long else [words]:
            if MIN_WORDS <= len(piece) <= recipe.max_words:
                is_empty = False
                yield piece
    if is_empty:
        raise UserError(f"the text has no sentence of {MIN_WORDS} to {recipe.max_words} words to train on")


class TrainingText(SentencesByLength):
    """Sentences in lower case."""

    def __init__(self, sentences: Iterable[Sequence[str]]) -> None:
        super().__init__([word.lower() for word in words] for words in sentences)

    def batches(
        self, batch_size: int, negatives: int, seed: int, skip: int = 0
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Endless sentences (batch, words), each time with distinct negative words (negatives,)."""
        negatives = min(negatives, len(self.vocabulary))
        shares = self.counts**_NEGATIVE_POWER
        shares /= shares.sum()
        for step, words in islice(enumerate(self.shuffled(lambda _: batch_size, seed), 1), skip, None):
            random = np.random.default_rng([seed, step])
            yield words, random.choice(len(shares), negatives, replace=False, p=shares)


class SpanPrior:
    """Favours spans that end a segment between punctuation marks, and opposes those that cut one.

    It steers training, and has no part in the trained model. Nothing in the loss says which way trees should
    branch: the first steps settle that by luck, and a run that turns left does not turn back.
    """

    def __init__(self, vocabulary: Sequence[str], recipe: Recipe, device: torch.device) -> None:
        self._is_mark = np.array([is_punctuation(word) for word in vocabulary])
        self._recipe, self._device = recipe, device

    def __call__(self, words: np.ndarray, step: int) -> Tensor | None:
        """The prior (cells, batch) for indices into the vocabulary (batch, words); None if it is all zero."""
        recipe = self._recipe
        bonus = max(recipe.right_bias, 1 - step / recipe.warm_up if recipe.warm_up else 0)
        if not bonus and not recipe.mark_penalty:
            return None
        is_mark = self._is_mark[words.T]
        starts, ends = cell_spans(len(is_mark))
        ends_on_mark = is_mark[ends - 1]
        ends_before_mark = np.concatenate([is_mark, np.ones_like(is_mark[:1])])[ends]
        prior = bonus * (ends_before_mark & ~ends_on_mark)
        prior = prior - recipe.mark_penalty * (ends_on_mark | cuts_segment(is_mark, starts, ends))
        return torch.as_tensor(prior, dtype=torch.float32, device=self._device)


class Guide:
    """A binary tree for every training sentence. Sentences that differ in case alone share the last one.

    Args:
        weight: of the loss on these trees.
        note: where they come from, for the checkpoint's record.
        start: the checkpoint whose weights training starts from.
    """

    def __init__(
        self, sentences: Sentences, trees: Spans, weight: float, note: str, start: Path | None
    ) -> None:
        self.weight, self.note, self.start = weight, note, start
        self.trees = {
            tuple(map(str.lower, words)): tree for words, tree in zip(sentences, trees, strict=True)
        }
        self.fingerprint = digest(trees, weight, start and file_digest(start))


def split_loss(model: Diora, chart: Chart, trees: Spans) -> Tensor:
    """The mean, over the trees' spans of three or more words, of the cross-entropy of each span's split."""
    places = [(row, *node) for row, tree in enumerate(trees) for node in _nodes(tree)]
    row, start, middle, end = torch.tensor(places, device=chart.inside_cells.device).T[..., None]
    every = start + torch.arange(1, chart.length, device=start.device)
    split = torch.minimum(every, end - 1)
    left, right = (
        cell_index(chart.length, split - start - 1, start),
        cell_index(chart.length, end - split - 1, split),
    )
    cells = chart.inside_cells.to(model.inside.bilinear.dtype)
    keys = cells @ (model.inside.bilinear * model.architecture.sharpness)
    scores = dot(keys[left, row], cells[right, row])
    scores = scores + chart.inside_scores[left, row] + chart.inside_scores[right, row]
    return -scores.masked_fill(every >= end, -torch.inf).log_softmax(1).gather(1, middle - start - 1).mean()


def _nodes(tree: Sequence[Span]) -> Iterator[tuple[int, int, int]]:
    """(start, split, end) of each span that has a choice of split. Its left child comes just before it."""
    before = (-1, -1)
    for start, end in sorted(tree):
        if end - start > 2:
            yield start, before[1] if before[0] == start else start + 1, end
        before = start, end
