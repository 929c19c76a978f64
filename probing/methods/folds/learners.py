"""Linear classifiers that learn all they know, the scaling included, from the training rows of one fit."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from torch import Tensor

from baselines.runtime.matmul import linear, matmul
from probing.methods.folds.dual import Kernel, held_out_logits
from probing.methods.folds.nested import Learner
from probing.vectors.matrix import Matrix

# Values of scikit-learn's C. TF-IDF vectors have length one, and so need larger ones.
STRENGTHS = (0.001, 0.01, 0.1, 1.0)
NGRAM_STRENGTHS = (1.0, 10.0, 100.0)
# With more examples, multiplying by the vectors twice is cheaper than by their Gram matrix once.
GRAM_EXAMPLES = 3000


def probes(blocks: Sequence[Matrix], members: Sequence[Sequence[int]], gold: np.ndarray) -> Learner:
    """Its candidates are each member of a group at each of `STRENGTHS`."""

    def learn(train: np.ndarray, held: np.ndarray) -> Tensor:
        device, size = blocks[0].device, len(train)
        order = torch.from_numpy(np.concatenate([train, held])).to(device)
        parts = (_standardised(block.read(0, block.rows).index_select(0, order), size) for block in blocks)
        use_gram = len(gold) <= GRAM_EXAMPLES
        kept = [linear(part, part[:size]) if use_gram else part for part in parts]
        labels, logits = torch.from_numpy(gold[train]).to(device), []
        for own in members:
            kernels = (_from_grams if use_gram else _from_vectors)([kept[number] for number in own], size)
            logits.append(held_out_logits(*kernels, labels, gold.max() + 1, STRENGTHS))
        return torch.cat(logits)

    return learn


def character_ngrams(phrases: Sequence[str], gold: np.ndarray) -> Learner:
    """TF-IDF of the 1- to 5-grams within each word. Its candidates are `NGRAM_STRENGTHS`."""

    def learn(train: np.ndarray, held: np.ndarray) -> Tensor:
        tf_idf = TfidfVectorizer(
            analyzer="char_wb", ngram_range=(1, 5), lowercase=False, sublinear_tf=True, dtype=np.float32
        )
        known = tf_idf.fit_transform([phrases[row] for row in train])
        new = tf_idf.transform([phrases[row] for row in held])

        def kernel(rows: object) -> Kernel:
            return lambda values: torch.from_numpy((rows @ (known.T @ values.numpy().T)).T.copy())

        labels = torch.from_numpy(gold[train])
        return held_out_logits(kernel(known), kernel(new), labels, gold.max() + 1, NGRAM_STRENGTHS)

    return learn


def _standardised(vectors: Tensor, size: int) -> Tensor:
    """In place, by the first `size` rows. A column that is constant there becomes zero."""
    # Taking one row away first makes such a column exactly zero, whatever the rounding of its mean.
    vectors.sub_(vectors[0].clone())
    vectors.sub_(vectors[:size].mean(0))
    deviation = vectors[:size].square().mean(0).sqrt_()
    return vectors.mul_(deviation.reciprocal().masked_fill_(deviation < 1e-5, 0))


def _from_grams(grams: Sequence[Tensor], size: int) -> tuple[Kernel, Kernel]:
    gram = sum(grams[1:], grams[0])
    return partial(linear, weight=gram[:size]), partial(linear, weight=gram[size:])


def _from_vectors(parts: Sequence[Tensor], size: int) -> tuple[Kernel, Kernel]:
    def kernel(rows: slice) -> Kernel:
        return lambda values: torch.stack([linear(matmul(values, x[:size]), x[rows]) for x in parts]).sum(0)

    return kernel(slice(size)), kernel(slice(size, None))
