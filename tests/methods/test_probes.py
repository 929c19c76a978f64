import math
from collections import Counter

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

from probing import evaluate
from probing.corpora import Dataset, Sentence
from probing.methods.probes import tasks
from probing.methods.probes.codelength import portion_bits
from probing.methods.probes.linear import STRENGTHS, LinearProbes
from probing.methods.probes.mlp import MlpProbes
from probing.methods.probes.scores import macro_f1
from probing.records.store import Store
from tests.tiny_models import Edges


def test_each_strength_reaches_scikit_learns_fit(blobs, as_matrix):
    x, y = blobs
    probes = LinearProbes([as_matrix(x[:3000])], [[0]], torch.tensor(y[:3000]), 6, seed=0)
    ours = probes.logits([torch.tensor(x[3000:])])[:, 0].softmax(2).numpy()
    for place, strength in enumerate(STRENGTHS):
        exact = LogisticRegression(C=strength, tol=1e-7, max_iter=2000).fit(x[:3000], y[:3000])
        accuracy = (ours[:, place].argmax(1) == y[3000:]).mean()
        assert abs(accuracy - exact.score(x[3000:], y[3000:])) < 0.005
        assert np.abs(ours[:, place] - exact.predict_proba(x[3000:])).mean() < 0.005


@pytest.mark.parametrize("kind", [LinearProbes, MlpProbes])
def test_a_variant_does_not_depend_on_its_company(kind, blobs, as_matrix):
    x, y = torch.tensor(blobs[0][:400]), torch.tensor(blobs[1][:400])
    blocks = x.split([10, 20, 30], 1)
    together = kind([as_matrix(b) for b in blocks], [[0], [1, 2], [0, 1, 2]], y, 6, 0).logits(blocks)
    alone = kind([as_matrix(b) for b in blocks[1:]], [[0, 1]], y, 6, 0).logits(blocks[1:])
    torch.testing.assert_close(together[:, 1], alone[:, 0], atol=1e-3, rtol=1e-3)


def test_only_the_mlp_learns_exclusive_or(as_matrix):
    x = torch.randn(1500, 4, generator=torch.Generator().manual_seed(0))
    y = (x[:, 0] * x[:, 1] > 0).long()
    right = [
        (kind([as_matrix(x)], [[0]], y[:1000], 2, 0).logits([x[1000:]])[:, 0, -1].argmax(1) == y[1000:])
        for kind in (LinearProbes, MlpProbes)
    ]
    assert right[0].float().mean() < 0.65 and right[1].float().mean() > 0.9


def test_a_portion_costs_its_log_loss(blobs, as_matrix):
    x, y = blobs
    train, labels = [as_matrix(x)], torch.tensor(y)
    probes = LinearProbes(train, [[0]], labels[:1000], 6, 0, strengths=[0.1])
    exact = LogisticRegression(C=0.1).fit(x[:1000], y[:1000]).predict_proba(x[1000:2500])
    bits = -np.log2(exact[np.arange(1500), y[1000:2500]]).sum()
    assert portion_bits(probes, train, labels, 1000, 2500).item() == pytest.approx(bits, rel=0.01)


def test_codelength_is_the_sum_of_its_portions(treebank, tmp_path):
    evaluate(Edges(), treebank, probe="mdl", out=tmp_path)
    (record,) = Store(tmp_path).records()
    names = [name for own in tasks.label(treebank, "train", 0) for name in own.values()]
    starts, bits, _ = zip(*record.details["curve"], strict=True)
    uniform = math.log2(len(set(names)))
    total = starts[0] * uniform + np.diff([*starts, len(names)]) @ bits
    assert record.scores["codelength_kbits"] == pytest.approx(total / 1000, rel=1e-4)
    assert 1 < record.scores["compression"] == pytest.approx(len(names) * uniform / total, rel=1e-4)


def test_macro_f1_averages_over_the_gold_labels():
    gold, predicted = np.array([0, 0, 1, 3, 3, 3]), np.array([0, 2, 1, 3, 0, 4])
    expected = f1_score(gold, predicted, labels=[0, 1, 3], average="macro")
    assert macro_f1(gold, predicted) == pytest.approx(100 * expected)


def test_innermost_labels_count_and_unseen_ones_are_wrong():
    def sentence(*labels):
        return Sentence(("a", "b"), ("X", "X"), (*((0, 2, label) for label in labels), (0, 1, "ONE")))

    train = (sentence("S", "VP"),) * 3
    dataset = Dataset("chain", train, train, (sentence("VP"), sentence("VP", "NEW")))
    assert tasks.label(dataset, "train", 0)[0] == {(0, 2): "VP"}
    assert evaluate(Edges(), dataset).test_accuracy.tolist() == [50, 50]


def test_non_constituents_match_constituents_in_length(treebank):
    lengths = {"constituent": Counter(), "non-constituent": Counter()}
    for sentence, own in zip(treebank.train, tasks.detect(treebank, "train", 0), strict=True):
        phrases = {(i, j) for i, j, _ in sentence.phrases()}
        for (i, j), name in own.items():
            assert ((i, j) in phrases) == (name == "constituent") and 0 <= i < j <= len(sentence.words)
            lengths[name][j - i] += 1
    assert lengths["constituent"] == lengths["non-constituent"]
    assert lengths["constituent"].total() > 0.95 * sum(map(len, tasks.label(treebank, "train", 0)))


def test_control_labels_follow_the_first_word_across_splits(treebank):
    pairs = {
        (sentence.words[start].lower(), name)
        for split in ("train", "test")
        for sentence, own in zip(getattr(treebank, split), tasks.control(treebank, split, 0), strict=True)
        for (start, _), name in own.items()
    }
    assert len(pairs) == len(dict(pairs)) and len(set(dict(pairs).values())) > 3
    assert tasks.control(treebank, "test", 0) != tasks.control(treebank, "test", 1)
