"""From the names on a command line to variants, and from variants to encoders. Listing imports no torch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.metadata import entry_points
from typing import Any

from baselines.encoder import PhraseEncoder, Sentences, Variant
from baselines.errors import UserError, unknown_name
from baselines.families import GENERAL_CONTROLS, Loader, check_values
from baselines.runtime.settings import PROMPTED, Runtime
from probing.encoders.families import ALL, FAMILIES, model_label
from probing.records.schema import BOUNDS

ENTRY_POINT_GROUP = "phrase_probe.encoders"


class Registry(Loader):
    """The loader of one run, which also knows `all`, several models for a family, and the user's encoders.

    Args:
        models: for each `Weights.flag`, the names or paths of its models, or a mapping to them from what
            their rows are to call them. A flag that is left out has its default model.
        objects: encoder objects, under the names that their rows are to have.

    Attributes:
        unavailable: the families, each as a variant without axes, that `select` leaves out.
    """

    def __init__(
        self,
        runtime: Runtime,
        seed: int = 0,
        models: Mapping[str, Sequence[str] | Mapping[str, str] | None] | None = None,
        objects: Mapping[str, Any] | None = None,
        store: bool = True,
        reading: str = PROMPTED,
    ) -> None:
        super().__init__(runtime, seed, store, reading)
        self._plugins = dict(objects or {})
        if taken := set(self._plugins).intersection(("all", *FAMILIES, *BOUNDS)):
            raise UserError(f"{taken.pop()} is the name of a built-in row; give your encoder another")
        for weights in (family.weights for family in FAMILIES.values()):
            if isinstance(given := (models or {}).get(weights.flag), Mapping):
                self.sources[weights.flag] = given
            elif given:
                self.sources[weights.flag] = {model_label(weights, name): name for name in given}
        self.unavailable: set[Variant] = set()

    def models(self, encoder: str) -> list[str]:
        """The `Variant.model` of each model that stands behind `encoder` in this run."""
        return list(self.sources.get(FAMILIES[encoder].weights.flag, [""])) if encoder in FAMILIES else [""]

    def select(
        self, encoders: Sequence[str] = ("all",), protocol: str = "run", /, **wanted: Sequence[str] | None
    ) -> list[Variant]:
        """The variants of those encoders that have the wanted `subwords`, `pool` and `layer`.

        An encoder that is asked for by name must keep a variant with each model. Under `all` it may drop
        out.

        Args:
            protocol: `suite` sweeps its own grid on the axes that are left out. Under `run`, a value that
                some family sweeps selects only in the named encoders and the families that sweep it.
        """
        named = [self.name(encoder) for encoder in encoders]
        names = self.names(encoders)
        families = [(name, model) for name in names for model in self.models(name)]
        grids = {(n, m): self.grid(n, m) for n, m in families if Variant(n, model=m) not in self.unavailable}
        check_values(list(grids.values()), wanted, ", ".join(names))
        usual = {
            (axis, value) for grid in grids.values() for axis in grid.swept for value in grid.swept[axis]
        }
        selected = []
        for (name, model), grid in grids.items():
            if name not in named and protocol == "run":
                extra = {
                    axis: [v for v in values if (axis, v) not in usual] for axis, values in grid.extra.items()
                }
                grid = replace(grid, extra=extra)
            axes = {
                axis: wanted.get(axis) or (grid.suite.get(axis) if protocol == "suite" else None)
                for axis in grid.swept
            }
            selected += (found := grid.variants(name, model, axes))
            if name in named and not found:
                try:
                    check_values([grid], axes, name)
                except UserError as error:
                    raise UserError(f"{model or name}: {error}") from None
        return selected

    def controls(self, chosen: Sequence[Variant]) -> list[Variant]:
        """The controls of these variants' families."""
        found = [Variant(name) for name in GENERAL_CONTROLS]
        for variant in (variant for variant in chosen if variant.encoder in FAMILIES):
            family = FAMILIES[variant.encoder]
            for name in family.controls:
                model = variant.model if FAMILIES[name].weights.flag == family.weights.flag else ""
                if FAMILIES[name].grid is family.grid:
                    found.append(replace(variant, encoder=name, model=model))
                else:
                    found += self.grid(name, model).variants(name, model)
        return list(dict.fromkeys(found))

    def load(self, variant: Variant, sample: Sentences) -> PhraseEncoder:
        """The encoder of `variant`. A user's own is tried on the first few sentences of `sample`."""
        if variant.encoder in FAMILIES:
            return self.shared(variant, lambda: self.build(variant))
        return self.shared(variant, lambda: self._plugin(variant.encoder, sample))

    def names(self, encoders: Sequence[str]) -> list[str]:
        """The distinct encoders that these mean."""
        groups = (ALL if name == "all" else [name] for name in map(self.name, encoders))
        return list(dict.fromkeys(name for group in groups for name in group))

    def name(self, typed: str) -> str:
        """The name of the encoder that `typed` means."""
        if (plain := typed.lower().replace("_", "-")) in ("all", *FAMILIES):
            return plain
        if ":" in typed or typed in {*FAMILIES, *self._plugins} or typed in _installed():
            return typed
        raise unknown_name("encoder", typed, ["all", *FAMILIES, *_installed(), "package.module:Class"])

    def _plugin(self, name: str, sample: Sentences) -> PhraseEncoder:
        from probing.encoders.plugins import Plugin, build

        if name in self._plugins:
            return Plugin(name, self._plugins[name], sample)
        return Plugin(name, build(name if ":" in name else _installed()[name], self.runtime), sample)


def _installed() -> dict[str, str]:
    return {point.name: point.value for point in entry_points(group=ENTRY_POINT_GROUP)}
