"""Controls that know nothing of the words."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from baselines.encoder import PhraseEncoder, Sentences, Spans, check_spans
from baselines.runtime.files import digest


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


class RandomVectors(PhraseEncoder):
    """Gaussian noise, drawn anew for each span of each distinct sentence. Its score is that of chance."""

    dim = 128
    cheap = True

    def __init__(self, seed: int, device: torch.device) -> None:
        self._seed, self._device = seed, device
        self.fingerprint = digest("random vectors", 1, seed)

    def encode(self, sentences: Sentences, spans: Spans) -> Tensor:
        check_spans(sentences, spans)
        texts = (int(digest(self._seed, list(words)), 16) for words in sentences)
        seeds = [[text, *span] for text, own in zip(texts, spans, strict=True) for span in own]
        drawn = [np.random.default_rng(seed).standard_normal(self.dim, np.float32) for seed in seeds]
        return torch.from_numpy(np.array(drawn, np.float32).reshape(-1, self.dim)).to(self._device)
