"""What a run will take, found by following its plans without computing or storing anything."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import psutil
import torch
from humanize import naturalsize

from baselines.encoder import PhraseEncoder, Sentences
from baselines.runtime.devices import linear
from baselines.runtime.progress import Cost, duration, progress
from probing.encoders.families import family_name
from probing.methods.pooling import TrainedPooling
from probing.records.schema import BOUNDS, OK, Record, Row
from probing.statistics.selection import family, grouped
from probing.sweep.plans import Plan
from probing.sweep.schedule import OVERHEAD, Batch, Sweep, cache_needs, task_for
from probing.vectors import Group
from probing.vectors.source import Projected

# Loading the libraries and a model, and drawing the report.
_FIXED_SECONDS = 20
# A new process can have one core's speed for its first second, so before a long run it is timed for two.
_TIMED_SECONDS, _BRIEFLY_TIMED_SECONDS = 2, 0.1
_LONG_OPERATIONS = 1e12
# A long run keeps up this share of the best speed that a short test finds.
_SUSTAINED = 0.65
# Processors differ in their bfloat16 instructions and their memory's speed, which that test does not see.
# The time is therefore given as a range, from the prediction over this factor to the prediction times it.
_UNCERTAINTY = 1.7
# With more threads, or on a GPU, large products gain more than the rest, and only the lower end is given.
_MOST_THREADS = 4
# The part of `OVERHEAD` that a model of BERT-base's size and its hidden states take.
_MODEL_ALLOWANCE = 1_200_000_000


@dataclass
class Estimate:
    """The rows that a run would compute, and their cost.

    Attributes:
        published: the rows of `to_compute` whose stored result came with the folder.
        unavailable: the rows that cannot be computed here, each with the cause.
        steps: for each sweep's name and step's label, as many operations as the device could do at full
            speed in the time that the step takes.
        memory, model_memory: bytes beyond `OVERHEAD` at the peak, of vectors and of a model as it reads.
            A model is unloaded before vectors are held, so the two do not add up.
        disk: bytes at the peak.
    """

    device: torch.device
    to_compute: set[Row] = field(default_factory=set)
    stored: set[Row] = field(default_factory=set)
    published: set[Row] = field(default_factory=set)
    unavailable: dict[Row, Exception] = field(default_factory=dict)
    steps: dict[tuple[str, str], Cost] = field(default_factory=dict)
    memory: int = 0
    model_memory: int = 0
    disk: int = 0

    @property
    def operations(self) -> float:
        """Those of all steps."""
        return sum(sum(cost.values()) for cost in self.steps.values())

    @property
    def speed(self) -> float:
        """Operations a second, if the machine stays as busy as it is. This measures the device."""
        if not self.operations:
            return 1
        is_long = self.operations > _LONG_OPERATIONS
        return _SUSTAINED * _speed(self.device, _TIMED_SECONDS if is_long else _BRIEFLY_TIMED_SECONDS)

    @property
    def seconds(self) -> float:
        """The predicted time."""
        return _FIXED_SECONDS + self.operations / self.speed

    def memory_warning(self, max_memory: int | None) -> str:
        """Text that says why a model will not fit in main memory; "" if all will."""
        need, total = OVERHEAD + self.model_memory, psutil.virtual_memory().total
        limit = min(max_memory or total, total)
        if self.device.type != "cpu" or not self.model_memory or need <= limit:
            return ""
        source = "that this machine has" if limit == total else "of --max-memory"
        return (
            f"the largest model needs about {naturalsize(need)} of memory, more than the "
            f"{naturalsize(limit)} {source}. A large model's weights take half with --precision bfloat16"
        )

    def __str__(self) -> str:
        return "\n".join([self.costs(), *self._causes()])

    def _causes(self) -> Iterator[str]:
        """A line for each cause of unavailable rows, with the tasks and models that it stops."""
        for cause, rows in grouped(self.unavailable, lambda row: str(self.unavailable[row])).items():
            models = dict.fromkeys(family_name(*family(row)) for row in rows if row.encoder not in BOUNDS)
            tasks = dict.fromkeys(f"{task_for(row).title} ({row.dataset})" for row in rows)
            yield f"Unavailable: {', '.join(tasks)} for {', '.join(models)}: {cause}"

    def costs(self) -> str:
        """The rows, time, memory and disk, in a line."""
        memory = OVERHEAD + max(self.memory, self.model_memory)
        least, most = (duration(self.seconds * factor) for factor in (1 / _UNCERTAINTY, _UNCERTAINTY))
        is_bounded = self.device.type == "cpu" and torch.get_num_threads() <= _MOST_THREADS
        span = f"{least} to {most}" if is_bounded else f"at least {least}"
        return (
            f"Rows: {len(self.to_compute)} to compute, {len(self.stored - self.to_compute)} already stored, "
            f"{len(self.unavailable)} unavailable. Expect {span}, "
            f"{naturalsize(memory)} of memory and {naturalsize(self.disk)} more on disk."
        )


def estimate(plans: Sequence[Plan]) -> Estimate:
    """What `run(plans)` would take. Where a plan chooses on dev, a fairly wide variant is taken to win."""
    total, kept = Estimate(plans[0].sweep.source.device if plans else torch.device("cpu")), 0
    for plan in progress(plans, label="estimating", unit="plan"):
        if plan.cause:
            total.unavailable.update(dict.fromkeys(plan.rows, plan.cause))
        else:
            _add_plan(total, plan, kept)
        kept = kept if plan.sweep.transient else total.disk
    return total


def _add_plan(total: Estimate, plan: Plan, disk_before: int) -> None:
    """Add a plan's rows and costs, where earlier plans will have left `disk_before` bytes in the cache."""
    sweep, needs = plan.sweep, Needs(plan.sweep)
    records: dict[Row, Record] = {}

    def pretend(rows: Sequence[Row], label: str) -> list[Record]:
        schedule = sweep.schedule(row for row in rows if row not in records)
        total.stored.update(record.row for record in schedule.stored)
        total.published.update(schedule.published)
        total.unavailable.update((job.row, cause) for job, cause in schedule.blocked)
        records.update({record.row: record for record in schedule.stored})
        records.update({job.row: sweep.not_run(job, cause) for job, cause in schedule.blocked})
        widths = [encoder.dim for batch in schedule.batches for encoder in batch.encoders]
        fairly_wide = float(np.percentile(widths or [0], 75))
        step: dict[str, float] = defaultdict(float)
        total.steps[sweep.transient, label] = step
        for batch in schedule.batches:
            for kind, operations in (part for cost in needs.add(batch).values() for part in cost.items()):
                step[kind] += operations
            total.memory = max(total.memory, min(batch.size, sweep.context.memory))
            total.disk = max(total.disk, disk_before + needs.disk + sweep.spill(batch))
            for job in batch.jobs:
                score = -abs((job.dim or 0) - fairly_wide)
                records[job.row] = Record(job.row, job.key, OK, job.dim, dev=score, score=score)
                total.to_compute.add(job.row)
        return [records[row] for row in dict.fromkeys(rows)]

    if plan.headline:
        plan.headline(pretend)
    plan.follow(pretend)
    total.model_memory = max(total.model_memory, needs.model_memory)


class Needs:
    """What a sweep's batches take. A text that a model reads for several of them counts once.

    Attributes:
        model_memory: as in `Estimate`.
    """

    def __init__(self, sweep: Sweep) -> None:
        self._source, self.model_memory = sweep.source, 0
        self._seen: set[object] = set()
        self._sizes: Counter[object] = Counter()

    @property
    def disk(self) -> int:
        """The bytes that the cache gains."""
        return self._sizes.total()

    def add(self, batch: Batch) -> dict[Row, Cost]:
        """The cost of each of the batch's steps, under its first row. The first step also reads the texts."""
        costs: dict[Row, Cost] = {}
        cost: dict[str, float] = defaultdict(float)
        for (owner, text), need in cache_needs(self._source, batch.encoders, batch.span_sets).items():
            size, encoder, sentences = need
            # A later batch may add layers or spans to a text's file.
            self._sizes[owner, text] = max(size, self._sizes[owner, text])
            if not size or not self._is_new(owner, text):
                continue
            if not hasattr(encoder, "trees"):
                cost["hidden states"] += _forward_operations(encoder, sentences)
            elif self._is_new("charts", getattr(encoder, "chart_key", owner), text):
                cost["charts"] += _chart_operations(encoder, sentences)
            # A model holds its weights, and its states in float32, which the cache keeps in half that.
            if weights := getattr(encoder.storage(), "weight_bytes", 0):
                self.model_memory = max(self.model_memory, weights + 2 * size - _MODEL_ALLOWANCE)
        for encoder in batch.encoders:
            if isinstance(encoder, (Projected, TrainedPooling)) and self._is_new(encoder.fingerprint):
                cost["learned vectors"] += encoder.operations
        for experiment, jobs in batch.steps:
            if encoders := [job.encoder for job in jobs if job.encoder]:
                row = jobs[0].row
                cost[f"{row.method} {row.probe or row.split}".strip()] = experiment.operations(
                    Group.of(encoders)
                )
                costs[row], cost = cost, {}
        return costs

    def _is_new(self, *key: object) -> bool:
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new


def _forward_operations(encoder: PhraseEncoder, sentences: Sentences) -> float:
    """Those of a model's pass over a text. Those of a user's own encoder are not known."""
    model = encoder.storage()
    return 3.0 * sum(map(len, sentences)) * getattr(model, "parameters", 0) * getattr(model, "share_run", 1)


def _chart_operations(encoder: PhraseEncoder, sentences: Sentences) -> float:
    """A chart has n³/2 pairs of cells, and each costs a product and several passes over memory."""
    cell = getattr(encoder, "parameters", 0) ** 0.5 / 4
    return sum(len(words) ** 3 for words in sentences) * 1.2 * cell * (cell + 200)


@cache
def _speed(device: torch.device, seconds: float) -> float:
    """Operations a second in a large product, at best. The first ones of a process can take twice as long."""
    size = 1024 if device.type == "cpu" else 4096
    matrix = torch.ones(size, size, device=device)
    times: list[float] = []
    while len(times) < 4 or sum(times) < seconds:
        start = time.perf_counter()
        float(linear(matrix, matrix)[0, 0])
        times.append(time.perf_counter() - start)
    return 2 * size**3 / min(times)
