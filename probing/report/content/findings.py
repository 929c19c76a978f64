"""Sentences computed from the records. None calls a gap real unless its corrected test does."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from probing.encoders.families import SHIPPED, is_control
from probing.records.schema import BOUNDS, Record
from probing.report import wording
from probing.report.content.blocks import Dataset
from probing.statistics.comparisons import Comparison, Entry, Gap, score
from probing.statistics.selection import family, variant

_ABOUT = {"word_vectors": "Word vectors", "trained_on": "Trained on", "chosen_on": "Chosen on"}


def standing(data: Dataset, comparison: Comparison) -> str:
    """Who won a comparison on dev, what it scores, and whether the others can be told from it."""
    rivals, best = comparison.rivals, comparison.best
    opening = f"{wording.setup_name(comparison.setup)}:"
    if not rivals:
        return f"{opening} no encoder has a score."
    if len(rivals) == 1:
        tries = rivals[0].variants_tried
        chosen = f", the best of {tries} variants {where_chosen(rivals[0])}," if tries > 1 else ""
        name = data.full_name(rivals[0].record)
        return f"{opening} {name}{chosen} has {_score(data, rivals[0])}. No other family has a score."
    if best is None:
        top = max(rivals, key=lambda entry: score(entry.record) or 0)
        why = "No dev score names a best family" if comparison.testable else "Gaps are not tested here"
        return f"{opening} {data.full_name(top.record)} scores highest, with {_score(data, top)}. {why}."
    name = data.full_name(best.record)
    sentences = [f"{opening} {name} is best {where_chosen(best)}, and has {_score(data, best)}."]
    gaps = [(entry, gap) for entry in rivals if entry is not best and (gap := comparison.gap(best, entry))]
    gaps.sort(key=lambda pair: pair[1].difference)
    if behind := [f"{data.names(e.row)} ({_size(gap)})" for e, gap in gaps if gap.verdict == "below"]:
        sentences.append(f"Here it is significantly behind {wording.listing(behind)}.")
    if tied := [f"{data.names(e.row)} ({_difference(gap)})" for e, gap in gaps if gap.verdict == "tied"]:
        sentences.append(f"It cannot be told from {wording.listing(tied)}.")
    if beaten := [(entry, gap) for entry, gap in gaps if gap.verdict == "above"]:
        nearest, gap = beaten[0]
        name = data.names(nearest.row)
        others = "all the others" if len(beaten) == len(rivals) - 1 else f"{len(beaten)} others"
        whom = f"{others}; the nearest is {name}" if len(beaten) > 1 else name
        sentences.append(f"It is significantly ahead of {whom} ({_size(gap)}).")
        own, other = (data.analysis.seed_scores(entry.record) for entry in (best, nearest))
        if min(own) <= max(other):
            sentences.append("But the two overlap when the probe's seed is changed.")
    if absent := [data.names(e.row) for e in comparison.entries if e.kind == "encoder" and not e.record.ok]:
        sentences.append(f"Not run, so not compared: {wording.listing(absent)}.")
    return " ".join(sentences)


def where_chosen(entry: Entry) -> str:
    """`on dev`, and how its dev score was got if that was with other trees or without the projection."""
    dev = entry.on_dev.row if entry.on_dev else entry.row
    trees = f" with {dev.trees} trees" * (dev.trees != entry.row.trees)
    return f"on dev{trees}" + " before PCA" * (dev.projection != entry.row.projection)


def _score(data: Dataset, entry: Entry) -> str:
    value, name = wording.number(score(entry.record)), wording.metric_name(entry.row)
    if entry.row.probe == "mdl":
        return f"a {name} of {value}"
    ends = wording.interval(data.analysis.intervals.get(entry.row))
    return f"{value}% {name}" + (f" (95% interval {ends})" if ends else "")


def _size(gap: Gap) -> str:
    points = abs(gap.difference)
    return f"by {points:.{1 if points >= 0.1 else 2}f} points, {wording.p_value(gap.p_holm)}"


def _difference(gap: Gap) -> str:
    return f"{wording.signed(gap.difference)} points, {wording.p_value(gap.p_holm)}"


def versus(first: str, second: str, gap: Gap) -> str:
    """One paired test, as a clause."""
    if gap.verdict == "tied":
        return f"{first} cannot be told from {second} ({_difference(gap)})"
    return f"{first} is {gap.verdict} {second} ({_size(gap)})"


def against_controls(data: Dataset, comparison: Comparison) -> str:
    """What training adds, and what context adds, wherever the control for it was run."""
    questions = {
        "Against the same network untrained": {"bert": "bert-random", "diora": "diora-random"},
        "Against context-free word vectors": {"bert": "bert-ci", "diora": "bert-ci"},
    }
    parts = []
    for question, controls in questions.items():
        answers = [
            versus(data.names(entry.row), data.names(control.row), gap)
            for entry in comparison.rivals
            for control in comparison.rivals
            if control.row.encoder == controls.get(entry.row.encoder)
            # A control must be of the same model, except that DIORA's model is no transformer's name.
            and (
                entry.row.model == control.row.model
                or (entry.row.encoder, control.row.encoder) == ("diora", "bert-ci")
            )
            and (gap := comparison.gap(entry, control))
        ]
        if answers:
            parts.append(f"{question}: {'; '.join(answers)}.")
    return " ".join(parts)


def tries(data: Dataset, comparison: Comparison) -> str:
    """A warning that the families did not have equal chances."""
    encoders = [entry for entry in comparison.rivals if entry.kind == "encoder"]
    most = max(encoders, key=lambda entry: entry.variants_tried, default=None)
    if most is None or most.median is None:
        return ""
    single = [data.names(entry.row) for entry in encoders if entry.variants_tried == 1]
    if most.variants_tried == 1 or not single:
        return ""
    return (
        f"The chances were unequal: {data.names(most.row)} had {most.variants_tried} tries, whose median "
        f"{wording.metric_name(most.row)} is {most.median:.1f}, and {wording.listing(single)} had one"
        f"{' each' if len(single) > 1 else ''}. Choices made in training an encoder are not counted."
    )


def mixed_weights(data: Dataset) -> list[str]:
    """Warnings that a model was replaced after some of the rows that rest on it were made."""
    fingerprints = defaultdict(set)
    for record in data.records:
        if record.ok and record.row.encoder not in BOUNDS:
            fingerprints[data.names(record.row), variant(record.row)].add(
                record.provenance.get("fingerprint")
            )
    mixed = list(dict.fromkeys(name for (name, _), found in fingerprints.items() if len(found) > 1))
    warnings = [
        f"The rows of {name} come from different weights or settings; run them all again." for name in mixed
    ]
    for task in ("detect", "control"):
        if len({r.provenance.get("seed") for r in data.records if r.ok and r.row.task == task}) > 1:
            warnings.append(f"The {task} rows differ in --seed, and so in their examples; run them with one.")
    borrowed = {
        record.provenance["parser"]
        for record in data.records
        if record.ok and record.provenance.get("parser") not in (None, record.provenance.get("fingerprint"))
    }
    lenders = {r.provenance.get("fingerprint") for r in data.records if r.ok and r.row.encoder == "diora"}
    if len(borrowed) > 1 or (lenders and borrowed - lenders):
        warnings.append("Some rows with induced trees borrowed them from another diora; run them again.")
    return warnings


def what_diora_is(data: Dataset, shown: Iterable[Record]) -> list[str]:
    """Where the checkpoints behind the DIORA rows among `shown` come from, as they say themselves."""
    described: dict[str, dict[str, None]] = {}
    for record in shown:
        encoder, model = family(record.row)
        if record.ok and encoder.startswith("diora") and not is_control(encoder):
            about = record.provenance.get("about", {})
            facts = [f"{words}: {about[key].rstrip('.')}" for key, words in _ABOUT.items() if about.get(key)]
            origin = "our own training, not the paper's" if model == SHIPPED else f"checkpoint {model}"
            described.setdefault(". ".join([origin, *facts]), {})[data.names(record.row)] = None
    return [
        f"DIORA here, in {wording.listing([*names])}, is from {facts}." for facts, names in described.items()
    ]
