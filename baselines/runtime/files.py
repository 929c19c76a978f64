"""The cache folder, atomic writes and content hashes."""

from __future__ import annotations

import errno
import hashlib
import io
import json
import os
import tempfile
import uuid
import weakref
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from baselines.errors import UserError

PARTIAL_SUFFIX = ".partial"


def cache_root(cache_dir: str | os.PathLike[str] | None = None) -> Path:
    """`cache_dir`, else $PHRASE_PROBE_CACHE, else the platform's cache folder for this user."""
    chosen = cache_dir or os.environ.get("PHRASE_PROBE_CACHE")
    return Path(chosen).expanduser() if chosen else user_cache_path("phrase-probe")


@contextmanager
def cache_lock(lock: Path) -> Iterator[None]:
    """Hold a lock file in the cache while writing beside it. A read-only cache is a `UserError`."""
    with ExitStack() as stack:
        try:
            lock.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(lock))
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise
            raise UserError(
                f"the cache is read-only, and this run must add to {lock.parent}. "
                "Choose a writable folder with --cache-dir"
            ) from error
        yield


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` only once the block has ended without error.

    Readers, on this machine or another, see the old file or the new one and never a part of either.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        if error.errno is not None and error.filename in (None, str(scratch)):
            error.filename = str(path)
        raise
    finally:
        scratch.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replace `path` with `content`; text is written as UTF-8 with its line ends as they are."""
    with atomic_path(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


def scratch_file(folder: Path, owner: object) -> io.BufferedRandom:
    """A file without a name, which is deleted with its owner, or however the process ends."""
    folder.mkdir(parents=True, exist_ok=True)
    file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
    weakref.finalize(owner, file.close)
    return file


def digest(*values: object) -> str:
    """A short hash of JSON-like values that is the same on every machine."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:20]


def file_digest(*paths: Path | zipfile.Path) -> str:
    """A short hash of the files' bytes."""
    total = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            while piece := file.read(1 << 20):
                total.update(piece)
    return total.hexdigest()[:20]
