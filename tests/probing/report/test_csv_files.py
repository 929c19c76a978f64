import io
import math

import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from baselines.errors import UserError
from probing.corpora.csv_output import csv_text
from probing.report.csv_files import method_frame, read_csv, to_csv
from tests.probing.report.synthetic import AWKWARD, NO_WEIGHTS, cluster_row, clustering, probe, probe_row

MISSING = [
    "NA",
    "N/A",
    "n/a",
    "nan",
    "NaN",
    "-nan",
    "null",
    "NULL",
    "None",
    "<NA>",
    "#N/A",
    "#NA",
    "1.#IND",
    "1.#QNAN",
]
TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), min_size=1, max_size=6)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(TEXT | st.text("=+-@' \t\r\n\",1", min_size=1, max_size=4), min_size=1, max_size=8))
@example(AWKWARD + MISSING + ["none", "007", " =1", "@SUM(1)"])
def test_any_text_is_kept_and_never_a_formula(labels):
    content = to_csv(pd.DataFrame({"label": labels, "f1": 1.0})).encode()
    assert read_csv(io.BytesIO(content))["label"].tolist() == labels
    plain = pd.read_csv(io.BytesIO(content), dtype={"label": str})["label"]
    assert plain.notna().all()
    for cell in plain[plain.str.lstrip().str.startswith(tuple("=+-@"))]:
        assert math.isfinite(float(cell.replace(",", ".")))


def test_a_plain_number_needs_no_guard():
    cells = ["-1", "+1", "-0.5", "-1e-3", "-1+1", "-", "-e1"]
    assert csv_text(["n"], zip(cells)).split() == ["n", "-1", "+1", "-0.5", "-1e-3", "'-1+1", "'-", "'-e1"]


def test_plain_pandas_reads_every_axis_as_it_is(written):
    probes = pd.read_csv(written / "probe.csv")
    main = probes.query("task == 'label' and probe == 'linear' and projection == 'none'")
    bert = main[main.encoder == "bert"]
    assert len(bert) == 24
    assert set(bert.layer) == {"1", "2", "3", "1..1", "2..2", "3..3"}
    assert bert.test_accuracy.between(bert.ci_low, bert.ci_high).all()
    assert bert.versus_best.value_counts()["best"] == 1
    assert set(bert.versus_best) >= {"best", "tied", "below"}
    assert bert.loc[bert.dev_accuracy.idxmax(), ["versus_best", "seeds"]].tolist() == ["best", 5]
    elmo = main[main.encoder == "elmo"]
    assert elmo.status.tolist() == [NO_WEIGHTS] * 4
    assert elmo.test_accuracy.isna().all()
    assert {"upper-bound", "majority"} <= set(pd.read_csv(written / "cluster.csv").encoder)


def test_the_summary_opens_with_the_linear_label_probe(written):
    summary = read_csv(written / "summary.csv")
    first = summary.iloc[0]
    assert (first.comparison, first.encoder, first.variants_tried) == ("probe/label/linear", "bert", 24)
    assert first["median"] < first.ci_low < first.score < first.ci_high
    assert not summary.duplicated(["dataset", "comparison", "encoder", "model"]).any()
    elmo = summary[summary.encoder == "elmo"]
    assert set(elmo.comparison) == set(summary.comparison)
    assert set(elmo.status) == {NO_WEIGHTS}
    assert summary[summary.probe == "mdl"].ci_low.isna().all()


def test_labels_survive_the_files(written):
    assert set(read_csv(written / "per_label.csv").label) == set(AWKWARD)


def test_frames_have_their_columns_even_when_empty():
    records = [probe(probe_row(layer="7"), 80), clustering(cluster_row(), 40)]
    for method in ("probe", "cluster"):
        assert len(method_frame(method, records)) == 1
        assert method_frame(method, []).dtypes.to_dict() == method_frame(method, records).dtypes.to_dict()
    assert method_frame("probe", records).loc[0, "test_accuracy"] == records[0].scores["test_accuracy"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"label,format\nNP,2\n", "format 2"),
        (b"label;format\nNP;1\n", "`format`"),
        (b"label,f1,format\nNP,1.0,1\nVP,2", "`format`"),
        (b"", "UTF-8"),
        ("label,format\nNP,1\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_other_files_are_refused(tmp_path, content, message):
    (tmp_path / "x.csv").write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_csv(tmp_path / "x.csv")


def test_the_phrases_of_an_export_come_back_exactly():
    phrases = ["'s cat", "-- and so", "007", "NA"]
    content = csv_text(["text", "format"], ([phrase, 1] for phrase in phrases)).encode()
    assert read_csv(io.BytesIO(content))["text"].tolist() == phrases


def test_scores_has_one_row_for_a_variant_on_dev_and_test(written):
    scores, clusterings = (read_csv(written / f"{name}.csv") for name in ("scores", "cluster"))
    where = "encoder == 'diora' and trees == 'gold' and setting == 'full' and projection == 'none'"
    (row,) = scores.query(where).itertuples()
    f1 = clusterings.query(where).set_index("split").f1_mean
    assert (row.task, row.metric, row.dev_score, row.test_score) == (
        "categories",
        "labelled_f1",
        f1.dev,
        f1.test,
    )
    assert scores.query("split == 'dev'")[["test_score", "ci_low"]].isna().all(axis=None)
    assert len(scores.query("method == 'probe'")) == len(read_csv(written / "probe.csv"))
