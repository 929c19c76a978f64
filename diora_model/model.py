"""DIORA (Drozdov et al. 2019), with the codebook of its labelled-parsing sequel."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from baselines.errors import UserError
from diora_model.architecture import Architecture, check_length
from diora_model.chart.composing import Composer
from diora_model.chart.passes import Chart, fill_chart
from diora_model.chart.stages import ACTIVATIONS, SHORTEST_NORM, Codes, Dense, Stage, Unit, dot
from diora_model.formats import STATE_PREFIX, ModelFile, opened


def _unit(x: Tensor) -> Tensor:
    return functional.normalize(x, dim=-1, eps=SHORTEST_NORM)


class _Initialiser:
    """Makes parameters from a seed of their own, leaving torch's global generator alone."""

    def __init__(self, initialisation: str, seed: int) -> None:
        self.scaled = initialisation == "scaled"
        self.generator = torch.Generator().manual_seed(seed)

    def weight(self, *shape: int, fan_in: int) -> nn.Parameter:
        values = torch.randn(shape, generator=self.generator)
        return nn.Parameter(values * fan_in**-0.5 if self.scaled else values)

    def bias(self, size: int) -> nn.Parameter:
        return nn.Parameter(torch.zeros(size)) if self.scaled else self.weight(size, fan_in=1)


class Composition(nn.Module):
    """The layers that compose two cells, applied as x W + b, and the bilinear form that scores them."""

    def __init__(self, size: int, layers: int, draw: _Initialiser) -> None:
        super().__init__()
        widths = [2 * size] + [size] * (layers - 1)
        self.weights = nn.ParameterList(draw.weight(width, size, fan_in=width) for width in widths)
        self.biases = nn.ParameterList(draw.bias(size) for _ in widths)
        self.bilinear = draw.weight(size, size, fan_in=size)


class Codebook(nn.Module):
    """The codes C (codes, size) and the projection W of x + Cᵀ σ(C W x)."""

    def __init__(self, architecture: Architecture, draw: _Initialiser) -> None:
        super().__init__()
        size = architecture.size
        self.activation = architecture.code_activation
        self.codes = draw.weight(architecture.codes, size, fan_in=1 if architecture.normal_codes else size)
        self.projection = draw.weight(size, size, fan_in=size) if architecture.code_projection else None

    def keys(self) -> Tensor:
        """C W, (codes, size)."""
        return self.codes if self.projection is None else self.codes @ self.projection

    def forward(self, cells: Tensor) -> Tensor:
        """The code scores σ(C W x), (..., codes), of `cells` (..., size)."""
        activate, _ = ACTIVATIONS[self.activation]
        return activate(cells @ self.keys().T)


class Diora(nn.Module):
    """A recursive autoencoder over all the binary trees of a sentence.

    >>> model = Diora(8, Architecture(size=16))
    >>> chart = model(torch.ones(2, 5, 8))
    >>> chart.inside(0, 2).shape, len(chart.trees()[0])
    (torch.Size([2, 16]), 4)

    Args:
        embedding_size: the width of the word vectors.
        architecture: by default the original's.
        seed: of the initial weights. Models that differ in their codebook alone start alike otherwise.

    Attributes:
        centre: (embedding size,), subtracted from word vectors if the architecture has a `word_norm`.
    """

    def __init__(self, embedding_size: int, architecture: Architecture | None = None, seed: int = 0) -> None:
        super().__init__()
        self.embedding_size = embedding_size
        self.architecture = architecture = architecture or Architecture()
        size, draw = architecture.size, _Initialiser(architecture.initialisation, seed)
        self.embed = draw.weight(size, embedding_size, fan_in=embedding_size)
        self.leaf = draw.weight(size, size, fan_in=size)
        self.root = draw.weight(size, fan_in=size)
        self.reconstruct = draw.weight(size, embedding_size, fan_in=embedding_size)
        self.inside = Composition(size, architecture.layers, draw)
        self.outside = None if architecture.shared else Composition(size, architecture.layers, draw)
        self.codebook = Codebook(architecture, draw) if architecture.codes else None
        self.centre: Tensor
        self.register_buffer("centre", torch.zeros(embedding_size))

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Diora:
        """The model in one of our checkpoints or in one of the original's, on the CPU."""
        with opened(path) as stored:
            return Diora.of(stored)

    @staticmethod
    def of(stored: ModelFile) -> Diora:
        """The model that has a file's architecture and weights."""
        model = Diora(stored.facts["embedding_size"], Architecture(**stored.facts["architecture"]))
        model.load_state_dict(
            {key: tensor for key, tensor in stored.tensors.items() if not key.startswith(STATE_PREFIX)}
        )
        if not all(weight.isfinite().all() for weight in model.state_dict().values()):
            raise UserError("it is damaged: some weights are not finite")
        return model

    def forward(
        self,
        word_vectors: Tensor,
        lengths: Sequence[int] | None = None,
        outside: bool = True,
        prior: Tensor | None = None,
        advance: Callable[[float], object] | None = None,
        negligible: float = 0.0,
    ) -> Chart:
        """Fill the chart.

        Args:
            word_vectors: (batch, words, embedding size). Their type is that of the chart's arithmetic.
            lengths: the words in each sentence, if some end in padding, which must be finite.
            outside: False leaves out the outside pass. Parsing needs none, and it is two thirds of the work.
            prior: (cells, batch), in the order of `layout.cell_spans`: what each span adds to a tree.
            advance: called after each level of the chart, with that level's share of the work.
            negligible: at inference on a processor, pairs with a smaller share of a cell are left out.
        """
        if word_vectors.ndim != 3 or word_vectors.shape[2] != self.embedding_size or not word_vectors.numel():
            raise UserError(
                f"word vectors must be (batch, words, {self.embedding_size}), not {tuple(word_vectors.shape)}"
            )
        batch, words, _ = word_vectors.shape
        check_length(words)
        lengths = [words] * batch if lengths is None else [int(length) for length in lengths]
        if len(lengths) != batch or not all(1 <= length <= words for length in lengths):
            raise UserError(f"lengths must be {batch} numbers from 1 to {words}, not {lengths}")

        dtype = word_vectors.dtype
        embedded = self._normalise(word_vectors.transpose(0, 1).contiguous()) @ self.embed.to(dtype).T
        leaves = _unit(torch.tanh(embedded @ self.leaf.to(dtype) + self.inside.biases[0].to(dtype)))
        up = self._composer(self.inside, dtype, negligible)
        down = up if self.outside is None else self._composer(self.outside, dtype, negligible)
        return fill_chart(
            leaves, _unit(self.root).to(dtype), up, down if outside else None, lengths, prior, advance
        )

    def loss(self, word_vectors: Tensor, negative_vectors: Tensor, prior: Tensor | None = None) -> Tensor:
        """The mean cross-entropy of telling each word from the negatives by its outside vector.

        Args:
            word_vectors: (batch, words, embedding size), without padding.
            negative_vectors: (negatives, embedding size).
            prior: as in `forward`.
        """
        return self.chart_loss(self(word_vectors, prior=prior), word_vectors, negative_vectors)

    def chart_loss(self, chart: Chart, word_vectors: Tensor, negative_vectors: Tensor) -> Tensor:
        """`loss`, from the chart of those word vectors."""
        contexts = chart.contexts()
        reconstruct = self.reconstruct.to(contexts.dtype).T
        true_words = dot(self._normalise(word_vectors) @ reconstruct, contexts)
        others = contexts @ (self._normalise(negative_vectors) @ reconstruct).T
        logits = torch.cat([true_words[..., None], others], -1).to(self.reconstruct.dtype)
        return -logits.log_softmax(-1)[..., 0].mean()

    def _normalise(self, vectors: Tensor) -> Tensor:
        if not self.architecture.word_norm:
            return vectors
        return _unit(vectors - self.centre.to(vectors.dtype)) * self.architecture.word_norm

    def _composer(self, composition: Composition, dtype: torch.dtype, negligible: float) -> Composer:
        (joint, bias), *later = [
            (weight.to(dtype), bias.to(dtype))
            for weight, bias in zip(composition.weights, composition.biases, strict=True)
        ]
        per_pair: list[Stage] = [Dense(*layer) for layer in later]
        per_cell: list[Stage] = []
        if (book := self.codebook) is not None:
            # A linear codebook commutes with the weighted sum over pairs, so once per cell is enough.
            stages = per_cell if book.activation == "identity" else per_pair
            stages.append(Codes(book.keys().to(dtype), book.codes.to(dtype), book.activation))
        bilinear = (composition.bilinear * self.architecture.sharpness).to(dtype)
        return Composer(
            joint,
            bias,
            bilinear,
            per_pair,
            [*per_cell, Unit()],
            self.architecture.hard_chart,
            negligible,
        )
