"""From a treebank to published tables: corpora, probes, clustering, records and the command lines."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from probing.api import evaluate

if TYPE_CHECKING:
    from probing.classifier.fitting import fit_classifier
    from probing.classifier.model import load_classifier
    from probing.embedding.text import load_encoder
    from probing.embedding.vectorizer import PhraseVectorizer
    from probing.matching import match_phrases

__all__ = [
    "PhraseVectorizer",
    "evaluate",
    "fit_classifier",
    "load_classifier",
    "load_encoder",
    "match_phrases",
]
__version__ = "0.3.0"

# These need torch, so they are imported when they are first used.
_HOMES = {
    "fit_classifier": "probing.classifier.fitting",
    "load_classifier": "probing.classifier.model",
    "load_encoder": "probing.embedding.text",
    "match_phrases": "probing.matching",
    "PhraseVectorizer": "probing.embedding.vectorizer",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'probing' has no attribute {name!r}")
    return resolve_name(f"{_HOMES[name]}:{name}")
