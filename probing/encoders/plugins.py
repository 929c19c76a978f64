"""The user's own encoders: `package.module:Class`, an entry point, or an object."""

from __future__ import annotations

import hashlib
import inspect
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from baselines.encoder import PhraseEncoder, Sentences, Spans
from baselines.errors import UserError, unknown_name
from baselines.runtime.devices import is_out_of_memory
from baselines.runtime.files import digest, file_digest
from probing.encoders.checks import EncoderError, checked_vectors


def build(reference: str, device: str) -> Any:
    """Call the class or function that `package.module:Name` names, with `device=` if it takes one."""
    module_name, _, attribute = reference.partition(":")
    # `python -m` looks in the working folder; the installed command should find the same modules.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        module = import_module(module_name)
    except Exception as error:
        raise UserError(f"cannot import {module_name} for --encoder {reference}: {_cause(error)}") from error
    if not callable(factory := getattr(module, attribute, None)):
        classes = [name for name, value in vars(module).items() if inspect.isclass(value)]
        raise unknown_name(f"class in {module_name}:", attribute, classes)
    with _blamed_on(reference):
        return factory(device=device) if "device" in inspect.signature(factory).parameters else factory()


class Plugin(PhraseEncoder):
    """Any object with `dim` and `encode`, held to the contract.

    Unless it has a `fingerprint`, it gets one from its source file, the values that it holds and its vectors
    for `sample`. So results are computed again when its code or its weights change, however it loads them.
    """

    def __init__(self, name: str, inner: Any, sample: Sentences) -> None:
        self._name, self._inner = name, inner
        dim = getattr(inner, "dim", None)
        if not isinstance(dim, Integral) or int(dim) < 1 or not callable(getattr(inner, "encode", None)):
            raise EncoderError(f"{name} needs `dim`, a positive integer, and `encode(sentences, spans)`")
        self.dim = int(dim)
        self.about = {str(key): str(value) for key, value in getattr(inner, "about", {}).items()}
        self.cheap = bool(getattr(inner, "cheap", False))
        own = getattr(inner, "fingerprint", "")
        self.fingerprint = digest(name, self.dim, str(own) if own else self._observed(sample))
        if hasattr(inner, "trees"):
            self.trees = inner.trees

    def encode(self, sentences: Sentences, spans: Spans) -> Tensor:
        with _blamed_on(self._name):
            return checked_vectors(self._inner, sentences, spans)

    def blocks(self) -> Sequence[PhraseEncoder]:
        blocks = self._inner.blocks() if isinstance(self._inner, PhraseEncoder) else []
        if len(blocks) < 2 or not all(block.fingerprint for block in blocks):
            return [self]
        if (total := sum(block.dim for block in blocks)) != self.dim:
            raise EncoderError(
                f"the blocks of {self._name} are {total} wide together, but its dim is {self.dim}"
            )
        return blocks

    def _observed(self, sample: Sentences) -> list[Any]:
        state = _state(self._inner)
        vectors = self.encode(sample, [[(0, min(2, len(words))), (0, len(words))] for words in sample])
        source = getattr(sys.modules.get(type(self._inner).__module__), "__file__", None)
        code = file_digest(Path(source)) if source and os.path.isfile(source) else None
        return [vectors.tolist(), code, state]


def _state(value: Any, depth: int = 4) -> Any:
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
        return [_state(item, depth - 1) for item in value]
    items = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    weights = value.state_dict() if isinstance(value, torch.nn.Module) else {}
    return {
        key: _state(item, depth - 1) for key, item in {**items, **weights}.items() if isinstance(key, str)
    }


@contextmanager
def _blamed_on(name: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise EncoderError(f"{name} raised {_cause(error)}") from error


def _cause(error: Exception) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if os.path.isfile(frame.filename)]
    outside = [frame for frame in frames if Path(frame.filename).parent.name not in ("encoders", "importlib")]
    where = f" ({Path(outside[-1].filename).name}, line {outside[-1].lineno})" if outside else ""
    return f"{type(error).__name__}: {error}{where}"
