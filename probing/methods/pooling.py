"""Trains the weights of `attention` and `mix` together with a linear probe, on the train split.

They are then frozen, and the vectors that they give are probed like any others.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from baselines.backbone import LearnedEncoder, States
from baselines.encoder import MIX, PhraseEncoder, Sentences, Spans, Storage
from baselines.pooling import ATTENTION
from baselines.runtime.files import digest
from baselines.runtime.progress import progress
from probing.methods.solvers import BATCH
from probing.tasks import Example, Examples
from probing.vectors import SpanSet
from probing.vectors.source import combined

ALGORITHM_VERSION = 1
EPOCHS, FEWEST_STEPS = 5, 150
# The states of a larger training split are thinned evenly to about this size.
_HELD_BYTES = 1_500_000_000
# The rate of the attention is for vectors of length one, and that of the probe for a width of one.
_RATES = {MIX: 0.1, ATTENTION: 0.3}
_PROBE_RATE, _C = 0.1, 0.01


class TrainedPooling(PhraseEncoder):
    """`form`, with weights that are fitted to `train` when it first encodes.

    Attributes:
        about: gains `mix`, the share of each layer.
        operations: the cost of fitting, in the units of `Experiment.operations`.
    """

    cheap = True

    def __init__(self, form: LearnedEncoder, train: Examples, seed: int) -> None:
        self._form, self._train, self._seed = form, train, seed
        self.dim, self.about = form.dim, dict(form.about)
        self.fingerprint = digest(ALGORITHM_VERSION, form.fingerprint, train.sentences, train.items, seed)
        self.operations = 5e3 * max(EPOCHS * len(train.items), FEWEST_STEPS * BATCH) * form.dim

    def storage(self) -> Storage:
        return self._form.storage()

    def encode(self, sentences: Sentences, spans: Spans) -> Tensor:
        weights = self.weights
        return self._form.pool(self._form.states(sentences), sentences, spans, weights)

    @cached_property
    def weights(self) -> dict[str, Tensor]:
        """The trained weights of the pooling, by name, as `LearnedEncoder.pool` takes them."""
        batches, classes = self._batches(rng := np.random.default_rng(self._seed))
        weights, (states, spans, labels) = self._form.initial_weights(), batches[0]
        length = float(
            torch.stack([rows.float().norm(dim=1).median() for rows in states.layers.values()]).mean()
        )
        width = spans.width(self.dim)
        head, bias = labels.new_zeros(classes, width).float(), labels.new_zeros(classes).float()
        rates = [_RATES[name] / (length if name == ATTENTION else 1) for name in weights]
        rates += [_PROBE_RATE / width**0.5, _PROBE_RATE]
        tensors = [tensor.requires_grad_() for tensor in (*weights.values(), head, bias)]
        optimiser = torch.optim.Adam(
            {"params": [tensor], "lr": rate} for tensor, rate in zip(tensors, rates, strict=True)
        )
        rounds = max(EPOCHS, -(-FEWEST_STEPS // len(batches)))
        order = np.concatenate([rng.permutation(len(batches)) for _ in range(rounds)])
        falling = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, len(order))
        for number in progress(order, label="learning the pooling"):
            states, spans, labels = batches[number]
            with torch.enable_grad():
                vectors = combined(self._form.pool(states, spans.sentences, spans.spans, weights), spans)
                scaled = (vectors - vectors.mean(0)) * (vectors.var(0, correction=0) + 1e-8).rsqrt()
                loss = functional.cross_entropy(functional.linear(scaled, head, bias), labels)
                optimiser.zero_grad()
                (loss + head.square().sum() / (2 * _C * len(self._train.items))).backward()
            optimiser.step()
            falling.step()
        if MIX in weights:
            shares = zip(self._form.layers, weights[MIX].softmax(0).tolist(), strict=True)
            self.about[MIX] = ", ".join(f"{layer}: {share:.2f}" for layer, share in shares)
        return {name: tensor.detach() for name, tensor in weights.items()}

    def _batches(self, rng: np.random.Generator) -> tuple[list[tuple[States, SpanSet, Tensor]], int]:
        """Random units with about `BATCH` examples, each with its states and labels; and the classes."""
        train, storage = self._train, self._form.storage()
        classes = {
            name: number for number, name in enumerate(sorted({str(item.target) for item in train.items}))
        }
        share = min(
            1, _HELD_BYTES / (4 * storage.rows(train.sentences) * storage.width * len(self._form.layers))
        )
        units = rng.permutation(sorted({train.units[item.spans[0][0]] for item in train.items}))
        units = units[: math.ceil(share * len(units))].tolist()
        kept, states_of = set(units), {}
        numbers = iter(range(len(train.sentences)))
        for chunk in SpanSet.of(train).chunks:
            for states, number in zip(
                _split(self._form.states(chunk.sentences), chunk.sentences), numbers, strict=False
            ):
                if train.units[number] in kept:
                    states_of[number] = states
        batches = []
        count = min(len(units), max(1, int(share * len(train.items)) // BATCH))
        for group in (set(units[start::count]) for start in range(count)):
            place = {number: n for n, number in enumerate(n for n in states_of if train.units[n] in group)}
            items = [
                Example(tuple((place[n], i, j) for n, i, j in item.spans), item.target)
                for item in train.items
                if item.spans[0][0] in place
            ]
            spans = SpanSet.of(
                Examples([train.sentences[number] for number in place], items, range(len(place)))
            )
            labels = torch.tensor([classes[str(item.target)] for item in items], device=storage.device)
            batches.append((_joined([states_of.pop(number) for number in place]), spans, labels))
        return batches, len(classes)


def _split(states: States, sentences: Sentences) -> Iterator[States]:
    """A copy of each sentence's states."""
    words = states.words.split([len(sentence) for sentence in sentences])
    for pieces, (first, last) in zip(words, states.ends.tolist(), strict=True):
        layers = {layer: rows[first : last + 1].clone() for layer, rows in states.layers.items()}
        yield States(layers, pieces - first, pieces.new_tensor([[0, last - first]]))


def _joined(parts: Sequence[States]) -> States:
    starts = list(accumulate((int(part.ends[0, 1]) + 1 for part in parts[:-1]), initial=0))
    return States(
        {layer: torch.cat([part.layers[layer] for part in parts]) for layer in parts[0].layers},
        torch.cat([part.words + start for part, start in zip(parts, starts, strict=True)]),
        torch.cat([part.ends + start for part, start in zip(parts, starts, strict=True)]),
    )
