"""The shape of a model, and how its trees are read off. Importing this module does not import torch."""

from __future__ import annotations

import math
from dataclasses import dataclass

from baselines.errors import UserError, unknown_name

MAX_WORDS = 400
ACTIVATIONS = ("identity", "relu", "tanh", "sigmoid", "softmax")
INITIALISATIONS = ("scaled", "normal")
LAYERS = range(2, 6)
DECODERS = ("greedy", "cky")
PUNCTUATION = ("none", "final", "segments")


@dataclass(frozen=True)
class Architecture:
    """All that is needed to build an untrained model, bar the width of its word vectors.

    Attributes:
        size: the width of a cell.
        layers: how many layers compose two cells, 2 to 5.
        shared: whether the inside and the outside pass use the same composition and score.
        sharpness: the factor on the bilinear score. The original has 1.
        codes: the rows of the codebook; 0 for none.
        code_activation: the codebook's σ, one of `ACTIVATIONS`.
        code_projection: whether the codebook's W is learned. If not, it is the identity.
        word_norm: word vectors are centred and scaled to this length; 0 takes them as they are.
        initialisation: `normal` draws every parameter from N(0, 1), as the original does. `scaled`
            divides by the root of the fan-in, and starts biases at zero.
        normal_codes: draw the codes from N(0, 1), whatever the `initialisation`.
        hard_chart: an inside cell keeps its best split alone, as in S-DIORA with a beam of one.
    """

    size: int = 400
    layers: int = 2
    shared: bool = True
    sharpness: float = 1.0
    codes: int = 0
    code_activation: str = "identity"
    code_projection: bool = True
    word_norm: float = 0.0
    initialisation: str = "normal"
    normal_codes: bool = False
    hard_chart: bool = False

    def __post_init__(self) -> None:
        if self.size < 1:
            raise UserError(f"the cell size must be at least 1, not {self.size}")
        if self.layers not in LAYERS:
            raise UserError(f"composition takes {LAYERS[0]} to {LAYERS[-1]} layers, not {self.layers}")
        if not 0 < self.sharpness < math.inf:
            raise UserError(f"the sharpness must be above 0, not {self.sharpness}")
        if not 0 <= self.word_norm < math.inf:
            raise UserError(f"the length of word vectors must be 0 or more, not {self.word_norm}")
        if self.codes < 0:
            raise UserError(f"the number of codes must be 0 or more, not {self.codes}")
        if self.code_activation not in ACTIVATIONS:
            raise unknown_name("codebook activation", self.code_activation, ACTIVATIONS)
        if self.initialisation not in INITIALISATIONS:
            raise unknown_name("initialisation", self.initialisation, INITIALISATIONS)


@dataclass(frozen=True)
class Decoding:
    """How a tree is chosen.

    Attributes:
        decoder: `greedy` takes each span's best split from the top down, as the original does. `cky` finds
            the tree whose local scores have the highest sum.
        punctuation: `none`; `final` attaches a sentence's last marks to its root; `segments` also keeps
            phrases from cutting into the stretches between marks.
    """

    decoder: str = "greedy"
    punctuation: str = "none"

    def __post_init__(self) -> None:
        if self.decoder not in DECODERS:
            raise unknown_name("decoder", self.decoder, DECODERS)
        if self.punctuation not in PUNCTUATION:
            raise unknown_name("punctuation handling", self.punctuation, PUNCTUATION)


def check_length(words: int, what: str = "a sentence") -> None:
    """Refuse a sentence whose chart would take too long: its cost grows with the cube of the length."""
    if words > MAX_WORDS:
        raise UserError(f"{what} has {words} words, and DIORA takes at most {MAX_WORDS}. Split it")
