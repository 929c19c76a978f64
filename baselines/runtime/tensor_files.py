"""Named tensors in the cache, in files that are whole or else rebuilt."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from baselines.runtime.files import atomic_path

FORMAT_VERSION = "1"

log = logging.getLogger(__name__)


def read_tensors(path: Path, names: Iterable[str]) -> dict[str, Tensor] | None:
    """The tensors of those names, on the CPU; None if the file is absent, damaged or of another format.

    They are copies. A view would keep the file mapped, and Windows cannot replace or delete a mapped file.
    """
    try:
        with safe_open(path, framework="pt") as file:
            if (file.metadata() or {}).get("format") != FORMAT_VERSION:
                return None
            return {name: file.get_tensor(name).clone() for name in names}
    except FileNotFoundError:
        return None
    except SafetensorError:
        log.warning("the cache file %s is damaged and will be rebuilt", path)
        with suppress(OSError):  # In a read-only cache, the writer reports the cause.
            path.unlink()
        return None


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
