"""Probing: fit on train, choose the regularisation on dev, score on test."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from baselines.encoder import PhraseEncoder
from baselines.errors import Inapplicable
from baselines.runtime.progress import progress
from probing.corpora.types import SPLITS
from probing.methods.experiment import Context, Outcome
from probing.methods.probes.codelength import label_bits, portion_bits, portion_ends
from probing.methods.probes.linear import LinearProbes
from probing.methods.probes.mlp import MlpProbes
from probing.methods.probes.scores import accuracy, count_details, macro_f1
from probing.methods.probes.tasks import TASKS
from probing.records.schema import Row
from probing.vectors.blocks import Group
from probing.vectors.matrix import Matrix, gather
from probing.vectors.spans import SpanSet


class _Examples(NamedTuple):
    """Labels are numbered with the `classes` seen in training first; a probe never predicts the others."""

    spans: dict[str, SpanSet]
    gold: dict[str, np.ndarray]
    labels: list[str]
    classes: int


class _Answers(NamedTuple):
    """A group's probes on one split."""

    predicted: np.ndarray  # (spans, variants, candidates)
    bits: Tensor  # (variants, candidates), for the labels seen in training


class ProbeExperiment:
    """Trains `row`'s probe on `row`'s task."""

    def __init__(self, context: Context, row: Row) -> None:
        self._context, self._row = context, row
        self._seed = context.seed + row.replicate

    def span_sets(self) -> Sequence[SpanSet]:
        return list(self._examples.spans.values())

    def block_bytes(self, block: PhraseEncoder) -> int:
        return 4 * block.dim * len(self._examples.spans["train"])

    def bound(self, name: str) -> Outcome:
        gold = self._examples.gold
        commonest = np.bincount(gold["train"]).argmax()
        return self._outcome(*(np.full_like(gold[split], commonest) for split in ("dev", "test")))

    def evaluate(self, group: Group, memory: int) -> Iterator[Outcome]:
        train, labels = self.training_vectors(group, memory)
        classes = self._examples.classes
        kind = MlpProbes if self._row.probe == "mlp" else LinearProbes
        ends = portion_ends(len(labels)) if self._row.probe == "mdl" else [len(labels)]
        fits = [kind(train, group.members, labels[:end], classes, self._seed) for end in ends]
        portions = [
            portion_bits(probes, train, labels, start, stop)
            for probes, start, stop in zip(fits, ends, ends[1:], strict=False)
            if isinstance(probes, LinearProbes)
        ]
        scaling = [(matrix.mean, matrix.deviation) for matrix in train]
        del train

        *early, dev = (self._answers(probes, group, scaling, "dev") for probes in fits)
        test = self._answers(fits[-1], group, scaling, "test")
        dev_gold = self._examples.gold["dev"]
        for variant in range(len(group.members)):
            best = (dev.predicted[:, variant] == dev_gold[:, None]).sum(0).argmax()
            outcome = self._outcome(dev.predicted[:, variant, best], test.predicted[:, variant, best])
            outcome.scores.update(fits[-1].candidates[best])
            if self._row.probe == "mdl":
                total, curve = ends[0] * math.log2(classes), []
                for start, stop, bits, answers in zip(ends, ends[1:], portions, early, strict=False):
                    # A code is judged by its length, so here dev chooses by bits and not by accuracy.
                    shortest = int(answers.bits[variant].argmin())
                    total += (cost := float(bits[variant, shortest]))
                    right = accuracy(dev_gold, answers.predicted[:, variant, shortest])
                    curve.append([start, round(cost / (stop - start), 5), round(right, 4)])
                outcome.details["curve"] = curve
                uniform = len(labels) * math.log2(classes)
                outcome.scores.update(
                    codelength_kbits=total / 1000, compression=uniform / total if total else 1
                )
            yield outcome

    def training_vectors(self, group: Group, memory: int) -> tuple[list[Matrix], Tensor]:
        """Each block's standardised training vectors, shuffled by the seed, and their labels (n,)."""
        spans, source = self._examples.spans["train"], self._context.source
        rows = np.random.default_rng(self._seed).permutation(len(spans))
        matrices = gather(source, group.blocks, spans, memory, rows)
        for matrix in matrices:
            matrix.centre(scale=True)
        return matrices, torch.from_numpy(self._examples.gold["train"][rows.argsort()]).to(source.device)

    def _answers(
        self, probes: LinearProbes | MlpProbes, group: Group, scaling: list[tuple[Tensor, Tensor]], split: str
    ) -> _Answers:
        source, predicted, bits = self._context.source, [], []
        gold = torch.from_numpy(self._examples.gold[split]).to(source.device)
        for place, chunk in progress(list(self._examples.spans[split].placed_chunks()), label=split):
            pairs = zip(group.blocks, scaling, strict=True)
            logits = probes.logits((source.encode(block, chunk) - m).div_(d) for block, (m, d) in pairs)
            predicted.append(logits.argmax(3).cpu().numpy().astype(np.int32))
            seen = gold[place] < self._examples.classes
            bits.append(label_bits(logits[seen], gold[place][seen]))
        return _Answers(np.concatenate(predicted), torch.stack(bits).sum(0))

    def _outcome(self, dev: np.ndarray, test: np.ndarray) -> Outcome:
        spans, gold, labels, _ = self._examples
        scores = {
            "dev_accuracy": accuracy(gold["dev"], dev),
            "test_accuracy": accuracy(gold["test"], test),
            "test_macro_f1": macro_f1(gold["test"], test),
        }
        predictions = {"labels": np.array(labels), "dev_predicted": dev, "test_predicted": test}
        for split in ("dev", "test"):
            predictions[f"{split}_spans"] = spans[split].index.astype(np.int32)
            predictions[f"{split}_gold"] = gold[split].astype(np.int32)
        return Outcome(scores, dict(count_details(spans["test"], labels, gold["test"], test)), predictions)

    @cached_property
    def _examples(self) -> _Examples:
        dataset, task = self._context.dataset, self._row.task
        examples = {split: TASKS[task](dataset, split, self._context.seed) for split in SPLITS}
        names = {split: [name for own in examples[split] for name in own.values()] for split in SPLITS}
        if empty := [split for split in SPLITS if not names[split]]:
            raise Inapplicable(f"the {task} task has no span in {empty[0]}")
        seen = set(names["train"])
        labels = sorted(seen) + sorted({*names["dev"], *names["test"]} - seen)
        number = {name: place for place, name in enumerate(labels)}
        spans = {s: SpanSet.over(getattr(dataset, s), [list(own) for own in examples[s]]) for s in SPLITS}
        gold = {split: np.array([number[name] for name in names[split]]) for split in SPLITS}
        return _Examples(spans, gold, labels, len(seen))
