"""Scores of labelled brackets, and of the clusters behind them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from probing.methods.clustering.brackets import NO_LABEL, Brackets
from probing.methods.experiment import Outcome


def labelling_outcome(brackets: Brackets, hits: Sequence[np.ndarray], on_dev: bool) -> Outcome:
    """Labelled F1 over the corpus and over sentences, from each seed's (brackets,) flags of a right label."""
    correct = np.stack([brackets.spans.per_sentence(own) for own in hits])
    total = brackets.predicted + brackets.gold
    f1 = [brackets.f1(own) for own in hits]
    by_sentence = (200 * correct[:, total > 0] / total[total > 0]).mean(1)
    scores = {
        "f1_mean": np.mean(f1),
        "f1_std": np.std(f1),
        "f1_max": max(f1),
        "precision": 100 * correct.sum(1).mean() / brackets.predicted.sum(),
        "recall": 100 * correct.sum(1).mean() / brackets.gold.sum(),
        "sentence_f1": by_sentence.mean(),
        "sentence_f1_max": by_sentence.max(),
    }
    return Outcome(
        {name: float(score) for name, score in scores.items()},
        main="f1_mean",
        dev="f1_mean" if on_dev else None,
        counts=np.stack([correct.sum(0), len(hits) * total], 1),
        predictions={"spans": brackets.spans.index},
        seed_scores=f1,
    )


def agreement_scores(brackets: Brackets, clusters: np.ndarray, k: int) -> dict[str, float]:
    """Means over the seeds of scores that do without the many-to-one mapping, for `clusters` (seeds, n).

    One-to-one F1 lets each label name one cluster at most. V-measure and adjusted mutual information compare
    the clusters with the innermost labels, on the brackets that are gold phrases.
    """
    from scipy.optimize import linear_sum_assignment
    from sklearn.metrics import adjusted_mutual_info_score, v_measure_score

    phrase = brackets.innermost != NO_LABEL
    gold = brackets.innermost[phrase]
    rows = []
    for cluster in clusters:
        votes = brackets.votes(cluster, k)
        one_to_one = brackets.f1(votes[linear_sum_assignment(votes, maximize=True)])
        found = cluster[phrase]
        rows.append(
            (one_to_one, 100 * v_measure_score(gold, found), 100 * adjusted_mutual_info_score(gold, found))
        )
    return dict(zip(("one_to_one_f1", "v_measure", "ami"), np.mean(rows, axis=0).tolist(), strict=True))
