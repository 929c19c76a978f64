from dataclasses import replace

import pytest

from probing.records.schema import Record
from probing.report import outline
from probing.report.content.blocks import walk
from probing.report.figures.plots import Figure
from probing.report.table import Table
from probing.report.terminal import format_records
from probing.statistics.analysis import Analysis
from tests.report.synthetic import NO_WEIGHTS, cluster_row, clustering, comparison, probe, probe_row


def said(records):
    return " ".join(outline.headline_text(records).split())


def named(records):
    blocks = walk(outline.outline(Analysis(records), outline.REPORT))
    return {block.name.partition("_")[2]: block for block in blocks if isinstance(block, Table | Figure)}


def lines(table):
    return {row[0]: row[1:] for row in table.rows}


@pytest.fixture(scope="module")
def wsj():
    return comparison("wsj-sample")


@pytest.mark.parametrize(
    ("rival", "claim"),
    [
        (60, "significantly ahead of diora (by"),
        (85, "cannot be told from diora ("),
        (99, "significantly behind diora"),
    ],
)
def test_the_answer_claims_only_what_the_test_shows(rival, claim):
    text = said([probe(probe_row(), 85, dev=99), probe(probe_row("diora", "shipped"), rival, dev=90)])
    assert "bert is best on dev" in text and claim in text
    assert text.count("significantly") == claim.count("significantly")


def test_a_gap_within_the_spread_of_seeds_is_flagged():
    records = [probe(probe_row(), 90), probe(probe_row("diora", "shipped"), 70)]
    assert "overlap" not in said(records)
    assert "overlap when the probe's seed is changed" in said([*records, probe(probe_row(replicate=1), 60)])


def test_the_answer_has_its_caveats(wsj):
    text = said(wsj)
    assert "bert had 24 tries" in text
    assert "Word vectors: toy embeddings. Trained on: toy text. Chosen on: gold dev trees." in text
    assert "Not run, so not compared: elmo and elmo-ci." in text
    assert "The test split has 60 sentences." in text and "different weights" not in text
    stale = replace(probe(probe_row("diora", "shipped", "wsj-sample", replicate=9), 50), provenance={})
    assert "The rows of diora come from different weights" in said([*wsj, stale])


def test_trees_borrowed_from_a_replaced_checkpoint_are_flagged():
    diora = clustering(cluster_row("diora", "shipped"), 60)
    bert = clustering(cluster_row(split="test", trees="induced", binarize=""), 40)
    for parser, flagged in [(diora.provenance["fingerprint"], False), ("old", True)]:
        assert ("another diora" in said([diora, replace(bert, provenance={"parser": parser})])) == flagged


def test_the_papers_figures_stand_beside_the_right_rows(wsj):
    tables = named(wsj)
    first, second = lines(tables["table-1"]), lines(tables["table-2"])
    row = cluster_row("diora", "shipped", "wsj-sample", split="test", trees="induced", binarize="")
    scores = next(record.scores for record in wsj if record.row == row)
    assert first["diora"][3] == "{f1_mean:.1f} ± {f1_std:.1f} / {f1_max:.1f}".format(**scores)
    assert first["diora"][2::3] == ["62.5 / 63.4", "50.2 / 51.4"]
    assert second["upper-bound"][2::3] == ["86.0", "64.6"]
    assert first["elmo"] == ["not run", "", "58.5 / 59.4", "not run", "", "43.5 / 48.2"]
    assert first["bert, pca-140"][2::3] == first["bert-random"][2::3] == ["", ""]
    notes = " ".join(tables["table-2"].notes)
    assert all(fact in notes for fact in ("quoted", "very split", "including dev", "could not be downloaded"))


def test_matching_the_papers_order_is_not_claimed_on_a_tie():
    scores = {"diora-cb": 60.1, "diora": 60}
    records = [
        clustering(cluster_row(name, "shipped", "wsj", split="test"), f1) for name, f1 in scores.items()
    ]
    text = outline.summary_markdown(Analysis(records))
    assert (
        "That order is the paper's, but in corpus F1 the paired test cannot tell diora from diora-cb." in text
    )


def test_the_paper_is_not_quoted_beside_other_data_or_models():
    other_data = named([clustering(cluster_row(dataset="icon", split="test"), 40)])["table-1"]
    assert not any(column.quoted for column in other_data.columns)
    other_model = lines(
        named([clustering(cluster_row(model="gpt2", dataset="wsj", split="test"), 40)])["table-1"]
    )
    assert other_model["bert (gpt2)"][2] == ""


@pytest.mark.parametrize(
    ("dataset", "split", "is_wsj"),
    [
        ("icon", "by name: train.ptb; dev.ptb; test.ptb", False),
        ("scriptbank", "as given", False),
        ("ptb3", "as given", True),
        ("mine", "the Penn Treebank's sections 02-21, 22 and 23", True),
        ("mine", "by name: 02-21.10way.clean; 22.auto.clean; 23.auto.clean", True),
    ],
)
def test_penn_style_files_do_not_make_a_corpus_the_wsj(dataset, split, is_wsj):
    record = clustering(cluster_row(dataset=dataset, split="test"), 40)
    table = named([replace(record, provenance={"data_split": split})])["table-1"]
    assert any(column.quoted for column in table.columns) == is_wsj


def test_the_elmo_beside_the_papers_is_named():
    record = clustering(cluster_row("elmo", "small", "wsj", split="test"), 40)
    assert "ELMo here is small." in named([record])["table-1"].notes


@pytest.mark.parametrize(("handling", "warned"), [("segments", True), ("final", False)])
def test_trees_that_follow_punctuation_rules_are_flagged(handling, warned):
    row = cluster_row("diora", "shipped", "wsj", split="test", trees="induced", binarize="")
    about = {"settings": f"decoder greedy, punctuation {handling}"}
    tables = named([replace(clustering(row, 40), provenance={"about": about})])
    for name in ("table-1", "cluster-measures"):
        assert ("rules at punctuation marks" in " ".join(tables[name].notes)) == warned


def test_a_dev_score_from_other_settings_says_so():
    rows = [cluster_row(layer="1"), cluster_row("diora", "shipped")]
    dev = [clustering(row, f1) for row, f1 in zip([*rows, cluster_row(layer="2")], (60, 40, 30), strict=True)]
    for changes, where in [
        ({}, "on dev"),
        ({"trees": "induced", "binarize": ""}, "on dev with gold trees"),
        ({"projection": "pca-8"}, "on dev before PCA"),
    ]:
        test = [clustering(replace(row, split="test", **changes), 40) for row in rows]
        text = str(outline.outline(Analysis(dev + test), outline.REPORT))
        assert f"is best {where}, and" in text and f"tried, {where} where marked" in text


def test_the_untrained_control_is_of_the_same_checkpoint():
    families = [("diora", "shipped"), ("diora", "mine"), ("diora-random", "shipped")]
    records = [probe(probe_row(*family), level) for family, level in zip(families, (90, 90, 50), strict=True)]
    text = outline.summary_markdown(Analysis(records))
    assert "untrained: diora (shipped) is above diora-random" in text
    assert "diora (mine) is above" not in text


def test_a_table_describes_only_the_checkpoints_in_it(wsj):
    mine = probe(probe_row("diora", "runs/icon/best.safetensors", "wsj-sample"), 80)
    assert "in diora (icon/best.safetensors), is from checkpoint runs/icon/best" in said([*wsj, mine])
    notes = " ".join(named([*wsj, mine])["table-1"].notes)
    assert "DIORA here, in diora (shipped)" in notes and "icon" not in notes


def test_a_users_encoder_is_not_described_as_our_diora():
    assert "DIORA here" not in said([probe(probe_row("diora_fork:Encoder", ""), 80)])


def test_heat_maps_hold_each_variants_score_in_its_cell(wsj):
    panels = named(wsj)["probe-heat-map_bert"].plot.panels
    scores = {record.row: record.scores.get("test_accuracy") for record in wsj}
    for mode, panel in zip(("mean", "pieces"), panels, strict=True):
        for pool, values in zip(panel.rows, panel.values, strict=True):
            rows = [probe_row(dataset="wsj-sample", subwords=mode, pool=pool, layer=n) for n in panel.columns]
            assert values == [scores[row] for row in rows]
    assert [panel.boxed for panel in panels] == [[(1, 5)], []]


def test_confusions_are_shares_of_the_gold_label():
    details = {"labels": ["B", "A", "C"], "confusion": [[1, 1, 6], [1, 2, 2], [0, 1, 2]]}
    (panel,) = named([replace(probe(probe_row(), 80), details=details)])["confusions"].plot.panels
    assert (panel.rows, panel.columns) == (["A", "B"], ["A", "B", "(other)"])
    assert panel.values == [[75, 0, 25], [100, 0, 0]]


def test_a_run_prints_its_rows_in_order_with_reasons():
    records = [probe(probe_row(pool="max", layer=layer), 80) for layer in ("1..4", "10", "9")]
    text = format_records([*records, Record(probe_row("elmo", "original"), "", NO_WEIGHTS)]).splitlines()
    assert text[0] == "toy: Linear probe of span labels"
    assert [line.split()[3] for line in text[3:6]] == ["9", "10", "1..4"]
    assert f"{records[2].scores['test_accuracy']:.2f}" in text[3]
    assert text[-1] == "Not run (elmo): the ELMo weights could not be downloaded."
    assert format_records([]) == ""
