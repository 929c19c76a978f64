"""Vectors for raw text: from Python, in a scikit-learn pipeline, and for files of phrases."""

from baselines.catalogue import Variant

# The best on dev of the suite's similarity task among the small models. docs/phrases.md has the command.
DEFAULT = Variant("bert", "mean", "endpoint", "last", "sentence-transformers/all-MiniLM-L6-v2")
# The axes of any other model, where the user leaves them out.
USUAL = Variant("", "mean", "avg", "last")
