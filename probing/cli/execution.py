"""Carries out a command's requests: here, as one shard, or as Slurm jobs."""

from __future__ import annotations

import argparse
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from baselines.catalogue import Variant
from baselines.errors import UserError
from probing.cli.closing import report_problems, show, work_done, write_tables
from probing.cli.executor_flags import add_executor_flags, slurm_from
from probing.cli.slurm import Stage
from probing.cli.sweep_flags import out_from, whole_number
from probing.records.schema import Record
from probing.sweep.request import Request
from probing.sweep.shards import Shard, bundles

if TYPE_CHECKING:
    from probing.sweep.runner import Sweep

# From the flags to each request and its sweep. It reads the data, so under Slurm only the jobs call it.
Prepare = Callable[[argparse.Namespace], Iterable[tuple[Request, "Sweep"]]]
Summarise = Callable[[argparse.Namespace, Sequence[Record]], str]
_SHARDS = 6

log = logging.getLogger(__name__)


def add_execution_flags(parser: argparse.ArgumentParser) -> None:
    """`--list`, `--shard` and the executor's flags."""
    parser.add_argument("--shard", metavar="I/N", help="do part I of N of the selected work")
    parser.add_argument("--list", action="store_true", help="print the selected variants and stop")
    add_executor_flags(parser).add_argument(
        "--shards", type=whole_number(1), metavar="N", help=f"the most jobs at once (default: {_SHARDS})"
    )


def execute(
    args: argparse.Namespace, variants: Sequence[Variant], prepare: Prepare, summarise: Summarise
) -> int:
    """Do what the flags of `add_execution_flags` ask, and give the exit status."""
    shard = Shard.parse(args.shard) if args.shard else None
    slurm = slurm_from(args, "shards")
    if slurm and shard:
        raise UserError("--executor slurm runs every shard; say how many with --shards N, not --shard")
    if args.list:
        several = len({(v.encoder, v.model) for v in variants}) > len({v.encoder for v in variants})
        for variant in shard.of(variants) if shard else variants:
            print(variant if several else replace(variant, model=""))
        return 0
    if not slurm:
        return _evaluate(args, prepare(args), summarise, shard)

    from probing.report import check_folder

    check_folder(out_from(args))
    parts = min(args.shards or _SHARDS, len(bundles(variants)))
    if args.max_memory is None:
        args.max_memory = slurm.memory * 3 // 4
    stages = [
        Stage("encode", [partial(_encode_job, args, prepare)], vital=True),
        Stage("shards", [partial(_shard_job, args, prepare, Shard(n + 1, parts)) for n in range(parts)]),
        Stage("tables", [partial(_tables_job, args, prepare, summarise)]),
    ]
    return slurm.run(stages, out_from(args) / "jobs")


def _evaluate(
    args: argparse.Namespace,
    work: Iterable[tuple[Request, Sweep]],
    summarise: Summarise,
    shard: Shard | None = None,
) -> int:
    records, ledgers = [], []
    for request, sweep in work:
        records += request.run(sweep, shard)
        ledgers.append(sweep.ledger)
    write_tables(out_from(args), ledgers)
    show(summarise(args, records))
    return report_problems(ledgers)


def _encode_job(args: argparse.Namespace, prepare: Prepare) -> None:
    from probing.sweep.plans import check_runnable

    for request, sweep in prepare(args):
        check_runnable(sweep, rows := request.first_rows())
        sweep.ledger.announce([row for row in rows if sweep.store.get(row) is None])
        for name in dict.fromkeys(variant.encoder for variant in request.variants):
            try:
                sweep.encode([row for row in rows if row.encoder == name])
            except (UserError, RuntimeError) as error:
                # The shards will meet it again, and record it against this encoder's rows alone.
                log.warning("%s could not encode: %s", name, error)


def _shard_job(args: argparse.Namespace, prepare: Prepare, shard: Shard) -> None:
    """A variant that fails is a row of the results and no failure of the job: the last job reports it."""
    ledgers = []
    for request, sweep in prepare(args):
        request.run(sweep, shard)
        ledgers.append(sweep.ledger)
    log.info("%s", work_done(ledgers))
    report_problems(ledgers)


def _tables_job(args: argparse.Namespace, prepare: Prepare, summarise: Summarise) -> int:
    args.force = False
    work = list(prepare(args))
    missing = sum(sweep.ledger.stored(row) is None for request, sweep in work for row in request.first_rows())
    if not missing:
        return _evaluate(args, work, summarise)
    write_tables(out_from(args), [])
    log.warning("%d rows are missing. Run the same command again to fill them", missing)
    return 1
