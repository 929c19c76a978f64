"""The methods of evaluation, as data. The sweep, the statistics and the tables know only this of them.

A task has exactly one method. So a new method needs an entry in `METHODS`, a `Task` in `TASKS` that names it,
and a sentence in `probing.report.provenance`. A setting of its own needs a field in `Row` and in `RunConfig`,
a name in `Method.axes`, a flag in `probing.run`, and passing on in `probing.sweep.plans`.

This module imports no torch.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pkgutil import resolve_name

from baselines.encoder import PhraseEncoder
from baselines.errors import UserError
from probing.encoders.families import FAMILIES, PARSER
from probing.methods import Context, Experiment
from probing.records.schema import BOUNDS, PAPER_CLUSTERS, Record, Row
from probing.tasks import TASKS, Metric, Task, task_named

PROBES = {"linear": "Linear probe", "mlp": "MLP probe", "mdl": "Online codelength"}
SETTINGS = ("full", "max10")
TREES = ("gold", "induced")
SCALINGS = ("none", "unit")
# The limits of cross-validation: inner folds need two others, and all the examples are held in memory.
FEWEST_FOLDS, MOST_FOLDS, MOST_FOLDED = 3, 10, 20_000


@dataclass(frozen=True)
class Method:
    """One way to get predictions from vectors. It evaluates the tasks whose `Task.method` names it.

    A *setup* is a `Row` without its variant and replicate: see `Row.setup`.

    Attributes:
        implementation: the `Experiment` class as `module:Class`, which is imported on first use.
        version: raised with any change that moves its results. Stored ones are then computed again.
        sweep: default values of `Row` fields. They make the setup in which all variants are tried on dev.
        task: its default task, for `--method` without `--task`. That task's `Task.method` decides which
            method runs, so it must name this one. (`cv` is the exception: `--folds` selects it.)
        axes, scores: the columns of its CSV file that come from the row and from the record's scores.
            The axes also pick the plan: a probe's if they include `probe`, a clustering's if `split`.
        title: of a setup, without its dataset or projection.
        column: the name in `Record.scores` of what a setup's rows are compared by, given their metric's name.
        bounds: a setup's reference rows, such as `majority`. They have no encoder: see `Experiment.bound`.
        chosen_on: the setups whose dev scores choose the variant for a setup, in order of preference.
    """

    implementation: str
    version: int
    sweep: Mapping[str, str | int]
    task: str
    axes: Sequence[str]
    scores: Sequence[str]
    title: Callable[[Row], str]
    column: Callable[[Row, str], str] = lambda setup, metric: f"test_{metric}"
    bounds: Callable[[Row], Sequence[Row]] = lambda setup: ()
    chosen_on: Callable[[Row], Sequence[Row]] = lambda setup: [setup]

    def experiment(self, context: Context, row: Row, parser: PhraseEncoder | None = None) -> Experiment:
        """The experiment for `row`'s settings."""
        return resolve_name(self.implementation)(context, row, parser)


def _task_title(setup: Row) -> str:
    return task.title if (task := task_of(setup)) else setup.task


def _probe_choice(setup: Row) -> list[Row]:
    task = task_of(setup)
    return [replace(setup, task=task.control_of) if task and task.control_of else setup]


def _clustering_title(setup: Row) -> str:
    sentences = "sentences of up to 10 words" if setup.setting == "max10" else setup.split
    parts = [
        f"Clustering of {sentences}, {setup.trees} trees",
        setup.binarize not in ("", "right") and f"binarized to the {setup.binarize}",
        setup.assign == "argmax" and f"argmax of {setup.clusters} codes",
        setup.assign == "kmeans" and setup.clusters != PAPER_CLUSTERS and f"k = {setup.clusters}",
        setup.scaling == "unit" and "standardised vectors of unit length",
    ]
    return ", ".join(part for part in parts if part)


def _clustering_choice(setup: Row) -> list[Row]:
    """Dev with gold trees. A row of induced trees does not say how those were binarized."""
    directions = [setup.binarize] if setup.binarize else ["right", "left"]
    return [replace(setup, setting="full", trees="gold", split="dev", binarize=way) for way in directions]


METHODS = {
    "probe": Method(
        "probing.methods.probe:ProbeExperiment",
        version=2,
        sweep={"probe": "linear"},
        task="label",
        axes=("task", "probe"),
        scores=(
            "dev_accuracy",
            "test_accuracy",
            "test_macro_f1",
            "codelength_kbits",
            "compression",
            "strength",
        ),
        title=lambda setup: f"{PROBES.get(setup.probe, setup.probe)} of {_task_title(setup)}",
        column=lambda setup, metric: "compression" if setup.probe == "mdl" else f"test_{metric}",
        bounds=lambda setup: (
            [] if setup.probe == "mdl" else [replace(setup, encoder="majority", projection="none")]
        ),
        chosen_on=_probe_choice,
    ),
    "cluster": Method(
        "probing.methods.cluster:ClusterExperiment",
        version=1,
        sweep={
            "setting": "full",
            "trees": "gold",
            "split": "dev",
            "clusters": PAPER_CLUSTERS,
            "binarize": "right",
            "assign": "kmeans",
        },
        task="categories",
        axes=("setting", "trees", "split", "clusters", "binarize", "assign", "scaling"),
        scores=(
            *("f1_mean", "f1_std", "f1_max", "precision", "recall", "sentence_f1", "sentence_f1_max"),
            *("one_to_one_f1", "v_measure", "ami", "train_fit_f1", "unlabelled_f1", "upper_bound_f1"),
        ),
        title=_clustering_title,
        column=lambda setup, metric: "f1_mean",
        bounds=lambda setup: [
            replace(setup, encoder=name, projection="none", assign="", scaling="none") for name in BOUNDS
        ],
        chosen_on=_clustering_choice,
    ),
    "cv": Method(
        "probing.methods.cross_validation:FoldsExperiment",
        version=2,
        sweep={"probe": "linear", "folds": 5},
        task="label",
        axes=("task", "probe", "folds"),
        scores=("dev_accuracy", "test_accuracy", "test_macro_f1", "strength"),
        title=lambda setup: f"Linear probe of {_task_title(setup)}, {setup.folds}-fold cross-validation",
        bounds=lambda setup: [replace(setup, encoder="majority", projection="none")],
    ),
    "cosine": Method(
        "probing.methods.cosine:CosineExperiment",
        version=1,
        sweep={},
        task="similarity",
        axes=("task",),
        scores=("dev_pearson", "test_pearson", "test_spearman", "test_reversed_pearson"),
        title=lambda setup: f"Cosine for {_task_title(setup)}",
    ),
    "nearest": Method(
        "probing.methods.nearest:NearestExperiment",
        version=1,
        sweep={},
        task="matching",
        axes=("task",),
        scores=("dev_accuracy", "test_accuracy"),
        title=lambda setup: f"Nearest entry for {_task_title(setup)}",
    ),
}


def task_of(row: Row) -> Task | None:
    """The row's task; None if it was defined by a program that is not running now."""
    name = row.task or METHODS[row.method].task
    return task_named(name) if name in TASKS else None


def metric_of(record: Record) -> Metric | None:
    """The metric whose counts a record holds, if its definition is at hand."""
    task = task_of(record.row)
    return task.metric if task and record.metric in ("", task.metric.name) else None


def current_versions(row: Row) -> dict[str, int]:
    """The `Record.versions` that computing `row` now would give."""
    if row.method not in METHODS:
        raise UserError(
            f"a stored row has the method {row.method!r}, which this version of phrase-probe lacks"
        )
    family = FAMILIES.get(row.encoder)
    versions = {"method": METHODS[row.method].version, "encoder": family.version if family else 1}
    return versions | ({"parser": FAMILIES[PARSER].version} if row.trees == "induced" else {})
