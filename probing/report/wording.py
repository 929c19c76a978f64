"""How families, setups and numbers are put into words."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from baselines.catalogue import DEFAULT_TRANSFORMER
from baselines.runtime.files import digest
from probing.encoders.families import SHIPPED
from probing.records.schema import NOT_RUN, PAPER_CLUSTERS, Record, Row
from probing.statistics.comparisons import metric
from probing.statistics.intervals import Interval

_TASKS = {"label": "span labels", "detect": "constituent detection", "control": "the control task"}
_PROBES = {"linear": "Linear probe", "mlp": "MLP probe", "mdl": "Online codelength"}


def number(value: float | None, digits: int = 1) -> str:
    """A score, or nothing."""
    return "" if value is None else f"{value:.{digits}f}"


def interval(ends: Interval | None) -> str:
    """`96.1–96.9`, or nothing."""
    return f"{ends[0]:.1f}–{ends[1]:.1f}" if ends else ""


def signed(value: float) -> str:
    """`+1.2` or `−0.4`."""
    return f"{value:+.1f}".replace("-", "−")


def p_value(p: float) -> str:
    """`p < 0.001` or `p = 0.042`."""
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}" if p < 0.1 else f"p = {p:.2f}"


def count(amount: int, noun: str) -> str:
    """`1 row`, `1,200 rows`."""
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def listing(items: Sequence[str]) -> str:
    """`a, b and c`."""
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def variant_name(row: Row) -> str:
    """`mean, max+avg, layer 7`; nothing for an encoder without axes."""
    return ", ".join(filter(None, (row.subwords, row.pool, row.layer and f"layer {row.layer}")))


def metric_name(where: Row) -> str:
    """What the rows of a comparison are scored by."""
    return {"f1_mean": "labelled F1", "test_accuracy": "test accuracy"}.get(metric(where), metric(where))


def setup_name(where: Row) -> str:
    """A title for a comparison, without its dataset."""
    if where.method == "probe":
        name = f"{_PROBES.get(where.probe, where.probe)} of {_TASKS.get(where.task, where.task)}"
    else:
        sentences = "sentences of up to 10 words" if where.setting == "max10" else where.split
        name = f"Clustering of {sentences}, {where.trees} trees"
        name += f", binarized to the {where.binarize}" if where.binarize not in ("", "right") else ""
        name += f", argmax of {where.clusters} codes" if where.assign == "argmax" else ""
        name += (
            f", k = {where.clusters}" if where.assign == "kmeans" and where.clusters != PAPER_CLUSTERS else ""
        )
    return name if where.projection == "none" else f"{name}, {where.projection}"


def reasons(named: Iterable[tuple[str, Record]]) -> list[str]:
    """A sentence for each reason why records were not run, with the names of those it applies to."""
    names: dict[str, dict[str, None]] = {}
    for name, record in named:
        if not record.ok:
            names.setdefault(record.status.removeprefix(NOT_RUN).rstrip("."), {})[name] = None
    return [f"Not run ({listing(list(own))}): {reason}." for reason, own in names.items()]


class Names:
    """Names a family by its encoder, and adds the model where that is needed to tell what it is."""

    def __init__(self, records: Iterable[Record]) -> None:
        self._models: dict[str, set[str]] = {}
        for record in records:
            self._models.setdefault(record.row.encoder, set()).add(record.row.model)

    def model(self, row: Row) -> str:
        """The last part of the model's name or path, unless another model ends the same way."""
        short = _last_part(row.model)
        alike = [model for model in self._models.get(row.encoder, ()) if _last_part(model) == short]
        return short if len(alike) == 1 else row.model

    def __call__(self, row: Row) -> str:
        """`bert`, or `bert (roberta-base)`: another transformer must not pass for BERT."""
        several = len(self._models.get(row.encoder, ())) > 1
        other_transformer = row.encoder.startswith("bert") and self.model(row) != _last_part(
            DEFAULT_TRANSFORMER
        )
        return (
            f"{row.encoder} ({self.model(row)})"
            if row.model and (several or other_transformer)
            else row.encoder
        )


def slug(text: str) -> str:
    """Text as part of a file name. Different texts stay different, even where case is ignored.

    >>> slug("wsj-sample"), slug("My trees")[:9]
    ('wsj-sample', 'my-trees-')
    """
    plain = re.sub(r"[^a-z0-9]+", "-", text.lower())[-40:].strip("-")
    return text if text and plain == text else f"{plain}-{digest(text)[:6]}".lstrip("-")


def family_slug(row: Row) -> str:
    """A family as part of a file name. It stays the same when other models are added."""
    usual = row.model in ("", DEFAULT_TRANSFORMER, SHIPPED)
    return slug(row.encoder if usual else f"{row.encoder} {row.model}")


def _last_part(model: str) -> str:
    """With the folder, where the file has a name that every training run gives."""
    parts = model.rstrip("/").split("/")
    return "/".join(parts[-2:]) if parts[-1] in ("best.safetensors", "last.safetensors") else parts[-1]
