"""Choosing a device, and fitting batches to its memory."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import psutil
import torch

from baselines.errors import UserError

Item = TypeVar("Item")
Result = TypeVar("Result")


def resolve_device(name: str | torch.device = "auto") -> torch.device:
    """The device of that name, or a `UserError` if this machine has none. `auto` is CUDA, else the CPU."""
    if isinstance(name, torch.device):
        return name
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if not re.fullmatch(r"cpu|mps|meta|cuda(:(0|[1-9][0-9]?))?", name):
        raise UserError(f"unknown device {name!r}. Choose from: auto, cpu, cuda, cuda:N, mps")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= (count := torch.cuda.device_count()):
        cause = f"torch sees {count} GPUs" if torch.version.cuda else "this torch was built without CUDA"
        raise UserError(f"device {name} is not there: {cause}. Use --device cpu")
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise UserError("device mps is not there: it needs macOS on Apple silicon. Use --device cpu")
    return device


def free_memory(device: torch.device) -> int:
    """Bytes that new tensors on `device` can take."""
    if device.type == "cuda":
        idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + idle
    return int(psutil.virtual_memory().available)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether `error` is a failed allocation. Only CUDA has an exception class for it."""
    if isinstance(error, (torch.OutOfMemoryError, MemoryError)):
        return True
    return isinstance(error, RuntimeError) and bool(re.search("out of memory|can't allocate", str(error)))


def halving(
    work: Callable[[Sequence[Item]], Result], batch: Sequence[Item]
) -> Iterator[tuple[Sequence[Item], Result]]:
    """Yield `(part, work(part))` over `batch` in order: whole, or in halves where memory runs out."""
    try:
        result = work(batch)
    except (RuntimeError, MemoryError) as error:
        if len(batch) == 1 or not is_out_of_memory(error):
            raise
    else:
        yield batch, result
        return
    # Outside the handler, so that the traceback no longer holds the failed attempt's tensors.
    torch.cuda.empty_cache()
    yield from halving(work, batch[: len(batch) // 2])
    yield from halving(work, batch[len(batch) // 2 :])
