"""Write one variant's span vectors, as the probes get them before standardising, with their index.

  phrase-probe export --encoder bert --subwords mean --pool max+avg --layer 7 --out runs/bert7

The folder gets:
  vectors.npy       float32, (spans, dim)
  index.csv         for each of its rows: split, sentence (from 0 in its split), start, end, label, text
  sentences.jsonl   the words of each sentence; start and end are half-open offsets into them
  about.json        the format's version, the variant, the model and the data

A label or text that a spreadsheet would run, or pandas would read as missing, has an apostrophe in front.
So has one that starts with an apostrophe: remove one leading apostrophe to get the exact text.
"""

from __future__ import annotations

import argparse
import logging
import shutil
from collections.abc import Sequence
from pathlib import Path

from baselines.catalogue import AXES, Variant
from baselines.errors import UserError
from probing.cli import sweep_flags
from probing.cli.data_flags import add_data_flags, dataset_from
from probing.cli.launch import launch
from probing.cli.runtime_flags import add_runtime_flags
from probing.corpora.types import SPLITS
from probing.methods.probes.tasks import TASKS

log = logging.getLogger("probing.export")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the folder to write to")
    parser.add_argument("--force", action="store_true", help="replace files of those names that are there")
    parser.add_argument("--split", nargs="+", choices=SPLITS, default=SPLITS, help="(default: all three)")
    parser.add_argument("--task", choices=tuple(TASKS), default="label", help="whose spans (default: label)")
    sweep_flags.add_variant_flags(parser)
    add_data_flags(parser)
    sweep_flags.add_model_flags(parser)
    add_runtime_flags(parser)


def run(args: argparse.Namespace) -> None:
    registry = sweep_flags.registry_from(args)
    variant = _only(sweep_flags.variants_from(args, registry))

    from baselines.runtime.matmul import arithmetic
    from probing.sweep.budget import GB, cache_growth, check_disk
    from probing.sweep.provenance import run_provenance, stamped
    from probing.vectors.export import FILES, Labelled, write_export
    from probing.vectors.source import VectorSource
    from probing.vectors.spans import SpanSet

    out, runtime = args.out.expanduser(), registry.runtime
    if not args.force and (there := [name for name in FILES if (out / name).exists()]):
        raise UserError(f"{out / there[0]} exists. Give another --out, or --force to replace it")
    dataset = dataset_from(args)
    splits = {}
    for split in args.split:
        labels = TASKS[args.task](dataset, split, args.seed)
        splits[split] = Labelled(SpanSet.over(getattr(dataset, split), [list(own) for own in labels]), labels)
    span_sets = [split.spans for split in splits.values()]
    rows = sum(map(len, span_sets))

    encoder = registry.load(variant, dataset)
    source = VectorSource(runtime)
    out.mkdir(parents=True, exist_ok=True)
    if (size := 4 * rows * encoder.dim) > (free := shutil.disk_usage(out).free):
        raise UserError(f"the vectors take {size / GB:.1f} GB, and {out} has {free / GB:.1f} GB free")
    check_disk(source.cache, cache_growth(source, [([encoder], span_sets)]), 0)

    shared = run_provenance(dataset, runtime, source.device.type, args.seed, args.command_line)
    about = {"dataset": dataset.name, "task": args.task, **vars(variant)}
    about.update(model=registry.models.label(variant.encoder), provenance=stamped(shared, encoder, None))
    with arithmetic(runtime.precision):
        write_export(out, encoder, source, splits, about)
    log.info("Wrote %s vectors of width %s to %s", f"{rows:,}", encoder.dim, out)


def _only(variants: Sequence[Variant]) -> Variant:
    for axis in ("encoder", *AXES):
        if len(values := dict.fromkeys(getattr(variant, axis) for variant in variants)) > 1:
            raise UserError(f"export takes one variant, so give --{axis} as one of: {', '.join(values)}")
    return variants[0]


if __name__ == "__main__":
    raise SystemExit(launch(__doc__, add_arguments, run))
