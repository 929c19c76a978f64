"""The flags of the commands that train, and the text, dev trees and recipe that they stand for."""

from __future__ import annotations

import argparse
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypeVar

from baselines.errors import UserError
from baselines.runtime.settings import Runtime, Settings
from diora_model.training.recipes import RECIPES, Recipe
from probing.cli.flags import DATA_FLAGS, add_data_flags, add_runtime_flags, dataset_from, runtime_from
from probing.cli.main import refuse_given
from probing.corpora.downloads import NLI_URLS, download_nli
from probing.corpora.types import Dataset, Sentence, letters

log = logging.getLogger(__name__)

Changed = TypeVar("Changed", bound=Settings)

# The data flags have a --punctuation of their own.
_FLAG_OF = {"punctuation": "attach_punctuation"}
_CONLL = "conll2000"
# The data flags that apply to the text too.
_TEXT_FLAGS = ("encoding", "skip_bad", "columns")


def add_setting_flags(group: argparse._ArgumentGroup, presets: Mapping[str, Settings]) -> None:
    """A flag for each `setting` of the presets, which are of one class. Its help gives their values."""
    for entry in fields(next(iter(presets.values()))):
        values = {name: getattr(preset, entry.name) for name, preset in presets.items()}
        if isinstance(entry.default, Settings):
            add_setting_flags(group, values)
        elif entry.metadata:
            options: dict[str, Any]
            if (kind := type(entry.default)) is bool:
                options = {"action": argparse.BooleanOptionalAction}
            elif choices := entry.metadata["choices"]:
                options = {"choices": choices}
            else:
                options = {"type": kind, "metavar": {int: "N", float: "X", str: "SPEC"}[kind]}
            shown = ", ".join(f"{name}: {value}" for name, value in values.items())
            flag = "--" + _FLAG_OF.get(entry.name, entry.name).replace("_", "-")
            group.add_argument(flag, help=f"{entry.metadata['description']} ({shown})", **options)


def with_flags(settings: Changed, args: argparse.Namespace) -> Changed:
    """`settings`, and the settings that it holds, with the values of the flags that were given."""
    changes: dict[str, Any] = {}
    for name, value in vars(settings).items():
        if isinstance(value, Settings):
            changes[name] = with_flags(value, args)
        elif (given := getattr(args, _FLAG_OF.get(name, name))) is not None:
            changes[name] = tuple(given) if isinstance(given, list) else given
    return replace(settings, **changes)


def recipe_from(args: argparse.Namespace) -> Recipe:
    """DIORA's named recipe, with the changes that the flags ask for."""
    if args.elmo and args.word_vectors not in (None, "elmo"):
        raise UserError("--elmo and --word-vectors both name word vectors; give one")
    recipe = with_flags(RECIPES[args.recipe], args)
    return replace(recipe, word_vectors=f"elmo:{args.elmo}") if args.elmo else recipe


def add_text_flags(parser: argparse.ArgumentParser, out: str, without_treebank: str) -> None:
    """The flags of every trainer: its text, its folder, and what is left out of the text."""
    parser.add_argument(
        "--text",
        nargs="+",
        action="extend",
        metavar="PATH",
        help="SNLI or MultiNLI files, plain text with a sentence a line, or treebanks; or snli, multinli or "
        f"{_CONLL}, which are downloaded (default: snli multinli)",
    )
    parser.add_argument("--out", type=Path, default=Path(out), metavar="DIR", help=f"(default: {out})")
    parser.add_argument("--no-dev", action="store_true", help=without_treebank)
    parser.add_argument(
        "--keep-train-text",
        action="store_true",
        help="keep sentences that are in the treebank's train part; dev and test are always left out",
    )


def add_training_flags(parser: argparse.ArgumentParser, out: str = "runs/diora") -> None:
    """The flags of DIORA's trainer: the text, the folder, the recipe, the treebank and the device."""
    add_text_flags(parser, out, "read no treebank; the last step is the best")
    parser.add_argument("--elmo", metavar="NAME_OR_DIR", help="short for --word-vectors elmo:NAME_OR_DIR")
    parser.add_argument(
        "--original-text",
        action=argparse.BooleanOptionalAction,
        help="read text as the original does: keep repeated sentences, and of SNLI and MultiNLI take only "
        "the labelled pairs of the train files (default: with --recipe paper)",
    )
    group = parser.add_argument_group("recipe", "A flag that is left out takes the recipe's value.")
    group.add_argument("--recipe", choices=RECIPES, default="fast", help="(default: fast)")
    add_setting_flags(group, RECIPES)
    add_data_flags(parser)
    add_runtime_flags(parser)


def train_from(args: argparse.Namespace) -> None:
    """Train, or resume, as those flags say."""
    sentences, recipe, options = training_from(args)
    from diora_model.training.trainer import train

    train(sentences, recipe, args.out.expanduser(), **options)


def training_from(args: argparse.Namespace) -> tuple[Iterable[list[str]], Recipe, dict[str, Any]]:
    """The text, which is read on demand, the recipe, and the keyword arguments of `train`."""
    recipe, runtime = recipe_from(args), runtime_from(args)
    # oneDNN compiles a kernel for each shape of product. A chart has more shapes than it keeps by default.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "16384")
    from diora_model.training.trainer import Dev, RunFolder
    from probing.bracketing.brackets import unlabelled_f1

    asked = args.recipe == "paper" if args.original_text is None else args.original_text
    # The folder is checked before any data is fetched. Runs of format 1 were made before --original-text.
    original = RunFolder(args.out.expanduser()).check() > 1 and asked
    sentences, text_name, dataset = text_from(
        args, runtime, train_only=original, repeats=original, labelled_only=original
    )
    dev = None
    if dataset:
        if not dataset.is_treebank:
            raise UserError(f"{dataset.name} holds no trees to choose by. Give a treebank, or --no-dev")
        dev = Dev(
            [sentence.words for sentence in dataset.dev],
            lambda trees: unlabelled_f1(dataset.dev, trees, dataset.punctuation),
            f"unlabelled F1 against {len(dataset.dev):,} gold dev trees of {dataset.name}",
        )
    return sentences, recipe, {"dev": dev, "text_name": text_name, "runtime": runtime}


def text_from(
    args: argparse.Namespace, runtime: Runtime, **reading: bool
) -> tuple[Iterator[list[str]], str, Dataset | None]:
    """The sentences, which are read on demand, their name, and the treebank that is left out of them.

    Args:
        reading: further keywords of `read_sentences`.
    """
    if args.no_dev:
        unused = [name for name in (*DATA_FLAGS, "keep_train_text") if name not in _TEXT_FLAGS]
        refuse_given(args, unused, "has no effect, since --no-dev reads no treebank")
    sources = args.text or list(NLI_URLS)
    sentences, dataset = _read(sources, args, runtime, reading), None if args.no_dev else dataset_from(args)
    if dataset:
        held_out = [*dataset.dev, *dataset.test, *(() if args.keep_train_text else dataset.train)]
        sentences = _without(held_out, sentences)
    return sentences, ", ".join(Path(source).name or source for source in sources), dataset


def _read(
    sources: Sequence[str], args: argparse.Namespace, runtime: Runtime, reading: dict[str, bool]
) -> Iterator[list[str]]:
    from probing.corpora.downloads import cached_corpus
    from probing.corpora.loading import read_sentences

    def locate(source: str) -> str:
        if source not in (*NLI_URLS, _CONLL) or Path(source).exists():
            return source
        return str(cached_corpus(source, runtime) if source == _CONLL else download_nli(source, runtime))

    options = {name: getattr(args, name) for name in _TEXT_FLAGS}
    yield from read_sentences(list(map(locate, sources)), **options, **reading)


def _without(held_out: Iterable[Sentence], sentences: Iterable[list[str]]) -> Iterator[list[str]]:
    banned, dropped, kept = {letters(sentence.words) for sentence in held_out}, 0, 0
    for words in sentences:
        if letters(words) in banned:
            dropped += 1
        else:
            kept += 1
            yield words
    if dropped and not kept:
        raise UserError(
            "every sentence of the text is in the treebank too, and was left out. "
            "--keep-train-text keeps those of its train part, and --no-dev keeps all"
        )
    if dropped:
        log.info("left out %d sentences of the text that are in the treebank too", dropped)
