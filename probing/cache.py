"""Show the cache's size by kind, or clear it. Results are not in the cache, and are never touched.

examples:
  phrase-probe cache show
  phrase-probe cache clear               what can be computed again: states, vectors, names, trees
  phrase-probe cache clear states        one kind
  phrase-probe cache clear --downloads   ELMo's weights and the corpora as well

Only files that phrase-probe wrote are removed, which it knows by their names.
Transformers are kept in Hugging Face's cache, not here.
"""

from __future__ import annotations

import argparse
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout
from humanize import naturalsize
from tabulate import tabulate

from baselines.errors import UserError, unknown_name
from baselines.runtime.files import cache_root
from probing.cli.flags import add_cache_flags
from probing.cli.main import launch, refuse_given
from probing.corpora.downloads import CORPORA, NLI_URLS
from probing.corpora.suite import SOURCES, cached_name, suite_files

log = logging.getLogger("probing.cache")


class Kind(NamedTuple):
    """Files in the subfolder of its name, `depth` levels down, whose path from there matches `pattern`."""

    description: str
    downloaded: bool
    depth: int
    pattern: str


_HASH = "[0-9a-f]{20}"
# What our atomic writes, and those of safetensors, leave behind when they are killed.
_SCRATCH = r"\.[0-9a-f]{32}\.partial"
_TENSORS = rf"{_HASH}/({_HASH}\.(safetensors|lock|{_HASH}\.mark)|{_SCRATCH}|\.tmp[A-Za-z0-9]{{6}})"
_BESIDE_DOWNLOAD = r"(\.partial|\.receipt|\.lock)?"
_ELMO = (
    rf"hashes/({_HASH}|{_SCRATCH})|(?P<name>\dx\d+_\d+_\d+cnn_\dxhighway(_5\.5B)?)(-{_HASH})?/"
    rf"(elmo_(?P=name)_(options\.json|weights\.hdf5){_BESIDE_DOWNLOAD}|{_SCRATCH})"
)
_NLI = "|".join(re.escape(url.rpartition("/")[2]) for url in NLI_URLS.values())
_SUITE = "|".join(re.escape(cached_name(name, file)) for name in SOURCES for file in suite_files(name))
_CORPORA = rf"({'|'.join(CORPORA)})\.v\d+\.zip|({_NLI}|{_SUITE}){_BESIDE_DOWNLOAD}|nltk\.lock|{_SCRATCH}"

KINDS = {
    "states": Kind("hidden states of transformers and ELMo", False, 2, _TENSORS),
    "vectors": Kind("span vectors of DIORA and your own encoders", False, 2, _TENSORS),
    "names": Kind("vectors of the names that match and nearest have read", False, 2, _TENSORS),
    "trees": Kind("induced trees", False, 2, _TENSORS),
    "elmo": Kind("ELMo's weights", True, 2, _ELMO),
    "corpora": Kind("the WSJ sample, CoNLL-2000, NLI and the suite's data", True, 1, _CORPORA),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action", nargs="?", choices=("show", "clear"), default="show", help="(default: show)"
    )
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=f"only these: {', '.join(KINDS)}")
    parser.add_argument("--downloads", action="store_true", help="clear what was downloaded, too")
    add_cache_flags(parser)


def run(args: argparse.Namespace) -> int:
    for name in args.kinds:
        if name not in KINDS:
            raise unknown_name("kind", name, KINDS)
    root = cache_root(args.cache_dir)
    if root.exists() and not root.is_dir():
        raise UserError(f"{root} is a file, not a cache folder")
    if args.action == "show":
        refuse_given(args, ["downloads"], "goes with `cache clear`")
        _show(root, args.kinds or list(KINDS))
        return 0
    kinds = args.kinds or [name for name, kind in KINDS.items() if not kind.downloaded]
    return _clear(root, kinds + [name for name, kind in KINDS.items() if kind.downloaded and args.downloads])


def _show(root: Path, kinds: Sequence[str]) -> None:
    sizes = {name: sum(map(size_of, files_of(root, name))) for name in kinds}
    rows = []
    for name, size in sizes.items():
        origin = "downloaded" if KINDS[name].downloaded else "computed"
        rows.append([name, naturalsize(size), origin, KINDS[name].description])
    rows.append(["total", naturalsize(sum(sizes.values())), "", ""])
    print(root if root.exists() else f"{root} (not made yet)", end="\n\n")
    print(tabulate(rows, ["kind", "size", "origin", "holds"], colalign=["left", "right"]))


def _clear(root: Path, kinds: Sequence[str]) -> int:
    """The status is 1 if something was in use, and so is still there."""
    outcomes = [outcome for name in dict.fromkeys(kinds) for outcome in remove(files_of(root, name))]
    busy = [folder for folder, freed in outcomes if freed is None]
    for folder in busy:
        log.warning("a run is writing to %s, so that is left as it is", folder)
    print(f"Freed {naturalsize(sum(freed or 0 for _, freed in outcomes))} in {root}")
    return int(bool(busy))


def files_of(root: Path, kind: str) -> list[Path]:
    """Our files of that kind, partial ones too. A link to a file is never ours."""
    folder, (_, _, depth, pattern) = root / kind, KINDS[kind]
    named = (
        path
        for path in folder.glob("/".join("*" * depth))
        if re.fullmatch(pattern, path.relative_to(folder).as_posix())
    )
    return sorted(path for path in named if path.is_file() and not path.is_symlink())


def size_of(path: Path) -> int:
    """The file's bytes; 0 if a run has just renamed it."""
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def remove(files: Sequence[Path]) -> Iterator[tuple[Path, int | None]]:
    """Delete the files, and the folders that this empties.

    Yields:
        Each folder with the bytes freed there; None if it was left alone because a run is writing to it.
    """
    for folder, group in groupby(files, key=lambda path: path.parent):
        paths = list(group)
        locks = [path for path in paths if path.suffix == ".lock"]
        if any(map(_is_locked, locks)):
            yield folder, None
            continue
        freed = sum(map(size_of, paths))
        for path in paths:
            path.unlink(missing_ok=True)
        with suppress(OSError):
            folder.rmdir()
        yield folder, freed


def _is_locked(lock: Path) -> bool:
    try:
        with FileLock(lock, timeout=0):
            return False
    except Timeout:
        return True


if __name__ == "__main__":
    raise SystemExit(launch(__doc__, add_arguments, run))
