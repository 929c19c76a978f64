"""What a finished evaluation holds. A record has all that tables need; per-span predictions lie beside it."""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from typing import Any, TypedDict

FORMAT_VERSION = 3
OK = "ok"
NOT_RUN = "not run: "

# Rows that no encoder produced.
BOUNDS = ("upper-bound", "majority")

PAPER_CLUSTERS = 25
# Ends the name of a dataset that `--quick` sampled.
QUICK = "-quick"
COSTS = ("parameters", "words_per_second", "depth")  # of a model, in `Provenance`


@dataclass(frozen=True, order=True)
class Row:
    """Which row of which table a record fills. A new record for the same row replaces the old one.

    An axis that does not apply is "". A *family* is an (encoder, model) pair. A field can be added at the
    end, with a default: no stored record is outdated by it.

    Attributes:
        method: a name in `probing.methods.table.METHODS`.
        projection: `none`, or `pca-<width>`.
        task: a name in `probing.tasks.TASKS`; "" for the paper's clustering.
        probe: `linear`, `mlp`, or `mdl` (online codelength).
        replicate: 0 for the row in the tables; 1 and up repeat it with other seeds, to show the spread.
        setting: `full` or `max10`.
        trees: `gold` or `induced`.
        split: `dev` or `test`; `all` for `max10`.
        clusters: k, or the number of codes under `argmax`.
        binarize: `right` or `left`; "" for induced trees.
        assign: `kmeans` or `argmax`; "" for the bounds.
        scaling: `none`, or `unit` for vectors that are standardised and then scaled to length one.
        folds: of cross-validation; 0 for one split.
    """

    method: str
    dataset: str
    encoder: str
    model: str = ""
    subwords: str = ""
    pool: str = ""
    layer: str = ""
    projection: str = "none"
    task: str = ""
    probe: str = ""
    replicate: int = 0
    setting: str = ""
    trees: str = ""
    split: str = ""
    clusters: int = 0
    binarize: str = ""
    assign: str = ""
    scaling: str = "none"
    folds: int = 0

    @property
    def identity(self) -> dict[str, str | int]:
        """The fields that are not at their default."""
        return {f.name: value for f in fields(self) if (value := getattr(self, f.name)) != f.default}

    @property
    def setup(self) -> Row:
        """The row without its variant and replicate. Rows of one setup are comparable."""
        return replace(self, encoder="", model="", subwords="", pool="", layer="", replicate=0)


class ProbeDetails(TypedDict, total=False):
    """`Record.details` of a probe. Counts are of the test split.

    Its `scores` are `dev_NAME` and `test_NAME` for the task's metric and for accuracy, `test_macro_f1` and
    `strength` (scikit-learn's C, chosen on dev; linear probes only). `mdl` has `codelength_kbits` and
    `compression` besides; its other scores are those of its last, whole-data probe.
    """

    labels: list[str]
    confusion: list[tuple[int, int, int]]  # [gold, predicted, count], by index in `labels`; no zero counts
    by_length: list[tuple[int, int, int]]  # [words in the last span, correct, spans]
    # `mdl`: [training spans, bits per span on the next portion, dev accuracy]
    curve: list[tuple[int, float, float]]


class FoldDetails(TypedDict, total=False):
    """What cross-validation adds to `ProbeDetails`. Its test scores are over all the outer folds."""

    inner: list[tuple[float, float]]  # for each outer fold, the signed score and log-likelihood of the inner
    unit_folds: list[int]  # the outer fold of each unit of `Record.counts`


class Cluster(TypedDict):
    """One cluster of the first seed."""

    size: int
    label: str  # "" if it holds no gold phrase
    purity: float  # percent of its gold phrases that have that label
    examples: list[str]  # short phrases, never a whole sentence
    verb_tags: dict[str, int]  # VP clusters only: the tag of each phrase's first verb, counted


class ClusterDetails(TypedDict, total=False):
    """`Record.details` of a clustering.

    Its `scores` are `f1_mean`, `f1_std`, `f1_max` (corpus F1 over the seeds), and the means over seeds of
    `precision`, `recall`, `sentence_f1` (with `sentence_f1_max`), `one_to_one_f1`, `v_measure`, `ami` and,
    on test, `train_fit_f1` (clusters fitted and named on train alone). `unlabelled_f1` is the
    trees' own score, by the convention of the unsupervised-parsing literature. `upper_bound_f1` is the best
    F1 that induced trees allow. `inertia` is k-means' objective. Bounds lack what needs clusters.
    """

    clusters: list[Cluster]  # largest first; on test and `max10` only


class Details(ProbeDetails, FoldDetails, ClusterDetails):
    """All that `Record.details` may hold."""


class Provenance(TypedDict, total=False):
    """`Record.provenance`: where the numbers came from."""

    created: str  # ISO 8601, UTC
    confirmed: str  # when a run last found it valid again, after its data or weights had been replaced
    command: str
    versions: dict[str, str]
    data_hash: str
    data_sizes: dict[str, int]  # sentences in each split
    data_split: str
    data_skipped: dict[str, int]
    data_shared: dict[str, int]  # sentences of dev and of test that are also in train
    fingerprint: str  # of the encoder, before any projection
    about: dict[str, str]  # `PhraseEncoder.about`, and `spacing` if it read raw text as typed
    parser: str  # induced trees: the fingerprint of the encoder whose trees they are
    seed: int
    device: str
    precision: str
    parameters: int  # of the encoder's model; in the suite only, as are the next two
    depth: int
    words_per_second: float


@dataclass(frozen=True)
class Record:
    """One evaluation.

    Attributes:
        key: a hash of all that could change the result. Work whose key is stored is not done again.
        status: `ok`, or `not run: REASON` with no scores.
        scores: percentages, unless the name says otherwise.
        details: as in `Details`.
        metric, higher_is_better: the name and the direction of the metric of the next four.
        dev: the score that chooses among variants; None if the row was not scored on dev.
        score: on the split that the row reports: test, unless `row.split` names another.
        counts: a list for each of the metric's counts, with a number for each unit of that split. Where
            there are several seeds, it is their sum.
        seed_scores: `score` for each of several seeds, of which it is the mean.
        versions: of the algorithms that computed it: `method`, `encoder` and, for induced trees, `parser`.
            A transformer's record that was migrated from format 2 also has that `format`.
    """

    row: Row
    key: str
    status: str
    dim: int | None = None
    scores: dict[str, float] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    provenance: Provenance = field(default_factory=Provenance)
    metric: str = ""
    higher_is_better: bool = True
    dev: float | None = None
    score: float | None = None
    counts: list[list[int | float]] = field(default_factory=list)
    seed_scores: list[float] = field(default_factory=list)
    versions: dict[str, int] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        """Whether it has scores."""
        return self.status == OK

    def without_result(self, reason: str) -> Record:
        """A `not run` record of the same row."""
        return Record(self.row, self.key, NOT_RUN + reason, self.dim, provenance=self.provenance)
