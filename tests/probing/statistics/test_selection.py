from dataclasses import replace

import pytest

from probing.records.schema import NOT_RUN, Record
from probing.statistics.comparisons import Results
from probing.statistics.selection import best_of_families
from tests.probing.report.synthetic import BERT, NO_WEIGHTS, cluster_row, clustering, probe, probe_row

FAMILY = ("bert", BERT)


def entry(records, row):
    return Results(records).comparisons[row.setup].entry((row.encoder, row.model))


def test_the_choice_is_made_on_dev_in_the_main_sweep_alone():
    winner = probe(probe_row(layer="1"), 70, dev=90)
    decoys = [
        probe(probe_row(layer="2"), 99, dev=89),
        probe(probe_row(layer="2", replicate=1), 99),
        probe(probe_row(layer="2", probe="mlp"), 99),
        probe(probe_row(layer="2", task="detect"), 99),
        probe(probe_row(layer="2", projection="pca-8"), 99),
        probe(probe_row(layer="2", dataset="other"), 99),
        probe(probe_row("majority", ""), 40),
        Record(probe_row("elmo", "original"), "", NO_WEIGHTS),
    ]
    assert entry([*decoys, winner], winner.row).record == winner
    assert best_of_families([decoys[0], *decoys[-2:], winner]) == {FAMILY: winner}


def test_ties_go_to_the_narrower_vector_whatever_the_order():
    records = [probe(probe_row(layer=layer), 80, dim=dim) for layer, dim in [("1", 9), ("2", 4), ("3", 4)]]
    assert best_of_families(records) == best_of_families(records[::-1]) == {FAMILY: records[1]}


def test_clusterings_are_chosen_for_their_own_k_and_model():
    usual, other_k = (
        clustering(cluster_row(layer="1"), 30),
        clustering(cluster_row(layer="2", clusters=9), 60),
    )
    other_model = clustering(cluster_row(model="gpt2", layer="3"), 20)
    records = [usual, other_k, other_model, clustering(cluster_row(layer="2", split="test"), 90)]
    for record in (usual, other_model, other_k):
        assert entry(records, record.row).record == record


def test_induced_trees_follow_a_choice_made_with_left_binarization():
    dev = [clustering(cluster_row(layer=n, binarize="left"), f1) for n, f1 in [("1", 60), ("2", 30)]]
    test = clustering(cluster_row(layer="1", split="test", trees="induced", binarize=""), 20)
    assert entry([*dev, test], test.row).variants_tried == 2


def test_a_whole_grid_on_test_is_still_chosen_on_dev():
    dev = [clustering(cluster_row(layer="1"), 60), clustering(cluster_row(layer="2"), 30)]
    test = [clustering(cluster_row(layer=n, split="test"), f1) for n, f1 in [("1", 30), ("2", 60)]]
    assert entry(dev + test, test[0].row).record == test[0]
    unchosen, unscored = entry(test, test[0].row), entry(dev + test[1:], test[0].row)
    assert (unchosen.ok, unchosen.row.layer, unchosen.variants_tried) == (False, "", 2)
    assert (unscored.ok, unscored.row.layer) == (False, "1") and unscored.reason != unchosen.reason


def test_a_carried_choice_keeps_its_number_of_tries():
    sweep = [probe(probe_row(layer=str(n)), 80 + n) for n in range(1, 6)]
    waiting = Record(probe_row(layer="6"), "", NOT_RUN + "not finished")
    mlp = [probe(probe_row(layer="5", probe="mlp"), 91), probe(probe_row(layer="1", probe="mlp"), 88)]
    found = entry([*sweep, waiting, *mlp], mlp[0].row)
    assert (found.record, found.variants_tried, found.choice.unfinished, found.choice.on_dev.dev) == (
        mlp[0],
        5,
        1,
        91,
    )
    assert found.median is None
    main = entry(sweep, sweep[0].row)
    assert main.dev_median == 83
    assert main.median == sorted(record.scores["test_accuracy"] for record in sweep)[2]


def test_the_control_task_follows_the_choice_on_real_labels():
    labels = [probe(probe_row(layer="1"), 90), probe(probe_row(layer="2"), 80)]
    control = [probe(probe_row(layer=n, task="control"), level) for n, level in [("1", 30), ("2", 60)]]
    assert entry(labels + control, control[0].row).record == control[0]
    expected = labels[0].scores["test_accuracy"] - control[0].scores["test_accuracy"]
    assert entry(labels + control, labels[0].row).selectivity == pytest.approx(expected)


def test_records_of_a_replaced_checkpoint_are_not_mixed_in():
    new = probe(probe_row(), 90)
    others = [probe(probe_row(replicate=1), 50), probe(probe_row(task="control"), 50)]
    results = Results([new, *(replace(record, provenance={"fingerprint": "old"}) for record in others)])
    assert results.rows[0].seeds == [new.scores["test_accuracy"]]
    assert results.rows[0].selectivity is None


def test_the_best_is_the_best_on_dev_even_if_it_loses_on_test():
    records = [probe(probe_row(), 70, dev=95), probe(probe_row("diora", "small"), 90, dev=94)]
    (comparison,) = Results(records).comparisons.values()
    assert comparison.best.record == records[0]
    assert comparison.variant_gaps[records[1].row].verdict == "above"
