"""ELMo's layers, for pooling."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from baselines.backbone import Backbone, States
from baselines.elmo import Elmo, ElmoFiles
from baselines.encoder import Sentences
from baselines.runtime.files import digest
from baselines.runtime.matmul import arithmetic
from baselines.runtime.settings import Runtime

ALGORITHM_VERSION = 1


class ElmoBackbone(Backbone):
    """The three layers of ELMo or, if not `contextual`, its character CNN's output as layer 0."""

    def __init__(self, files: ElmoFiles, contextual: bool, runtime: Runtime, store: bool = False) -> None:
        super().__init__(runtime, store)
        self._files, self._contextual = files, contextual
        self.width = files.token_width * (2 if contextual else 1)
        self.layers = (0, 1, 2) if contextual else (0,)
        self.identity = digest("elmo", ALGORITHM_VERSION, files.fingerprint, contextual)
        self.about = files.about

    @property
    def parameters(self) -> int:
        return self._files.parameters(lstms=self._contextual)

    def compute(self, sentences: Sentences, layers: Sequence[int] = ()) -> States:
        layers = layers or self.layers
        with arithmetic(self.runtime.precision):
            if self._contextual:
                found = self._model.layers(sentences, top=max(layers))
            else:
                found = self._model.token_vectors([word for words in sentences for word in words])[None]
        return States.of_words({layer: found[layer] for layer in layers}, sentences)

    @cached_property
    def _model(self) -> Elmo:
        return Elmo.load(self._files, self.device)
