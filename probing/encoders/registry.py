"""From the names on a command line to variants, and from variants to encoders. Listing imports no torch."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Any

from baselines import catalogue
from baselines.catalogue import DEFAULT_TRANSFORMER, Variant, narrow
from baselines.encoder import PhraseEncoder
from baselines.errors import UserError, unknown_name
from baselines.loading import Loader
from baselines.runtime.settings import Runtime
from probing.corpora.types import Dataset
from probing.records.schema import BOUNDS

ENTRY_POINT_GROUP = "phrase_probe.encoders"
DIORA_ENCODERS = ("diora", "diora-cb", "diora-cb-scores", "diora-random")
ALL = ("bert", "elmo", "elmo-ci", "diora", "diora-cb", "diora-cb-scores")
SHIPPED = "shipped"
_SAMPLE_SENTENCES = 8
_BUILT_IN = ("all", *catalogue.ENCODERS, *DIORA_ENCODERS)


@dataclass(frozen=True)
class Models:
    """The weights that stand behind each family's name. None is the paper's ELMo, or a shipped checkpoint."""

    transformer: str = DEFAULT_TRANSFORMER
    elmo: str | None = None
    diora: str | None = None
    diora_cb: str | None = None

    def behind(self, encoder: str) -> str | None:
        """The name or path that `encoder` loads."""
        if encoder in DIORA_ENCODERS:
            return self.diora_cb if "-cb" in encoder else self.diora
        if encoder in catalogue.ENCODERS:
            return {"bert": self.transformer, "elmo": self.elmo}.get(encoder.partition("-")[0])
        return None

    def label(self, encoder: str) -> str:
        """The `model` column of `encoder`'s rows."""
        if given := self.behind(encoder):
            return os.path.normpath(given).replace(os.sep, "/")
        if encoder in ("elmo", "elmo-ci"):
            from baselines.elmo import PAPER_ELMO

            return PAPER_ELMO
        return SHIPPED if encoder in DIORA_ENCODERS else ""


class Registry:
    """Lists and builds the encoders of one run.

    Args:
        own: encoder objects, under the names that their rows are to have.
    """

    def __init__(
        self, models: Models, runtime: Runtime, seed: int = 0, own: Mapping[str, Any] | None = None
    ) -> None:
        self.models, self.runtime, self.seed = models, runtime, seed
        self._own = dict(own or {})
        if taken := set(self._own).intersection((*_BUILT_IN, *BOUNDS)):
            raise UserError(f"{taken.pop()} is the name of a built-in row; give your encoder another")
        self._loader = Loader(runtime, seed, store=True)
        self._built: dict[Variant, PhraseEncoder] = {}

    def select(self, encoders: Sequence[str] = ("all",), **wanted: Sequence[str] | None) -> list[Variant]:
        """The variants of those encoders that have the wanted `subwords`, `pool` and `layer`.

        An encoder that is asked for by name must keep a variant; under `all` it may drop out.
        """
        named = [self._name(encoder) for encoder in encoders]
        families = {name: self._variants(name) for n in named for name in (ALL if n == "all" else [n])}
        selected = narrow([variant for own in families.values() for variant in own], **wanted)
        for name in set(named) - {"all", *(variant.encoder for variant in selected)}:
            axes = {axis: values for axis, values in wanted.items() if getattr(families[name][0], axis)}
            narrow(families[name], **axes)  # Raises the error that says what this encoder does have.
        return selected

    def load(self, variant: Variant, dataset: Dataset) -> PhraseEncoder:
        """The encoder of `variant`. A user's own is tried on a few sentences of `dataset`."""
        if variant not in self._built:
            self._built[variant] = self._build(variant, dataset)
        return self._built[variant]

    def _build(self, variant: Variant, dataset: Dataset) -> PhraseEncoder:
        name = variant.encoder
        model = self.models.behind(name)
        if name in catalogue.ENCODERS:
            return self._loader.load(variant, model)
        if name in DIORA_ENCODERS:
            from diora_model import DioraEncoder

            return DioraEncoder(model, kind=name, runtime=self.runtime, elmo=self.models.elmo, seed=self.seed)
        from baselines.runtime.devices import resolve_device
        from probing.encoders.plugins import Plugin, build

        if name not in self._own:
            reference = name if ":" in name else _installed()[name]
            self._own[name] = build(reference, str(resolve_device(self.runtime.device)))
        return Plugin(name, self._own[name], [s.words for s in dataset.train[:_SAMPLE_SENTENCES]])

    def _name(self, typed: str) -> str:
        if (plain := typed.lower().replace("_", "-")) in _BUILT_IN:
            return plain
        if ":" in typed or typed in self._own or typed in _installed():
            return typed
        raise unknown_name("encoder", typed, [*_BUILT_IN, *_installed(), "package.module:Class"])

    def _variants(self, name: str) -> list[Variant]:
        if name in catalogue.ENCODERS:
            return self._loader.variants(name, self.models.behind(name))
        return [Variant(name)]


def _installed() -> dict[str, str]:
    return {point.name: point.value for point in entry_points(group=ENTRY_POINT_GROUP)}
