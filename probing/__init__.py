"""From a treebank to published tables: corpora, probes, clustering, records and the command lines."""

__version__ = "0.1.0"
