"""From a `RunConfig` to its rows, in steps where the scores on dev decide what runs next."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from baselines.encoder import MIX, Variant
from baselines.errors import EncoderError, Inapplicable, Unavailable, UserError
from baselines.pooling import ATTENTION
from baselines.runtime.files import WriteGuard
from diora_model.shipped import CHECKPOINTS
from probing.corpora import load_dataset
from probing.corpora.suite import SOURCES, load_suite_data
from probing.corpora.types import Dataset
from probing.encoders.families import CODE_SCORES, FAMILIES, PARSER, in_paper_grid, is_control
from probing.encoders.registry import Registry
from probing.methods.table import METHODS, TREES
from probing.records.schema import BOUNDS, Record, Row
from probing.records.store import corpus_location, with_free_name
from probing.report import check_folder
from probing.statistics.selection import best_of_families, family, grouped, principals
from probing.sweep.config import RunConfig, method_of, sampled, variant_fields, variant_of
from probing.sweep.schedule import Sweep
from probing.tasks import OWN_DATA, SUITE, task_named

# The width of the paper's DIORA*_CB: 70 codes, inside and outside.
COMMON_WIDTH = 140

# Gives the record of each row. A run computes it; an estimate pretends. The label names one step of a plan.
Fill = Callable[[Sequence[Row], str], list[Record]]


@dataclass(frozen=True)
class Plan:
    """The rows of one sweep.

    Attributes:
        rows: those that depend on no result.
        follow: passes all the rows to a `Fill`, step by step.
        cause: why none of them can run, if the suite lacks their data or their model.
        measures_cost: whether its first result is to record its model's size and speed.
        headline: passes those rows that the answer needs, before `follow` passes all.
    """

    sweep: Sweep
    rows: Sequence[Row]
    follow: Callable[[Fill], None]
    cause: Unavailable | None = None
    measures_cost: bool = False
    headline: Callable[[Fill], None] | None = None


def plan(config: RunConfig) -> list[Plan]:
    """Read the data and lay out the run's rows. A run that could fill none of them is refused here.

    Unless it is a dry run, this takes each dataset's name in the output folder.
    """
    if config.protocol == "suite":
        return _suite_plans(config)
    config = config.read_for_task()
    variants = config.variants(registry := config.registry())
    dataset = config.dataset()
    config = replace(config, tasks=config.tasks_for(dataset.task))
    if config.folds and not dataset.train:
        raise UserError(f"--folds is for probes, and {dataset.name} has nothing to train on")
    sweep = Sweep(config, _named(config, dataset), registry)
    return [(_comparison if config.protocol == "compare" else _evaluation)(sweep, variants)]


def _named(config: RunConfig, dataset: Dataset) -> Dataset:
    """`dataset` or its `--quick` sample, under a name that no other corpus has in the output folder."""
    dataset = _checked(config, dataset)
    if isinstance(config.data, Dataset):
        # Nothing says that a dataset in memory is an edit of an earlier one.
        location, may_rename = dataset.fingerprint_with_pairs, True
    else:
        # A name that the user gave stays, and the leaderboard knows its corpora by name.
        location = corpus_location(config.data)
        may_rename = not config.data.get("name") and config.protocol != "suite"
    return with_free_name(dataset, config.out, location, may_rename, note=not config.dry_run)


def _checked(config: RunConfig, dataset: Dataset) -> Dataset:
    """`dataset` or its `--quick` sample, if its tables would replace none of the user's files."""
    dataset = sampled(dataset) if config.quick else dataset
    check_folder(config.out, [dataset.name], WriteGuard(config.inputs))
    return dataset


def _check_runnable(sweep: Sweep, rows: Sequence[Row]) -> None:
    """Refuse, before anything is stored, a run that could fill none of these rows."""
    if any(row.trees for row in rows) and not sweep.dataset.is_treebank:
        raise UserError(
            f"clustering needs trees, and {sweep.dataset.name} has other spans; use --method probe"
        )
    causes = []
    for row in (row for row in rows if row.encoder not in BOUNDS):
        try:
            sweep.encoder(row)
        except (Inapplicable, EncoderError):  # These get their rows.
            return
        except Unavailable as error:
            causes.append(error)
        else:
            return
    raise causes[0]


def _best(records: Iterable[Record]) -> list[Variant]:
    """Each family's best on dev, among probes or among clusterings of dev."""
    return [variant_of(record.row) for record in best_of_families(records).values()]


def _evaluation(sweep: Sweep, variants: Sequence[Variant]) -> Plan:
    """The plan of `run` and `evaluate`: chosen variants under chosen settings, whole or as one shard."""
    config, dataset = sweep.config, sweep.dataset.name
    _check_runnable(sweep, rows := _first_rows(config, dataset, variants))
    if config.folds:
        from probing.methods.cross_validation import FoldsExperiment

        for setup in dict.fromkeys(row.setup for row in rows if row.folds):
            FoldsExperiment(sweep.context, setup).check()
    first = _first_rows(config, dataset, config.in_shard(variants)) if config.shard else rows
    if config.shard and config.shard.number > 1:
        first = [row for row in first if row.encoder not in BOUNDS]
    return Plan(sweep, rows, partial(_choose_on_dev, config, sweep, variants, first, "variants"))


def _first_rows(config: RunConfig, dataset: str, variants: Sequence[Variant]) -> list[Row]:
    rows = []
    for task in config.tasks:
        if _is_clustered(task):
            rows += config.cluster_rows(dataset, variants, "dev", task=task)
            rows += _held_out_rows(config, dataset, variants, task) if config.grid_on_test else []
        elif "probe" in METHODS[method_of(task)].axes:
            rows += config.probe_rows(dataset, variants, task)
        else:
            rows += config.rows(dataset, variants, method_of(task), task=task)
    return rows


def _held_out_rows(config: RunConfig, dataset: str, variants: Sequence[Variant], task: str = "") -> list[Row]:
    return [
        row
        for split in config.splits
        for row in config.cluster_rows(dataset, variants, split, config.trees, task)
    ]


def _is_clustered(task: str) -> bool:
    """Whether a task is scored one split at a time, and so on test only after a choice on dev."""
    return "split" in METHODS[method_of(task)].axes


def _choose_on_dev(
    config: RunConfig, sweep: Sweep, variants: Sequence[Variant], first: Sequence[Row], label: str, fill: Fill
) -> None:
    """Fill `first`, then cluster each family's best on dev. Of several shards, the last to end does that."""
    dataset, records = sweep.dataset.name, {record.row: record for record in fill(first, label)}
    for task in () if config.grid_on_test else filter(_is_clustered, config.tasks):
        rows = config.cluster_rows(dataset, variants, "dev", task=task)
        if all(dev := [records.get(row) or sweep.settled(row) for row in rows]):
            fill(
                _held_out_rows(config, dataset, _best(filter(None, dev)), task),
                f"{task or 'clustering'} on test",
            )


def _comparison(sweep: Sweep, variants: Sequence[Variant]) -> Plan:
    """Every variant on dev; then, in depth, each family's best in the paper's grid and of all, and controls.

    Unless poolings are named, those that the paper does not have are tried too, on single layers.
    """
    config, dataset = sweep.config, sweep.dataset.name
    extra = [
        replace(variant, pool=pool)
        for variant in (() if config.axes.get("pool") else variants)
        if variant.layer.isdecimal() and variant.subwords != "pieces"
        for pool in sweep.registry.grid(variant.encoder, variant.model).meanings("pool", "extra")
        if pool != ATTENTION
    ]
    variants = list(dict.fromkeys([*variants, *extra]))
    _check_runnable(sweep, rows := config.probe_rows(dataset, variants))
    sweep.expect_spans(row for task in ("label", "detect") for row in config.probe_rows(dataset, [], task))
    for split in ("dev", "test") if sweep.dataset.is_treebank else ():
        sweep.expect_spans(config.cluster_rows(dataset, variants[:1], split))

    def headline(fill: Fill) -> None:
        _probe(sweep, leading := _leading(sweep, variants), fill, "headline")
        if sweep.dataset.is_treebank:
            dev = fill(config.cluster_rows(dataset, leading, "dev"), "headline clustering of dev")
            fill(config.cluster_rows(dataset, _both_answers(dev), "test"), "headline clustering of test")

    def follow(fill: Fill) -> None:
        _compare_probes(sweep, variants, fill)
        if sweep.dataset.is_treebank:
            _compare_clusterings(sweep, variants, fill)

    rows += config.cluster_rows(dataset, variants, "dev") if sweep.dataset.is_treebank else []
    return Plan(sweep, rows, follow, headline=headline)


def _leading(sweep: Sweep, variants: Sequence[Variant]) -> list[Variant]:
    """The variants of the families that the answer will compare, and of those that it will call not run."""
    rows = sweep.config.probe_rows(sweep.dataset.name, variants)[: len(variants)]
    can_run = dict.fromkeys(map(family, rows), False)
    for row in rows:
        with suppress(Unavailable, EncoderError):
            sweep.encoder(row)
            can_run[family(row)] = True
    compared = principals({key: runs for key, runs in can_run.items() if not is_control(key[0])} or can_run)
    return [variant_of(row) for row in rows if family(row) in compared or not can_run[family(row)]]


def _probe(sweep: Sweep, variants: Sequence[Variant], fill: Fill, stage: str) -> list[Variant]:
    """Probe the variants, and then the poolings that are learned. Returns `_both_answers`."""
    config, dataset = sweep.config, sweep.dataset.name
    records = fill(config.probe_rows(dataset, variants), f"{stage} probes")
    if not config.axes.get("pool"):
        learned = config.probe_rows(dataset, _learned(sweep.registry, records))
        records += fill(learned, f"{stage} learned poolings")
    return _both_answers(records)


def _compare_probes(sweep: Sweep, variants: Sequence[Variant], fill: Fill) -> None:
    config, dataset, best = sweep.config, sweep.dataset.name, _probe(sweep, variants, fill, "remaining")
    best += _both_answers(fill(config.probe_rows(dataset, controls_of(sweep.registry, best)), "controls"))
    with_mlp = replace(config, probes=("linear", "mlp"))
    depth = [
        *with_mlp.probe_rows(dataset, best, "label"),
        *with_mlp.probe_rows(dataset, best, "control"),
        *config.probe_rows(dataset, best, "detect"),
        *replace(config, probes=["mdl"]).probe_rows(dataset, best),
        *replace(config, projection=COMMON_WIDTH).probe_rows(dataset, best),
    ]
    fill(depth, "further probes")


def _compare_clusterings(sweep: Sweep, variants: Sequence[Variant], fill: Fill) -> None:
    config, dataset, later = sweep.config, sweep.dataset.name, []
    dev = fill(config.cluster_rows(dataset, variants, "dev"), "clustering dev")
    best = _both_answers(dev)
    controls = fill(
        config.cluster_rows(dataset, controls_of(sweep.registry, best), "dev"), "clustering controls"
    )
    width = next((r.dim for r in dev if r.row.encoder == CODE_SCORES and r.ok), COMMON_WIDTH)
    reduced = [v for v in best if v.encoder in FAMILIES and FAMILIES[v.encoder].projected]
    for split in ("dev", "test"):
        later += replace(config, scaling="unit").cluster_rows(dataset, best, split)
    for split in ("test", "all"):
        later += config.cluster_rows(dataset, best + _both_answers(controls), split, TREES)
        later += replace(config, projection=width).cluster_rows(dataset, reduced, split, TREES)
    fill(later, "clustering test")


def _both_answers(records: Sequence[Record]) -> list[Variant]:
    """Each family's best in the paper's grid, and its best of all."""
    in_paper = [record for record in records if in_paper_grid(record.row)]
    return list(dict.fromkeys([*_best(in_paper), *_best(records)]))


def controls_of(registry: Registry, best: Sequence[Variant]) -> list[Variant]:
    """These variants' controls. One doubles a DIORA's cost, so of all the shipped only the first gets one."""
    models = [variant_fields(Variant(PARSER, model=model))["model"] for model in registry.models(PARSER)]
    shipped = [model for model in models if model in CHECKPOINTS]
    skipped = shipped[1:] if set(shipped) == set(CHECKPOINTS) else ()
    return registry.controls([variant for variant in best if variant_fields(variant)["model"] not in skipped])


def _learned(registry: Registry, records: Sequence[Record]) -> list[Variant]:
    """Attention at each family's best layer, and the mix of its layers under its best pooling."""
    single = [record for record in records if record.row.layer.isdecimal()]
    wanted = [replace(variant, pool=ATTENTION) for variant in _best(single)]
    wanted += [replace(variant, layer=MIX) for variant in _best(records) if variant.layer]
    grids = [registry.grid(variant.encoder, variant.model) for variant in wanted]
    return [
        variant
        for variant, grid in zip(wanted, grids, strict=True)
        if variant.pool in grid.values("pool") and variant.layer in grid.values("layer")
    ]


def _suite_plans(config: RunConfig) -> list[Plan]:
    """A plan for each family and dataset, so that a model reads each text once and is then freed."""
    variants = config.variants(registry := config.registry())
    blocked = config.unavailable_models(registry)
    own = [_own_dataset(config)] if config.has_data else []
    by_name = grouped((task for task in SUITE if task in config.tasks), SUITE.__getitem__)
    datasets = [(tasks, *_suite_dataset(config, name)) for name, tasks in by_name.items()]
    datasets += [([dataset.task], dataset, None) for dataset in own]
    if all(causes := [cause for *_, cause in datasets]) or set(blocked) >= set(variants):
        raise Unavailable("\n".join(dict.fromkeys(map(str, filter(None, (*causes, *blocked.values()))))))
    config, plans = replace(config, splits=["test"], trees=["gold"]), []
    for members in config.bundles(config.in_shard(variants)):
        registry, unmeasured = config.registry(), True
        for tasks, dataset, cause in datasets:
            sweep = Sweep(
                config, dataset, registry, f"{members[0].encoder} {members[0].model} {dataset.name}"
            )
            cause = cause or blocked.get(members[0])
            plans.append(_suite_plan(sweep, tasks, members, cause, unmeasured))
            unmeasured = unmeasured and bool(cause)
    return plans


def _suite_plan(
    sweep: Sweep,
    tasks: Sequence[str],
    members: Sequence[Variant],
    cause: Unavailable | None,
    measures_cost: bool,
) -> Plan:
    """One family on one dataset. Unless poolings are named, a task adds its own, such as `sentence`."""
    dataset, rows, steps = sweep.dataset.name, [], []
    for task in tasks:
        config, variants = replace(sweep.config, tasks=[task]), list(members)
        if not (cause or config.axes.get("pool")):
            known = sweep.registry.grid(members[0].encoder, members[0].model).values("pool")
            pools = [pool for pool in task_named(task).pools if pool in known]
            extra = [replace(variant, subwords="pieces", pool=pool) for pool in pools for variant in members]
            variants = list(dict.fromkeys(variants + extra))
        rows += (first := _first_rows(config, dataset, variants))
        steps.append(partial(_choose_on_dev, config, sweep, variants, first, task))
        if not cause:
            sweep.expect_spans(_first_rows(replace(config, grid_on_test=True), dataset, variants))

    def follow(fill: Fill) -> None:
        for step in steps:
            step(fill)

    return Plan(sweep, rows, follow, cause, measures_cost)


def load_benchmark(name: str, config: RunConfig) -> Dataset:
    """One of the suite's datasets. It raises `Unavailable` if that can be neither found nor downloaded."""
    if name in SOURCES:
        return load_suite_data(name, config.data_dir, config.runtime)
    return load_dataset(runtime=config.runtime)


def _suite_dataset(config: RunConfig, name: str) -> tuple[Dataset, Unavailable | None]:
    """The dataset; or an empty one of its name, and why."""
    try:
        dataset = load_benchmark(name, config)
    except Unavailable as error:
        return _checked(config, Dataset(name, (), (), ())), error
    return _named(replace(config, data={}), dataset), None


def _own_dataset(config: RunConfig) -> Dataset:
    """The user's dataset, under the name by which the leaderboard knows it for one of its tasks."""
    dataset = config.dataset()
    return _named(config, replace(dataset, name=OWN_DATA + dataset.name))
