"""A preference among spans, which steers training and has no part in the trained model.

Nothing in the loss says which way trees should branch. Left alone, the first steps settle that by the luck
of the initial weights, and a run that turns left does not turn back.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from diora_model.chart.layout import cell_spans
from diora_model.punctuation import cuts_segment, is_punctuation
from diora_model.training.recipes import Recipe


class SpanPrior:
    """Favours spans that end a segment between punctuation marks, and opposes those that cut one."""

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
