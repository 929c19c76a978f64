"""What a user's encoder is made of, so that a change to it is noticed."""

from __future__ import annotations

import hashlib
import inspect
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from baselines.runtime.files import file_digest

_NOT_THE_USERS = ("baselines", "diora_model", "probing", "torch", *sys.stdlib_module_names)


def source_digests(value: Any) -> list[str]:
    """A hash of each file that defines `value`'s class or one of its bases."""
    names = [base.__module__ for base in type(value).__mro__]
    modules = [sys.modules.get(name) for name in names if name.partition(".")[0] not in _NOT_THE_USERS]
    paths = [Path(getattr(module, "__file__", None) or "") for module in modules]
    return [file_digest(path) for path in paths if path.is_file()]


def held_values(value: Any, depth: int = 4) -> Any:
    """The plain values and arrays that `value` holds, as something to hash.

    This catches a change to weights that the sample's words do not reach.
    """
    if isinstance(value, Tensor) and value.layout == torch.strided and not value.is_meta:
        value = value.detach().cpu().flatten().contiguous().view(torch.uint8).numpy()
    if isinstance(value, np.ndarray) and value.dtype != object:
        return hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, (str, int, float)):
        return value
    if not depth or inspect.isroutine(value) or inspect.ismodule(value) or inspect.isclass(value):
        return None
    if isinstance(value, (list, tuple)):
        return [held_values(item, depth - 1) for item in value]
    items = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    weights = value.state_dict() if isinstance(value, torch.nn.Module) else {}
    return {
        key: held_values(item, depth - 1)
        for key, item in {**items, **weights}.items()
        if isinstance(key, str)
    }
