"""The settings that every model takes. Importing this module does not import torch."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from baselines.errors import unknown_name

PRECISIONS = ("float32", "tf32", "bfloat16")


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
