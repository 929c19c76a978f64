"""The report gives both answers, and claims no more than the tests show."""

from dataclasses import replace

import pytest

from diora_model.shipped import CHECKPOINTS
from probing.records.schema import NOT_RUN, Record
from probing.report import format_records
from probing.report.answer import answer
from probing.report.csv_files import all_frames
from probing.report.findings import all_variants, headline_tables, missing
from probing.report.outline import missing_text
from probing.report.provenance import provenance
from probing.report.table import Section, Table
from probing.report.wording import p_value
from probing.statistics.comparisons import Results
from tests.probing.report.synthetic import (
    NO_WEIGHTS,
    bert,
    cluster_row,
    clustered,
    clustering,
    probe,
    probe_row,
)
from tests.probing.report.views import built, cells, in_order, lines, named, winners


def test_the_tables_name_what_their_scores_rest_on(wsj):
    table, paragraphs = named(wsj)["probe-summary"], built(headline_tables, wsj)
    assert cells(table, "BERT-base")["Variants"] == "24" and "60 sentences" in table.notes[0]
    assert all(fact in paragraphs[-1] for fact in ("toy embeddings", "toy text", "gold dev trees"))


def test_the_median_is_that_of_the_chosen_pooling():
    levels = {("max", "1"): 90, ("max", "2"): 80, ("max", "3"): 70, ("avg", "1"): 30, ("avg", "2"): 20}
    records = [probe(probe_row(pool=pool, layer=layer), level) for (pool, layer), level in levels.items()]
    row = cells(named(records)["probe-summary"], "BERT-base")
    assert (row["Variants"], row["Median of this pooling"]) == ("5", f"{records[1].score:.1f}")


def test_rows_of_different_weights_are_flagged():
    record, repeat = (probe(probe_row("diora", "small", replicate=seed), 50) for seed in (0, 1))
    usual = built(answer, [record, repeat])
    (warning,) = set(built(answer, [record, replace(repeat, provenance={})])) - set(usual)
    assert "DIORA (small)" in warning and "weights" in warning


def test_trees_borrowed_from_a_replaced_checkpoint_are_flagged():
    diora = clustering(cluster_row("diora", "small"), 60)
    borrower = clustering(cluster_row(split="test", trees="induced", binarize=""), 40)
    usual, stale = (
        built(answer, [diora, replace(borrower, provenance={"parser": parser})])
        for parser in (diora.provenance["fingerprint"], "old")
    )
    (warning,) = set(stale) - set(usual)
    assert "checkpoint" in warning


def test_only_a_checkpoint_that_says_how_it_was_trained_is_described():
    record = probe(probe_row("diora_fork:Encoder", ""), 80)
    assert built(headline_tables, [record]) == []
    assert (
        "icon" in built(headline_tables, [replace(record, provenance={"about": {"trained_on": "icon"}})])[0]
    )


def test_the_summary_has_the_papers_answer_first_and_then_that_of_all_variants(both):
    frames = all_frames(Results(both))
    summary = frames["summary.csv"].query("split == 'test'")
    assert summary[["grid", "scaling", "pool", "variants_tried", "versus_best"]].values.tolist() == [
        ["paper", "none", "max", 2, "below"],
        ["paper", "none", "", 1, "best"],
        ["all", "none", "first", 3, "best"],
        ["all", "none", "", 1, "below"],
        ["all", "unit", "first", 3, "best"],
    ]
    assert summary.comparison.iloc[-1] == "cluster/full/gold/test/unit"
    assert frames["pairs.csv"][["grid", "verdict"]].values.tolist() == [["paper", "below"], ["all", "above"]]


def test_unit_length_is_reported_for_both_answers(both):
    tables = named([*both, *bert("max", 45, scaling="unit")])
    assert lines(tables["cluster-unit-summary"])["BERT-base"][-1] == "word pooling, max, layer 6"
    assert lines(tables["cluster-unit-all-summary"])["BERT-base"][-1] == "word pooling, first, layer 6"
    assert "scaling" in tables["cluster-unit-all-summary"].notes[0]
    assert {"BERT-base, unit length", "BERT-base, all variants, unit length"} < set(lines(tables["table-1"]))


def test_each_grid_of_the_summary_has_every_family():
    records = [*bert("max", 40), *bert("first", 50), *clustered("diora", "small", 70)]
    summary = all_frames(Results(records))["summary.csv"].query("split == 'test'")
    assert summary[["grid", "encoder", "pool", "versus_best"]].values.tolist() == [
        ["paper", "bert", "max", "below"],
        ["paper", "diora", "", "best"],
        ["all", "bert", "first", "below"],
        ["all", "diora", "", "best"],
    ]


def test_extra_variants_that_lose_on_dev_change_nothing_but_the_count():
    records = [*bert("max", 40), *bert("first", 30, splits=["dev"])]
    summary = all_frames(Results(records))["summary.csv"].query("split == 'test'")
    assert summary[["grid", "pool", "variants_tried"]].values.tolist() == [
        ["paper", "max", 1],
        ["all", "max", 2],
    ]
    assert "cluster-all-summary" not in named(records)


def test_an_extra_variant_that_wins_on_dev_and_has_no_test_score_is_missing():
    records = [*bert("max", 40), *bert("first", 60, splits=["dev"]), *clustered("diora", "small", 50)]
    assert lines(named(records)["cluster-all-summary"])["BERT-base"][0] == "not run"
    assert in_order(built(answer, records)[0], "DIORA (small)", f"{records[1].score:.1f}", "BERT-base")
    (line,) = built(missing, records)
    assert "first, layer 6" in line
    assert lines(named(records)["table-1"])["BERT-base, all variants"][0] == "not run"


def test_a_grid_that_did_not_run_has_no_rows():
    for pool, grid in [("max", "paper"), ("first", "all")]:
        assert set(all_frames(Results(bert(pool, 40)))["summary.csv"].grid) == {grid}


@pytest.mark.parametrize(
    ("with_codebook", "expected"),
    [
        ((), "not measured"),
        ((50, 66, 58), "within spread"),
        ((70, 71, 72), "within spread"),
        ((50, 51, 52), "holds"),
    ],
)
def test_a_gap_between_checkpoints_must_hold_over_training_seeds(monkeypatch, with_codebook, expected):
    seeds = {"diora": (60, 61, 62), "diora-cb": with_codebook}
    monkeypatch.setitem(CHECKPOINTS, "small", replace(CHECKPOINTS["small"], seed_f1=seeds))
    records = [*clustered("diora", "small", 60), *clustered("diora-cb", "small", 50)]
    assert all_frames(Results(records))["pairs.csv"].training_seeds.tolist() == [expected]
    assert winners(records) == ["DIORA (small)" if expected == "holds" else None]
    table = named(records)["cluster-summary"]
    assert cells(table, "DIORA (small)")["Training seeds"] == "60.0–62.0"
    assert cells(table, "DIORA_CB (small)")["Gap"].endswith("‡") == (expected != "holds")


def test_a_significant_p_is_never_printed_as_the_level():
    assert [p_value(p) for p in (0.0494, 0.0497, 0.05)] == ["p = 0.049", "p < 0.05", "p = 0.050"]


def test_provenance_lists_each_value_once(wsj):
    other = replace(wsj[0], provenance=wsj[0].provenance | {"seed": 7})
    (table,) = built(provenance, [other, *wsj[1:]], Table)
    assert sorted(value for what, value in table.rows if what == "Seed") == ["0", "7"]
    assert lines(table)["Data hash"] == ["0123abcd"] and "toy text" in lines(table)["DIORA (small)"][0]


def test_a_run_prints_its_rows_in_order_with_reasons():
    records = [probe(probe_row(pool="max", layer=layer), 80) for layer in ("1..4", "10", "9")]
    text = format_records([*records, Record(probe_row("elmo", "original"), "", NO_WEIGHTS)]).splitlines()
    assert text[0].startswith("toy")
    assert [line.split()[3] for line in text[3:6]] == ["9", "10", "1..4"]
    assert f"{records[2].scores['test_accuracy']:.2f}" in text[3]
    assert "ELMo (original)" in text[-1] and NO_WEIGHTS.removeprefix(NOT_RUN) in text[-1]
    assert format_records([]) == ""


def test_an_unavailable_model_takes_one_line(wsj):
    assert sum(record.row.encoder == "elmo" for record in wsj) == 8
    (line,) = built(missing, wsj)
    assert all(fact in line for fact in ("ELMo (original)", NO_WEIGHTS.removeprefix(NOT_RUN), "elmo elmo-ci"))
    swept = [record for record in wsj if record.row.setup == probe_row(dataset="wsj-sample").setup]
    for table in (*built(all_variants, swept, Section)[0].blocks, *built(headline_tables, swept, Table)):
        assert [row[0] for row in table.rows].count("ELMo (original)") == 1
    assert [line.split()[0] for line in format_records(swept).splitlines() if line].count("elmo") == 1
    twice = [Record(probe_row("elmo", "original", dataset), "", NO_WEIGHTS) for dataset in ("one", "two")]
    assert missing_text(Results(twice)).count("ELMo (original)") == 1


def test_a_family_that_ran_in_part_keeps_a_row_for_each_variant():
    records = [probe(probe_row(layer="1"), 80), *(Record(probe_row(layer=n), "", NO_WEIGHTS) for n in "23")]
    assert [line.split()[2] for line in format_records(records).splitlines()[3:6]] == ["1", "2", "3"]
    (table,) = built(all_variants, records, Section)[0].blocks
    assert [row[1] for row in table.rows] == ["1", "2", "3"]
