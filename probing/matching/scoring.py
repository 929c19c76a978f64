"""From a name's candidates to their probabilities: the features of a pair, and their learned combination."""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from rapidfuzz.distance import OSA, Prefix
from rapidfuzz.process import cdist
from scipy.special import expit, softmax

from probing.matching.search import BY_COSINE, CANDIDATES, Candidates, Dictionary, plain

# Arrays of shape (names, candidates), by name.
Features = Mapping[str, np.ndarray]
Weights = Mapping[str, float]
# What `python -m scripts.fit_matcher` writes: the weights of each linear model, by the name of their feature.
Coefficients = Mapping[str, Weights]

COEFFICIENTS = Path(__file__).with_name("coefficients.json")
_UNITS = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth")
_CARDINALS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_NUMBERS = {"x" * (n // 10) + _UNITS[n % 10]: n for n in range(1, 40)}
_NUMBERS |= {word: n for words in (_ORDINALS, _CARDINALS) for n, word in enumerate(words, 1)}
# Opposites have nearly one vector, and often nearly one spelling, yet they tell names apart as numbers do.
_OPPOSITES = re.compile(
    r"\b(?:(north|south)?(east|west)?(?:ern)?|(men|women|male|female|boy|girl)s?"
    r"|(upper|lower|left|right|inner|outer|junior|senior|major|minor|acute|chronic|benign|malignant)"
    r"|(mrs?)|(hyper|hypo)\w+)\b"
)
# So does a letter on its own, as in `hepatitis B`, `Audi A4` and `C++`, and a word that one name denies.
_LABEL = re.compile(r"(?<![^\W\d])[a-zα-ω](?![^\W\d])[+#]*")
_DENIED = re.compile(r"\b(?:non ?|un|not |without )(\w{4,})")
# A model's or part's code has letters and digits, yet is no quantity (`500mg`) or numbered word (`covid19`).
_CODE = re.compile(r"(?=[a-z\d]{5})(?=.*[a-z]\d)(?=.*\d{3}|.*\d[a-z])[a-z\d]+")
_NO_INITIAL = frozenset({"of", "the", "and", "for", "de"})
# Words that say nothing of which thing is meant, though a short list cannot show that they are common.
_FILLERS = _NO_INITIAL | {"inc", "incorporated", "corp", "corporation", "co", "company", "ltd", "limited"}
_FILLERS |= {"llc", "llp", "plc", "gmbh", "ag", "sa", "nv", "bv", "pty"}
# Chinese has no spaces, so each of its characters counts as a word.
_WORD = re.compile(r"[\u3400-\u9fff]|[^\s\u3400-\u9fff]+")
_CUT_WORD = 0.8
_LARGEST_MARGIN = 15


@cache
def shipped_coefficients() -> Coefficients:
    return json.loads(COEFFICIENTS.read_bytes())


class _Spelling(NamedTuple):
    """What the features need of one name. `letters` has no spaces, and `content` no fillers either."""

    words: list[str]
    rarity: list[float]
    content: str
    sorted_content: list[str]
    letters: str
    initials: str
    numbers: frozenset[str]
    opposites: frozenset[str]
    labels: frozenset[str]
    denied: frozenset[str]
    codes: frozenset[str]


def with_features(
    dictionary: Dictionary, names: Sequence[str], count: int = CANDIDATES, by_cosine: int = BY_COSINE
) -> Iterator[tuple[Candidates, Features]]:
    """The blocks of `Dictionary.search`, each with the features of its pairs."""
    frequency = Counter(word for name in dictionary.plain for word in set(_WORD.findall(name)))
    highest_idf = 1 + math.log(1 + len(dictionary.names))

    def spelling(name: str, text: str) -> _Spelling:
        words = _WORD.findall(text)
        typed = [plain(word).replace(" ", "") for word in name.split() if not word.isalpha()]
        content = [word for word in words if word not in _FILLERS] or words
        numbers = {_number(*parts) for parts in re.findall(r"(\d{1,100})(\.\d+)?", text)}
        return _Spelling(
            words,
            [0 if word in _FILLERS else 1 - math.log1p(frequency[word]) / highest_idf for word in words],
            "".join(content),
            sorted(content),
            "".join(words),
            "".join(word[0] for word in words if word not in _NO_INITIAL),
            frozenset(numbers | {str(_NUMBERS[word]) for word in words if word in _NUMBERS}),
            frozenset(word for groups in _OPPOSITES.findall(text) for word in groups if word),
            frozenset(_LABEL.findall(text)),
            frozenset(_DENIED.findall(text)),
            frozenset(filter(_CODE.fullmatch, (*words, *typed))),
        )

    spelling_of_row = cache(lambda row: spelling(dictionary.names[row], dictionary.plain[row]))
    for found in dictionary.search(names, count, by_cosine):
        rows = [
            _spelling_features(spelling(name, plain(name)), list(map(spelling_of_row, rows)))
            for name, rows in zip(found.names, found.rows.tolist(), strict=True)
        ]
        features = {key: np.array([row[key] for row in rows], float) for key in rows[0]}
        features |= {key: getattr(found, key).astype(float) for key in ("closeness", "trigrams", "crowding")}
        yield found, features


def _number(whole: str, fraction: str) -> str:
    """`05.0` is `5`, but version `3.10` is not `3.1`."""
    return f"{int(whole)}{fraction if fraction.strip('.0') else ''}"


def _spelling_features(name: _Spelling, entries: list[_Spelling]) -> dict[str, ArrayLike]:
    """A value of each feature for each entry. A word's rarity is its IDF in the dictionary, at most 1."""
    words = [word for entry in entries for word in entry.words]
    starts = np.cumsum([0, *(len(entry.words) for entry in entries[:-1])])
    rarity = np.array(name.rarity)[:, None]
    # Words that differ in half of their letters are unlike, unless one is cut short, as `Univ` is.
    likeness = (2 * cdist(name.words, words, scorer=OSA.normalized_similarity) - 1).clip(0)
    shorter = np.minimum.outer([len(word) for word in name.words], [len(word) for word in words])
    is_cut = cdist(name.words, words, scorer=Prefix.similarity) >= shorter.clip(3)
    likeness = np.maximum(likeness, _CUT_WORD * (is_cut & (shorter < 5)))
    in_entry = np.maximum.reduceat(likeness, starts, axis=1)
    missing = (rarity * (1 - in_entry)).max(0)
    extra = np.concatenate([entry.rarity for entry in entries]) * (1 - likeness.max(0))
    extra = np.maximum.reduceat(extra, starts)
    same_letters = np.array([name.letters == entry.letters for entry in entries])
    edits = np.array([OSA.distance(name.content, entry.content, score_cutoff=2) for entry in entries])
    same_words = (edits == 0) | [name.sorted_content == entry.sorted_content for entry in entries]
    # `Micro soft` lacks no word of `Microsoft`.
    missing, extra = missing * (edits > 0), extra * (edits > 0)
    conflict = np.array([_conflict(name, entry) for entry in entries])
    other_label = np.array([_differ(name.labels, entry.labels) for entry in entries])
    same_code = np.array([_has_code_of(name, entry) or _has_code_of(entry, name) for entry in entries])
    agrees = ~(conflict | other_label)
    may_be_typo = agrees & [name.numbers == entry.numbers for entry in entries]
    return {
        "shared word": (rarity * in_entry**2).max(0),
        "missing word": missing,
        "extra word": extra,
        "replaced word": np.minimum(missing, extra),
        "same letters": same_letters,
        "same words": same_words & ~same_letters,
        "one edit": (edits == 1) & (len(name.content) > 4) & may_be_typo,
        "acronym": [max(_acronym(name, entry), _acronym(entry, name)) for entry in entries],
        "same numbers": [bool(name.numbers) and name.numbers == entry.numbers for entry in entries],
        # A code that many candidates have is a series', and says less.
        "same code": (same_code & agrees) / max(1, same_code.sum()),
        "conflict": conflict,
        "other label": other_label & ~conflict,
    }


def _acronym(short: _Spelling, long: _Spelling) -> float:
    """1 if `short` is the initials of `long`, and a half if one of its words is some of them."""
    if len(short.letters) > 1 and short.letters == long.initials:
        return 1
    return (
        any(
            word in long.initials and len(word) > 1 and word not in _FILLERS and word not in long.words
            for word in short.words
        )
        / 2
    )


def _has_code_of(a: _Spelling, b: _Spelling) -> bool:
    """Whether whole words of `a` spell a code of `b`, as `KX-TS208W` and `KX TS208W` spell `KXTS208W`."""
    return any(
        re.search(rf"\b{' ?'.join(code)}\b", " ".join(a.words)) for code in b.codes if code in a.letters
    )


def _conflict(a: _Spelling, b: _Spelling) -> bool:
    """Whether two names differ in one of the small ways that tell things apart."""
    return (
        _differ(a.numbers, b.numbers)
        or _differ(a.opposites, b.opposites)
        or not (a.denied - b.denied).isdisjoint(b.words)
        or not (b.denied - a.denied).isdisjoint(a.words)
    )


def _differ(some: frozenset, others: frozenset) -> bool:
    """Whether each has something that the other lacks."""
    return not (some <= others or others <= some)


def weighted_sum(weights: Weights, features: Features) -> np.ndarray:
    """A linear model's output. Its `bias` needs no feature."""
    terms = [weight * features[name] for name, weight in weights.items() if name != "bias"]
    return np.sum(terms, 0) + weights.get("bias", 0)


def of_the_best(scores: np.ndarray, features: Features) -> Features:
    """The features of each name's best candidate, (names, 1), with its `score` and its `margin`."""
    best = scores.argmax(1, keepdims=True)
    ordered = np.sort(np.pad(scores, [(0, 0), (1, 0)], constant_values=-np.inf))
    # A dictionary may have one entry. Past unrelated names, whose score is near 0, a margin says nothing.
    margin = (ordered[:, -1:] - ordered[:, -2:-1].clip(0)).clip(0, _LARGEST_MARGIN)
    chosen = {name: np.take_along_axis(values, best, 1) for name, values in features.items()}
    return chosen | {"score": ordered[:, -1:], "margin": np.log1p(margin)}


def probabilities(features: Features, coefficients: Coefficients) -> np.ndarray:
    """(names, candidates): that each is the right entry. What a row lacks of 1 is the chance that none is.

    A name may be a `variant` of its entry's name, or a `paraphrase` of it. Each has a softmax over the
    candidates, and a logistic regression for the right entry being among them. The second counts where the
    first finds nothing, so that spelling cannot outvote meaning in a list of job titles or diseases.
    """

    def model(kind: str) -> tuple[np.ndarray, np.ndarray]:
        scores = weighted_sum(coefficients[kind], features)
        present = expit(weighted_sum(coefficients[f"{kind} present"], of_the_best(scores, features)))
        return softmax(scores, 1) * present, present

    (as_variant, is_variant), (as_paraphrase, _) = model("variant"), model("paraphrase")
    share = (1 - is_variant) ** 3
    return (1 - share) * as_variant + share * as_paraphrase


class Matches(NamedTuple):
    """Each name's best entries, best first: their rows in the dictionary. The shapes are (names, top)."""

    rows: np.ndarray
    probability: np.ndarray
    cosine: np.ndarray


def best_matches(
    dictionary: Dictionary,
    names: Sequence[str],
    top: int = 1,
    by_cosine: bool = False,
    coefficients: Coefficients | None = None,
) -> Matches:
    """The `top` entries of each name, or all if there are fewer. Exact matches share a probability of 1.

    Args:
        by_cosine: rank by the cosine alone.
    """
    parts = []
    counts = (top + CANDIDATES, top) if by_cosine else (max(top, CANDIDATES), BY_COSINE)
    for found, features in with_features(dictionary, names, *counts):
        chances = probabilities(features, coefficients or shipped_coefficients())
        for n, name in enumerate(found.names):
            if exact := dictionary.exact_rows(name):
                is_exact = np.isin(found.rows[n], exact)
                chances[n] = np.where(is_exact, 1 / len(exact), chances[n] * 1e-9)
        order = np.argsort(-(found.cosine if by_cosine else chances), 1, kind="stable")[:, :top]
        parts.append([np.take_along_axis(part, order, 1) for part in (found.rows, chances, found.cosine)])
    return Matches(*map(np.concatenate, zip(*parts, strict=True)))
