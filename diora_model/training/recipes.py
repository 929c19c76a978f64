"""The settings of training and of distillation. Importing this module does not import torch."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from typing import Any

from baselines.errors import UserError
from baselines.runtime.settings import DEFAULT_TRANSFORMER, Settings, setting
from diora_model.architecture import MAX_WORDS, Architecture, Decoding

# The original skips shorter sentences, which have one tree only.
MIN_WORDS = 3


@dataclass(frozen=True)
class Recipe(Settings):
    """How to train. The defaults are the paper's. `SpanPrior` explains the bonus and the cost for spans."""

    architecture: Architecture = Architecture()
    decoding: Decoding = Decoding(punctuation="final")
    word_vectors: str = setting(
        "elmo", "elmo, elmo:mini, elmo:DIR, a transformer's name or folder, or a GloVe or fastText file"
    )
    steps: int = setting(300_000, "gradient steps in all", above=0)
    batch_size: int = setting(32, "sentences a step, in each process", above=0)
    learning_rate: float = setting(0.002, "Adam's", above=0)
    clip: float = setting(5.0, "the limit on the gradient's norm", above=0)
    negatives: int = setting(100, "negative samples a step", above=0)
    max_words: int = setting(20, "leave out longer sentences", at_least=MIN_WORDS, at_most=MAX_WORDS)
    split_long: bool = setting(False, "first cut longer sentences at commas and the like")
    warm_up: int = setting(0, "steps over which a bonus for right-branching falls from 1 to the right bias")
    right_bias: float = setting(0.0, "in training, the bonus for a span that runs up to a punctuation mark")
    mark_penalty: float = setting(0.0, "in training, the cost of a span that goes against punctuation")
    averaging: float = setting(
        0.0, "decay of the moving average of weights that checkpoints hold; 0 for none", at_least=0, below=1
    )
    eval_every: int = setting(1000, "steps between dev scores and checkpoints", above=0)
    seed: int = setting(0, "of the weights and the batches", at_least=0, below=2**63)

    def flat(self) -> dict[str, Any]:
        """Every setting by name, those of the architecture and the decoding among them."""
        settings = asdict(self)
        return {**settings.pop("architecture"), **settings.pop("decoding"), **settings}


_FAST = Recipe(
    Architecture(size=96, sharpness=8.0, word_norm=10.0, initialisation="scaled"),
    Decoding(punctuation="segments"),
    word_vectors=DEFAULT_TRANSFORMER,
    steps=1500,
    batch_size=16,
    learning_rate=0.0015,
    split_long=True,
    warm_up=400,
    right_bias=0.3,
    mark_penalty=3.0,
    averaging=0.995,
    eval_every=250,
)
RECIPES = {
    "fast": _FAST,
    # The appendix's sizes, with the word vectors, the initialisation and the prior that suit a small budget.
    "appendix": replace(
        _FAST,
        architecture=replace(_FAST.architecture, size=400),
        steps=4000,
        batch_size=32,
        learning_rate=0.002,
    ),
    "paper": Recipe(),
}


_PAPER_CODES = 70


@dataclass(frozen=True)
class DistillationPlan(Settings):
    """Who votes, and how the student learns. A `Recipe` gives the other settings of the DIORAs.

    Attributes:
        given: checkpoints that vote, as files or shipped names. A shipped pair votes twice.
        teacher_sizes, teacher_vectors: taken in turn by the teachers to train; by default the recipe's.
        attention: transformers from whose attention a teacher learns the others' vote, in each round.
        start: the checkpoint that the first student starts from, without voting. By default it is the first
            teacher with the student's architecture and word vectors, if there is one.
    """

    given: tuple[str, ...] = ()
    teacher_sizes: tuple[int, ...] = ()
    teacher_vectors: tuple[str, ...] = ()
    attention: tuple[str, ...] = ()
    start: str | None = None
    teachers: int = setting(2, "DIORAs to train as teachers; by default none if a checkpoint votes")
    grammars: int = setting(1, "probabilistic grammars to train as teachers, in each round")
    grammar_steps: int = setting(1500, "of each grammar's training", above=0)
    grammar_symbols: int = setting(128, "a grammar's phrase symbols, twice its word classes", at_least=2)
    grammar_weight: float = setting(3.0, "of all grammars in the vote, where all DIORAs have 1")
    attention_weight: float = setting(4.5, "of all attention teachers in the vote, where all DIORAs have 1")
    capitals: float = setting(0.5, "the share of the vote that a span loses by cutting a capitalised run")
    pmi: float = setting(0.0, "the same for cutting between two words, times their mutual information")
    rounds: int = setting(1, "after the first, the last student replaces the DIORA teachers", above=0)
    student_steps: int = setting(1500, "of each student's training", above=0)
    tree_weight: float = setting(2.0, "of the loss on voted trees, where DIORA's own has 1")

    def __post_init__(self) -> None:
        super().__post_init__()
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
