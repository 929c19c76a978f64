"""The settings that every model takes, the default models, and the base of recipes. It imports no torch."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TypeVar

from baselines.errors import UserError, unknown_name

Value = TypeVar("Value")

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


_LIMITS = {"above": operator.gt, "at_least": operator.ge, "below": operator.lt, "at_most": operator.le}


def setting(default: Value, description: str, choices: Sequence[str] = (), **limits: float) -> Value:
    """A field of `Settings`. The commands that train have a flag for each, whose help is `description`.

    Args:
        limits: of a number: `above`, `at_least`, `below` or `at_most`. Without any, it must be at least 0.
    """
    about = {"description": description, "choices": choices, "limits": limits or {"at_least": 0}}
    return field(default=default, metadata=about)


@dataclass(frozen=True)
class Settings:
    """A record that raises a `UserError` if a `setting` is not among its choices or within its limits."""

    def __post_init__(self) -> None:
        for entry in (entry for entry in fields(self) if entry.metadata):
            name, value = entry.name.replace("_", " "), getattr(self, entry.name)
            choices, limits = entry.metadata["choices"], entry.metadata["limits"].items()
            if isinstance(entry.default, str):
                if choices and value not in choices:
                    raise unknown_name(name, value, choices)
            elif not (value < math.inf and all(_LIMITS[kind](value, limit) for kind, limit in limits)):
                allowed = " and ".join(f"{kind.replace('_', ' ')} {limit}" for kind, limit in limits)
                raise UserError(f"{name} must be {allowed}, not {value}")
