"""The flags that commands share, and the settings that they stand for."""

from __future__ import annotations

import argparse
import logging
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from baselines.encoder import AXES
from baselines.errors import UserError
from baselines.families import SUBWORDS, SUITE_LAYERS, SUITE_POOLS, TRANSFORMERS
from baselines.pooling import EXTRA_POOLS, POOLS
from baselines.runtime.settings import DEFAULT_TRANSFORMER, PRECISIONS, Runtime
from diora_model import shipped
from diora_model.shipped import CHECKPOINTS, shipped_name
from probing.cli.main import import_quickly, inputs_from, refuse_given
from probing.corpora.formats import FORMATS
from probing.corpora.loading import Corpus, load_corpus
from probing.corpora.sources import OFFSET_COUNTS, ReadOptions
from probing.corpora.types import SPLITS, Dataset
from probing.embedding import DEFAULT, USUAL, USUAL_FOR_DECODERS
from probing.encoders.families import ALL, FAMILIES, IMPLIED, PARSER, controls, implied_encoders, with_mini
from probing.encoders.registry import Registry
from probing.sweep.config import RunConfig, Shard, read_dataset

if TYPE_CHECKING:
    from probing.corpora.phrases import PhraseFile
    from probing.embedding.text import TextEncoder

DATA_FLAGS = ("data", *SPLITS, "name", "split_seed", "punctuation", *vars(ReadOptions()))
CHUNK_ROWS = 2048
INPUT_HELP = (
    "a phrase on each line, a table of phrases, anything else that fit reads, or - for standard input"
)
_READ_ELMO = ("elmo", "diora", "diora_cb")

log = logging.getLogger(__name__)


def add_cache_flags(parser: argparse.ArgumentParser) -> None:
    """`--cache-dir` and `--offline`."""
    group = parser.add_argument_group("cache and network")
    group.add_argument(
        "--cache-dir",
        type=Path,
        metavar="DIR",
        help="downloads and hidden states (default: $PHRASE_PROBE_CACHE, else your user cache folder)",
    )
    group.add_argument("--offline", action="store_true", help="open no connection")


def add_runtime_flags(parser: argparse.ArgumentParser) -> None:
    """The cache flags, and those of a command that runs a model."""
    add_cache_flags(parser)
    group = parser.add_argument_group("hardware")
    group.add_argument("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps (default: auto)")
    group.add_argument(
        "--precision", choices=PRECISIONS, default="float32", help="of matrix products (default: float32)"
    )
    group.add_argument(
        "--trust-remote-code", action="store_true", help="let a transformer run code that comes with it"
    )


def runtime_from(args: argparse.Namespace) -> Runtime:
    """The settings of `add_runtime_flags`, or as many of them as the command has."""
    return Runtime(**_fields_from(args, Runtime))


def _fields_from(args: argparse.Namespace, settings: type) -> dict[str, Any]:
    """The fields of a dataclass that the command has flags for."""
    return {field.name: getattr(args, field.name) for field in fields(settings) if field.name in args}


def add_data_flags(
    parser: argparse.ArgumentParser, default: str = "wsj-sample", for_results: bool = True
) -> None:
    """`--data`, `--train/--dev/--test`, and the options of the readers.

    Args:
        for_results: whether the help offers `--name` and `--punctuation`, which only results have use for.
    """
    group = parser.add_argument_group(
        "data", "A PATH is a file, folder, glob or archive, or - for standard input."
    )
    group.add_argument(
        "--data",
        nargs="+",
        action="extend",
        metavar="PATH",
        help=f"trees, CoNLL, JSON, a table of phrases or brat; or conll2000 (default: {default})",
    )
    for split, text in (
        ("train", "the training part, in place of --data"),
        ("dev", "the dev part (default: a tenth of --train)"),
        ("test", "the test part"),
    ):
        group.add_argument(f"--{split}", nargs="+", action="extend", metavar="PATH", help=text)
    name_help = "the dataset column of the results (default: from the paths)"
    group.add_argument("--name", help=name_help if for_results else argparse.SUPPRESS)
    group.add_argument(
        "--split-seed", type=int, default=0, metavar="N", help="for a corpus that has no split (default: 0)"
    )
    add_reading_flags(group)
    tags_help = "the tags of punctuation, as in ', . -LRB-' (default: Penn's, PUN, PU and the like)"
    group.add_argument(
        "--punctuation", nargs="*", metavar="TAG", help=tags_help if for_results else argparse.SUPPRESS
    )
    group.add_argument(
        "--as-trees", action="store_true", help="treat spans from columns or JSON Lines as a treebank's"
    )


def add_reading_flags(group: argparse._ArgumentGroup) -> None:
    """The options that say how files are read, which the commands that take phrases share."""
    group.add_argument("--format", choices=FORMATS, help="what the files hold (default: from their content)")
    group.add_argument(
        "--columns", metavar="NAME=HEADER,...", help="a table's own headers, as in text=Sentence,label=Type"
    )
    group.add_argument(
        "--label-names",
        default=(),
        metavar="NAME,...",
        help="for labels that are numbers, as in O,B-PER,I-PER",
    )
    group.add_argument("--encoding", metavar="NAME", help="of files that are not UTF-8 or UTF-16")
    counts = "; ".join(f"{name}: {meaning}" for name, meaning in OFFSET_COUNTS.items())
    group.add_argument("--offsets", metavar="COUNT,...", help=f"where the spans do not show it. {counts}")
    group.add_argument(
        "--skip-bad", action="store_true", help="leave out malformed rows and sentences, and count them"
    )
    group.add_argument("--function-tags", action="store_true", help="keep NP-SBJ apart from NP")
    group.add_argument(
        "--split-lemmas", action="store_true", help="read a leaf word-lemma or word lemma as word"
    )
    group.add_argument(
        "--label-column",
        type=int,
        metavar="N",
        help="the column of a CoNLL file that holds the spans, from 1",
    )
    group.add_argument(
        "--word-column", type=int, metavar="N", help="the column of a CoNLL file that holds the words, from 1"
    )


def corpus_from(args: argparse.Namespace) -> Corpus:
    """What the flags name, read but not yet split."""
    parts = {part: getattr(args, part) for part in SPLITS}
    return load_corpus(args.data, runtime=runtime_from(args), **parts, **reading_from(args))


def data_from(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `load_dataset` that the command has flags for."""
    keywords = {name: getattr(args, name) for name in DATA_FLAGS if name in args}
    # A command that trains has one --columns, which is for its text.
    return keywords | ({"columns": None} if "text" in args and not args.as_trees else {})


def dataset_from(args: argparse.Namespace) -> Dataset:
    """The dataset that the flags name."""
    return read_dataset(runtime_from(args), **data_from(args))


def whole_number(lowest: int, highest: int = 2**31) -> Callable[[str], int]:
    """An argparse type."""

    def parse(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,10}", text) or not lowest <= int(text) <= highest:
            limit = f"from {lowest} to {highest}" if highest < 2**31 else f"of at least {lowest}"
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number {limit}")
        return int(text)

    return parse


def byte_size(text: str) -> int:
    """An argparse type for `8G`, `1.5GB`, `4GiB` or `500M`. A bare number is gigabytes."""
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?(?:([kmgt])(i)?b?)?", text.strip().lower())
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 8G or 500M")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** (1 + "kmgt".index(match[2] or "g")))


def add_variant_flags(parser: argparse.ArgumentParser, default: str = "all", suite: bool = False) -> None:
    """`--encoder` and the axes, which default to the suite's grid or to the paper's."""
    group = parser.add_argument_group("variants", "Each takes several values; an axis left out is swept.")
    helps = {
        "encoder": f"{', '.join(ALL)}; all; {', '.join(controls())}; or package.module:Class "
        f"(default: {default})",
        "subwords": ", ".join(SUBWORDS),
        "pool": f"{', '.join(POOLS)}. Only if named: {', '.join(EXTRA_POOLS)}, attention; extra; all",
        "layer": "BERT: 1 to 12, 1..4, 5..8, 9..12. ELMo: 0, 1, 2, all. Only if named: 0, last, 50%, mix",
    }
    if suite:
        for axis, values in ("subwords", SUBWORDS[:1]), ("pool", SUITE_POOLS), ("layer", SUITE_LAYERS):
            helps[axis] = f"as for run (default for a transformer: {', '.join(values)})"
    for flag, text in helps.items():
        group.add_argument(
            f"--{flag}", nargs="+", action="extend", metavar=flag.upper(), help=text.replace("%", "%%")
        )


def add_model_flags(
    parser: argparse.ArgumentParser,
    transformers: str = DEFAULT_TRANSFORMER,
    checkpoints: str = shipped.DEFAULT,
) -> None:
    """Which weights stand behind each family, and the seed. The arguments name the defaults in the help."""
    group = parser.add_argument_group("models", "Each takes several values.")
    for flag, metavar, text in (
        ("--model", "NAME|DIR", f"transformers: hub names or folders (default: {transformers})"),
        ("--elmo", "NAME|DIR", "mini, official names, folders or zips (default: the paper's)"),
        ("--diora", "NAME|FILE", f"checkpoints: {', '.join(CHECKPOINTS)}, or files (default: {checkpoints})"),
        ("--diora-cb", "NAME|FILE", "the same, with a codebook"),
    ):
        group.add_argument(flag, nargs="+", metavar=metavar, help=text)
    group.add_argument("--seed", type=whole_number(0), default=0, metavar="N", help="(default: 0)")


def add_output_flags(parser: argparse.ArgumentParser, out: str = "results") -> None:
    """Where results go, and what computing them may take."""
    group = parser.add_argument_group("output")
    group.add_argument("--out", type=Path, metavar="DIR", help=f"(default: {out})")
    group.add_argument(
        "--dry-run", action="store_true", help="print the rows, time, memory and disk to expect"
    )
    group.add_argument("--force", action="store_true", help="compute stored rows again")
    group.add_argument(
        "--max-memory",
        type=byte_size,
        metavar="SIZE",
        help="such as 4G; vectors past it are streamed from disk (default: 7G, or 3/4 of the machine's)",
    )


def models_from(args: argparse.Namespace) -> dict[str, Any]:
    """What each flag for models names, as `Registry` takes it."""
    return {family.weights.flag: getattr(args, family.weights.flag, None) for family in FAMILIES.values()}


def axes_from(args: argparse.Namespace) -> dict[str, Sequence[str] | None]:
    """The values that the flags ask for on each axis."""
    return {axis: listed(given) if (given := getattr(args, axis)) else None for axis in AXES}


def named_encoders(args: argparse.Namespace) -> list[str]:
    """The encoders whose models the flags name."""
    return [name for name in ALL if getattr(args, FAMILIES[name].weights.flag)]


def refuse_unused_models(
    args: argparse.Namespace, encoders: Sequence[str], borrows_trees: bool = False
) -> None:
    """Refuse a flag that names a model which none of `encoders` reads.

    Args:
        borrows_trees: whether the run clusters induced trees, which the first `--diora` lends to the others.
    """
    names = Registry(runtime_from(args)).names(listed(encoders)) + [PARSER] * borrows_trees
    used = {FAMILIES[name].weights.flag for name in names if name in FAMILIES}
    # A DIORA from a file may read ELMo's word vectors.
    if not all(map(shipped_name, [*(args.diora or ()), *(args.diora_cb or ())])):
        used.add("elmo")
    unused = [flag for flag in models_from(args) if flag not in used]
    refuse_given(args, unused, f"names a model that --encoder {' '.join(encoders)} does not use")


def listed(given: Sequence[str]) -> list[str]:
    """A flag's values, with `a,b` read as `a b`."""
    return [part.strip() for value in given for part in value.split(",") if part.strip()] or list(given)


def with_shipped_models(args: argparse.Namespace, encoders: Sequence[str]) -> dict[str, Any]:
    """The models that the flags name, the shipped DIORAs if they name none, and ELMo-mini under `all`."""
    models = models_from(args)
    if not (args.diora or args.diora_cb):
        # The default comes first, and so lends its trees.
        names = ["small"] if args.quick else sorted(CHECKPOINTS, key=lambda name: name != shipped.DEFAULT)
        models |= {"diora": names, "diora_cb": [name for name in names if CHECKPOINTS[name].coded]}
    if "all" in encoders:
        models["elmo"] = with_mini(args.elmo)
    return models


def config_from(args: argparse.Namespace, out: str, **settings: Any) -> RunConfig:
    """The run that the flags describe, where `settings` come first and `out` is the default folder.

    A flag with the name of a field fills that field, unless it was left out.
    """
    named = {field.name: getattr(args, field.name, None) for field in fields(RunConfig)}
    named |= {
        "encoders": listed(args.encoder or named_encoders(args) or ["all"]),
        "axes": axes_from(args),
        "models": models_from(args),
        "data": data_from(args),
        "runtime": runtime_from(args),
        "shard": named["shard"] and Shard.parse(named["shard"]),
        "out": Path(args.out or out).expanduser(),
        "inputs": inputs_from(args),
        "given": list(args.flags_given),
        "command": args.command_line,
    }
    return RunConfig(**{name: value for name, value in (named | settings).items() if value is not None})


def add_input_flags(parser: argparse.ArgumentParser) -> None:
    """How to read the file of phrases."""
    add_reading_flags(parser.add_argument_group("input"))


def phrases_from(args: argparse.Namespace, context: bool = True, labelled: bool = False) -> PhraseFile:
    """The rows of `args.input`. All are read now, so that a bad file fails before any is answered."""
    from probing.corpora.phrases import read_phrases

    return read_phrases(
        args.input, context=context, labelled=labelled, chunk_rows=CHUNK_ROWS, **reading_from(args)
    )


def reading_from(args: argparse.Namespace) -> dict[str, Any]:
    """The fields of `ReadOptions` that the command has flags for."""
    return _fields_from(args, ReadOptions)


def exit_status(phrases: PhraseFile, outcome: str) -> int:
    """1 if any row had a problem, after listing the first of them and saying how many got `outcome`."""
    for row in phrases.first_problems:
        log.warning("%s, line %d: %s", row.file, row.line, row.problem)
    if phrases.problem_count:
        log.error("%s of %s rows got %s", f"{phrases.problem_count:,}", f"{phrases.row_count:,}", outcome)
    return int(phrases.problem_count > 0)


def check_elmo(args: argparse.Namespace, encoder: str | None) -> None:
    """Refuse `--elmo` with an encoder that would not read it."""
    if args.elmo and (encoder not in FAMILIES or FAMILIES[encoder].weights.flag not in _READ_ELMO):
        raise UserError(f"--elmo does not apply to the encoder {encoder}")


def import_libraries(args: argparse.Namespace, encoder: str) -> None:
    """Import what the encoder needs for raw text, unless other code than ours shares the process."""
    if args.is_program and encoder in FAMILIES and not args.trust_remote_code:
        # NLTK's tokenizer needs neither of these. transformers keeps SciPy, which FNet can need.
        import_quickly(["torch", "nltk"], without={"scipy", "sklearn"})
        # match has SciPy already, and needs no model for vectors that are in the cache.
        if FAMILIES[encoder].weights is TRANSFORMERS and "scipy" not in sys.modules:
            import_quickly(["transformers.modeling_utils"], without={"sklearn"})


def add_encoder_flags(parser: argparse.ArgumentParser) -> None:
    """One encoder with its model and axes, and the runtime flags."""
    group = parser.add_argument_group(
        "encoder",
        f"Default: {DEFAULT.model}. A sentence-transformers model has --pool {DEFAULT.pool}, its own vector "
        f"of the phrase alone. A decoder, such as GPT-2, has --layer {USUAL_FOR_DECODERS.layer}.",
    )
    group.add_argument("--encoder", metavar="NAME", help="as for run, such as bert, diora or elmo")
    group.add_argument("--model", metavar="NAME|DIR", help="a transformer's hub name or folder")
    group.add_argument("--elmo", metavar="NAME|DIR", help="mini, or an ELMo's official name, folder or zip")
    group.add_argument("--diora", metavar="NAME|FILE", help="a DIORA checkpoint")
    group.add_argument("--diora-cb", metavar="NAME|FILE", help="the same, with a codebook")
    for axis in AXES:
        group.add_argument(f"--{axis}", help=f"as for run (default otherwise: {getattr(USUAL, axis)})")
    add_runtime_flags(parser)


def encoder_from(args: argparse.Namespace) -> TextEncoder:
    """The encoder that `add_encoder_flags` describes."""
    runtime, typed = runtime_from(args), args.encoder or next(iter(implied_encoders(vars(args))), None)
    name = typed and Registry(runtime).name(typed)
    weights = FAMILIES[name].weights.flag if name in FAMILIES else ""
    if unused := [flag for flag in IMPLIED if getattr(args, flag) and flag not in (weights, "elmo")]:
        raise UserError(f"--{unused[0].replace('_', '-')} does not apply to --encoder {name}")
    check_elmo(args, name)
    import_libraries(args, name or DEFAULT.encoder)

    from probing.embedding.text import load_encoder

    axes = {axis: getattr(args, axis) for axis in AXES}
    return load_encoder(name, model=getattr(args, weights, None), elmo=args.elmo, **axes, **asdict(runtime))
