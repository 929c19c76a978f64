"""A pretrained transformer: its configuration, tokenizer and weights, each loaded when first asked for."""

from __future__ import annotations

import logging
from functools import cached_property
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

import msgspec

from baselines.errors import UserError
from baselines.runtime.downloads import ADAPTER, CONFIG, MODULES, PINNED, Repository
from baselines.runtime.files import digest
from baselines.runtime.settings import JOINED, PROMPTED, Runtime

if TYPE_CHECKING:
    import torch

log = logging.getLogger(__name__)

# From this many weights on, `--precision bfloat16` also holds the weights in that format.
LARGE_MODEL = 1_000_000_000
SENTENCE_SETTINGS = "config_sentence_transformers.json"
# Prompts that a model was trained with, and that only its card mentions. E5's is that for symmetric tasks.
PROMPTS = {
    f"intfloat/{name}".format(size): "query: "
    for name in ("e5-{}", "e5-{}-v2", "multilingual-e5-{}")
    for size in ("small", "base", "large")
}
_DEFAULT_POSITIONS = 512
_SHORTENING = ("canine", "funnel", "perceiver")


class Module(msgspec.Struct):
    """A step of a sentence-transformers model: its class, and the subfolder with its files."""

    type: str
    path: str


class Pretrained:
    """A transformer named by its hub id, `ID@COMMIT` or folder, or a LoRA adapter of one.

    Args:
        reading: one of `runtime.settings.READINGS`.

    Attributes:
        subfolder: where the transformer lies among the model's `files`.
        revision: the hub's commit, or a hash of the folder's files.
        weights_revision: identifies the transformer alone, with an adapter's base model.
        fingerprint: identifies the transformer and a sentence model's later steps.
    """

    def __init__(self, name: str, runtime: Runtime, reading: str = PROMPTED) -> None:
        self.files = self._base = files = Repository(str(name), runtime)
        self.name, self.runtime, self.reading, self.subfolder = files.name, runtime, reading, ""
        config = files.json(CONFIG)
        if "model_type" not in config and self.modules:
            self.subfolder = self.modules[0].path
            config = files.json(CONFIG, self.subfolder)
        self.revision = self.weights_revision = files.revision(self.subfolder)
        if not files.commit and reading != JOINED:
            self.revision = files.revision("", self.subfolder, *(module.path for module in self.modules))
        self.fingerprint = self.revision
        is_whole = config and (files.commit or self._has_weights())
        self._adapter = {} if is_whole else files.json(ADAPTER, self.subfolder)
        if self._adapter:
            self._base = self._base_of_adapter()
            self.weights_revision = digest(self.weights_revision, self._base.revision(""))
            self.fingerprint = digest(self.revision, self.weights_revision)
            self.revision = files.commit or self.fingerprint
        elif not files.file(CONFIG, self.subfolder):
            raise UserError(f"{name} has no config.json; give a folder that save_pretrained wrote")
        self._base_folder = "" if self._adapter else self.subfolder

    @cached_property
    def modules(self) -> list[Module]:
        """The steps of a sentence-transformers model; none for any other, or for a cross-encoder."""
        by_that_library = self.name.startswith("sentence-transformers/") or self.name in PROMPTS
        if self.files.commit and self.name in PINNED and not by_that_library:
            return []
        if not (listed := self.files.json(MODULES)) and self.files.may_lack(MODULES):
            if by_that_library:
                raise self.files.unavailable(f"the cache lacks {MODULES} of {self.name}")
            log.warning("%s is read as a plain transformer, since the cache has no %s", self.name, MODULES)
        try:
            modules = msgspec.convert(listed or [], list[Module])
        except msgspec.ValidationError:
            raise UserError(f"{MODULES} of {self.name} is not a list of types and paths") from None
        if any(path.is_absolute() or ".." in path.parts for path in (PurePosixPath(m.path) for m in modules)):
            raise UserError(f"{MODULES} of {self.name} names a path outside the model")
        kind = self.files.json(SENTENCE_SETTINGS).get("model_type") if modules else None
        return modules if kind in (None, "SentenceTransformer") else []

    @property
    def is_sentence_model(self) -> bool:
        """Whether it is read as sentence-transformers defines."""
        return self.reading != JOINED and bool(self.modules)

    @property
    def card_prompt(self) -> str:
        """What its card says to put before each text, where sentence-transformers leaves that to the user."""
        return PROMPTS.get(self.name.lower(), "") if self.files.commit and self.reading == PROMPTED else ""

    @cached_property
    def config(self) -> Any:
        """The model's `PretrainedConfig`."""
        with self._base.loading("configuration"):
            from transformers import AutoConfig

            return self._base.read(AutoConfig.from_pretrained, self._base_folder)

    @property
    def text_config(self) -> Any:
        """The part of `config` that describes the stack which reads text. Multimodal models nest it."""
        return getattr(self.config, "encoder", self.config).get_text_config()

    @property
    def is_decoder(self) -> bool:
        """Whether a piece sees only those before it, as in GPT-2."""
        from transformers.models.auto import modeling_auto as auto

        kind, names = self.text_config.model_type, self.config.architectures or ()
        generates = kind in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES or any("ForCausalLM" in n for n in names)
        sees_both_ways = kind in auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES or kind == "xlnet"
        return generates and not sees_both_ways and not self.config.is_encoder_decoder

    @property
    def depth(self) -> int:
        """The number of blocks; the encoder's, in an encoder-decoder."""
        return self._size("num_hidden_layers")

    @property
    def width(self) -> int:
        """The width of a hidden state."""
        return self._size("hidden_size")

    @property
    def last_width(self) -> int:
        """The width of the last layer, which OPT-350m projects to that of its embeddings."""
        return getattr(self.text_config, "word_embed_proj_dim", None) or self.width

    @property
    def parameters(self) -> int:
        """The number of weights in what `load_model` gives. Counting them loads none."""
        return self._counts[0]

    @property
    def embedding_parameters(self) -> int:
        """The number of weights in lookup tables."""
        return self._counts[1]

    @property
    def is_halved(self) -> bool:
        """Whether `load_model` gives weights in bfloat16."""
        return (
            self.runtime.precision == "bfloat16" and self.reading != JOINED and self.parameters >= LARGE_MODEL
        )

    @cached_property
    def _counts(self) -> tuple[int, int]:
        import torch

        with self._base.loading("configuration"), torch.device("meta"):
            model = self._text_stack(self._untrained(torch.float32))
        tables = {part.weight for part in model.modules() if isinstance(part, torch.nn.Embedding)}
        return sum(map(torch.numel, model.parameters())), sum(map(torch.numel, tables))

    @cached_property
    def tokenizer(self) -> Any:
        """The model's own tokenizer, except that `[SEP]` in a text is text."""
        return self.load_tokenizer(split_special_tokens=True)

    @cached_property
    def word_tokenizer(self) -> Any:
        """A tokenizer for single words, each read as if a space came before it."""
        return self.load_tokenizer(split_special_tokens=True, add_prefix_space=True)

    def load_tokenizer(self, **options: bool) -> Any:
        """A new tokenizer with those options. An adapter that has none takes its base model's."""
        files, subfolder = self.files, self.subfolder
        if self._adapter and not files.file("tokenizer_config.json", subfolder):
            files, subfolder = self._base, ""
        with files.loading("tokenizer"):
            from transformers import AutoTokenizer

            tokenizer = files.read(AutoTokenizer.from_pretrained, subfolder, config=self.config, **options)
        # Without vocabulary files, transformers builds a tokenizer to which every word is unknown.
        if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
            if files.commit and files.offline:
                raise files.unavailable(f"the cache lacks the tokenizer of {files.name}")
            raise UserError(f"{files.name} has no tokenizer files; save the tokenizer beside the model")
        return tokenizer

    def check_supported(self) -> None:
        """Raise a `UserError` if the configuration shows that the model cannot be read."""
        if self.reading == JOINED:  # A classifier may have been fitted on layers that do load.
            return
        if self.config.model_type in _SHORTENING:
            raise UserError(
                f"{self.name} is a {self.config.model_type} model, whose layers shorten the sequence, so "
                "that a word has no vectors of its own. Choose another model"
            )
        if getattr(self.config, "quantization_config", None):
            raise UserError(
                f"{self.name} is quantised, which moves its hidden states. Give the model that it was made "
                "from; with --precision bfloat16 a large one takes half the memory"
            )

    def load_model(self, random_seed: int | None = None) -> torch.nn.Module:
        """The encoder stack on the CPU, in evaluation mode. With a seed, it is untrained."""
        import torch

        self.check_supported()
        dtype = torch.bfloat16 if self.is_halved else torch.float32
        with self._base.loading("weights"), torch.random.fork_rng(devices=[]):
            if random_seed is None:
                model, report = self._base.read(
                    self._class().from_pretrained, self._base_folder, dtype=dtype, output_loading_info=True
                )
                unused = ("pooler", "decoder") if self.config.is_encoder_decoder else ("pooler",)
                if missing := [key for key in report["missing_keys"] if not any(u in key for u in unused)]:
                    raise UserError(f"{self.name} lacks {len(missing)} weights, such as {min(missing)}")
                model = self._adapted(model) if self._adapter else model
            else:
                torch.default_generator.manual_seed(random_seed)
                model = self._untrained(dtype)
        if hasattr(model := self._text_stack(model), "set_attention_type"):
            # BigBird would switch to this for good at its first short input.
            model.set_attention_type("original_full")  # type: ignore[operator]
        return model.eval().requires_grad_(False)

    def longest_input(self, model: torch.nn.Module) -> int:
        """The longest sequence that `model`, from `load_model`, takes."""
        limits = [self.tokenizer.model_max_length, self.positions(model)]
        return min((limit for limit in limits if limit and limit < 1_000_000), default=_DEFAULT_POSITIONS)

    def positions(self, model: torch.nn.Module) -> int | None:
        """The number of positions that `model` has, whatever its tokenizer says; None if unlimited."""
        if (positions := getattr(self.text_config, "max_position_embeddings", None) or 0) <= 0:
            return None
        # RoBERTa and its kin number positions from one past the padding id.
        table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
        padding = getattr(table, "padding_idx", None)
        return positions - (0 if padding is None else padding + 1)

    def _has_weights(self) -> bool:
        paths = (self.files.folder / self.subfolder).glob("*")
        return any(
            p.suffix in (".safetensors", ".bin") and p.name.startswith(("model", "pytorch_model"))
            for p in paths
        )

    def _base_of_adapter(self) -> Repository:
        if (kind := self._adapter.get("peft_type")) != "LORA":
            raise UserError(
                f"{self.name} is an adapter of type {kind}, and only LoRA is read. Merge it first"
            )
        if not (base := self._adapter.get("base_model_name_or_path")):
            raise UserError(f"{ADAPTER} of {self.name} has no base_model_name_or_path")
        commit = self._adapter.get("revision")
        try:
            return Repository(f"{base}@{commit}" if commit else base, self.runtime)
        except UserError as error:
            if type(error) is not UserError:
                raise
            raise UserError(f"{self.name} is an adapter whose base model is missing: {error}") from None

    def _adapted(self, model: Any) -> Any:
        """`model` with the adapter merged in. The adapter may have been trained under a task's head."""
        import peft

        wrapper, parts = "base_model.model.", dict(model.named_children())
        saved = self.files.tensors(("adapter_model.safetensors", "adapter_model.bin"), self.subfolder)
        named = {}
        for key, tensor in saved.items():
            name = key.removeprefix(wrapper)
            name = (
                name if name.partition(".")[0] in parts else name.removeprefix(f"{model.base_model_prefix}.")
            )
            if name.partition(".")[0] in parts:
                named[name] = tensor
        targets = sorted({name.partition(".lora_")[0] for name in named if ".lora_" in name})
        settings = self._adapter | dict.fromkeys(
            ("task_type", "modules_to_save", "layers_to_transform", "layers_pattern")
        )
        try:
            config = peft.LoraConfig.from_peft_type(**settings | {"target_modules": targets})
            adapted = peft.get_peft_model(model, config)
            report: Any = peft.set_peft_model_state_dict(adapted, {wrapper + k: v for k, v in named.items()})
        except (RuntimeError, ValueError) as error:
            cause = " ".join(str(error).split())[:200]
            raise UserError(f"the adapter {self.name} does not fit {self._base.name}: {cause}") from None
        if stray := [*report.unexpected_keys, *(key for key in report.missing_keys if ".lora_" in key)]:
            raise UserError(f"the adapter {self.name} does not fit {self._base.name}, as in {stray[0]}")
        return adapted.merge_and_unload()

    def _class(self) -> Any:
        """`AutoModel`, which would add a decoder to an encoder that was saved alone, as T5's can be."""
        import transformers

        name = next(iter(self.config.architectures or ()), "")
        alone = name.endswith("EncoderModel") and not self.config.is_encoder_decoder
        return getattr(transformers, name if alone else "AutoModel", transformers.AutoModel)

    def _untrained(self, dtype: torch.dtype) -> Any:
        from transformers import AutoModel
        from transformers.dynamic_module_utils import get_class_from_dynamic_module

        trust, code = self.runtime.trust_remote_code, getattr(self.config, "auto_map", {}).get("AutoModel")
        kind = self._class()
        if trust and code and self._base.offline:  # `from_config` cannot be told to fetch no code.
            kind = get_class_from_dynamic_module(
                code, self._base.folder / self._base_folder, local_files_only=True
            )
        if kind is not AutoModel:
            return kind(self.config).to(dtype)
        return AutoModel.from_config(self.config, dtype=dtype, trust_remote_code=trust)

    def _text_stack(self, model: Any) -> torch.nn.Module:
        """`model` without its decoder, and without its parts for images or sound."""
        if self.config.is_encoder_decoder:
            model = model.get_encoder()
        kind = type(self.text_config)
        return next((part for part in model.modules() if type(getattr(part, "config", None)) is kind), model)

    def _size(self, attribute: str) -> int:
        self.check_supported()
        size = getattr(self.text_config, attribute, None)
        if not isinstance(size, int):
            raise UserError(f"{self.name} is not a text model with one stack of layers: no {attribute}")
        return size
