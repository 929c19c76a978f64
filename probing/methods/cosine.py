"""Similarity without training: the cosine of a pair's two vectors is the prediction."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import torch

from baselines.encoder import PhraseEncoder
from baselines.errors import Inapplicable
from probing.methods.experiment import Context, Outcome
from probing.records.schema import Row
from probing.tasks import Examples, task_named
from probing.vectors.blocks import Group
from probing.vectors.held import Held
from probing.vectors.spans import SpanSet

_SPLITS = ("dev", "test")


class CosineExperiment:
    """Scores the cosines of `row`'s task by its metric."""

    def __init__(self, context: Context, row: Row, parser: PhraseEncoder | None = None) -> None:
        self._context, self._name, self._task = context, row.task, task_named(row.task)

    def span_sets(self) -> Sequence[SpanSet]:
        return self._spans

    def block_bytes(self, block: PhraseEncoder) -> int:
        return 24 * max(map(len, self._spans))

    def operations(self, group: Group) -> float:
        return 3000.0 * sum(map(len, self._spans)) * sum(block.dim for block in group.blocks)

    def bound(self, name: str) -> Outcome:
        raise Inapplicable(f"cosines have no {name}")

    def evaluate(self, group: Group, held: Held) -> Iterator[Outcome]:
        products = [self._products(group, spans) for spans in self._spans]
        metric = self._task.metric
        for members in group.members:
            scores = {}
            predictions: dict[str, np.ndarray] = {}
            for split, examples, spans, own in zip(
                _SPLITS, self._examples, self._spans, products, strict=True
            ):
                aa, bb, ab = own[members].sum(0)
                cosines = np.divide(ab, np.sqrt(aa * bb), out=np.zeros_like(ab), where=aa * bb > 0)
                gold = np.array([float(item.target) for item in examples.items])
                scores[f"{split}_{metric.name}"] = metric.of(gold, cosines)
                predictions |= {
                    f"{split}_spans": spans.places,
                    f"{split}_gold": gold,
                    f"{split}_predicted": cosines,
                }
            # The last split is test.
            scores |= self._task.secondary_scores(examples, cosines)
            counts = examples.per_unit(metric.counts(gold, cosines))
            yield Outcome(scores, f"test_{metric.name}", f"dev_{metric.name}", counts, predictions)

    def _products(self, group: Group, spans: SpanSet) -> np.ndarray:
        """(blocks, 3, pairs): a . a, b . b and a . b, which add up over a variant's blocks."""
        products = np.empty((len(group.blocks), 3, len(spans)))
        for place, chunk in spans.placed_chunks():
            for number, block in enumerate(group.blocks):
                a, b, _ = self._context.source.encode(block, chunk).cpu().double().chunk(3, 1)
                products[number, :, place] = torch.stack([a * a, b * b, a * b]).sum(2)
        return products

    @cached_property
    def _examples(self) -> list[Examples]:
        found = [self._task.of(self._context.dataset, split, self._context.seed) for split in _SPLITS]
        for split, examples in zip(_SPLITS, found, strict=True):
            if not examples.items:
                raise Inapplicable(f"the {self._name} task has no scored pair in {split}")
        return found

    @cached_property
    def _spans(self) -> list[SpanSet]:
        return [SpanSet.of(examples) for examples in self._examples]
