from dataclasses import replace

from probing.report.analyses import controls, label_scores, length_scores
from probing.report.table import Table
from tests.probing.report.synthetic import clustered, probe, probe_row
from tests.probing.report.views import built, cells, lines, named


def test_the_untrained_control_is_of_the_same_checkpoint():
    families = [("diora", "small"), ("diora", "mine"), ("diora-random", "small")]
    records = [probe(probe_row(*family), level) for family, level in zip(families, (90, 90, 50), strict=True)]
    table = built(controls, records, Table)[0]
    assert [row[:2] for row in table.rows] == [["DIORA (small)", "DIORA (small), untrained"]]


def test_controls_are_compared_in_both_grids(both):
    records = [*both, *clustered("random", "", 20)]
    scores = {r.row.pool or r.row.encoder: r.score for r in records if r.row.setup == records[-1].row.setup}
    gaps = [lines(table)["BERT-base"][1] for table in built(controls, records, Table)]
    assert gaps == [f"+{scores[pool] - scores['random']:.1f}" for pool in ("max", "first")]


def test_poolings_have_their_own_medians_and_tests():
    levels = {("mean", "max"): 90, ("pieces", "max"): 90.1, ("mean", "avg"): 60, ("pieces", "avg"): 61}
    records = [
        probe(probe_row(subwords=mode, pool=pool, layer=str(layer)), level + layer / 100)
        for (mode, pool), level in levels.items()
        for layer in (1, 2)
    ]
    tables = named(records)
    rows = lines(tables["probe-poolings_bert"])
    assert rows["word pooling"][3].endswith("†") and not rows["avg"][3].endswith("†")
    middle = sorted(record.score for record in records if record.row.pool == "max")[1:3]
    assert rows["max"][:2] == ["4", f"{sum(middle) / 2:.1f}"]
    summary = cells(tables["probe-summary"], "BERT-base")
    assert (summary["Median of this pooling"], summary["Macro-F1"]) == (rows["max"][1], "63.1")


def test_each_pair_has_the_rows_score_minus_the_columns():
    records = [probe(probe_row(name, ""), level) for name, level in {"a": 90, "b": 60, "c": 60.1}.items()]
    a, b, c = (record.score for record in records)
    rows = lines(named(records)["pairs"])
    assert rows["1. a"] == ["", f"+{a - b:.1f}", f"+{a - c:.1f}"]
    assert rows["2. b"][0] == f"−{a - b:.1f}" and rows["2. b"][2].endswith("†")


def test_curves_hold_the_scores_by_layer_length_and_training_size(wsj):
    figures, by_row = named(wsj), {record.row: record for record in wsj}

    def curve(figure, name, panel):
        points = figures[figure].plot.points
        return [(p["x"], p["y"]) for p in points if p["name"] == name and panel in p["panel"]]

    rows = {n: probe_row(dataset="wsj-sample", subwords="pieces", pool="heuristic", layer=n) for n in "123"}
    assert curve("probe-layers_bert", "heuristic", "subword") == [
        (int(n), by_row[row].score) for n, row in rows.items()
    ]
    diora = by_row[probe_row("diora", "small", "wsj-sample")]
    assert curve("probe-layers_bert", "DIORA (small)", "subword") == [(None, diora.score)]
    assert [y for _, y in curve("span-length", "DIORA (small)", "")] == [
        b.accuracy for b in length_scores(diora)
    ]
    steps = by_row[replace(diora.row, probe="mdl")].details["curve"]
    assert curve("learning-curves", "DIORA (small)", "Learning") == [(n, score) for n, _, score in steps]
    assert curve("learning-curves", "DIORA (small)", "Cost") == [(n, bits) for n, bits, _ in steps]


def test_labels_and_confusions_have_every_encoder():
    views = named([probe(probe_row(name, ""), 80) for name in "abcdef"])
    assert [group for group, _ in views["labels"].groups[1:]] == list("abcdef")
    assert {point["panel"] for point in views["confusions"].plot.points} == set("abcdef")


def test_heat_maps_hold_each_variants_score_in_its_cell(wsj):
    points = named(wsj)["probe-heat-map_bert"].plot.points
    scores = {record.row: record.score for record in wsj}
    for point in points:
        mode = "pieces" if "subword" in point["panel"] else "mean"
        layer = point["x"].replace("–", "..")
        assert (
            point["value"]
            == scores[probe_row(dataset="wsj-sample", subwords=mode, pool=point["y"], layer=layer)]
        )
    assert len(points) == 24
    assert [(point["y"], point["x"]) for point in points if point["boxed"]] == [("heuristic", "3–3")]


def test_layers_sort_as_numbers():
    records = [probe(probe_row(layer=layer), 80) for layer in ("1..4", "10", "9", "2")]
    assert [point["x"] for point in named(records)["probe-heat-map_bert"].plot.points] == [
        "2",
        "9",
        "10",
        "1–4",
    ]


def test_confusions_are_shares_of_the_gold_label():
    details = {"labels": ["B", "A", "C"], "confusion": [[1, 1, 6], [1, 2, 2], [0, 1, 2]]}
    points = named([replace(probe(probe_row(), 80), details=details)])["confusions"].plot.points
    assert [point["y"] + point["x"] for point in points] == ["AA", "AB", "A(other)", "BA", "BB", "B(other)"]
    assert [point["value"] for point in points] == [75, 0, 25, 100, 0, 0]


def test_scores_by_label_and_length_by_hand():
    details = {
        "labels": ["A", "B", "C", "unused"],
        "confusion": [[0, 0, 6], [0, 2, 2], [1, 0, 2]],
        "by_length": [[1, 0, 10], [2, 30, 30], [3, 30, 40], [11, 10, 10], [15, 10, 30], [249, 5, 10]],
    }
    record = replace(probe(probe_row(), 80), details=details)
    assert list(label_scores(record)) == [
        ("A", 8, 8, 6, 75, 75, 75),
        ("B", 2, 0, 0, None, 0, 0),
        ("C", 0, 2, 0, 0, None, 0),
    ]
    assert length_scores(record) == [(1, 2, 40, 30, 75), (3, 3, 40, 30, 75), (11, None, 50, 25, 50)]
    assert length_scores(replace(record, details={"by_length": [[2, 1, 1], [4, 0, 1]]})) == [(2, 4, 2, 1, 50)]
