"""What all sections share: the view of one dataset, and how numbers, names and common notes are written."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from baselines.runtime.files import digest
from probing.encoders.families import FAMILIES
from probing.methods.table import METHODS
from probing.records.schema import Row
from probing.report.table import Cells, Strong
from probing.statistics.comparisons import Comparison, Entry, Results
from probing.statistics.inference import ALPHA, Gap
from probing.statistics.selection import grouped, is_our_training, principals, sweep_setup

# These have columns in the table of other probes. Their examples are drawn by --seed.
SIDE_TASKS = ("detect", "control")
SUBWORDS = {"mean": "word pooling", "pieces": "subword pooling"}
TOO_SMALL = "This sample is too small to rank models."
TIED = "† Not significant (paired tests, Holm-corrected, 5% level)."
UNSETTLED = "‡ Between two checkpoints, and not shown to hold over training seeds."


class DatasetView:
    """The part of the results that is about one dataset. Each section of the report is a function of one.

    Attributes:
        done: the entries that have a score, repeats included.
        damaged: the names of the record files that could not be read.
        headlines: each method's and task's first comparison with a score, or else its first, by the name
            of its files. The side tasks count only where their method has no other.
        sweeps: the comparisons in which all variants are tried, by the name of their files.
        asked: the `answering` comparison of each headline whose dataset and task are not in `suite`.
        principals: the families that the answer compares: encoders, or else controls.
    """

    def __init__(
        self,
        name: str,
        results: Results,
        damaged: Sequence[str] = (),
        suite: Collection[tuple[str, str]] = (),
    ) -> None:
        self.name, self.results, self.damaged = name, results, damaged
        self.comparisons = [found for setup, found in results.comparisons.items() if setup.dataset == name]
        self.entries = [entry for entry in results.entries if entry.row.dataset == name]
        self.done = [entry for entry in self.entries if entry.ok]
        self.headlines: dict[str, Comparison] = {}
        self.sweeps: dict[str, Comparison] = {}
        by_task = grouped(self.comparisons, lambda c: (c.setup.method, c.setup.task))
        for (method, task), group in by_task.items():
            stem = f"{method}-{slug(task)}"
            if method not in self.headlines or task not in SIDE_TASKS:
                first = next((comparison for comparison in group if comparison.scored), group[0])
                self.headlines[stem if method in self.headlines else method] = first
            if sweep := results.comparisons.get(sweep_setup(method, name, task)):
                self.sweeps[stem if method in self.sweeps else method] = sweep.widest
        self.asked = {s: c.answering for s, c in self.headlines.items() if (name, c.setup.task) not in suite}
        entries = [entry for comparison in self.headlines.values() for entry in comparison.entries]
        kind = "encoder" if any(entry.ok and entry.kind == "encoder" for entry in entries) else "control"
        by_family = grouped((entry for entry in entries if entry.kind == kind), lambda entry: entry.family)
        has_score = {key: any(entry.ok for entry in group) for key, group in by_family.items()}
        self.principals = list(has_score) if results.shown.only else principals(has_score)
        self._families = list(dict.fromkeys(entry.family for entry in self.done))

    def ranked(self, comparison: Comparison) -> list[Entry]:
        """The principals' entries that have a score, the best first."""
        return [entry for entry in comparison.by_score if entry.family in self.principals]

    def find(self, method: str, **changes: str) -> Comparison | None:
        """The comparison that differs by `changes` from the one in which `method` tries all variants."""
        setup = replace(sweep_setup(method, self.name), **changes)  # type: ignore[arg-type]
        return self.results.comparisons.get(setup)

    def stem(self, name: str) -> str:
        """The stem of a table's or figure's files."""
        return f"{slug(self.name)}_{name}"

    def title(self, row: Row, subject: str) -> str:
        """The title of a table about one setup."""
        return f"{setup_title(row)} ({self.name}): {subject}"

    def curve(self, entry: Entry) -> Cells:
        """The name and look of a family's curve, which are the same from figure to figure."""
        style = self._families.index(entry.family)
        return {"name": entry.name, "style": style, "dashed": entry.kind == "control"}


def number(value: float | None, digits: int = 1) -> str:
    """A score, or nothing.

    >>> number(61.84), number(-0.01), number(None)
    ('61.8', '0.0', '')
    """
    return "" if value is None else f"{round(value, digits) + 0.0:.{digits}f}"


def span(values: Sequence[float] | None) -> str:
    """The range of two or more scores, such as `96.1–96.9`, or nothing."""
    if not values or len(values) < 2:
        return ""
    return f"{min(values):.1f}{' to ' if min(values) < 0 else '–'}{max(values):.1f}"


def p_value(p: float) -> str:
    """`p < 0.001` or `p = 0.042`. A significant one is never rounded up to the level."""
    if p < ALPHA <= round(p, 3):
        return f"p < {ALPHA}"
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}" if p < 0.1 else f"p = {p:.2f}"


def count(amount: int | None, noun: str = "") -> str:
    """`1 row`, `1,200 rows`, `1,200`, or nothing."""
    return "" if amount is None else f"{amount:,}" + f" {noun}{'s' * (amount != 1)}" * bool(noun)


def listing(items: Iterable[str], word: str = "and") -> str:
    """`a, b and c`, without repeats."""
    *others, last = dict.fromkeys(items)
    return f"{', '.join(others)} {word} {last}" if others else last


def heading(text: str) -> str:
    """With a capital in front. `str.capitalize` would also turn F1 into f1."""
    return text[:1].upper() + text[1:]


def joined(*parts: object, by: str = " ") -> str:
    """The parts that are not false, as one text. By default they are the sentences of a paragraph."""
    return by.join(str(part) for part in parts if part)


def bold(text: str, wanted: object) -> str:
    """The cell, in bold if that is `wanted`."""
    return Strong(text) if wanted else text


def slug(text: str) -> str:
    """Text as part of a file name. Different texts stay different, even where case is ignored.

    >>> slug("wsj-sample"), slug("My trees")[:9]
    ('wsj-sample', 'my-trees-')
    """
    plain = re.sub(r"[^a-z0-9]+", "-", text.lower())[-40:].strip("-")
    return text if text and plain == text else f"{plain}-{digest(text)[:6]}".lstrip("-")


def family_slug(row: Row) -> str:
    """A family as part of a file name. It stays the same when other models are added."""
    usual = not row.model or (row.encoder in FAMILIES and row.model == FAMILIES[row.encoder].weights.default)
    return slug(row.encoder if usual else f"{row.encoder} {row.model}")


def setup_title(row: Row) -> str:
    """`Linear probe of span labels, pca-140`."""
    return joined(METHODS[row.method].title(row), row.projection != "none" and row.projection, by=", ")


def variant_title(row: Row) -> str:
    """`word pooling, max, layer 6`, or nothing for a family with one variant."""
    layer = row.layer and f"layer{'s' * ('..' in row.layer)} {row.layer.replace('..', '–')}"
    axes = SUBWORDS.get(row.subwords, row.subwords), row.pool, "all layers" if row.layer == "all" else layer
    return joined(*axes, row.replicate and f"repeat {row.replicate}", by=", ")


def score_title(comparison: Comparison) -> str:
    """`test accuracy`, `dev labelled F1`. A clustering's title already names any other split."""
    split, measure = comparison.setup.split, comparison.measure
    return joined(split == "dev" and "dev", measure.counted and not split and "test", measure.title)


def marked(entry: Entry) -> str:
    """The family's name, with the mark of an outdated row, which `caveats` explains."""
    return f"{entry.name} §" if entry.outdated else entry.name


def gap_cell(gap: Gap | None) -> str:
    """A signed difference, with the mark of `TIED` or `UNSETTLED`; nothing if there was no test."""
    if gap is None:
        return ""
    signed = f"{gap.difference:+.{1 if abs(gap.difference) >= 0.1 else 2}f}".replace("-", "−")
    return signed + {"tied": "†", "unsettled": "‡"}.get(gap.claim, "")


def marks(gaps: Iterable[Gap]) -> str:
    """The legend of the marks that `gap_cell` can give these gaps."""
    return joined(TIED, any(gap.training_seeds for gap in gaps) and UNSETTLED)


def caveats(entries: Sequence[Entry]) -> Iterator[str]:
    """Notes on the entries that were not run, or that an older version computed."""
    for reason, group in sorted(grouped((e for e in entries if not e.ok), lambda e: e.reason).items()):
        yield f"Not run ({listing(entry.name for entry in group)}): {reason}."
    if any(entry.outdated for entry in entries):
        yield "§ Outdated: computed by an older version of the algorithm. Run it again."


def origins(entries: Sequence[Entry]) -> Iterator[str]:
    """Notes on where the weights come from, as their encoders say."""
    for key, words in {"mirror": "Weights from a mirror", "checksum": "Checksum"}.items():
        for value in sorted({entry.about[key] for entry in entries if key in entry.about}):
            yield f"{words} ({listing(e.name for e in entries if e.about.get(key) == value)}): {value}."
    trained = (entry for entry in entries if entry.kind == "encoder" and entry.ok)
    trained = (entry for entry in trained if "trained_on" in entry.about or is_our_training(entry.family))
    for model, group in sorted(grouped(trained, lambda entry: entry.row.model).items()):
        about, is_ours = group[0].about, is_our_training(group[0].family)
        facts = (key for key in ("word_vectors", "trained_on", "chosen_on") if about.get(key))
        yield joined(
            f"{listing(entry.name for entry in group)}:",
            "our own training, not the paper's." if is_ours else f"checkpoint {model}.",
            model == "distilled"
            and "It also learned from trees that other unsupervised parsers voted on, which is not DIORA's "
            "objective.",
            *(f"{heading(key).replace('_', ' ')}: {about[key].rstrip('.')}." for key in facts),
        )
