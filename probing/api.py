"""Evaluating an encoder from Python."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from baselines.catalogue import Variant
from baselines.errors import Unavailable, unknown_name
from baselines.runtime.settings import Runtime

if TYPE_CHECKING:
    from pandas import DataFrame

    from probing.corpora.sources import Source
    from probing.corpora.types import Dataset


def evaluate(
    encoder: Any,
    data: Dataset | Source | None = None,
    *,
    name: str | None = None,
    method: str = "probe",
    task: str = "label",
    probe: str = "linear",
    trees: str = "gold",
    out: str | os.PathLike[str] | None = None,
    force: bool = False,
    seed: int = 0,
    device: str = "auto",
    cache_dir: str | os.PathLike[str] | None = None,
    offline: bool = False,
) -> DataFrame:
    """Score one encoder, and return its rows of `probe.csv` or `cluster.csv` with those of the bounds.

    Args:
        encoder: a `PhraseEncoder`, or any object with `dim` and `encode`.
        data: a path as for `--data`, or what `probing.corpora.load_dataset` gives. Default: the WSJ sample.
        name: the `encoder` column. Default: the class's name, with a hash if the class is ours.
        method: `probe`, with its `task` and `probe`; or `cluster`, on dev and then, with `trees`, on test
            and `max10`.
        out: a folder to store the rows in, beside those of other runs. Default: nothing is stored.
        force: use no stored row or cached vector.

    Raises:
        UserError: bad data or arguments, or an encoder that breaks its contract.
    """
    from probing.corpora import Dataset, load_dataset
    from probing.encoders.registry import Models, Registry
    from probing.methods.probes.tasks import TASKS
    from probing.records.store import Store
    from probing.report import check_folder, write_all
    from probing.report.frames import cluster_frame, probe_frame
    from probing.sweep.request import Request
    from probing.sweep.rows import PROBES, TREES, Rows
    from probing.sweep.runner import Sweep

    frames = {"probe": probe_frame, "cluster": cluster_frame}
    for kind, value, known in (
        ("method", method, tuple(frames)),
        ("task", task, tuple(TASKS)),
        ("probe", probe, PROBES),
        ("trees", trees, TREES),
    ):
        if value not in known:
            raise unknown_name(kind, value, known)
    runtime = Runtime(device, cache_dir=None if cache_dir is None else Path(cache_dir), offline=offline)
    if name is None:
        # One built-in class serves many variants, whose rows must not replace each other.
        built_in = type(encoder).__module__.startswith(("baselines.", "diora_model."))
        name = type(encoder).__name__ + (f"-{encoder.fingerprint[:8]}" if built_in else "")
    out = out and Path(out).expanduser()
    registry = Registry(Models(), runtime, seed, own={name: encoder})
    dataset = data if isinstance(data, Dataset) else load_dataset(data, runtime=runtime)
    if out:
        check_folder(Path(out), [dataset.name])
    request = Request(
        Rows(dataset.name, registry.models), [Variant(name)], method, [task], [probe], trees=[trees]
    )
    with tempfile.TemporaryDirectory() as scratch:
        sweep = Sweep(
            dataset, registry, Store(Path(out or scratch)), force=force, command=f"probing.evaluate({name})"
        )
        records = request.run(sweep)
    if out:
        write_all(Path(out))
    for error in sweep.problems.values():
        if not isinstance(error, Unavailable):
            raise error
    frame = frames[method](records)
    return frame.sort_values("encoder", key=lambda names: names != name, kind="stable", ignore_index=True)
