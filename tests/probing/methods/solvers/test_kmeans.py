import numpy as np
import pytest
import torch
from sklearn.cluster import KMeans

from probing.methods.solvers.kmeans import GramKernel, VectorKernel, gram_matrix, kmeans, memberships
from probing.vectors import matrix


@pytest.mark.parametrize("repeats", [1, 3])
def test_gram_matrix(blobs, repeats):
    x = torch.tensor(blobs[0][:1100]).repeat_interleave(repeats, 0)
    x[:, 0], x[1, 1] = 1, 7
    torch.testing.assert_close(gram_matrix(x), x @ x.T, atol=1e-4, rtol=1e-4)


def test_both_kernels_follow_lloyds_algorithm(blobs, as_matrix, monkeypatch):
    monkeypatch.setattr(matrix, "PAGE_BYTES", 20_000)
    x = torch.tensor(blobs[0][:500])
    gram = GramKernel(gram_matrix(x))
    found = kmeans(gram, 8, [3, 4])
    streamed = kmeans(VectorKernel([as_matrix(part) for part in x.split([25, 35], 1)]), 8, [4])
    assert torch.equal(found.cluster[1], streamed.cluster[0])

    monkeypatch.setattr("probing.methods.solvers.kmeans.MAX_STEPS", 0)
    cluster = kmeans(gram, 8, [3]).cluster[0]
    for _ in range(100):
        centroids = torch.stack([x[cluster == number].mean(0) for number in range(8)])
        distance, cluster = torch.cdist(x, centroids).min(1)
    assert torch.equal(found.cluster[0], cluster)
    torch.testing.assert_close(found.distance[0], distance**2, atol=1e-2, rtol=1e-3)


@pytest.mark.parametrize(
    ("points", "k"), [(200, 8), (6000, 51)], ids=["draws kept", "draws too many to keep"]
)
def test_a_seed_gives_its_clusters_whatever_ran_before_or_beside_it(points, k, blobs, as_matrix):
    kernel = VectorKernel([as_matrix(blobs[0][:points, :2])])
    first, again, other = (kmeans(kernel, k, seeds).cluster for seeds in ([1, 2], [1, 2], [3, 2]))
    assert (
        torch.equal(first, again) and torch.equal(first[1], other[1]) and not torch.equal(first[0], other[0])
    )


def test_rough_products_of_wide_vectors_leave_the_clustering_as_good(blobs, as_matrix):
    x = torch.tensor(blobs[0][:1500]) @ torch.randn(60, 300, generator=torch.Generator().manual_seed(0))
    kernels = VectorKernel([as_matrix(x)]), GramKernel(x @ x.T)
    sums = memberships(torch.arange(1500)[None] % 7, 7)
    rough, exact = (kernel.products(sums, rough=True) for kernel in kernels)
    assert (rough - exact).norm() < 0.01 * exact.norm()
    rough, exact = (kmeans(kernel, 8, range(3)).distance.sum() for kernel in kernels)
    torch.testing.assert_close(rough, exact, rtol=0.005, atol=0)


def test_inertia_matches_scikit_learn(blobs):
    x = blobs[0][:2500]
    ours = kmeans(GramKernel(gram_matrix(torch.tensor(x))), 25, range(5)).distance.sum(1).mean()
    theirs = np.mean([KMeans(25, n_init=1, random_state=seed).fit(x).inertia_ for seed in range(5)])
    assert ours.item() == pytest.approx(theirs, rel=0.005)


@pytest.mark.parametrize("distinct", [1, 4])
def test_equal_points_stay_together_when_clusters_outnumber_them(distinct):
    kind = torch.arange(200) % distinct
    x = torch.eye(4)[kind] - torch.eye(4)[kind].mean(0)
    for cluster in kmeans(GramKernel(gram_matrix(x)), 25, range(3)).cluster:
        assert (
            len(set(zip(kind.tolist(), cluster.tolist(), strict=True))) == distinct == len(cluster.unique())
        )
