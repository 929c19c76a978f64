"""Choosing each family's variant on dev, and the order in which rows are shown. No test score sways them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import filterfalse
from operator import attrgetter
from typing import NamedTuple, TypeVar

import numpy as np

from baselines.elmo import MINI
from baselines.pooling import ALL_POOLS, POOLS
from baselines.runtime.settings import PAPER_ELMO
from diora_model.shipped import CHECKPOINTS, DEFAULT, TRAINED_KINDS
from probing.encoders.families import FAMILIES, controls, is_control
from probing.methods.table import METHODS, PROBES, metric_of
from probing.records.schema import BOUNDS, NOT_RUN, PAPER_CLUSTERS, Record, Row
from probing.tasks import TASKS

Item = TypeVar("Item")
Key = TypeVar("Key")
FamilyKey = tuple[str, str]  # (encoder, model)
VARIANT_AXES = ("encoder", "model", "subwords", "pool", "layer")
# The encoders that are one kind of model, and the models that come with them, each in order of precedence.
_KINDRED = {("elmo", "elmo-ci"): (PAPER_ELMO, MINI), TRAINED_KINDS: (DEFAULT, *CHECKPOINTS)}


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """The items with each value of `key`, in the order in which they come."""
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def family(row: Row) -> FamilyKey:
    """The row's encoder and model. The variants of one family compete for one line of the summary."""
    return row.encoder, row.model


def is_our_training(key: FamilyKey) -> bool:
    """Whether the family's model was trained for this package, in place of one of the paper's."""
    return key[1] != PAPER_ELMO and any(key[0] in kinds and key[1] in _KINDRED[kinds] for kinds in _KINDRED)


def principals(has_score: Mapping[FamilyKey, bool]) -> list[FamilyKey]:
    """The families that the answer compares. No score sways the choice.

    Each transformer and each model of the user's is one. One of the package's ELMos stands for them all, as
    does one of its DIORAs: the first in `_KINDRED` that ran. If that leaves no rival, all that ran count.
    """

    def kin_and_rank(key: FamilyKey) -> tuple[FamilyKey, tuple[int, ...]]:
        kinds, models = next(((k, m) for k, m in _KINDRED.items() if key[0] in k), ((key[0],), ()))
        rank = not has_score[key], kinds.index(key[0]), (*models, key[1]).index(key[1])
        return (kinds[0], "" if key[1] in models else key[1]), rank

    kin = grouped(has_score, lambda key: kin_and_rank(key)[0])
    chosen = {min(group, key=lambda key: kin_and_rank(key)[1]) for group in kin.values()}
    is_alone = sum(has_score[key] for key in chosen) < 2
    return [key for key in has_score if key in chosen or (is_alone and has_score[key])]


def variant(row: Row) -> dict[str, str]:
    """What was evaluated, whatever the task."""
    return {axis: getattr(row, axis) for axis in VARIANT_AXES}


def sweep_setup(method: str, dataset: str, task: str | None = None) -> Row:
    """The setup in which all variants are tried: on the method's usual task, unless another is named."""
    usual = METHODS[method].task if "task" in METHODS[method].axes else ""
    setup = Row(method, dataset, "", task=usual if task is None else task)
    return replace(setup, **METHODS[method].sweep)  # type: ignore[arg-type]


def sign(record: Record) -> int:
    """1 if a higher score is better, else -1."""
    return 1 if record.higher_is_better else -1


def best_on_dev(records: Iterable[Record]) -> Record:
    """The record with the best dev score. Ties go to the narrower vector, then to the first row in order."""
    return min(records, key=lambda record: (-sign(record) * (record.dev or 0), record.dim or 0, record.row))


def best_of_families(records: Iterable[Record]) -> dict[FamilyKey, Record]:
    """Each family's best on dev, among records of one setup. The bounds are no family."""
    tried = (record for record in records if record.dev is not None and record.row.encoder not in BOUNDS)
    return {key: best_on_dev(group) for key, group in grouped(tried, lambda r: family(r.row)).items()}


class Choice(NamedTuple):
    """The variant that stands for a family in one setup.

    Attributes:
        record: the chosen variant's, or a `not run` record that says why there is none.
        scored: all of the family's finished records in this setup.
        tried: the dev records that the variant was chosen among; empty if there was no choice to make.
        on_dev: the chosen variant's dev record: in this setup if it has one, else in the main sweep.
        unfinished: how many more variants were asked for where the choice was made, and not run.
    """

    record: Record
    scored: Sequence[Record] = ()
    tried: Sequence[Record] = ()
    on_dev: Record | None = None
    unfinished: int = 0


def choose(records: Sequence[Record]) -> dict[Row, list[Choice]]:
    """For each setup among `records`, which hold no repeats: each family's choice, and then the bounds."""
    variants = [record for record in records if record.row.encoder not in BOUNDS]
    groups = grouped(variants, lambda record: (record.row.setup, family(record.row)))
    by_method = grouped(variants, lambda record: (record.row.method, record.row.dataset, family(record.row)))
    never_run = [group[0] for group in by_method.values() if not any(record.ok for record in group)]
    choices = {}
    for setup, keys in grouped(groups, lambda key: key[0]).items():
        found = {key: _choice(groups, setup, key) for _, key in keys}
        for record in never_run:  # Every comparison of its method names it as not run.
            if (record.row.method, record.row.dataset) == (setup.method, setup.dataset):
                found.setdefault(family(record.row), Choice(_unscored(setup, record, record.status)))
        choices[setup] = sorted(found.values(), key=lambda choice: row_order(choice.record.row))
        choices[setup] += map(Choice, _bounds(setup, records))
    return choices


def _choice(groups: Mapping[tuple[Row, FamilyKey], list[Record]], setup: Row, key: FamilyKey) -> Choice:
    """A family that was swept in this setup is chosen there. Otherwise the main sweep's choice holds."""

    def finished(setup: Row) -> list[Record]:
        return [record for record in groups.get((setup, key), []) if record.ok]

    records, scored = groups[setup, key], finished(setup)
    if not scored:
        return Choice(_unscored(setup, records[0], records[0].status))
    on_dev: list[Record] = next(filter(None, map(finished, METHODS[setup.method].chosen_on(setup))), [])
    sweeps = (sweep_setup(setup.method, setup.dataset, task) for task in (None, setup.task))
    swept = max(map(finished, sweeps), key=len)
    if not on_dev and not swept:
        reason = f"{NOT_RUN}no dev score to choose among {len(scored)} variants; run them on dev"
        return Choice(scored[0] if len(scored) == 1 else _unscored(setup, scored[0], reason), scored)
    winner = best_on_dev(on_dev or swept)
    # The main sweep's winner had all of that sweep's chances, however few variants were run here.
    carried = len(swept) > len(on_dev) and variant(best_on_dev(swept).row) == variant(winner.row)
    tried = swept if carried else on_dev
    row = replace(setup, **variant(winner.row))  # type: ignore[arg-type]
    absent = Record(row, "", NOT_RUN + "the variant chosen on dev has not been run in this comparison")
    chosen = next((record for record in records if record.row == row), absent)
    unfinished = len(groups[tried[0].row.setup, key]) - len(tried)
    return Choice(nested(chosen, scored), scored, tried, winner, unfinished)


def _unscored(setup: Row, member: Record, status: str) -> Record:
    """A record that stands for `member`'s whole family, which has nothing to show in `setup`."""
    return Record(replace(setup, encoder=member.row.encoder, model=member.row.model), "", status)


def _bounds(setup: Row, records: Sequence[Record]) -> list[Record]:
    """The bounds on the same spans. They hold whatever the probe, projection or number of clusters."""
    spans = attrgetter("method", "dataset", "task", "setting", "trees", "split", "binarize", "folds")
    found = grouped((r for r in records if spans(r.row) == spans(setup)), lambda record: record.row.encoder)
    return [found[row.encoder][0] for row in METHODS[setup.method].bounds(setup) if row.encoder in found]


def nested(chosen: Record, tried: Sequence[Record]) -> Record:
    """`chosen`, with each outer fold scored by the variant that won on that fold's inner folds.

    Under cross-validation the chosen variant's own score would be inflated by the choice. A record of one
    split, or one without candidates in the same folds, stays as it is.
    """
    folds, metric = chosen.details.get("unit_folds", []), metric_of(chosen)
    candidates = [record for record in tried if folds and record.details.get("unit_folds") == folds]
    if len(candidates) < 2 or metric is None:
        return chosen
    counts = np.array(chosen.counts)
    for fold in range(chosen.row.folds):
        winner = max(candidates, key=lambda record: tuple(record.details["inner"][fold]))
        counts = np.where(np.equal(folds, fold), winner.counts, counts)
    score = round(float(metric.score(counts.sum(1))), 6)
    scores = {name: value for name, value in chosen.scores.items() if not name.startswith("test_")}
    scores[f"test_{metric.name}"] = score
    return replace(chosen, score=score, counts=counts.tolist(), scores=scores)


def _rank(value: str, known: tuple[str | None, ...]) -> tuple[int, str]:
    """Known values keep their order; the others go alphabetically where None stands, or last."""
    return (*known, None).index(value if value in known else None), value


def layer_order(layer: str) -> tuple[bool, list[int], str]:
    """Single layers by number, then ranges.

    >>> sorted(["9..12", "10", "1..4", "2"], key=layer_order)
    ['2', '10', '1..4', '9..12']
    """
    return not layer.isdecimal(), [int(number) for number in re.findall(r"\d+", layer)], layer


def pool_order(pool: str) -> tuple[int, str]:
    """As the table of poolings lists them."""
    return _rank(pool, (*POOLS, *ALL_POOLS))


def row_order(row: Row) -> tuple:
    """By dataset, then the main comparison first, then encoders before controls before bounds."""
    return (
        row.dataset,
        _rank(row.method, (*METHODS,)),
        _rank(row.task, ("", *TASKS)),
        _rank(row.probe, (*PROBES,)),
        row.folds,
        _rank(row.projection, ("none",)),
        _rank(row.scaling, ("none",)),
        _rank(row.split, ("test", "all", "dev")),
        row.setting,
        row.trees,
        _rank(row.binarize, ("right",)),
        _rank(row.assign, ("kmeans",)),
        (row.clusters != PAPER_CLUSTERS, row.clusters),
        _rank(row.encoder, (*filterfalse(is_control, FAMILIES), None, *controls(), *BOUNDS)),
        (row.model, row.subwords, row.pool),
        layer_order(row.layer),
        row.replicate,
    )
