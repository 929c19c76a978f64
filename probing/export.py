"""Write one variant's span vectors, as the probes get them before standardising, with their index.

  phrase-probe export --encoder bert --subwords mean --pool max+avg --layer 7 --out runs/bert7

The folder gets:
  vectors.npy       float32, (spans, dim)
  index.csv         for each of its rows: split, sentence (from 0 in its split), start, end, label, text
  sentences.jsonl   the words of each sentence; start and end are half-open offsets into them
  about.json        the format's version, the variant, the model and the data

Each span of a pair has a row, and both rows have the pair's label.
A label or text that a spreadsheet would run, or pandas would read as missing, has an apostrophe in front.
So has one that starts with an apostrophe: remove one leading apostrophe to get the exact text.
"""

from __future__ import annotations

import argparse
import json
import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from humanize import naturalsize

from baselines.encoder import Variant
from baselines.errors import UserError
from baselines.families import only
from baselines.runtime.files import WriteGuard, atomic_paths
from baselines.runtime.progress import progress
from probing.cli import flags
from probing.cli.main import launch
from probing.corpora.csv_output import csv_text
from probing.corpora.types import SPLITS, Dataset
from probing.records.schema import Row
from probing.sweep.config import RunConfig, variant_fields
from probing.tasks import TASKS, Examples, task_named

FORMAT_VERSION = 1
# In the order in which they are put in place: a folder without the last is unfinished.
FILES = ("vectors.npy", "index.csv", "sentences.jsonl", "about.json")
_HEADER = ("row", "split", "sentence", "start", "end", "label", "text", "format")

log = logging.getLogger("probing.export")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the folder to write to")
    parser.add_argument("--force", action="store_true", help="replace files of those names that are there")
    parser.add_argument("--split", nargs="+", choices=SPLITS, default=SPLITS, help="(default: all three)")
    parser.add_argument(
        "--task", choices=tuple(TASKS), help="whose spans (default: the one that fits the data)"
    )
    flags.add_variant_flags(parser, default="that of the model named")
    flags.add_data_flags(parser)
    flags.add_model_flags(parser)
    flags.add_runtime_flags(parser)


def run(args: argparse.Namespace) -> None:
    config = flags.config_from(args, "", force=False)  # --force is for the files, and not for cached vectors.
    flags.refuse_unused_models(args, config.encoders)
    variant = only(config.variants(config.registry()), "export takes one variant, so give --{}")
    WriteGuard(config.inputs, args.force).check(*(config.out / name for name in FILES))
    dataset = flags.dataset_from(args)
    rows, dim = export(config, variant, dataset, args.task or dataset.task, args.split)
    log.info("Wrote %s vectors of width %s to %s", f"{rows:,}", dim, config.out)


def export(
    config: RunConfig, variant: Variant, dataset: Dataset, task: str, splits: Sequence[str]
) -> tuple[int, int]:
    """Write `FILES`, a chunk of vectors at a time, and give the vectors' shape. A failure changes no file."""
    from baselines.runtime.devices import arithmetic
    from probing.sweep.schedule import Job, Sweep, cache_needs, check_disk
    from probing.vectors import SpanSet

    out, sweep = config.out, Sweep(config, dataset)
    examples = {split: task_named(task).of(dataset, split, config.seed) for split in splits}
    span_sets, encoder = list(map(SpanSet.of, examples.values())), sweep.load(variant)
    shape = (sum(len(item.spans) for split in examples.values() for item in split.items), encoder.dim)
    out.mkdir(parents=True, exist_ok=True)
    if (size := 4 * shape[0] * shape[1]) > (free := shutil.disk_usage(out).free):
        raise UserError(f"the vectors take {naturalsize(size)}, and {out} has {naturalsize(free)} free")
    needs = cache_needs(sweep.source, [encoder], span_sets).values()
    check_disk(sweep.source.cache, sum(need.size for need in needs), 0)

    with atomic_paths(*(out / name for name in FILES)) as scratches, arithmetic(config.runtime.precision):
        vectors, index, sentences, about = scratches
        with vectors.open("wb") as file:
            np.lib.format.write_array_header_1_0(
                file, {"descr": "<f4", "fortran_order": False, "shape": shape}
            )
            for chunk in progress(
                [c for spans in span_sets for _, c in spans.placed_chunks()], label="vectors"
            ):
                single = SpanSet(chunk.sentences, chunk.spans)
                values = np.hstack(
                    [sweep.source.encode(block, single).cpu().numpy() for block in encoder.blocks()]
                )
                file.write((values if chunk.tuples is None else values[chunk.tuples]).astype("<f4").tobytes())
        rows = ((row, *cells, FORMAT_VERSION) for row, cells in enumerate(_index(examples)))
        index.write_bytes(csv_text(_HEADER, rows).encode())
        sentences.write_bytes("".join(_sentences(examples)).encode())
        facts = {"dataset": dataset.name, **variant_fields(variant)}
        provenance = sweep.provenance(Job(Row("", **facts), encoder=encoder))
        content = {"format": FORMAT_VERSION, "shape": shape, "task": task, **facts, "provenance": provenance}
        about.write_text(json.dumps(content, indent=1) + "\n")
    return shape


def _index(splits: Mapping[str, Examples]) -> Iterator[tuple[str | float, ...]]:
    for name, examples in splits.items():
        for spans, target in examples.items:
            for number, start, end in spans:
                yield name, number, start, end, target, " ".join(examples.sentences[number][start:end])


def _sentences(splits: Mapping[str, Examples]) -> Iterator[str]:
    for name, examples in splits.items():
        for number, words in enumerate(examples.sentences):
            yield json.dumps({"split": name, "sentence": number, "words": words}) + "\n"


if __name__ == "__main__":
    raise SystemExit(launch(__doc__, add_arguments, run))
