"""Training DIORA: its gradient steps, its dev score and its run's folder."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from baselines.encoder import Sentences, Span, Spans
from baselines.errors import UserError
from baselines.runtime.files import digest
from baselines.runtime.settings import Runtime
from baselines.training import Learner, Processes, Trainer, TrainingFolder
from baselines.word_vectors import WordVectors, load_word_vectors
from diora_model.checkpoint import Checkpoint, WordVectorSource, read_checkpoint
from diora_model.formats import STATE_PREFIX
from diora_model.inference import EmbeddedText, check_sentences
from diora_model.model import Diora
from diora_model.training.batches import Guide, SpanPrior, TrainingText, fitting_sentences, split_loss
from diora_model.training.recipes import Recipe


@dataclass(frozen=True)
class Dev:
    """Sentences whose trees choose the best checkpoint.

    Attributes:
        score: from each sentence's predicted brackets to a number; higher is better.
        description: a few words for the checkpoint's record.
    """

    sentences: Sentences
    score: Callable[[list[list[Span]]], float]
    description: str


def train(
    sentences: Iterable[Sequence[str]],
    recipe: Recipe,
    out: Path,
    *,
    dev: Dev | None = None,
    text_name: str = "unnamed text",
    runtime: Runtime = Runtime(),  # noqa: B008 (it is frozen)
    guide: Guide | None = None,
) -> Path:
    """Train in the folder `out`, or go on with the run that is there, and give the best checkpoint's path.

    Under `torchrun`, the processes train one model together.

    Args:
        sentences: lists of words. They are read only once the word vectors have been found.
        text_name: what they are, for the checkpoint's record.
        guide: trees to learn too, for every sentence or piece that is trained on.
    """
    folder = RunFolder(out)
    with folder.opened(runtime.device) as processes:
        check_sentences(dev.sentences if dev else [])
        vectors = load_word_vectors(recipe.word_vectors, replace(runtime, device=str(processes.device)))
        text = TrainingText(fitting_sentences(sentences, recipe))
        settings = recipe.flat() | {
            "batch_size": recipe.batch_size * processes.count,
            "precision": runtime.precision,
            "word_vectors": vectors.fingerprint,
            "text": text_name if folder.version == 1 else text.fingerprint,
            "dev": digest(dev.sentences) if dev else None,
            "guide": guide and guide.fingerprint,
        }
        trained_on = f"{text.size:,} sentences{' and pieces' * recipe.split_long} of {text_name}"
        facts = {
            "format": folder.version,
            "settings": settings,
            "trained_on": f"{trained_on}, {guide.note}" if guide else trained_on,
            "chosen_on": dev.description if dev else "nothing: it is the last step",
        }
        steps_flag = "--student-steps" if guide else "--steps"
        _DioraTrainer(folder, processes, facts, recipe, text, vectors, dev, guide).run(steps_flag)
    return folder.best


class _Loss(nn.Module):
    """DistributedDataParallel follows only what a module's `forward` does."""

    def __init__(self, model: Diora, tree_weight: float) -> None:
        super().__init__()
        self.model, self.tree_weight = model, tree_weight

    def forward(
        self, words: Tensor, negatives: Tensor, prior: Tensor | None = None, trees: Spans | None = None
    ) -> Tensor:
        if trees is None:
            return self.model.loss(words, negatives, prior)
        chart = self.model(words, prior=prior)
        tree_loss = split_loss(self.model, chart, trees)
        return self.model.chart_loss(chart, words, negatives) + self.tree_weight * tree_loss


class DioraLearner(Learner):
    """Learns from the arguments of `Diora.loss`, followed by any trees.

    Attributes:
        average: the moving average of the weights, which is what checkpoints hold.
    """

    def __init__(self, model: Diora, recipe: Recipe, processes: Processes, tree_weight: float = 0) -> None:
        weights = dict(model.to(processes.device).named_parameters())
        self.average, self._averaging = deepcopy(model).requires_grad_(False), recipe.averaging
        adam = torch.optim.Adam(weights.values(), recipe.learning_rate, fused=True)
        super().__init__(_Loss(model, tree_weight), weights, adam, recipe.clip, processes)

    def step(self, *batch: Any) -> Tensor:
        loss = super().step(*batch)
        for mean, weight in zip(self.average.parameters(), self.weights.values(), strict=True):
            mean.lerp_(weight.detach(), 1 - self._averaging)
        return loss


@dataclass
class _DioraTrainer(Trainer):
    folder: RunFolder
    recipe: Recipe
    text: TrainingText
    vectors: WordVectors
    dev: Dev | None
    guide: Guide | None

    def start(self, saved: Mapping[str, Tensor], done: int) -> None:
        recipe, processes, guide, vocabulary = self.recipe, self.processes, self.guide, self.text.vocabulary
        is_half = self.facts["settings"]["precision"] == "bfloat16"
        self.table = self.vectors(vocabulary).to(torch.bfloat16 if is_half else torch.float32)
        model = Diora(self.vectors.dim, recipe.architecture, recipe.seed)
        if recipe.architecture.word_norm:
            model.centre.copy_(self.vectors.centre(vocabulary))
        if guide and guide.start:
            model.load_state_dict(Diora.load(guide.start).state_dict())
        self.learner = DioraLearner(model, recipe, processes, guide.weight if guide else 0)
        if saved:
            self.learner.average.load_state_dict({name: saved[name] for name in model.state_dict()})
            self.learner.restore({name.removeprefix(STATE_PREFIX): saved[name] for name in saved})
        self.corpus = (
            EmbeddedText(self.dev.sentences, self.vectors) if self.dev and processes.rank == 0 else None
        )
        batch_size = recipe.batch_size * processes.count
        self.batches = self.text.batches(batch_size, recipe.negatives, recipe.seed, done)
        self.prior = SpanPrior(vocabulary, recipe, processes.device)

    def step(self, step: int) -> Tensor:
        words, negatives = next(self.batches)
        words, guide = words[self.processes.rank :: self.processes.count], self.guide
        vectors = [self.table[torch.as_tensor(rows, device=self.table.device)] for rows in (words, negatives)]
        trees = guide and [guide.trees[tuple(self.text.vocabulary[n] for n in row)] for row in words]
        return self.learner.step(*vectors, self.prior(words, step), trees)

    def score(self) -> float | None:
        if not (self.dev and self.corpus):
            return None
        return self.dev.score(self.corpus.trees(self.learner.average, self.recipe.decoding))

    def save(self, facts: Mapping[str, Any], is_best: bool) -> None:
        source = WordVectorSource.of(self.vectors)
        checkpoint = Checkpoint(self.learner.average, source, self.recipe.decoding, facts)
        if is_best:
            checkpoint.write(self.folder.best)
        replace(checkpoint, state=self.learner.state()).write(self.folder.last)


class RunFolder(TrainingFolder):
    """A DIORA run's folder, in which `best` is the checkpoint with the highest dev F1."""

    # Format 1 has no number in its checkpoints. Its text is known by name: its hash is of an older reading.
    format_version = 2
    score_column, score_name, higher_is_better = "dev_f1", "dev F1", True

    def __init__(self, path: Path) -> None:
        self.best = path / "best.safetensors"
        super().__init__(path, [self.best])

    def read_facts(self, path: Path) -> Mapping[str, Any]:
        try:
            facts = read_checkpoint(path).training
        except UserError:
            return {}
        if not {"settings", "history"} <= facts.keys():
            return {}
        # A setting that is newer than the run had its default then.
        facts = {"format": 1, **facts, "settings": Recipe().flat() | {"guide": None} | facts["settings"]}
        if facts["format"] == 1:
            facts["settings"]["text"] = facts["trained_on"].partition(" of ")[2]
        return facts
