"""Time torch's two routes for a float32 product on this processor, and say which one `linear` takes.

Run it from the repository's root: python -m benchmarks.matmul_speed
Speeds are per second of processor time, so other load matters little. It uses one thread, since the system
counts the time of other threads too coarsely for a small product.
"""

from __future__ import annotations

import time
import timeit
from functools import partial

import torch

from baselines.runtime.devices import onednn_linear, prefers_onednn

# Rows, inputs and outputs.
SHAPES = {
    "BERT's attention": (768, 768, 768),
    "BERT's feed-forward layer": (768, 768, 3072),
    "a step of ELMo's LSTM": (64, 512, 16384),
    "a level of DIORA's chart": (2048, 128, 128),
    "a batch of probes": (8192, 768, 128),
    "a Gram matrix": (2048, 768, 2048),
}


def main() -> None:
    torch.set_num_threads(1)
    capability, route = torch.backends.cpu.get_cpu_capability(), "oneDNN" if prefers_onednn() else "torch"
    print(f"{capability}: `linear` takes {route}'s route. GFLOPS of one core:")
    print(f"{'':28}{'torch':>8}{'oneDNN':>8}{'ratio':>8}")
    for name, (rows, inputs, outputs) in SHAPES.items():
        x, weight = torch.randn(rows, inputs), torch.randn(outputs, inputs)
        plain, onednn = (
            min(timeit.repeat(partial(product, x, weight), timer=time.process_time, number=2, repeat=5)) / 2
            for product in (torch.nn.functional.linear, onednn_linear)
        )
        work = 2e-9 * rows * inputs * outputs
        print(f"{name:28}{work / plain:8.1f}{work / onednn:8.1f}{plain / onednn:8.2f}")


if __name__ == "__main__":
    main()
