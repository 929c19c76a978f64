"""Choosing a device, fitting batches to its memory, and matrix products at its full speed."""

from __future__ import annotations

import ctypes
import logging
import os
import platform
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import psutil
import torch
from torch import Tensor

from baselines.errors import UserError

log = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")

# Below this many multiplications, oneDNN's set-up costs more than it saves.
_SMALLEST_FOR_ONEDNN = 1 << 21


def resolve_device(name: str | torch.device = "auto") -> torch.device:
    """The device of that name, or a `UserError` if this machine has none. `auto` is CUDA, else the CPU."""
    if isinstance(name, torch.device):
        return name
    if name == "auto":
        usable = torch.cuda.is_available() and has_gpu_code(int(os.environ.get("LOCAL_RANK", 0)))
        return torch.device("cuda" if usable else "cpu")
    # torch's accelerator may be of another kind, such as Intel's `xpu` or one that a plug-in has registered.
    accelerator = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
    if not re.fullmatch(r"cpu|mps|meta|cuda(:(0|[1-9][0-9]?))?", name) and name != getattr(
        accelerator, "type", None
    ):
        raise UserError(f"unknown device {name!r}. Choose from: auto, cpu, cuda, cuda:N, mps")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= (count := torch.cuda.device_count()):
        cause = f"torch sees {count} GPUs" if torch.version.cuda else "this torch was built without CUDA"
        raise UserError(f"device {name} is not there: {cause}. Use --device cpu")
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise UserError("device mps is not there: it needs macOS on Apple silicon. Use --device cpu")
    if device.type == "mps" and torch.__version__ < "2.10":  # Pooling needs its `embedding_bag`.
        raise UserError(f"device mps needs torch 2.10, not {torch.__version__}. Upgrade, or use --device cpu")
    if device.type == "cuda":
        has_gpu_code(device.index or 0)
    return device


@cache
def has_gpu_code(index: int) -> bool:
    """Whether this build of torch can run on that GPU, which it is asked to do. If not, warn once."""
    try:
        torch.ones(1, device=f"cuda:{index}")
    except RuntimeError as error:
        if "no kernel image" in str(error):  # The work itself reports any other fault.
            log.warning(
                "torch %s has no code for GPU %d, so --device auto uses the CPU and --device cuda fails. "
                "Install a build that has: see the GPU section of docs/gpus-and-slurm.md",
                torch.__version__, index,
            )  # fmt: skip
            return False
    return True


def free_memory(device: torch.device) -> int:
    """Bytes that new tensors on `device` can take."""
    if device.type == "cuda":
        idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + idle
    return int(psutil.virtual_memory().available)


def return_freed_memory() -> None:
    """Give it back to the system. glibc would keep a GB or more of it beside the next batch's vectors."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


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


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    """`x @ weight.T + bias`, as `torch.nn.functional.linear`, by oneDNN where that is the faster.

    torch sends float32 products to MKL, which leaves AVX-512 unused on AMD processors. oneDNN ships in the
    same wheel and uses it. `python -m benchmarks.matmul_speed` compares the two.

    Args:
        x: (..., inputs).
        weight: (outputs, inputs); a transposed view costs no copy.
        bias: (outputs,).
        relu: whether a ReLU follows, which oneDNN applies as it writes.
    """
    tracked = torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in (x, weight, bias))
    is_plain = not tracked and x.device.type == "cpu" and x.dtype == weight.dtype == torch.float32
    is_large = x.numel() * weight.shape[0] >= _SMALLEST_FOR_ONEDNN
    if is_plain and is_large and torch.backends.mkldnn.enabled and prefers_onednn():
        return onednn_linear(x, weight, bias, relu)
    product = torch.nn.functional.linear(x, weight, bias)
    return product.relu_() if relu else product


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b` for `a` (..., n) and `b` (n, m)."""
    return linear(a, b.T)


@contextmanager
def arithmetic(precision: str) -> Iterator[None]:
    """Let float32 products inside the block round their inputs to `tf32` or `bfloat16`.

    Tensors stay float32. Hardware without the format computes in float32; CUDA uses TF32 for both.
    """
    # torch has this setting for all devices and, since 2.9, one for each. Setting the first sets them all.
    # Reading it raises an error if the caller's program has set one of the others.
    backends: list[Any] = []
    if hasattr(torch.backends, "fp32_precision"):
        backends = [torch.backends.cuda.matmul, torch.backends.mkldnn.matmul]  # type: ignore[attr-defined]
    settings = [(backend, backend.fp32_precision) for backend in backends]
    before = "highest"
    with suppress(RuntimeError):
        before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision(
        {"float32": "highest", "tf32": "high", "bfloat16": "medium"}[precision]
    )
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)
        for backend, value in settings:
            backend.fp32_precision = value


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    """`linear` by oneDNN, for float32 on the CPU and without gradients."""
    weight = weight if weight.T.is_contiguous() else weight.contiguous()
    return torch.ops.mkldnn._linear_pointwise(
        x, weight, None if bias is None else bias.contiguous(), "relu" if relu else "none", [], ""
    )


def has_bfloat16(device: torch.device) -> bool:
    """Whether `device` is a processor with bfloat16 instructions. Those have int8 instructions too."""
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


@cache
def prefers_onednn() -> bool:
    """Whether the processor is an AMD with AVX-512, and torch's private operator gives the right answer."""
    facts = Path("/proc/cpuinfo")
    is_amd = "AuthenticAMD" in (facts.read_text("latin-1") if facts.exists() else platform.processor())
    if is_amd and torch.backends.cpu.get_cpu_capability() == "AVX512":
        x = torch.arange(12.0, device="cpu").view(3, 4)
        with suppress(AttributeError, RuntimeError):
            return torch.equal(onednn_linear(x.T, x.T), x.T @ x)
    return False
