"""Exact-match precision, recall and F1 of found phrases, with their tables and their file of mistakes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from probing.classifier.answers import Answering
from probing.classifier.summary import gap_to, interval, mistakes_file, table
from probing.classifier.tagging import Tagged
from probing.corpora.passages import Passage
from probing.corpora.types import LabelledSpan
from probing.report.table import one_line
from probing.statistics.coverage import coverage_table
from probing.statistics.inference import bootstrap, percentile_interval, widened
from probing.tasks.metrics import LABELLED_F1

_HEADER = ["", "Precision", "Recall", "F1"]


@dataclass(frozen=True)
class FoundPhrases:
    """What a system found in labelled passages. A phrase is right if its start, end and label all are.

    Attributes:
        found: for each passage, its labelled spans of characters with their probabilities.
        units: for each passage, a number that it shares with those that are resampled with it.
        folds: of cross-validation; 0 for a test part.
    """

    passages: Sequence[Passage]
    found: Sequence[Mapping[LabelledSpan, float]]
    units: Sequence[int]
    folds: int = 0

    @property
    def size(self) -> str:
        """How many sentences and gold phrases there are, in words."""
        phrases = sum(len(passage.gold) for passage in self.passages)
        return f"{phrases:,} phrases in {len(self.passages):,} sentences"

    @cached_property
    def scores(self) -> dict[str, float]:
        """Precision, recall, and F1 with its 95% interval, in percent and over all phrases."""
        units = max(1, int(self._counts.any(1).sum()))
        low, high = np.clip(percentile_interval(self._resampled, units), 0, 100).tolist()
        precision, recall, f1 = _shares(*self._counts.sum(0).tolist())
        return {"precision": precision, "recall": recall, "f1": f1, "ci_low": low, "ci_high": high}

    def summary(self, controls: Mapping[str, FoundPhrases]) -> str:
        """The scores beside those of controls, and then by label."""
        systems = {name: system.scores for name, system in {"This classifier": self, **controls}.items()}
        rows = [(name, s["precision"], s["recall"], s["f1"], interval(s)) for name, s in systems.items()]
        parts = [table(rows, [*_HEADER, "95% interval"])]
        for control in controls.values():
            gap = self.scores["f1"] - control.scores["f1"]
            parts.append(gap_to("the control", gap, self._resampled - control._resampled))
        right, found, gold = (Counter(span[2] for spans in kind for span in spans) for kind in self._kinds)
        by_label = [
            (one_line(label), *_shares(right[label], found[label], gold[label]), gold[label])
            for label in sorted(found | gold)
        ]
        return "\n\n".join([*parts, table(by_label, ["Label", *_HEADER[1:], "Phrases"])])

    def coverage(self, also: float = 0.0) -> str:
        """Precision and recall at each `--min-probability`."""
        pairs = zip(self.found, self._kinds[0], strict=True)
        answers = [(chance, span in right) for found, right in pairs for span, chance in found.items()]
        chances, hits = np.array(answers).reshape(-1, 2).T
        return coverage_table(chances, hits, relevant=int(self._counts[:, 2].sum()), also=also)

    def mistakes_csv(self) -> str:
        """A row for each wrong phrase, the surest first, and then for each that was missed."""
        return mistakes_file(self._mistakes())

    def _mistakes(self) -> Iterator[tuple]:
        for passage, found in zip(self.passages, self.found, strict=True):
            labels = {(start, end): label for start, end, label in passage.gold}
            answers = {(start, end): (label, chance) for (start, end, label), chance in found.items()}
            for start, end in sorted(labels.keys() | answers.keys()):
                label = labels.get((start, end))
                prediction, chance = answers.get((start, end), (None, None))
                if label != prediction:
                    yield passage.text, passage.text[start:end], start, end, label, prediction, chance

    @cached_property
    def _kinds(self) -> tuple[list[set[LabelledSpan]], ...]:
        """Each passage's right, found and gold phrases."""
        found, gold = list(map(set, self.found)), [set(passage.gold) for passage in self.passages]
        return list(map(set.intersection, found, gold)), found, gold

    @cached_property
    def _counts(self) -> np.ndarray:
        """(units, 3): how many of each of `_kinds`."""
        _, unit = np.unique(self.units, return_inverse=True)
        return np.stack([np.bincount(unit, list(map(len, kind))) for kind in self._kinds], 1)

    @cached_property
    def _resampled(self) -> np.ndarray:
        right, found, gold = self._counts.T
        return widened(bootstrap(LABELLED_F1, np.array([[right, found + gold]]))[0], self.folds)


def found_phrases(texts: Sequence[Tagged], answering: Answering) -> FoundPhrases:
    """The phrases of labelled texts that are sure enough to be given."""
    return FoundPhrases(
        [text.passage for text in texts], list(map(answering.phrases, texts)), range(len(texts))
    )


def _shares(right: float, found: float, gold: float) -> tuple[float, ...]:
    """Precision, recall and F1. A share of nothing is 0, as in seqeval."""
    return tuple(100 * right / whole if whole else 0.0 for whole in (found, gold, (found + gold) / 2))
