"""The training loop."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from baselines.encoder import Sentences, Span
from baselines.errors import UserError
from baselines.runtime.devices import is_out_of_memory
from baselines.runtime.files import digest
from baselines.runtime.matmul import arithmetic
from baselines.runtime.progress import progress
from baselines.runtime.settings import Runtime
from baselines.word_vectors import load_word_vectors
from diora_model.checkpoint import Checkpoint, VectorSource
from diora_model.inference import Corpus, check_sentences
from diora_model.model import Diora
from diora_model.training.batches import TrainingText, pieces
from diora_model.training.folder import LogRow, RunFolder, best_row
from diora_model.training.guide import Guide
from diora_model.training.learner import Learner
from diora_model.training.prior import SpanPrior
from diora_model.training.processes import Processes, joined
from diora_model.training.recipes import Recipe

log = logging.getLogger(__name__)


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
    version = folder.check()
    with joined(runtime.device) as processes, ExitStack() as stack:
        if processes.rank == 0:
            stack.enter_context(folder.locked())
        run = _Run(sentences, recipe, folder, dev, text_name, runtime, processes, version, guide)
        run.finish()
    return folder.best


class _Run:
    def __init__(
        self,
        sentences: Iterable[Sequence[str]],
        recipe: Recipe,
        folder: RunFolder,
        dev: Dev | None,
        text_name: str,
        runtime: Runtime,
        processes: Processes,
        version: int,
        guide: Guide | None,
    ) -> None:
        self.recipe, self.folder, self.dev, self.processes = recipe, folder, dev, processes
        self.precision, self.guide = runtime.precision, guide
        check_sentences(dev.sentences if dev else [])
        self.vectors = load_word_vectors(recipe.word_vectors, replace(runtime, device=str(processes.device)))
        if recipe.split_long:
            sentences = (piece for words in sentences for piece in pieces(words, recipe.max_words))
        self.text = TrainingText(sentences, recipe.max_words)
        self.facts: dict[str, Any] = {
            "format": version,
            "settings": self._settings(),
            "trained_on": f"{self.text.size:,} sentences{' and pieces' * recipe.split_long} of {text_name}",
            "chosen_on": dev.description if dev else "nothing: it is the last step",
        }
        if guide:
            self.facts["trained_on"] += f", {guide.note}"
        # Only rank 0 reads, since other machines may not see its folder.
        found = folder.resume(self.facts["settings"]) if processes.rank == 0 else (None, [])
        self.saved, self.history = processes.first(found)

    def finish(self) -> None:
        done = self.history[-1].step if self.history else 0
        if done < self.recipe.steps:
            self._say(f"resuming after step {done}" if done else f"training on {self.facts['trained_on']}")
            self._train(done)
        else:
            flag = "--student-steps" if self.guide else "--steps"
            self._say(f"{self.folder.path} has had {done} steps already; raise {flag} to continue")
        if self.processes.rank == 0:
            self.folder.write_log(self.history)
        self._say(f"{self.folder.best} is from {_describe(best_row(self.history))}")

    def _train(self, done: int) -> None:
        recipe, processes, guide = self.recipe, self.processes, self.guide
        table = self.vectors(self.text.vocabulary)
        model = Diora(self.vectors.dim, recipe.architecture, recipe.seed)
        if recipe.architecture.word_norm:
            model.centre.copy_(self.vectors.centre(self.text.vocabulary))
        if guide and guide.start:
            model.load_state_dict(Diora.load(guide.start).state_dict())
        table = table.to(torch.bfloat16 if self.precision == "bfloat16" else torch.float32)
        learner = Learner(model, recipe, processes, guide.weight if guide else 0)
        if self.saved:
            learner.restore(self.saved.model, self.saved.state)
        corpus = Corpus(self.dev.sentences, self.vectors) if self.dev and processes.rank == 0 else None

        batches = self.text.batches(recipe.batch_size * processes.count, recipe.negatives, recipe.seed, done)
        steps: Iterable[int] = range(done + 1, recipe.steps + 1)
        if processes.rank == 0:
            steps = progress(steps, label="training", unit="step", initial=done, total=recipe.steps)
        prior, losses = SpanPrior(self.text.vocabulary, recipe, processes.device), []
        for step, (words, negatives) in zip(steps, batches, strict=False):
            own = words[processes.rank :: processes.count]
            vectors = [table[torch.as_tensor(rows, device=table.device)] for rows in (own, negatives)]
            trees = guide and [guide.trees[tuple(self.text.vocabulary[n] for n in rows)] for rows in own]
            losses.append(self._step(learner, step, *vectors, prior(own, step), trees))
            if step % recipe.eval_every == 0 or step == recipe.steps:
                self._record(learner, step, processes.mean(torch.stack(losses).mean()), corpus)
                losses = []

    def _step(self, learner: Learner, step: int, *batch: Any) -> torch.Tensor:
        try:
            with arithmetic(self.precision):
                return learner.step(*batch)
        except FloatingPointError:
            problem = "the loss or its gradient is not finite. Try a lower --learning-rate"
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            problem = "memory ran out. Try a lower --batch-size or --max-words"
        kept = f". {self.folder.last} is intact, from step {self.history[-1].step}" if self.history else ""
        raise UserError(f"stopped at step {step}: {problem}{kept}")

    def _record(self, learner: Learner, step: int, loss: float, corpus: Corpus | None) -> None:
        decoding = self.recipe.decoding
        score = self.dev.score(corpus.trees(learner.average, decoding)) if self.dev and corpus else None
        self.history.append(LogRow(step, loss, score))
        if self.processes.rank == 0:
            source = VectorSource.of(self.vectors)
            self.folder.save(
                Checkpoint(learner.average, source, decoding, self.facts, learner.state()), self.history
            )
        self._say(_describe(self.history[-1]))

    def _settings(self) -> dict[str, Any]:
        """All that the weights and the choice among them depend on, in one flat table."""
        return self.recipe.flat() | {
            "batch_size": self.recipe.batch_size * self.processes.count,
            "precision": self.precision,
            "word_vectors": self.vectors.fingerprint,
            "text": self.text.fingerprint,
            "dev": digest(self.dev.sentences) if self.dev else None,
            "guide": self.guide and self.guide.fingerprint,
        }

    def _say(self, message: str) -> None:
        if self.processes.rank == 0:
            log.info(message)


def _describe(row: LogRow) -> str:
    return f"step {row.step}: loss {row.loss:.3f}" + (
        "" if row.dev_f1 is None else f", dev F1 {row.dev_f1:.1f}"
    )
