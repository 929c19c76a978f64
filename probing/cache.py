"""Show the cache's size by kind, or clear it. Results are not in the cache, and are never touched.

examples:
  phrase-probe cache show
  phrase-probe cache clear               what can be computed again: states, vectors, names, trees
  phrase-probe cache clear states        one kind
  phrase-probe cache clear --downloads   ELMo's weights and the corpora as well

Only files that phrase-probe wrote are removed. Transformers are kept in Hugging Face's cache, not here.
"""

from __future__ import annotations

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path

from humanize import naturalsize
from tabulate import tabulate

from baselines.errors import UserError, unknown_name
from baselines.runtime.files import cache_root
from probing.cli.flags import add_cache_flags
from probing.cli.main import launch, refuse_given
from probing.vectors.inventory import KINDS, files_of, remove, size_of

log = logging.getLogger("probing.cache")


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


if __name__ == "__main__":
    raise SystemExit(launch(__doc__, add_arguments, run))
