from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from probing.records.schema import OK, Record
from probing.statistics import inference
from probing.statistics.inference import (
    ALPHA,
    RESAMPLES,
    SMALLEST_P,
    bootstrap,
    bootstrap_test,
    holm,
    intervals,
    paired_p,
    seed_test,
    sign_flip_test,
    widened,
)
from probing.tasks.metrics import ACCURACY, PEARSON
from tests.probing.report.synthetic import cluster_row, clustering, probe, probe_row


def equal_systems(random, systems, sentences):
    """Sentences differ in difficulty, and each system has its own luck with each, so spans are correlated."""
    total = random.integers(1, 30, sentences)
    skill = random.normal(1.5, 1, sentences) + random.normal(0, 1, (systems, sentences))
    return random.binomial(total, 1 / (1 + np.exp(-skill))), total


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.integers(-40, 40), min_size=1, max_size=9))
def test_the_paired_test_equals_enumeration(differences):
    sums = np.array(list(product([1, -1], repeat=len(differences)))) @ differences
    expected = np.mean(np.abs(sums) >= abs(sum(differences)))
    assert sign_flip_test(np.array(differences)) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("wins", [1010, 1050, 1120, 1200, 2000])
def test_the_paired_test_is_exact_far_into_the_tail(wins):
    expected = max(stats.binomtest(wins, 2000).pvalue, SMALLEST_P)
    assert sign_flip_test(np.repeat([1, -1], [wins, 2000 - wins])) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("sentences", [15, 200])
def test_equal_systems_are_told_apart_5_percent_of_the_time(sentences):
    random = np.random.default_rng(1)
    pairs = (equal_systems(random, 2, sentences)[0] for _ in range(1500))
    assert 0.025 < np.mean([sign_flip_test(one - other) < ALPHA for one, other in pairs]) < 0.065


def test_holm_holds_the_rate_of_any_false_finding_among_many_pairs():
    random = np.random.default_rng(2)
    raw = [
        [sign_flip_test(one - other) for one, other in combinations(equal_systems(random, 5, 40)[0], 2)]
        for _ in range(300)
    ]
    assert np.mean([min(p_values) < ALPHA for p_values in raw]) > 0.15
    assert np.mean([min(holm(p_values)) < ALPHA for p_values in raw]) < 0.065


def test_holm_by_hand():
    assert holm([0.04, 0.01, 0.03, 0.6, 0.005]) == pytest.approx([0.09, 0.04, 0.09, 0.6, 0.025])
    assert holm([0.7, 0.9]) == [1, 1]


def test_holm_equals_statsmodels():
    multitest = pytest.importorskip("statsmodels.stats.multitest")
    p_values = np.random.default_rng(0).choice(np.geomspace(1e-6, 1, 40), 60)
    assert holm(p_values) == pytest.approx(multitest.multipletests(p_values, method="holm")[1])
    assert holm([]) == []


@pytest.mark.parametrize(("noise", "lowest", "highest"), [(1, 0.02, 0.08), (2, 0.9, 1)])
def test_the_paired_bootstrap_holds_its_level_and_finds_a_real_gap(noise, lowest, highest):
    random = np.random.default_rng(5)
    gold = random.normal(size=(300, 150))
    counts = [
        np.array([PEARSON.counts(own, own + random.normal(0, scale, 150)).T for own in gold])
        for scale in (1, noise)
    ]
    observed = PEARSON.score(counts[0].sum(2)) - PEARSON.score(counts[1].sum(2))
    differences = bootstrap(PEARSON, counts[0]) - bootstrap(PEARSON, counts[1])
    found = [bootstrap_test(*pair, 150) < ALPHA for pair in zip(observed, differences, strict=True)]
    assert lowest < np.mean(found) + 1e-9 and np.mean(found) <= highest


def test_the_seed_test_is_welchs():
    one, other = [60.1, 61.0, 59.2, 60.6, 62.0], [58.0, 61.5, 57.1]
    assert seed_test(one, other) == pytest.approx(stats.ttest_ind(one, other, equal_var=False).pvalue)
    assert (seed_test([1, 1], [1, 1]), seed_test([1, 1], [2, 2])) == (1, SMALLEST_P)


def test_a_gap_between_clusterings_must_also_hold_over_seeds():
    one, other = clustering(cluster_row(layer="1"), 60), clustering(cluster_row(layer="2"), 52)
    assert paired_p([(one, other)])[0] < 0.01
    unsteady = replace(other, seed_scores=[30, 70, 40, 68, 52])
    assert paired_p([(one, unsteady)])[0] > ALPHA


def test_records_of_different_spans_are_not_tested():
    assert paired_p([(probe(probe_row(), 90), probe(probe_row(layer="1"), 50, sentences=61))]) == [None]


def test_the_bootstrap_equals_plain_resampling_in_any_company(monkeypatch):
    correct, total = equal_systems(np.random.default_rng(3), 3, 50)
    draws = np.random.RandomState(0).randint(50, size=(RESAMPLES, 50), dtype=np.int32)
    expected = [
        np.percentile([own[draw].sum() / total[draw].sum() for draw in draws], [2.5, 97.5]) for own in correct
    ]
    counts = np.stack([correct, np.tile(total, (3, 1))], 1)
    together = bootstrap(ACCURACY, counts)
    assert pytest.approx(100 * np.array(expected)) == np.percentile(together, [2.5, 97.5], axis=1).T
    monkeypatch.setattr(inference, "WEIGHTS_AT_ONCE", 777)
    assert bootstrap(ACCURACY, counts[1:2]).tolist() == together[1:2].tolist()


def test_intervals_cover_the_truth_95_percent_of_the_time():
    random = np.random.default_rng(4)
    total = random.integers(1, 30, (600, 200))
    counts = np.stack([random.binomial(total, random.beta(4, 1, total.shape)), total], 1)
    low, high = np.percentile(bootstrap(ACCURACY, counts), [2.5, 97.5], axis=1)
    assert 0.92 < np.mean((low < 80) & (high > 80)) < 0.975


@pytest.mark.parametrize("seed_spread", [0.003, 0.015, 0.04])
def test_clustering_intervals_cover_the_expected_f1_over_sentences_and_seeds(seed_spread):
    """Each trial draws new sentences and five new seeds around an expected F1 of 50."""
    random, records = np.random.default_rng(6), []
    for trial in range(800):
        brackets = random.integers(5, 40, 200)
        chance = 0.5 + random.uniform(-0.25, 0.25, 200) + random.normal(0, seed_spread, (5, 1))
        right = random.binomial(brackets, chance)
        seeds = (100 * right.sum(1) / brackets.sum()).tolist()
        counts = [right.sum(0).tolist(), (10 * brackets).tolist()]
        records.append(Record(cluster_row(layer=str(trial)), "", OK, counts=counts, seed_scores=seeds))

    def coverage(records):
        return np.mean([low < 50 < high for low, high in intervals(records).values()])

    assert 0.93 < coverage(records) < 0.98
    if seed_spread > 0.03:
        assert coverage([replace(record, seed_scores=[]) for record in records]) < 0.8


def test_intervals_are_on_the_scale_of_their_scores():
    one, other = probe(probe_row(), 80), clustering(cluster_row(), 40)
    found = intervals([one, other, probe(probe_row(layer="1"), 80, sentences=1)])
    assert found.keys() == {one.row, other.row}
    assert np.mean(found[one.row]) == pytest.approx(one.scores["test_accuracy"], abs=0.5)
    assert np.mean(found[other.row]) == pytest.approx(other.scores["f1_mean"], abs=0.5)


def test_intervals_of_cross_validation_cover_chance():
    """Nearest centroids on noise, whose true accuracy is 50."""
    rng, fold, covered = np.random.default_rng(0), np.arange(100) // 2 % 5, {0: 0, 5: 0}
    for _ in range(300):
        x, y, right = rng.normal(size=(100, 5)), np.arange(100) % 2, np.zeros(100)
        for held in (fold == number for number in range(5)):
            centres = np.stack([x[~held & (y == label)].mean(0) for label in (0, 1)])
            right[held] = np.linalg.norm(x[held, None] - centres, axis=2).argmin(1) == y[held]
        scores = bootstrap(ACCURACY, np.stack([right, np.ones(100)])[None])[0]
        for folds in covered:
            low, high = np.percentile(widened(scores, folds), [2.5, 97.5])
            covered[folds] += low <= 50 <= high
    assert covered[0] < 0.94 * 300 and covered[5] > 0.95 * 300


@pytest.mark.parametrize("right", [0, 6])
def test_a_few_answers_that_are_all_alike_get_the_exact_binomial_interval(right):
    record = replace(probe(probe_row(), 50), counts=[[right // 6] * 6, [1] * 6])
    exact = stats.binomtest(right, 6).proportion_ci()
    assert intervals([record])[record.row] == pytest.approx((100 * exact.low, 100 * exact.high))
