"""Asks encoders for vectors, keeps the costly ones on disk, and reduces or rescales them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property, reduce
from operator import mul
from pathlib import Path

import torch
from torch import Tensor

from baselines.backbone import Backbone
from baselines.encoder import PhraseEncoder, Sentences, Spans, Storage, checked_vectors
from baselines.runtime.devices import linear, matmul, resolve_device
from baselines.runtime.files import cache_lock, cache_root, digest, read_tensors, write_tensors
from baselines.runtime.progress import progress
from baselines.runtime.settings import Runtime
from probing.encoders.families import FAMILIES
from probing.vectors import SpanSet, by_sentence

_Located = tuple[int, ...]  # sentence, start, end


class VectorSource:
    """The one way from an encoder to vectors on the run's device.

    Args:
        afresh: discard the vectors and trees that earlier runs kept, as each is first asked for.
        owner: the name of a plan that will `forget` what it adds to the cache.

    Attributes:
        host_memory: the bytes of main memory for vectors that do not fit on a GPU.
    """

    def __init__(self, runtime: Runtime, afresh: bool = False, owner: str = "") -> None:
        self._afresh = afresh
        self._discarded: set[Path] = set()
        self.device = resolve_device(runtime.device)
        self.cache = cache_root(runtime.cache_dir)
        self.host_memory = 0
        self._mark_suffix = owner and f".{digest(owner)}.mark"
        self._precision = runtime.precision
        self._expected: dict[str, set[_Located]] = defaultdict(set)

    def expect(self, spans: SpanSet) -> None:
        """Say that these spans will be asked for, so that a costly encoder reads their sentences once."""
        for chunk in spans.chunks:
            self._expected[chunk.text_key].update(_located(chunk))

    def encode(self, encoder: PhraseEncoder, chunk: SpanSet) -> Tensor:
        """The vectors of one of a span set's chunks, of shape (len(chunk), chunk.width(encoder.dim))."""
        return combined(self._spans(encoder, chunk), chunk)

    def fill(self, encoders: Iterable[PhraseEncoder], span_sets: Sequence[SpanSet]) -> None:
        """Keep the encoders' hidden states for these texts, so that no model is held beside the vectors."""
        storages = {id(storage): storage for encoder in encoders if (storage := encoder.storage())}
        for storage in storages.values():
            chunks = [c for spans in span_sets for c in spans.chunks if storage.disk_needed(c.sentences)]
            for chunk in progress(chunks, label="hidden states", unit="chunk"):
                self._mark(storage.path(chunk.sentences))
                storage.fill(chunk.sentences)
            if chunks and isinstance(storage, Backbone):
                storage.unload()

    def forget(self) -> None:
        """Delete what its owner has added to the cache, even before it was stopped and started again."""
        for mark in list(self.cache.glob(f"*/*/*{self._mark_suffix}")) if self._mark_suffix else ():
            stem = mark.with_name(mark.name.removesuffix(self._mark_suffix))
            with suppress(OSError):  # A file that another run has open, or a folder that holds more.
                for suffix in (".safetensors", ".lock", self._mark_suffix):
                    stem.with_suffix(suffix).unlink(missing_ok=True)
                mark.parent.rmdir()

    def _mark(self, path: Path) -> None:
        """Leave an empty file beside one that is about to be written, for `forget` to find."""
        if self._mark_suffix:
            with cache_lock(path.with_suffix(".lock")):
                path.with_suffix(self._mark_suffix).touch()

    def _spans(self, encoder: PhraseEncoder, chunk: SpanSet) -> Tensor:
        if encoder.cheap:
            return checked_vectors(encoder, chunk.sentences, chunk.spans).to(self.device)
        path = self.path(encoder, chunk, "vectors")
        wanted = _located(chunk)
        spans, vectors = _kept(path, encoder.dim)
        if not set(wanted).issubset(spans):
            if not spans:
                self._mark(path)
            with cache_lock(path.with_suffix(".lock")):
                spans, vectors = _kept(path, encoder.dim)
                if new := sorted(self._expected[chunk.text_key].union(wanted).difference(spans)):
                    fresh = checked_vectors(encoder, chunk.sentences, by_sentence(new, len(chunk.sentences)))
                    vectors = torch.cat([vectors, fresh.cpu()])
                    spans += new
                    write_tensors(path, {"spans": torch.tensor(spans, dtype=torch.int32), "vectors": vectors})
        row = {span: number for number, span in enumerate(spans)}
        return vectors.index_select(0, torch.tensor([row[span] for span in wanted])).to(self.device)

    def disk_needed(self, encoder: PhraseEncoder, chunk: SpanSet) -> int:
        """About how many bytes `encode` would add to the cache."""
        path = self._location(encoder, chunk, "vectors")
        if encoder.cheap or (path.exists() and not self._is_discardable(path)):
            return 0
        return 4 * encoder.dim * max(len(chunk.index), len(self._expected[chunk.text_key]))

    def path(self, encoder: PhraseEncoder, chunk: SpanSet, kind: str) -> Path:
        """The file of this encoder's `vectors` or `trees` on this text. `afresh` deletes it at first."""
        if self._is_discardable(path := self._location(encoder, chunk, kind)):
            self._discarded.add(path)
            path.unlink(missing_ok=True)
        return path

    def _location(self, encoder: PhraseEncoder, chunk: SpanSet, kind: str) -> Path:
        # A family's version can rise while its encoders' fingerprints stay.
        raised = sorted((name, family.version) for name, family in FAMILIES.items() if family.version > 1)
        owner = digest(encoder.fingerprint, self._precision, raised)
        return self.cache / kind / owner / f"{chunk.text_key}.safetensors"

    def _is_discardable(self, path: Path) -> bool:
        return self._afresh and path not in self._discarded


def combined(vectors: Tensor, spans: SpanSet) -> Tensor:
    """From a vector for each span to one for each example: for a tuple, its vectors and their product."""
    if spans.tuples is None:
        return vectors
    parts = vectors[torch.from_numpy(spans.tuples).to(vectors.device)]
    return torch.cat([parts.flatten(1), reduce(mul, parts.unbind(1))], 1)


def _kept(path: Path, dim: int) -> tuple[list[_Located], Tensor]:
    if (kept := read_tensors(path, ("spans", "vectors"))) is None:
        return [], torch.empty(0, dim)
    return [tuple(span) for span in kept["spans"].tolist()], kept["vectors"]


def _located(chunk: SpanSet) -> list[_Located]:
    return [tuple(span) for span in chunk.index.tolist()]


ALGORITHM_VERSION = 1
FITTED_SPANS = 8000
_POWER_STEPS = 5


class _Fitted(PhraseEncoder):
    """A function of `inner`'s vectors that is fitted on `train`, thinned evenly to `FITTED_SPANS`."""

    cheap = True

    def __init__(self, inner: PhraseEncoder, train: SpanSet, source: VectorSource) -> None:
        self._inner, self._train, self._source = inner, train, source
        self.about = inner.about

    def storage(self) -> Storage | None:
        return self._inner.storage()

    def _vectors(self, chunk: SpanSet, step: int = 1) -> Tensor:
        return torch.cat(
            [self._source.encode(block, chunk)[::step].clone() for block in self._inner.blocks()], 1
        )

    def _sample(self) -> Tensor:
        step = -(-len(self._train) // FITTED_SPANS)
        return torch.cat([self._vectors(chunk, step) for _, chunk in self._train.placed_chunks()])


class Projected(_Fitted):
    """The coordinates of `inner`'s vectors along their `width` principal axes.

    Attributes:
        operations: the cost of finding and applying those, in the units of `Experiment.operations`.
    """

    def __init__(self, inner: PhraseEncoder, width: int, train: SpanSet, source: VectorSource) -> None:
        super().__init__(inner, train, source)
        self.dim, self.operations = width, 3e3 * len(train) * inner.dim
        self.fingerprint = digest(
            "pca", ALGORITHM_VERSION, inner.fingerprint, width, train.sentences, train.spans
        )

    def encode(self, sentences: Sentences, spans: Spans) -> Tensor:
        mean, axes = self._fit
        blocks, chunk = self._inner.blocks(), SpanSet(sentences, spans)
        widths = [block.dim for block in blocks]
        parts = zip(blocks, mean.split(widths), axes.split(widths), strict=True)
        return torch.stack([matmul(self._source.encode(b, chunk) - m, a) for b, m, a in parts]).sum(0)

    @cached_property
    def _fit(self) -> tuple[Tensor, Tensor]:
        mean = (sample := self._sample()).mean(0)
        return mean, principal_axes(sample.sub_(mean), self.dim)


class Scaled(_Fitted):
    """`inner`'s vectors, standardised in each dimension and then scaled to length one."""

    def __init__(self, inner: PhraseEncoder, train: SpanSet, source: VectorSource) -> None:
        super().__init__(inner, train, source)
        self.dim = inner.dim
        self.fingerprint = digest("unit", ALGORITHM_VERSION, inner.fingerprint, train.key)

    def encode(self, sentences: Sentences, spans: Spans) -> Tensor:
        mean, deviation = self._fit
        return torch.nn.functional.normalize(
            self._vectors(SpanSet(sentences, spans)).sub_(mean).div_(deviation)
        )

    @cached_property
    def _fit(self) -> tuple[Tensor, Tensor]:
        deviation, mean = torch.std_mean(self._sample(), 0, correction=0)
        return mean, usable(deviation, mean)


def usable(deviation: Tensor, mean: Tensor) -> Tensor:
    """Deviations to divide by. A column that is constant but for rounding must not get unit variance."""
    return deviation.masked_fill(deviation <= 1e-6 * mean.abs() + 1e-30, 1.0)


def principal_axes(centred: Tensor, width: int) -> Tensor:
    """Principal axes, (dim, width), by subspace iteration (Halko et al. 2011). Any past the rank are zero."""
    spare = min(*centred.shape, width + 30)
    start = torch.randn(centred.shape[1], spare, generator=torch.Generator().manual_seed(0))
    basis = start.to(centred.device)
    for _ in range(_POWER_STEPS):
        image = _orthonormal(matmul(centred, basis))
        basis = _orthonormal(linear(image.T.contiguous(), centred.T).T)
    _, size, turn = torch.linalg.svd(matmul(centred, basis).cpu(), full_matrices=False)
    axes = basis @ (turn.T * (size > 1e-5 * size[0]))[:, :width].to(basis.device)
    return torch.nn.functional.pad(axes, (0, width - axes.shape[1]))


def _orthonormal(columns: Tensor) -> Tensor:
    # On the CPU, since not every device has QR and these matrices are narrow.
    return torch.linalg.qr(columns.cpu()).Q.contiguous().to(columns.device)
