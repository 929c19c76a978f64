"""Any encoder, reduced by PCA to a given width."""

from __future__ import annotations

from functools import cached_property

import torch
from torch import Tensor

from baselines.encoder import PhraseEncoder, Sentences, Spans, Storage
from baselines.runtime.files import digest
from baselines.runtime.matmul import linear, matmul
from probing.vectors.source import VectorSource
from probing.vectors.spans import SpanSet

ALGORITHM_VERSION = 1
FITTED_SPANS = 8000
_POWER_STEPS = 5


class Projected(PhraseEncoder):
    """The coordinates of `inner`'s vectors along their `width` principal axes.

    Args:
        train: the spans that the axes are fitted on, thinned evenly to at most `FITTED_SPANS`.
    """

    def __init__(self, inner: PhraseEncoder, width: int, train: SpanSet, source: VectorSource) -> None:
        self._inner, self._train, self._source = inner, train, source
        self.dim = width
        self.about = inner.about
        self.fingerprint = digest(
            "pca", ALGORITHM_VERSION, inner.fingerprint, width, train.sentences, train.spans
        )

    def storage(self) -> Storage | None:
        return self._inner.storage()

    def encode(self, sentences: Sentences, spans: Spans) -> Tensor:
        mean, axes = self._fit
        blocks, chunk = self._inner.blocks(), SpanSet(sentences, spans)
        widths = [block.dim for block in blocks]
        parts = zip(blocks, mean.split(widths), axes.split(widths), strict=True)
        return torch.stack([matmul(self._source.encode(b, chunk) - m, a) for b, m, a in parts]).sum(0)

    @cached_property
    def _fit(self) -> tuple[Tensor, Tensor]:
        step = -(-len(self._train) // FITTED_SPANS)
        blocks = self._inner.blocks()
        sample = torch.cat([
            torch.cat([self._source.encode(block, chunk)[::step].clone() for block in blocks], 1)
            for _, chunk in self._train.placed_chunks()
        ])  # fmt: skip
        mean = sample.mean(0)
        return mean, principal_axes(sample.sub_(mean), self.dim)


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
