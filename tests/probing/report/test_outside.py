"""A task and a metric that the report has never heard of."""

import numpy as np
import pytest

from probing.records.schema import OK, Record
from probing.records.store import Store
from probing.report import write_all
from probing.report.csv_files import read_csv
from probing.tasks import TASKS, Metric, Task
from tests.probing.report.synthetic import probe, probe_row, store
from tests.probing.report.views import in_order, winners

ERROR = Metric("error", "error rate", lambda sums: 100 * sums[..., 0] / sums[..., 1], higher_is_better=False)


def scored(encoder, layer, rate):
    wrong = np.random.default_rng(rate).binomial(10, rate / 100, 80).tolist()
    scores = {"dev_error": float(rate), "test_error": sum(wrong) / 8}
    main = {"dev": scores["dev_error"], "score": scores["test_error"], "counts": [wrong, [10] * 80]}
    row = probe_row(encoder, "", task="order", layer=layer)
    return Record(
        row, "", OK, 8, scores, {}, {"data_hash": "0123abcd"}, metric="error", higher_is_better=False, **main
    )


@pytest.fixture
def out(tmp_path, drawn):
    records = [scored("mine", "1", 40), scored("mine", "2", 10), scored("other", "", 25)]
    return store(tmp_path, [probe(probe_row(), 80), *records])


def test_a_metric_where_lower_is_better_reaches_every_view(out, monkeypatch):
    monkeypatch.setitem(TASKS, "order", Task("word order", None, ERROR))
    write_all(out)
    summary = read_csv(out / "summary.csv").query("task == 'order'")
    assert summary[["layer", "metric", "versus_best"]].values.tolist() == [
        ["2", "test_error", "best"],
        ["", "test_error", "below"],
    ]
    assert summary.score.between(summary.ci_low, summary.ci_high).all()
    assert read_csv(out / "probe.csv").dev_error.dropna().tolist() == [40, 10, 25]
    assert read_csv(out / "scores.csv").query("metric == 'error'").dev_score.tolist() == [40, 10, 25]
    for name in ("summary.md", "report.html"):
        verdict = next(line for line in (out / name).read_text("utf-8").splitlines() if "word order" in line)
        assert in_order(verdict, "mine", "other")
    assert winners(Store(out).records()) == ["BERT-base", "mine"]
    assert (out / "tables/toy_probe-order-summary.tex").exists()


def test_without_its_definition_a_task_keeps_its_scores_and_direction(out):
    write_all(out)
    best = read_csv(out / "summary.csv").query("task == 'order'").iloc[0]
    assert (best.layer, best.versus_best, best.dev_score) == ("2", "best", 10) and np.isnan(best.ci_low)
