"""The variants, as the product of a few small tables. Listing them loads no model."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product

from baselines.errors import UserError, unknown_name
from baselines.pooling import POOLS

DEFAULT_TRANSFORMER = "google-bert/bert-base-uncased"
DEFAULT_DEPTH = 12
AXES = ("subwords", "pool", "layer")
SUBWORDS = ("mean", "pieces")
ELMO_LAYERS = ("0", "1", "2", "all")
WORD_POOLS = ("heuristic", "avg", "max", "max+avg")


@dataclass(frozen=True)
class Variant:
    """One way to encode a phrase. An axis that the encoder does not have is "".

    >>> print(Variant("bert", "mean", "max+avg", "7"))
    bert subwords=mean pool=max+avg layer=7
    """

    encoder: str
    subwords: str = ""
    pool: str = ""
    layer: str = ""

    def __str__(self) -> str:
        return " ".join(
            [self.encoder, *(f"{axis}={getattr(self, axis)}" for axis in AXES if getattr(self, axis))]
        )

    @property
    def layers(self) -> tuple[int, ...]:
        """The layers that it pools; layer 0 for context-free vectors."""
        first, _, last = {"all": "0..2", "": "0"}.get(self.layer, self.layer).partition("..")
        return tuple(range(int(first), int(last or first) + 1))


def _axes(depth: int) -> dict[str, tuple[Sequence[str], ...]]:
    cuts = [round(depth * part / 3) for part in range(4)]
    thirds = [f"{low + 1}..{high}" for low, high in zip(cuts, cuts[1:], strict=False) if high - low > 1]
    transformer = (SUBWORDS, tuple(POOLS), [*map(str, range(1, depth + 1)), *thirds])
    return {
        "elmo": ([""], ["heuristic"], ELMO_LAYERS),
        "elmo-ci": ([""], WORD_POOLS),
        "bert": transformer,
        "bert-random": transformer,
        "bert-ci": ([""], WORD_POOLS),
        "span-length": (),
    }


ENCODERS = tuple(_axes(DEFAULT_DEPTH))


def variants(encoder: str | None = None, depth: int = DEFAULT_DEPTH) -> list[Variant]:
    """The variants of one encoder; by default, those of ELMo, ELMo_CI and BERT.

    Args:
        depth: the transformer's number of layers. Each layer is a variant, and so is each third of them.

    >>> len(variants("bert")), len(variants())
    (180, 188)
    """
    if encoder is None:
        return [variant for name in ("elmo", "elmo-ci", "bert") for variant in variants(name, depth)]
    if encoder not in ENCODERS:
        raise unknown_name("encoder", encoder, ENCODERS)
    return [Variant(encoder, *values) for values in product(*_axes(depth)[encoder])]


def narrow(candidates: Sequence[Variant], **wanted: Iterable[str | int] | None) -> list[Variant]:
    """The candidates with one of the wanted values on each axis. Those without the axis all stay.

    A value that no candidate has is a `UserError` that says which ones there are.

    >>> [str(variant) for variant in narrow(variants("bert"), pool=["avg+max"], layer=["1-4"])]
    ['bert subwords=mean pool=max+avg layer=1..4', 'bert subwords=pieces pool=max+avg layer=1..4']
    """
    kept = list(candidates)
    for axis, values in wanted.items():
        if values is None:
            continue
        known = list(dict.fromkeys(filter(None, (getattr(variant, axis) for variant in candidates))))
        if not known:
            names = ", ".join(dict.fromkeys(variant.encoder for variant in candidates))
            raise UserError(f"{names} has no choice of {axis}")
        chosen = {_spelling(axis, str(value), known) for value in values}
        kept = [variant for variant in kept if getattr(variant, axis) in {"", *chosen}]
    return kept


def _spelling(axis: str, value: str, known: Sequence[str]) -> str:
    """The one of `known` that `value` means."""
    typed = re.sub(r"(?<=\d)[-–](?=\d)", "..", value.lower().replace(" ", ""))
    for name in known:
        if sorted(name.split("+")) == sorted(typed.split("+")):
            return name
    if axis != "layer":
        raise unknown_name(axis, value, known)
    numbers = sorted(int(name) for name in known if name.isdigit())
    others = "".join(f", {name}" for name in known if not name.isdigit())
    raise UserError(f"there is no layer {value}. Choose from: {numbers[0]} to {numbers[-1]}{others}")
