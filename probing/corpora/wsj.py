"""The default data."""

from __future__ import annotations

from baselines.runtime.settings import Runtime
from probing.corpora.loading import load_dataset
from probing.corpora.types import Dataset


def wsj_sample(runtime: Runtime | None = None) -> Dataset:
    """NLTK's sample of the WSJ treebank, fetched on first use. Its licence is non-commercial."""
    return load_dataset(runtime=runtime)
