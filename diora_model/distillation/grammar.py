"""A probabilistic context-free grammar that is learned from raw text, as a teacher unlike DIORA.

Given a rule's parent, its two children are independent (the simple PCFG of Liu et al., 2023), so the inside
algorithm takes one matrix product for each span and none for each split.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from baselines.encoder import Sentences
from baselines.errors import UserError
from baselines.runtime.progress import progress
from baselines.word_vectors import WordVectors
from diora_model.decoding import cuts_segment, is_punctuation
from diora_model.distillation.votes import Votes, equal_lengths, punctuation_prior
from diora_model.layout import cell_spans, level_cells
from diora_model.training.batches import TrainingText
from diora_model.training.recipes import MIN_WORDS

_WIDTH, _BATCH_SIZE, _LEARNING_RATE = 128, 16, 0.004
# In the log weight of a tree: a span that all teachers vote for, and one that goes against punctuation.
_GUIDANCE, _MARK_PENALTY = 3.0, 3.0
# A word class is normalised over this many frequent words, as many sampled ones, and those of the batch.
_NORMALISING_WORDS = 600
# The inside algorithm works with plain probabilities, which longer sentences take out of float32's range.
_FLOAT32_WORDS = 22


class _Residual(nn.Sequential):
    def __init__(self) -> None:
        super().__init__(nn.Linear(_WIDTH, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, _WIDTH), nn.ReLU())

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class Grammar(nn.Module):
    """Rule probabilities from an embedding of each phrase symbol and word class."""

    def __init__(self, symbols: int, embedding_size: int) -> None:
        super().__init__()
        self.symbols = symbols
        self.embeddings = nn.Parameter(torch.randn(symbols + symbols // 2, _WIDTH) / 2)
        self.root = nn.Parameter(torch.zeros(symbols))
        self.parent, self.left, self.right = _Residual(), _Residual(), _Residual()
        self.word_class = nn.Sequential(_Residual(), nn.Linear(_WIDTH, embedding_size))

    def rules(self) -> list[Tensor]:
        """The probability of each left child, and of each right child: (symbols, symbols + classes)."""
        parents = self.parent(self.embeddings[: self.symbols]) / math.sqrt(_WIDTH)
        return [(parents @ side(self.embeddings).T).softmax(-1) for side in (self.left, self.right)]

    def emissions(self, words: Tensor, vocabulary: Tensor, log_shares: Tensor) -> Tensor:
        """log p(word | class) - log p(word), (..., classes), for unit word vectors (..., embedding size).

        `vocabulary` (types, embedding size) and its `log_shares` (types,) of the text give the normaliser.
        """
        keys = self.word_class(self.embeddings[self.symbols :]).T
        return words @ keys - (vocabulary @ keys + log_shares[:, None]).logsumexp(0)

    def forward(self, emissions: Tensor, prior: Tensor) -> Tensor:
        """The log of the summed weight of all trees, (batch,), in the type of `emissions`.

        Args:
            emissions: (words, batch, classes), for two words or more.
            prior: (cells, batch), what each span adds to a tree's log weight. The result's gradient by it
                is the probability that the span is a phrase.
        """
        length, phrases, weights = len(emissions), self.symbols, prior.exp()
        rules = torch.cat(self.rules()).to(emissions.dtype).T
        scale = emissions.detach().logsumexp(-1, keepdim=True) - math.log(emissions.shape[-1]) - 1
        # For each level and parent, the weight of a span as that parent's left child, and as its right.
        halves = [((emissions - scale).exp() @ rules[phrases:]).chunk(2, -1)]
        for level in range(1, length):
            splits = [
                halves[k][0][: length - level] * halves[level - 1 - k][1][k + 1 :] for k in range(level)
            ]
            cells = sum(splits[1:], splits[0]) * weights[level_cells(length, level), :, None]
            halves.append((cells @ rules[:phrases]).chunk(2, -1))
        total = cells[0] @ self.root.softmax(0).to(cells.dtype)
        return total.clamp(min=torch.finfo(total.dtype).tiny).log() + scale.sum((0, 2))


class GrammarTeacher:
    """Trains a `Grammar` by the likelihood of a text, on the CPU.

    From a random start a grammar needs many passes and often ends in poor trees. So for the first quarter of
    its steps, trees are weighted by other teachers' votes. Over the second quarter that fades to nothing.

    Args:
        guide: the share of the teachers that vote for each span of `sentences`.
    """

    def __init__(
        self, sentences: Sentences, guide: Votes, vectors: WordVectors, symbols: int, seed: int
    ) -> None:
        bodies = [tuple(word.lower() for word in _body(words)) for words in sentences]
        self._guide = dict(zip(bodies, guide, strict=True))
        self._text = TrainingText(words for words in bodies if len(words) >= MIN_WORDS)
        if not self._text.groups:
            raise UserError(f"a grammar needs sentences of {MIN_WORDS} words or more before their last marks")
        self._vectors, self._centre = vectors, vectors.centre(self._text.vocabulary)
        self._table = self._embed(self._text.vocabulary)
        self._shares = torch.from_numpy(self._text.counts / self._text.counts.sum()).float()
        self._seed, self._random = seed, torch.Generator().manual_seed(seed)
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            self.grammar = Grammar(symbols, vectors.dim)

    def train(self, steps: int) -> None:
        """Take that many steps of Adam. The learning rate falls to nearly nothing over the last third."""
        weights = list(self.grammar.parameters())
        optimiser = torch.optim.Adam(weights, _LEARNING_RATE, betas=(0.75, 0.999), fused=True)
        frequent = self._shares.argsort(descending=True, stable=True)[:_NORMALISING_WORDS]
        batches = self._text.batches(_BATCH_SIZE, 1, self._seed)
        for step, (words, _) in zip(progress(range(steps), label="grammar"), batches, strict=False):
            rows, left = torch.from_numpy(words.T), 1 - step / steps
            dtype = torch.float32 if len(rows) <= _FLOAT32_WORDS else torch.float64
            normaliser = self._sample(torch.cat([frequent, rows.flatten()]).unique())
            emissions = self.grammar.emissions(self._table[rows], *normaliser).to(dtype)
            prior = self._prior(words, _GUIDANCE * min(1, max(0, 4 * left - 2))).to(dtype)
            optimiser.zero_grad()
            (-self.grammar(emissions, prior).mean()).backward()
            optimiser.param_groups[0]["lr"] = _LEARNING_RATE * min(1, 3 * left + 0.02)
            if nn.utils.clip_grad_norm_(weights, 12).isfinite():
                optimiser.step()
        self.grammar.requires_grad_(False)

    def votes(self, sentences: Sentences) -> Votes:
        """The probability that each span is a phrase."""
        bodies = [[word.lower() for word in _body(words)] for words in sentences]
        row_of = {word: row for row, word in enumerate(dict.fromkeys(w for words in bodies for w in words))}
        table = self.grammar.emissions(self._embed(list(row_of)), self._table, self._shares.log())
        votes = [np.zeros((len(words) + 1,) * 2, np.float32) for words in sentences]
        for length, batch in equal_lengths(bodies):
            if length < 2:
                continue
            starts, ends = cell_spans(length)
            dtype = torch.float32 if length <= _FLOAT32_WORDS else torch.float64
            prior = punctuation_prior([bodies[number] for number in batch]).to(dtype).requires_grad_()
            rows = torch.tensor([[row_of[word] for word in bodies[number]] for number in batch]).T
            (shares,) = torch.autograd.grad(self.grammar(table[rows].to(dtype), prior).sum(), prior)
            for number, column in zip(batch, shares.nan_to_num(0, 0, 0).T.numpy(), strict=True):
                votes[number][starts, ends] = column
        return votes

    def _embed(self, words: Sequence[str]) -> Tensor:
        return nn.functional.normalize(self._vectors(words) - self._centre, dim=-1).cpu()

    def _sample(self, exact: Tensor) -> tuple[Tensor, Tensor]:
        """The `exact` word types with their log shares, and a sample that stands for all others."""
        rest, rows, shares = self._shares.index_fill(0, exact, 0), exact, self._shares[exact]
        if rest.any():
            rows = torch.cat(
                [rows, torch.multinomial(rest, _NORMALISING_WORDS, True, generator=self._random)]
            )
            shares = torch.cat([shares, (rest.sum() / _NORMALISING_WORDS).expand(_NORMALISING_WORDS)])
        return self._table[rows], shares.log()

    def _prior(self, words: np.ndarray, guidance: float) -> Tensor:
        sentences = [tuple(self._text.vocabulary[row] for row in rows) for rows in words]
        is_mark = np.array([list(map(is_punctuation, sentence)) for sentence in sentences]).T
        starts, ends = cell_spans(len(is_mark))
        # All trees have as many spans, so the offset only keeps the weights near 1.
        votes = np.stack([self._guide[sentence][starts, ends] for sentence in sentences], 1) - 0.7
        against = is_mark[ends - 1] | cuts_segment(is_mark, starts, ends)
        return torch.from_numpy(guidance * votes - _MARK_PENALTY * against)


def _body(words: Sequence[str]) -> Sequence[str]:
    """A sentence without its final marks, which attach to the root in any case."""
    end = len(words)
    while end and is_punctuation(words[end - 1]):
        end -= 1
    return words[:end]
