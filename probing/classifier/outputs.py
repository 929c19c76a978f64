"""The two files that `fit` writes. It replaces only those that it wrote itself."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from baselines.errors import UserError
from baselines.runtime.files import file_digest, write_atomically
from probing.classifier.choice import Assessment
from probing.classifier.model import Classifier
from probing.classifier.storage import read_classifier
from probing.classifier.summary import mistakes_csv, scores
from probing.embedding.files import check_replaceable


class Outputs:
    """A classifier's path, and that of its mistakes. Both are checked at once, and again before writing.

    Args:
        force: replace whatever is there.
    """

    def __init__(self, out: Path, force: bool) -> None:
        self._out, self._force = out, force
        self.mistakes = out.parent / f"{out.name.removesuffix('.safetensors')}.mistakes.csv"
        self._check()

    def write(self, classifier: Classifier, assessment: Assessment) -> None:
        """Write both, with the estimates in the classifier's description."""
        self._check()
        write_atomically(self.mistakes, mistakes_csv(assessment))
        classifier.description = replace(
            classifier.description,
            scores=scores(assessment, assessment.predicted),
            mistakes_hash=file_digest(self.mistakes),
        )
        classifier.save(self._out)

    def _check(self) -> None:
        ours = mistakes = None
        with suppress(UserError):
            mistakes, ours = read_classifier(self._out)[0].mistakes_hash, file_digest(self._out)
        check_replaceable(self._out, ours, self._force)
        check_replaceable(self.mistakes, mistakes, self._force)
