"""ELMo (Peters et al., 2018) in plain torch, in AllenNLP's format. Importing this imports no torch."""

from __future__ import annotations

import os
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

_HOMES = {"Elmo": "baselines.elmo.model", "find_elmo": "baselines.elmo.files"}

MINI = "mini"
MINI_FOLDER = Path(__file__).with_name(MINI)


def is_mini(name_or_dir: str | os.PathLike[str] | None) -> bool:
    """Whether a name means ELMo-mini. A folder of that name wins if it holds an ELMo."""
    return name_or_dir == MINI and not any(Path(MINI).glob("*options.json"))


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return resolve_name(f"{_HOMES[name]}:{name}")
