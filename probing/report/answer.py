"""The first screen: the question, its answer in three sentences, one figure, and what limits them."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from diora_model.shipped import CHECKPOINTS, DEFAULT
from probing.records.schema import QUICK
from probing.report.analyses import label_scores
from probing.report.findings import inconsistencies, split_size
from probing.report.leaderboard import leaderboard
from probing.report.table import Blocks, Cells, Figure, Note, figure, table
from probing.report.wording import (
    TOO_SMALL,
    DatasetView,
    caveats,
    count,
    joined,
    listing,
    marked,
    number,
    score_title,
    setup_title,
    span,
    variant_title,
)
from probing.statistics.comparisons import Comparison, Entry, Results
from probing.statistics.selection import is_our_training, sweep_setup

# For the usual comparisons: the title of their panel, and how a sentence on them begins.
_PLAINLY = {
    ("probe", "label"): ("Classifying phrases (linear probe)", "As input to a classifier of phrase labels,"),
    ("cluster", ""): ("Clustering phrases (gold trees)", "When phrases are clustered without their labels,"),
}
_SKIPPED_AS_BAD = {"malformed": "malformed sentence", "unreadable files": "unreadable file"}


def datasets(results: Results, damaged: Collection[Path] = ()) -> list[DatasetView]:
    """A view of each dataset, which leaves the tasks of the suite for the leaderboard to answer."""
    tested = board.tasks.values() if (board := leaderboard(results)) else ()
    suite = {(comparison.setup.dataset, comparison.setup.task) for comparison in tested}
    names = sorted({row.dataset for row in results.by_row})
    return [DatasetView(name, results, sorted(path.name for path in damaged), suite) for name in names]


def question(data: DatasetView) -> str:
    """What the dataset's results answer."""
    entries = (entry for comparison in data.asked.values() for entry in data.ranked(comparison))
    names = dict.fromkeys(_title(data, entry) for entry in entries)
    if len(names) == 1:
        return f"How good are the phrase vectors of {listing(names)}?"
    if 1 < len(names) < 5:
        return f"Which gives the best phrase vectors: {listing(names, 'or')}?"
    return "Which encoder gives the best phrase vectors?"


def _plainly(comparison: Comparison) -> tuple[str, str]:
    """A comparison's title, and the opening of a sentence on it."""
    setup, title = comparison.setup, setup_title(comparison.setup)
    is_usual = setup == replace(sweep_setup(setup.method, setup.dataset), split=setup.split and "test")
    return is_usual and _PLAINLY.get((setup.method, setup.task)) or (title, f"{title}:")


def _name(data: DatasetView, entry: Entry) -> str:
    """`_title`, with a mark if this score is outdated."""
    return _title(data, entry) + " §" * entry.outdated


def _title(data: DatasetView, entry: Entry) -> str:
    """The family's name, without the title of DIORA's default checkpoint if no other is beside it."""
    is_alone = [encoder for encoder, _ in data.principals].count(entry.row.encoder) == 1
    return entry.name.removesuffix(f" ({CHECKPOINTS[DEFAULT].title})" * is_alone)


def answer(data: DatasetView) -> Blocks:
    """A sentence on each main comparison, and more up to three; the figure; and what limits them."""
    scored = [comparison for comparison in data.asked.values() if data.ranked(comparison)]
    sentences = [_verdict(data, comparison) for comparison in scored]
    remarks = dict.fromkeys(text for _, text in sorted(_remarks(data, scored), key=lambda pair: pair[0]))
    yield from [*sentences, *remarks][: max(3, len(scored))]
    yield "No encoder has been evaluated on this dataset." if data.asked and not scored else ""
    yield _scores_figure(data, scored)
    yield Note(joined(*_limits(data))) if data.asked else None


def suite_scores(data: DatasetView) -> Blocks:
    """The answer's figure for a dataset of the suite, which has no answer of its own."""
    if not any(map(data.ranked, data.asked.values())):
        yield _scores_figure(data, [c.answering for c in data.headlines.values() if data.ranked(c.answering)])
        entries = [entry for c in data.headlines.values() for entry in c.entries]
        yield Note(joined(*_data_limits(data), *caveats(entries)))


def _scores_figure(data: DatasetView, scored: list[Comparison]) -> Figure | None:
    points = [point for comparison in scored for point in _points(data, comparison)]
    sizes = dict.fromkeys(map(split_size, scored))
    labels = [scores.label for scores in label_scores(scored[0].scored[0].record)] if scored else []
    such_as = labels[3:] and f"The commonest labels are {listing(labels[:3])}."
    caption = joined("95% intervals. Layers and poolings were chosen on dev.", *sizes, such_as)
    return figure(data.stem("scores"), "dots", points, caption)


def winner(data: DatasetView, comparison: Comparison) -> Entry | None:
    """The encoder that may be called best: the tests set it above each of the other principals."""
    first, *others = ranked = data.ranked(comparison)
    tests = comparison.among(ranked)
    return first if all(tests.is_ahead(first, other) for other in others) else None


def _verdict(data: DatasetView, comparison: Comparison) -> str:
    """A sentence on who is ahead, and by how much. It does not depend on which other families ran."""
    (first, *others), (_, opening) = data.ranked(comparison), _plainly(comparison)
    if not others:
        return f"{opening} {_name(data, first)} scores {number(first.score)} {score_title(comparison)}."
    tests = comparison.among([first, *others])
    gaps = {other: tests.gap(first, other) for other in others}
    top = [first, *(other for other, gap in gaps.items() if gap and gap.verdict != "above")]
    doubt = "another seed might change that" if all(gaps.values()) else "the gap is not tested"
    claim = "is best" if winner(data, comparison) else f"leads, but {doubt}"
    names, scores = [_name(data, entry) for entry in top], [number(entry.score) for entry in top]
    if len(top) > 3:
        names, scores = [*names[:2], f"{len(top) - 2} more"], [f"{scores[0]} to {scores[-1]}"]
    behind = [f"{number(other.score)} for {_name(data, other)}" for other in others if other not in top]
    result = joined(", ".join(scores[:-1]), scores[-1], by=" and ") + f" {score_title(comparison)}"
    against = behind and f"against {listing(behind[:2])}"
    claim = "are too close to call" if top[1:] else claim
    return f"{opening} {listing(names)} {claim}: {joined(result, against, by=', ')}."


def _remarks(data: DatasetView, scored: list[Comparison]) -> Iterator[tuple[float, str]]:
    """Further sentences, each with its place: a warning first, and what only fills a gap last."""
    for comparison in scored:
        first, metric, places = data.ranked(comparison)[0], score_title(comparison), comparison.by_score
        for entry in data.ranked(comparison):
            narrow = comparison.in_paper_grid(entry)
            if narrow and narrow.interval and entry.interval and narrow.interval[1] < entry.interval[0]:
                fall = f"{_name(data, entry)} falls from {entry.score:.1f} to {narrow.score:.1f} {metric}."
                place = 1 + 1 / (2 + entry.interval[0] - narrow.interval[1])  # The clearest fall is first.
                yield place, f"Pooling matters: with only the DIORA paper's poolings, {fall}"
        if first.variants_tried > 1:
            choice = f"{first.variants_tried} variants of {_name(data, first)}"
            where = f" under “{_plainly(comparison)[0]}”" * (len(scored) > 1)
            yield 2, f"Of {choice}, this one won on dev{where}: {variant_title(first.row)}."
        simple = [entry for entry in places if entry.kind == "control" or entry.row.encoder == "majority"]
        if best := next((entry for entry in simple if entry.family not in data.principals), None):
            name = f"the control “{best.name}”" if best.kind == "control" else "guessing the commonest label"
            gap, fact = comparison.gap(first, best), f"{name} scores {number(best.score)} {metric}."
            is_unbeaten = places.index(best) < places.index(first) or (gap and gap.claim != "above")
            yield (0, f"But {fact}") if is_unbeaten else (3, f"For scale, {fact}")
        if interval := span(comparison.interval(first)):
            yield 4, f"The 95% interval of {_name(data, first)} is {interval} {metric}."


def _lines(data: DatasetView, comparison: Comparison) -> Iterator[tuple[str, Entry]]:
    """The principals, the best first, each also with the paper's poolings if dev chose otherwise there."""
    for entry in data.ranked(comparison):
        yield marked(entry), entry
        if narrow := comparison.in_paper_grid(entry):
            yield f"{marked(narrow)}, paper's poolings", narrow
    yield from ((e.name, e) for e in comparison.entries if e.family in data.principals and not e.ok)


def _points(data: DatasetView, comparison: Comparison) -> Iterator[Cells]:
    panel = {"panel": _plainly(comparison)[0], "x_axis": score_title(comparison)}
    for name, entry in _lines(data, comparison):
        low, high = comparison.interval(entry) or (None, None)
        look = {"style": data.principals.index(entry.family), "hollow": entry not in comparison.entries}
        yield panel | look | {"name": name, "score": entry.score, "low": low, "high": high}


def _limits(data: DatasetView) -> Iterator[str]:
    if data.name.endswith(QUICK):
        yield TOO_SMALL
    yield from _data_limits(data)
    if ours := [e.name for c in data.asked.values() for e in data.ranked(c) if is_our_training(e.family)]:
        yield f"We trained {listing(ours)} ourselves, on a small budget: the weights are not the paper's."
    for comparison in data.asked.values():
        best = next((entry for entry in comparison.by_score if entry.kind == "encoder"), None)
        if best and best.family not in data.principals:
            yield f"Not shown: {best.name} has the best {score_title(comparison)}, {number(best.score)}."
    if any(_is_stricter(comparison, data.ranked(comparison)) for comparison in data.asked.values()):
        yield "The tables correct their tests for more pairs than this answer, and so call more gaps tied."
    entries = [e for comparison in data.asked.values() for e in comparison.entries if e.kind == "encoder"]
    scored = {entry.family for entry in entries if entry.ok}
    yield from caveats([entry for entry in entries if entry.ok or entry.family not in scored])
    for comparison in data.asked.values():
        missing = [entry for entry in comparison.entries if not entry.ok and entry.family in scored]
        yield from (f"{_plainly(comparison)[0]}: {note}" for note in caveats(missing))
    yield from inconsistencies(data)


def _data_limits(data: DatasetView) -> list[str]:
    """Sentences on what the records' data lacks, and on what its test split shares with train."""
    notes = []
    for entry in data.done:
        facts = entry.record.provenance
        skipped = facts.get("data_skipped", {})
        if bad := [count(skipped[key], noun) for key, noun in _SKIPPED_AS_BAD.items() if key in skipped]:
            notes.append(f"The data was read without {listing(bad)}.")
        if not entry.row.folds and (shared := facts.get("data_shared", {}).get("test")):
            sentences = count(facts["data_sizes"]["test"], "test sentence")
            notes.append(f"Train also has {shared:,} of the {sentences}.")
    return list(dict.fromkeys(notes))


def _is_stricter(comparison: Comparison, ranked: list[Entry]) -> bool:
    """Whether the whole comparison has a tie where the answer's own tests set its leader apart."""
    if not ranked:
        return False
    tests = comparison.among(ranked)
    gaps = ((comparison.gap(ranked[0], other), tests.gap(ranked[0], other)) for other in ranked[1:])
    return any(whole and alone and whole.verdict != alone.verdict for whole, alone in gaps)


def leaders(data: DatasetView) -> Blocks:
    """The scores of the answer's figure as tables, for the terminal."""
    for comparison in (headline.answering for headline in data.headlines.values()):
        rows = [
            {_plainly(comparison)[0]: name, "Score": number(entry.score) or "not run"}
            | {"95% interval": span(comparison.interval(entry)), "Chosen on dev": variant_title(entry.row)}
            for name, entry in _lines(data, comparison)
            if entry in comparison.entries
        ]
        yield table("", "", rows[:5], text=["Chosen on dev"])
