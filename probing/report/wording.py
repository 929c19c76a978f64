"""How numbers and families are written, and the names of their files."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from baselines.runtime.files import digest
from probing.encoders.families import FAMILIES, family_name
from probing.records.schema import Row
from probing.statistics.selection import Family, family
from probing.statistics.significance import ALPHA

_BOUNDS = {"upper-bound": "Upper bound", "majority": "Majority"}


def number(value: float | None, digits: int = 1) -> str:
    """A score, or nothing.

    >>> number(61.84), number(-0.01), number(None)
    ('61.8', '0.0', '')
    """
    return "" if value is None else f"{round(value, digits) + 0.0:.{digits}f}"


def interval(line: Mapping[str, Any], low: str = "ci_low", high: str = "ci_high") -> str:
    """`96.1–96.9`, or nothing."""
    return "" if line[low] is None else f"{line[low]:.1f}{' to ' if line[low] < 0 else '–'}{line[high]:.1f}"


def signed(value: float) -> str:
    """`+1.2` or `−0.04`."""
    return f"{value:+.{1 if abs(value) >= 0.1 else 2}f}".replace("-", "−")


def p_value(p: float) -> str:
    """`p < 0.001` or `p = 0.042`. A significant one is never rounded up to the level."""
    if p < ALPHA <= round(p, 3):
        return f"p < {ALPHA}"
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}" if p < 0.1 else f"p = {p:.2f}"


def count(amount: int | None, noun: str = "") -> str:
    """`1 row`, `1,200 rows`, `1,200`, or nothing."""
    return "" if amount is None else f"{amount:,}" + f" {noun}{'s' * (amount != 1)}" * bool(noun)


def listing(items: Iterable[str]) -> str:
    """`a, b and c`, without repeats."""
    *others, last = dict.fromkeys(items)
    return f"{', '.join(others)} and {last}" if others else last


def facts(value: object) -> str:
    """A value, or `name: value; name: value` for those of a mapping that are not empty."""
    if isinstance(value, Mapping):
        return "; ".join(f"{name.replace('_', ' ')}: {own}" for name, own in value.items() if own)
    return str(value)


def heading(text: str) -> str:
    """With a capital in front. `str.capitalize` would also turn F1 into f1."""
    return text[:1].upper() + text[1:]


def names(rows: Iterable[Row]) -> dict[Family, str]:
    """Each family's name for people. Those that would share one get their model's whole name or path."""
    titles = {own: _BOUNDS.get(own[0]) or family_name(*own) for own in map(family, rows)}
    uses = Counter(titles.values())
    return {own: name + f" ({own[1]})" * bool(own[1] and uses[name] > 1) for own, name in titles.items()}


def slug(text: str) -> str:
    """Text as part of a file name. Different texts stay different, even where case is ignored.

    >>> slug("wsj-sample"), slug("My trees")[:9]
    ('wsj-sample', 'my-trees-')
    """
    plain = re.sub(r"[^a-z0-9]+", "-", text.lower())[-40:].strip("-")
    return text if text and plain == text else f"{plain}-{digest(text)[:6]}".lstrip("-")


def family_slug(row: Row) -> str:
    """A family as part of a file name. It stays the same when other models are added."""
    usual = not row.model or (row.encoder in FAMILIES and row.model == FAMILIES[row.encoder].weights.default)
    return slug(row.encoder if usual else f"{row.encoder} {row.model}")
