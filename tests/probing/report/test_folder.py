import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from baselines.errors import UserError
from probing.records.schema import NOT_RUN, Record
from probing.records.store import Store
from probing.report import headline, write_all
from probing.report.csv_files import read_csv
from probing.report.folder import Folder
from probing.report.wording import setup_title
from tests.probing.report.synthetic import (
    NO_WEIGHTS,
    POOLS,
    cluster_row,
    clustering,
    comparison,
    probe,
    probe_row,
    store,
)

TWO = [probe(probe_row(subwords=mode, pool="max+avg", layer="7"), 88) for mode in ("mean", "pieces")]


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*.*")}


def listed(output):
    """The items that `tables` lists as missing."""
    return output.split("\n\n")[-2].splitlines()[1:]


def test_a_fresh_clone_keeps_every_byte_and_draws_nothing(written, tmp_path, drawn):
    clone = shutil.copytree(written, tmp_path / "clone", copy_function=shutil.copyfile)
    for path in [*clone.glob("*.csv"), *clone.glob("tables/*"), clone / "report.html", clone / "summary.md"]:
        path.unlink()
    write_all(clone)
    assert drawn == []
    assert contents(clone) == contents(written)


def test_only_changed_or_missing_figures_are_drawn_again(written, tmp_path, drawn):
    clone = shutil.copytree(written, tmp_path / "clone")
    next(clone.glob("figures/*verb-tags.pdf")).unlink()
    record = next(record for record in Store(clone).records() if record.row.probe == "mdl")
    store(clone, [replace(record, details={**record.details, "curve": [[10, 2.0, 50.0]]})])
    write_all(clone)
    assert [plot.points[0]["panel"] for plot in drawn] == [
        "Learning curve",
        "VP clusters of DIORA_CB (small)",
    ]


def test_outdated_files_go_and_the_users_own_stay(written, tmp_path, drawn):
    clone = shutil.copytree(written, tmp_path / "clone")
    shutil.rmtree(clone / "records")
    for name in ("clone/tables/mine.md", "beside.md"):
        (tmp_path / name).write_text("mine")
    manifest = json.loads((clone / "outputs.json").read_text())
    manifest["files"]["../beside.md"] = ""
    (clone / "outputs.json").write_text(json.dumps(manifest))
    write_all(store(clone, TWO))
    assert not list(clone.glob("figures/wsj*")) + list(clone.glob("tables/wsj*"))
    assert (clone / "tables/mine.md").exists() and (tmp_path / "beside.md").exists()


def test_a_damaged_manifest_is_rebuilt_and_a_newer_one_refused(tmp_path, drawn):
    (store(tmp_path, TWO) / "outputs.json").write_text('{"format": 1, "fi')
    write_all(tmp_path)
    assert "tables/toy_probe-summary.md" in json.loads((tmp_path / "outputs.json").read_text())["hashes"]
    (tmp_path / "outputs.json").write_text('{"format": 2}')
    with pytest.raises(UserError, match="outputs.json.*format 2"):
        write_all(tmp_path)


SUBSETS = {
    "nothing": lambda r: False,
    "not run": lambda r: not r.ok,
    "bounds": lambda r: r.row.encoder in ("majority", "upper-bound"),
    "controls": lambda r: r.row.encoder in ("bert-ci", "span-length"),
    "probes": lambda r: r.row.method == "probe" and r.row.encoder != "bert",
    "codelength": lambda r: r.row.probe == "mdl",
    "replicates": lambda r: r.row.replicate > 0,
    "control task": lambda r: r.row.task == "control",
    "projections": lambda r: r.row.projection != "none",
    "dev clusterings": lambda r: r.row.split == "dev",
    "induced trees": lambda r: r.row.trees == "induced",
}


@pytest.mark.parametrize("subset", SUBSETS)
def test_any_subset_of_a_comparison_is_written(subset, written, tmp_path, drawn):
    records = list(filter(SUBSETS[subset], Store(written).records()))
    write_all(store(tmp_path, records))
    rows = sum(len(read_csv(path)) for name in ("probe", "cluster") for path in tmp_path.glob(f"{name}.csv"))
    assert rows == sum(record.row.replicate == 0 for record in records)
    assert all(len(read_csv(path)) for path in tmp_path.glob("*.csv"))
    for text in (headline(tmp_path), (tmp_path / "summary.md").read_text("utf-8")):
        assert text.strip() and "None" not in text and " nan" not in text
    assert len(lines := headline(tmp_path).splitlines()) <= 24 and max(map(len, lines)) <= 100


def test_datasets_and_models_sit_side_by_side(tmp_path, drawn):
    models = {"a/model": 6, "b/model": 24}
    records = [
        probe(probe_row(model=model, dataset=dataset, pool="max", layer=str(layer)), 60 + layer)
        for dataset in ("Trees", "trees")
        for model, depth in models.items()
        for layer in range(1, depth + 1)
    ]
    write_all(store(tmp_path, records))
    summary = read_csv(tmp_path / "summary.csv")
    assert summary[["model", "layer"]].values.tolist() == [["a/model", "6"], ["b/model", "24"]] * 2
    assert len({path.name.lower() for path in tmp_path.glob("figures/*heat-map*.png")}) == 4
    assert "model (b/model)" in headline(tmp_path)


def test_the_command_names_what_is_missing(command, tmp_path, drawn):
    dev = [clustering(cluster_row(layer="1"), 60), clustering(cluster_row(layer="2"), 30)]
    store(tmp_path, [*TWO, *dev, clustering(cluster_row(layer="2", split="test"), 30)])
    Store(tmp_path).expect(
        [Record(probe_row(layer=str(n)), "", NOT_RUN + "shard 2 of 2") for n in range(1, 10)]
    )
    status, out, _ = command("tables", "--out", tmp_path)
    assert status == 0
    shard, chosen = listed(out)
    assert all(fact in shard for fact in ("BERT-base", "layer 3", " 6 ", "shard 2 of 2"))
    assert all(fact in chosen for fact in (setup_title(cluster_row(split="test")), "BERT-base", "layer 1"))
    assert re.search(r"\b9 [a-z ]+ BERT-base", (tmp_path / "summary.md").read_text("utf-8"))


def test_the_command_says_when_nothing_is_missing(command, tmp_path, drawn):
    assert listed(command("tables", "--out", store(tmp_path, TWO))[1]) == []
    store(tmp_path, [Record(probe_row("elmo", "original"), "", NO_WEIGHTS)])
    assert len(listed(command("tables", "--out", tmp_path)[1])) == 1


def test_a_damaged_record_is_named_as_missing(command, tmp_path, drawn):
    path = sorted(store(tmp_path, TWO).glob("records/*.json"))[0]
    path.write_text(path.read_text()[:200])
    out = command("tables", "--out", tmp_path)[1]
    assert [str(path) in line for line in listed(out)] == [True]
    assert path.name in (tmp_path / "report.html").read_text("utf-8")


def test_rows_of_an_older_algorithm_keep_their_scores_and_are_marked(command, tmp_path, drawn):
    old = replace(probe(probe_row(model="gpt2"), 80), versions={"method": 1, "encoder": 1})
    out = command("tables", "--out", store(tmp_path, [TWO[0], old]))[1]
    assert ["gpt2" in line and "outdated" in line for line in listed(out)] == [True]
    for name, column in [("probe", "test_accuracy"), ("summary", "score"), ("scores", "test_score")]:
        frame = read_csv(tmp_path / f"{name}.csv").set_index("model")
        assert frame.outdated.to_dict() == {TWO[0].row.model: "", "gpt2": "yes"}
        assert frame[column]["gpt2"] == pytest.approx(old.score, abs=0.005)
    for name in ("summary.md", "report.html", "tables/toy_probe-summary.tex"):
        text = (tmp_path / name).read_text("utf-8")
        assert "gpt2 §" in text and text.count("§") > text.count("gpt2 §") and "BERT-base §" not in text


def test_a_folder_without_records_is_left_alone(command, tmp_path):
    (tmp_path / "probe.csv").write_text("kept")
    status, _, error = command("tables", "--out", tmp_path)
    assert status == 2 and str(tmp_path / "records") in error
    assert contents(tmp_path) == {"probe.csv": b"kept"}


def test_choosing_and_help_import_nothing_heavy():
    heavy = "{'pandas', 'torch', 'matplotlib'} & set(sys.modules)"
    code = f"import sys, probing.tables, probing.report, probing.statistics.selection; print({heavy})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.heavy
def test_separate_processes_write_the_same_bytes(tmp_path):
    records = comparison(depth=12, pools=POOLS)
    for name, order in (("one", records), ("other", records[::-1])):
        out = store(tmp_path / name, order)
        subprocess.run(
            [sys.executable, "-m", "probing.tables", "--out", out], check=True, capture_output=True
        )
    assert contents(tmp_path / "one") == contents(tmp_path / "other")
    assert (tmp_path / "one/report.html").stat().st_size < 2_000_000


def test_a_file_under_a_new_name_is_guarded_too(tmp_path):
    def write(content):
        Folder(tmp_path, coming=["new.md"]).replace({"new.md": content}, {})

    write(b"first")
    write(b"second")
    assert (tmp_path / "new.md").read_bytes() == b"second"
    (tmp_path / "new.md").write_bytes(b"edited")
    with pytest.raises(UserError, match="new.md"):
        write(b"third")
    assert (tmp_path / "new.md").read_bytes() == b"edited"


def test_a_record_of_an_unknown_method_is_refused_by_name(tmp_path):
    store(tmp_path, [*TWO, replace(TWO[0], row=replace(TWO[0].row, method="knn"))])
    with pytest.raises(UserError, match="knn"):
        write_all(tmp_path)
