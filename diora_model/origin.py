"""What the `flags.json` beside a checkpoint of iesl/diora says about the input that the model expects."""

from __future__ import annotations

import json
import logging
import re
from dataclasses import dataclass
from pathlib import Path

from baselines.elmo import PAPER_ELMO, find_elmo
from baselines.errors import UserError
from baselines.runtime.settings import Runtime
from baselines.word_vectors import ELMO, is_elmo

_ESCAPES = {"(": "-LRB-", ")": "-RRB-", "[": "-LSB-", "]": "-RSB-", "{": "-LCB-", "}": "-RCB-"}
_OFFICIAL_WEIGHTS = re.compile(r"elmo_(2x\d+_\d+_\d+cnn_\w+(\.5B)?)_weights\.hdf5")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Origin:
    """How one of the original's models was trained. The defaults are those of its released models.

    Attributes:
        vectors_file: the name of the file of its word vectors: ELMo's weights, or GloVe's text.
        on_elmo: which of the two; None if there is no flags.json to say.
        escapes: whether its text came from parse trees, which spell `(` as `-LRB-`.
        cased: whether its text kept its capitals.
    """

    vectors_file: str = f"elmo_{PAPER_ELMO}_weights.hdf5"
    on_elmo: bool | None = None
    escapes: bool = True
    cased: bool = False

    @classmethod
    def beside(cls, checkpoint: Path, size: int) -> Origin:
        """Read flags.json in the checkpoint's folder, if it is there. `size` is the model's cell width."""
        path = checkpoint.with_name("flags.json")
        if not path.exists():
            return cls()
        try:
            flags = json.loads(path.read_bytes())
            width, on_elmo = flags.get("hidden_dim", size), flags.get("emb", ELMO) == ELMO
        except (ValueError, AttributeError):
            raise UserError(f"{path} is not a JSON object of the original's flags") from None
        if width != size:
            raise UserError(f"{path} is another model's: its hidden_dim is {width}, not {size}")
        for flag, supported in (("normalize", ["unit"]), ("emb", [ELMO, "w2v"])):
            if flags.get(flag, supported[0]) not in supported:
                raise UserError(f"{path} has {flag} {flags[flag]}; supported: {', '.join(supported)}")
        file = (flags.get("elmo_weights_path") or cls.vectors_file) if on_elmo else flags["embeddings_path"]
        text = flags.get("train_data_type") or flags.get("data_type", "nli")
        return cls(Path(file).name, on_elmo, text in ("nli", "ptb"), bool(flags.get("uppercase")))

    def spell(self, word: str) -> str:
        """A word as the model saw it in training.

        >>> Origin().spell("("), Origin().spell("Cat"), Origin(cased=True).spell("Cat")
        ('-lrb-', 'cat', 'Cat')
        """
        word = _ESCAPES.get(word, word) if self.escapes else word
        return word if self.cased else word.lower()

    def word_vectors(self, given: str | None, runtime: Runtime) -> str:
        """The spec of the word vectors to load: `given`, else the model's own.

        The file holds none of its word vectors, so they can be checked by name only. Vectors that are known
        to be others are refused, and those with an unknown name get a warning.
        """
        official = _OFFICIAL_WEIGHTS.fullmatch(self.vectors_file)
        if given is None:
            if official is None:
                flag = "--elmo" if self.on_elmo else "--word-vectors (word_vectors= in Python)"
                raise UserError(f"it was trained on {self.vectors_file}. Give those vectors with {flag}")
            return f"{ELMO}:{official[1]}"
        if is_elmo(given):
            files = find_elmo(given.partition(":")[2] or None, runtime)
            name = f"elmo_{files.name}_weights.hdf5"
            name = name if _OFFICIAL_WEIGHTS.fullmatch(name) else files.weights.name
        else:
            name = Path(given).name
        if name != self.vectors_file:
            if self.on_elmo not in (None, is_elmo(given)) or (official and _OFFICIAL_WEIGHTS.fullmatch(name)):
                raise UserError(f"it was trained on {self.vectors_file}, not on {name}")
            log.warning("the model was trained on %s. Check that %s is the same", self.vectors_file, given)
        return given
