"""From a name to an encoder: the table of families, their axes, and the loader. It imports no torch."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import pairwise, product
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from baselines.elmo import MINI
from baselines.encoder import AXES, MIX, PhraseEncoder, Variant
from baselines.errors import Inapplicable, Unavailable, UserError, unknown_name
from baselines.pooling import ATTENTION, EXTRA_POOLS, PHRASE, POOLS, SENTENCE, SENTENCE_POOLS
from baselines.runtime.settings import DEFAULT_TRANSFORMER, PAPER_ELMO, PROMPTED, READINGS, Runtime
from baselines.transformer.hub import Pretrained

if TYPE_CHECKING:
    from baselines.backbone import Backbone

DEFAULT_DEPTH = 12
SUBWORDS = ("mean", "pieces")

Wanted = Mapping[str, Iterable[str | int] | None]


@dataclass(frozen=True)
class Grid:
    """The values of an encoder's axes.

    Attributes:
        swept: for each axis that it has, the values that run when none is named.
        extra: the values that run only when they are named.
        suite: what the suite sweeps instead, as a user would type it.
        depth: the top layer, which `last` and shares such as `50%` refer to.
    """

    swept: Mapping[str, Sequence[str]] = field(default_factory=dict)
    extra: Mapping[str, Sequence[str]] = field(default_factory=dict)
    suite: Mapping[str, Sequence[str]] = field(default_factory=dict)
    depth: int = 0

    def values(self, axis: str) -> list[str]:
        """All the values of an axis, the swept ones first."""
        return list(dict.fromkeys([*self.swept.get(axis, ()), *self.extra.get(axis, ())]))

    def meanings(self, axis: str, typed: str | int) -> list[str]:
        """The values of `axis` that `typed` stands for; none if it is unknown here.

        >>> Grid({"layer": ["1", "2", "3"]}, depth=3).meanings("layer", "50%")
        ['2']
        """
        text = re.sub(r"(?<=\d)[-–](?=\d)", "..", str(typed).lower().replace(" ", ""))
        meant = [text]
        if axis == "pool" and text in ("extra", "all"):
            meant = [*EXTRA_POOLS, ATTENTION, *(self.swept.get(axis, ()) if text == "all" else ())]
        elif axis == "layer" and re.fullmatch(r"last|[0-9]{1,3}(\.[0-9]+)?%", text):
            share = Fraction(text.replace("last", "100").removesuffix("%")) / 100
            meant = [str(math.ceil(share * self.depth))]
        parts = [sorted(name.split("+")) for name in meant]
        return [name for name in self.values(axis) if sorted(name.split("+")) in parts]

    def variants(self, encoder: str, model: str = "", wanted: Wanted | None = None) -> list[Variant]:
        """The variants that have a wanted value on each axis. An axis that is not named is swept.

        >>> grid = Grid({"pool": ["max", "max+avg"], "layer": ["1", "1..4"]})
        >>> print(*grid.variants("mine", wanted={"pool": ["avg+max"], "layer": ["1-4"]}))
        mine pool=max+avg layer=1..4
        """
        axes = {}
        for axis, swept in self.swept.items():
            typed = (wanted or {}).get(axis)
            meant = swept if typed is None else {name for text in typed for name in self.meanings(axis, text)}
            axes[axis] = [name for name in self.values(axis) if name in meant]
        return [
            Variant(encoder, model=model, **dict(zip(axes, values, strict=True)))
            for values in product(*axes.values())
        ]


def check_values(grids: Sequence[Grid], wanted: Wanted, encoders: str) -> None:
    """Raise a `UserError` for a wanted value that none of the grids has, and say which ones there are."""
    for axis, values in wanted.items():
        known = list(dict.fromkeys(name for grid in grids for name in grid.values(axis)))
        for value in values or ():
            if any(grid.meanings(axis, value) for grid in grids):
                continue
            if not known:
                raise UserError(f"{encoders} has no choice of {axis}")
            numbers = sorted(
                int(name) for grid in grids for name in grid.swept.get(axis, ()) if name.isdigit()
            )
            if not numbers:
                raise unknown_name(axis, str(value), known)
            others = ", ".join(
                name for name in [*known, "last"] if not name.isdigit() or int(name) < numbers[0]
            )
            raise UserError(
                f"there is no {axis} {value}. Choose from: {numbers[0]} to {numbers[-1]}, {others}, "
                "or a share of the depth such as 50%"
            )


Thing = TypeVar("Thing")


Builder = Callable[[Variant, "Loader"], PhraseEncoder]
GENERAL_CONTROLS = ("span-length", "random")
SUITE_POOLS = ("avg", "max", "first", "last", "endpoint", "heuristic")
SUITE_LAYERS = ("1", "33%", "50%", "66%", "83%", "last")


@dataclass(frozen=True)
class Weights:
    """A kind of model that can stand behind a family.

    Attributes:
        flag: the option that names such a model, as argparse spells it.
        default: the `model` column where none is named.
        titles: what people call the well-known ones.
        depth: a model's number of layers, for grids that depend on it.
        suffixes: for models that are named by an ending on the family's title, and not in brackets.
    """

    flag: str = ""
    default: str = ""
    titles: Mapping[str, str] = field(default_factory=dict)
    depth: Callable[[str, Loader], int] = lambda model, loader: 0
    suffixes: Mapping[str, str] = field(default_factory=dict)

    def title(self, model: str) -> str:
        """What people call a model: its known title, or else the end of its name or path."""
        parts = model.rstrip("/").split("/")
        in_every_run = parts[-1] in ("best.safetensors", "last.safetensors")
        return self.titles.get(model, "/".join(parts[-2:]) if in_every_run else parts[-1])


@dataclass(frozen=True)
class Family:
    """An encoder's entry in the table.

    Attributes:
        title: its name for people, with `{}` for the title of its model.
        grid: its axes, given its model's depth.
        controls: the families that show what its score is worth. They run on the same model, and one that
            has the same `grid` runs only as this family's chosen variant did.
        projected: whether the comparison also clusters it at the width of DIORA's code scores.
        version: raised with a change that moves its vectors, so that tables mark the older rows.
    """

    title: str
    build: Builder
    grid: Callable[[int], Grid] = lambda depth: Grid()
    weights: Weights = Weights()
    controls: tuple[str, ...] = GENERAL_CONTROLS
    is_control: bool = False
    projected: bool = False
    version: int = 1

    def name(self, model: str = "") -> str:
        """The name for people of this family with that model.

        >>> FAMILIES["bert"].name("FacebookAI/roberta-base"), FAMILIES["elmo"].name("mini")
        ('RoBERTa-base', 'ELMo-mini')
        """
        model = model or self.weights.default
        if model in self.weights.suffixes:
            return self.title.replace(" ({})", self.weights.suffixes[model])
        return self.title.replace("{}", self.weights.title(model)).replace(" ()", "")


def pooled(backbone: Callable[[str, Loader], Backbone]) -> Builder:
    """The builder of a family whose variants pool the layers of `backbone(model, loader)`."""

    def build(variant: Variant, loader: Loader) -> PhraseEncoder:
        from baselines.backbone import LearnedEncoder, PooledEncoder

        shared = loader.shared((backbone, variant.model), lambda: backbone(variant.model, loader))
        if variant.pool == ATTENTION or variant.layer == MIX:
            return LearnedEncoder(shared, variant)
        return PooledEncoder(shared, variant.subwords, variant.pool, variant.layers)

    return build


def _transformer(trained: bool) -> Builder:
    """The builder of a transformer's variants, with its trained weights or with random ones."""

    def backbone(model: str, loader: Loader) -> Any:
        from baselines.transformer.backbone import TransformerBackbone

        return TransformerBackbone(loader.pretrained(model), None if trained else loader.seed, loader.store)

    def build(variant: Variant, loader: Loader) -> PhraseEncoder:
        model, alone = variant.model, variant.pool == PHRASE
        if not (alone or (variant.pool == SENTENCE and loader.pretrained(model).is_sentence_model)):
            return pooled(backbone)(variant, loader)
        from baselines.backbone import PooledEncoder
        from baselines.transformer.sentences import SentenceBackbone, WithoutContext

        if variant.layer == MIX:
            raise Inapplicable(f"the {variant.pool} pooling of this model takes no mix of layers")
        transformer = loader.shared((backbone, model), lambda: backbone(model, loader))
        store = loader.store and not alone
        sentences = loader.shared((backbone, model, alone), lambda: SentenceBackbone(transformer, store))
        encoder = PooledEncoder(sentences, "pieces", SENTENCE, variant.layers)
        return WithoutContext(encoder) if alone else encoder

    return build


def _elmo(contextual: bool = True, trained: bool = True) -> Builder:
    """The builder of ELMo's variants: of its layers, or of its character CNN alone."""

    def backbone(model: str, loader: Loader) -> Backbone:
        from baselines.controls import UntrainedElmo
        from baselines.elmo.files import find_elmo
        from baselines.elmo.model import ElmoBackbone

        files = loader.shared((find_elmo, model), lambda: find_elmo(model or None, loader.runtime))
        if trained:
            return ElmoBackbone(files, contextual, loader.runtime, loader.store)
        return UntrainedElmo(files, loader.seed, loader.runtime, loader.store)

    return pooled(backbone)


def _input_embeddings(model: str, loader: Loader) -> Backbone:
    from baselines.word_vectors import WordBackbone

    return WordBackbone(model or DEFAULT_TRANSFORMER, loader.runtime)


def _span_length(variant: Variant, loader: Loader) -> PhraseEncoder:
    from baselines.controls import SpanLength

    return SpanLength(loader.runtime)


def _random_vectors(variant: Variant, loader: Loader) -> PhraseEncoder:
    from baselines.controls import RandomVectors

    return RandomVectors(loader.seed, loader.runtime)


def _transformer_grid(depth: int) -> Grid:
    cuts = [round(depth * part / 3) for part in range(4)]
    thirds = [f"{low + 1}..{high}" for low, high in pairwise(cuts) if high - low > 1]
    return Grid(
        {"subwords": SUBWORDS, "pool": [*POOLS], "layer": [*map(str, range(1, depth + 1)), *thirds]},
        extra={"pool": [*EXTRA_POOLS, ATTENTION, *SENTENCE_POOLS, PHRASE], "layer": ["0", MIX]},
        suite={"subwords": ["mean"], "pool": SUITE_POOLS, "layer": SUITE_LAYERS},
        depth=depth,
    )


def _elmo_grid(depth: int) -> Grid:
    return Grid(
        {"pool": ["heuristic"], "layer": ["0", "1", "2", "all"]},
        extra={"pool": [*SUITE_POOLS, *EXTRA_POOLS, ATTENTION], "layer": [MIX]},
        suite={"pool": SUITE_POOLS, "layer": ["0", "1", "2"]},
        depth=2,
    )


def _word_grid(depth: int) -> Grid:
    return Grid(
        {"pool": ["heuristic", "avg", "max", "max+avg"]},
        {"pool": [*EXTRA_POOLS, ATTENTION]},
        {"pool": SUITE_POOLS},
    )


_TRANSFORMER_TITLES = {
    DEFAULT_TRANSFORMER: "BERT-base",
    "FacebookAI/roberta-base": "RoBERTa-base",
    "answerdotai/ModernBERT-base": "ModernBERT-base",
    "openai-community/gpt2": "GPT-2",
}
TRANSFORMERS = Weights(
    "model",
    DEFAULT_TRANSFORMER,
    _TRANSFORMER_TITLES,
    lambda model, loader: loader.pretrained(model).depth if model else DEFAULT_DEPTH,
)
EMBEDDINGS = Weights("model", DEFAULT_TRANSFORMER, _TRANSFORMER_TITLES)
ELMOS = Weights("elmo", PAPER_ELMO, suffixes={PAPER_ELMO: "", MINI: "-mini"})

# Tables show the encoders in this order, and then the controls. `probing.encoders.families` adds DIORA.
FAMILIES = {
    "bert": Family(
        "{}",
        _transformer(trained=True),
        _transformer_grid,
        TRANSFORMERS,
        controls=(*GENERAL_CONTROLS, "bert-random", "bert-ci", "first-word"),
        projected=True,
        version=2,
    ),
    "elmo": Family("ELMo ({})", _elmo(), _elmo_grid, ELMOS, controls=(*GENERAL_CONTROLS, "elmo-random")),
    "elmo-ci": Family("ELMo_CI ({})", _elmo(contextual=False), _word_grid, ELMOS),
    "bert-random": Family(
        "{}, untrained",
        _transformer(trained=False),
        _transformer_grid,
        TRANSFORMERS,
        is_control=True,
        version=2,
    ),
    "bert-ci": Family(
        "{} word embeddings", pooled(_input_embeddings), _word_grid, EMBEDDINGS, is_control=True
    ),
    "first-word": Family(
        "{} embedding of the first word",
        lambda variant, loader: pooled(_input_embeddings)(replace(variant, pool="first"), loader),
        weights=EMBEDDINGS,
        is_control=True,
    ),
    "elmo-random": Family("ELMo ({}), untrained", _elmo(trained=False), _elmo_grid, ELMOS, is_control=True),
    "span-length": Family("Span length", _span_length, is_control=True),
    "random": Family("Random vectors", _random_vectors, is_control=True),
}


@dataclass(eq=False)
class Loader:
    """Turns names into variants, and variants into encoders. Those of one model share its forward pass.

    Attributes:
        seed: of the untrained controls.
        store: keep hidden states on disk, in half precision.
        reading: how transformers read, one of `READINGS`.
        sources: for each `Weights.flag`, the name or path behind each `Variant.model`, where they differ.
    """

    runtime: Runtime
    seed: int = 0
    store: bool = False
    reading: str = PROMPTED
    sources: dict[str, Mapping[str, str]] = field(default_factory=dict)
    _opened: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if self.reading not in READINGS:
            raise unknown_name("reading", self.reading, READINGS)

    def variant(self, request: Variant, defaults: Variant | None = None) -> Variant:
        """The one variant that `request` means. Its axes are as typed, such as the layer `last`.

        Args:
            defaults: the values of the axes that are left out. Without it, those must have no choice.
        """
        grid = self.grid(request.encoder, request.model)
        wanted = {axis: [value] for axis in AXES if (value := getattr(request, axis))}
        check_values([grid], wanted, request.encoder)
        for axis in grid.swept.keys() - wanted if defaults else ():
            wanted[axis] = grid.meanings(axis, getattr(defaults, axis)) or [grid.swept[axis][0]]
        return only(grid.variants(request.encoder, request.model, wanted), "give a single {}")

    def build(self, variant: Variant) -> PhraseEncoder:
        """A new encoder of a family's variant. Its weights load when it first encodes."""
        located = replace(variant, model=self.source(variant.encoder, variant.model))
        return FAMILIES[variant.encoder].build(located, self)

    def grid(self, encoder: str, model: str = "") -> Grid:
        """An encoder's axes with that model. A transformer other than the default is opened for its depth."""
        if not (family := FAMILIES.get(encoder)):
            return Grid()
        return family.grid(family.weights.depth(self.source(encoder, model), self))

    def source(self, encoder: str, model: str) -> str:
        """The name or path to open for a `Variant.model`; "" for the default."""
        return model and self.sources.get(FAMILIES[encoder].weights.flag, {}).get(model, model)

    def pretrained(self, model: str) -> Pretrained:
        """The transformer of that name or folder; "" is the default one."""
        name = model or DEFAULT_TRANSFORMER
        return self.shared(name, lambda: Pretrained(name, self.runtime, self.reading))

    def shared(self, key: Hashable, make: Callable[[], Thing]) -> Thing:
        """What `make` gives, made once for each key. What is unavailable is looked for only once, too."""
        if key not in self._opened:
            try:
                self._opened[key] = make()
            except Unavailable as error:
                self._opened[key] = error
        if isinstance(found := self._opened[key], Unavailable):
            raise found
        return found


def _baseline(encoder: str) -> Family:
    """The entry of that name, or a `UserError` that lists the names."""
    if encoder.lower().startswith("diora"):
        raise UserError(f"DIORA is not one of the baselines. Use probing.load_encoder({encoder!r})")
    if encoder not in FAMILIES:
        raise unknown_name("encoder", encoder, FAMILIES)
    return FAMILIES[encoder]


def variants(encoder: str | None = None, depth: int = DEFAULT_DEPTH) -> list[Variant]:
    """The variants of one encoder; by default, those of ELMo, ELMo_CI and BERT.

    Args:
        depth: the transformer's number of layers. Each layer is a variant, and so is each third of them.

    >>> len(variants("bert")), len(variants())
    (180, 188)
    """
    names = ("elmo", "elmo-ci", "bert") if encoder is None else [encoder]
    return [variant for name in names for variant in _baseline(name).grid(depth).variants(name)]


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
        model: the transformer's hub name or folder, or ELMo's name (such as `mini`) or folder.
        seed: of the untrained controls.

    >>> encoder = load("bert", subwords="mean", pool="max+avg", layer="7")
    >>> encoder.encode([["the", "cat", "sat"]], [[(0, 2), (0, 3)]]).shape
    torch.Size([2, 1536])
    """
    if isinstance(encoder, str):
        encoder = Variant(encoder, subwords or "", pool or "", "" if layer is None else str(layer))
    _baseline(encoder.encoder)
    folder = None if cache_dir is None else Path(cache_dir)
    loader = Loader(Runtime(str(device), "float32", folder, offline, trust_remote_code), seed)
    return loader.build(loader.variant(replace(encoder, model=os.fspath(model or encoder.model))))


def only(variants: Sequence[Variant], request: str) -> Variant:
    """The one variant, or a `UserError` that begins with `request`, whose `{}` is the axis left open."""
    for axis in ("encoder", "model", *AXES):
        if len(values := dict.fromkeys(getattr(variant, axis) for variant in variants)) > 1:
            raise UserError(f"{request.replace('{}', axis)}, one of: {', '.join(values)}")
    return variants[0]
