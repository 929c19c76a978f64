"""Finding a model's two files: in a folder, or by downloading an official model into the cache."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from baselines.elmo.layout import Options, open_weights, read_options
from baselines.errors import Unavailable, UserError, unknown_name
from baselines.runtime.download import download
from baselines.runtime.files import cache_root, digest, file_digest, write_atomically
from baselines.runtime.settings import Runtime

PAPER_ELMO = "2x4096_512_2048cnn_2xhighway"

_OFFICIAL_URL = "https://s3-us-west-2.amazonaws.com/allennlp/models/elmo"
# Each official model, with the bytes of its weights where they are known. No checksums are published.
_OFFICIAL = {
    PAPER_ELMO: 374_434_792,
    f"{PAPER_ELMO}_5.5B": None,
    "2x2048_256_2048cnn_1xhighway": None,
    "2x1024_128_2048cnn_1xhighway": None,
}
_HASH_VERSION = 1


@dataclass(frozen=True)
class ElmoFiles:
    """A model on disk, whose weights have the shapes that its options call for.

    Attributes:
        name: the official name, else the folder's.
        fingerprint: a hash of the options and the weights, wherever they lie.
    """

    name: str
    fingerprint: str
    options: Options
    weights: Path

    @property
    def token_width(self) -> int:
        """The width of the character CNN's output. Each layer is twice as wide."""
        return self.options.token_width


def find_elmo(name_or_dir: str | os.PathLike[str] | None, runtime: Runtime) -> ElmoFiles:
    """The files of an official model, downloaded on first use, or those in a folder.

    Args:
        name_or_dir: an official name, or a folder with one `*options.json` and one `*weights.hdf5`.
            None is `PAPER_ELMO`. $PHRASE_PROBE_ELMO_URL, if set, names a mirror of the official models.

    Raises:
        Unavailable: an official model cannot be downloaded.
        UserError: the name, the folder or a file is wrong.
    """
    cache = cache_root(runtime.cache_dir) / "elmo"
    if name_or_dir is None:
        return _official(PAPER_ELMO, cache, runtime.offline)
    name = os.fspath(name_or_dir)
    folder = Path(os.path.expanduser(name))
    if name and folder.is_dir():
        return _in_folder(folder, cache)
    if name in _OFFICIAL:
        return _official(name, cache, runtime.offline)
    if folder.is_file():
        raise UserError(f"{folder} is a file. Give the folder that holds ELMo's options and weights")
    if len(folder.parts) > 1:
        raise UserError(f"{folder}: no such folder")
    raise unknown_name("ELMo model or folder", name, _OFFICIAL)


def _in_folder(folder: Path, cache: Path) -> ElmoFiles:
    options, weights = _only(folder, "*options.json"), _only(folder, "*weights.hdf5")
    named = (name for name in _OFFICIAL if weights.name == f"elmo_{name}_weights.hdf5")
    return _checked(next(named, folder.resolve().name), options, weights, cache)


def _only(folder: Path, pattern: str) -> Path:
    found = sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))
    if len(found) != 1:
        listing = ", ".join(path.name for path in found) or "none"
        raise UserError(f"{folder} must hold exactly one {pattern}, and has {listing}")
    return found[0]


def _official(name: str, cache: Path, offline: bool) -> ElmoFiles:
    mirror = os.environ.get("PHRASE_PROBE_ELMO_URL", "").strip().rstrip("/")
    # A mirror's files are kept apart, so that they can never pass for the official ones.
    folder = cache / (f"{name}-{digest(mirror)}" if mirror else name)
    options, weights = folder / f"elmo_{name}_options.json", folder / f"elmo_{name}_weights.hdf5"
    source = f"{mirror or _OFFICIAL_URL}/{name}"
    remedy = (
        f"Put {options.name} and {weights.name} from {_OFFICIAL_URL}/{name}/ in a folder, and pass --elmo DIR"
    )
    try:
        download(f"{source}/{options.name}", options, offline=offline)
        download(
            f"{source}/{weights.name}", weights, size=None if mirror else _OFFICIAL[name], offline=offline
        )
    except Unavailable as error:
        raise Unavailable(f"ELMo weights: {error.reason}", remedy) from error
    try:
        return _checked(name, options, weights, cache)
    except UserError as error:
        # A login page in place of a file, say. Left in the cache, it would fail every later run.
        options.unlink(missing_ok=True)
        weights.unlink(missing_ok=True)
        raise Unavailable("ELMo weights: the downloaded files are damaged", remedy) from error


def _checked(name: str, options_path: Path, weights: Path, cache: Path) -> ElmoFiles:
    options = read_options(options_path)
    with open_weights(weights, options):
        return ElmoFiles(name, digest(asdict(options), _content_hash(weights, cache)), options, weights)


def _content_hash(path: Path, cache: Path) -> str:
    """The hash of a large file, remembered for as long as the file is untouched."""
    stat = path.stat()
    key = digest(_HASH_VERSION, str(path.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    note = cache / "hashes" / key
    with suppress(OSError, UnicodeError):
        if re.fullmatch("[0-9a-f]{20}", remembered := note.read_text()):
            return remembered
    content_hash = file_digest(path)
    with suppress(OSError):  # A read-only cache costs time, nothing more.
        write_atomically(note, content_hash)
    return content_hash
