"""A look inside the clusters."""

from __future__ import annotations

from collections import Counter

import numpy as np

from probing.corpora.types import letters
from probing.methods.clustering.brackets import NO_LABEL, Brackets
from probing.records.schema import Cluster

EXAMPLES = 4
LONGEST_EXAMPLE = 6


def describe_clusters(brackets: Brackets, cluster: np.ndarray, distance: np.ndarray, k: int) -> list[Cluster]:
    """Each cluster that has members, largest first. Examples are those nearest its centroid.

    Reports get published and treebanks are licensed, so an example has at most `LONGEST_EXAMPLE` words and at
    most half of its sentence's, and never spells out any sentence of the corpus.
    """
    whole = {letters(sentence.words) for sentence in brackets.sentences}
    described = []
    for number, name in enumerate(brackets.name_clusters(cluster, k)):
        members = np.flatnonzero(cluster == number)
        if not len(members):
            continue
        members = members[np.argsort(distance[members].round(4), kind="stable")]
        named = members[brackets.right[members, brackets.labels.index(name)]] if name else members
        examples: dict[str, None] = {}
        verbs: Counter[str] = Counter()
        for which, start, end in brackets.spans.index[named].tolist():
            sentence = brackets.sentences[which]
            words = sentence.words[start:end]
            short = len(words) <= min(LONGEST_EXAMPLE, len(sentence.words) // 2)
            if short and len(examples) < EXAMPLES and letters(words) not in whole:
                examples[" ".join(words)] = None
            if name == "VP":
                verbs.update([tag for tag in sentence.tags[start:end] if tag.startswith("V")][:1])
        purity = 100 * len(named) / (brackets.innermost[members] != NO_LABEL).sum() if name else 0.0
        described.append(
            Cluster(
                size=len(members),
                label=name,
                purity=round(float(purity), 2),
                examples=list(examples),
                verb_tags=dict(sorted(verbs.items())),
            )
        )
    return sorted(described, key=lambda found: -found["size"])
