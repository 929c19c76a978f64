"""A small part of a dataset, for a quick check."""

from __future__ import annotations

import random
from dataclasses import replace

from probing.corpora.types import Dataset, Sentence
from probing.records.schema import QUICK

QUICK_SENTENCES = {"train": 160, "dev": 60, "test": 80}
QUICK_WORDS = 40
QUICK_LAYERS = ("1", "50%", "last")


def sampled(dataset: Dataset) -> Dataset:
    """Some short sentences of each split, under a name of their own."""

    def sample(split: str) -> tuple[Sentence, ...]:
        whole = getattr(dataset, split)
        short = [
            s for s in whole if len(s.words) <= QUICK_WORDS and (s.spans or s.pairs or s.related)
        ] or whole
        return tuple(random.Random(0).sample(short, min(len(short), QUICK_SENTENCES[split])))

    how = f"{dataset.split_method}; then a random sample of each split's short sentences"
    name = dataset.name + QUICK
    return replace(
        dataset, name=name, train=sample("train"), dev=sample("dev"), test=sample("test"), split_method=how
    )
