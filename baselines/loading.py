"""From a variant to its `PhraseEncoder`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from baselines.catalogue import AXES, DEFAULT_DEPTH, DEFAULT_TRANSFORMER, Variant, narrow, variants
from baselines.encoder import PhraseEncoder
from baselines.errors import Unavailable, UserError
from baselines.runtime.settings import Runtime
from baselines.transformer.hub import Pretrained

if TYPE_CHECKING:
    from baselines.backbone import Backbone


class Loader:
    """Builds encoders, so that variants of one model share its weights and its forward pass.

    Args:
        seed: of the untrained controls.
        store: keep hidden states on disk, in half precision.
    """

    def __init__(self, runtime: Runtime, seed: int = 0, store: bool = False) -> None:
        self._runtime, self._seed, self._store = runtime, seed, store
        self._transformers: dict[str, Pretrained] = {}
        self._backbones: dict[tuple[str, str | None], Backbone | Unavailable] = {}

    def variants(self, encoder: str, model: str | None = None) -> list[Variant]:
        """The variants of `encoder`. A transformer other than the default is opened, for its depth."""
        deep = encoder in ("bert", "bert-random") and model not in (None, DEFAULT_TRANSFORMER)
        return variants(encoder, self._transformer(model).depth if deep else DEFAULT_DEPTH)

    def load(self, variant: Variant, model: str | None = None) -> PhraseEncoder:
        """The encoder of a variant. Its weights load when it first encodes."""
        from baselines.controls import SpanLength
        from baselines.pooled import PooledEncoder
        from baselines.runtime.devices import resolve_device

        if variant.encoder == "span-length":
            return SpanLength(resolve_device(self._runtime.device))
        key = (variant.encoder, model)
        if key not in self._backbones:
            try:
                self._backbones[key] = self._backbone(variant.encoder, model)
            except Unavailable as error:
                self._backbones[key] = error
        if isinstance(backbone := self._backbones[key], Unavailable):
            raise backbone
        return PooledEncoder(backbone, variant.subwords, variant.pool, variant.layers)

    def _transformer(self, model: str | None) -> Pretrained:
        name = model or DEFAULT_TRANSFORMER
        if name not in self._transformers:
            self._transformers[name] = Pretrained(name, self._runtime)
        return self._transformers[name]

    def _backbone(self, encoder: str, model: str | None) -> Backbone:
        from baselines.backbone import WordBackbone
        from baselines.transformer.backbone import TransformerBackbone

        if encoder in ("elmo", "elmo-ci"):
            from baselines.elmo import find_elmo
            from baselines.elmo.backbone import ElmoBackbone

            return ElmoBackbone(
                find_elmo(model, self._runtime), encoder == "elmo", self._runtime, self._store
            )
        if encoder == "bert-ci":
            from baselines.word_vectors import load_word_vectors

            vectors = load_word_vectors(model or DEFAULT_TRANSFORMER, self._runtime)
            return WordBackbone(vectors, vectors.dim, vectors.fingerprint, self._runtime)
        seed = self._seed if encoder == "bert-random" else None
        return TransformerBackbone(self._transformer(model), seed, self._store)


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
        given, encoder = {axis: getattr(encoder, axis) for axis in AXES}, encoder.encoder
    folder = None if cache_dir is None else Path(cache_dir)
    loader = Loader(Runtime(str(device), "float32", folder, offline, trust_remote_code), seed)
    name = None if model is None else os.fspath(model)
    wanted = {axis: [value] for axis, value in given.items() if value is not None and value != ""}
    found = narrow(loader.variants(encoder, name), **wanted)
    for axis in AXES:
        if len(values := dict.fromkeys(getattr(variant, axis) for variant in found)) > 1:
            raise UserError(f"{encoder} needs {axis}=..., one of: {', '.join(values)}")
    return loader.load(found[0], name)
