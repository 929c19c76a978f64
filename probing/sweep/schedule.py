"""From rows to jobs with their keys, and from jobs to batches whose vectors fit in memory together."""

from __future__ import annotations

import logging
import platform
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import psutil
from humanize import naturalsize

from baselines.backbone import PROBES_ONLY, LearnedEncoder
from baselines.encoder import PhraseEncoder, Sentences, Variant, text_key, typed_gaps
from baselines.errors import EncoderError, Inapplicable, Unavailable, UserError
from baselines.runtime.devices import free_memory
from baselines.runtime.files import digest
from probing import __version__
from probing.corpora.types import SPLITS, Dataset
from probing.encoders.families import PARSER, reads_typed_text
from probing.encoders.registry import Registry
from probing.methods import Context, Experiment
from probing.methods.pooling import TrainedPooling
from probing.methods.table import METHODS
from probing.records.formats import TASKS_OF_FORMAT_1, hashed_fields
from probing.records.schema import BOUNDS, NOT_RUN, Provenance, Record, Row
from probing.records.store import Store
from probing.status import status
from probing.sweep.config import RunConfig, variant_of
from probing.tasks import Task, task_named
from probing.vectors import Group, SpanSet, pack
from probing.vectors.source import Projected, Scaled, VectorSource

DEFAULT_MEMORY = 7 * 10**9
# The libraries, a model of BERT-base's size, and one chunk's hidden states or vectors.
OVERHEAD = 2_500_000_000
_LIBRARIES = ("torch", "transformers", "numpy", "scikit-learn")
_LONGEST_REASON = 300

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """A row to fill. A bound has no encoder, and only induced trees have a parser."""

    row: Row
    key: str = ""
    encoder: PhraseEncoder | None = None
    parser: PhraseEncoder | None = None

    @property
    def dim(self) -> int | None:
        """The width of its vectors."""
        return self.encoder.dim if self.encoder else None


@dataclass(frozen=True)
class Batch:
    """Experiments on the same spans, each with its jobs. Their encoders' blocks fit in memory together."""

    steps: Sequence[tuple[Experiment, list[Job]]]

    @property
    def jobs(self) -> list[Job]:
        """Those of all steps."""
        return [job for _, jobs in self.steps for job in jobs]

    @property
    def encoders(self) -> list[PhraseEncoder]:
        """The distinct ones. A bound has none."""
        return list({id(job.encoder): job.encoder for job in self.jobs if job.encoder}.values())

    @property
    def span_sets(self) -> Sequence[SpanSet]:
        """What is encoded."""
        return self.steps[0][0].span_sets()

    @property
    def size(self) -> int:
        """The bytes that its vectors take."""
        return sum(map(self.block_bytes, Group.of(self.encoders).blocks))

    def block_bytes(self, block: PhraseEncoder) -> int:
        """The most that any step holds for a block."""
        return max(experiment.block_bytes(block) for experiment, _ in self.steps)

    def only(self, rows: Container[Row]) -> Batch:
        """The same with the jobs of these rows."""
        steps = [(experiment, [job for job in jobs if job.row in rows]) for experiment, jobs in self.steps]
        return Batch([step for step in steps if step[1]])

    def split(self, memory: int) -> Iterator[Batch]:
        """A batch of the bounds, and then one for each group of encoders whose blocks fit in `memory`."""
        encoders = self.encoders
        groups = [
            {id(encoders[number]) for number in group} for group in pack(encoders, self.block_bytes, memory)
        ]
        for group in ({id(None)}, *groups):
            if (batch := self.only({job.row for job in self.jobs if id(job.encoder) in group})).steps:
                yield batch


@dataclass
class Schedule:
    """What some rows need.

    Attributes:
        stored: the records of the rows that are current.
        published: the rows in `batches` whose stored result came with the folder.
        blocked: the jobs that cannot be done, each with its cause.
    """

    batches: list[Batch] = field(default_factory=list)
    stored: list[Record] = field(default_factory=list)
    published: list[Row] = field(default_factory=list)
    blocked: list[tuple[Job, Exception]] = field(default_factory=list)


class Sweep:
    """A run on one dataset: it gives each row its encoder, its key and its batch. It stores nothing.

    Args:
        registry: one to share with other sweeps, so that a model is loaded once.
        transient: a name for what it adds to the cache, if that is to be taken out once it is done.
    """

    def __init__(
        self, config: RunConfig, dataset: Dataset, registry: Registry | None = None, transient: str = ""
    ) -> None:
        self.config, self.dataset, self.transient = config, dataset, transient
        self.registry, self.store = registry or config.registry(), Store(config.out)
        self.source = VectorSource(config.runtime, afresh=config.force, owner=transient)
        self.context = Context(
            dataset, self.source, config.seed, vector_memory(self.source, config.max_memory)
        )
        self._sentences = (*dataset.train, *dataset.dev, *dataset.test)
        self._sample = [sentence.words for sentence in dataset.train or dataset.dev]
        self._derived: dict[tuple[object, ...], PhraseEncoder] = {}
        self._logged: set[str] = set()

    def schedule(self, rows: Iterable[Row]) -> Schedule:
        """Sort the rows by their status, and put those that are not current into batches."""
        schedule, alike = Schedule(), defaultdict(list)
        for row in dict.fromkeys(rows):
            try:
                job = self.job(row)
            except (Unavailable, EncoderError) as error:
                if str(error) not in self._logged:
                    self._logged.add(str(error))
                    log.debug("%s could not be loaded", row.encoder, exc_info=True)
                schedule.blocked.append((Job(row), error))
                continue
            state = status(record := self.store.get(row), self.store, job.key)
            if record and state == "current" and not self.config.force:
                schedule.stored.append(record)
                continue
            if state == "published":
                schedule.published.append(row)
            settings = replace(row.setup, projection="none", scaling="none", replicate=row.replicate)
            alike[settings, job.parser and job.parser.fingerprint].append(job)

        on_same_spans = defaultdict(list)
        for (settings, parser), jobs in alike.items():
            experiment = METHODS[settings.method].experiment(self.context, settings, jobs[0].parser)
            try:
                spans = [spans.key for spans in experiment.span_sets()]
            except Inapplicable as error:
                schedule.blocked += [(job, error) for job in jobs]
            else:
                on_same_spans[(settings.method, parser, *spans)].append((experiment, jobs))
        for steps in on_same_spans.values():
            schedule.batches += Batch(steps).split(self.context.memory)
        return schedule

    def settled(self, row: Row) -> Record | None:
        """The row's result, or why it has none, if this run or another has left nothing to compute for it."""
        try:
            key = self.job(row).key
        except (Unavailable, EncoderError) as error:
            return self.not_run(Job(row), error)
        record = self.store.get(row)
        is_settled = record and record.key == key and status(record, self.store) in ("current", "missing")
        return record if is_settled else None

    def job(self, row: Row) -> Job:
        """The row's job. It raises what loading its encoder or parser raises."""
        dataset, task = self.dataset, task_for(row)
        task.check(dataset)
        encoder, parser = None if row.encoder in BOUNDS else self.encoder(row), None
        if row.trees == "induced":
            parser = encoder and self.load(variant_of(row))
            if not hasattr(parser, "trees"):
                parser = self.load(Variant(PARSER, model=self.registry.models(PARSER)[0]))
        method = METHODS[row.method].version
        key = digest(
            method if task.revision == 1 else [method, task.revision],
            hashed_fields(row),
            dataset.fingerprint if row.task in TASKS_OF_FORMAT_1 else dataset.fingerprint_with_pairs,
            [model and model.fingerprint for model in (encoder, parser)],
            self.config.seed,
            self.config.runtime.precision,
            *(self._mentions if row.task == "coreference" else []),
            *([self._groups] if row.folds else []),
            *(self._spacing if encoder and reads_typed_text(row.encoder) else []),
        )
        return Job(row, key, encoder, parser)

    def load(self, variant: Variant) -> PhraseEncoder:
        """The variant's encoder, with nothing fitted on top of it."""
        return self.registry.load(variant, self._sample)

    def encoder(self, row: Row) -> PhraseEncoder:
        """The encoder that a row names, projected if it says so and is wider, and then scaled."""
        encoder = self._trained(row)
        if (key := (id(encoder), row.projection, row.scaling)) not in self._derived:
            if row.projection != "none" and encoder.dim > (width := int(row.projection.removeprefix("pca-"))):
                encoder = Projected(encoder, width, self._train, self.source)
            if row.scaling != "none":
                encoder = Scaled(encoder, self._train, self.source)
            self._derived[key] = encoder
        return self._derived[key]

    def expect_spans(self, rows: Iterable[Row]) -> None:
        """Say that the spans of these rows will be needed, so that DIORA reads each sentence once for all."""
        for setup in dict.fromkeys(row.setup for row in rows):
            with suppress(Inapplicable):
                for spans in METHODS[setup.method].experiment(self.context, setup).span_sets():
                    self.source.expect(spans)

    def spill(self, batch: Batch) -> int:
        """The bytes of a batch's vectors that fit in no memory, and so go to disk."""
        return max(0, batch.size - self.context.memory - self.source.host_memory)

    def provenance(self, job: Job) -> Provenance:
        """Where a job's numbers come from. Its fingerprint is the variant's, whatever was fitted on top."""
        facts = Provenance(
            command=self.config.command,
            versions=_versions(),
            data_hash=self.dataset.fingerprint,
            data_sizes={split: len(getattr(self.dataset, split)) for split in SPLITS},
            data_split=self.dataset.split_method,
            data_skipped=dict(self.dataset.skipped),
            data_shared=dict(self.dataset.shared),
            seed=self.config.seed,
            device=self.source.device.type,
            precision=self.config.runtime.precision,
            created=now(),
        )
        if job.encoder:
            facts["fingerprint"] = self.load(variant_of(job.row)).fingerprint
            facts["about"] = dict(self._trained(job.row).about)
            if reads_typed_text(job.row.encoder) and self._spacing:
                facts["about"]["spacing"] = "as typed"
        if job.parser:
            facts["parser"] = job.parser.fingerprint
        return facts

    def not_run(self, job: Job, error: Exception) -> Record:
        """The record of a job that `error` stopped."""
        if isinstance(error, Unavailable):
            reason = error.reason
        else:
            reason = f"failed: {'' if isinstance(error, UserError) else type(error).__name__ + ': '}{error}"
        text = NOT_RUN + " ".join(reason.split())[:_LONGEST_REASON]
        return Record(job.row, job.key, text, job.dim, provenance=self.provenance(job))

    def _trained(self, row: Row) -> PhraseEncoder:
        """The row's variant. A pooling with weights of its own learns them for the row's task."""
        if not isinstance(encoder := self.load(variant_of(row)), LearnedEncoder):
            return encoder
        if not row.probe:
            raise Inapplicable(PROBES_ONLY)
        if row.folds:
            raise Inapplicable("a learned pooling would have seen the labels of the folds that score it")
        if (key := (id(encoder), row.task)) not in self._derived:
            dataset, seed = self.dataset, self.config.seed
            self._derived[key] = TrainedPooling(encoder, task_for(row).of(dataset, "train", seed), seed)
        return self._derived[key]

    @cached_property
    def _mentions(self) -> list[str]:
        """A hash of the coreference that accompanies relations, as in CorefUD. The fingerprint omits it."""
        is_accompanied = self.dataset.task == "relations"
        return [replace(self.dataset, task="coreference").fingerprint] if is_accompanied else []

    @cached_property
    def _groups(self) -> str:
        """Folds depend on the sentences' groups, which the dataset's fingerprint leaves out."""
        return digest([sentence.group for sentence in self._sentences])

    @cached_property
    def _spacing(self) -> list[str]:
        """A hash of how raw text was typed, which the fingerprint leaves out too. Nothing for other data."""
        texts = [words for s in self._sentences for words in (s.words, *(second for second, _ in s.related))]
        texts += [words for entries in self.dataset.dictionaries.values() for words in entries]
        return [text_key(texts)] if any(map(typed_gaps, texts)) else []

    @cached_property
    def _train(self) -> SpanSet:
        """The spans that projections and scales are fitted on: those of the dataset's own task."""
        split = "train" if self.dataset.train else "dev"
        examples = task_named(self.dataset.task).of(self.dataset, split, self.config.seed)
        return SpanSet(examples.sentences, SpanSet.of(examples).spans)


def task_for(row: Row) -> Task:
    """The task that a row evaluates."""
    return task_named(row.task or METHODS[row.method].task)


def now() -> str:
    """The time, as records hold it."""
    return datetime.now(timezone.utc).isoformat(timespec="microseconds")


@cache
def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in _LIBRARIES}
    return {"phrase-probe": __version__, "python": platform.python_version(), **libraries}


def vector_memory(source: VectorSource, max_memory: int | None) -> int:
    """The bytes for vectors on the device: what `max_memory` leaves after the overhead, or a share of a GPU.

    `max_memory` is about main memory. Beside a GPU, `source` uses that for what the GPU cannot hold.
    """
    if max_memory is None:
        max_memory = min(DEFAULT_MEMORY, int(0.75 * psutil.virtual_memory().total))
    elif max_memory < OVERHEAD:
        log.warning("a run may need up to %s even with all its vectors on disk", naturalsize(OVERHEAD))
    main = max(0, max_memory - OVERHEAD)
    if source.device.type != "cuda":
        return main
    source.host_memory = main
    return int(0.6 * free_memory(source.device))


class CacheNeed(NamedTuple):
    """The bytes that the cache gains when an encoder reads a text."""

    size: int
    encoder: PhraseEncoder
    sentences: Sentences


def cache_needs(
    source: VectorSource, encoders: Sequence[PhraseEncoder], span_sets: Sequence[SpanSet]
) -> dict[tuple[object, str], CacheNeed]:
    """What the cache would gain from encoding these span sets, under a key for each model and text."""
    by_storage = {id(storage): (storage, encoder) for encoder in encoders if (storage := encoder.storage())}
    blocks = {block.fingerprint: block for encoder in encoders for block in encoder.blocks()}
    needs: dict[tuple[object, str], CacheNeed] = {}
    for chunk in (chunk for spans in span_sets for chunk in spans.chunks):
        for key, (storage, encoder) in by_storage.items():
            needs[key, chunk.text_key] = CacheNeed(
                storage.disk_needed(chunk.sentences), encoder, chunk.sentences
            )
        for fingerprint, block in blocks.items():
            size = source.disk_needed(block, chunk)
            needs[fingerprint, chunk.text_key] = CacheNeed(size, block, chunk.sentences)
    return needs


def check_disk(cache: Path, kept: int, scratch: int) -> None:
    """Refuse a run whose lasting and temporary files the cache could not take."""
    if not kept + scratch:
        return
    need = f"about {naturalsize(kept)} of cache" + f" and {naturalsize(scratch)} of scratch" * bool(scratch)
    try:
        cache.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache).close()
    except OSError as error:
        raise UserError(
            f"this run needs {need}, and cannot write to {cache} ({error.strerror}). "
            "Choose another folder with --cache-dir"
        ) from error
    if kept + scratch > (free := shutil.disk_usage(cache).free):
        raise UserError(
            f"this run needs {need} in {cache}, where {naturalsize(free)} of disk is free. "
            "Make room (phrase-probe cache clear), or choose another disk with --cache-dir"
        )
