"""What a run is: its settings, the variants that they select, and their rows. This imports no torch."""

from __future__ import annotations

import random
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any, Literal, NamedTuple

from baselines.elmo import MINI
from baselines.encoder import Variant
from baselines.errors import Unavailable, UserError
from baselines.runtime.settings import Runtime
from probing.corpora.loading import load_corpus
from probing.corpora.types import SPLITS, Dataset, Sentence
from probing.encoders.families import FAMILIES, is_control
from probing.encoders.registry import Registry
from probing.methods.table import METHODS, TREES
from probing.records.schema import PAPER_CLUSTERS, QUICK, Row
from probing.tasks import task_named

QUICK_SENTENCES = {"train": 160, "dev": 60, "test": 80}
QUICK_WORDS = 40
QUICK_ENTRIES = 200
QUICK_LAYERS = ("1", "50%", "last")
_OPTIONS_OF = {
    "probe": ("probe", "seeds", "folds"),
    "cluster": ("setting", "split", "trees", "clusters", "binarize", "scaling", "grid_on_test"),
}


@dataclass(frozen=True)
class RunConfig:
    """All that a run is told, by the command line or by `evaluate`. Most fields are the flags of their name.

    Attributes:
        protocol: the command whose plan is followed.
        axes: the values of `subwords`, `pool` and `layer`. An axis that is left out is swept.
        models, objects: as `Registry` takes them. Encoder objects run in the place of `encoders`.
        data: a dataset, or the keywords of `load_dataset`. The suite runs it beside those in `data_dir`.
        tasks: each is evaluated by its own method; "" is the paper's clustering. Default: the data's.
        splits: where each family's choice on dev is clustered: `dev`, `test`, or `all` (which is `max10`).
        tables: whether the run ends by writing the tables and the report in `out`.
        inputs: the paths that the run reads, and so must not replace.
        given: the names of the options that the user set. One that would have no effect is refused.
        command: for the records' provenance.
    """

    protocol: Literal["run", "compare", "suite"] = "run"
    encoders: Sequence[str] = ("all",)
    axes: Mapping[str, Sequence[str] | None] = field(default_factory=dict)
    models: Mapping[str, Sequence[str] | Mapping[str, str] | None] = field(default_factory=dict)
    objects: Mapping[str, Any] = field(default_factory=dict)
    data: Dataset | Mapping[str, Any] = field(default_factory=dict)
    data_dir: Path | None = None
    quick: bool = False

    tasks: Sequence[str] = ()
    method: str | None = None
    projection: int | None = None
    probes: Sequence[str] = ("linear",)
    seeds: int = 1
    folds: int = 0
    splits: Sequence[str] = ("test", "all")
    trees: Sequence[str] = TREES
    grid_on_test: bool = False
    clusters: int = PAPER_CLUSTERS
    binarize: str = "right"
    scaling: str = "none"

    seed: int = 0
    runtime: Runtime = field(default_factory=Runtime)
    max_memory: int | None = None
    shard: Shard | None = None
    out: Path = Path("results")
    tables: bool = True
    force: bool = False
    dry_run: bool = False
    inputs: Sequence[str | Path] = ()
    given: Collection[str] = ()
    command: str = ""

    @property
    def has_data(self) -> bool:
        """Whether the user gave a dataset."""
        return isinstance(self.data, Dataset) or any(map(self.data.get, ("data", *SPLITS)))

    def read_for_task(self) -> RunConfig:
        """This run. If it is of matching alone, its table is read for that, whatever columns it has."""
        methods = {self.method} if self.method else set(map(method_of, self.tasks))
        if isinstance(self.data, Dataset) or methods != {"nearest"} or not self.has_data:
            return self
        return replace(self, data={**self.data, "format": self.data.get("format") or "matching"})

    def dataset(self) -> Dataset:
        """What `data` names."""
        return self.data if isinstance(self.data, Dataset) else read_dataset(self.runtime, **self.data)

    def registry(self) -> Registry:
        """A new registry of the run's encoders. The models that it loads are freed with it."""
        return Registry(self.runtime, self.seed, self.models, self.objects)

    def variants(self, registry: Registry) -> list[Variant]:
        """The selected variants, of all shards. A suite's model that cannot be opened has one, without axes.

        Unless the user named the encoders, the suite's controls go with its first model and ELMo-mini.
        """
        if self.objects:
            return [Variant(name) for name in self.objects]
        if self.protocol != "suite":
            return registry.select(self.encoders, self.protocol, **self.axes)
        blocked = self.unavailable_models(registry)
        registry.unavailable.update(blocked)
        return [
            variant
            for variant in (*registry.select(self.encoders, "suite", **self.axes), *blocked)
            if "encoder" in self.given
            or not is_control(variant.encoder)
            or variant.model in (registry.models(variant.encoder)[0], MINI)
        ]

    def unavailable_models(self, registry: Registry) -> dict[Variant, Unavailable]:
        """The cause for each family whose model cannot be opened to list its variants."""
        causes = {}
        for name in registry.names(self.encoders):
            for model in registry.models(name):
                try:
                    registry.grid(name, model)
                except Unavailable as error:
                    causes[Variant(name, model=model)] = error
        return causes

    def bundles(self, variants: Sequence[Variant]) -> list[list[Variant]]:
        """The variants that stay in one shard: the suite's of one model, else those that pool one layer."""
        found: list[list[Variant]] = []
        if self.protocol == "suite":
            families = dict.fromkeys((variant.encoder, variant.model) for variant in variants)
            return [[v for v in variants if (v.encoder, v.model) == family] for family in families]
        for variant in sorted(variants, key=lambda variant: -len(variant.layers)):
            for bundle in found:
                same = replace(bundle[0], pool=variant.pool, layer=variant.layer) == variant
                if same and variant.layers[0] in bundle[0].layers:
                    bundle.append(variant)
                    break
            else:
                found.append([variant])
        return found

    def in_shard(self, variants: Sequence[Variant]) -> list[Variant]:
        """The variants of this run's shard, which are the same on every machine and may be none."""
        number, parts = self.shard or Shard()
        shards: list[set[Variant]] = [set() for _ in range(parts)]
        for bundle in sorted(self.bundles(variants), key=len, reverse=True):
            min(shards, key=len).update(bundle)
        return [variant for variant in variants if variant in shards[number - 1]]

    def tasks_for(self, fitting: str = "label") -> list[str]:
        """The tasks that were named, else the one `fitting` the data, else the method's.

        Raises:
            UserError: a task, or an option that was given, belongs to another method.
        """
        tasks = list(self.tasks or [fitting])
        if self.method and not self.tasks and self.method != method_of(fitting):
            tasks = [METHODS[self.method].task if "task" in METHODS[self.method].axes else ""]
        for task in tasks:
            if self.method not in (None, method_of(task)):
                raise UserError(f"--task {task} goes with --method {method_of(task)}")
        methods = sorted(set(map(method_of, tasks)))
        for option, (method, options) in product(self.given, _OPTIONS_OF.items()):
            if option in options and method not in methods:
                raise UserError(
                    f"--{option.replace('_', '-')} goes with --method {method}, "
                    f"and this run's method is {' and '.join(methods)}"
                )
        return tasks

    def rows(self, dataset: str, variants: Sequence[Variant], method: str, **settings: Any) -> list[Row]:
        """Each variant's row under a method's settings, and then the bounds, which have no replicates."""
        setup = Row(method, dataset, "", **{**METHODS[method].sweep, **settings})
        projection = f"pca-{self.projection}" if self.projection else "none"
        rows = [
            replace(setup, **variant_fields(v), projection=projection, scaling=self.scaling) for v in variants
        ]
        return rows + list(() if setup.replicate else METHODS[method].bounds(setup))

    def probe_rows(self, dataset: str, variants: Sequence[Variant], task: str = "label") -> list[Row]:
        """The rows of each probe and seed."""
        method, rows = "cv" if self.folds else "probe", []
        for probe, seed in product(self.probes, range(self.seeds)):
            rows += self.rows(
                dataset, variants, method, task=task, probe=probe, replicate=seed, folds=self.folds
            )
        return rows

    def cluster_rows(
        self,
        dataset: str,
        variants: Sequence[Variant],
        split: str,
        trees: Iterable[str] = ("gold",),
        task: str = "",
    ) -> list[Row]:
        """The rows on `dev` or `test` of the `full` setting, or on `all` of `max10`."""
        setting, rows = "max10" if split == "all" else "full", []
        settings = {"task": task, "setting": setting, "split": split, "clusters": self.clusters}
        for kind in trees:
            binarize = self.binarize if kind == "gold" else ""
            rows += self.rows(dataset, variants, "cluster", trees=kind, binarize=binarize, **settings)
        return rows


class Shard(NamedTuple):
    """Part `number` of `parts`, counted from 1."""

    number: int = 1
    parts: int = 1

    @classmethod
    def parse(cls, text: str) -> Shard:
        """From `I/N`."""
        match = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", text)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise UserError(f"--shard takes I/N with I from 1 to N, such as 2/4, not {text!r}")
        return cls(int(match[1]), int(match[2]))


def method_of(task: str) -> str:
    """The method that evaluates one of `RunConfig.tasks`."""
    return task_named(task).method if task else "cluster"


def variant_of(row: Row) -> Variant:
    """The variant that a row evaluates."""
    model = "" if row.model == _default_model(row.encoder) else row.model
    return Variant(row.encoder, row.subwords, row.pool, row.layer, model)


def variant_fields(variant: Variant) -> dict[str, Any]:
    """The inverse of `variant_of`."""
    return vars(variant) | {"model": variant.model or _default_model(variant.encoder)}


def _default_model(encoder: str) -> str:
    return FAMILIES[encoder].weights.default if encoder in FAMILIES else ""


def read_dataset(
    runtime: Runtime,
    name: str | None = None,
    punctuation: Sequence[str] | None = None,
    split_seed: int = 0,
    **source: Any,
) -> Dataset:
    """What `load_dataset` gives, but a `split_seed` that changes nothing is refused."""
    corpus = load_corpus(runtime=runtime, **source)
    dataset = corpus.dataset(name, punctuation, split_seed)
    if split_seed and corpus.dataset(name, punctuation, 0).fingerprint == dataset.fingerprint:
        raise UserError(f"--split-seed has no effect, since {dataset.name} is split {dataset.split_method}")
    return dataset


def sampled(dataset: Dataset) -> Dataset:
    """Some short sentences of each split, under a name of their own. Dictionaries keep few other entries."""

    def sample(split: str) -> tuple[Sentence, ...]:
        whole = getattr(dataset, split)
        short = [s for s in whole if len(s.words) <= QUICK_WORDS and (s.spans or s.pairs or s.related)]
        return tuple(
            random.Random(0).sample(short or whole, min(len(short or whole), QUICK_SENTENCES[split]))
        )

    how = f"{dataset.split_method}; then a random sample of each split's short sentences"
    train, dev, test = map(sample, QUICK_SENTENCES)
    right, dictionaries = {words for name in (*dev, *test) for words, _ in name.related}, {}
    for key, entries in dataset.dictionaries.items():
        step = 1 + len(entries) * len(dataset.dictionaries) // QUICK_ENTRIES
        dictionaries[key] = [words for n, words in enumerate(entries) if words in right or n % step == 0]
    small = replace(dataset, train=train, dev=dev, test=test, dictionaries=dictionaries)
    return replace(small, name=dataset.name + QUICK, split_method=how, shared={})
