"""Runs of several stages, where dev results decide what runs next."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from baselines.catalogue import Variant
from baselines.errors import Inapplicable, Unavailable, UserError
from probing.encoders.checks import EncoderError
from probing.encoders.families import CODE_SCORES, FAMILIES
from probing.methods.table import TREES
from probing.records.schema import BOUNDS, Record, Row
from probing.statistics.selection import best_of_families
from probing.sweep.rows import Rows, variant_of
from probing.sweep.runner import Sweep

PROBE_SEEDS = 5
# The width of the paper's DIORA*_CB: 70 codes, inside and outside.
COMMON_WIDTH = 140
HELD_OUT = ("test", "all")


def best_variants(records: Iterable[Record]) -> list[Variant]:
    """Each family's best on dev, among probes or among clusterings of dev."""
    return [variant_of(record.row) for record in best_of_families(records).values()]


def check_runnable(sweep: Sweep, rows: Sequence[Row]) -> None:
    """Refuse, before anything is stored, a run that could fill none of these rows."""
    if any(row.trees for row in rows) and not sweep.dataset.is_treebank:
        raise UserError(
            f"clustering needs trees, and {sweep.dataset.name} has other spans; use --method probe"
        )
    causes = []
    for row in (row for row in rows if row.encoder not in BOUNDS):
        try:
            sweep.jobs.encoder(row)
        except (Inapplicable, EncoderError):  # These get their rows.
            return
        except Unavailable as error:
            causes.append(error)
        else:
            return
    raise causes[0]


def compare(sweep: Sweep, rows: Rows, variants: Sequence[Variant]) -> None:
    """The whole comparison: every variant on dev, then each family's choice and the controls in depth."""
    check_runnable(sweep, rows.probes(variants))
    spans = rows.probes([], tasks=("label", "detect"))
    if sweep.dataset.is_treebank:
        spans += [row for split in ("dev", "test") for row in rows.clusterings(variants[:1], split)]
    sweep.expect_spans(spans)
    _compare_probes(sweep, rows, variants)
    if sweep.dataset.is_treebank:
        _compare_clusterings(sweep, rows, variants)


def _compare_probes(sweep: Sweep, rows: Rows, variants: Sequence[Variant]) -> None:
    best = best_variants(sweep.run(rows.probes(variants), "probes"))
    best += best_variants(sweep.run(rows.probes(sweep.registry.controls(best)), "controls"))
    depth = [
        *rows.probes(best, replicates=range(1, PROBE_SEEDS)),
        *rows.probes(best, tasks=("label", "control"), probes=("linear", "mlp")),
        *rows.probes(best, tasks=("detect",)),
        *rows.probes(best, probes=("mdl",)),
        *replace(rows, width=COMMON_WIDTH).probes(best),
    ]
    sweep.run(depth, "further probes")


def _compare_clusterings(sweep: Sweep, rows: Rows, variants: Sequence[Variant]) -> None:
    dev = sweep.run(rows.clusterings(variants, "dev"), "clustering dev")
    best = best_variants(dev)
    controls = best_variants(
        sweep.run(rows.clusterings(sweep.registry.controls(best), "dev"), "clustering controls")
    )
    width = next((r.dim for r in dev if r.row.encoder == CODE_SCORES and r.ok), COMMON_WIDTH)
    reduced = [
        variant for variant in best if variant.encoder in FAMILIES and FAMILIES[variant.encoder].projected
    ]
    held_out = []
    for split in HELD_OUT:
        held_out += rows.clusterings(best + controls, split, TREES)
        held_out += replace(rows, width=width).clusterings(reduced, split, TREES)
    sweep.run(held_out, "clustering test")
