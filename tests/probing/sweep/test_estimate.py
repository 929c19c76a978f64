import json
import re
import shutil
from dataclasses import replace

import pytest
from transformers import AutoModel

from baselines.runtime.settings import Runtime
from probing.sweep.config import RunConfig
from probing.sweep.estimate import estimate
from probing.sweep.plans import plan
from probing.sweep.runner import run as run_plans


@pytest.fixture
def config(treebank, tiny_bert, tmp_path):
    """One row of the tiny BERT, and its bound."""

    def made(layer="3", model=tiny_bert):
        axes = {"subwords": ["mean"], "pool": ["avg"], "layer": [layer]}
        settings = {"runtime": Runtime("cpu", cache_dir=tmp_path / "cache"), "out": tmp_path / "out"}
        return RunConfig(
            encoders=["bert"], axes=axes, models={"model": [str(model)]}, data=treebank, **settings
        )

    return made


def test_the_estimate_changes_no_file_and_names_the_rows_that_are_then_computed(config, tmp_path):
    plans = plan(config())
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    expected = estimate(plans)
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before
    assert run_plans(plans, expected).computed == expected.to_compute and len(expected.to_compute) == 2
    again = estimate(plan(config()))
    assert (again.to_compute, again.stored, again.operations) == (set(), expected.to_compute, 0)


def test_the_estimate_counts_only_the_layers_that_run(config):
    one, two, six = (estimate(plan(config(layer))).operations for layer in "126")
    assert two > one and six - one == pytest.approx(5 * (two - one))


def test_the_estimate_does_not_grow_with_the_vocabulary(config, tiny_bert, tmp_path):
    model = AutoModel.from_pretrained(tiny_bert)
    model.resize_token_embeddings(50_000, mean_resizing=False)
    model.save_pretrained(shutil.copytree(tiny_bert, tmp_path / "large"))
    small, large = (estimate(plan(config(model=path))).operations for path in (tiny_bert, tmp_path / "large"))
    assert large == pytest.approx(small)


def test_the_encoders_of_one_checkpoint_are_charged_for_one_chart(config, diora_pair):
    def charts(*encoders):
        coded = replace(config(), encoders=encoders, axes={}, models={"diora_cb": [str(diora_pair[3])]})
        return sum(cost["charts"] for cost in estimate(plan(coded)).steps.values())

    assert charts("diora-cb", "diora-cb-scores") == charts("diora-cb") > 0


def test_the_memory_estimate_counts_the_models_weights(run, tiny_bert, tmp_path):
    large = shutil.copytree(tiny_bert, tmp_path / "large")
    config = json.loads((large / "config.json").read_text())
    sizes = {"hidden_size": 4096, "intermediate_size": 16384, "num_hidden_layers": 35}
    (large / "config.json").write_text(json.dumps(config | sizes))
    weights = 35 * 12 * 4096**2

    def gigabytes(*flags):
        status, out, err = run("--pool", "avg", "--layer", "1", "--dry-run", "--max-memory", "4G", *flags)
        assert status == 0 and ("largest model needs" in err) == bool(flags)
        return float(re.search(r"([0-9.]+) GB of memory", out)[1])

    assert gigabytes() == 2.5
    assert 0 < gigabytes("--model", large) - 4 * weights / 1e9 < 2.5


def test_the_disk_estimate_counts_the_layers_that_a_later_step_adds(config):
    def disk(*layers):
        [first] = plan(config(layers[0]))

        def follow(fill):
            for layer in layers:
                fill([replace(row, layer=layer) for row in first.rows if row.layer], layer)

        return estimate([replace(first, follow=follow)]).disk

    assert disk("1", "2") == 2 * disk("1") > 0
