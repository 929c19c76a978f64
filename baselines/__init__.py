"""Phrase vectors from BERT and ELMo, behind one interface. Importing this package does not import torch."""

from baselines.catalogue import Variant
from baselines.encoder import PhraseEncoder
from baselines.families import variants
from baselines.loading import load

__all__ = ["PhraseEncoder", "Variant", "load", "variants"]
