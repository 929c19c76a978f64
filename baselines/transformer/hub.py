"""Finding and loading a pretrained transformer, quietly and at one fixed revision."""

from __future__ import annotations

import logging
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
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
_PINNED = {
    DEFAULT_TRANSFORMER: "86b5e0934494bd15c9632b12f734a8a67f723594",
    "FacebookAI/roberta-base": "e2da8e2f811d1448a5b465c236feacd80ffbac7b",
    "answerdotai/ModernBERT-base": "8949b909ec900327062f0ebf497f51aef5e6f0c8",
    "openai-community/gpt2": "607a30d783dfa663caf39e06633721c8d4cfcd7e",
    "HuggingFaceTB/SmolLM2-135M": "93efa2f097d58c2a74874c7e644dbc9b0cee75a2",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    "sentence-transformers/all-mpnet-base-v2": "e8c3b32edf5434bc2275fc9bab85f82640a19130",
}
_MODEL_FILES = {".bin", ".codes", ".json", ".model", ".py", ".safetensors", ".txt"}
_NO_CONVERSION = "DISABLE_SAFETENSORS_CONVERSION"
_PATIENCE_SECONDS = 2
_DEFAULT_POSITIONS = 512
_REMEDY = "Check the name, run once with a connection, or give a folder with --model"


class Pretrained:
    """A transformer named by its hub id, `ID@COMMIT` or folder. Each part loads when it is first asked for.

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
            self.name, _, commit = self.name.partition("@")
            folder = self._snapshot(commit or _PINNED.get(self.name))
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

    @property
    def parameters(self) -> int:
        """The number of weights in what `load_model` gives. Counting them loads none."""
        return self._counts[0]

    @property
    def embedding_parameters(self) -> int:
        """Those of them that are in lookup tables."""
        return self._counts[1]

    @cached_property
    def _counts(self) -> tuple[int, int]:
        import torch

        with self._loading("configuration"), torch.device("meta"):
            model = self._text_stack(self._untrained())
        tables = {part.weight for part in model.modules() if isinstance(part, torch.nn.Embedding)}
        return sum(map(torch.numel, model.parameters())), sum(map(torch.numel, tables))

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
                raise self._unavailable(f"the cache lacks the tokenizer of {self.name}")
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
                model = self._untrained()
        return self._text_stack(model).eval().requires_grad_(False)

    def longest_input(self, model: torch.nn.Module) -> int:
        """The longest sequence that `model`, from `load_model`, takes."""
        limits = [self.tokenizer.model_max_length]
        if (positions := getattr(self.text_config, "max_position_embeddings", None) or 0) > 0:
            # RoBERTa and its kin number positions from one past the padding id.
            table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
            padding = getattr(table, "padding_idx", None)
            limits.append(positions - (0 if padding is None else padding + 1))
        return min((limit for limit in limits if limit < 1_000_000), default=_DEFAULT_POSITIONS)

    def _untrained(self) -> Any:
        import torch
        from transformers import AutoModel
        from transformers.dynamic_module_utils import get_class_from_dynamic_module

        trust, code = self.runtime.trust_remote_code, getattr(self.config, "auto_map", {}).get("AutoModel")
        if trust and code and self._offline:  # `from_config` cannot be told to fetch no code.
            return get_class_from_dynamic_module(code, self._folder, local_files_only=True)(
                self.config
            ).float()
        return AutoModel.from_config(self.config, dtype=torch.float32, trust_remote_code=trust)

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

    def _snapshot(self, commit: str | None) -> Path:
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        request: dict[str, Any] = {"filename": "config.json", "revision": commit}
        try:
            cached = try_to_load_from_cache(self.name, **request)
            with _quiet():
                if isinstance(cached, str) and (self._offline or not _hub_answers(self.name, **request)):
                    self._offline = True
                    return Path(cached).parent
                if not self._offline:
                    return Path(hf_hub_download(self.name, **request)).parent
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
        raise self._unavailable(f"{self.name} is not in the cache")

    def _read(self, from_pretrained: Callable[..., Any], **options: Any) -> Any:
        options["trust_remote_code"] = self.runtime.trust_remote_code
        if self._from_hub and not self._offline:
            return from_pretrained(self.name, revision=self.revision, **options)
        return from_pretrained(str(self._folder), local_files_only=True, **options)

    def _unavailable(self, what: str) -> Unavailable:
        why = "--offline is set" if self.runtime.offline else "the hub did not supply it"
        return Unavailable(f"{what} and {why}", _REMEDY)

    @contextmanager
    def _loading(self, part: str) -> Iterator[None]:
        from huggingface_hub.errors import HTTPError
        from safetensors import SafetensorError

        try:
            with _quiet(), _transformers_settings():
                yield
        except UserError:
            raise
        except UnpicklingError:
            raise UserError(
                f"the weights of {self.name} hold more than tensors, so they are not loaded"
            ) from None
        except (OSError, ValueError, SafetensorError, HTTPError) as error:
            if getattr(error, "errno", None):
                raise
            if "trust_remote_code" in str(error):
                raise UserError(
                    f"{self.name} runs code of its own; allow that with --trust-remote-code"
                ) from None
            if self._from_hub and isinstance(error, OSError if self._offline else HTTPError):
                raise self._unavailable(f"the cache lacks the {part} of {self.name}") from error
            cause = str(error).strip().partition("\n")[0]
            raise UserError(f"could not load the {part} of {self.name}: {cause}") from error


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
