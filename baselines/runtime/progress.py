"""Progress bars, shown on a terminal only."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress(items: Iterable[Any] | None = None, *, label: str, **options: Any) -> tqdm:
    """A bar with the time left, on standard error. It appears once the work has taken a second."""
    return tqdm(items, desc=label, disable=None, leave=False, delay=1, dynamic_ncols=True, **options)
