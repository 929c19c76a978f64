from dataclasses import replace
from statistics import fmean, stdev

import pytest

from baselines.runtime.settings import PAPER_ELMO
from probing.encoders.families import family_name
from probing.records.schema import NOT_RUN, Record
from probing.report.paper import clusterings
from tests.probing.report.synthetic import NO_WEIGHTS, bert, cluster_row, clustering, probe, probe_row
from tests.probing.report.views import built, in_order, lines, named, said


def test_the_papers_figures_stand_beside_the_right_rows(wsj):
    tables = named(wsj)
    first, second = lines(tables["table-1"]), lines(tables["table-2"])
    row = cluster_row("diora", "small", "wsj-sample", split="test", trees="induced", binarize="")
    seeds = next(record.seed_scores for record in wsj if record.row == row)
    assert first["DIORA (small)"][3] == f"{fmean(seeds):.1f} ± {stdev(seeds):.1f} / {max(seeds):.1f}"
    assert first["DIORA (small)"][2::3] == ["62.5 / 63.4", "50.2 / 51.4"]
    assert second["Upper bound"][2::3] == ["86.0", "64.6"]
    assert first["ELMo (original)"] == ["not run", "", "58.5 / 59.4", "not run", "", "43.5 / 48.2"]
    assert first["BERT-base, pca-140"][2::3] == first["BERT-base, untrained"][2::3] == ["", ""]
    notes = " ".join(tables["table-2"].notes)
    assert all(fact in notes for fact in ("Drozdov", "WSJ-10", NO_WEIGHTS.removeprefix(NOT_RUN)))


def test_only_the_papers_grid_stands_beside_the_papers_figures(both):
    table = lines(named(both)["table-1"])
    quoted = {name: row[2] for name, row in table.items() if name.startswith("BERT")}
    assert quoted == {
        "BERT-base": "41.8 / 42.2",
        "BERT-base, all variants": "",
        "BERT-base, all variants, unit length": "",
    }
    assert "cluster-unit-summary" in named(both)
    assert lines(named(bert("first", 70))["table-1"])["BERT-base"][2] == "41.8 / 42.2"


@pytest.mark.parametrize(("f1", "mentions"), [(60.1, 2), (80, 1)])
def test_a_tie_is_named_beside_the_ranking(f1, mentions):
    scores = {"diora-cb": f1, "diora": 60}
    records = [clustering(cluster_row(name, "small", "wsj", split="test"), f1) for name, f1 in scores.items()]
    (text,) = built(clusterings, records)
    assert in_order(text, "DIORA_CB (small)", "DIORA (small)") and text.count("DIORA_CB (small)") == mentions


@pytest.mark.parametrize("official", [True, False])
def test_elmo_mini_has_rows_of_its_own_and_never_the_papers_figures(official):
    rows = [cluster_row(encoder, "mini", "wsj", split="test") for encoder in ("elmo", "elmo-ci")]
    absent = [Record(replace(row, model=PAPER_ELMO), "", NO_WEIGHTS) for row in rows]
    table = named([*(clustering(row, 40) for row in rows), *absent * official])["table-1"]
    assert sorted((row[0], row[1] == "not run", row[3]) for row in table.rows if "ELMo" in row[0]) == [
        ("ELMo", True, "58.5 / 59.4"),
        (family_name("elmo", "mini"), False, ""),
        ("ELMo_CI", True, "53.4 / 56.3"),
        (family_name("elmo-ci", "mini"), False, ""),
    ]
    assert any(note.startswith(family_name("elmo", "mini")) for note in table.notes)


def test_the_paper_is_not_quoted_beside_other_data_or_models():
    other_data = named([clustering(cluster_row(dataset="icon", split="test"), 40)])["table-1"]
    assert not any(column.quoted for column in other_data.columns)
    other_model = lines(
        named([clustering(cluster_row(model="gpt2", dataset="wsj", split="test"), 40)])["table-1"]
    )
    assert other_model["gpt2"][2] == ""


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
    assert lines(named([record])["table-1"])["ELMo (small)"][2] == "58.5 / 59.4"


@pytest.mark.parametrize(("handling", "warned"), [("segments", True), ("final", False)])
def test_trees_that_follow_punctuation_rules_are_flagged(handling, warned):
    row = cluster_row("diora", "small", "wsj", split="test", trees="induced", binarize="")
    about = {"punctuation": handling}
    tables = named([replace(clustering(row, 40), provenance={"about": about})])
    for name in ("table-1", "cluster-measures"):
        assert any("DIORA (small)" in note and "punctuation" in note for note in tables[name].notes) == warned


def test_a_table_describes_only_the_checkpoints_in_it(wsj):
    mine = probe(probe_row("diora", "runs/icon/best.safetensors", "wsj-sample"), 80)
    mine = replace(mine, provenance={"about": {"trained_on": "icon"}})
    assert "icon/best.safetensors" in said([*wsj, mine])
    notes = " ".join(named([*wsj, mine])["table-1"].notes)
    assert "toy text" in notes and "icon" not in notes


def test_each_checkpoint_is_a_family_and_the_appendixs_stands_beside_the_paper():
    gold = cluster_row("diora", dataset="wsj", split="test")
    induced = replace(gold, trees="induced", binarize="")
    rows = [replace(row, model=m) for row in (gold, induced) for m in ("small", "appendix", "distilled")]
    records = [clustering(row, 40 + 3 * number) for number, row in enumerate(rows)]
    records[-1].scores["upper_bound_f1"] = 58.0
    table = lines(named(records)["table-1"])
    assert {name: row[2] for name, row in table.items() if name.startswith("DIORA (")} == {
        "DIORA (appendix settings)": "62.5 / 63.4",
        "DIORA (distilled)": "",
        "DIORA (small)": "",
    }
    assert table["DIORA (distilled)"][-2:] == ["58.0", ""]
    assert lines(named(records[2:3])["table-1"])["DIORA (distilled)"][2] == ""
