"""The paper's evaluation: cluster a split's brackets, name the clusters, and score the labelled trees."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from baselines.encoder import PhraseEncoder
from baselines.errors import Inapplicable
from baselines.runtime.matmul import linear
from baselines.runtime.progress import progress
from probing.bracketing.brackets import unlabelled_f1
from probing.corpora.types import Sentence
from probing.methods.clustering.brackets import NO_LABEL, Brackets, has_tags, sentences_of
from probing.methods.clustering.describe import describe_clusters
from probing.methods.clustering.kernels import GramKernel, Kernel, VectorKernel, gram_matrix
from probing.methods.clustering.kmeans import kmeans, memberships
from probing.methods.clustering.scores import agreement_scores, labelling_outcome
from probing.methods.clustering.trees import gold_trees, induced_trees
from probing.methods.experiment import Context, Outcome
from probing.records.schema import Row
from probing.vectors.blocks import Group
from probing.vectors.held import Held, folded_dim
from probing.vectors.matrix import Matrix, Room
from probing.vectors.spans import SpanSet
from probing.vectors.standardising import Standardiser

SEEDS = 5
# Gram matrices pay while a variant's own (up to 8), their sum and a block's vectors fit in memory together.
_GRAMS_HELD = 10
_MOST_POINTS_FOR_GRAM = 12_000


class ClusterExperiment:
    """Clusters the brackets that `row`'s setting, split and trees describe.

    Args:
        parser: the encoder whose trees are used, if they are induced.
    """

    def __init__(self, context: Context, row: Row, parser: PhraseEncoder | None = None) -> None:
        self._context, self._row, self._parser = context, row, parser
        self._seeds = range(context.seed, context.seed + SEEDS)
        self._fits_on_train = row.split == "test" and row.assign == "kmeans"

    def span_sets(self) -> Sequence[SpanSet]:
        return self._gold_spans

    def block_bytes(self, block: PhraseEncoder) -> int:
        if self._uses_grams(self._context.memory):
            return 4 * len(self._gold_spans[0]) ** 2
        return 4 * block.dim * max(map(len, self._gold_spans))

    def operations(self, group: Group) -> float:
        points, pooled = sum(map(len, self._gold_spans)), sum(block.dim for block in group.blocks)
        steps = 1e10 + 1e7 * points  # for each variant, whatever its width
        if self._uses_grams(self._context.memory):
            return (1.5 * points + 1000) * points * pooled + steps * len(group.members)
        return 2e4 * points * sum(group.dims) + steps * len(group.members)

    def bound(self, name: str) -> Outcome:
        brackets = self._brackets
        single = np.zeros(len(brackets.spans), dtype=np.int64)
        hits = brackets.innermost != NO_LABEL
        if name == "majority":
            hits = brackets.hits(single, brackets.name_clusters(single, 1))
        return self._labelled([hits])

    def evaluate(self, group: Group, held: Held) -> Iterator[Outcome]:
        spans, k, memory = self._brackets.spans, self._row.clusters, held.memory
        if self._row.assign == "argmax":
            for (only,) in group.members:
                codes = self._codes(group.blocks[only])
                yield self._outcome(codes[None], np.zeros(len(codes)))
            return
        if len(spans) < k:
            raise Inapplicable(f"{len(spans)} brackets are too few for {k} clusters")
        on_train = self._train_fit_scores(group, memory) if self._fits_on_train else [{}] * len(group.members)
        kernels = progress(self._kernels(group, memory), total=len(group.members), label="k-means")
        for kernel, extra in zip(kernels, on_train, strict=True):
            cluster, distance = kmeans(kernel, k, self._seeds)
            outcome = self._outcome(cluster.cpu().numpy(), distance[0].cpu().numpy())
            outcome.scores.update(extra, inertia=float(distance.cpu().double().sum(1).mean()))
            yield outcome

    def fit_on_train(self, group: Group, memory: int) -> Iterator[tuple[list[Tensor], list[list[str]]]]:
        """For each member: its centroids (seeds * k, width) block by block, and each seed's cluster names."""
        k = self._row.clusters
        matrices = self._centred(group.blocks, self._train_brackets, memory)
        for members in group.members:
            own = [matrices[number] for number in members]
            kernel = VectorKernel(own)
            cluster = kmeans(kernel, k, self._seeds).cluster
            sums = memberships(cluster, k)
            sizes = torch.bincount(sums.target, minlength=sums.size)[:, None]
            # An empty cluster's centroid is NaN, and is never the nearest.
            centroids = [total / sizes + m.mean for total, m in zip(kernel.vectors(sums), own, strict=True)]
            yield centroids, [self._train_brackets.name_clusters(run, k) for run in cluster.cpu().numpy()]

    def _train_fit_scores(self, group: Group, memory: int) -> list[dict[str, float]]:
        fits = list(self.fit_on_train(group, memory))
        found: list[list[Tensor]] = [[] for _ in fits]
        for _, chunk in self._brackets.spans.placed_chunks():
            distances = [torch.zeros((), device=self._context.source.device) for _ in fits]
            for number, block in enumerate(group.blocks):
                vectors = self._context.source.encode(block, chunk)
                for member, place in group.users(number):
                    distances[member] = distances[member] + relative_distances(
                        vectors, fits[member][0][place]
                    )
            for parts, distance in zip(found, distances, strict=True):
                parts.append(distance.view(len(chunk), SEEDS, -1).argmin(2))
        scores = []
        for parts, (_, names) in zip(found, fits, strict=True):
            runs = zip(torch.cat(parts).T.cpu().numpy(), names, strict=True)
            f1 = [self._brackets.f1(self._brackets.hits(cluster, own)) for cluster, own in runs]
            scores.append({"train_fit_f1": float(np.mean(f1))})
        return scores

    def _kernels(self, group: Group, memory: int) -> Iterator[Kernel]:
        if not self._uses_grams(memory):
            matrices = self._centred(group.blocks, self._brackets, memory, fold=True)
            yield from (VectorKernel([matrices[n] for n in members]) for members in group.members)
            return
        grams = []
        for block in progress(group.blocks, label="Gram matrices"):
            (matrix,) = self._centred([block], self._brackets, memory, fold=True)
            grams.append(gram_matrix(matrix.read(0, matrix.rows)))
        total = torch.empty_like(grams[0])
        for first, *rest in group.members:
            for count, number in enumerate(rest):
                torch.add(total if count else grams[first], grams[number], out=total)
            yield GramKernel(total if rest else grams[first])

    def _uses_grams(self, memory: int) -> bool:
        points = len(self._gold_spans[0])
        small = points <= _MOST_POINTS_FOR_GRAM and _GRAMS_HELD * 4 * points**2 <= memory
        return small and not self._fits_on_train

    def _centred(
        self, blocks: Sequence[PhraseEncoder], brackets: Brackets, memory: int, fold: bool = False
    ) -> list[Matrix]:
        """Folding keeps all distances, but centroids can then not be compared with unfolded vectors."""
        dims = [folded_dim(block, brackets.spans) for block in blocks] if fold else []
        matrices = Room(self._context.source, memory).gather(blocks, brackets.spans, dims=dims)
        for matrix in matrices:
            matrix.change(
                Standardiser(matrix.mean, torch.ones_like(matrix.mean), matrix.width - matrix.dim).apply
            )
        return matrices

    def _codes(self, encoder: Any) -> np.ndarray:
        chunks = self._brackets.spans.placed_chunks()
        return torch.cat([encoder.codes(chunk.sentences, chunk.spans) for _, chunk in chunks]).cpu().numpy()

    def _outcome(self, clusters: np.ndarray, distance: np.ndarray) -> Outcome:
        brackets, k = self._brackets, self._row.clusters
        names = [brackets.name_clusters(cluster, k) for cluster in clusters]
        hits = [brackets.hits(cluster, own) for cluster, own in zip(clusters, names, strict=True)]
        outcome = self._labelled(hits)
        outcome.scores.update(agreement_scores(brackets, clusters, k))
        outcome.predictions.update(cluster=clusters, names=np.array(names))
        if self._row.split != "dev":
            outcome.details["clusters"] = describe_clusters(brackets, clusters[0], distance, k)
        return outcome

    def _labelled(self, hits: Sequence[np.ndarray]) -> Outcome:
        outcome = labelling_outcome(self._brackets, hits, on_dev=self._row.split == "dev")
        outcome.scores.update(self._tree_scores)
        return outcome

    @cached_property
    def _tree_scores(self) -> dict[str, float]:
        brackets, punctuation = self._brackets, self._context.dataset.punctuation
        scores = {"upper_bound_f1": brackets.f1(brackets.innermost != NO_LABEL)} if self._parser else {}
        if has_tags(brackets.sentences):
            scores["unlabelled_f1"] = unlabelled_f1(brackets.sentences, brackets.spans.spans, punctuation)
        return scores

    @cached_property
    def _gold_spans(self) -> list[SpanSet]:
        splits = [self._row.split, "train"] if self._fits_on_train else [self._row.split]
        texts = [self._sentences(split) for split in splits]
        return [SpanSet.over(text, gold_trees(text, self._row.binarize or "right")) for text in texts]

    @cached_property
    def _brackets(self) -> Brackets:
        return self._bracketed(self._row.split)

    @cached_property
    def _train_brackets(self) -> Brackets:
        return self._bracketed("train")

    def _sentences(self, split: str) -> list[Sentence]:
        return sentences_of(self._context.dataset, self._row.setting, split)

    def _bracketed(self, split: str) -> Brackets:
        sentences = self._sentences(split)
        if not any(sentence.phrases() for sentence in sentences):
            raise Inapplicable(f"the {self._row.setting} setting leaves no phrase to score")
        if self._parser is None:
            return Brackets(sentences, gold_trees(sentences, self._row.binarize))
        return Brackets(sentences, induced_trees(sentences, self._parser, self._context.source))


def relative_distances(vectors: Tensor, centroids: Tensor) -> Tensor:
    """(vectors, centroids): squared distances, less a term that is the same along each row."""
    origin = centroids.nanmean(0)
    shifted = centroids - origin
    distances = linear(vectors - origin, -2 * shifted, shifted.square().sum(1))
    return distances.masked_fill_(distances.isnan(), torch.inf)
