"""Where the numbers came from: a table for the report, and a methods paragraph for a paper."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from probing.report.answer import datasets
from probing.report.leaderboard import leaderboard
from probing.report.table import Blocks, table
from probing.report.wording import DatasetView, count, heading, joined, listing, setup_title, variant_title
from probing.statistics.comparisons import Results, measure
from probing.statistics.inference import RESAMPLES
from probing.statistics.selection import grouped, is_our_training

_DATA_FACTS = {"hash": "Data hash", "sizes": "Sentences", "split": "Split", "skipped": "Skipped"}
_PROVENANCE = {f"data_{key}": words for key, words in _DATA_FACTS.items()}
_PROVENANCE["data_shared"] = "Also in train"
_PROVENANCE |= {key: heading(key) for key in ("seed", "device", "precision", "versions", "command")}
_METHODS = {
    "probe": "Probes saw frozen, standardised vectors; linear ones are L2-regularised, with C chosen on dev.",
    "cv": "Cross-validation was nested: each outer fold used the variant and C that won on its inner folds.",
    "cluster": "Each cluster was named after its commonest gold label in the split that was scored.",
    "cosine": "Two phrases were compared by the cosine of their vectors.",
    "nearest": "Each name was matched to the entry of its dictionary with the highest cosine.",
}


def provenance(data: DatasetView) -> Blocks:
    """The data, settings, commands and models that the records name."""
    runs, models = [], []
    for key, words in _PROVENANCE.items():
        facts = (_facts(entry.record.provenance.get(key, "")) for entry in data.done)
        values = list(dict.fromkeys(filter(None, facts)))
        more = [f"and {len(values) - 8} more, each in its record"] if values[8:] else []
        runs += [{"What": words, "Value": value} for value in values[:8] + more]
    for name, entries in sorted(grouped(data.done, lambda entry: entry.name).items()):
        described = (joined(entry.row.model, _facts(entry.about), by="; ") for entry in entries)
        models += [{"What": name, "Value": value} for value in dict.fromkeys(described) if value]
    parts = ["runs"] * len(runs) + ["models"] * len(models)
    yield table("", "Where the numbers came from", runs + models, parts=parts, text=["Value"])


def _facts(value: object) -> str:
    """A value, or `name: value; name: value` for those of a mapping that are not empty."""
    if isinstance(value, Mapping):
        return "; ".join(f"{name.replace('_', ' ')}: {fact}" for name, fact in value.items() if fact)
    return str(value)


def methods(results: Results) -> str:
    """A paragraph for a paper: the software, data, models and seeds that the records name."""
    board = leaderboard(results)
    done = [entry for entry in (*results.entries, *(board.results.entries if board else ())) if entry.ok]
    facts: list[Any] = [entry.record.provenance for entry in done]

    def used(key: str, among: Sequence[Any] = facts) -> str:
        return listing(sorted({str(fact[key]) for fact in among if key in fact}) or ["unknown"])

    versions = [fact.get("versions", {}) for fact in facts]
    software = [f"{name} {used(name, versions)}" for name in dict.fromkeys(chain(*versions))]
    parts = [software and f"We used {listing(software)}."]
    parts += [f"Scores were computed on {used('device')} in {used('precision')}, with seed {used('seed')}."]
    for (name, folds), entry in {(entry.row.dataset, entry.row.folds): entry for entry in done}.items():
        data, unit = entry.record.provenance, measure(entry.record).unit
        if sizes := {split: size for split, size in data.get("data_sizes", {}).items() if size}:
            amounts = [count(sum(sizes.values()))] if folds else (f"{n:,} {key}" for key, n in sizes.items())
            split = f"{folds} folds" if folds else data.get("data_split")
            parts += [f"{name} has {listing(amounts)} {unit}s ({split}; hash {data.get('data_hash')})."]
    models = grouped(
        (e for e in done if e.kind == "encoder"), lambda e: (e.row.model, e.about.get("revision"))
    )
    for (model, revision), group in models.items():
        about = joined(model, revision and f"revision {revision}", by=", ")
        ours = "the package's own checkpoint " * is_our_training(group[0].family)
        parts += [about and f"{listing(entry.name for entry in group)} used {ours}{about}."]
    if any(is_our_training(group[0].family) for group in models.values()):
        parts += ["The package's own checkpoints had a small budget, and are not the published models."]
    parts += ["Each encoder's layer and pooling were chosen on dev.", *_choices(results)]
    parts += [_METHODS.get(method, "") for method in dict.fromkeys(entry.row.method for entry in done)]
    if runs := [{"k": e.row.clusters, "seeds": len(e.seeds)} for e in done if e.row.assign == "kmeans"]:
        parts += [f"k-means had k = {used('k', runs)}, and its scores average {used('seeds', runs)} seeds."]
    if repeats := max((entry.row.replicate for entry in done), default=0):
        parts += [f"Ranges over a probe's seeds come from up to {repeats + 1} runs."]
    parts += [f"95% intervals are from {RESAMPLES:,} bootstrap resamples (seed 0), with the models fixed."]
    if len({entry.family for entry in done if entry.kind != "bound"}) > 1:
        parts += ["Paired tests are two-sided, and Holm-corrected at 5% over the pairs of encoders compared."]
    return joined(*parts) if done else ""


def _choices(results: Results) -> Iterator[str]:
    """A sentence on the variants behind each comparison of the answer."""
    for data in datasets(results):
        for comparison in data.asked.values():
            swept = (entry for entry in data.ranked(comparison) if entry.variants_tried > 1)
            chosen = [f"{e.name} ({variant_title(e.row)}; best of {e.variants_tried})" for e in swept]
            yield joined(chosen and f"{setup_title(comparison.setup)} on {data.name}: {listing(chosen)}.")
