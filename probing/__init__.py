"""From a treebank to published tables: corpora, probes, clustering, records and the command lines."""

from probing.api import evaluate

__all__ = ["evaluate"]
__version__ = "0.1.0"
