"""Phrase vectors from BERT and ELMo, behind one interface. Importing this package does not import torch."""

from baselines.encoder import PhraseEncoder

__all__ = ["PhraseEncoder"]
