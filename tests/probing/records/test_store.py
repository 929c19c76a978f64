import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from baselines.encoder import PhraseEncoder
from baselines.families import Family
from baselines.runtime.settings import Runtime
from probing import evaluate
from probing.classifier import EXAMPLE
from probing.encoders.families import FAMILIES
from probing.encoders.registry import Registry
from probing.methods.table import METHODS
from probing.records.formats import file_stem
from probing.records.schema import Row
from probing.records.store import Store
from probing.report.csv_files import read_csv
from probing.status import status as row_status
from tests.conftest import TREEBANK
from tests.probing.report.synthetic import probe, probe_row
from tests.probing.sweep.conftest import ROOT, needed
from tests.tiny_models import Edges

LENGTH = ("--encoder", "span-length")
RELEASE = TREEBANK.parent / "release-0.1"


@pytest.fixture
def record(run, tmp_path):
    run(*LENGTH)
    return next((tmp_path / "out" / "records").glob("*span-length*"))


def test_a_folder_of_the_first_release_is_reused_and_gives_the_same_values(command, tmp_path, monkeypatch):
    monkeypatch.setitem(METHODS, "probe", replace(METHODS["probe"], version=1))
    out = shutil.copytree(RELEASE / "results", tmp_path / "out")
    stored = {path.name: path.read_bytes() for path in out.glob("records/*.json")}
    for line in ("--task label control --seeds 2", "--method cluster --setting full"):
        status, _, err = command(
            "run", *LENGTH, "diora", "--diora", "small", *line.split(), "--data", TREEBANK, "--out", out
        )
        assert status == 0 and err.startswith("0 rows computed") and "outdated" not in err, err
    assert {path.name: path.read_bytes() for path in out.glob("records/*.json")} == stored
    for path in (RELEASE / "results").glob("*.csv"):
        before, after = pd.read_csv(path).replace("shipped", "small"), pd.read_csv(out / path.name)
        # Intervals of clusterings now cover the k-means seed too, and short bins of length are merged.
        moved = ["format", "ci_low", "ci_high"] if path.stem in ("cluster", "summary") else ["format"]
        before = before.drop(columns="seed_std", errors="ignore")  # `seed_sd` has taken its place.
        if path.stem != "by_length":
            pd.testing.assert_frame_equal(
                after[before.columns.drop(moved)], before.drop(columns=moved), obj=path.name
            )
    store = Store(out)
    assert all(np.load(store.predictions_path(r.row))["key"] == r.key for r in store.records())


def test_a_stored_shipped_is_small_and_the_default_gets_rows_of_its_own(command, tmp_path):
    out = shutil.copytree(RELEASE / "results", tmp_path / "out")
    assert set(read_csv(out / "probe.csv").query("encoder == 'diora'").model) == {"small"}
    before = {r.row: r.score for r in Store(out).records() if r.row.encoder == "diora"}
    assert {row.model for row in before} == {"small"}
    for checkpoint in ((), ("--diora", "small")):
        line = ("run", "--encoder", "diora", *checkpoint, "--data", TREEBANK, "--out", out)
        assert command(*line)[0] == 0
        after = {r.row: r.score for r in Store(out).records() if r.row.encoder == "diora"}
        assert [row.model for row in after.keys() - before.keys()] == ["appendix"]
        assert checkpoint or before.items() <= after.items()
    written = [json.loads(path.read_text()) for path in out.glob("records/probe_diora*")]
    assert sorted(own["row"]["model"] for own in written if own["format"] == 3) == ["appendix", "small"]


def test_a_classifier_that_names_shipped_predicts_as_one_that_names_small(command, tmp_path):
    new, old = tmp_path / "new.safetensors", tmp_path / "old.safetensors"
    assert command("fit", "--data", EXAMPLE, "--diora", "small", "--folds", 3, "--out", new)[0] == 0
    with safe_open(new, framework="np") as file:
        metadata = {key: text.replace('"small"', '"shipped"') for key, text in file.metadata().items()}
    assert '"model":"shipped"' in metadata["classifier"]
    save_file(load_file(new), old, metadata)
    status, predictions, _ = command("predict", old, EXAMPLE)
    assert status == 0 and predictions == command("predict", new, EXAMPLE)[1]


def test_a_file_that_is_called_shipped_is_not_taken_for_small():
    assert Registry(Runtime(), models={"diora": ["shipped"]}).models("diora") == ["./shipped"]


def test_probes_of_the_first_release_are_marked_until_they_are_computed_again(command, tmp_path):
    out = shutil.copytree(RELEASE / "results", tmp_path / "out")
    before = pd.read_csv(out / "probe.csv")
    assert command("tables", "--out", out)[0] == 0
    kept = pd.read_csv(out / "probe.csv")
    assert kept.outdated.notna().all() and kept.test_accuracy.tolist() == before.test_accuracy.tolist()
    assert command("run", *LENGTH, "--data", TREEBANK, "--out", out)[0] == 0
    after = pd.read_csv(out / "probe.csv").query("encoder == 'span-length' and probe == 'linear'")
    assert after.set_index("task").outdated.notna().to_dict() == {"label": False, "control": True}
    assert after.set_index("task").seeds.to_dict() == {"label": 1, "control": 2}


def test_a_field_at_its_default_is_no_part_of_a_rows_identity(record):
    row = Row("probe", "treebank", "span-length", task="label", probe="linear")
    assert json.loads(record.read_text())["row"] == row.identity and len(row.identity) == 5
    assert (RELEASE / "results" / "records" / f"{file_stem(row)}.json").exists()
    assert file_stem(replace(row, scaling="unit")) != file_stem(row)


@pytest.mark.parametrize("name", ["{} (conflicted copy).json", "zz_0123456789ab.json", "{} 2.json"])
def test_a_copy_never_overrides_a_record(name, record, command, table, tmp_path):
    before, content = table().test_accuracy.tolist(), json.loads(record.read_text())
    content["score"] = content["scores"]["test_accuracy"] = 99.0
    (copy := record.with_name(name.format(record.stem))).write_text(json.dumps(content))
    status, _, err = command("tables", "--out", tmp_path / "out")
    assert (
        status == 0
        and err.count(copy.name) == 1
        and table().test_accuracy.tolist() == before
        and copy.exists()
    )


DAMAGE = {
    "no scores": lambda content: content.update(scores={}),
    "text for a score": lambda content: content["scores"].update(test_macro_f1="high"),
    "no dev score": lambda content: content["scores"].pop("dev_accuracy"),
    "ragged counts": lambda content: content["counts"][0].pop(),
    "a lost count": lambda content: content["counts"].pop(),
    "no labels": lambda content: content["details"].pop("labels"),
    "a list for the details": lambda content: content.update(details=[]),
    "an unknown axis": lambda content: content["row"].update(colour="red"),
    "an unknown status": lambda content: content.update(status="fine"),
    "a number for a time": lambda content: content["provenance"].update(created=1),
    "no number": lambda content: content.update(score=float("nan")),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_record_with_wrong_contents_is_named_and_computed_again(damage, record, run, command, tmp_path):
    DAMAGE[damage](content := json.loads(record.read_text()))
    record.write_text(json.dumps(content))
    status, out, err = command("tables", "--out", tmp_path / "out")
    assert status == 0 and f"{record.name} is damaged" in err and "Nothing is missing" not in out
    assert "1 row computed" in run(*LENGTH)[2]


def test_rows_of_an_older_algorithm_keep_their_scores_and_are_counted(run, table, monkeypatch):
    run(*LENGTH, "random")
    before = table().set_index("encoder").test_accuracy
    monkeypatch.setitem(METHODS, "probe", replace(METHODS["probe"], version=METHODS["probe"].version + 1))
    err = run(*LENGTH)[2]
    assert "2 rows computed" in err and "1 row outdated (random)" in err
    assert table().set_index("encoder").test_accuracy.equals(before)
    assert "outdated" not in run("--encoder", "random")[2]


def test_a_raised_family_version_computes_rows_and_vectors_again(treebank, tmp_path, command, monkeypatch):
    class Changing(Edges, PhraseEncoder):
        fingerprint, factor = "never changes", 0

        def encode(self, sentences, spans):
            return super().encode(sentences, spans) * self.factor

    def accuracy(version):
        monkeypatch.setitem(FAMILIES, "mine", Family("Mine", lambda *args: Changing(), version=version))
        assert command("run", "--encoder", "mine", "--data", TREEBANK, "--out", tmp_path)[0] == 0
        (record,) = (record for record in Store(tmp_path).records() if record.row.encoder == "mine")
        assert record.versions["encoder"] == version
        return record.score

    blind, Changing.factor = accuracy(1), 1
    assert accuracy(1) == blind < accuracy(2) - 5


def test_rows_on_borrowed_trees_are_outdated_with_their_parser(monkeypatch):
    records = [record for record in Store(RELEASE / "results").records() if record.row.method == "cluster"]
    monkeypatch.setitem(FAMILIES, "diora", replace(FAMILIES["diora"], version=99))
    borrowing = {(r.row.trees, row_status(r)) for r in records if r.row.encoder == "upper-bound"}
    assert borrowing == {("gold", "current"), ("induced", "outdated")}


def test_a_dry_run_changes_no_file_even_with_force(command, tmp_path):
    folders = ("--out", tmp_path / "out", "--cache-dir", tmp_path / "cache")
    line = ("run", "--encoder", "tests.tiny_models:Edges", "--data", TREEBANK, *folders)
    assert command(*line)[0] == 0 and list(tmp_path.glob("cache/vectors/*/*.safetensors"))
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert "2 to compute" in command(*line, "--dry-run", "--force")[1]
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_reuse_keeps_the_time_of_creation(command, tmp_path):
    data, out = shutil.copytree(TREEBANK, tmp_path / "trees"), tmp_path / "out"
    line = ("run", "--data", data, "--out", out, *LENGTH)
    command(*line)
    created = {record.row: record.provenance["created"] for record in Store(out).records()}
    (data / "test.mrg").write_text((data / "test.mrg").read_text().replace("(VP", "(XP"))
    command(*line, "--task", "detect")
    shutil.copy(TREEBANK / "test.mrg", data)
    command(*line)
    assert {r.row: r.provenance["created"] for r in Store(out).records() if r.ok} == created


def test_published_rows_are_computed_again_once_and_compared(record, run, tmp_path):
    content = json.loads(record.read_text())
    content["score"] = content["scores"]["test_accuracy"] = content["score"] + 0.25
    record.write_text(json.dumps(content))
    Store(tmp_path / "out").publish()
    first, second = run(*LENGTH)[2], run(*LENGTH)[2]
    assert "2 rows computed" in first and "phrase-probe tables" in first and "0 rows computed" in second
    assert all("scores of 2 rows" in err and "the largest 0.25" in err for err in (first, second))


def test_another_machines_rounding_does_not_change_a_plugins_key(treebank, tmp_path, monkeypatch):
    class Scaled(Edges):
        def encode(self, sentences, spans):
            vectors = super().encode(sentences, spans) + 0.5
            return vectors * (
                1 + float(os.environ["ERROR"]) * torch.arange(vectors.numel()).view_as(vectors).sin()
            )

    keys = []
    for error in ("0", "2e-7", "0.05"):
        monkeypatch.setenv("ERROR", error)
        evaluate(Scaled(), treebank, out=tmp_path)
        keys += [record.key for record in Store(tmp_path).records() if record.row.encoder == "Scaled"]
    assert keys[0] == keys[1] != keys[2]


def test_a_plugins_blocks_follow_the_plugin(treebank):
    class Half(Edges):
        def __init__(self, name, factor):
            self.fingerprint, self.factor = name, factor

        def encode(self, sentences, spans):
            return super().encode(sentences, spans) * self.factor

    class Whole(PhraseEncoder):
        dim = 2 * Edges.dim

        def __init__(self, factor):
            self.halves = [Half("left", factor), Half("right", factor)]

        def blocks(self):
            return self.halves

        def encode(self, sentences, spans):
            return torch.cat([half.encode(sentences, spans) for half in self.halves], 1)

    seeing, blind = (evaluate(Whole(factor), treebank).test_accuracy[0] for factor in (1, 0))
    assert seeing > blind + 5


def test_debug_shows_where_an_error_came_from(run):
    line = ("--encoder", "tests.tiny_models:Raises")
    assert "Traceback" not in run(*line)[2] and "in encode" in run(*line, "--debug")[2]
    assert "Traceback" in run("--encoder", "nothing", "--debug")[2]


@pytest.mark.heavy
def test_closed_pipes_stop_no_work_and_hide_no_failure(flags, tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    line = [
        sys.executable,
        "-m",
        "probing.run",
        *map(str, needed(flags, LENGTH)),
        "tests.tiny_models:Raises",
        "--debug",
    ]
    assert subprocess.run(line, cwd=ROOT, stdout=writing, stderr=writing).returncode == 2
    assert "span-length" in (tmp_path / "out" / "summary.csv").read_text()


def test_a_record_is_read_once_until_it_changes_and_superseded_agrees_with_records(tmp_path, monkeypatch):
    first, second = (probe(probe_row(layer=layer), 80) for layer in "12")
    store, reads, read = Store(tmp_path), [], Path.read_bytes

    def put(record, data, created):
        store.put(replace(record, provenance={"data_hash": data, "created": created}))

    def superseded():
        found = [record.row for record in Store(tmp_path).superseded([first, second])]
        assert found == [record.row for record in store.records() if not record.ok]
        return found

    put(first, "a", "1"), put(second, "a", "2")
    assert superseded() == []
    put(second, "b", "3")
    assert superseded() == [first.row]
    put(first, "a", "4")
    assert superseded() == [second.row]
    monkeypatch.setattr(Path, "read_bytes", lambda path: reads.append(path) or read(path))
    assert Store(tmp_path).superseded([first, second]) == [second] and not reads
