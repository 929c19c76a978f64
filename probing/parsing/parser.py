"""From lists of words to labelled trees: a DIORA checkpoint, and the names of its clusters."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from baselines.encoder import Sentences
from baselines.errors import UserError, newer_format, unknown_name
from baselines.runtime.files import file_digest, write_atomically
from baselines.runtime.settings import Runtime
from baselines.word_vectors import is_elmo
from diora_model.checkpoint import read_checkpoint
from diora_model.encoder import DioraEncoder
from diora_model.shipped import CHECKPOINTS, NEEDS_CODEBOOK, checkpoint_file, shipped_name
from probing.corpora.formats.trees import escape_word
from probing.corpora.types import LabelledSpan
from probing.methods.cluster import relative_distances

FORMAT_VERSION = 1
# The cluster names of each shipped checkpoint.
NAMES_OF = {name: Path(__file__).with_name(f"names-{name}.safetensors") for name in CHECKPOINTS}
DEFAULT_PARSER = "distilled"
WORD_TAG = "_"
# Clusters hold phrases of two words or more, so nothing is known of a sentence of one.
ONE_WORD_LABEL = "X"
_METADATA_KEY = "cluster-names"


@dataclass(frozen=True)
class ClusterNames:
    """Centroids with a label each, which turn a bracket's vector into a label. They fit one checkpoint.

    Attributes:
        encoder: the kind of DIORA vector, such as `diora-cb-scores`.
        checkpoint: a hash of the checkpoint's file.
        centroids: (clusters, dim).
        labels: one for each centroid.
        about: JSON-like facts of the fit. `path` is where the checkpoint was, unless it is a shipped one.
    """

    encoder: str
    checkpoint: str
    centroids: Tensor
    labels: Sequence[str]
    about: Mapping[str, Any]

    def nearest(self, vectors: Tensor) -> list[int]:
        """For each of `vectors` (spans, dim), the number of the nearest centroid."""
        return relative_distances(vectors, self.centroids.to(vectors.device)).argmin(1).tolist()

    def write(self, path: Path) -> None:
        """Save the names as safetensors, replacing `path` atomically."""
        facts = {"format": FORMAT_VERSION, **vars(self)}
        tensors = {"centroids": facts.pop("centroids").cpu().contiguous()}
        write_atomically(path, save(tensors, {_METADATA_KEY: json.dumps(facts, sort_keys=True)}))

    @classmethod
    def read(cls, path: Path) -> ClusterNames:
        """The names in a file that `write` wrote."""
        if not path.is_file():
            raise UserError(f"{path}: no such file. --fit-names FILE makes one")
        damaged = UserError(f"{path} is damaged, or is not a file that --fit-names wrote")
        try:
            with safe_open(path, framework="pt") as file:
                facts = json.loads(file.metadata()[_METADATA_KEY])
                version = int(facts.pop("format"))
                if version <= FORMAT_VERSION:
                    names = cls(centroids=file.get_tensor("centroids").clone(), **facts)
        except (SafetensorError, LookupError, TypeError, ValueError, AttributeError):
            raise damaged from None
        if version > FORMAT_VERSION:
            raise newer_format(path, version)
        centroids = names.centroids
        shaped = centroids.dim() == 2 and centroids.dtype == torch.float32
        if not (shaped and 0 < len(centroids) == len(names.labels) and centroids.isfinite().all()):
            raise damaged
        return names


class Parser:
    """A checkpoint with its cluster names. Either finds the other, and the default is `distilled`.

    >>> (tree,) = Parser().parse([["The", "cat", "sat", "."]])
    >>> len(tree), max(end - start for start, end, label in tree)
    (3, 4)

    Args:
        checkpoint: a file, or the name of a shipped one.
        elmo, word_vectors: where the checkpoint's word vectors are, as for `DioraEncoder`.
        punctuation: `none`, `final` or `segments`; by default the checkpoint's rule.
    """

    def __init__(
        self,
        checkpoint: str | Path | None = None,
        names: Path | None = None,
        runtime: Runtime = Runtime(),  # noqa: B008 (it is frozen)
        elmo: str | None = None,
        word_vectors: str | None = None,
        punctuation: str | None = None,
    ) -> None:
        checkpoint = checkpoint if checkpoint or names else DEFAULT_PARSER
        self._names, path = find_names_and_checkpoint(checkpoint, names)
        self._punctuation = punctuation
        self._encoder = load_diora(path, self._names.encoder, runtime, elmo=elmo, word_vectors=word_vectors)

    def parse(self, sentences: Sentences) -> list[list[LabelledSpan]]:
        """Each sentence's n-1 brackets as (start, end, label), sorted."""
        trees, vectors = self._encoder.parse(sentences, self._punctuation)
        clusters = iter(self._names.nearest(vectors) if len(vectors) else [])
        return [[(i, j, self._names.labels[next(clusters)]) for i, j in tree] for tree in trees]


def load_diora(checkpoint: Path, kind: str, runtime: Runtime, **word_sources: Any) -> DioraEncoder:
    """A checkpoint's encoder, given `elmo` and `word_vectors`. An ELMo that it would not read is refused."""
    if word_sources["elmo"] and not is_elmo(spec := read_checkpoint(checkpoint).word_vectors.spec):
        raise UserError(f"--elmo is for a checkpoint that reads ELMo's word vectors, and this reads {spec}")
    return DioraEncoder(checkpoint, kind=kind, runtime=runtime, **word_sources)


def find_names_and_checkpoint(checkpoint: str | Path | None, names: Path | None) -> tuple[ClusterNames, Path]:
    """The first names and checkpoint file that belong together, among those given or else known."""
    if checkpoint and not (file := checkpoint_file(checkpoint)).is_file():
        read_checkpoint(file)  # Raises the error that says why.
    for found in map(ClusterNames.read, [names.expanduser()] if names else NAMES_OF.values()):
        if found.encoder not in NEEDS_CODEBOOK:
            raise unknown_name("kind of DIORA", found.encoder, NEEDS_CODEBOOK)
        for place in [checkpoint] if checkpoint else [*CHECKPOINTS, found.about.get("path", "")]:
            name = shipped_name(place)
            path = CHECKPOINTS[name].file(found.encoder) if name else Path(place).expanduser()
            if path and path.is_file() and file_digest(path) == found.checkpoint:
                return found, path
    raise UserError(
        f"{names or 'the shipped names'} and {checkpoint or 'the shipped checkpoints'} do not belong "
        "together: names are fitted to one checkpoint. Fit them with --checkpoint FILE --fit-names "
        "NAMES, then parse with --checkpoint FILE --names NAMES"
    )


def bracketed(words: Sequence[str], spans: Iterable[LabelledSpan]) -> str:
    """A tree on one line; "" for no words.

    >>> bracketed(["f(x)", "is", "odd"], [(0, 3, "S"), (1, 3, "VP")])
    '(S (_ f-LRB-x-RRB-) (VP (_ is) (_ odd)))'
    """
    opening: dict[int, str] = defaultdict(str)
    closing: Counter[int] = Counter()
    for start, end, label in sorted(spans, key=lambda span: -span[1]) or [(0, 1, ONE_WORD_LABEL)]:
        opening[start] += f"({escape_word(label)} "
        closing[end - 1] += 1
    return " ".join(
        f"{opening[n]}({WORD_TAG} {escape_word(w)}){')' * closing[n]}" for n, w in enumerate(words)
    )
