"""One encoder, from the names of its variant."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from baselines.catalogue import AXES, Variant, check_values
from baselines.encoder import PhraseEncoder
from baselines.errors import UserError
from baselines.families import family
from baselines.resources import Resources
from baselines.runtime.settings import Runtime


def load(
    encoder: str | Variant,
    *,
    subwords: str | None = None,
    pool: str | None = None,
    layer: str | int | None = None,
    model: str | os.PathLike[str] | None = None,
    device: str = "cpu",
    seed: int = 0,
    cache_dir: str | os.PathLike[str] | None = None,
    offline: bool = False,
    trust_remote_code: bool = False,
) -> PhraseEncoder:
    """One variant's encoder, in float32.

    Args:
        encoder: an encoder's name, with a value for each axis that has several; or one of `variants()`.
        model: the transformer's hub name or folder, or ELMo's official name or folder.
        seed: of `bert-random`.

    >>> encoder = load("bert", subwords="mean", pool="max+avg", layer="7")
    >>> encoder.encode([["the", "cat", "sat"]], [[(0, 2), (0, 3)]]).shape
    torch.Size([2, 1536])
    """
    given = {"subwords": subwords, "pool": pool, "layer": layer}
    if isinstance(encoder, Variant):
        given = {axis: getattr(encoder, axis) for axis in AXES}
        model, encoder = model or encoder.model, encoder.encoder
    folder = None if cache_dir is None else Path(cache_dir)
    resources = Resources(Runtime(str(device), "float32", folder, offline, trust_remote_code), seed)
    wanted = {axis: [value] for axis, value in given.items() if value is not None and value != ""}
    entry, name = family(encoder), os.fspath(model or "")
    grid = entry.grid_of(name, resources)
    check_values([grid], wanted, encoder)
    return entry.build(only(grid.variants(encoder, name, wanted), encoder + " needs {}=..."), resources)


def only(variants: Sequence[Variant], request: str) -> Variant:
    """The one variant, or a `UserError` that begins with `request`, whose `{}` is the axis left open."""
    for axis in ("encoder", "model", *AXES):
        if len(values := dict.fromkeys(getattr(variant, axis) for variant in variants)) > 1:
            raise UserError(f"{request.replace('{}', axis)}, one of: {', '.join(values)}")
    return variants[0]
