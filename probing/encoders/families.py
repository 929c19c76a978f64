"""Enters DIORA in the table of families, and looks up facts about any encoder. It imports no torch."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from baselines.elmo import MINI, MINI_FOLDER, is_mini
from baselines.encoder import PhraseEncoder, Variant
from baselines.families import ELMOS, FAMILIES, GENERAL_CONTROLS, TRANSFORMERS, Family, Grid, Loader, Weights
from baselines.runtime.files import cache_root
from diora_model.shipped import CHECKPOINTS, DEFAULT, shipped_name
from probing.records.formats import FORMER_NAME_OF_SMALL
from probing.records.schema import Row

ALL = ("bert", "elmo", "elmo-ci", "diora", "diora-cb", "diora-cb-scores")
# The family whose trees the others borrow, and the one whose width the projected families are reduced to.
PARSER, CODE_SCORES = "diora", "diora-cb-scores"
# The encoder that each flag for a model stands for, if `--encoder` is left out.
IMPLIED = {"model": "bert", "diora": "diora", "diora_cb": "diora-cb", "elmo": "elmo"}


def _diora(variant: Variant, loader: Loader) -> PhraseEncoder:
    from diora_model import DioraEncoder
    from diora_model.inference import ChartCache

    return DioraEncoder(
        variant.model or None,
        kind=variant.encoder,
        runtime=loader.runtime,
        elmo=next(iter(loader.sources.get("elmo", {}).values()), None) or None,
        seed=loader.seed,
        cache=loader.shared(ChartCache, lambda: ChartCache(cache_root(loader.runtime.cache_dir))),
    )


_TITLES = {name: checkpoint.title for name, checkpoint in CHECKPOINTS.items()}
_PLAIN, _CODED = Weights("diora", DEFAULT, _TITLES), Weights("diora_cb", DEFAULT, _TITLES)

FAMILIES |= {
    "diora": Family(
        "DIORA ({})", _diora, weights=_PLAIN, controls=(*GENERAL_CONTROLS, "diora-random"), projected=True
    ),
    "diora-cb": Family("DIORA_CB ({})", _diora, weights=_CODED),
    "diora-cb-scores": Family("DIORA*_CB ({})", _diora, weights=_CODED),
    "diora-random": Family("DIORA ({}), untrained", _diora, weights=_PLAIN, is_control=True),
}


def implied_encoders(flags: Mapping[str, object]) -> list[str]:
    """The encoders whose models these flags name."""
    return [encoder for flag, encoder in IMPLIED.items() if flags[flag]]


def model_label(weights: Weights, given: str) -> str:
    """The `Variant.model` for a name or path as it was typed. No file passes for a shipped checkpoint."""
    label = os.path.normpath(given).replace(os.sep, "/")
    if weights is ELMOS and label == MINI and not is_mini(given):
        return f"./{MINI}"
    if weights not in (_PLAIN, _CODED):
        return "" if label == weights.default else label
    if name := shipped_name(given):
        return "" if name == DEFAULT else name
    return f"./{label}" if label in (*CHECKPOINTS, FORMER_NAME_OF_SMALL) else label


def with_mini(elmos: Sequence[str] | None) -> dict[str, str]:
    """Those ELMos, or else the paper's, and then ELMo-mini, as `Registry` takes them."""
    named = {model_label(ELMOS, name): name for name in elmos} if elmos else {"": ""}
    return named | {MINI: str(MINI_FOLDER)}


def family_name(encoder: str, model: str = "") -> str:
    """What people call a family. A user's own encoder goes by the name that they gave it."""
    return FAMILIES[encoder].name(model) if encoder in FAMILIES else encoder


def is_control(encoder: str) -> bool:
    """Whether the family is there to be beaten."""
    return encoder in FAMILIES and FAMILIES[encoder].is_control


def reads_typed_text(encoder: str) -> bool:
    """Whether the spacing of raw text can move its vectors: a transformer's, or those of a user's encoder."""
    return encoder not in FAMILIES or FAMILIES[encoder].weights is TRANSFORMERS


def in_paper_grid(row: Row) -> bool:
    """Whether a row's variant is one that its family sweeps by default."""
    grid = FAMILIES[row.encoder].grid(0) if row.encoder in FAMILIES else Grid()
    return all(
        getattr(row, axis) in grid.swept[axis] or getattr(row, axis) not in extra
        for axis, extra in grid.extra.items()
    )


def controls() -> list[str]:
    """The names of the controls. The general ones come last."""
    return sorted(filter(is_control, FAMILIES), key=lambda name: name in GENERAL_CONTROLS)
