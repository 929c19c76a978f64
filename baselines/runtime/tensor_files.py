"""Named tensors in the cache, in files that are whole or else rebuilt."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from baselines.runtime.files import atomic_path

FORMAT_VERSION = "1"

log = logging.getLogger(__name__)


def read_tensors(path: Path, names: Iterable[str]) -> dict[str, Tensor] | None:
    """The tensors of those names, on the CPU; None if any is absent, or the file is damaged.

    They are copies. A view would keep the file mapped, and Windows cannot replace or delete a mapped file.
    """
    wanted = set(names)
    with _opened(path) as file:
        if file is None or not wanted <= set(file.keys()):
            return None
        return {name: file.get_tensor(name).clone() for name in wanted}


def tensor_names(path: Path) -> set[str]:
    """The names of the tensors that `read_tensors` would find."""
    with _opened(path) as file:
        return set() if file is None else set(file.keys())


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """The open file, or None if it is absent, damaged or of another format."""
    with ExitStack() as stack:
        file: Any = None
        try:
            file = stack.enter_context(safe_open(path, framework="pt"))
        except FileNotFoundError:
            pass
        except SafetensorError:
            log.warning("the cache file %s is damaged and will be rebuilt", path)
            with suppress(OSError):  # In a read-only cache, the writer reports the cause.
                path.unlink()
        yield file if file and (file.metadata() or {}).get("format") == FORMAT_VERSION else None


def write_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    """Replace `path` atomically."""
    with atomic_path(path) as scratch:
        try:
            on_cpu = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
            # safetensors makes a file that only its owner can read, whatever the umask says.
            scratch.touch()
            mode = scratch.stat().st_mode
            save_file(on_cpu, scratch, {"format": FORMAT_VERSION})
            with suppress(OSError):  # Some file systems have no modes.
                scratch.chmod(mode)
        except SafetensorError as error:
            # safetensors hides the cause, a full disk for one, in its message.
            if code := re.search(r"os error (\d+)", str(error)):
                raise OSError(int(code[1]), os.strerror(int(code[1]))) from error
            raise
