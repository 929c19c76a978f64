"""Fit the coefficients of `match` on the dev part of the suite's matching task, and write them.

  python -m scripts.fit_matcher [--data-dir DIR]

It first prints the scores on dev, each table with coefficients that were fitted without it.
"""

from __future__ import annotations

import argparse
import json
import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from string import ascii_lowercase
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from baselines.encoder import text_of
from probing.cli import flags
from probing.cli.main import launch
from probing.corpora.suite import load_suite_data
from probing.matching import scoring
from probing.matching.duplicates import pair_features
from probing.matching.scoring import Coefficients, Features, Weights
from probing.matching.search import CANDIDATES, CachedVectors, Dictionary, Encode, plain
from probing.statistics.coverage import coverage_table

_SPELLING = ("trigrams", "shared word", "missing word", "same letters", "same words", "one edit", "acronym")
RANKING = {
    "variant": ("closeness", "crowding", "same numbers", *_SPELLING),
    "paraphrase": ("closeness", "same numbers"),
}
PRESENCE = {
    "variant": (
        "score",
        "margin",
        "conflict",
        "replaced word",
        "same letters",
        "same words",
        "one edit",
        "acronym",
    ),
    "paraphrase": ("closeness", "margin", "conflict"),
}
DUPLICATE = ("lead", "conflict", "replaced word", "extra word", *_SPELLING)
# The share of names whose entry is taken to be absent, before anything is known of them.
ABSENT = 0.4
# Besides each whole dictionary, there are small ones, and `altered` names. These weigh less.
SMALL_SIZES = (1, 3, 3, 10, 30)
WEIGHTS = {"whole": 1.0, "small": 0.5, "typo": 0.2}
L2 = 0.03


class Table(NamedTuple):
    """A dictionary, and some names, each with the position of its right entry."""

    entries: list[str]
    names: list[str]
    answers: list[int]


class Sample(NamedTuple):
    """Names with their candidates.

    Attributes:
        kind: a key of `WEIGHTS`, or `duplicate`.
        is_right: (names, candidates).
        is_absent: (names,), whether the right entry was removed.
        is_self: for `duplicate`, (names, candidates): whether the candidate is the name's own row.
    """

    kind: str
    features: Features
    is_right: np.ndarray
    is_absent: np.ndarray = np.empty(0, bool)
    is_self: np.ndarray = np.empty(0, bool)


def autofj(args: argparse.Namespace, split: str) -> dict[str, Table]:
    """The tables of the suite's matching task, with the names of `dev` or of `test`."""
    dataset, tables = load_suite_data("autofj", args.data_dir, flags.runtime_from(args)), {}
    for key, words in dataset.dictionaries.items():
        entries = [text_of(entry) for entry in words]
        names = [name for name in getattr(dataset, split) if name.dictionary == key]
        answers = [entries.index(text_of(name.related[0][0])) for name in names]
        tables[key] = Table(entries, [text_of(name.words) for name in names], answers)
    return tables


def halves(table: Table, rng: random.Random) -> list[list[int]]:
    """The dictionary's rows without one half of the right entries, and without the other half."""
    right = rng.sample(sorted(set(table.answers)), len(set(table.answers)))
    return [sorted(set(range(len(table.entries))) - set(right[half::2])) for half in (0, 1)]


def with_typo(name: str, rng: random.Random) -> str:
    """The name with a letter dropped, added, replaced, or swapped with the next."""
    at, letter = rng.choice([n for n, old in enumerate(name) if old.isalpha()]), rng.choice(ascii_lowercase)
    two = name[at : at + 2]
    return name[:at] + rng.choice([two[1:], letter + two, letter + two[1:], two[::-1]]) + name[at + 2 :]


def altered(name: str, rng: random.Random) -> str:
    """The name with a typing error, or less often with its longest word cut short, or as its initials."""
    words, draw = plain(name).split(), rng.random()
    if draw < 0.15 and len(words) > 2 and all(map(str.isalpha, words)):
        return "".join(word[0] for word in words if word not in ("of", "the", "and")).upper()
    if draw < 0.4 and len(words) > 1 and len(longest := max(re.findall(r"\w+", name), key=len)) > 6:
        return name.replace(longest, f"{longest[:4]}.")
    return with_typo(name, rng)


def samples(table: Table, encode: Encode, rng: random.Random) -> Iterator[Sample]:
    """What is learned from one table. Each name is seen with its entry, and without it."""

    def sampled(kind: str, rows: Sequence[int], names: Sequence[str], answers: Sequence[int]) -> Sample:
        [(found, features)] = scoring.with_features(
            Dictionary([table.entries[n] for n in rows], encode), names
        )
        is_right = np.array(rows)[found.rows] == np.array(answers)[:, None]
        return Sample(kind, features, is_right, ~np.isin(answers, rows))

    typos = [altered(table.entries[answer], rng) for answer in table.answers]
    for rows in halves(table, rng):
        yield sampled("whole", rows, table.names, table.answers)
        yield sampled("typo", rows, typos, table.answers)
    # Entries that are drawn at random are easy to tell apart, so half of the small ones get a near miss.
    nearest = (encode(table.names) @ encode(table.entries).T).topk(3).indices.tolist()
    for name, answer, near in zip(table.names, table.answers, nearest, strict=True):
        size = rng.choice(SMALL_SIZES)
        drawn = [*rng.sample(near, rng.randrange(2)), *rng.sample(range(len(table.entries)), size + 2)]
        wrong = [row for row in dict.fromkeys(drawn) if row != answer]
        for rows in ([answer, *wrong[: size - 1]], wrong[:size]):
            yield sampled("small", rows, [name], [answer])

    # A list in which about half of the names have a duplicate, and a whole table, where few do.
    others = sorted(set(range(len(table.entries))) - set(table.answers))
    for rest in (rng.sample(others, min(len(others), 2 * len(table.names))), others):
        rows = [*sorted(set(table.answers)), *rest]
        things = np.array([*table.answers, *table.answers[::2], *rows])
        names = [*table.names, *typos[::2], *(table.entries[row] for row in rows)]
        asked = rng.sample(range(len(names)), min(len(names), 4 * len(table.names)))
        blocks = scoring.with_features(Dictionary(names, encode), [names[n] for n in asked], CANDIDATES + 1)
        [(found, features)] = blocks
        is_self = found.rows == np.array(asked)[:, None]
        yield Sample("duplicate", features, things[found.rows] == things[asked, None], is_self=is_self)


def fit_softmax(data: Sequence[Sample], columns: Sequence[str]) -> Weights:
    """The weights under which a softmax over the candidates gives the right ones the most likelihood."""
    x = np.concatenate([np.stack([sample.features[key] for key in columns], -1) for sample in data])
    y = np.concatenate([sample.is_right for sample in data])
    weight = np.concatenate([WEIGHTS[sample.kind] * sample.is_right.any(1) for sample in data])

    def loss(w: np.ndarray) -> tuple[float, np.ndarray]:
        p = softmax(x @ w, 1)
        gradient = np.einsum("n,nc,ncf->f", weight, p - y, x, optimize=True)
        return -weight @ (y * np.log(p)).sum(1) + L2 * w @ w, gradient + 2 * L2 * w

    return dict(zip(columns, minimize(loss, np.zeros(len(columns)), jac=True).x, strict=True))


def fit_logistic(data: Sequence[Features], columns: Sequence[str], y: list, weight: list | None) -> Weights:
    x = np.stack([np.concatenate([features[key].ravel() for features in data]) for key in columns], -1)
    model = LogisticRegression(C=1 / (2 * L2), solver="newton-cholesky")
    model.fit(x, np.concatenate(y), weight and np.concatenate(weight))
    return {**dict(zip(columns, model.coef_[0], strict=True)), "bias": model.intercept_[0]}


def fit(data: Sequence[Sample]) -> Coefficients:
    pairs = [sample for sample in data if sample.kind == "duplicate"]
    data = [sample for sample in data if sample.kind != "duplicate"]
    fitted = {}
    for kind, columns in RANKING.items():
        # A typing error is no paraphrase.
        used = [sample for sample in data if kind == "variant" or sample.kind != "typo"]
        fitted[kind] = fit_softmax([sample for sample in used if sample.kind != "small"], columns)
        best = [scoring.of_the_best(scoring.weighted_sum(fitted[kind], s.features), s.features) for s in used]
        weight = [WEIGHTS[s.kind] * np.where(s.is_absent, ABSENT, 1 - ABSENT) for s in used]
        present = [sample.is_right.any(1) for sample in used]
        fitted[f"{kind} present"] = fit_logistic(best, PRESENCE[kind], present, weight)
    features = [pair_features(sample.features, sample.is_self, fitted) for sample in pairs]
    is_same, weight = [s.is_right.ravel() for s in pairs], [~s.is_self.ravel() for s in pairs]
    fitted["duplicate"] = fit_logistic(features, DUPLICATE, is_same, weight)
    # Dev has too few names with another label, such as `Serie B` for `Serie A`, to give that its own weight.
    for name in ("variant present", "paraphrase present", "duplicate"):
        fitted[name] = {**fitted[name], "other label": fitted[name]["conflict"]}
    # It has no products either. A shared code ranks as an acronym does. It is no proof of a match, since a
    # camera's case has the camera's code.
    fitted["variant"] = {**fitted["variant"], "same code": fitted["variant"]["acronym"]}
    return {name: {key: round(float(w), 2) for key, w in weights.items()} for name, weights in fitted.items()}


def print_held_out(data: dict[str, list[Sample]]) -> None:
    """Accuracy and calibration, each table by the coefficients of the others."""
    answers: dict[str, list[tuple]] = defaultdict(list)
    for table, held in data.items():
        coefficients = fit([sample for other in data if other != table for sample in data[other]])
        for sample in (sample for sample in held if sample.kind in WEIGHTS):
            chances = scoring.probabilities(sample.features, coefficients)
            is_right = sample.is_right[np.arange(len(chances)), chances.argmax(1)]
            answers[sample.kind] += zip(chances.max(1), is_right, sample.is_absent, strict=True)
    for kind, rows in answers.items():
        chances, is_right, is_absent = map(np.array, zip(*rows, strict=True))
        print(f"\n{kind}: accuracy {100 * is_right[~is_absent].mean():.1f}. With half of the entries absent:")
        print(coverage_table(chances, is_right))


def in_memory(encode: Encode, names: Sequence[str]) -> Encode:
    """`encode` for many small calls, most of which ask for some of `names`."""
    vectors = dict(zip(names, encode(names), strict=True))

    def remembered(wanted: Sequence[str]) -> torch.Tensor:
        if not wanted:
            return encode(wanted)
        if new := [name for name in wanted if name not in vectors]:
            vectors.update(zip(new, encode(new), strict=True))
        return torch.stack([vectors[name] for name in wanted])

    return remembered


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data-dir", metavar="DIR", help="as for suite")
    parser.add_argument("--out", type=Path, default=scoring.COEFFICIENTS, help="(default: the package's)")
    flags.add_encoder_flags(parser)


def run(args: argparse.Namespace) -> int:
    encode, data = CachedVectors(flags.encoder_from(args), args.cache_dir), {}
    for name, table in autofj(args, "dev").items():
        data[name] = list(samples(table, in_memory(encode, table.entries + table.names), random.Random(0)))
    print_held_out(data)
    coefficients = fit([sample for table in data.values() for sample in table])
    args.out.write_text(json.dumps(coefficients, indent=2) + "\n")
    return 0


if __name__ == "__main__":
    raise SystemExit(launch(__doc__, add_arguments, run))
