"""Matrix products at the processor's full speed.

torch sends float32 products on x86 to MKL, which leaves AVX-512 unused on AMD processors. oneDNN, which
ships in the same wheel, is more than twice as fast there and as exact. On Intel's, MKL is the faster.
"""

from __future__ import annotations

import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

# Below this many multiplications, oneDNN's set-up costs more than it saves.
_SMALLEST_FOR_ONEDNN = 1 << 21
# With AVX2 alone, it also loses on narrow weights and on transposed inputs, which it copies.
_NARROWEST_WITH_AVX2 = 512
_ONLY_AVX2 = torch.backends.cpu.get_cpu_capability() == "AVX2"


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`, as `torch.nn.functional.linear`.

    Args:
        x: (..., inputs).
        weight: (outputs, inputs); a transposed view costs no copy.
        bias: (outputs,).

    Returns:
        (..., outputs). Products that autograd must follow take torch's ordinary route.
    """
    tracked = torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in (x, weight, bias))
    if (
        not tracked
        and x.device.type == "cpu"
        and x.dtype == weight.dtype == torch.float32
        and _onednn_is_faster(x, weight)
        and torch.backends.mkldnn.enabled
        and _onednn_applies()
    ):
        if not (weight.is_contiguous() or weight.T.is_contiguous()):
            weight = weight.contiguous()
        return _onednn_linear(x, weight, None if bias is None else bias.contiguous())
    return torch.nn.functional.linear(x, weight, bias)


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
    own = [(backend, backend.fp32_precision) for backend in backends]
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
        for backend, value in own:
            backend.fp32_precision = value


def _onednn_is_faster(x: Tensor, weight: Tensor) -> bool:
    if x.numel() * weight.shape[0] < _SMALLEST_FOR_ONEDNN:
        return False
    return not _ONLY_AVX2 or (max(weight.shape) >= _NARROWEST_WITH_AVX2 and x.stride(-1) == 1)


def _onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


@cache
def _onednn_applies() -> bool:
    """The operator is not public, so it is used only where it exists and gives the right answer."""
    if not _is_amd() or not torch.backends.mkldnn.is_available():
        return False
    x = torch.arange(12.0, device="cpu").view(3, 4)
    try:
        return torch.equal(_onednn_linear(x.T, x.T, None), x.T @ x)
    except (AttributeError, RuntimeError):
        return False


def _is_amd() -> bool:
    facts = Path("/proc/cpuinfo")
    return "AuthenticAMD" in (facts.read_text("latin-1") if facts.exists() else platform.processor())
