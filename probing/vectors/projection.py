"""Any encoder, reduced by PCA or rescaled, as its vectors on the training split say."""

from __future__ import annotations

from functools import cached_property

import torch
from torch import Tensor

from baselines.encoder import PhraseEncoder, Sentences, Spans, Storage
from baselines.runtime.files import digest
from baselines.runtime.matmul import linear, matmul
from probing.vectors.source import VectorSource
from probing.vectors.spans import SpanSet
from probing.vectors.standardising import usable

ALGORITHM_VERSION = 1
FITTED_SPANS = 8000
_POWER_STEPS = 5


class _Fitted(PhraseEncoder):
    """A function of `inner`'s vectors that is fitted on `train`, thinned evenly to `FITTED_SPANS`."""

    cheap = True

    def __init__(self, inner: PhraseEncoder, train: SpanSet, source: VectorSource) -> None:
        self._inner, self._train, self._source = inner, train, source
        self.about = inner.about

    def storage(self) -> Storage | None:
        return self._inner.storage()

    def _vectors(self, chunk: SpanSet, step: int = 1) -> Tensor:
        return torch.cat(
            [self._source.encode(block, chunk)[::step].clone() for block in self._inner.blocks()], 1
        )

    def _sample(self) -> Tensor:
        step = -(-len(self._train) // FITTED_SPANS)
        return torch.cat([self._vectors(chunk, step) for _, chunk in self._train.placed_chunks()])


class Projected(_Fitted):
    """The coordinates of `inner`'s vectors along their `width` principal axes."""

    def __init__(self, inner: PhraseEncoder, width: int, train: SpanSet, source: VectorSource) -> None:
        super().__init__(inner, train, source)
        self.dim = width
        self.fingerprint = digest(
            "pca", ALGORITHM_VERSION, inner.fingerprint, width, train.sentences, train.spans
        )

    def encode(self, sentences: Sentences, spans: Spans) -> Tensor:
        mean, axes = self._fit
        blocks, chunk = self._inner.blocks(), SpanSet(sentences, spans)
        widths = [block.dim for block in blocks]
        parts = zip(blocks, mean.split(widths), axes.split(widths), strict=True)
        return torch.stack([matmul(self._source.encode(b, chunk) - m, a) for b, m, a in parts]).sum(0)

    @cached_property
    def _fit(self) -> tuple[Tensor, Tensor]:
        mean = (sample := self._sample()).mean(0)
        return mean, principal_axes(sample.sub_(mean), self.dim)


class Scaled(_Fitted):
    """`inner`'s vectors, standardised in each dimension and then scaled to length one."""

    def __init__(self, inner: PhraseEncoder, train: SpanSet, source: VectorSource) -> None:
        super().__init__(inner, train, source)
        self.dim = inner.dim
        self.fingerprint = digest("unit", ALGORITHM_VERSION, inner.fingerprint, train.key)

    def encode(self, sentences: Sentences, spans: Spans) -> Tensor:
        mean, deviation = self._fit
        return torch.nn.functional.normalize(
            self._vectors(SpanSet(sentences, spans)).sub_(mean).div_(deviation)
        )

    @cached_property
    def _fit(self) -> tuple[Tensor, Tensor]:
        deviation, mean = torch.std_mean(self._sample(), 0, correction=0)
        return mean, usable(deviation, mean)


def principal_axes(centred: Tensor, width: int) -> Tensor:
    """(dim, width), by subspace iteration (Halko et al. 2011). Axes past the data's rank are zero."""
    spare = min(*centred.shape, width + 30)
    start = torch.randn(centred.shape[1], spare, generator=torch.Generator().manual_seed(0))
    basis = start.to(centred.device)
    for _ in range(_POWER_STEPS):
        image = _orthonormal(matmul(centred, basis))
        basis = _orthonormal(linear(image.T.contiguous(), centred.T).T)
    _, size, turn = torch.linalg.svd(matmul(centred, basis).cpu(), full_matrices=False)
    axes = basis @ (turn.T * (size > 1e-5 * size[0]))[:, :width].to(basis.device)
    return torch.nn.functional.pad(axes, (0, width - axes.shape[1]))


def _orthonormal(columns: Tensor) -> Tensor:
    # On the CPU, since not every device has QR and these matrices are narrow.
    return torch.linalg.qr(columns.cpu()).Q.contiguous().to(columns.device)
