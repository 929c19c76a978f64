import math

import numpy as np
import pytest
import torch
from scipy.sparse import csr_matrix
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from probing.methods.solvers import Labelled, Probe
from probing.methods.solvers.logistic import GRAM_ROWS, LARGE_CS, SMALL_CS, Logistic
from probing.methods.solvers.optimisers import FINISH, FULL, START, Fit, adam, lbfgs


@pytest.mark.parametrize(
    ("rows", "widths", "Cs"),
    [
        (300, [50, 10], [0.01, 1]),
        (GRAM_ROWS + 1, [50, 10], [0.01, 1]),
        (300, [50, 10], [0.1]),
        (300, [1030, 10], [0.01]),
        (300, None, [0.1]),
    ],
    ids=["Gram matrices", "many rows", "one C", "one C and a wide block", "sparse"],
)
def test_every_shape_of_problem_gets_scikit_learns_fit(rows, widths, Cs, blobs, labelled):
    noise = np.random.default_rng(0).normal(size=(rows + 100, sum(widths or [60]) - 60))
    x, y = np.hstack([blobs[0][: rows + 100], noise], dtype=np.float32), blobs[1][:rows]
    train = labelled(x[:rows], y, widths) if widths else Labelled([csr_matrix(x[:rows])], torch.tensor(y))
    (probes,) = Logistic(train, [range(len(train.blocks))], 6).fit(Cs)
    for probe, C in zip(probes, Cs, strict=True):
        exact = LogisticRegression(C=C, tol=1e-7, max_iter=2000).fit(x[:rows], y).predict_proba(x[rows:])
        ours = probe.logits(torch.tensor(x[rows:]).split(widths or 60, 1)).softmax(1).numpy()
        assert np.abs(ours - exact).mean() < 0.005


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_each_strength_reaches_scikit_learns_fit(solver, blobs, labelled):
    x, y = blobs
    train = labelled(x[:3000], y[:3000], [50, 10])
    if solver == "adam":
        (start,) = adam(train, [Fit([0, 1], 0.001)], 6, START, seed=0)
        steps = ((0.001, FINISH), (0.01, FULL))
        probes = [adam(train, [Fit([0, 1], c, start)], 6, effort, seed=0)[0] for c, effort in steps]
    else:
        probes = list(lbfgs(train, 6, LARGE_CS[:2]))
    for probe in probes:
        exact = LogisticRegression(C=probe.C, tol=1e-7, max_iter=2000).fit(x[:3000], y[:3000])
        ours = probe.logits(torch.tensor(x[3000:]).split([50, 10], 1)).softmax(1).numpy()
        assert abs((ours.argmax(1) == y[3000:]).mean() - exact.score(x[3000:], y[3000:])) < 0.005
        assert np.abs(ours - exact.predict_proba(x[3000:])).mean() < 0.005


def test_fewer_rows_than_columns_reach_scikit_learns_weights_from_any_start(blobs, labelled):
    x, y = blobs[0][:24], np.arange(24) % 6
    start = Probe([torch.randn(6, 60, generator=torch.Generator().manual_seed(0))], torch.zeros(6).add)
    (probe,) = lbfgs(labelled(x, y, [60]), 6, [0.1], start)
    exact = LogisticRegression(C=0.1, tol=1e-7, max_iter=2000).fit(x, y)
    assert np.abs(probe.weights[0].numpy() - exact.coef_).max() < 0.002


def test_labels_along_a_faint_direction_get_a_weak_converged_fit(labelled):
    rng = np.random.default_rng(0)
    faint = rng.normal(size=(3000, 8))
    x = (rng.normal(size=(3000, 1)) + 0.02 * faint).astype(np.float32)
    y = (faint[:, :3] + 0.2 * rng.normal(size=(3000, 3))).argmax(1)
    dev = labelled(x[2000:], y[2000:])
    (probe,) = Logistic(labelled(x[:2000], y[:2000]), [[0]], 3).tune(dev, seed=0)
    exact = LogisticRegression(C=probe.C, tol=1e-8, max_iter=5000).fit(x[:2000].astype(float), y[:2000])
    assert probe.C >= 1 and exact.score(x[2000:], y[2000:]) > 0.85
    assert (probe.predict(dev).numpy() == exact.predict(x[2000:])).mean() > 0.995


def test_collinear_vectors_get_the_best_of_scikit_learns_strengths(labelled):
    """Like a codebook's vectors: the labels lie along axes so faint that C = 0.1 and 1 gain nothing."""
    rng = np.random.default_rng(0)
    strong, faint = rng.normal(size=(4000, 2)), rng.normal(size=(4000, 20))
    x = StandardScaler().fit_transform(strong @ rng.normal(size=(2, 20)) + 0.0003 * faint).astype(np.float32)
    y = (strong[:, 0] + faint[:, 0] - faint[:, 1] > 0).astype(np.int64)
    dev = labelled(x[3000:], y[3000:])
    (probe,) = Logistic(labelled(x[:3000], y[:3000]), [[0]], 2).tune(dev, seed=0)
    exact = [
        LogisticRegression(C=10.0**power, solver="newton-cholesky", tol=1e-10)
        .fit(x[:3000].astype(float), y[:3000])
        .score(x[3000:], y[3000:])
        for power in range(-2, 8)
    ]
    assert max(exact[:3]) < 0.75 < 0.97 < max(exact)
    assert (probe.predict(dev) == dev.labels).float().mean() > max(exact) - 0.01


@pytest.mark.parametrize("best", [*SMALL_CS[:4], 0.01, 1.0, 100.0, 1e4])
def test_the_search_goes_on_until_the_best_strength_is_inside(best, blobs, labelled):
    train, tried = labelled(blobs[0][:300], blobs[1][:300]), set()

    def cost(probe, dev):
        tried.add(probe.C)
        return abs(math.log(probe.C / best))

    (probe,) = Logistic(train, [[0]], 6).tune(train, seed=0, cost=cost)
    assert best == probe.C and min(tried) < best < max(tried)


@pytest.mark.parametrize(("wrong", "efforts"), [(0, [FULL]), (60, [FULL, FINISH])])
def test_a_probe_with_many_errors_is_fitted_for_longer(wrong, efforts, labelled):
    y = np.arange(300) % 3
    x = np.eye(3, dtype=np.float32)[y]
    train, dev = labelled(x, y), labelled(x, np.r_[(y[:wrong] + 1) % 3, y[wrong:]])
    (probe,) = Logistic(train, [[0]], 3).tune(
        dev, seed=0, cost=lambda probe, _: abs(math.log(probe.C / 0.01))
    )
    (expected,) = adam(train, [Fit([0], 0.001)], 3, START, seed=0)
    for effort in efforts:
        (expected,) = adam(train, [Fit([0], 0.01, expected)], 3, effort, seed=0)
    assert torch.equal(probe.weights[0], expected.weights[0])


def test_a_variant_does_not_depend_on_its_company(blobs, labelled):
    train = labelled(blobs[0][:400], blobs[1][:400], [10, 20, 30])
    fits = [Fit([0], 0.001), Fit([2, 1], 0.01), Fit([0, 1, 2], 0.01)]
    together = adam(train, fits, 6, FULL, seed=0)[1]
    (alone,) = adam(train.only([2, 1]), [Fit([0, 1], 0.01)], 6, FULL, seed=0)
    torch.testing.assert_close(together.weights, alone.weights, atol=1e-4, rtol=1e-3)
