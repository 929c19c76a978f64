"""The clustering evaluation of Drozdov et al. (2019): cluster brackets, name the clusters, and score them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from baselines.encoder import PhraseEncoder, Span
from baselines.errors import EncoderError, Inapplicable
from baselines.runtime.devices import linear
from baselines.runtime.files import read_tensors, write_tensors
from baselines.runtime.progress import progress
from probing.bracketing.binarize import binarize
from probing.bracketing.brackets import unlabelled_f1
from probing.corpora.types import SPLITS, Dataset, Sentence, any_cross, letters
from probing.methods import Context, Experiment, Outcome
from probing.methods.solvers.kmeans import GramKernel, Kernel, VectorKernel, gram_matrix, kmeans, memberships
from probing.records.schema import Cluster, Row
from probing.vectors import Group, SpanSet, by_sentence
from probing.vectors.matrix import Matrix, MemoryBudget, Standardiser, VectorCache, folded_dim
from probing.vectors.source import VectorSource

SEEDS = 5
# Gram matrices pay while those of a variant's 8 blocks, their sum and a block's vectors all fit in memory.
_GRAMS_HELD = 10
_MOST_POINTS_FOR_GRAM = 12_000
MAX10_WORDS = 10
NO_LABEL = -1
EXAMPLES = 4
LONGEST_EXAMPLE = 6


class ClusterExperiment(Experiment):
    """Clusters the brackets that `row`'s setting, split and trees describe."""

    def __init__(self, context: Context, row: Row, parser: PhraseEncoder | None = None) -> None:
        super().__init__(context, row, parser)
        self._seeds = range(context.seed, context.seed + SEEDS)
        self._fits_on_train = row.split == "test" and row.assign == "kmeans"

    def span_sets(self) -> Sequence[SpanSet]:
        return self._gold_spans

    def block_bytes(self, block: PhraseEncoder) -> int:
        if self._uses_grams(self.context.memory):
            return 4 * len(self._gold_spans[0]) ** 2
        return 5 * block.dim * max(map(len, self._gold_spans))  # in float32 and in int8

    def operations(self, group: Group) -> float:
        points, pooled = sum(map(len, self._gold_spans)), sum(block.dim for block in group.blocks)
        steps = 3e9 + 5e6 * points  # for each variant, whatever its width
        if self._uses_grams(self.context.memory):
            return (0.75 * points + 600) * points * pooled + steps * len(group.members)
        return 6e3 * points * sum(group.dims) + steps * len(group.members)

    def bound(self, name: str) -> Outcome:
        brackets = self._brackets
        single = np.zeros(len(brackets.spans), dtype=np.int64)
        hits = brackets.innermost != NO_LABEL
        if name == "majority":
            hits = brackets.hits(single, brackets.name_clusters(single, 1))
        return self._labelled([hits])

    def evaluate(self, group: Group, cache: VectorCache) -> Iterator[Outcome]:
        spans, k, memory = self._brackets.spans, self.row.clusters, cache.memory
        if self.row.assign == "argmax":
            for (only,) in group.members:
                codes = self._codes(group.blocks[only])
                yield self._outcome(codes[None], np.zeros(len(codes)))
            return
        if len(spans) < k:
            raise Inapplicable(f"{len(spans)} brackets are too few for {k} clusters")
        kernels = progress(self._kernels(group, memory), total=len(group.members), label="k-means")
        for kernel, extra in kernels:
            cluster, distance = kmeans(kernel, k, self._seeds)
            outcome = self._outcome(cluster.cpu().numpy(), distance[0].cpu().numpy())
            outcome.scores.update(extra, inertia=float(distance.cpu().double().sum(1).mean()))
            yield outcome

    def fit_on_train(self, group: Group, memory: int) -> Iterator[tuple[list[Tensor], list[list[str]]]]:
        """For each member: its centroids (seeds * k, width) block by block, and each seed's cluster names.

        A block that ends in differences is folded, as `Standardiser` explains.
        """
        k = self.row.clusters
        matrices = self._centred(group.blocks, self._train_brackets, memory)
        for members in group.members:
            blocks = [matrices[number] for number in members]
            kernel = VectorKernel(blocks)
            cluster = kmeans(kernel, k, self._seeds).cluster
            sums = memberships(cluster, k)
            sizes = torch.bincount(sums.target, minlength=sums.size)[:, None]
            # An empty cluster's centroid is NaN, and is never the nearest.
            centroids = [
                total / sizes - _origin(m) for total, m in zip(kernel.vectors(sums), blocks, strict=True)
            ]
            yield centroids, [self._train_brackets.name_clusters(run, k) for run in cluster.cpu().numpy()]

    def _train_fit_f1(self, blocks: list[Matrix], centroids: list[Tensor], names: list[list[str]]) -> float:
        """The mean F1 over the seeds, if each bracket gets the name of the nearest centroid from train."""
        distances = torch.zeros(blocks[0].rows, len(centroids[0]), device=blocks[0].device)
        for matrix, part in zip(blocks, centroids, strict=True):
            for start, page in matrix.pages():
                distances[start : start + len(page)] += relative_distances(page, part + _origin(matrix))
        runs = zip(distances.unflatten(1, (SEEDS, -1)).argmin(2).T.cpu().numpy(), names, strict=True)
        return float(np.mean([self._brackets.f1(self._brackets.hits(*run)) for run in runs]))

    def _kernels(self, group: Group, memory: int) -> Iterator[tuple[Kernel, dict[str, float]]]:
        """Each member's kernel, and the scores that need its vectors."""
        if not self._uses_grams(memory):
            fits = list(self.fit_on_train(group, memory)) if self._fits_on_train else []
            matrices = self._centred(group.blocks, self._brackets, memory)
            for member, numbers in enumerate(group.members):
                blocks = [matrices[number] for number in numbers]
                scores = {"train_fit_f1": self._train_fit_f1(blocks, *fits[member])} if fits else {}
                yield VectorKernel(blocks), scores
            return
        grams = []
        for block in progress(group.blocks, label="Gram matrices"):
            (matrix,) = self._centred([block], self._brackets, memory)
            grams.append(gram_matrix(matrix.read(0, matrix.rows)))
        total = torch.empty_like(grams[0])
        for first, *rest in group.members:
            for count, number in enumerate(rest):
                torch.add(total if count else grams[first], grams[number], out=total)
            yield GramKernel(total if rest else grams[first]), {}

    def _uses_grams(self, memory: int) -> bool:
        points = len(self._gold_spans[0])
        small = points <= _MOST_POINTS_FOR_GRAM and _GRAMS_HELD * 4 * points**2 <= memory
        return small and not self._fits_on_train

    def _centred(self, blocks: Sequence[PhraseEncoder], brackets: Brackets, memory: int) -> list[Matrix]:
        """The brackets' vectors, centred and folded, which keeps all distances."""
        dims = [folded_dim(block, brackets.spans) for block in blocks]
        matrices = MemoryBudget(self.context.source, memory).gather(blocks, brackets.spans, dims=dims)
        for matrix in matrices:
            matrix.change(_centring(matrix).apply)
        return matrices

    def _codes(self, encoder: Any) -> np.ndarray:
        chunks = self._brackets.spans.placed_chunks()
        return torch.cat([encoder.codes(chunk.sentences, chunk.spans) for _, chunk in chunks]).cpu().numpy()

    def _outcome(self, clusters: np.ndarray, distance: np.ndarray) -> Outcome:
        brackets, k = self._brackets, self.row.clusters
        names = [brackets.name_clusters(cluster, k) for cluster in clusters]
        hits = [brackets.hits(cluster, named) for cluster, named in zip(clusters, names, strict=True)]
        outcome = self._labelled(hits)
        outcome.scores.update(agreement_scores(brackets, clusters, k))
        outcome.predictions.update(cluster=clusters, names=np.array(names))
        if self.row.split != "dev":
            outcome.details["clusters"] = describe_clusters(brackets, clusters[0], distance, k)
        return outcome

    def _labelled(self, hits: Sequence[np.ndarray]) -> Outcome:
        """Labelled F1 over the corpus and over sentences, from each seed's hits (brackets,)."""
        brackets = self._brackets
        correct = np.stack([brackets.spans.per_sentence(run) for run in hits])
        total = brackets.predicted + brackets.gold
        f1 = [brackets.f1(run) for run in hits]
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
            {name: float(score) for name, score in scores.items()} | self._tree_scores,
            main="f1_mean",
            dev="f1_mean" if self.row.split == "dev" else None,
            counts=np.stack([correct.sum(0), len(hits) * total], 1),
            predictions={"spans": brackets.spans.index},
            seed_scores=f1,
        )

    @cached_property
    def _tree_scores(self) -> dict[str, float]:
        brackets, punctuation = self._brackets, self.context.dataset.punctuation
        scores = {"upper_bound_f1": brackets.f1(brackets.innermost != NO_LABEL)} if self.parser else {}
        if has_tags(brackets.sentences):
            scores["unlabelled_f1"] = unlabelled_f1(brackets.sentences, brackets.spans.spans, punctuation)
        return scores

    @cached_property
    def _gold_spans(self) -> list[SpanSet]:
        splits = [self.row.split, "train"] if self._fits_on_train else [self.row.split]
        texts = [self._sentences(split) for split in splits]
        return [SpanSet.over(text, gold_trees(text, self.row.binarize or "right")) for text in texts]

    @cached_property
    def _brackets(self) -> Brackets:
        return self._bracketed(self.row.split)

    @cached_property
    def _train_brackets(self) -> Brackets:
        return self._bracketed("train")

    def _sentences(self, split: str) -> list[Sentence]:
        return sentences_of(self.context.dataset, self.row.setting, split)

    def _bracketed(self, split: str) -> Brackets:
        sentences = self._sentences(split)
        if not any(sentence.phrases() for sentence in sentences):
            raise Inapplicable(f"the {self.row.setting} setting leaves no phrase to score")
        if self.parser is None:
            return Brackets(sentences, gold_trees(sentences, self.row.binarize))
        return Brackets(sentences, induced_trees(sentences, self.parser, self.context.source))


def _centring(matrix: Matrix) -> Standardiser:
    return Standardiser(matrix.mean, torch.ones_like(matrix.mean), matrix.width - matrix.dim)


def _origin(matrix: Matrix) -> Tensor:
    """(1, dim): where centring and folding have moved the zero vector."""
    _centring(matrix).apply(origin := torch.zeros(1, matrix.dim, device=matrix.device))
    return origin


def relative_distances(vectors: Tensor, centroids: Tensor) -> Tensor:
    """(vectors, centroids): squared distances, less a term that is the same along each row."""
    origin = centroids.nanmean(0)
    shifted = centroids - origin
    distances = linear(vectors - origin, -2 * shifted, shifted.square().sum(1))
    return distances.masked_fill_(distances.isnan(), torch.inf)


def sentences_of(dataset: Dataset, setting: str, split: str) -> list[Sentence]:
    """The sentences of a split, or of `all`. `max10` drops punctuation and keeps those of 1 to 10 words."""
    sentences = [s for name in (SPLITS if split == "all" else [split]) for s in getattr(dataset, name)]
    if setting == "full":
        return sentences
    if not has_tags(sentences):
        raise Inapplicable("max10 finds punctuation by its tags, and this corpus has no tags")
    stripped = (sentence.without_tags(dataset.punctuation) for sentence in sentences)
    return [sentence for sentence in stripped if 1 <= len(sentence.words) <= MAX10_WORDS]


def has_tags(sentences: Sequence[Sentence]) -> bool:
    """Whether punctuation can be told from words."""
    return any(any(sentence.tags) for sentence in sentences)


class Brackets:
    """The binary trees of some sentences, beside their unbinarized gold phrases.

    Attributes:
        spans: the brackets, n-1 for a sentence of n words.
        labels: the gold labels, sorted.
        right: (brackets, labels), true for every label of a bracket's unary chain.
        innermost: (brackets,), the last of those labels; `NO_LABEL` for a bracket that is no gold phrase.
        predicted, gold: (sentences,), the counts of brackets and of labelled gold phrases.
    """

    def __init__(self, sentences: Sequence[Sentence], trees: Sequence[Sequence[Span]]) -> None:
        self.sentences = sentences
        self.spans = SpanSet.over(sentences, [sorted(tree) for tree in trees])
        phrases = [sentence.phrases() for sentence in sentences]
        self.labels = sorted({label for labelled in phrases for *_, label in labelled})
        self.predicted = np.array([len(tree) for tree in trees], dtype=np.int64)
        self.gold = np.array([len(labelled) for labelled in phrases], dtype=np.int64)

        place = {label: number for number, label in enumerate(self.labels)}
        chains = defaultdict(list)
        for number, sentence in enumerate(sentences):
            for start, end, label in sentence.spans:
                if end - start > 1:
                    chains[number, start, end].append(place[label])
        self.right = np.zeros((len(self.spans), len(self.labels)), dtype=bool)
        self.innermost = np.full(len(self.spans), NO_LABEL)
        for bracket, (number, start, end) in enumerate(self.spans.index.tolist()):
            if chain := chains.get((number, start, end)):
                self.right[bracket, chain] = True
                self.innermost[bracket] = chain[-1]
        self._right_places = self.right.nonzero()

    def votes(self, cluster: np.ndarray, k: int) -> np.ndarray:
        """(k, labels): how many brackets of each cluster have each gold label."""
        bracket, label = self._right_places
        width = len(self.labels)
        return np.bincount(cluster[bracket] * width + label, minlength=k * width).reshape(k, width)

    def name_clusters(self, cluster: np.ndarray, k: int) -> list[str]:
        """Each cluster's most common gold label, ties going by alphabet; "" if it holds no gold phrase."""
        return [self.labels[votes.argmax()] if votes.any() else "" for votes in self.votes(cluster, k)]

    def hits(self, cluster: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """(brackets,): whether the name of a bracket's cluster is one of its gold labels."""
        place = {label: number for number, label in enumerate(self.labels)}
        guess = np.array([place.get(name, NO_LABEL) for name in names])[cluster]
        return self.right[np.arange(len(guess)), guess] & (guess != NO_LABEL)

    def f1(self, hits: np.ndarray) -> float:
        """Labelled F1 over the corpus, in percent."""
        return float(200 * hits.sum() / (self.predicted.sum() + self.gold.sum()))


def gold_trees(sentences: Sequence[Sentence], direction: Any) -> list[list[Span]]:
    """The gold trees, binarized to the `right` or `left`."""
    return [sorted(binarize(sentence, direction)) for sentence in sentences]


def induced_trees(sentences: Sequence[Sentence], parser: Any, source: VectorSource) -> list[list[Span]]:
    """`parser.trees` of each sentence, kept in the cache."""
    trees: list[list[Span]] = []
    for chunk in SpanSet.over(sentences, [[] for _ in sentences]).chunks:
        path = source.path(parser, chunk, "trees")
        if (kept := read_tensors(path, ["brackets"])) is None:
            parsed = [sorted((i, j) for i, j in tree) for tree in parser.trees(chunk.sentences)]
            lengths = [len(words) for words in chunk.sentences]
            if len(parsed) != len(lengths) or not all(map(_is_binary_tree, parsed, lengths)):
                raise EncoderError("trees() must give, for n words, the n-1 brackets of a binary tree")
            kept = {"brackets": torch.from_numpy(SpanSet(chunk.sentences, parsed).index)}
            write_tensors(path, kept)
        trees += by_sentence(kept["brackets"].tolist(), len(chunk.sentences))
    return trees


def _is_binary_tree(tree: Sequence[Span], words: int) -> bool:
    """n-1 distinct spans of two or more words, none crossing another, can only be a binary tree."""
    inside = all(start >= 0 and start + 2 <= end <= words for start, end in tree)
    return inside and not any_cross(tree) and len(tree) == len(set(tree)) == words - 1


def agreement_scores(brackets: Brackets, clusters: np.ndarray, k: int) -> dict[str, float]:
    """Means over the seeds of scores that do without the many-to-one mapping, for `clusters` (seeds, n).

    One-to-one F1 lets each label name one cluster at most. V-measure and adjusted mutual information compare
    the clusters with the innermost labels, on the brackets that are gold phrases.
    """
    from scipy.optimize import linear_sum_assignment

    phrase, labels = brackets.innermost != NO_LABEL, len(brackets.labels)
    rows = []
    for cluster in clusters:
        votes = brackets.votes(cluster, k)
        one_to_one = brackets.f1(votes[linear_sum_assignment(votes, maximize=True)])
        table = np.bincount(cluster[phrase] * labels + brackets.innermost[phrase], minlength=k * labels)
        rows.append((one_to_one, *information_scores(table.reshape(k, labels))))
    return dict(zip(("one_to_one_f1", "v_measure", "ami"), np.mean(rows, axis=0).tolist(), strict=True))


def information_scores(table: np.ndarray) -> tuple[float, float]:
    """V-measure and adjusted mutual information in percent, from the counts of each cluster and label.

    These are scikit-learn's scores. Its functions spend most of their time on checking the labels.
    """
    from scipy.special import entr
    from sklearn.metrics.cluster import expected_mutual_information

    table, count = table[table.any(1)][:, table.any(0)], int(table.sum())
    if table.shape in ((1, 1), (count, count)):  # Nothing is split, or everything is.
        return 100.0, 100.0
    mean_entropy = (entr(table.sum(0) / count).sum() + entr(table.sum(1) / count).sum()) / 2
    mutual = max(0.0, 2 * mean_entropy - entr(table / count).sum())
    expected = expected_mutual_information(table, count)
    return 100 * mutual / mean_entropy, 100 * (mutual - expected) / (mean_entropy - expected)


def describe_clusters(brackets: Brackets, cluster: np.ndarray, distance: np.ndarray, k: int) -> list[Cluster]:
    """Each cluster that has members, largest first. Examples are those nearest its centroid.

    Reports get published and treebanks are licensed, so an example has at most `LONGEST_EXAMPLE` words and at
    most half of its sentence's, and never spells out any sentence of the corpus.
    """
    whole = {letters(sentence.words) for sentence in brackets.sentences}
    described = []
    for number, name in enumerate(brackets.name_clusters(cluster, k)):
        members = np.flatnonzero(cluster == number)
        if not len(members):
            continue
        members = members[np.argsort(distance[members].round(4), kind="stable")]
        named = members[brackets.right[members, brackets.labels.index(name)]] if name else members
        examples: dict[str, None] = {}
        verbs: Counter[str] = Counter()
        for which, start, end in brackets.spans.index[named].tolist():
            sentence = brackets.sentences[which]
            words = sentence.words[start:end]
            short = len(words) <= min(LONGEST_EXAMPLE, len(sentence.words) // 2)
            if short and len(examples) < EXAMPLES and letters(words) not in whole:
                examples[" ".join(words)] = None
            if name == "VP":
                verbs.update([tag for tag in sentence.tags[start:end] if tag.startswith("V")][:1])
        purity = 100 * len(named) / (brackets.innermost[members] != NO_LABEL).sum() if name else 0.0
        described.append(
            Cluster(
                size=len(members),
                label=name,
                purity=round(float(purity), 2),
                examples=list(examples),
                verb_tags=dict(sorted(verbs.items())),
            )
        )
    return sorted(described, key=lambda found: -found["size"])
