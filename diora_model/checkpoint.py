"""Model files: our safetensors, and the original implementation's `.pt`."""

from __future__ import annotations

import json
import os
import pickle
import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from baselines.errors import UserError
from baselines.runtime.files import write_atomically
from baselines.word_vectors import ELMO, WordVectors
from diora_model.architecture import Architecture, Decoding
from diora_model.model import Diora
from diora_model.origin import Origin

FORMAT_VERSION = 1

_METADATA_KEY = "diora"
_SAMPLE_WORDS = ("the", "of", "said", ",", "unthinkably")
# A training run's optimiser state and the like, which a model does not need.
_STATE_PREFIX = "state."


@dataclass(frozen=True)
class VectorSource:
    """The word vectors that a model was trained on.

    Attributes:
        spec: as `load_word_vectors` takes it.
        sample: a few of their numbers, by which to know them again under any name or revision.
    """

    spec: str
    sample: list[float] = field(default_factory=list)

    @classmethod
    def of(cls, vectors: WordVectors) -> VectorSource:
        return cls(vectors.spec, vectors(_SAMPLE_WORDS)[:, :4].flatten().tolist())

    def matches(self, vectors: WordVectors) -> bool:
        """Whether these are the same vectors, as far as is known."""
        if not self.sample:
            return True
        then, now = torch.tensor(self.sample), torch.tensor(self.of(vectors).sample)
        return bool((then - now).norm() <= 0.02 * then.norm())


@dataclass(frozen=True)
class Checkpoint:
    """A model, and all that is known of it.

    Attributes:
        training: JSON-like facts of the run that made it: `recipe`, `trained_on`, `chosen_on`, `step`...
        state: what a run needs to resume, in its last checkpoint only.
        origin: for one of the original's files, the input that it expects.
    """

    model: Diora
    word_vectors: VectorSource
    decoding: Decoding
    training: Mapping[str, Any] = field(default_factory=dict)
    state: Mapping[str, Tensor] = field(default_factory=dict)
    origin: Origin | None = None

    def write(self, path: Path) -> None:
        """Replace `path` atomically."""
        facts = {
            "version": FORMAT_VERSION,
            "embedding_size": self.model.embedding_size,
            "architecture": asdict(self.model.architecture),
            "word_vectors": asdict(self.word_vectors),
            "decoding": asdict(self.decoding),
            "training": self.training,
        }
        tensors = self.model.state_dict() | {_STATE_PREFIX + key: value for key, value in self.state.items()}
        on_cpu = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        write_atomically(path, save(on_cpu, {_METADATA_KEY: json.dumps(facts, sort_keys=True)}))


def read_checkpoint(path: str | os.PathLike[str]) -> Checkpoint:
    """Read either format onto the CPU. No code in the file is run."""
    path = Path(path).expanduser()
    if not path.is_file():
        hint = "it is a folder; name the checkpoint in it" if path.is_dir() else "no such file"
        raise UserError(f"{path}: {hint}")
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    try:
        checkpoint = _read_ours(path) if is_safetensors else _read_original(path)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    except (SafetensorError, LookupError, TypeError, ValueError, RuntimeError, AttributeError) as error:
        raise UserError(f"{path} is damaged, or is no DIORA checkpoint") from error
    if not all(weight.isfinite().all() for weight in checkpoint.model.state_dict().values()):
        raise UserError(f"{path} is damaged: some weights are not finite")
    return checkpoint


def _read_ours(path: Path) -> Checkpoint:
    with safe_open(path, framework="pt") as file:
        facts = json.loads(file.metadata()[_METADATA_KEY])
        if facts["version"] > FORMAT_VERSION:
            raise UserError(
                f"its format is version {facts['version']}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade phrase-probe"
            )
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    extra = [name for name in tensors if name.startswith(_STATE_PREFIX)]
    state = {name.removeprefix(_STATE_PREFIX): tensors.pop(name) for name in extra}
    model = Diora(facts["embedding_size"], Architecture(**facts["architecture"]))
    model.load_state_dict(tensors)
    source, decoding = VectorSource(**facts["word_vectors"]), Decoding(**facts["decoding"])
    return Checkpoint(model, source, decoding, facts["training"], state)


def _read_original(path: Path) -> Checkpoint:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            saved = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, EOFError, OSError):
        raise UserError(
            "it is no DIORA checkpoint, or holds more than tensors, which is not loaded"
        ) from None
    model = from_original(saved["state_dict"])
    origin = Origin.beside(path, model.architecture.size)
    return Checkpoint(model, VectorSource(ELMO), Decoding(punctuation="final"), origin=origin)


def from_original(state_dict: Mapping[str, Tensor]) -> Diora:
    """The model that has the weights of one of iesl/diora's MLP networks."""
    theirs = {name.removeprefix("module."): tensor for name, tensor in state_dict.items()}
    if "diora.inside_compose_func.U" in theirs:
        raise UserError("it is a TreeLSTM model; only the original's mlp and mlp-shared models are supported")
    inside, outside = (
        {
            "weights.0": theirs[f"diora.{side}_compose_func.W_0"],
            "weights.1": theirs[f"diora.{side}_compose_func.W_1"],
            "biases.0": theirs[f"diora.{side}_compose_func.B"],
            "biases.1": theirs[f"diora.{side}_compose_func.B_1"],
            "bilinear": theirs[f"diora.{side}_score_func.mat"],
        }
        for side in ("inside", "outside")
    )
    shared = all(torch.equal(inside[name], outside[name]) for name in inside)
    size, embedding_size = theirs["embed.mat"].shape
    with_margin = "reconstruct_loss.mat" in theirs
    ours = {
        "embed": theirs["embed.mat"],
        "leaf": theirs["diora.inside_compose_func.V"],
        "root": theirs["diora.root_vector_out_h"],
        "reconstruct": theirs["reconstruct_loss.mat" if with_margin else "reconstruct_softmax_loss.mat"],
        "centre": torch.zeros(embedding_size),
        **{f"inside.{name}": tensor for name, tensor in inside.items()},
        **{f"outside.{name}": tensor for name, tensor in outside.items() if not shared},
    }
    model = Diora(embedding_size, Architecture(size=size, shared=shared))
    model.load_state_dict(ours)
    return model
