"""Online codelength (Voita and Titov 2020): the bits that the training labels cost, given the vectors.

The first portion of the labels is sent in a uniform code. Each later one is coded by a linear probe trained
on all that came before it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

from probing.methods.probes.linear import fit_linear
from probing.methods.probes.probe import Labelled, Probe

PERCENTAGES = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.25, 12.5, 25, 50, 100)


@dataclass
class Code:
    """Attributes: `curve` has [training spans, bits per span on the next portion, dev accuracy] rows."""

    bits: float
    uniform_bits: float
    curve: list[list[float]] = field(default_factory=list)

    @property
    def scores(self) -> dict[str, float]:
        """As a record holds them."""
        compression = self.uniform_bits / self.bits if self.uniform_bits else 1.0
        return {"codelength_kbits": self.bits / 1000, "compression": compression}


def online_codes(
    train: Labelled, dev: Labelled, members: Sequence[Sequence[int]], classes: int, seed: int
) -> list[Code]:
    """Each variant's code. The arguments are those of `fit_linear`."""
    rows = len(train.labels)
    ends = sorted({max(1, round(rows * percent / 100)) for percent in PERCENTAGES})
    codes = [Code(ends[0] * math.log2(classes), rows * math.log2(classes)) for _ in members]
    for start, stop in pairwise(ends):
        probes = fit_linear(train.first(start), dev, members, classes, seed, partial(_mean_bits, start))
        for code, probe, blocks in zip(codes, probes, members, strict=True):
            bits = probe.bits(train.only(blocks).first(stop), trained_on=start, start=start)
            accuracy = 100 * float((probe.predict(dev.only(blocks)) == dev.labels).float().mean())
            code.bits += bits
            code.curve.append([start, round(bits / (stop - start), 5), round(accuracy, 4)])
    return codes


def _mean_bits(trained_on: int, probe: Probe, dev: Labelled) -> float:
    return probe.bits(dev, trained_on) / len(dev.labels)
