"""What a finished evaluation holds. A record has all that tables need; per-span predictions lie beside it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, TypedDict

FORMAT_VERSION = 1
OK = "ok"
NOT_RUN = "not run: "

# Rows that no encoder produced, and encoders that are there to be beaten.
BOUNDS = ("upper-bound", "majority")
CONTROLS = ("bert-random", "bert-ci", "diora-random", "span-length")

PAPER_CLUSTERS = 25


@dataclass(frozen=True, order=True)
class Row:
    """Which row of which table a record fills. A new record for the same row replaces the old one.

    An axis that does not apply is "". A *family* is an (encoder, model) pair.

    Attributes:
        method: `probe` or `cluster`.
        projection: `none`, or `pca-<width>`.
        task: `label`, `detect`, or `control` (labels drawn at random by word type).
        probe: `linear`, `mlp`, or `mdl` (online codelength).
        replicate: 0 for the row in the tables; 1 and up repeat it with other seeds, to show the spread.
        setting: `full` or `max10`.
        trees: `gold` or `induced`.
        split: `dev` or `test`; `all` for `max10`.
        clusters: k, or the number of codes under `argmax`.
        binarize: `right` or `left`; "" for induced trees.
        assign: `kmeans` or `argmax`; "" for the bounds.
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


class ProbeDetails(TypedDict, total=False):
    """`Record.details` of a probe. Counts are of the test split.

    Its `scores` are `dev_accuracy`, `test_accuracy`, `test_macro_f1` (over the labels that occur in the test
    split's gold spans) and `strength` (scikit-learn's C, chosen on dev; linear probes only). `mdl` has
    `codelength_kbits` and `compression` besides; its accuracies are those of its last, whole-data probe.
    """

    labels: list[str]
    confusion: list[list[int]]  # [gold, predicted, count], as indices into `labels`; no zero counts
    by_length: list[list[int]]  # [words in the span, correct, spans]
    sentence_correct: list[int]  # for each sentence: accuracy is sum(correct) / sum(total)
    sentence_total: list[int]
    curve: list[list[float]]  # `mdl`: [training spans, bits per span on the next portion, dev accuracy]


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
    trees' own score, by the convention of the unsupervised-parsing literature. `inertia` is k-means'
    objective. Bounds lack what needs clusters.
    """

    seed_f1: list[float]
    # For each sentence, summed over the seeds: f1_mean is 2 * sum(correct) / sum(total), where total
    # counts predicted brackets plus gold labelled phrases.
    sentence_correct: list[int]
    sentence_total: list[int]
    clusters: list[Cluster]  # largest first; on test and `max10` only


class Provenance(TypedDict, total=False):
    """`Record.provenance`: where the numbers came from."""

    created: str  # ISO 8601, UTC
    command: str
    versions: dict[str, str]
    data_hash: str
    data_sizes: dict[str, int]  # sentences in each split
    data_split: str
    data_skipped: dict[str, int]
    fingerprint: str  # of the encoder, before any projection
    about: dict[str, str]  # `PhraseEncoder.about`
    parser: str  # induced trees: the fingerprint of the encoder whose trees they are
    seed: int
    device: str
    precision: str


@dataclass(frozen=True)
class Record:
    """One evaluation.

    Attributes:
        key: a hash of all that could change the result. Work whose key is stored is not done again.
        status: `ok`, or `not run: REASON` with no scores.
        scores: percentages, unless the name says otherwise.
        details: `ProbeDetails` or `ClusterDetails`.
    """

    row: Row
    key: str
    status: str
    dim: int | None = None
    scores: dict[str, float] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    provenance: Provenance = field(default_factory=Provenance)

    @property
    def ok(self) -> bool:
        """Whether it has scores."""
        return self.status == OK
