"""Downloads that resume, are checked for size, and may be asked for by several processes at once."""

from __future__ import annotations

import json
import os
import re
from dataclasses import asdict, dataclass
from pathlib import Path

import pooch
import requests

from baselines.errors import Unavailable, UserError
from baselines.runtime.files import PARTIAL_SUFFIX, cache_lock, write_atomically
from baselines.runtime.progress import progress

_RECEIPT_VERSION = 1
_CONNECT_SECONDS, _READ_SECONDS = 5, 30
_FRUITLESS_ATTEMPTS = 3


@dataclass(frozen=True)
class _Receipt:
    """Kept beside a download: its whole size, and the server's tag for that edition of the file."""

    size: int | None = None
    edition: str | None = None


def download(
    url: str, path: Path, *, size: int | None = None, sha256: str | None = None, offline: bool = False
) -> Path:
    """Fetch `url` to `path`, unless it is already there and whole, and return `path`.

    Args:
        size: the file's bytes, where known. Otherwise the size that the server declares is checked.
        sha256: the file's hash, where known. It is checked on every call.
        offline: open no connection.

    Raises:
        Unavailable: the file cannot be had. The reason is short and the same on every machine.
        OSError: the file cannot be written.
    """
    if _is_whole(path, size, sha256):
        return path
    if offline:
        raise Unavailable("not downloaded, and the run is offline")
    with cache_lock(_beside(path, ".lock")):
        if not _is_whole(path, size, sha256):
            path.unlink(missing_ok=True)
            _fetch(url, path, size)
            if not _is_whole(path, size, sha256):
                path.unlink()
                raise Unavailable("the server's file has the wrong checksum")
    return path


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)


def _bytes_in(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0


def _is_whole(path: Path, size: int | None, sha256: str | None) -> bool:
    if not path.is_file() or (sha256 and pooch.file_hash(path) != sha256.lower()):
        return False
    expected = _read_receipt(path).size if size is None else size
    return expected in (None, _bytes_in(path))


def _read_receipt(path: Path) -> _Receipt:
    source = _beside(path, ".receipt")
    try:
        stored = json.loads(source.read_bytes())
        if stored["version"] <= _RECEIPT_VERSION:
            return _Receipt(stored["size"], stored["edition"])
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return _Receipt()
    raise UserError(f"{source} was written by a newer phrase-probe. Upgrade, or use another cache folder")


def _write_receipt(path: Path, receipt: _Receipt) -> None:
    write_atomically(_beside(path, ".receipt"), json.dumps({"version": _RECEIPT_VERSION, **asdict(receipt)}))


def _fetch(url: str, path: Path, size: int | None) -> None:
    """Ask again for as long as each attempt gets further than the last."""
    partial = _beside(path, PARTIAL_SUFFIX)
    furthest, fruitless = _bytes_in(partial), 0
    while not _attempt(url, path, partial, size):
        fruitless = 0 if _bytes_in(partial) > furthest else fruitless + 1
        furthest = max(furthest, _bytes_in(partial))
        if fruitless == _FRUITLESS_ATTEMPTS:
            raise Unavailable("the download kept breaking off")
    partial.replace(path)


def _attempt(url: str, path: Path, partial: Path, size: int | None) -> bool:
    """Add to `partial` what one request brings, and say whether it is now whole."""
    start = _bytes_in(partial)
    with _request(url, start, _read_receipt(path).edition) as response:
        whole_size = None
        if response.status_code == 200:
            start, declared = 0, response.headers.get("Content-Length", "")
            if declared.isdecimal() and "Content-Encoding" not in response.headers:
                whole_size = int(declared)
        elif response.status_code in (206, 416):
            sent = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
            if not sent or int(sent[1]) != start:
                partial.unlink(missing_ok=True)
                return False
            whole_size = int(sent[2])
        else:
            raise Unavailable(f"the download was refused (HTTP {response.status_code})")
        if size is not None and whole_size not in (None, size):
            raise Unavailable("the server's file has the wrong size")
        whole_size = size if whole_size is None else whole_size
        tag = response.headers.get("ETag", "")
        edition = tag if tag.startswith('"') else response.headers.get("Last-Modified")
        if start == 0:
            partial.unlink(missing_ok=True)
            _write_receipt(path, _Receipt(whole_size, edition))
        ended = _append(response, partial, whole_size, path.name)
    received = _bytes_in(partial)
    if whole_size is not None and received > whole_size:
        partial.unlink()
        raise Unavailable("the server's file has the wrong size")
    if ended and whole_size is None:
        _write_receipt(path, _Receipt(received, edition))
        return True
    return received == whole_size


def _request(url: str, start: int, edition: str | None) -> requests.Response:
    headers = {"Accept-Encoding": "identity"}
    if start:
        headers["Range"] = f"bytes={start}-"
        if edition:
            headers["If-Range"] = edition
    try:
        return requests.get(url, headers=headers, stream=True, timeout=(_CONNECT_SECONDS, _READ_SECONDS))
    except requests.exceptions.SSLError as error:
        raise Unavailable("no secure connection to the download server") from error
    except ValueError as error:
        raise Unavailable("the download address is not a valid URL") from error
    except requests.RequestException as error:
        raise Unavailable("no connection to the download server") from error


def _append(response: requests.Response, partial: Path, whole_size: int | None, label: str) -> bool:
    """Write the response's body, and say whether it came to a proper end."""
    bar = progress(label=label, total=whole_size, initial=_bytes_in(partial), unit="B", unit_scale=True)
    try:
        with bar, partial.open("ab") as file:
            for piece in response.iter_content(1 << 16):
                file.write(piece)
                bar.update(len(piece))
            file.flush()
            os.fsync(file.fileno())
    except requests.RequestException:
        return False
    except OSError as error:
        error.filename = error.filename or str(partial)
        raise
    return True
