"""The clock that the benchmarks share, and what they are held against: the GEMM peak or an earlier commit."""

from __future__ import annotations

import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import torch

from baselines.runtime.devices import matmul
from probing.cli.main import PACKAGES


def clock() -> float:
    """Seconds, once any GPU has finished its queue."""
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def quickest(work: Callable[[], object], repeats: int) -> float:
    """The seconds that the quickest of some calls took."""
    times = []
    for _ in range(repeats):
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)


def gemm_peak(device: torch.device) -> float:
    """Operations a second in a large float32 product, by the faster of torch's two routes."""
    square = torch.randn(2048, 2048, device=device)
    return 2 * 2048**3 / min(quickest(lambda f=f: f(square, square), 6) for f in (torch.mm, matmul))


def unpack_commit(commit: str, folder: Path) -> Path:
    """Put the packages of one of this repository's commits into a new folder, and give that folder."""
    archive = folder.with_suffix(".tar")
    subprocess.run(["git", "archive", "--output", archive, commit, *PACKAGES], check=True)
    shutil.unpack_archive(archive, folder)
    return folder
