"""Standardising a block's vectors, and folding away columns that are differences of others."""

from __future__ import annotations

from torch import Tensor

# Several passes over so many values stay in the processor's cache.
_RUN_VALUES = 1 << 19


def usable(deviation: Tensor, mean: Tensor) -> Tensor:
    """Deviations to divide by. A column that is constant but for rounding must not get unit variance."""
    return deviation.masked_fill(deviation <= 1e-6 * mean.abs() + 1e-30, 1.0)


class Standardiser:
    """Gives each column a mean of 0 and a deviation of 1, except for those that it folds.

    In [x; y; ...; x - y], the standardised difference is d = a x + b y, of the standardised x and y. With
    c = 1 / (1 + sqrt(1 + a² + b²)), the two columns x + c a d and y + c b d have the same inner products as
    those three. A linear probe therefore has the same optimum on them, under the same penalty.

    Args:
        mean, deviation: (dim,), of the whole vectors.
        differences: the width of x, or 0 to fold nothing.
    """

    def __init__(self, mean: Tensor, deviation: Tensor, differences: int = 0) -> None:
        self.dim, self._folded = len(mean) - differences, differences
        self._mean, self._deviation = mean[: self.dim], deviation[: self.dim]
        self._a = deviation[:differences] / deviation[self.dim :]
        self._b = -deviation[differences : 2 * differences] / deviation[self.dim :]
        self._c = 1 / (1 + (1 + self._a**2 + self._b**2).sqrt())

    def apply(self, vectors: Tensor) -> None:
        """Change (rows, self.dim), which lacks the folded columns, in place."""
        width, first, second = self._folded, self._c * self._a, self._c * self._b
        for run in vectors.split(max(1, _RUN_VALUES // self.dim) if vectors.is_cpu else len(vectors)):
            run.sub_(self._mean).div_(self._deviation)
            if width:
                x, y = run[:, :width], run[:, width : 2 * width]
                difference = (x * self._a).addcmul_(y, self._b)
                x.addcmul_(difference, first)
                y.addcmul_(difference, second)
