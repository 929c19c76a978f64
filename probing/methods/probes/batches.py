"""The order in which a probe sees its training rows, and how fast it learns from them."""

from __future__ import annotations

import numpy as np

BATCH = 512
_FEWEST_BATCHES = 4
_WARM_UP = 0.05


def schedule(rows: int, epochs: int, fewest_steps: int, seed: int) -> list[tuple[int, int, float]]:
    """For each step: its first row, the row past its last, and the share of the full learning rate.

    The rows are already shuffled, so a batch is a contiguous run and can be streamed from disk; the seed
    orders the batches. The rate rises briefly and then falls to zero, which averages out their noise.
    """
    batches = min(rows, max(_FEWEST_BATCHES, rows // BATCH))
    rng = np.random.default_rng(seed)
    order = np.concatenate(
        [rng.permutation(batches) for _ in range(max(epochs, -(-fewest_steps // batches)))]
    )
    steps = len(order)
    return [
        (
            n * rows // batches,
            (n + 1) * rows // batches,
            min(1, (i + 1) / (_WARM_UP * steps)) * (1 - i / steps),
        )
        for i, n in enumerate(order.tolist())
    ]
