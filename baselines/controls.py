"""A control that knows nothing of the words."""

from __future__ import annotations

import torch
from torch import Tensor

from baselines.encoder import PhraseEncoder, Sentences, Spans, check_spans


class SpanLength(PhraseEncoder):
    """The span's length in words, one-hot. Spans of `dim` words and more share the last place."""

    dim = 40
    fingerprint = "span-length-1"
    cheap = True

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def encode(self, sentences: Sentences, spans: Spans) -> Tensor:
        check_spans(sentences, spans)
        places = [min(end - start, self.dim) - 1 for own in spans for start, end in own]
        return torch.eye(self.dim, device=self._device)[places]
