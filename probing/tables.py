"""Rebuild the CSV files, tables, figures and report from the stored records, and name what is missing.

Nothing is evaluated, and no data, model or network is needed.

examples:
  phrase-probe tables --out results
  phrase-probe tables --rows bert ELMo-mini majority --rename BERT-base=BERT   for a paper, into results/paper
"""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from baselines.errors import UserError, unknown_name
from baselines.runtime.files import WriteGuard
from probing.cli.main import launch

if TYPE_CHECKING:
    from probing.statistics.comparisons import Results, Shown
    from probing.statistics.selection import FamilyKey


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("results"),
        metavar="DIR",
        help="the folder of a run (default: results)",
    )
    paper = parser.add_argument_group("for a paper")
    paper.add_argument(
        "--rows",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME",
        help="only these, in this order: names as the tables print them, encoders or models",
    )
    paper.add_argument(
        "--rename", nargs="+", action="extend", default=[], metavar="OLD=NEW", help="call a row otherwise"
    )
    paper.add_argument("--to", type=Path, metavar="DIR", help="where those tables go (default: OUT/paper)")


def run(args: argparse.Namespace) -> None:
    from probing.records.store import Store
    from probing.report import check_folder
    from probing.report.folder import refresh
    from probing.report.outline import headline_text, missing_text
    from probing.statistics.comparisons import Results

    store, shown = Store(out := args.out.expanduser()), None
    if not (records := store.records()):
        raise UserError(
            f"there are no records in {out / 'records'}; give --out the folder that a run wrote to"
        )
    if args.rows or args.rename or args.to:
        shown, out = _shown(Results(records), args), (args.to or out / "paper").expanduser()
        if (out / "records").exists():
            raise UserError(f"{out} is the folder of a run, whose tables have all its rows. Change --to")
    check_folder(
        out, {record.row.dataset for record in records}, WriteGuard(flag="--to" if shown else "--out")
    )
    results = refresh(store, out, shown)
    print(headline_text(results), missing_text(results, store.damaged), sep="\n\n")
    print(f"\nReport: {out / 'report.html'}")


def _shown(results: Results, args: argparse.Namespace) -> Shown:
    """What `--rows` and `--rename` ask for, among the folder's families and the leaderboard's."""
    from probing.report.leaderboard import leaderboard
    from probing.statistics.comparisons import Shown

    names = results.names | (board.results.names if (board := leaderboard(results)) else {})
    names = dict(sorted(names.items(), key=lambda item: item[1]))
    only = list(dict.fromkeys(key for name in args.rows for key in _meant(name, names)))
    if only and not results.names.keys() & only:
        raise UserError("--rows names only published models. Add one that this folder has scores of")
    names, renamed = {key: names[key] for key in only or names}, {}
    for pair in args.rename:
        old, _, new = (part.strip() for part in pair.partition("="))
        if not new:
            raise UserError(f"--rename takes OLD=NEW, and {pair!r} has no new name")
        if len(keys := _meant(old, names)) > 1:
            raise UserError(f"--rename {old} could mean any of: {', '.join(names[key] for key in keys)}")
        renamed[keys[0]] = new
    for name, uses in Counter((names | renamed).values()).items():
        if uses > 1:
            raise UserError(f"--rename would give {uses} rows the name {name!r}")
    return Shown(only, renamed)


def _meant(name: str, names: Mapping[FamilyKey, str]) -> list[FamilyKey]:
    """The family that tables call `name`, or else those of that encoder or model."""
    exact = [key for key in names if names[key] == name] or [key for key in names if name and name in key]
    if keys := exact or [key for key in names if names[key].casefold() == name.casefold()]:
        return keys
    raise unknown_name("row", name, names.values())


if __name__ == "__main__":
    raise SystemExit(launch(__doc__, add_arguments, run))
