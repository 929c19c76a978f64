"""Where a record's numbers came from."""

from __future__ import annotations

import platform
from datetime import datetime, timezone
from functools import cache
from importlib.metadata import version

from baselines.encoder import PhraseEncoder
from baselines.runtime.settings import Runtime
from probing import __version__
from probing.corpora.types import SPLITS, Dataset
from probing.records.schema import Provenance


def run_provenance(dataset: Dataset, runtime: Runtime, device: str, seed: int, command: str) -> Provenance:
    """What all the records of a run share."""
    return Provenance(
        command=command,
        versions=_versions(),
        data_hash=dataset.fingerprint,
        data_sizes={split: len(getattr(dataset, split)) for split in SPLITS},
        data_split=dataset.split_method,
        data_skipped=dict(dataset.skipped),
        seed=seed,
        device=device,
        precision=runtime.precision,
    )


def now() -> str:
    """The time, as records hold it."""
    return datetime.now(timezone.utc).isoformat(timespec="microseconds")


def stamped(shared: Provenance, encoder: PhraseEncoder | None, parser: PhraseEncoder | None) -> Provenance:
    """`shared`, with the time and with one record's encoder and parser."""
    own = shared.copy()
    own["created"] = now()
    if encoder is not None:
        own["fingerprint"], own["about"] = encoder.fingerprint, dict(encoder.about)
    if parser is not None:
        own["parser"] = parser.fingerprint
    return own


@cache
def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("torch", "transformers", "numpy", "scikit-learn")}
    return {"phrase-probe": __version__, "python": platform.python_version(), **libraries}
