"""What the templates know of one dataset."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from statistics import median

from baselines.families import GENERAL_CONTROLS
from probing.encoders.families import FAMILIES, PARSER
from probing.report.tidy import Line, Results, Standings, by_label
from probing.report.wording import slug
from probing.statistics.comparisons import gaps
from probing.statistics.order import layer_order, pool_order
from probing.statistics.selection import best_on_dev, family, sweep_setup, variant

# These have columns in the table of other probes. Their examples are drawn by --seed.
SIDE_TASKS = ("detect", "control")


class Dataset:
    """The lines of one dataset.

    Attributes:
        standings: of each comparison, the main one first.
        done: a line for each record with a score, repeats included.
    """

    def __init__(self, name: str, results: Results) -> None:
        self.name, self.results = name, results
        self.standings = [one for one in results.standings if one.setup.dataset == name]
        self.stored = [line for line in results.stored if line["dataset"] == name]
        self.done = [line for line in self.stored if line["ok"]]

    def find(self, method: str, **changes: str) -> Standings | None:
        """The comparison that differs by `changes` from the one in which `method` tries all variants."""
        where = replace(sweep_setup(method, self.name), **changes)  # type: ignore[arg-type]
        return next((one for one in self.standings if one.setup == where), None)

    def stem(self, name: str) -> str:
        """The stem of a table's or figure's files."""
        return f"{slug(self.name)}_{name}"

    def style(self, line: Line) -> int:
        """A family keeps its colour and marker from figure to figure."""
        return list(dict.fromkeys(family(own["row"]) for own in self.done)).index(family(line["row"]))

    def headlines(self) -> dict[str, Standings]:
        """For each method and task, its first comparison with a score, or else its first.

        They are named as their files are. The side tasks count only where their method has no other.
        """
        found: dict[tuple[str, str], Standings] = {}
        for one in self.standings:
            key = one.setup.method, one.setup.task
            if key not in found or (one.rivals and not found[key].rivals):
                found[key] = one
        named: dict[str, Standings] = {}
        for (method, task), one in found.items():
            if method not in named or task not in SIDE_TASKS:
                named[f"{method}-{slug(task)}" if method in named else method] = one
        return named

    def sweeps(self) -> dict[str, Standings]:
        """The comparisons in which all variants are tried, named as their files are."""
        named: dict[str, Standings] = {}
        for one in self.standings:
            method, task = one.setup.method, one.setup.task
            if one.setup == sweep_setup(method, self.name, task):
                named[f"{method}-{slug(task)}" if method in named else method] = one.answers[-1]
        return named

    def missing(self) -> list[list[Line]]:
        """The work that was not run, grouped by setup, family and reason."""
        rows = {line["row"] for line in self.stored}
        # A choice without a stored row stands for work that nobody asked for yet.
        answers = (answer for one in self.standings for answer in one.answers)
        chosen = {line["row"]: line for one in answers for line in one.lines if line["entry"].scored}
        groups = defaultdict(list)
        for line in (*self.stored, *(line for row, line in chosen.items() if row not in rows)):
            if not line["ok"]:
                groups[line["row"].setup, line["name"], line["reason"]].append(line)
        return list(groups.values())

    def mixed_weights(self) -> list[str]:
        """The families whose model was replaced after some of their rows were made."""
        found = defaultdict(set)
        for line in (line for line in self.done if line["kind"] != "bound"):
            found[(line["name"], *variant(line["row"]).values())].add(
                line["record"].provenance.get("fingerprint")
            )
        return [name for (name, *_), fingerprints in found.items() if len(fingerprints) > 1]

    def has_stale_trees(self) -> bool:
        """Whether some rows borrowed their induced trees from a checkpoint that was replaced since."""
        sources = [(line["encoder"], line["model"], line["record"].provenance) for line in self.done]
        lent = {own.get("fingerprint") for encoder, _, own in sources if encoder == PARSER}
        borrowed = {
            own["parser"] for *_, own in sources if own.get("parser") not in (None, own.get("fingerprint"))
        }
        return bool(borrowed - lent) if lent else len(borrowed) > 1


def with_controls(one: Standings) -> Iterator[tuple[Line, Line]]:
    """Each encoder with each of its controls that was tested against it. Those have its model, or none."""
    for line in (line for line in one.rivals if line["kind"] == "encoder"):
        names = FAMILIES[line["encoder"]].controls if line["encoder"] in FAMILIES else GENERAL_CONTROLS
        controls = (own for own in one.versus(line) if own["encoder"] in names)
        yield from ((line, own) for own in controls if own["model"] in ("", line["model"]))


def grid(one: Standings, line: Line) -> list[Line]:
    """A family's variants in a comparison, with an empty line for each gap in the grid of their axes."""
    own = {
        (own["subwords"], own["pool"], own["layer"]): own
        for own in one.variants
        if own["ok"] and family(own["row"]) == family(line["row"])
    }
    layers = sorted({layer for *_, layer in own}, key=layer_order)
    rows = sorted({key[:2] for key in own}, key=lambda key: (key[0], pool_order(key[1])))
    keys = ((*row, layer) for row, layer in product(rows, layers))
    return [own.get(key) or Line(zip(("subwords", "pool", "layer"), key, strict=True)) for key in keys]


def by_axis(one: Standings, line: Line) -> list[Line]:
    """For each way of pooling that a family tried: its best variant on dev, and the median over its variants.

    Where the comparison has tests, each has its `gap` to the family's choice, corrected together.
    """
    found = []
    for axis in ("pool", "subwords"):
        groups = defaultdict(list)
        for own in (own for own in grid(one, line) if own["dev_score"] is not None):
            groups[own[axis]].append(own)
        for value, group in groups.items() if len(groups) > 1 else ():
            best, scores = best_on_dev(own["record"] for own in group), [own["score"] for own in group]
            facts = {"axis": axis, "value": value, "variants": len(group), "median": median(scores)}
            found.append(Line(one.results.line(best) | facts))
    others = {own["row"]: own["record"] for own in found if own["row"] != line["row"]}
    tested = gaps((other, line["record"]) for other in others.values() if one.comparison.testable)
    by_row = {gap.first.row: gap for gap in tested}
    return [Line(own, gap=by_row.get(own["row"])) for own in found]


def confusions(line: Line, shown: list[str], other: str) -> list[tuple[str, str, float]]:
    """(gold, predicted, percentage of the gold label) among the labels `shown`. The rest are `other`."""
    details, gold = line["record"].details, {own["label"]: own["gold"] for own in by_label(line)}
    counts: Counter[tuple[str, str]] = Counter()
    for *pair, spans in details["confusion"]:
        truth, guess = (details["labels"][number] for number in pair)
        counts[truth, guess if guess in shown else other] += spans
    columns = [*shown, other] if any(counts[truth, other] for truth in shown) else shown
    return [(a, b, 100 * counts[a, b] / (gold.get(a) or 1)) for a, b in product(shown, columns)]


def verb_tags(line: Line, most: int = 8) -> list[tuple[int, int, str, float]]:
    """(cluster, its phrases with a verb, tag, percentage) for the `most` commonest tags of first verbs."""
    counts = [Counter(cluster["verb_tags"]) for cluster in line["record"].details.get("clusters", [])]
    overall = sum(counts, Counter[str]())
    tags = sorted(sorted(overall, key=lambda tag: (-overall[tag], tag))[:most])
    return [
        (n, own.total(), tag, 100 * own[tag] / own.total())
        for n, own in enumerate(counts, 1)
        if own
        for tag in tags
    ]
