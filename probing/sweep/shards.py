"""Splitting a sweep into parts, the same way on every machine."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from baselines.catalogue import Variant
from baselines.errors import UserError

Bundler = Callable[[Sequence[Variant]], list[list[Variant]]]


class Shard(NamedTuple):
    """Part `number` of `parts`, counted from 1."""

    number: int = 1
    parts: int = 1

    @classmethod
    def parse(cls, text: str) -> Shard:
        """From `I/N`."""
        match = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", text)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise UserError(f"--shard takes I/N with I from 1 to N, such as 2/4, not {text!r}")
        return cls(int(match[1]), int(match[2]))

    def of(self, variants: Sequence[Variant], bundled: Bundler | None = None) -> list[Variant]:
        """This part's variants. Those that can share blocks stay together, so a part may be empty."""
        loads = [0] * self.parts
        own: set[Variant] = set()
        for bundle in sorted((bundled or bundles)(variants), key=len, reverse=True):
            lightest = loads.index(min(loads))
            loads[lightest] += len(bundle)
            if lightest == self.number - 1:
                own.update(bundle)
        return [variant for variant in variants if variant in own]


def bundles(variants: Sequence[Variant]) -> list[list[Variant]]:
    """The variants, joined where one family and subword mode pools the same layer."""
    found: list[list[Variant]] = []
    for variant in sorted(variants, key=lambda variant: -len(variant.layers)):
        for bundle in found:
            head = bundle[0]
            same = replace(head, pool=variant.pool, layer=variant.layer) == variant
            if same and variant.layers[0] in head.layers:
                bundle.append(variant)
                break
        else:
            found.append([variant])
    return found


def by_family(variants: Sequence[Variant]) -> list[list[Variant]]:
    """The variants, joined where they have the same encoder and model."""
    families = dict.fromkeys((variant.encoder, variant.model) for variant in variants)
    return [[variant for variant in variants if (variant.encoder, variant.model) == own] for own in families]
