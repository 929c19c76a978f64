"""Hashes of a user's code and of what it holds, so that a change to either is noticed."""

from __future__ import annotations

import hashlib
import inspect
import sys
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from baselines.runtime.files import digest, file_digest

_NOT_THE_USERS = ("baselines", "diora_model", "probing", "torch", *sys.stdlib_module_names)


def code_digest(*values: Any) -> str:
    """A hash of functions or objects: their code, the user's files that define them, and what they hold."""
    return digest([[source_digests(value), held_values(value)] for value in values])


def source_digests(value: Any) -> list[str]:
    """A hash of each of the user's files that defines a function, or an object's class and its bases."""
    value = value.func if isinstance(value, partial) else value
    names = [value.__module__] if inspect.isfunction(value) else [c.__module__ for c in type(value).__mro__]
    modules = [sys.modules.get(name) for name in names if str(name).partition(".")[0] not in _NOT_THE_USERS]
    paths = [Path(getattr(module, "__file__", None) or "") for module in modules]
    return [file_digest(path) for path in paths if path.is_file()]


def held_values(value: Any, depth: int = 4) -> Any:
    """The plain values, arrays and code that `value` holds, as something to hash."""
    import numpy as np
    import torch

    if isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_meta:
        value = value.detach().cpu().flatten().contiguous().view(torch.uint8).numpy()
    if isinstance(value, np.ndarray) and value.dtype != object:
        return hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, (str, int, float)):
        return value
    if not depth or inspect.ismodule(value) or inspect.isclass(value):
        return None
    if isinstance(value, partial):
        value = [value.func, value.args, value.keywords]
    elif inspect.isfunction(value):
        outer = inspect.getclosurevars(value)
        value = [_code(value), value.__defaults__, outer.nonlocals, outer.globals]
    if isinstance(value, (list, tuple)):
        return [held_values(item, depth - 1) for item in value]
    items = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    weights = value.state_dict() if isinstance(value, torch.nn.Module) else {}
    return {
        key: held_values(item, depth - 1)
        for key, item in {**items, **weights}.items()
        if isinstance(key, str)
    }


def _code(function: FunctionType) -> str:
    """The function's text, which is the same in every Python, or its bytecode if it has no file."""

    def compiled(code: CodeType) -> list[Any]:
        inner = [compiled(item) if isinstance(item, CodeType) else repr(item) for item in code.co_consts]
        return [code.co_code.hex(), code.co_names, inner]

    try:
        return inspect.getsource(function)
    except OSError:
        return digest(compiled(function.__code__))
