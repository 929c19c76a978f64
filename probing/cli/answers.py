"""The flags that `predict`, `tag` and `match` share, and the stream that their answers go to."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from baselines.errors import UserError
from baselines.runtime.files import atomic_path, cache_root, digest, file_digest, write_atomically
from probing.cli import flags
from probing.cli.main import guard_from, refuse_given

if TYPE_CHECKING:
    from probing.classifier.model import Classifier

# Names that promise something other than the text that is written.
_OTHER_SUFFIXES = (".xlsx", ".xls", ".parquet", ".tsv", ".gz", ".zip", ".pdf", ".docx")


def add_answer_flags(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """`--min-probability`, `--top`, `--score`, `--out` and its `--force`, in a group that is returned."""
    group = parser.add_argument_group("answers")
    group.add_argument(
        "--min-probability",
        type=_probability,
        default=0.0,
        metavar="P",
        help="leave an answer empty below P; its row and its probability stay (default: 0)",
    )
    group.add_argument(
        "--top",
        type=flags.whole_number(1),
        default=1,
        metavar="K",
        help="a row for each of the K best answers, best first, with a column rank (default: 1)",
    )
    group.add_argument(
        "--score",
        action="store_true",
        help="compare with the answers that INPUT holds, and print the scores. The rows go only to --out",
    )
    group.add_argument("--out", type=Path, metavar="FILE", help="(default: standard output)")
    group.add_argument("--force", action="store_true", help="replace a file that was edited, or is not ours")
    return group


def add_classifier_arguments(parser: argparse.ArgumentParser, input_help: str) -> argparse._ArgumentGroup:
    """All that `predict` and `tag` share. The group of the answer flags is returned."""
    parser.add_argument("classifier", metavar="FILE", help="what fit wrote")
    parser.add_argument("input", metavar="INPUT", help=input_help)
    parser.add_argument("--model", metavar="NAME|PATH", help="where its model is now, if that has moved")
    parser.add_argument("--elmo", metavar="NAME|DIR", help="the same for the ELMo that its DIORA reads")
    group = add_answer_flags(parser)
    flags.add_input_flags(parser)
    flags.add_runtime_flags(parser)
    return group


def classifier_from(args: argparse.Namespace) -> Classifier:
    """The classifier that `add_classifier_arguments` names."""
    from probing.classifier.model import load_classifier, read_classifier

    saved, *_ = read_classifier(Path(args.classifier).expanduser())
    flags.check_elmo(args, saved.encoder)
    flags.import_libraries(args, saved.encoder)
    runtime = asdict(flags.runtime_from(args))
    return load_classifier(args.classifier, model=args.model, elmo=args.elmo, **runtime)


@contextmanager
def answer_stream(args: argparse.Namespace) -> Iterator[TextIO]:
    """The stream for a command's rows: `--out`, else standard output, or nowhere if scores go there.

    Enter it before the work, since it checks the path. The file appears only if the block ends without error.
    It never replaces an input, and without `--force` only what an earlier command wrote there, unedited.
    """
    if args.out is None or str(args.out) == "-":
        refuse_given(args, ["force"], "has no effect without --out")
        yield _Nowhere() if args.score else sys.stdout
        return
    out, guard = args.out.expanduser(), guard_from(args, force=args.force)
    if out.suffix.lower() in _OTHER_SUFFIXES:
        raise UserError(f"--out {args.out}: {out.suffix} files are not written. Name it .csv")
    # A CSV file has no place for its own hash, so the cache keeps that.
    receipt = cache_root(getattr(args, "cache_dir", None)) / "written" / digest(os.path.realpath(out))

    def is_ours(path: Path) -> bool:
        return not path.stat().st_size or (receipt.is_file() and receipt.read_text() == file_digest(path))

    guard.check(out, ours=is_ours)
    with atomic_path(out) as scratch:
        with scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream:
            yield stream
        guard.check(out, ours=is_ours)
    with suppress(OSError):  # With a read-only cache, the next run needs --force.
        write_atomically(receipt, file_digest(out))


class _Nowhere(io.StringIO):
    def write(self, text: str) -> int:
        return len(text)


def _probability(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (value := float(text)) <= 1:
            return value
    raise argparse.ArgumentTypeError(f"{text!r} is not a probability from 0 to 1, such as 0.9")
