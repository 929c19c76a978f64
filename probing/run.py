"""Evaluate variants, store their rows and rebuild the tables. Rows that are already stored are not computed.

examples:
  phrase-probe run --encoder bert --pool max+avg --layer 7
  phrase-probe run --method cluster --encoder diora diora-cb-scores
  phrase-probe run --data trees/ --model FacebookAI/roberta-base --encoder bert --layer 6 7 8
  phrase-probe run --encoder bert --executor slurm --partition gpu --gpus 1 --shards 6
"""

from __future__ import annotations

import argparse
import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from baselines.catalogue import Variant
from baselines.errors import UserError
from probing.cli import sweep_flags
from probing.cli.closing import report_problems, work_done, write_tables
from probing.cli.data_flags import add_data_flags, dataset_from
from probing.cli.executor_flags import add_executor_flags, slurm_from
from probing.cli.launch import launch
from probing.cli.runtime_flags import add_runtime_flags
from probing.cli.sweep_flags import whole_number
from probing.encoders.registry import Registry
from probing.methods.probes.tasks import TASKS
from probing.records.schema import PAPER_CLUSTERS
from probing.sweep.request import Request
from probing.sweep.rows import PROBES, SETTINGS, TREES, Rows
from probing.sweep.shards import Shard, bundles
from probing.sweep.slurm import Slurm, Stage

if TYPE_CHECKING:
    from probing.sweep.runner import Sweep

_FLAGS_OF = {
    "probe": ("task", "probe", "seeds"),
    "cluster": ("setting", "split", "trees", "clusters", "binarize", "grid_on_test"),
}
_SHARDS = 6

log = logging.getLogger("probing.run")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sweep_flags.add_variant_flags(parser)
    parser.add_argument("--method", choices=tuple(_FLAGS_OF), default="probe", help="(default: probe)")
    parser.add_argument("--projection", type=whole_number(1), metavar="WIDTH", help="reduce vectors by PCA")
    parser.add_argument("--shard", metavar="I/N", help="do part I of N of the selected work")
    parser.add_argument("--list", action="store_true", help="print the selected variants and stop")

    probe = parser.add_argument_group("--method probe")
    probe.add_argument("--task", nargs="+", choices=tuple(TASKS), help="(default: label)")
    probe.add_argument(
        "--probe", nargs="+", choices=PROBES, help="mdl is online codelength (default: linear)"
    )
    probe.add_argument("--seeds", type=whole_number(1, 100), metavar="N", help="train N times (default: 1)")

    cluster = parser.add_argument_group(
        "--method cluster",
        "Every variant is clustered on dev with gold trees; each family's best then as below.",
    )
    cluster.add_argument("--setting", nargs="+", choices=SETTINGS, help="(default: both)")
    cluster.add_argument("--split", nargs="+", choices=("dev", "test"), help="of full (default: test)")
    cluster.add_argument("--trees", nargs="+", choices=TREES, help="(default: both)")
    cluster.add_argument(
        "--grid-on-test", action="store_true", help="every variant, not only each family's best"
    )
    cluster.add_argument("--clusters", "-k", type=whole_number(1, 1000), metavar="K", help="(default: 25)")
    cluster.add_argument("--binarize", choices=("right", "left"), help="of gold trees (default: right)")

    add_data_flags(parser)
    sweep_flags.add_model_flags(parser)
    sweep_flags.add_output_flags(parser)
    add_runtime_flags(parser)
    add_executor_flags(parser).add_argument(
        "--shards", type=whole_number(1), metavar="N", help=f"the most jobs at once (default: {_SHARDS})"
    )


def run(args: argparse.Namespace) -> int:
    for method, flags in _FLAGS_OF.items():
        if method != args.method and (given := [flag for flag in flags if getattr(args, flag)]):
            raise UserError(f"--{given[0].replace('_', '-')} goes with --method {method}")
    shard = Shard.parse(args.shard) if args.shard else None
    slurm = slurm_from(args, "shards")
    if slurm and shard:
        raise UserError("--executor slurm runs every shard; say how many with --shards N, not --shard")
    registry = sweep_flags.registry_from(args)
    variants = sweep_flags.variants_from(args, registry)
    if args.list:
        for variant in shard.of(variants) if shard else variants:
            print(variant)
        return 0
    if slurm:
        return _submit(slurm, args, variants)
    return _evaluate(*_prepare(args, registry, variants), shard)


def _prepare(
    args: argparse.Namespace, registry: Registry, variants: Sequence[Variant]
) -> tuple[Request, Sweep]:
    dataset = dataset_from(args)
    sweep = sweep_flags.sweep_from(args, dataset, registry)
    rows = Rows(
        dataset.name,
        registry.models,
        args.projection,
        args.clusters or PAPER_CLUSTERS,
        args.binarize or "right",
    )
    request = Request(
        rows,
        variants,
        args.method,
        tasks=args.task or ["label"],
        probes=args.probe or ["linear"],
        seeds=args.seeds or 1,
        splits=_splits(args),
        trees=args.trees or TREES,
        grid=args.grid_on_test,
    )
    return request, sweep


def _evaluate(request: Request, sweep: Sweep, shard: Shard | None = None) -> int:
    records = request.run(sweep, shard)

    from probing.report.terminal import format_records

    write_tables(sweep)
    print(format_records(records), flush=True)
    return report_problems(sweep)


def _splits(args: argparse.Namespace) -> list[str]:
    """`max10` draws on every split, test included, so `--split dev` alone leaves it out."""
    full = args.split or ["test"]
    if args.split and args.setting == ["max10"]:
        raise UserError("--split is for the full setting; max10 draws on every split")
    settings = args.setting or (SETTINGS if "test" in full else ["full"])
    return (full if "full" in settings else []) + (["all"] if "max10" in settings else [])


def _submit(slurm: Slurm, args: argparse.Namespace, variants: Sequence[Variant]) -> int:
    """Only the jobs read the data and load models."""
    from probing.report import check_folder

    check_folder(Path(args.out or "results").expanduser(), ())
    parts = min(args.shards or _SHARDS, len(bundles(variants)))
    if args.max_memory is None and not slurm.gpus:
        args.max_memory = slurm.memory * 3 // 4
    shards = [partial(_shard_job, args, variants, Shard(number + 1, parts)) for number in range(parts)]
    stages = [
        Stage("encode", [partial(_encode_job, args, variants)], vital=True),
        Stage("shards", shards),
        Stage("tables", [partial(_tables_job, args, variants)]),
    ]
    return slurm.run(stages, Path(args.out or "results").expanduser() / "jobs")


def _encode_job(args: argparse.Namespace, variants: Sequence[Variant]) -> None:
    from probing.sweep.plans import check_runnable

    request, sweep = _prepare(args, sweep_flags.registry_from(args), variants)
    check_runnable(sweep, request.rows, variants, request.method)
    rows = request.first_rows()
    sweep.announce([row for row in rows if sweep.store.get(row) is None])
    for name in dict.fromkeys(variant.encoder for variant in variants):
        try:
            sweep.encode([row for row in rows if row.encoder == name])
        except (UserError, RuntimeError) as error:
            # The shards will meet it again, and record it against this encoder's rows alone.
            log.warning("%s could not encode: %s", name, error)


def _shard_job(args: argparse.Namespace, variants: Sequence[Variant], shard: Shard) -> None:
    """A variant that fails is a row of the results and no failure of the job: the last job reports it."""
    request, sweep = _prepare(args, sweep_flags.registry_from(args), variants)
    request.run(sweep, shard)
    log.info("%s", work_done(sweep))
    report_problems(sweep)


def _tables_job(args: argparse.Namespace, variants: Sequence[Variant]) -> int:
    args.force = False
    request, sweep = _prepare(args, sweep_flags.registry_from(args), variants)
    if not (missing := sum(sweep.stored(row) is None for row in request.first_rows())):
        return _evaluate(request, sweep)
    write_tables(sweep)
    log.warning("%d rows are missing. Run the same command again to fill them", missing)
    return 1


if __name__ == "__main__":
    raise SystemExit(launch(__doc__, add_arguments, run))
