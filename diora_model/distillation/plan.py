"""The settings of a distillation. Importing this module does not import torch."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields, replace

from baselines.errors import UserError
from diora_model.training.recipes import Recipe

_PAPER_CODES = 70


@dataclass(frozen=True)
class Plan:
    """Who votes, and how the student learns. A `Recipe` gives the other settings of the DIORAs.

    Attributes:
        given: checkpoints that vote, as files or shipped names. A shipped pair votes twice.
        teachers: how many more DIORAs to train as teachers.
        teacher_sizes, teacher_vectors: taken in turn by those teachers; by default the recipe's.
        grammars: how many probabilistic grammars to train in each round, starting from the DIORAs' votes.
        grammar_steps: of each one's training.
        grammar_symbols: its phrase symbols. It has half as many word classes.
        grammar_weight: the weight of all grammars in the vote, where that of all DIORAs is 1.
        attention: transformers from whose attention a teacher learns the others' vote, in each round.
        attention_weight: the weight of all those teachers.
        capitals: the share of the vote that a span loses by cutting into a run of capitalised words.
        pmi: the same for cutting between two words, times their pointwise mutual information.
        rounds: in each round after the first, the last student takes the place of the DIORA teachers.
        student_steps: of each student's training.
        tree_weight: of the loss on voted trees, where that of DIORA's own loss is 1.
        start: the checkpoint that the first student starts from, without voting. By default it is the first
            teacher with the student's architecture and word vectors, if there is one.
    """

    given: tuple[str, ...] = ()
    teachers: int = 2
    teacher_sizes: tuple[int, ...] = ()
    teacher_vectors: tuple[str, ...] = ()
    grammars: int = 1
    grammar_steps: int = 1500
    grammar_symbols: int = 128
    grammar_weight: float = 3.0
    attention: tuple[str, ...] = ()
    attention_weight: float = 4.5
    capitals: float = 0.5
    pmi: float = 0.0
    rounds: int = 1
    student_steps: int = 1500
    tree_weight: float = 2.0
    start: str | None = None

    def __post_init__(self) -> None:
        least = {"grammar_steps": 1, "grammar_symbols": 2, "rounds": 1, "student_steps": 1}
        for name in (field.name for field in fields(self) if isinstance(field.default, int | float)):
            if not least.get(name, 0) <= (value := getattr(self, name)) < math.inf:
                raise UserError(
                    f"{name.replace('_', ' ')} must be at least {least.get(name, 0)}, not {value}"
                )
        if not (self.given or self.teachers):
            raise UserError("there is no teacher. Give --teachers N or --teacher CHECKPOINT")

    def teacher_recipes(self, recipe: Recipe) -> list[Recipe]:
        """Each has a seed of its own, and every second one a codebook."""
        sizes = self.teacher_sizes or (recipe.architecture.size,)
        vectors = self.teacher_vectors or (recipe.word_vectors,)
        return [
            replace(
                recipe,
                architecture=replace(
                    recipe.architecture,
                    size=sizes[n % len(sizes)],
                    codes=n % 2 * _PAPER_CODES,
                    hard_chart=False,
                ),
                word_vectors=vectors[n % len(vectors)],
                seed=recipe.seed + n,
            )
            for n in range(self.teachers)
        ]

    def student_recipe(self, recipe: Recipe) -> Recipe:
        """The voted trees take the place of the prior on spans."""
        return replace(recipe, steps=self.student_steps, warm_up=0, right_bias=0.0, mark_penalty=0.0)
