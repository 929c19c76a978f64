"""The entries of a dictionary that are nearest to each name, by vectors and by spelling."""

from __future__ import annotations

import logging
import re
import unicodedata
from collections.abc import Callable, Hashable, Iterator, Sequence
from hashlib import blake2b
from typing import NamedTuple

import numpy as np
import torch
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
from torch import Tensor

from baselines.runtime.devices import linear
from baselines.runtime.files import cache_root, digest, read_tensors, write_tensors
from baselines.runtime.progress import progress
from probing.corpora.names import NameIndex
from probing.embedding.text import PathLike, TextEncoder
from probing.encoders.families import FAMILIES

# From names to their vectors of length one, (names, dim).
Encode = Callable[[Sequence[str]], Tensor]

CANDIDATES = 20
# So many of the candidates are the nearest by cosine alone, since a paraphrase may share no letters.
BY_COSINE = 7
BLOCK_CELLS = 1 << 24
_BLOCK_NAMES = 512
_NAMES_IN_A_FILE = 8192
_CACHE_VERSION = 1
# Their mean cosine is what an encoder gives to unrelated names, where a dictionary is too small to show it.
_UNRELATED = ("Lake Victoria", "dental assistant", "Toyota Motor", "green tea", "1998 World Cup", "Ada Byron")
_UNRELATED_WEIGHT = 2
_NOT_LATIN = re.compile("[\u0370-\u1dff\u2c80-\U0010fffd]")
_THOUSANDS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:[.,]\d{3})+(?!\d)")
# A number with a decimal mark, which a date or a list of numbers is not; or else a sign of punctuation.
_DECIMAL_OR_SIGN = re.compile(r"(?<!\d)(?<!\d[.,])\d+[.,]\d+(?![.,]?\d)|[^\w +#]|_")
_TRIGRAMS = HashingVectorizer(
    analyzer="char_wb", ngram_range=(3, 3), n_features=1 << 18, alternate_sign=False, norm=None, dtype="f4"
)

log = logging.getLogger(__name__)


class CachedVectors:
    """An `Encode` that gives each distinct name to the encoder once, and keeps its vector on disk.

    A file holds the hashes and vectors of names that were new together. It is never changed, so runs can
    share the folder without locks, and one that is stopped keeps what it has done.
    """

    def __init__(self, encoder: TextEncoder, cache_dir: PathLike | None = None) -> None:
        self._encoder = encoder
        family = FAMILIES.get(encoder.variant.encoder)
        owner = digest(_CACHE_VERSION, encoder.fingerprint, encoder.precision, family and family.version)
        self._folder = cache_root(cache_dir) / "names" / owner

    def __call__(self, names: Sequence[str]) -> Tensor:
        rows_of: dict[int, list[int]] = {}
        for row, name in enumerate(names):
            key = blake2b(name.encode(errors="surrogatepass"), digest_size=8).digest()
            rows_of.setdefault(int.from_bytes(key, "little", signed=True), []).append(row)
        vectors = torch.empty(len(names), self._encoder.dim)

        def place(keys: Tensor, found: Tensor) -> None:
            pairs = [(row, n) for n, key in enumerate(keys.tolist()) for row in rows_of.pop(key, ())]
            rows, sources = torch.tensor(pairs, dtype=torch.long).reshape(-1, 2).T
            vectors[rows] = found[sources]

        for path in sorted(self._folder.glob("*.safetensors")):
            kept = read_tensors(path, ["keys"]) if rows_of else None
            is_useful = kept and not rows_of.keys().isdisjoint(kept["keys"].tolist())
            if is_useful and (kept := read_tensors(path, ["keys", "vectors"])):
                place(kept["keys"], kept["vectors"])
        # Names of one length share a batch without padding.
        new = sorted(rows_of, key=lambda key: len(names[rows_of[key][0]]))
        for start in progress(range(0, len(new), _NAMES_IN_A_FILE), label="encoding", unit="chunk"):
            keys = new[start : start + _NAMES_IN_A_FILE]
            fresh = torch.from_numpy(self._encoder.embed([names[rows_of[key][0]] for key in keys]))
            kept = {"keys": torch.tensor(keys), "vectors": torch.nn.functional.normalize(fresh)}
            place(kept["keys"], kept["vectors"])
            try:
                write_tensors(self._folder / f"{digest(keys)}.safetensors", kept)
            except OSError as error:
                log.warning("the names' vectors are not kept in %s: %s", self._folder, error.strerror)
        return vectors


def plain(name: str) -> str:
    """A name's words, without case, accents or punctuation. Decimal points stay.

    >>> plain("St. Mary’s B.C. (São Paulo)"), plain("C++/C#"), plain("?!")
    ('st marys bc sao paulo', 'c++ c#', '?!')
    >>> plain("2,5 mg/1,000 ml (1.5.2020)")
    '2.5 mg 1000 ml 1 5 2020'
    """
    text = re.sub("[\u0300-\u036f'’]", "", unicodedata.normalize("NFKD", name).casefold())
    text = re.sub(r"(?<=\b[^\W\d])\.(?=[^\W\d]\b)", "", text)
    text = _THOUSANDS.sub(lambda number: re.sub("[.,]", "", number[0]), text)
    text = _DECIMAL_OR_SIGN.sub(_plain_sign, text)
    return " ".join(unicodedata.normalize("NFC", text).split()) or name.strip()


def _plain_sign(found: re.Match[str]) -> str:
    # In many scripts vowels are marks, which are no word characters to `re`.
    stays = len(found[0]) > 1 or unicodedata.category(found[0]).startswith("M")
    return found[0].replace(",", ".") if stays else " "


class Candidates(NamedTuple):
    """Some entries for each name of a block. The arrays have the shape (names, candidates).

    Attributes:
        rows: each entry's synonym that is nearest to the name, as its position in the dictionary.
        closeness: the cosine, on a scale where unrelated names have 0 whatever the encoder, and equal ones 1.
        trigrams: the cosine of the TF-IDF vectors of character trigrams.
        crowding: the entry's mean closeness to the five other candidates that are nearest to it.
    """

    names: Sequence[str]
    rows: np.ndarray
    cosine: np.ndarray
    closeness: np.ndarray
    trigrams: np.ndarray
    crowding: np.ndarray


class Dictionary:
    """Names to search among. Those with equal `ids` are synonyms of one entry.

    Attributes:
        entries: (names,), the number of each name's entry.
        plain: each name's words, as `plain` gives them.
    """

    def __init__(self, names: Sequence[str], encode: Encode, ids: Sequence[Hashable] | None = None) -> None:
        self.names, self._encode = names, encode
        numbers: dict[Hashable, int] = {}
        self.entries = np.array([numbers.setdefault(id, len(numbers)) for id in ids or range(len(names))])
        self.entry_count = len(numbers)
        self.plain = [plain(name) for name in names]
        self._vectors = encode(names)
        self._tfidf = TfidfTransformer(sublinear_tf=True)
        self._trigrams = self._tfidf.fit_transform(_TRIGRAMS.transform(self.plain)).T.tocsr()
        self._index = NameIndex(names)
        unrelated = encode(_UNRELATED)
        self._unrelated = 1 - torch.pdist(unrelated).square().mean() / 2

    def exact_rows(self, name: str) -> list[int]:
        """A row for each entry that has this name, in another letter case if need be."""
        return list({self.entries[row]: row for row in self._index.named(name)}.values())

    def search(
        self, names: Sequence[str], count: int = CANDIDATES, by_cosine: int = BY_COSINE
    ) -> Iterator[Candidates]:
        """`count` entries for each name, or all if there are fewer. The search is exact.

        Args:
            by_cosine: how many are chosen by the cosine alone. The others are by closeness plus trigrams.
        """
        vectors, count = self._encode(names), min(count, self.entry_count)
        garbled = self._garbled_vectors(names)
        size = max(1, min(_BLOCK_NAMES, BLOCK_CELLS // max(len(self.names), count * vectors.shape[1])))
        for start in progress(range(0, len(names), size), label="matching", unit="block"):
            block = slice(start, start + size)
            counts = _TRIGRAMS.transform(map(plain, names[block]))
            trigrams = torch.from_numpy((self._tfidf.transform(counts) @ self._trigrams).toarray()).float()
            cosine = linear(vectors[block], self._vectors)
            for n, name in enumerate(names[block]):
                if exact := self.exact_rows(name):
                    trigrams[n, exact] = torch.inf  # So that no encoder can lose them.
            synonyms = None
            if self.entry_count < len(self.names):
                synonyms = self._best_synonyms(trigrams + cosine / _room(self._unrelated))
                cosine, trigrams = cosine.gather(1, synonyms), trigrams.gather(1, synonyms)
            nearest, columns = cosine.topk(min(by_cosine, count))
            # The cosine of an unrelated entry: the mean of all but the nearest.
            total = cosine.sum(1, keepdim=True) - nearest[:, :1] + _UNRELATED_WEIGHT * self._unrelated
            floor = total / (self.entry_count - 1 + _UNRELATED_WEIGHT)
            both = torch.addcdiv(trigrams, cosine, _room(floor)).scatter_(1, columns, 1e9)
            columns = both.topk(count).indices.sort().values
            rows = columns if synonyms is None else synonyms.gather(1, columns)
            cosine, trigrams = cosine.gather(1, columns), trigrams.gather(1, columns).clamp(max=1)
            found, room = self._vectors[rows], _room(floor)
            for n in range(len(rows)):
                if start + n in garbled:
                    floor[n] = floor[n].maximum((found[n] @ garbled[start + n]).max())
                    room[n] = _room(self._unrelated)
            closeness = ((cosine - floor) / room).clamp(-1, 1)
            # Of each candidate's six nearest, the first is itself.
            around = (found @ found.mT).topk(min(6, count)).values[..., 1:]
            crowding = ((around - floor[..., None]) / room[..., None]).clamp(0, 1).sum(2) / 5
            parts = rows, cosine, closeness, trigrams, crowding
            yield Candidates(names[block], *(part.numpy() for part in parts))

    def _best_synonyms(self, scores: Tensor) -> Tensor:
        """(names, entries): each entry's row with the highest of `scores`, (names, rows)."""
        entries, shape = torch.from_numpy(self.entries).expand_as(scores), (len(scores), self.entry_count)
        best = scores.new_empty(shape).scatter_reduce_(1, entries, scores, "amax", include_self=False)
        last = len(self.names)
        rows = torch.arange(last, dtype=torch.int32).where(scores == best.gather(1, entries), last)
        return rows.new_full(shape, last).scatter_reduce_(1, entries, rows, "amin").long()

    def _garbled_vectors(self, names: Sequence[str]) -> dict[int, Tensor]:
        """For each name in another script than Latin, the vector of nonsense in that script.

        An encoder that does not know a script gives all its words like vectors. The nonsense shows how like.
        """
        texts = {n: _NOT_LATIN.sub(_other_letter, name) for n, name in enumerate(names)}
        texts = {n: text for n, text in texts.items() if text != names[n]}
        return dict(zip(texts, self._encode(list(texts.values())), strict=True))


def _other_letter(match: re.Match[str]) -> str:
    other = chr(ord(match[0]) ^ 2)
    return other if unicodedata.category(other) == unicodedata.category(match[0]) != "Zs" else match[0]


def _room(floor: Tensor) -> Tensor:
    return (1 - floor).clamp(min=1e-3)
