"""The paper's ablations of DIORA: which models to train, how each is scored, and the files that show it.

Torch, pandas and matplotlib are imported on use, so that `ablate --help` is quick.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from os.path import lexists
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

from baselines.encoder import Variant
from baselines.errors import UserError
from baselines.runtime.files import WriteGuard, digest, write_atomically
from baselines.runtime.settings import Runtime
from diora_model.training.recipes import Recipe
from probing.corpora.types import Dataset
from probing.records.schema import BOUNDS, NOT_RUN, PAPER_CLUSTERS, Record, Row
from probing.report.folder import content_hash
from probing.report.table import Cells, Plot, Table, markdown_text, table, to_markdown, to_text, wrap
from probing.statistics.selection import grouped
from probing.sweep.config import RunConfig

FORMAT_VERSION = 1
ABLATIONS = ("argmax", "codes", "layers")
PAPER_CODES = (25, 70, 100, 200, 300, 400)
PAPER_LAYERS = (2, 3, 4, 5)
TABLE, PAGE, FIGURES = "ablations.csv", "ablations.md", ("figure2.png", "figure2.pdf")

_TABLE_FORM = re.compile(rb"(\xef\xbb\xbf)?ablation,codes,layers,seed,[^\n]*,format\r?\n(.*,1\r?\n)", re.S)
_PAGE_FORM = re.compile(
    rb"# Ablations of DIORA\s+Budget of each model.*(figure2\.png\)|k-means\.|chosen\.)\s", re.S
)
_NAMES = {
    "diora": "DIORA",
    "diora-cb": "DIORA_CB (cells)",
    "diora-cb-scores": "DIORA*_CB (code scores)",
    "upper-bound": "Upper bound",
    "majority": "Majority",
}
_AXES = ("dataset", "setting", "trees", "split", "encoder", "assign", "clusters")
_SCORES = ("f1_mean", "f1_std", "f1_max", "precision", "recall", "one_to_one_f1")
_CURVES = {"codes": "Number of codes", "layers": "Number of layers"}


@dataclass(frozen=True)
class Model:
    """One model to train, and the ablations that it serves."""

    codes: int
    layers: int
    seed: int
    ablations: tuple[str, ...]

    @property
    def name(self) -> str:
        """The name of its folder."""
        return f"codes-{self.codes}-layers-{self.layers}-seed-{self.seed}"

    def rows(self, dataset: str, ablation: str) -> list[Row]:
        """Gold trees throughout: dev as in the paper's Figure 2, and `max10` for the argmax."""
        encoders = ("diora-cb", "diora-cb-scores") if self.codes else ("diora",)
        variants = [Variant(name, model=self.name) for name in encoders]
        if ablation != "argmax":
            return RunConfig().cluster_rows(dataset, variants, "dev")
        rows = RunConfig().cluster_rows(dataset, variants, "all")
        return [replace(rows[1], assign="argmax", clusters=self.codes), *rows]


def plan(
    ablations: Collection[str], codes: Iterable[int], layers: Iterable[int], seeds: Iterable[int]
) -> list[Model]:
    """The models, seed by seed. Those with a codebook have two layers, and those with more have no codebook.

    >>> [model.name for model in plan(["argmax", "layers"], [70], [3], [0])]
    ['codes-25-layers-2-seed-0', 'codes-0-layers-3-seed-0']
    """
    shapes = {
        # As many codes as k-means has clusters, so that the two can be compared.
        "argmax": [(PAPER_CLUSTERS, 2)],
        "codes": [(count, 2) for count in sorted(set(codes))],
        "layers": [(0, count) for count in sorted(set(layers))],
    }
    serves: dict[tuple[int, int], list[str]] = {}
    for ablation in ABLATIONS:
        for shape in shapes[ablation] if ablation in ablations else ():
            serves.setdefault(shape, []).append(ablation)
    return [Model(*shape, seed, tuple(names)) for seed in seeds for shape, names in serves.items()]


class Result(NamedTuple):
    """One row of one model.

    Attributes:
        training: the recipe's settings, and facts of the run; only the former if it is not trained.
    """

    ablation: str
    model: Model
    record: Record
    training: Mapping[str, Any]

    @property
    def row(self) -> Row:
        return self.record.row


def score(
    model: Model, recipe: Recipe, folder: Path, dataset: Dataset, runtime: Runtime, command: str
) -> list[Result]:
    """The model's results. Their records lie in its own folder, and so never reach the main tables.

    Raises:
        UserError: `folder` does not hold a finished run of `recipe`.
    """
    from probing.sweep.runner import Runner
    from probing.sweep.schedule import Sweep

    checkpoint, facts = _finished_run(folder, recipe)
    models = dict.fromkeys(("diora", "diora_cb"), {model.name: str(checkpoint)})
    runner = Runner(Sweep(RunConfig(models=models, runtime=runtime, out=folder, command=command), dataset))
    return [
        Result(ablation, model, record, facts)
        for ablation in model.ablations
        for record in runner.fill(model.rows(dataset.name, ablation), model.name)
    ]


def not_run(model: Model, recipe: Recipe, dataset: str, reason: str) -> list[Result]:
    """The model's rows, without scores."""
    rows = [(ablation, row) for ablation in model.ablations for row in model.rows(dataset, ablation)]
    return [
        Result(ablation, model, Record(row, "", NOT_RUN + reason), recipe.flat()) for ablation, row in rows
    ]


def _finished_run(folder: Path, recipe: Recipe) -> tuple[Path, dict[str, Any]]:
    """The best checkpoint of the training run in `folder`, and the facts of that run."""
    from baselines.training import LogRow
    from diora_model.checkpoint import read_checkpoint
    from diora_model.training.trainer import RunFolder

    run = RunFolder(folder)
    saved = read_checkpoint(run.last) if run.last.exists() else None
    history = [LogRow(*row) for row in saved.training["history"]] if saved else []
    if not saved or history[-1].step < recipe.steps:
        raise UserError("its training has not finished")
    # The budget that the results state must be the one that was spent.
    stored = Recipe().flat() | saved.training["settings"]
    stored |= {"steps": history[-1].step, "word_vectors": recipe.word_vectors}
    for name, value in recipe.flat().items():
        if (spent := stored.get(name)) != value:
            raise UserError(f"it was trained with {name.replace('_', ' ')} {spent}. Give another --runs")
    best, facts = run.best_row(history), recipe.flat() | {"word_vectors": saved.word_vectors.spec}
    facts |= {key: saved.training[key] for key in ("trained_on", "chosen_on")}
    return run.best, facts | {"chosen_step": best.step, "dev_unlabelled_f1": best.score}


class OutputFolder:
    """A file in `out` is ours if its hash is noted in `runs`. With no note there, its form must show it."""

    def __init__(self, out: Path, runs: Path, guard: WriteGuard | None = None) -> None:
        self._guard = guard or WriteGuard()
        self.out, self._note = out, runs / f".written-{digest(str(out.resolve()))}"

    def check(self) -> list[str]:
        """The hashes of our files.

        Raises:
            UserError: another file has one of our names.
        """
        paths = [self.out / name for name in (TABLE, PAGE, *FIGURES) if lexists(self.out / name)]
        found = {path.name: path.read_bytes() if path.is_file() else b"" for path in paths}
        hashes = {name: content_hash(name, content) for name, content in found.items()}
        if self._note.exists():
            noted = self._note.read_text().split()
            ours = {name: hashes[name] in noted for name in hashes}
        else:
            page = found.get(PAGE, b"").replace(b"\r\n", b"\n")
            ours = {TABLE: bool(_TABLE_FORM.fullmatch(found.get(TABLE, b"")))}
            ours[PAGE] = ours[TABLE] and bool(_PAGE_FORM.fullmatch(page))
            for name, start in zip(FIGURES, (b"\x89PNG", b"%PDF"), strict=True):
                is_figure = found.get(name, b"").startswith(start)
                ours[name] = ours[PAGE] and FIGURES[0].encode() in page and is_figure
        self._guard.check(*paths, ours=lambda path: ours[path.name])
        return list(hashes.values())

    def replace(self, files: Mapping[str, bytes]) -> None:
        """Write these files, and remove our others. Hashes are noted first, in case the run is killed."""
        hashes = [*self.check(), *(content_hash(name, content) for name, content in files.items())]
        write_atomically(self._note, "\n".join(hashes))
        for name in (TABLE, PAGE, *FIGURES):
            if name in files:
                write_atomically(self.out / name, files[name])
            else:
                (self.out / name).unlink(missing_ok=True)


def write_views(results: Sequence[Result], out: OutputFolder) -> str:
    """Write the CSV file, the page and the figure in `out`, and return the page's text for the terminal."""
    from probing.report.figures import draw

    files = {TABLE: _csv(results).encode()}
    tables = [*filter(None, (_curve_table(results), _argmax_table(results)))]
    absent = dict.fromkeys(f"{r.model.name} {r.record.status}" for r in results if not r.record.ok)
    notes = [_budget(results), *absent]
    parts = ["# Ablations of DIORA", *map(markdown_text, notes), *(to_markdown(t).rstrip() for t in tables)]
    if points := [point for ablation in _CURVES for point in _points(results, ablation)]:
        files.update(zip(FIGURES, draw(Plot("curves", points)), strict=True))
        parts.append(f"![Labelled F1 on dev by the number of codes and of layers]({FIGURES[0]})")
    out.replace(files | {PAGE: ("\n\n".join(parts) + "\n").encode()})
    return "\n\n".join([*map(wrap, notes), *map(to_text, tables)])


def _csv(results: Sequence[Result]) -> str:
    from probing.corpora.csv_output import csv_text

    rows = []
    for ablation, model, record, training in results:
        cells = {"ablation": ablation, "codes": model.codes, "layers": model.layers, "seed": model.seed}
        cells |= {axis: getattr(record.row, axis) for axis in _AXES} | {"status": record.status}
        cells |= {name: record.scores.get(name) for name in _SCORES} | dict(training)
        for name in (*_SCORES, "dev_unlabelled_f1"):
            if isinstance(value := cells.get(name), float):
                cells[name] = round(value, 2)
        rows.append(cells)
    header = list(dict.fromkeys(name for cells in rows for name in cells))
    return csv_text([*header, "format"], ([*map(cells.get, header), FORMAT_VERSION] for cells in rows))


def _budget(results: Sequence[Result]) -> str:
    facts = max((result.training for result in results), key=len)
    seeds = len({result.model.seed for result in results})
    text = (
        f"Budget of each model: {facts['steps']:,} steps of {facts['batch_size']} sentences of at most "
        f"{facts['max_words']} words, with cells {facts['size']} wide (the paper's are 400) and word vectors "
        f"from {facts['word_vectors']}. "
    )
    if "trained_on" in facts:
        text += f"Text: {facts['trained_on']}. Checkpoints were chosen by {facts['chosen_on']}. "
    if seeds == 1:
        return text + "Each setting was trained once, so a difference between two may be chance."
    return text + f"Each setting was trained with {seeds} seeds; ± is the standard deviation over them."


def _mean(group: Sequence[Result], name: str) -> str:
    """The cell for a score or a fact of training: its mean over the training seeds."""
    if group[0].row.encoder in BOUNDS:  # They depend on no model.
        group = [max(group, key=lambda result: result.record.ok)]
    facts = ({**result.record.scores, **result.training} for result in group)
    values = [known[name] for known in facts if name in known]
    spread = f" ± {stdev(values):.1f}" if len(values) > 1 else ""
    some = f" ({len(values)} of {len(group)})" if len(values) < len(group) else ""
    return f"{fmean(values):.1f}{spread}{some}" if values else "not run"


def _curve_table(results: Sequence[Result]) -> Table | None:
    rows: list[Cells] = []
    for encoder, name in _NAMES.items():
        shown = [r for r in results if r.ablation in _CURVES and r.row.encoder == encoder]
        if encoder in BOUNDS:
            rows += [{"Vectors": name, "Labelled F1": _mean(shown, "f1_mean")}] if shown else []
            continue
        for (codes, layers), group in grouped(shown, lambda r: (r.model.codes, r.model.layers)).items():
            cells = {"Vectors": name, "Codes": codes and str(codes), "Layers": str(layers)}
            cells["Labelled F1"] = _mean(group, "f1_mean")
            rows.append(cells | {"Unlabelled F1": _mean(group, "dev_unlabelled_f1")})
    note = (
        "Labelled F1 clusters the brackets of gold trees by k-means, and is a mean over its seeds. Clusters "
        "are named by dev's own labels. Unlabelled F1 is that of the model's own trees, by which its "
        "checkpoint was chosen."
    )
    return table("", f"Codes and layers, on the dev split of {results[0].row.dataset}", rows, note)


def _argmax_table(results: Sequence[Result]) -> Table | None:
    shown = (result for result in results if result.ablation == "argmax")
    ways = {"argmax": "argmax (inside)", "kmeans": "k-means"}
    rows = [
        {"Vectors": _NAMES[encoder], "Clusters": ways.get(assign)}
        | {"Recall": _mean(group, "recall"), "Labelled F1": _mean(group, "f1_mean")}
        for (encoder, assign), group in grouped(shown, lambda r: (r.row.encoder, r.row.assign)).items()
    ]
    note = (
        "Gold trees of at most 10 words without punctuation, from every split. Clusters are named by those "
        "trees' own labels. Quoted from the paper, for its own model and WSJ-10: the argmax has over 60% "
        "recall, and does less well than k-means."
    )
    return table("", "The argmax of 25 codes in place of k-means, on max10", rows, note, text=["Clusters"])


def _points(results: Sequence[Result], ablation: str) -> Iterator[Cells]:
    """The points of one panel of the figure: the mean and the range over seeds, for each encoder and size."""
    size = attrgetter(f"model.{ablation}")
    ran = (result for result in results if result.ablation == ablation and result.record.ok)
    shown = sorted((result for result in ran if result.row.encoder not in BOUNDS), key=size)
    kind, facts = "With a codebook" if ablation == "codes" else "No codebook", results[0].training
    title = f"{kind} (cell size {facts['size']}, {facts['steps']:,}\u00a0steps)"
    if len({result.model.seed for result in shown}) > 1:
        title += ". Shaded: the range over seeds"
    panel = {"panel": title, "x_axis": _CURVES[ablation], "y_axis": "Labelled F1 on dev, gold trees"}
    for (encoder, x), group in grouped(shown, lambda r: (r.row.encoder, size(r))).items():
        line = {"name": _NAMES[encoder], "style": list(_NAMES).index(encoder), "dashed": ablation == "layers"}
        scores = [result.record.scores["f1_mean"] for result in group]
        point = {"x": x, "tick": str(x), "y": fmean(scores), "low": min(scores), "high": max(scores)}
        yield {**panel, **line, **point}
