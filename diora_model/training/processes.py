"""Joining the processes that `torchrun` started."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, distributed, nn

from baselines.errors import UserError
from baselines.runtime.devices import resolve_device

Value = TypeVar("Value")


@dataclass(frozen=True)
class Processes:
    """This process's place among those that train one model. Rank 0 scores and writes."""

    device: torch.device
    rank: int = 0
    count: int = 1

    def wrap(self, module: nn.Module) -> nn.Module:
        """`module`, with its gradients averaged over the processes."""
        return module if self.count == 1 else nn.parallel.DistributedDataParallel(module)

    def mean(self, value: Tensor) -> float:
        """The mean of a scalar over the processes."""
        if self.count > 1:
            distributed.all_reduce(value := value.clone())
        return float(value) / self.count

    def first(self, value: Value) -> Value:
        """Rank 0's `value`, in every process."""
        box = [value]
        if self.count > 1:
            distributed.broadcast_object_list(box)
        return box[0]


@contextmanager
def joined(device_name: str) -> Iterator[Processes]:
    """The group that the environment describes: NCCL with a GPU for each process, else gloo."""
    device = resolve_device(device_name)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Processes(device)
        return
    if device.type == "mps" or device.index is not None:
        raise UserError(f"several processes cannot share {device}. Use --device cuda or --device cpu")
    if device.type == "cuda":
        device = resolve_device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}")
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Processes(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
