"""Carries out a command's `RunConfig`: as a list of variants, here, or as Slurm jobs."""

from __future__ import annotations

import argparse
import logging
import sys
from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from baselines.errors import Unavailable, UserError
from baselines.runtime.files import WriteGuard
from probing.cli.flags import whole_number
from probing.cli.main import discard
from probing.cli.slurm import JobArray, add_executor_flags, slurm_from
from probing.report import check_folder, format_records, headline
from probing.sweep.config import RunConfig, Shard

if TYPE_CHECKING:
    from probing.sweep.runner import RunResult

_SHARDS = 6

log = logging.getLogger(__name__)


def add_execution_flags(parser: argparse.ArgumentParser) -> None:
    """`--list`, `--shard` and the executor's flags."""
    parser.add_argument("--shard", metavar="I/N", help="do part I of N of the selected work")
    parser.add_argument("--list", action="store_true", help="print the selected variants and stop")
    add_executor_flags(parser).add_argument(
        "--shards", type=whole_number(1), metavar="N", help=f"the most jobs at once (default: {_SHARDS})"
    )


def dispatch(args: argparse.Namespace, config: RunConfig) -> int:
    """Do what the flags of `add_execution_flags` ask, and give the exit status."""
    slurm = slurm_from(args, "shards")
    if slurm and config.shard:
        raise UserError("--executor slurm runs every shard; say how many with --shards N, not --shard")
    variants = config.variants(config.registry())
    if args.list:
        several = len({(v.encoder, v.model) for v in variants}) > len({v.encoder for v in variants})
        for variant in config.in_shard(variants):
            print(variant if several else replace(variant, model=""))
        return 0
    if not slurm or config.dry_run:
        return run_here(config)

    check_folder(config.out, (), WriteGuard(config.inputs))
    if config.max_memory is None:
        config = replace(config, max_memory=slurm.memory * 3 // 4)
    parts = min(args.shards or _SHARDS, len(config.bundles(variants)))
    shards = [replace(config, shard=Shard(number + 1, parts)) for number in range(parts)]
    stages = [
        JobArray("encode", [partial(_encode_job, config)], vital=True),
        JobArray("shards", [partial(_shard_job, shard) for shard in shards]),
        JobArray("tables", [partial(_tables_job, replace(config, force=False))]),
    ]
    return slurm.run(stages, config.out / "jobs")


def run_here(config: RunConfig) -> int:
    """Execute the run in this process, print its estimate or its scores, and give the exit status."""
    from probing.sweep.runner import execute

    result = execute(config)
    if config.dry_run:
        text = str(result.estimate)
    elif config.protocol == "run":
        text = format_records(list(result.records.values()))
    else:
        text = headline(config.out)
    try:
        print(text, flush=True)
    except BrokenPipeError:  # Nobody reads it any more, but the run still ends with its own exit status.
        discard(sys.stdout)
    return _report_problems(result)


def _report_problems(result: RunResult) -> int:
    """Name each cause of a `not run` row once.

    Returns:
        0 if the only causes are things that are unavailable, 2 if a row failed on invalid input, else 1.
    """
    from probing.report.wording import count

    by_cause = defaultdict(list)
    for row, error in result.problems.items():
        by_cause["not run" if isinstance(error, Unavailable) else "failed", str(error)].append(row.encoder)
    for (verb, cause), names in by_cause.items():
        log.warning(f"{count(len(names), 'row')} {verb} ({', '.join(dict.fromkeys(names))}): {cause}")
    failures = [error for error in result.problems.values() if not isinstance(error, Unavailable)]
    if all(isinstance(error, UserError) for error in failures):
        return 2 if failures else 0
    log.warning("Run it again with --debug to see the traceback")
    return 1


def _encode_job(config: RunConfig) -> None:
    """Fill the cache with the hidden states that the shards share. The suite's shards share none."""
    from probing.sweep.plans import plan
    from probing.sweep.runner import Runner

    for current in (current for current in plan(config) if not current.cause):
        sweep, runner = current.sweep, Runner(current.sweep)
        runner.announce(current.rows)
        for name in dict.fromkeys(row.encoder for row in current.rows if not sweep.transient):
            try:
                for batch in runner.prepare([row for row in current.rows if row.encoder == name]):
                    sweep.source.fill(batch.encoders, batch.span_sets)
            except (UserError, RuntimeError) as error:
                # The shards will meet it again, and record it against this encoder's rows alone.
                log.warning("%s could not encode: %s", name, error)


def _shard_job(config: RunConfig) -> None:
    """A variant that fails is a row of the results and no failure of the job: the last job reports it."""
    from probing.sweep.runner import execute

    log.info("%s", result := execute(replace(config, tables=False)))
    _report_problems(result)


def _tables_job(config: RunConfig) -> int:
    """End as a local run does if the shards left no row out. Otherwise write what there is."""
    from probing.sweep.plans import plan
    from probing.sweep.runner import RunResult, write_tables

    plans = (current for current in plan(config) if not current.cause)
    if missing := sum(current.sweep.settled(row) is None for current in plans for row in current.rows):
        write_tables(config.out, RunResult())
        log.warning("%d rows are missing. Run the same command again to fill them", missing)
        return 1
    return run_here(config)
