"""The shape of a model, and how its trees are read off. Importing this module does not import torch."""

from __future__ import annotations

from dataclasses import dataclass

from baselines.errors import UserError
from baselines.runtime.settings import Settings, setting

MAX_WORDS = 400
ACTIVATIONS = ("identity", "relu", "tanh", "sigmoid", "softmax")
LAYERS = range(2, 6)
PUNCTUATION = ("none", "final", "segments")


@dataclass(frozen=True)
class Architecture(Settings):
    """All that is needed to build an untrained model, bar the width of its word vectors.

    The defaults are the original's.
    """

    size: int = setting(400, "the width of a cell", above=0)
    layers: int = setting(2, "of the composition, 2 to 5", at_least=LAYERS[0], at_most=LAYERS[-1])
    shared: bool = setting(True, "use the same composition and score inside and outside")
    sharpness: float = setting(1.0, "the factor on the bilinear score of a split", above=0)
    codes: int = setting(0, "rows of the codebook; 0 for none, 70 in the paper")
    code_activation: str = setting("identity", "applied to the code scores", ACTIVATIONS)
    code_projection: bool = setting(True, "learn the codebook's W, which is otherwise the identity")
    word_norm: float = setting(0.0, "centre word vectors and scale them to this length; 0 leaves them")
    initialisation: str = setting("normal", "scaled by fan-in, or N(0, 1)", ("scaled", "normal"))
    normal_codes: bool = setting(False, "draw the codes from N(0, 1) under either initialisation")
    hard_chart: bool = setting(False, "keep only the best split of each inside cell, as S-DIORA does")


@dataclass(frozen=True)
class Decoding(Settings):
    """How a tree is chosen.

    Attributes:
        decoder: `greedy` takes each span's best split from the top down, as the original does. `cky` finds
            the tree whose local scores have the highest sum.
        punctuation: `none`; `final` attaches a sentence's last marks to its root; `segments` also keeps
            phrases from cutting into the stretches between marks.
    """

    decoder: str = setting("greedy", "of dev trees, and the checkpoint's default", ("greedy", "cky"))
    punctuation: str = setting("none", "how punctuation constrains those trees", PUNCTUATION)


def check_length(words: int, what: str = "a sentence") -> None:
    """Refuse a sentence whose chart would take too long: its cost grows with the cube of the length."""
    if words > MAX_WORDS:
        raise UserError(f"{what} has {words} words, and DIORA takes at most {MAX_WORDS}. Split it")
