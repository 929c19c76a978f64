"""Probing: fit a linear probe or an MLP on train, choose its regularisation on dev, and score it on test."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from baselines.encoder import PhraseEncoder
from baselines.errors import Inapplicable, UserError
from baselines.runtime.devices import linear
from baselines.runtime.progress import progress
from probing.corpora.types import SPLITS
from probing.methods import Experiment, Outcome
from probing.methods.solvers import Labelled, Probe, schedule, summed_products
from probing.methods.solvers.logistic import Logistic
from probing.methods.solvers.optimisers import FULL
from probing.records.schema import ProbeDetails
from probing.tasks import Examples, Task
from probing.tasks.metrics import ACCURACY, MACRO_F1
from probing.vectors import Group, SpanSet
from probing.vectors.matrix import VectorCache, folded_dim

# Time and memory grow in proportion to the labels.
MAX_LABELS = 2000
# The run's overhead covers the weights for so many labels. Each further one takes a value in each of Adam's
# three tensors and of four kept probes, for each of about four variants that share a block.
_LABELS_IN_OVERHEAD, _VALUES_PER_LABEL = 100, 28
# The MLP's settings.
HIDDEN, DROPOUT, EPOCHS, FEWEST_STEPS = 256, 0.2, 10, 200
_RATE, _WEIGHT_DECAY = 0.01, 0.1
# Where the portions of the online code end.
PERCENTAGES = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.25, 12.5, 25, 50, 100)


class _Data(NamedTuple):
    """Labels are numbered with the `classes` seen in training first; a probe never predicts the others."""

    examples: dict[str, Examples]
    spans: dict[str, SpanSet]
    gold: dict[str, np.ndarray]
    labels: list[str]
    classes: int


class ProbeExperiment(Experiment):
    """Trains `row`'s probe on `row`'s task."""

    def span_sets(self) -> Sequence[SpanSet]:
        return list(self._data.spans.values())

    def block_bytes(self, block: PhraseEncoder) -> int:
        train, dev, _ = self.span_sets()
        weights = _VALUES_PER_LABEL * max(0, self._data.classes - _LABELS_IN_OVERHEAD)
        return 4 * folded_dim(block, train) * (len(train) + len(dev) + weights)

    def operations(self, group: Group) -> float:
        train, classes = self._data.spans["train"], self._data.classes
        seen = sum(stop - start for start, stop, _ in schedule(len(train), FULL.epochs, FULL.fewest_steps, 0))
        # Few classes leave the products bound by memory, as if there were more.
        per_value = {"linear": 5 * (classes + 5), "mdl": 15 * (classes + 5), "mlp": 550}[self.row.probe]
        # Small steps, and the search for C, take this for each variant whatever its width.
        per_variant = {"linear": 3e10, "mdl": 2.5e11, "mlp": 3e10}[self.row.probe]
        pooled = sum(map(len, self.span_sets())) * sum(block.dim for block in group.blocks)
        by_width = train.width(1) * (per_value * seen * sum(group.dims) + 1000.0 * pooled)
        # Collinear vectors get L-BFGS at every large C.
        collinear = sum(block.dim for block in group.blocks if getattr(block, "is_collinear", False))
        climbing = 7e4 * len(train) * collinear * (self.row.probe != "mlp")
        return by_width + climbing + per_variant * len(group.members)

    def bound(self, name: str) -> Outcome:
        gold = self._data.gold
        commonest = np.bincount(gold["train"]).argmax()
        return self._outcome(*(np.full_like(gold[split], commonest) for split in ("dev", "test")))

    def evaluate(self, group: Group, cache: VectorCache) -> Iterator[Outcome]:
        train, dev = self.labelled(group, cache)
        members, classes, seed = group.members, self._data.classes, self._seed
        logistic = Logistic(train, members, classes)
        if self.row.probe == "mlp":
            probes = [fit_mlp(train.only(blocks), classes, seed) for blocks in members]
        else:
            probes = logistic.tune(dev, seed, self._dev_cost)
        codes = online_codes(logistic, dev, seed) if self.row.probe == "mdl" else []
        dims = group.dims
        for number, on_test in enumerate(self.predict_test(probes, group, cache)):
            runs = dev.only(members[number]).runs()
            logits = torch.cat([probes[number].logits(blocks) for blocks, _ in runs]).cpu().numpy()
            outcome = replace(
                self._outcome(logits.argmax(1), on_test), dev_logits=logits, tiebreak=-dims[number]
            )
            if C := probes[number].C:
                outcome.scores["strength"] = C
            if codes:
                scores, outcome.details["curve"] = codes[number]
                outcome.scores.update(scores)
            yield outcome

    def labelled(self, group: Group, cache: VectorCache) -> tuple[Labelled, Labelled]:
        """The group's train vectors, shuffled by the seed, and its dev vectors, standardised alike."""
        spans, gold, device = self._data.spans, self._data.gold, self.context.source.device
        rows = np.random.default_rng(self._seed).permutation(len(spans["train"]))
        train, dev = (
            torch.from_numpy(labels).to(device) for labels in (gold["train"][rows.argsort()], gold["dev"])
        )
        return (
            Labelled(cache.train(group.blocks, spans["train"], rows, fold=True), train),
            Labelled(cache.dev(group.blocks, spans["dev"]), dev),
        )

    def predict_test(self, probes: Sequence[Probe], group: Group, cache: VectorCache) -> list[np.ndarray]:
        """Each member's class numbers for the test examples."""
        predicted: list[list[Tensor]] = [[] for _ in probes]
        for _, chunk in progress(list(self._data.spans["test"].placed_chunks()), label="test"):
            sums: dict[int, Tensor] = {}
            for number, block in enumerate(group.blocks):
                users = group.users(number)
                weights = torch.cat([probes[member].weights[place] for member, place in users])
                parts = linear(cache.chunk(block, chunk), weights).chunk(len(users), 1)
                for (member, _), part in zip(users, parts, strict=True):
                    sums[member] = part + sums.get(member, 0)
            for member, total in sums.items():
                predicted[member].append(probes[member].head(total).argmax(1))
        return [torch.cat(parts).cpu().numpy() for parts in predicted]

    def _dev_cost(self, probe: Probe, dev: Labelled) -> float:
        metric = self.task.metric
        score = metric.of(self._data.gold["dev"], probe.predict(dev).cpu().numpy(), self._data.labels)
        return -score / 100 if metric.higher_is_better else score / 100

    def _outcome(self, dev: np.ndarray, test: np.ndarray) -> Outcome:
        examples, spans, gold, labels, _ = self._data
        outcome = classification_outcome(
            self.task, examples["test"], labels, (gold["dev"], dev), (gold["test"], test)
        )
        outcome.predictions |= {"dev_predicted": dev, "dev_gold": gold["dev"]}
        outcome.predictions |= {f"{split}_spans": spans[split].places for split in ("dev", "test")}
        return outcome

    @property
    def _seed(self) -> int:
        return self.context.seed + self.row.replicate

    @cached_property
    def _data(self) -> _Data:
        examples = {split: self.task.of(self.context.dataset, split, self.context.seed) for split in SPLITS}
        names = {split: [str(item.target) for item in examples[split].items] for split in SPLITS}
        if empty := [split for split in SPLITS if not names[split]]:
            raise Inapplicable(f"the {self.row.task} task has no span in {empty[0]}")
        if len(seen := set(names["train"])) > MAX_LABELS:
            raise UserError(
                f"the training split has {len(seen):,} labels, and a probe takes at most {MAX_LABELS:,}. "
                "Check with `phrase-probe data` that the right column was read, or merge rare labels"
            )
        labels = sorted(seen) + sorted({*names["dev"], *names["test"]} - seen)
        number = {name: place for place, name in enumerate(labels)}
        gold = {split: np.array([number[name] for name in names[split]]) for split in SPLITS}
        return _Data(
            examples, {split: SpanSet.of(examples[split]) for split in SPLITS}, gold, labels, len(seen)
        )


def classification_outcome(
    task: Task,
    examples: Examples,
    labels: Sequence[str],
    dev: Sequence[np.ndarray],
    test: Sequence[np.ndarray],
) -> Outcome:
    """The scores of predicted labels, and their counts by unit, by label and by length.

    Args:
        examples: those of the test split.
        dev, test: the gold and the predicted positions in `labels`.
    """
    (gold, predicted), metric = test, task.metric
    scores = {f"dev_{m.name}": m.of(dev[0], dev[1], labels) for m in (ACCURACY, metric)}
    scores |= {f"test_{m.name}": m.of(gold, predicted, labels) for m in (ACCURACY, metric)}
    by_label = [np.bincount(x, minlength=len(labels)) for x in (gold[gold == predicted], gold, predicted)]
    scores["test_macro_f1"] = float(MACRO_F1.score(np.concatenate(by_label)))
    scores |= task.secondary_scores(examples, np.array(labels)[predicted])
    lengths = [end - start for *_, (_, start, end) in (item.spans for item in examples.items)]
    total, correct = np.bincount(lengths), np.bincount(lengths, gold == predicted)
    pairs = Counter(zip(gold.tolist(), predicted.tolist(), strict=True))
    details = ProbeDetails(
        labels=list(labels),
        confusion=[(*pair, count) for pair, count in sorted(pairs.items())],
        by_length=[(int(n), int(correct[n]), int(total[n])) for n in np.flatnonzero(total)],
    )
    counts = examples.per_unit(metric.counts(gold, predicted, labels))
    predictions = {"labels": np.array(labels), "test_predicted": predicted, "test_gold": gold}
    return Outcome(scores, f"test_{metric.name}", f"dev_{metric.name}", counts, predictions, dict(details))


def fit_mlp(train: Labelled, classes: int, seed: int) -> Probe:
    """A probe with one hidden layer and fixed settings, from one variant's shuffled training vectors."""
    device, generator = train.labels.device, torch.Generator().manual_seed(seed)
    width, dims = train.width, [block.dim for block in train.blocks]
    whole = torch.randn(HIDDEN, sum(dims), generator=generator) / width**0.5
    first = [part.contiguous().to(device) for part in whole.split(dims, 1)]
    second = (torch.randn(classes, HIDDEN, generator=generator) / HIDDEN**0.5).to(device)
    rest = [second, torch.zeros(HIDDEN, device=device), torch.zeros(classes, device=device)]

    def head(summed: Tensor, kept: Tensor | float = 1.0) -> Tensor:
        return functional.linear((summed + rest[1]).relu() * kept, second, rest[2])

    groups = [{"params": first}, {"params": [part.requires_grad_() for part in rest]}]
    optimiser = torch.optim.AdamW(groups, weight_decay=_WEIGHT_DECAY, fused=device.type != "meta")
    rates = [_RATE * min(1, (HIDDEN / width) ** 0.75), _RATE]
    for start, stop, share in progress(schedule(len(train.labels), EPOCHS, FEWEST_STEPS, seed), label="MLP"):
        blocks = [block.read(start, stop) for block in train.blocks]
        # The wide first layer stays outside autograd, where the faster product applies.
        summed = summed_products(blocks, first).requires_grad_()
        kept = (torch.rand(summed.shape, generator=generator) >= DROPOUT).to(device) / (1 - DROPOUT)
        with torch.enable_grad():
            functional.cross_entropy(head(summed, kept), train.labels[start:stop]).backward()
        assert summed.grad is not None
        error = summed.grad.T.contiguous()
        for vectors, weights in zip(blocks, first, strict=True):
            weights.grad = linear(error, vectors.T)
        for group, rate in zip(optimiser.param_groups, rates, strict=True):
            group["lr"] = rate * share
        optimiser.step()
        optimiser.zero_grad()
    for part in rest:
        part.requires_grad_(False)
    return Probe(first, head)


def online_codes(logistic: Logistic, dev: Labelled, seed: int) -> list[tuple[dict[str, float], list]]:
    """Each variant's online codelength (Voita and Titov 2020): the bits that the training labels cost.

    The first portion of the labels is sent in a uniform code, and each later one by a linear probe trained on
    all before it. With the scores comes a curve of [training spans, bits per span on the next portion, dev
    accuracy].
    """
    train, rows, uniform = logistic.train, len(logistic.train.labels), math.log2(logistic.classes)
    ends = sorted({max(1, round(rows * percent / 100)) for percent in PERCENTAGES})
    totals = [ends[0] * uniform for _ in logistic.members]
    curves: list[list[list[float]]] = [[] for _ in logistic.members]
    for start, stop in pairwise(ends):
        probes = replace(logistic, train=train.first(start)).tune(dev, seed, partial(_mean_bits, start))
        for number, (probe, blocks) in enumerate(zip(probes, logistic.members, strict=True)):
            bits = probe.bits(train.only(blocks).first(stop), trained_on=start, start=start)
            accuracy = 100 * float((probe.predict(dev.only(blocks)) == dev.labels).float().mean())
            totals[number] += bits
            curves[number].append([start, round(bits / (stop - start), 5), round(accuracy, 4)])
    return [
        ({"codelength_kbits": bits / 1000, "compression": rows * uniform / bits if uniform else 1.0}, curve)
        for bits, curve in zip(totals, curves, strict=True)
    ]


def _mean_bits(trained_on: int, probe: Probe, dev: Labelled) -> float:
    return probe.bits(dev, trained_on) / len(dev.labels)
