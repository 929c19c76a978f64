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
from baselines.runtime.matmul import linear
from baselines.runtime.progress import progress
from probing.corpora.types import SPLITS
from probing.methods.experiment import Context, Outcome
from probing.methods.probes.codelength import online_codes
from probing.methods.probes.linear import fit_linear
from probing.methods.probes.mlp import fit_mlp
from probing.methods.probes.probe import Labelled, Probe
from probing.methods.probes.scores import accuracy, count_details, macro_f1
from probing.methods.probes.tasks import TASKS
from probing.records.schema import Row
from probing.vectors.blocks import Group
from probing.vectors.matrix import gather
from probing.vectors.spans import SpanSet


class _Examples(NamedTuple):
    """Labels are numbered with the `classes` seen in training first; a probe never predicts the others."""

    spans: dict[str, SpanSet]
    gold: dict[str, np.ndarray]
    labels: list[str]
    classes: int


class ProbeExperiment:
    """Trains `row`'s probe on `row`'s task."""

    def __init__(self, context: Context, row: Row) -> None:
        self._context, self._row = context, row
        self._seed = context.seed + row.replicate

    def span_sets(self) -> Sequence[SpanSet]:
        return list(self._examples.spans.values())

    def block_bytes(self, block: PhraseEncoder) -> int:
        return 4 * block.dim * sum(len(self._examples.spans[split]) for split in ("train", "dev"))

    def bound(self, name: str) -> Outcome:
        gold = self._examples.gold
        commonest = np.bincount(gold["train"]).argmax()
        return self._outcome(*(np.full_like(gold[split], commonest) for split in ("dev", "test")))

    def evaluate(self, group: Group, memory: int) -> Iterator[Outcome]:
        train, dev = self.labelled(group, memory)
        members, classes, seed = group.members, self._examples.classes, self._seed
        if self._row.probe == "mlp":
            probes = [fit_mlp(train.only(own), classes, seed) for own in members]
        else:
            probes = fit_linear(train, dev, members, classes, seed)
        codes = online_codes(train, dev, members, classes, seed) if self._row.probe == "mdl" else []
        on_dev = [
            probe.predict(dev.only(own)).cpu().numpy() for probe, own in zip(probes, members, strict=True)
        ]
        scaling = [(block.mean, block.deviation) for block in train.blocks]
        del train, dev

        for variant, on_test in enumerate(self.predict_test(probes, group, scaling)):
            outcome = self._outcome(on_dev[variant], on_test)
            if strength := probes[variant].strength:
                outcome.scores["strength"] = strength
            if codes:
                outcome.scores.update(codes[variant].scores)
                outcome.details["curve"] = codes[variant].curve
            yield outcome

    def labelled(self, group: Group, memory: int) -> tuple[Labelled, Labelled]:
        """The group's train vectors, shuffled by the seed, and its dev vectors, standardised alike."""
        spans, gold, source = self._examples.spans, self._examples.gold, self._context.source
        rows = np.random.default_rng(self._seed).permutation(len(spans["train"]))
        share = len(spans["train"]) / (len(spans["train"]) + len(spans["dev"]))
        train = gather(source, group.blocks, spans["train"], math.ceil(memory * share), rows)
        dev = gather(source, group.blocks, spans["dev"], math.ceil(memory * (1 - share)))
        for own, held_out in zip(train, dev, strict=True):
            own.shift(own.mean, own.deviation)
            held_out.shift(own.mean, own.deviation)
        labels = [
            torch.from_numpy(own).to(source.device) for own in (gold["train"][rows.argsort()], gold["dev"])
        ]
        return Labelled(train, labels[0]), Labelled(dev, labels[1])

    def predict_test(
        self, probes: Sequence[Probe], group: Group, scaling: Sequence[tuple[Tensor, Tensor]]
    ) -> list[np.ndarray]:
        """Each member's class numbers for the test spans, given each block's mean and deviation."""
        predicted: list[list[Tensor]] = [[] for _ in probes]
        for _, chunk in progress(list(self._examples.spans["test"].placed_chunks()), label="test"):
            sums: dict[int, Tensor] = {}
            for number, (block, (mean, deviation)) in enumerate(zip(group.blocks, scaling, strict=True)):
                vectors = (self._context.source.encode(block, chunk) - mean).div_(deviation)
                for member, place in group.users(number):
                    sums[member] = linear(vectors, probes[member].weights[place]) + sums.get(member, 0)
            for member, total in sums.items():
                predicted[member].append(probes[member].head(total).argmax(1))
        return [torch.cat(parts).cpu().numpy() for parts in predicted]

    def _outcome(self, dev: np.ndarray, test: np.ndarray) -> Outcome:
        spans, gold, labels, _ = self._examples
        scores = {
            "dev_accuracy": accuracy(gold["dev"], dev),
            "test_accuracy": accuracy(gold["test"], test),
            "test_macro_f1": macro_f1(gold["test"], test),
        }
        predictions = {"labels": np.array(labels), "dev_predicted": dev, "test_predicted": test}
        for split in ("dev", "test"):
            predictions[f"{split}_spans"] = spans[split].index
            predictions[f"{split}_gold"] = gold[split]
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
