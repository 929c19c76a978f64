"""What an encoder costs to use: its size, and its speed on this machine."""

from __future__ import annotations

import time
from itertools import accumulate

from baselines.backbone import Backbone
from baselines.encoder import PhraseEncoder, Sentences
from probing.encoders.checks import checked_vectors
from probing.records.schema import Provenance

_TIMED_WORDS = 2000


def measure(encoder: PhraseEncoder, sentences: Sentences) -> Provenance:
    """Time the whole model on the first few sentences. One more warms it up."""
    model = storage if isinstance(storage := encoder.storage(), Backbone) else encoder

    def read(some: Sentences) -> None:
        if isinstance(model, Backbone):
            model.compute(some, model.layers).layers[model.layers[-1]].cpu()
        else:
            checked_vectors(model, some, [[(0, len(words))] for words in some]).cpu()

    # Each is turned by one word, so that no encoder can have it stored.
    sentences = [[*words[1:], words[0]] for words in sentences]
    totals = accumulate(map(len, sentences))
    timed = [
        words for words, total in zip(sentences, totals, strict=True) if total - len(words) < _TIMED_WORDS
    ]
    read([sentences[-1][::-1]])
    start = time.perf_counter()
    read(timed)
    cost = Provenance(words_per_second=round(sum(map(len, timed)) / (time.perf_counter() - start), 1))
    if parameters := getattr(model, "parameters", 0):
        cost["parameters"] = parameters
    if isinstance(model, Backbone):
        cost["depth"] = model.layers[-1]
    return cost
