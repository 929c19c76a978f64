"""The settings that every model takes, and the default models. This module imports no torch."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from baselines.errors import unknown_name

PRECISIONS = ("float32", "tf32", "bfloat16")
DEFAULT_TRANSFORMER = "google-bert/bert-base-uncased"
PAPER_ELMO = "2x4096_512_2048cnn_2xhighway"
# How a transformer reads. `prompted`: raw text as it was typed, a first word like any other, and a
# sentence-transformers model as that library defines, with the prompt that its authors ask for.
# Saved classifiers may have been fitted with the others. `typed`: the same, with no prompt that the model's
# files lack. `joined`: what its tokenizer gives for `" ".join(words)`, in padded batches.
READINGS = PROMPTED, AS_TYPED, JOINED = "prompted", "typed", "joined"


@dataclass(frozen=True)
class Runtime:
    """Where a model runs and what it may touch.

    Attributes:
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        precision: the arithmetic of matrix products, one of `PRECISIONS`.
        cache_dir: where downloads and hidden states go; None is the user's cache folder.
        offline: open no connection.
        trust_remote_code: let a transformer run code that comes with its weights.
    """

    device: str = "cpu"
    precision: str = "float32"
    cache_dir: Path | None = None
    offline: bool = False
    trust_remote_code: bool = False

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise unknown_name("precision", self.precision, PRECISIONS)
