"""ELMo (Peters et al., 2018) in plain torch, from AllenNLP's weight files."""

from baselines.elmo.files import PAPER_ELMO, ElmoFiles, find_elmo
from baselines.elmo.model import Elmo

__all__ = ["PAPER_ELMO", "Elmo", "ElmoFiles", "find_elmo"]
