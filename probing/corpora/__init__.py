"""Reading corpora: treebanks, other labelled spans, and text to train on. Nothing here imports torch."""

from probing.corpora.escapes import escape_word, unescape_word
from probing.corpora.loading import load_dataset
from probing.corpora.reading import read_raw_trees, read_trees
from probing.corpora.types import Dataset, Sentence

__all__ = [
    "Dataset",
    "Sentence",
    "escape_word",
    "load_dataset",
    "read_raw_trees",
    "read_trees",
    "unescape_word",
]
