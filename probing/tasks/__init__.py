"""What is asked of phrase vectors. To add a task, enter a `Task` in `TASKS`."""

from __future__ import annotations

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from baselines.encoder import Sentences, Span, code_digest, text_of, word_list
from baselines.errors import Inapplicable, UserError, unknown_name
from probing.corpora.types import COREFERENCE_LABELS, Dataset, Sentence
from probing.tasks.metrics import ACCURACY, LABELLED_F1, MACRO_F1, PEARSON, Metric, f1_of

Place = tuple[int, int, int]  # sentence, start, end
# For each sentence, the target of each of its spans or tuples of spans.
Targets = Sequence[Mapping[Any, str | float]]


class Example(NamedTuple):
    """Spans, and the label or the number that is to be predicted from their vectors."""

    spans: tuple[Place, ...]
    target: str | float


@dataclass(frozen=True)
class Examples:
    """The examples of one split. All have the same number of spans.

    Attributes:
        units: for each sentence, its unit, counted from 0. Intervals and tests resample whole units.
    """

    sentences: Sentences
    items: Sequence[Example]
    units: Sequence[int]

    @classmethod
    def within(cls, sentences: Sentences, targets: Targets) -> Examples:
        """Examples that lie in one sentence each, which is their unit.

        >>> Examples.within([["a", "b"]], [{((0, 1), (1, 2)): "next"}]).items
        [Example(spans=((0, 0, 1), (0, 1, 2)), target='next')]
        """
        items = [
            Example(tuple((number, i, j) for i, j in (key if isinstance(key[0], tuple) else [key])), target)
            for number, sentence_targets in enumerate(targets)
            for key, target in sentence_targets.items()
        ]
        return cls(sentences, items, range(len(sentences)))

    def per_unit(self, counts: np.ndarray) -> np.ndarray:
        """(units, k): the sums of `counts` (examples, k)."""
        sums = np.zeros((max(self.units) + 1, counts.shape[1]), np.result_type(counts, np.int64))
        np.add.at(sums, [self.units[item.spans[0][0]] for item in self.items], counts)
        return sums


@dataclass(frozen=True)
class Task:
    """What is predicted, and how that is scored.

    Attributes:
        title: for people.
        examples: from a dataset, a split's name and a seed to `Examples`, or to the `Targets` of that split's
            sentences. None if the method finds its own, as clustering does.
        method: the name of the method that evaluates it.
        secondary: further measures, each from the examples and a prediction for each to a number or None.
        pools: poolings that the suite tries for this task only.
        control_of: if it is a control task, the task whose choice of variant it follows.
        version: raised with a change to its examples or metric. Without one, a hash of their code stands in.
        titles: of the further measures, for people.
        unit: what a split's size counts, for people.
        lacks: from a dataset to why it has not the annotation that the task is named for; or to nothing.
    """

    title: str
    examples: Callable[[Dataset, str, int], Examples | Targets] | None
    metric: Metric = ACCURACY
    method: str = "probe"
    secondary: Mapping[str, Callable[[Examples, np.ndarray], float | None]] = field(default_factory=dict)
    pools: tuple[str, ...] = ()
    control_of: str = ""
    version: int | None = None
    titles: Mapping[str, str] = field(default_factory=dict)
    unit: str = "sentence"
    lacks: Callable[[Dataset], str] | None = None

    def check(self, dataset: Dataset) -> None:
        """Refuse a dataset whose labels are of another kind than the task's."""
        if self.lacks and (cause := self.lacks(dataset)):
            raise UserError(f"{dataset.name} has no {self.title}: {cause}")

    def of(self, dataset: Dataset, split: str, seed: int) -> Examples:
        """The examples of a split, in the order of their sentences."""
        if self.examples is None:
            raise Inapplicable(f"{self.title} has no examples of its own")
        self.check(dataset)
        found = self.examples(dataset, split, seed)
        if isinstance(found, Examples):
            return replace(found, items=sorted(found.items, key=lambda item: item.spans[0][0]))
        return Examples.within([word_list(sentence.words) for sentence in getattr(dataset, split)], found)

    def secondary_scores(self, examples: Examples, predicted: np.ndarray) -> dict[str, float]:
        """Those of the further measures that apply to the test split, as a record names them."""
        found = {f"test_{name}": measure(examples, predicted) for name, measure in self.secondary.items()}
        return {name: float(value) for name, value in found.items() if value is not None}

    @property
    def revision(self) -> int | str:
        """Changes whenever its results would."""
        metric = self.metric
        return self.version or code_digest(self.examples, metric.score, metric.count, metric.higher_is_better)


Labels = list[dict[Span, str]]  # for each sentence


def label(dataset: Dataset, split: str, seed: int) -> Labels:
    """Each phrase, with the innermost label of its unary chain."""
    return [sentence.labels(dataset.shortest_span) for sentence in getattr(dataset, split)]


def lacks_constituents(dataset: Dataset) -> str:
    """Why a dataset's spans are no constituents, if they are not."""
    if dataset.is_treebank or _has_phrase_labels(dataset):
        return ""
    return f"it is no treebank. Use --task {dataset.task}, or --as-trees if its spans are constituents"


def lacks_entities(dataset: Dataset) -> str:
    """Why a dataset's spans are no entities, if they are not."""
    if _has_phrase_labels(dataset) or dataset.is_treebank and any(any(s.tags) for s in dataset.train):
        return "its spans are constituents or chunks. Use --task label, or name the entities' --label-column"
    return ""


def _has_phrase_labels(dataset: Dataset) -> bool:
    return {"NP", "VP"} <= {label for sentence in dataset.train for *_, label in sentence.spans}


def detect(dataset: Dataset, split: str, seed: int) -> Labels:
    """Each phrase, and for each a span of the same length that is none.

    That span is from the same sentence where there is one, else from another. A phrase left without a match
    is dropped, so length tells nothing of the answer.
    """
    rng = random.Random(f"{seed} {split}")
    lengths = [len(sentence.words) for sentence in getattr(dataset, split)]
    examples = [dict.fromkeys(spans, "constituent") for spans in label(dataset, split, seed)]
    phrases = [(number, span) for number, spans in enumerate(examples) for span in spans]

    def free(number: int, width: int) -> list[tuple[int, Span]]:
        spans = ((start, start + width) for start in range(lengths[number] - width + 1))
        return [(number, span) for span in spans if span not in examples[number]]

    unmatched = defaultdict(list)
    for number, (start, end) in phrases:
        if options := free(number, end - start):
            examples[number][rng.choice(options)[1]] = "non-constituent"
        else:
            unmatched[end - start].append((number, (start, end)))
    for width, waiting in unmatched.items():
        options = [option for number in range(len(lengths)) for option in free(number, width)]
        for number, span in rng.sample(options, min(len(options), len(waiting))):
            examples[number][span] = "non-constituent"
        for number, span in waiting[len(options) :]:
            del examples[number][span]
    return [dict(sorted(spans.items())) for spans in examples]


def control(dataset: Dataset, split: str, seed: int) -> Labels:
    """The phrases of `label`, each labelled by its first word alone (Hewitt and Liang 2019).

    Every word type draws one label at random, by the labels' frequencies in train. A probe can only memorise
    these, so its accuracy here shows how much of its accuracy on `label` could be memory.
    """
    counts = Counter(name for spans in label(dataset, "train", seed) for name in spans.values())
    names, weights = zip(*sorted(counts.items()), strict=True)

    @cache
    def drawn(word: str) -> str:
        return str(random.Random(f"{seed} {word}").choices(names, weights)[0])

    pairs = zip(getattr(dataset, split), label(dataset, split, seed), strict=True)
    return [{span: drawn(sentence.words[span[0]].lower()) for span in spans} for sentence, spans in pairs]


_FEWEST_FOR_CORRELATION = 3


def labelled(dataset: Dataset, split: str, seed: int) -> Targets:
    """Each annotated pair of spans in a sentence."""
    sentences: Sequence[Sentence] = getattr(dataset, split)
    return [{(a, b): label for a, b, label in dataset.pairs_of(sentence)} for sentence in sentences]


def coreference(dataset: Dataset, split: str, seed: int) -> Targets:
    """Each pair of mentions in a sentence, as `same` or `different`."""
    sentences: Sequence[Sentence] = getattr(dataset, split)
    return [{(a, b): label for a, b, label in s.pairs if label in COREFERENCE_LABELS} for s in sentences]


def lacks_coreference(dataset: Dataset) -> str:
    """Why a dataset's pairs are no coreference, if they are not."""
    found = any(label == "same" for sentence in dataset.train for *_, label in sentence.pairs)
    return "" if found else "no pair is labelled `same`. Give CoNLL-2012, CorefUD or WebAnno's chains"


def lacks_relations(dataset: Dataset) -> str:
    """Why a dataset's pairs are no relations, if they are not."""
    found = any(label not in COREFERENCE_LABELS for s in dataset.train for *_, label in s.pairs)
    return "" if found else f"it is annotated for --task {dataset.task}. Give CoNLL-U, or jiant's pairs"


def related(dataset: Dataset, split: str, seed: int) -> Examples:
    """Each pair of phrases, as two sentences of their own. The pairs of one first term are a unit."""
    phrases: list[list[str]] = []
    items, units = [], []
    for unit, term in enumerate(sentence for sentence in getattr(dataset, split) if sentence.related):
        first = (len(phrases), 0, len(term.words))
        phrases.append(word_list(term.words))
        for words, score in term.related:
            items.append(Example((first, (len(phrases), 0, len(words))), score))
            phrases.append(word_list(words))
        units += [unit] * (1 + len(term.related))
    return Examples(phrases, items, units)


def lacks_similarity(dataset: Dataset) -> str:
    """Why a dataset's related phrases have no scores, if they have not."""
    return "it holds names with their entries. Use --task matching" if dataset.dictionaries else ""


def whole_names(dataset: Dataset, split: str, seed: int) -> Targets:
    """Each name as a whole, with the first of its right entries."""
    return [{(0, len(name.words)): text_of(name.related[0][0])} for name in getattr(dataset, split)]


def lacks_dictionary(dataset: Dataset) -> str:
    """Why a dataset is not for matching, if it is not."""
    return "" if dataset.dictionaries else "give a table with the columns phrase and entry"


def spearman(examples: Examples, predicted: np.ndarray) -> float:
    """Spearman's ρ × 100: Pearson's r of the ranks."""
    from scipy.stats import rankdata

    return PEARSON.of(rankdata([item.target for item in examples.items]), rankdata(predicted))


def reversed_pearson(examples: Examples, predicted: np.ndarray) -> float | None:
    """Pearson's r × 100 on pairs such as `access information`, `information access`.

    Shared words say nothing about these (Yu and Ettinger 2020).
    """
    words = [[examples.sentences[number] for number, _, _ in item.spans] for item in examples.items]
    kept = np.flatnonzero([a == b[::-1] and a != b for a, b in words])
    gold = np.array([item.target for item in examples.items])
    return PEARSON.of(gold[kept], predicted[kept]) if len(kept) >= _FEWEST_FOR_CORRELATION else None


TASKS = {
    "label": Task("span labels", label, version=1),
    "detect": Task("constituent detection", detect, version=1),
    "control": Task("the control task", control, control_of="label", version=1),
    "pairs": Task("labels of pairs", labelled, version=1),
    "constituents": Task("constituent labels", label, version=1, lacks=lacks_constituents),
    "categories": Task("category clustering", None, LABELLED_F1, "cluster", version=1),
    "entities": Task("entity types", label, MACRO_F1, version=1, lacks=lacks_entities),
    "relations": Task("dependency relations", labelled, version=1, lacks=lacks_relations),
    "coreference": Task("coreference", coreference, f1_of("same"), version=1, lacks=lacks_coreference),
    "similarity": Task(
        "phrase similarity",
        related,
        PEARSON,
        "cosine",
        secondary={"spearman": spearman, "reversed_pearson": reversed_pearson},
        pools=("sentence",),
        version=1,
        titles={"spearman": "Spearman × 100", "reversed_pearson": "Pearson's r × 100, reversed pairs"},
        unit="first phrase",
        lacks=lacks_similarity,
    ),
    "matching": Task(
        "name matching",
        whole_names,
        method="nearest",
        pools=("sentence",),
        version=1,
        unit="name",
        lacks=lacks_dictionary,
    ),
}
# The benchmark: each of its tasks, and the dataset that it is run on.
SUITE = {
    "constituents": "wsj-sample",
    "categories": "wsj-sample",
    "entities": "wnut17",
    "relations": "ewt",
    "coreference": "litbank",
    "similarity": "bird",
    "matching": "autofj",
}
# Starts the name of a user's dataset that was run with the suite, and so is a task of their leaderboard.
OWN_DATA = "suite:"


def task_named(name: str) -> Task:
    """The task of that name, or a `UserError` that lists the names."""
    if name not in TASKS:
        raise unknown_name("task", name, TASKS)
    return TASKS[name]
