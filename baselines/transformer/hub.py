"""Finding and loading a pretrained transformer, quietly and at one fixed revision."""

from __future__ import annotations

import logging
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from pickle import UnpicklingError
from typing import TYPE_CHECKING, Any

from baselines.catalogue import DEFAULT_TRANSFORMER
from baselines.errors import Unavailable, UserError
from baselines.runtime.files import file_digest
from baselines.runtime.settings import Runtime

if TYPE_CHECKING:
    import torch

# Any new commit on the hub, even to a README, would otherwise outdate the committed results.
_PINNED = {DEFAULT_TRANSFORMER: "86b5e0934494bd15c9632b12f734a8a67f723594"}
_MODEL_FILES = {".bin", ".codes", ".json", ".model", ".py", ".safetensors", ".txt"}
_NO_CONVERSION = "DISABLE_SAFETENSORS_CONVERSION"
_PATIENCE_SECONDS = 2
_REMEDY = "Check the name, run once with a connection, or give a folder with --model"


class Pretrained:
    """A transformer named by its hub id or folder. Each part loads when it is first asked for.

    Attributes:
        revision: the hub's commit, or a hash of the folder's files.
    """

    def __init__(self, name: str, runtime: Runtime) -> None:
        self.name = str(name)
        self.runtime = runtime
        folder = Path(name).expanduser()
        self._from_hub = not folder.is_dir()
        self._offline = runtime.offline
        if not self._from_hub:
            if not (folder / "config.json").is_file():
                raise UserError(f"{name} has no config.json; give a folder that save_pretrained wrote")
            files = (path for path in folder.iterdir() if path.suffix in _MODEL_FILES and path.is_file())
            self.revision = file_digest(*sorted(files))
        else:
            folder = self._snapshot()
            self.revision = folder.name
        self._folder = folder

    @cached_property
    def config(self) -> Any:
        """The model's `PretrainedConfig`."""
        with self._loading("configuration"):
            from transformers import AutoConfig

            return self._read(AutoConfig.from_pretrained)

    @property
    def text_config(self) -> Any:
        """The part of `config` that describes the stack which reads text. Multimodal models nest it."""
        return getattr(self.config, "encoder", self.config).get_text_config()

    @property
    def depth(self) -> int:
        """The number of blocks; the encoder's, in an encoder-decoder."""
        return self._size("num_hidden_layers")

    @property
    def width(self) -> int:
        """The width of a hidden state."""
        return self._size("hidden_size")

    @cached_property
    def tokenizer(self) -> Any:
        """The model's own tokenizer, except that `[SEP]` in a text is text."""
        return self._tokenizer()

    @cached_property
    def word_tokenizer(self) -> Any:
        """The same for words on their own, each read as if a space came before it."""
        return self._tokenizer(add_prefix_space=True)

    def _tokenizer(self, **options: bool) -> Any:
        with self._loading("tokenizer"):
            from transformers import AutoTokenizer

            tokenizer = self._read(AutoTokenizer.from_pretrained, split_special_tokens=True, **options)
        # Without vocabulary files, transformers builds a tokenizer to which every word is unknown.
        if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
            if self._from_hub and self._offline:
                raise self._not_cached("tokenizer")
            raise UserError(f"{self.name} has no tokenizer files; save the tokenizer beside the model")
        return tokenizer

    def load_model(self, random_seed: int | None = None) -> torch.nn.Module:
        """The encoder stack in float32 on the CPU, in evaluation mode. With a seed, it is untrained."""
        import torch

        with self._loading("weights"), torch.random.fork_rng(devices=[]):
            from transformers import AutoModel

            if random_seed is None:
                model, report = self._read(
                    AutoModel.from_pretrained, dtype=torch.float32, output_loading_info=True
                )
                unused = ("pooler", "decoder")
                if missing := [key for key in report["missing_keys"] if not any(u in key for u in unused)]:
                    raise UserError(f"{self.name} lacks {len(missing)} weights, such as {min(missing)}")
            else:
                torch.default_generator.manual_seed(random_seed)
                trust = self.runtime.trust_remote_code
                model = AutoModel.from_config(self.config, dtype=torch.float32, trust_remote_code=trust)
        return self._text_stack(model).eval().requires_grad_(False)

    def _text_stack(self, model: Any) -> torch.nn.Module:
        """`model` without its decoder, and without its parts for images or sound."""
        if self.config.is_encoder_decoder:
            model = model.get_encoder()
        kind = type(self.text_config)
        return next((part for part in model.modules() if type(getattr(part, "config", None)) is kind), model)

    def _size(self, attribute: str) -> int:
        size = getattr(self.text_config, attribute, None)
        if not isinstance(size, int):
            raise UserError(f"{self.name} is not a text model with one stack of layers: no {attribute}")
        return size

    def _snapshot(self) -> Path:
        from huggingface_hub import errors, hf_hub_download

        def fetch() -> str:
            commit = _PINNED.get(self.name)
            return hf_hub_download(self.name, "config.json", revision=commit, local_files_only=self._offline)

        try:
            with _quiet("huggingface_hub"):
                if not self._offline and self._cached_config() and not self._hub_answers():
                    self._offline = True
                config = self._or_from_cache(fetch)
        except errors.HFValidationError:
            raise UserError(f"model {self.name!r} is neither a folder nor a hub name") from None
        except errors.LocalEntryNotFoundError:
            raise Unavailable(f"{self.name} is not in the cache and {self._why_not}", _REMEDY) from None
        except errors.GatedRepoError:
            raise UserError(
                f"model {self.name!r} is gated. Ask for access on its page, then run `hf auth login` or set "
                "HF_TOKEN"
            ) from None
        except errors.EntryNotFoundError:
            raise UserError(f"{self.name} has no config.json, so it is not a transformers model") from None
        except errors.HfHubHTTPError:
            raise UserError(
                f"model {self.name!r} is neither a folder nor a hub model that you have access to"
            ) from None
        return Path(config).parent

    def _cached_config(self) -> str | None:
        from huggingface_hub import try_to_load_from_cache

        path = try_to_load_from_cache(self.name, "config.json", revision=_PINNED.get(self.name))
        return path if isinstance(path, str) else None

    def _hub_answers(self) -> bool:
        """Ask once, briefly. The libraries would retry for most of a minute before they used the cache."""
        from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url

        url = hf_hub_url(self.name, "config.json", revision=_PINNED.get(self.name))
        try:
            return bool(get_hf_file_metadata(url, timeout=_PATIENCE_SECONDS).commit_hash)
        except (errors.HTTPError, OSError):
            return False

    def _read(self, from_pretrained: Callable[..., Any], **options: Any) -> Any:
        options["trust_remote_code"] = self.runtime.trust_remote_code

        def read() -> Any:
            if self._from_hub and not self._offline:
                return from_pretrained(self.name, revision=self.revision, **options)
            return from_pretrained(str(self._folder), local_files_only=True, **options)

        return self._or_from_cache(read)

    def _or_from_cache(self, fetch: Callable[[], Any]) -> Any:
        """What `fetch` gives. If the hub is out of reach, it is called again, offline from then on.

        The libraries turn to the cache when a connection is refused, but not after every time-out or when a
        proxy refuses.
        """
        # HTTPError is the HTTP client's own, whichever client this release of huggingface_hub has.
        from huggingface_hub.errors import HfHubHTTPError, HTTPError

        try:
            with _hub_settings(self._offline):
                return fetch()
        except HTTPError as error:
            if self._offline or isinstance(error, HfHubHTTPError):
                raise
        self._offline = True
        return self._or_from_cache(fetch)

    @property
    def _why_not(self) -> str:
        return "--offline is set" if self.runtime.offline else "the hub did not supply it"

    def _not_cached(self, part: str) -> Unavailable:
        return Unavailable(f"the cache lacks the {part} of {self.name} and {self._why_not}", _REMEDY)

    @contextmanager
    def _loading(self, part: str) -> Iterator[None]:
        from safetensors import SafetensorError
        from transformers.utils import logging as library

        bars = library.is_progress_bar_enabled()
        library.disable_progress_bar()
        if bars:  # That also hid the hub's bars, and a download is worth showing.
            from huggingface_hub.utils import enable_progress_bars

            enable_progress_bars()
        try:
            with _quiet("transformers", "huggingface_hub"), _hub_settings(self._offline):
                yield
        except UserError:
            raise
        except UnpicklingError:
            raise UserError(
                f"the weights of {self.name} hold more than tensors, so they are not loaded"
            ) from None
        except (OSError, ValueError, SafetensorError) as error:
            if getattr(error, "errno", None):
                raise
            if "trust_remote_code" in str(error):
                raise UserError(
                    f"{self.name} runs code of its own; allow that with --trust-remote-code"
                ) from None
            if self._from_hub and self._offline and isinstance(error, OSError):
                raise self._not_cached(part) from error
            cause = str(error).strip().partition("\n")[0]
            raise UserError(f"could not load the {part} of {self.name}: {cause}") from error
        finally:
            if bars:
                library.enable_progress_bar()


@contextmanager
def _hub_settings(offline: bool) -> Iterator[None]:
    """Stop the requests that no argument of the libraries stops.

    With `local_files_only`, huggingface_hub still fetches a list for its telemetry, and `from_config` fetches
    a model's code. For pickled weights, transformers asks a service to open a pull request that converts
    them, and then downloads those too.
    """
    from huggingface_hub import constants

    was_offline, conversion = constants.HF_HUB_OFFLINE, os.environ.get(_NO_CONVERSION)
    # The variable of this name is read only when the library is imported.
    constants.HF_HUB_OFFLINE = was_offline or offline
    os.environ[_NO_CONVERSION] = "1"
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = was_offline
        if conversion is None:
            os.environ.pop(_NO_CONVERSION, None)
        else:
            os.environ[_NO_CONVERSION] = conversion


@contextmanager
def _quiet(*libraries: str) -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in libraries]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
