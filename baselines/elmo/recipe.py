"""The settings of an ELMo's training. Importing this module does not import torch."""

from __future__ import annotations

from dataclasses import dataclass

from baselines.errors import UserError
from baselines.runtime.settings import Settings, setting


@dataclass(frozen=True)
class ElmoRecipe(Settings):
    """A model's sizes, and how to train it."""

    token_width: int = setting(128, "of a word's vector, and of an LSTM's output", at_least=8)
    cell_width: int = setting(512, "of an LSTM's cell", above=0)
    filters: int = setting(512, "of the character CNN", at_least=16)
    highways: int = setting(1, "layers after the CNN")
    vocabulary: int = setting(30_000, "the commonest words to predict; all others count as one", above=0)
    steps: int = setting(40_000, "in all; the learning rate falls to 0 over the second half", above=0)
    batch_size: int = setting(2048, "words a step, in each process", above=0)
    learning_rate: float = setting(0.003, "AdamW's, at its peak", above=0)
    weight_decay: float = setting(0.05, "AdamW's")
    dropout: float = setting(0.1, "before each LSTM and the softmax", at_least=0, below=1)
    clip: float = setting(1.0, "the limit on the gradient's norm", above=0)
    max_words: int = setting(100, "longer sentences are cut into pieces", above=0)
    eval_every: int = setting(250, "steps between perplexities and checkpoints", above=0)
    seed: int = setting(0, "of the weights, the batches and dropout", at_least=0, below=2**63)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.token_width >= self.cell_width:
            raise UserError(f"token width must be below the cell width, {self.cell_width}")
