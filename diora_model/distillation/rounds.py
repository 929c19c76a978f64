"""The whole recipe: teachers, votes and students, each kept in a folder so that a stopped run resumes."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from baselines.encoder import Sentences
from baselines.errors import UserError
from baselines.runtime.files import digest, file_digest, read_tensors, write_tensors
from baselines.runtime.settings import Runtime
from baselines.transformer.backbone import WordAttention
from baselines.transformer.hub import Pretrained
from baselines.word_vectors import WordVectors, load_word_vectors
from diora_model.checkpoint import read_checkpoint
from diora_model.distillation.attention import AttentionTeacher
from diora_model.distillation.grammar import GrammarTeacher
from diora_model.distillation.votes import Votes, cut_pmi, cuts_capitals, elect, of_trees, weighted
from diora_model.encoder import DioraEncoder
from diora_model.inference import check_sentences
from diora_model.shipped import CHECKPOINTS, checkpoint_file, shipped_name
from diora_model.training.batches import Guide, fitting_sentences
from diora_model.training.recipes import DistillationPlan, Recipe
from diora_model.training.trainer import Dev, RunFolder, train

_ALGORITHM_VERSION = 1

log = logging.getLogger(__name__)


def distil(
    sentences: Iterable[Sequence[str]],
    recipe: Recipe,
    plan: DistillationPlan,
    out: Path,
    *,
    dev: Dev | None = None,
    text_name: str = "unnamed text",
    runtime: Runtime = Runtime(),  # noqa: B008 (it is frozen)
    votes: Path | None = None,
) -> Path:
    """Train in `out`, or go on with what is there, and give the path of the last student's best checkpoint.

    Args:
        votes: the folder for each teacher's votes, which runs may share; by default `out/votes`.
        sentences, dev, text_name: as for `train`.
    """
    recipes = {out / f"teacher-{n}": settings for n, settings in enumerate(plan.teacher_recipes(recipe), 1)}
    students = [out / f"student-{n + 1}" for n in range(plan.rounds)]
    for folder in (*recipes, *students):
        RunFolder(folder).check()
    teachers = [path for given in plan.given for path in _files(given)]
    for path in teachers:
        DioraEncoder(path, runtime=runtime)
    check_sentences(dev.sentences if dev else [])
    vectors = load_word_vectors(recipe.word_vectors, runtime)
    start = checkpoint_file(plan.start) if plan.start else None
    if start and not _can_start(start, recipe, vectors):
        raise UserError(
            f"the student cannot start from {plan.start}, which has another architecture or other word "
            "vectors. Give the flags that it was trained with, such as --size"
        )
    text = list(fitting_sentences(sentences, recipe))
    fit = partial(train, text, dev=dev, text_name=text_name, runtime=runtime)
    election = _Election(text, dev, plan, vectors, votes or out / "votes", runtime)
    teachers += [fit(settings, folder) for folder, settings in recipes.items()]

    start = start or next((path for path in teachers if _can_start(path, recipe, vectors)), None)
    voters = f"DIORAs: {len(teachers)}, grammars: {plan.grammars}"
    voters += "".join(f", attention of {Path(name).name}" for name in plan.attention)
    for number, folder in enumerate(students):
        log.info("Round %d of %d", number + 1, plan.rounds)
        trees = elect(text, election.hold(teachers, recipe.seed + number * plan.grammars))
        note = f"distilled from voted trees ({voters}, round {number + 1})"
        start = fit(
            plan.student_recipe(recipe), folder, guide=Guide(text, trees, plan.tree_weight, note, start)
        )
        teachers = [start]
    return teachers[0]


def _files(given: str) -> list[Path]:
    name = shipped_name(given)
    twin = [checkpoint_file(name, "diora-cb")] if name and CHECKPOINTS[name].coded else []
    return [checkpoint_file(given), *twin]


def _can_start(path: Path, recipe: Recipe, vectors: WordVectors) -> bool:
    """Whether the student can take this checkpoint's weights as its first."""
    saved = read_checkpoint(path)
    shape = replace(saved.model.architecture, hard_chart=recipe.architecture.hard_chart)
    fits = shape == recipe.architecture and saved.model.embedding_size == vectors.dim
    return fits and saved.origin is None and saved.word_vectors.matches(vectors)


def _shares(parts: Sequence[tuple[float, Votes]]) -> list[tuple[float, Votes]]:
    total = sum(weight for weight, _ in parts)
    return [(weight / total, votes) for weight, votes in parts]


class _Election:
    """Collects votes on the text. Those on the dev sentences only show how good each voter is."""

    def __init__(
        self,
        text: Sentences,
        dev: Dev | None,
        plan: DistillationPlan,
        vectors: WordVectors,
        folder: Path,
        runtime: Runtime,
    ) -> None:
        self._text, self._dev, self._plan, self._vectors = text, dev, plan, vectors
        self._folder, self._runtime = folder, runtime
        self._transformers = [Pretrained(name, runtime) for name in plan.attention]
        self._sentences = [*text, *(dev.sentences if dev else ())]
        self._key = digest(_ALGORITHM_VERSION, self._sentences, len(text), runtime.precision)

    def hold(self, teachers: Sequence[Path], seed: int) -> Votes:
        """The weighted votes on the text of these DIORAs, of new teachers and of the constraints."""
        plan, keys = self._plan, [file_digest(path) for path in teachers]
        parts = [
            (1 / len(teachers), self._kept(key, partial(self._parse, path)))
            for key, path in zip(keys, teachers, strict=True)
        ]
        against = [(-plan.capitals, list(map(cuts_capitals, self._sentences)))]
        if plan.pmi:
            against.append((-plan.pmi, cut_pmi(self._sentences, self._text)))
        guide = self._scored("the DIORAs' vote", weighted(*parts, *against))
        settings = keys, plan.capitals, plan.pmi, plan.grammar_steps, plan.grammar_symbols
        for grammar_seed in range(seed, seed + plan.grammars):
            key = digest(settings, self._vectors.fingerprint, grammar_seed)
            found = self._scored(
                f"grammar {grammar_seed}", self._kept(key, partial(self._induce, guide, grammar_seed))
            )
            parts.append((plan.grammar_weight / plan.grammars, found))
        guide = weighted(*_shares(parts), *against)
        for model in self._transformers:
            key = digest(
                settings, self._vectors.fingerprint, seed, plan.grammars, plan.grammar_weight, model.revision
            )
            found = self._kept(key, partial(self._attend, guide, model, seed))
            parts.append((plan.attention_weight / len(plan.attention), self._scored(model.name, found)))
        return self._scored("the whole vote", weighted(*_shares(parts), *against))[: len(self._text)]

    def _parse(self, path: Path) -> Votes:
        log.info("%s parses the text", path)
        trees = DioraEncoder(path, runtime=self._runtime).trees(self._sentences, punctuation="segments")
        return of_trees(self._sentences, trees)

    def _induce(self, guide: Votes, seed: int) -> Votes:
        log.info("training grammar %d", seed)
        plan = self._plan
        teacher = GrammarTeacher(
            self._text, guide[: len(self._text)], self._vectors, plan.grammar_symbols, seed
        )
        teacher.train(plan.grammar_steps)
        return teacher.votes(self._sentences)

    def _attend(self, guide: Votes, model: Pretrained, seed: int) -> Votes:
        log.info("training a teacher on the attention of %s", model.name)
        teacher = AttentionTeacher(WordAttention(model), seed)
        teacher.train(self._text, guide)
        return teacher.votes(self._sentences)

    def _kept(self, key: str, compute: Callable[[], Votes]) -> Votes:
        path = self._folder / f"{digest(self._key, key)}.safetensors"
        if (kept := read_tensors(path, ["votes"])) is None:
            kept = {"votes": torch.cat([torch.from_numpy(table).flatten() for table in compute()]).half()}
            write_tensors(path, kept)
        sides = [len(words) + 1 for words in self._sentences]
        flat = kept["votes"].float().split([side**2 for side in sides])
        return [table.view(side, side).numpy() for table, side in zip(flat, sides, strict=True)]

    def _scored(self, name: str, votes: Votes) -> Votes:
        if self._dev:
            trees = elect(self._dev.sentences, votes[len(self._text) :])
            log.info("%s: dev F1 %.1f", name, self._dev.score(trees))
        return votes
