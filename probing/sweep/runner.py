"""Fills rows: skips what is stored, groups what shares blocks, and lets no failure end the rest."""

from __future__ import annotations

import errno
import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from baselines.encoder import PhraseEncoder
from baselines.errors import Inapplicable, Unavailable
from baselines.runtime.devices import is_out_of_memory
from baselines.runtime.matmul import arithmetic
from baselines.runtime.progress import progress
from probing.corpora.types import Dataset
from probing.encoders.checks import EncoderError
from probing.encoders.registry import Registry
from probing.methods.clustering.experiment import ClusterExperiment
from probing.methods.experiment import Context, Experiment, Outcome
from probing.methods.probes.experiment import ProbeExperiment
from probing.records.schema import NOT_RUN, Record, Row
from probing.records.store import Store
from probing.sweep.budget import cache_growth, check_disk, vector_memory
from probing.sweep.jobs import Job, Jobs
from probing.sweep.provenance import stamped
from probing.sweep.rows import settings_of
from probing.vectors.blocks import Group, pack
from probing.vectors.source import VectorSource

log = logging.getLogger(__name__)


_Batch = tuple[Experiment, list[Job]]


class Sweep:
    """Evaluates rows of one dataset into one store.

    Args:
        max_memory: a budget in bytes for the whole process; vectors past it are streamed from disk.
        force: compute rows again even if they are stored.
        command: for the records' provenance.

    Attributes:
        problems: the cause for each row that could not be filled.
        computed, reused: how many rows were evaluated, and how many were found stored.
    """

    def __init__(
        self,
        dataset: Dataset,
        registry: Registry,
        store: Store,
        max_memory: int | None = None,
        force: bool = False,
        command: str = "",
    ) -> None:
        self.dataset, self.registry, self.store = dataset, registry, store
        self.problems: dict[Row, Exception] = {}
        self.computed = self.reused = 0
        source = VectorSource(registry.runtime, afresh=force)
        self._context = Context(dataset, source, registry.seed, vector_memory(source, max_memory))
        self.jobs = Jobs(self._context, registry, command)
        self._force = force
        self._seen: dict[Row, Record] = {}

    def run(self, rows: Sequence[Row], label: str = "variants") -> list[Record]:
        """Each row's record, computed where it is not stored."""
        rows = list(dict.fromkeys(rows))
        before = self.reused
        jobs = self._pending([row for row in rows if row not in self._seen])
        reused = self.reused > before
        batches = self._batches(jobs)
        self._check_disk(batches)
        self.announce([job.row for job in jobs])
        # Cost grows with width, so the bar counts dimensions: its time left is then about right.
        layout = "{desc}: {percentage:3.0f}%|{bar}| [{elapsed}<{remaining}]"
        with progress(total=sum(map(_cost, jobs)), label=label, bar_format=layout, smoothing=0) as bar:
            for experiment, batch in batches:
                self._evaluate(experiment, batch, self._context.memory)
                bar.update(sum(map(_cost, batch)))
        self.store.tidy_plans()
        records = [self._seen[row] for row in rows]
        # Data or weights that were changed and then put back: a new date makes their records current again.
        for record in self.store.outdated(records) if reused else []:
            self.store.put(replace(record, provenance=stamped(record.provenance, None, None)))
        return records

    def stored(self, row: Row) -> Record | None:
        """The row's record if nothing is left to compute for it, by this run or another."""
        try:
            key = self.jobs.of(row).key
        except (Unavailable, EncoderError) as error:
            return self.jobs.not_run(Job(row), error)
        record = self.store.get(row)
        return record if record and record.key == key else None

    def announce(self, rows: Sequence[Row]) -> None:
        """Let the tables name these rows as missing until they are filled."""
        self.store.expect(Record(row, "", NOT_RUN + "its run has not finished") for row in rows)

    def expect_spans(self, rows: Sequence[Row]) -> None:
        """Say that the spans of these rows will be needed, so that DIORA reads each sentence once for all."""
        for settings in dict.fromkeys(map(settings_of, rows)):
            with suppress(Inapplicable):
                for spans in self._experiment(settings, None).span_sets():
                    self._context.source.expect(spans)

    def encode(self, rows: Sequence[Row]) -> None:
        """Only fill the cache with the hidden states that these rows lack."""
        batches = self._batches(self._pending(rows))
        self._check_disk(batches)
        for experiment, batch in batches:
            self._fill(experiment, batch)

    def _pending(self, rows: Sequence[Row]) -> list[Job]:
        jobs, blocked = [], {}
        for row in rows:
            try:
                job = self.jobs.of(row)
            except (Unavailable, EncoderError) as error:
                blocked[row] = error
                continue
            if not self._force and (record := self.store.get(row)) and record.ok and record.key == job.key:
                self._seen[row] = record
                self.reused += 1
            else:
                jobs.append(job)
        for row, cause in blocked.items():
            self._give_up(Job(row), cause)
        return jobs

    def _batches(self, jobs: Sequence[Job]) -> list[_Batch]:
        alike = defaultdict(list)
        for job in jobs:
            alike[settings_of(job.row), job.parser and job.parser.fingerprint].append(job)
        batches: list[_Batch] = []
        for (settings, _), own in alike.items():
            experiment = self._experiment(settings, own[0].parser)
            try:
                experiment.span_sets()
            except Inapplicable as error:
                for job in own:
                    self._give_up(job, error)
                continue
            batches += [(experiment, [job]) for job in own if job.encoder is None]
            own = [job for job in own if job.encoder is not None]
            groups = pack(_encoders(own), experiment.block_bytes, self._context.memory)
            batches += [(experiment, [own[number] for number in group]) for group in groups]
        return batches

    def _experiment(self, settings: Row, parser: PhraseEncoder | None) -> Experiment:
        if settings.method == "probe":
            return ProbeExperiment(self._context, settings)
        return ClusterExperiment(self._context, settings, parser)

    def _check_disk(self, batches: Sequence[_Batch]) -> None:
        work = [(experiment, encoders) for experiment, batch in batches if (encoders := _encoders(batch))]
        if work:
            source = self._context.source
            held = max(sum(map(experiment.block_bytes, Group.of(own).blocks)) for experiment, own in work)
            kept = cache_growth(source, [(own, experiment.span_sets()) for experiment, own in work])
            check_disk(source.cache, kept, max(0, held - self._context.memory))

    def _fill(self, experiment: Experiment, batch: Sequence[Job]) -> None:
        """Run the models before any vectors are held, so that the two never need memory at once."""
        storages = {id(storage): storage for encoder in _encoders(batch) if (storage := encoder.storage())}
        chunks = [chunk for spans in experiment.span_sets() for chunk in spans.chunks] if storages else []
        for storage in storages.values():
            missing = [chunk for chunk in chunks if storage.disk_needed(chunk.sentences)]
            for chunk in progress(missing, label="hidden states", unit="chunk"):
                storage.fill(chunk.sentences)

    def _evaluate(self, experiment: Experiment, batch: Sequence[Job], memory: int) -> None:
        try:
            self._fill(experiment, batch)
            with arithmetic(self.registry.runtime.precision):
                if encoders := _encoders(batch):
                    outcomes = list(experiment.evaluate(Group.of(encoders), memory))
                else:
                    outcomes = [experiment.bound(batch[0].row.encoder)]
        except Exception as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            log.debug("evaluation failed", exc_info=True)
            # Without its traceback, the error no longer holds the attempt's tensors.
            failure = error.with_traceback(None)
        else:
            for job, outcome in zip(batch, outcomes, strict=True):
                self._finish(job, outcome)
            return
        if len(batch) > 1:
            self._evaluate(experiment, batch[: len(batch) // 2], memory)
            self._evaluate(experiment, batch[len(batch) // 2 :], memory)
        elif memory and is_out_of_memory(failure):
            self._evaluate(experiment, batch, memory=0)
        else:
            self._give_up(batch[0], failure)

    def _finish(self, job: Job, outcome: Outcome) -> None:
        record = self.jobs.finished(job, outcome)
        self.store.put(record, outcome.predictions)
        self._seen[job.row] = record
        self.computed += 1

    def _give_up(self, job: Job, error: Exception) -> None:
        self.problems[job.row] = error
        record = self.jobs.not_run(job, error)
        earlier = self.store.get(job.row)
        # A result from a machine that had the weights is worth more than the news that this one has not,
        # and so is a result of this very job.
        absent = isinstance(error, Unavailable) and not isinstance(error, Inapplicable)
        if earlier and earlier.ok:
            keep = earlier.key == job.key or (
                absent and earlier.provenance["data_hash"] == self.dataset.fingerprint
            )
        else:
            keep = earlier is not None and (earlier.status, earlier.key) == (record.status, record.key)
        if not keep:
            self.store.put(record)
        self._seen[job.row] = record


def _encoders(jobs: Sequence[Job]) -> list[PhraseEncoder]:
    return [job.encoder for job in jobs if job.encoder is not None]


def _cost(job: Job) -> int:
    return 1000 + (job.encoder.dim if job.encoder else 0)
