import re
from collections import Counter

import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

from baselines.pooling import POOLS
from baselines.runtime.settings import Runtime
from probing import evaluate
from probing.encoders.plugins import Plugin
from probing.encoders.registry import Registry
from probing.methods.solvers import schedule
from probing.records.schema import BOUNDS
from probing.records.store import Store
from probing.report import write_all
from probing.sweep.plans import controls_of
from probing.tasks import label
from probing.vectors import SpanSet
from probing.vectors.source import Scaled, VectorSource
from tests.baselines.elmo.tiny import write_random_elmo
from tests.baselines.runtime.server import serve
from tests.conftest import TREEBANK
from tests.tiny_models import Edges, Narrow

TWO_ROWS = ("--encoder", "bert", "--pool", "max+avg", "--layer", "3")


def test_rows_are_stored_once_and_others_are_left_alone(run, table):
    status, out, err = run(*TWO_ROWS)
    assert status == 0 and out.count("max+avg") == 2 and "3 rows computed" in err
    first = table()
    assert first.encoder.tolist() == ["bert", "bert", "majority"] and set(first.status) == {"ok"}
    assert first.test_accuracy[:2].min() > first.test_accuracy[2]
    assert run(*TWO_ROWS)[1] == out and "0 rows computed" in run(*TWO_ROWS)[2]
    assert "1 row computed" in run("--encoder", "span-length")[2]
    assert table().query("encoder != 'span-length'").test_accuracy.tolist() == first.test_accuracy.tolist()
    assert "3 rows computed" in run(*TWO_ROWS, "--seed", "1")[2] and len(table()) == 4


@pytest.mark.parametrize("method", [("--method", "probe"), ("--method", "cluster", "--trees", "gold")])
def test_shards_give_the_tables_of_one_run(method, run, command, tmp_path, csv_files):
    selection = (
        *method,
        "--encoder",
        "bert",
        "span-length",
        "--pool",
        "max",
        "max+avg",
        "--layer",
        "1",
        "1..2",
    )
    assert run(*selection, "--out", tmp_path / "whole")[0] == 0
    assert run(*selection, "--shard", "2/4")[0] == 0
    assert "span-length" in "".join(command("tables", "--out", tmp_path / "out")[1:])
    for shard in ("4/4", "1/4", "3/4"):
        assert run(*selection, "--shard", shard)[0] == 0
    assert csv_files(tmp_path / "out") == csv_files(tmp_path / "whole")


def test_streaming_from_disk_gives_the_same_scores(run, tmp_path, csv_files):
    for method in (("--method", "probe"), ("--method", "cluster", "--trees", "gold", "--split", "test")):
        assert run(*TWO_ROWS, *method, "--max-memory", "1M")[0] == 0
        assert run(*TWO_ROWS, *method, "--out", tmp_path / "held")[0] == 0
    assert csv_files(tmp_path / "out") == csv_files(tmp_path / "held")


def test_elmo_rows_wait_for_weights_and_then_fill(run, table, tmp_path, monkeypatch):
    status, _, err = run("--encoder", "elmo")
    assert status == 2 and "--elmo" in err and not list((tmp_path / "out").glob("[!.]*"))
    everything = ("--encoder", "elmo", "elmo-ci", "span-length")
    status, _, err = run(*everything)
    assert status == 0 and "8 rows not run" in err and "--elmo" in err
    waiting = table().query("encoder.str.startswith('elmo')")
    assert (
        len(waiting) == 8
        and waiting.status.str.startswith("not run: ").all()
        and waiting.test_accuracy.isna().all()
    )

    folder, name = write_random_elmo(tmp_path / "elmo"), waiting.model.iloc[0]
    files = {f"/{name}/elmo_{name}_{path.name}": path.read_bytes() for path in folder.iterdir()}
    with serve(files) as server, monkeypatch.context() as patch:
        patch.setenv("PHRASE_PROBE_ELMO_URL", server.url)
        assert run(*everything)[0] == 0
    assert len(table()) == 10 and set(table().status) == {"ok"}
    assert run(*everything)[0] == 0 and set(table().status) == {"ok"}  # The weights are unavailable again.


def test_the_headline_is_written_before_any_other_row_is_computed(
    command, flags, diora_pair, table, tmp_path, monkeypatch
):
    def stop_after(out):
        write_all(out)
        raise KeyboardInterrupt

    monkeypatch.setattr("probing.sweep.runner.write_all", stop_after)
    monkeypatch.setattr("probing.methods.solvers.optimisers.schedule", lambda n, *_: schedule(n, 2, 10, 0))
    encoders = "--encoder", "bert", "diora", "diora-cb"
    grid = "--subwords", "mean", "--pool", "max", "avg", "--layer", "1"
    assert command("compare", *flags, *encoders, *grid, "--diora", diora_pair[3], *diora_pair[2:])[0] == 130
    headline = table("headline").query("kind != 'bound'").set_index("encoder")
    answer = headline[headline.in_answer == "yes"]
    assert set(answer.index) == {"bert", "diora"} and set(headline.index) == {"bert", "diora", "diora-cb"}
    assert answer[["probe_score", "cluster_score"]].notna().all(axis=None)
    assert set(answer.cluster_comparison) == {"cluster/full/gold/test"}
    assert headline.status["diora-cb"].startswith("not run")
    done = [r.row.encoder for r in Store(tmp_path / "out").records() if r.ok and r.row.encoder not in BOUNDS]
    # A probe and a clustering of dev for each variant, and a clustering of test for the chosen one.
    assert Counter(done) == {"bert": 5, "diora": 3}


@pytest.mark.heavy
def test_the_whole_comparison(command, flags, diora_pair, table, tmp_path, monkeypatch):
    monkeypatch.setattr("probing.methods.pooling.FEWEST_STEPS", 20)
    for module in ("solvers.optimisers", "probe"):
        monkeypatch.setattr(f"probing.methods.{module}.schedule", lambda n, *_: schedule(n, 2, 10, 0))
    line = ("compare", *flags, *diora_pair, "--subwords", "mean", "--layer", "1", "2")
    status, out, err = command(*line)
    assert status == 0 and "different weights" not in out, err
    probes, clusters, summary = (
        table(name).query("~encoder.str.startswith('elmo')") for name in ("probe", "cluster", "summary")
    )
    assert set(probes.status) == set(clusters.status) == {"ok"}
    mini = table("probe").query("model == 'mini'")
    assert set(mini.status) == {"ok"} and set(mini.encoder) == {"elmo", "elmo-ci", "elmo-random"}
    families = {
        "bert",
        "diora",
        "diora-cb",
        "diora-cb-scores",
        "bert-random",
        "bert-ci",
        "diora-random",
        "span-length",
    } | {"first-word", "random"}
    for _, rows in summary.groupby("comparison"):
        assert set(rows.encoder) >= families or rows.comparison.str.contains("cluster.*(?:pca|unit)").all()
    bert = clusters.query("encoder == 'bert' and scaling == 'none'")
    dev = bert.query("split == 'dev'")
    best = [own.nlargest(1, "f1_mean").iloc[0] for own in (dev, dev[dev.pool.isin(POOLS)])]
    assert len(dev) == 22 and {
        (row.pool, row.layer) for row in bert.query("split != 'dev'").itertuples()
    } == {(row.pool, row.layer) for row in best}
    assert {"attention"} < set(probes.pool) and {"mix"} < set(probes.layer) and set(probes.seeds) == {1}
    assert set(clusters.query("projection != 'none'").dim) == {10}

    parser = {
        (r.row.encoder, r.provenance["parser"])
        for r in Store(tmp_path / "out").records()
        if r.ok and r.row.trees == "induced"
    }
    trees = dict(parser)
    assert (
        len(trees) == len(parser)
        and trees["bert"] == trees["upper-bound"] == trees["diora"] != trees["diora-cb"]
    )
    assert "0 rows computed" in command(*line)[2]


@pytest.mark.parametrize(
    ("checkpoints", "untrained"),
    [
        (["appendix", "small", "distilled", "mine"], ["", "mine"]),
        (["small", "appendix", "distilled"], ["small"]),
        (["small", "appendix"], ["small", ""]),
    ],
)
def test_which_checkpoints_get_an_untrained_control(checkpoints, untrained):
    registry = Registry(Runtime(), models={"diora": checkpoints})
    controls = controls_of(registry, registry.select(["diora"]))
    assert [variant.model for variant in controls if variant.encoder == "diora-random"] == untrained


def test_an_encoder_from_python_and_from_the_command_line(run, table):
    assert run("--encoder", "tests.tiny_models:Edges")[0] == 0
    frame = evaluate(Edges(), TREEBANK)
    assert isinstance(frame, pd.DataFrame) and frame.encoder.tolist() == ["Edges", "majority"]
    assert sorted(frame.test_accuracy.round(2)) == sorted(table().test_accuracy)
    with pytest.raises(ValueError, match=r"Narrow.encode returned shape"):
        evaluate(Narrow(), TREEBANK)


def test_an_encoder_from_an_entry_point(run, table, tmp_path, monkeypatch):
    package = tmp_path / "site" / "edges-1.dist-info"
    package.mkdir(parents=True)
    (package / "METADATA").write_text("Name: edges\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[phrase_probe.encoders]\nedges = tests.tiny_models:Edges\n")
    monkeypatch.syspath_prepend(package.parent)
    assert run("--encoder", "edges")[0] == 0
    assert table().query("encoder == 'edges'").status.item() == "ok"


@pytest.mark.parametrize("memory", ["7G", "1M"])
def test_tasks_probes_and_seeds_share_one_pooling(memory, run, table, tmp_path, monkeypatch):
    pooled, encode = [], VectorSource.encode
    monkeypatch.setattr(VectorSource, "encode", lambda *args: pooled.append(args[2].key) or encode(*args))
    line = (
        "--encoder",
        "bert",
        "--subwords",
        "mean",
        "--pool",
        "max",
        "--layer",
        "3",
        "--max-memory",
        memory,
    )
    assert run(*line, "--task", "label", "control", "--seeds", "2")[0] == 0
    assert sorted(Counter(pooled).values()) == ([1, 1, 1] if memory == "7G" else [1, 1, 4])

    def second_seed(out):
        return next(
            r.scores
            for r in Store(out).records()
            if r.row.task == "label" and r.row.encoder == "bert" and (r.row.replicate or r.provenance["seed"])
        )

    assert run(*line, "--seed", "1", "--out", tmp_path / "alone")[0] == 0
    assert second_seed(tmp_path / "out") == second_seed(tmp_path / "alone")


def test_a_dry_run_counts_the_rows_and_writes_nothing(run, tmp_path):
    line = (*TWO_ROWS, "--encoder", "elmo-ci", "--method", "cluster", "--trees", "gold")
    status, out, _ = run(*line, "--dry-run")
    assert status == 0 and "of memory" in out
    assert not (tmp_path / "out").exists() and not list(tmp_path.rglob("*.safetensors"))
    computed = run(*line)[2].split()[0]
    assert out.startswith(f"Rows: {computed} to compute, 0 already stored, 1 unavailable")
    assert run(*line, "--dry-run")[1].startswith(f"Rows: 0 to compute, {computed} already stored")


def test_off_a_terminal_progress_is_logged(run, monkeypatch):
    monkeypatch.setattr("baselines.runtime.progress.SECONDS_BETWEEN_LINES", 0)
    monkeypatch.setattr("baselines.runtime.progress.SECONDS_BETWEEN_REDRAWS", 0.01)
    shares = list(map(int, re.findall(r"(?m)^\[\d\d:\d\d\] whole run (\d+)%", run(*TWO_ROWS)[2])))
    assert len(set(shares)) > 2 and shares[0] < shares[-1]


def test_unit_scaling_clusters_standardised_vectors_of_length_one(treebank, tmp_path):
    train = SpanSet.over(treebank.train, [list(own) for own in label(treebank, "train", 0)])
    raw = Edges().encode(train.sentences, train.spans).numpy()
    scaled = Scaled(
        Plugin("edges", Edges(), train.sentences), train, VectorSource(Runtime(cache_dir=tmp_path))
    )
    expected = make_pipeline(StandardScaler(), Normalizer()).fit_transform(raw)
    assert abs(scaled.encode(train.sentences, train.spans).numpy() - expected).max() < 1e-5
