"""Files from the web: checked downloads that resume, and a model's files at one commit of the hub."""

from __future__ import annotations

import json
import logging
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from pickle import UnpicklingError
from threading import RLock
from typing import Any

from baselines.errors import Unavailable, UserError
from baselines.runtime.files import PARTIAL_SUFFIX, cache_lock, file_digest, write_atomically
from baselines.runtime.progress import progress
from baselines.runtime.settings import DEFAULT_TRANSFORMER, Runtime

_RECEIPT_VERSION = 1
_TIMEOUTS = (5, 30)  # Seconds to connect, and to read.
_FRUITLESS_ATTEMPTS = 3


def download(
    url: str, path: Path, *, size: int | None = None, sha256: str | None = None, offline: bool = False
) -> Path:
    """Fetch `url` to `path`, unless it is already there and whole, and return `path`.

    A broken download resumes, and processes that ask for one file at once fetch it once.

    Args:
        size: the file's bytes, where known. Otherwise the size that the server declares is checked.
        sha256: the file's hash, where known. It is checked on every call.
        offline: open no connection.

    Raises:
        Unavailable: the file cannot be obtained. The reason is short and the same on every machine.
        OSError: the file cannot be written.
    """
    import pooch

    receipt, partial = Path(f"{path}.receipt"), Path(f"{path}{PARTIAL_SUFFIX}")

    def fault(file: Path) -> str | None:
        whole = size or _read_receipt(receipt).get("size")
        if not file.is_file() or whole not in (None, file.stat().st_size):
            return "size"
        return "checksum" if sha256 and pooch.file_hash(file) != sha256.lower() else None

    if not fault(path):
        return path
    if offline:
        raise Unavailable("not downloaded, and the run is offline")
    with cache_lock(Path(f"{path}.lock")):
        if fault(path):
            path.unlink(missing_ok=True)
            furthest = fruitless = 0
            while not _attempt(url, partial, receipt, size):
                reached = partial.stat().st_size
                furthest, fruitless = (reached, 0) if reached > furthest else (furthest, fruitless + 1)
                if fruitless == _FRUITLESS_ATTEMPTS:
                    raise Unavailable("the download kept breaking off")
            _write_receipt(receipt, partial.stat().st_size)
            if wrong := fault(partial):
                partial.unlink()
                raise Unavailable(f"the server's file has the wrong {wrong}")
            partial.replace(path)
    return path


def _attempt(url: str, partial: Path, receipt: Path, size: int | None) -> bool:
    """Add to `partial` what one request brings, and say whether that is all.

    pooch transfers and hashes, but cannot resume. So this asks for the rest, if the file is unchanged.
    """
    import pooch
    import requests

    status, whole = 0, size

    def on_response(response: requests.Response, **_: Any) -> None:
        nonlocal status, whole
        status, sent = response.status_code, response.headers
        declared = sent.get("Content-Range", sent.get("Content-Length", "")).rpartition("/")[2]
        if status in (200, 206) and declared.isdecimal() and "Content-Encoding" not in sent:
            whole = int(declared)
            if size not in (None, whole):
                raise Unavailable("the server's file has the wrong size")
        if status in (200, 416):  # The server starts again, or has less than we have.
            file.truncate(0)
            tag = sent.get("ETag", "")
            _write_receipt(receipt, None, tag if tag.startswith('"') else sent.get("Last-Modified"))

    with partial.open("ab") as file, progress(label=partial.stem, total=1, unit="B", unit_scale=True) as bar:
        headers: dict[str, str | None] = {"Accept-Encoding": "identity"}
        if file.tell():
            headers |= {"Range": f"bytes={file.tell()}-", "If-Range": _read_receipt(receipt).get("edition")}
        options = {"headers": headers, "timeout": _TIMEOUTS, "hooks": {"response": on_response}}
        try:
            pooch.HTTPDownloader(bar, chunk_size=1 << 16, **options)(url, file, None)
            os.fsync(file.fileno())
        except requests.RequestException as error:
            if status in (200, 206, 416):
                return False
            if isinstance(error, requests.HTTPError):
                raise Unavailable(f"the download was refused (HTTP {status})") from error
            if isinstance(error, ValueError):
                raise Unavailable("the download address is not a valid URL") from error
            secure = "secure " if isinstance(error, requests.exceptions.SSLError) else ""
            raise Unavailable(f"no {secure}connection to the download server") from error
        except OSError as error:
            error.filename = error.filename or str(partial)
            raise
    return partial.stat().st_size >= (whole or 0)


def _read_receipt(receipt: Path) -> dict[str, Any]:
    """What is kept beside a download: its whole `size`, and the server's tag for that `edition` of it."""
    try:
        if (stored := json.loads(receipt.read_bytes()))["version"] <= _RECEIPT_VERSION:
            return stored
    except (FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError):
        return {}
    raise UserError(f"{receipt} was written by a newer phrase-probe. Upgrade, or use another cache folder")


def _write_receipt(receipt: Path, size: int | None, edition: str | None = None) -> None:
    write_atomically(receipt, json.dumps({"version": _RECEIPT_VERSION, "size": size, "edition": edition}))


# Any new commit on the hub, even to a README, would otherwise outdate the committed results.
PINNED = {
    DEFAULT_TRANSFORMER: "86b5e0934494bd15c9632b12f734a8a67f723594",
    "FacebookAI/roberta-base": "e2da8e2f811d1448a5b465c236feacd80ffbac7b",
    "answerdotai/ModernBERT-base": "8949b909ec900327062f0ebf497f51aef5e6f0c8",
    "openai-community/gpt2": "607a30d783dfa663caf39e06633721c8d4cfcd7e",
    "HuggingFaceTB/SmolLM2-135M": "93efa2f097d58c2a74874c7e644dbc9b0cee75a2",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    "sentence-transformers/all-mpnet-base-v2": "e8c3b32edf5434bc2275fc9bab85f82640a19130",
    "intfloat/e5-small-v2": "ffb93f3bd4047442299a41ebb6fa998a38507c52",
}
# What describes a transformers model, a sentence-transformers model and an adapter.
_DEFINITIONS = CONFIG, MODULES, ADAPTER = "config.json", "modules.json", "adapter_config.json"
_MODEL_FILES = {".bin", ".codes", ".json", ".model", ".py", ".safetensors", ".txt"}
_NO_CONVERSION = "DISABLE_SAFETENSORS_CONVERSION"
_PATIENCE_SECONDS = 2
_REMEDY = "Check the name, run once with a connection, or give a folder with --model"
# While it loads a model, transformers changes torch's defaults for the whole process.
_LOADING = RLock()


class Repository:
    """The files of a model that is named by its hub id, `ID@COMMIT` or folder.

    Attributes:
        commit: on the hub; "" for a folder.
        folder: the folder itself, or the commit's in the hub's cache.
        offline: whether only files that are on this machine are read.
    """

    def __init__(self, name: str, runtime: Runtime) -> None:
        self.name, self.commit, self.folder = name, "", Path(name).expanduser()
        self.offline, self._runtime = runtime.offline, runtime
        if not self.folder.is_dir():
            self.name, _, commit = name.partition("@")
            with _quiet():
                self.folder = self._snapshot(commit or PINNED.get(self.name))
            self.commit = self.folder.name

    def revision(self, *subfolders: str) -> str:
        """The commit, or a hash of the model files that lie directly in these subfolders."""
        if self.commit:
            return self.commit
        paths = {path for subfolder in subfolders for path in (self.folder / subfolder).glob("*")}
        return file_digest(*sorted(path for path in paths if path.suffix in _MODEL_FILES and path.is_file()))

    def file(self, name: str, subfolder: str = "") -> Path | None:
        """One of its files, downloaded if need be; None if there is no such file."""
        from huggingface_hub import errors, hf_hub_download

        path = self.folder / subfolder / name
        if path.is_file() or self.offline or not self.commit:
            return path if path.is_file() else None
        try:
            with _quiet():
                return Path(hf_hub_download(self.name, name, subfolder=subfolder, revision=self.commit))
        except (errors.EntryNotFoundError, errors.HTTPError) as error:
            if _is_not_found(error):
                return None
            raise self.unavailable(f"the cache lacks {name} of {self.name}") from error

    def may_lack(self, name: str) -> bool:
        """Whether the hub may have this file although `file` gives none, because the hub is not asked."""
        from huggingface_hub import try_to_load_from_cache

        in_doubt = bool(self.commit) and self.offline
        return in_doubt and try_to_load_from_cache(self.name, name, revision=self.commit) is None

    def json(self, name: str, subfolder: str = "") -> Any:
        """The content of a JSON file; an empty dictionary if there is no such file."""
        path = self.file(name, subfolder)
        try:
            return json.loads(path.read_bytes()) if path else {}
        except ValueError as error:
            raise UserError(f"{path} is not valid JSON: {error}") from None

    def tensors(self, names: Sequence[str], subfolder: str = "") -> dict[str, Any]:
        """The tensors in the first of these files that exists: safetensors, or a pickle of tensors alone."""
        import torch
        from safetensors.torch import load_file

        if not (path := next(filter(None, (self.file(name, subfolder) for name in names)), None)):
            raise self.lacking(Path(subfolder, names[0]).as_posix())
        with self.loading("weights"):
            if path.suffix == ".safetensors":
                return load_file(path)
            return torch.load(path, "cpu", weights_only=True)

    def read(self, from_pretrained: Callable[..., Any], subfolder: str = "", **options: Any) -> Any:
        """What one of transformers' `from_pretrained` methods gives for these files."""
        options["trust_remote_code"] = self._runtime.trust_remote_code
        if self.commit and not self.offline:
            return from_pretrained(self.name, revision=self.commit, subfolder=subfolder, **options)
        return from_pretrained(str(self.folder / subfolder), local_files_only=True, **options)

    def unavailable(self, what: str) -> Unavailable:
        """The error for something that is neither in the cache nor to be had from the hub."""
        why = "--offline is set" if self._runtime.offline else "the hub did not supply it"
        return Unavailable(f"{what} and {why}", _REMEDY)

    def lacking(self, name: str) -> UserError:
        """The error for a file that the model needs and that `file` does not give."""
        if self.may_lack(name):
            return self.unavailable(f"the cache lacks {name} of {self.name}")
        return UserError(f"{self.name} has no {name}")

    @contextmanager
    def loading(self, part: str) -> Iterator[None]:
        """Silence the libraries, and turn their errors into a `UserError` about that part of the model."""
        from huggingface_hub.errors import HTTPError
        from safetensors import SafetensorError

        try:
            with _LOADING, _quiet(), _transformers_settings():
                yield
        except UserError:
            raise
        except UnpicklingError:
            raise UserError(
                f"the weights of {self.name} hold more than tensors, so they are not loaded"
            ) from None
        except (OSError, ValueError, ImportError, SafetensorError, HTTPError) as error:
            if getattr(error, "errno", None):
                raise
            if "trust_remote_code" in str(error):
                raise UserError(
                    f"{self.name} runs code of its own; allow that with --trust-remote-code"
                ) from None
            if self.commit and isinstance(error, OSError if self.offline else HTTPError):
                raise self.unavailable(f"the cache lacks the {part} of {self.name}") from error
            cause = str(error).strip().partition("\n")[0]
            raise UserError(f"could not load the {part} of {self.name}: {cause}") from error

    def _snapshot(self, commit: str | None) -> Path:
        """The commit's folder in the hub's cache, with the first file that defines the model in it."""
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        try:
            paths = (try_to_load_from_cache(self.name, name, revision=commit) for name in _DEFINITIONS)
            cached = next((Path(path) for path in paths if isinstance(path, str)), None)
            if cached and (self.offline or not _hub_answers(self.name, cached.name, commit)):
                self.offline = True
                return cached.parent
            for name in () if self.offline else _DEFINITIONS:
                try:
                    return Path(hf_hub_download(self.name, name, revision=commit)).parent
                except errors.EntryNotFoundError as error:
                    if name == _DEFINITIONS[-1] or not _is_not_found(error):
                        raise
        except errors.HFValidationError:
            raise UserError(f"model {self.name!r} is neither a folder nor a hub name") from None
        except errors.GatedRepoError:
            raise UserError(
                f"model {self.name!r} is gated. Ask for access on its page, then run `hf auth login` or set "
                "HF_TOKEN"
            ) from None
        except errors.RemoteEntryNotFoundError:
            raise UserError(f"{self.name} has no config.json, so it is not a transformers model") from None
        except errors.HfHubHTTPError:
            raise UserError(
                f"model {self.name!r} is neither a folder nor a hub model that you have access to"
            ) from None
        except (errors.LocalEntryNotFoundError, errors.HTTPError):  # The second is the HTTP client's own.
            pass
        raise self.unavailable(f"{self.name} is not in the cache")


def _is_not_found(error: Exception) -> bool:
    """Whether the server said 404. A mirror's lacks the hub's headers, and comes as a failed connection."""
    responses = (getattr(cause, "response", None) for cause in (error, error.__cause__))
    return any(response is not None and response.status_code == 404 for response in responses)


def _hub_answers(name: str, filename: str, revision: str | None) -> bool:
    """Ask once, briefly. The libraries would retry for most of a minute before they used the cache."""
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url

    url = hf_hub_url(name, filename, revision=revision)
    try:
        return bool(get_hf_file_metadata(url, timeout=_PATIENCE_SECONDS).commit_hash)
    except (errors.HTTPError, OSError):
        return False


@contextmanager
def _transformers_settings() -> Iterator[None]:
    """Hide the bar for loading weights, but not those for downloads, and start no conversion.

    For pickled weights, transformers asks a service to open a pull request that converts them. No argument
    stops that.
    """
    from huggingface_hub.utils import enable_progress_bars
    from transformers.utils import logging as library

    with ExitStack() as restore:
        if library.is_progress_bar_enabled():
            restore.callback(library.enable_progress_bar)
            library.disable_progress_bar()
            enable_progress_bars()
        if _NO_CONVERSION not in os.environ:
            restore.callback(os.environ.pop, _NO_CONVERSION, None)
            os.environ[_NO_CONVERSION] = "1"
        yield


@contextmanager
def _quiet() -> Iterator[None]:
    with ExitStack() as restore, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for logger in map(logging.getLogger, ("transformers", "huggingface_hub")):
            restore.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield
