"""`tables` for a paper: chosen rows under chosen names, and the methods paragraph."""

from dataclasses import replace

import pytest

from probing.report.csv_files import read_csv
from probing.report.leaderboard import write_published
from probing.report.provenance import methods
from probing.report.table import Yours, table, to_latex, to_markdown, to_text
from probing.statistics.comparisons import Results
from probing.tasks import OWN_DATA
from tests.probing.report.conftest import drawn  # noqa: F401
from tests.probing.report.synthetic import BERT, bert, clustered, comparison, probe, probe_row, store, suite
from tests.probing.report.test_folder import contents
from tests.probing.report.test_table import compile_latex


@pytest.fixture
def out(tmp_path, drawn):  # noqa: F811
    records = [*bert("max", 40), *clustered("diora", "small", 60), *clustered("diora", "appendix", 65)]
    return store(tmp_path / "out", [*records, *clustered("random", "", 20)])


def test_rows_are_chosen_ordered_and_renamed_in_a_folder_of_their_own(command, out, drawn):  # noqa: F811
    assert command("tables", "--out", out)[0] == 0
    before = contents(out)
    choice = ("--rows", "DIORA (small)", "bert", "--rename", "diora=Ours & <co>")
    assert command("tables", "--out", out, *choice)[0] == 0
    assert before.items() <= contents(out).items()
    chosen, whole = (read_csv(folder / "headline.csv") for folder in (out / "paper", out))
    assert chosen.name.tolist() == ["Ours & <co>", "BERT-base"]
    assert chosen.cluster_score.tolist() == whole.set_index("model").cluster_score[["small", BERT]].tolist()
    for name in ("wsj-sample_cluster-summary", "wsj-sample_table-1", "methods"):
        text = (out / f"paper/tables/{name}.tex").read_text("utf-8")
        assert r"Ours \& \textless{}co" in text and "BERT-base" in text
        assert not any(absent in text for absent in ("DIORA (", "Random", "Majority"))
        assert name == "methods" or text.index("Ours \\&") < text.index("BERT-base")
    assert [point["name"] for point in drawn[-2].points] == ["Ours & <co>", "BERT-base"]


def test_the_folded_views_follow_the_chosen_rows_too(command, tmp_path, drawn):  # noqa: F811
    out = store(tmp_path / "out", comparison())
    rows = "diora", "bert", "span-length"
    assert command("tables", "--out", out, "--rows", *rows, "--rename", "bert=Ours")[0] == 0
    for name in ("pairs", "labels", "probe-poolings_bert"):
        assert "Ours" in (out / f"paper/tables/toy_{name}.tex").read_text("utf-8")
    assert "1. DIORA" in (out / "paper/tables/toy_pairs.md").read_text("utf-8")
    curves = {point["name"] for plot in drawn if plot.kind == "curves" for point in plot.points}
    assert curves == {"DIORA (small)", "Ours", "Span length", "max+avg", "heuristic"}
    page = (out / "paper/report.html").read_text("utf-8")
    assert "BERT-base" not in page + repr(drawn) and "untrained" not in page + repr(drawn)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--rows", "BERT-bsae"], "BERT-base"),
        (["--rename", "diora=Ours"], "DIORA (small)"),
        (["--rename", "bert"], "OLD=NEW"),
        (["--rename", "bert=Random vectors"], "2 rows"),
        (["--rows", "bert", "--rename", "random=Noise"], "random"),
        (["--rows", "bert", "--to", "OUT"], "--to"),
    ],
)
def test_an_unclear_choice_is_refused_before_anything_is_written(flags, cause, command, out):
    before = contents(out)
    status, _, error = command("tables", "--out", out, *(out if flag == "OUT" else flag for flag in flags))
    assert status == 2 and cause in error and contents(out) == before


def test_a_file_in_the_papers_folder_is_kept(command, out, tmp_path):
    (mine := tmp_path / "summary.md").write_text("mine")
    status, _, error = command("tables", "--out", out, "--to", tmp_path)
    assert (status, mine.read_text()) == (2, "mine") and "--to" in error


def test_the_methods_name_every_version_revision_and_seed(command, out, tmp_path):
    record = probe(probe_row(model="org/my_model", dataset="wsj-sample"), 80)
    facts = {"about": {"revision": "c0ffee"}, "seed": 7, "versions": {"torch": "2.9.1"}}
    command("tables", "--out", store(out, [replace(record, provenance=record.provenance | facts)]))
    text = (out / "tables/methods.md").read_text("utf-8")
    named = "phrase-probe 0.1.0", "torch 2.6.0 and 2.9.1", r"org/my\_model, revision c0ffee", "seed 0 and 7"
    assert all(fact in text for fact in (*named, "0123abcd", "60 test", "k = 25", "5 seeds", "2,000"))
    compile_latex(tmp_path, (out / "tables/methods.tex").read_text("utf-8"))


@pytest.mark.parametrize(("model", "is_ours"), [("mini", True), ("my-elmo", False)])
def test_the_methods_tell_our_checkpoints_from_the_published_models(model, is_ours):
    record = probe(replace(probe_row(), encoder="elmo", model=model, subwords=""), 80)
    assert ("not the published models" in methods(Results([record]))) == is_ours


def test_the_methods_of_cross_validation_count_all_the_sentences():
    record = probe(probe_row(), 80)
    text = methods(Results([replace(record, row=replace(record.row, method="cv", folds=5))]))
    assert "290 sentences (5 folds" in text and "200 train" not in text


def test_your_model_is_marked_on_screens_only():
    board = table("t", "Title", [{"Model": name, "Mean": "1"} for name in (Yours("mine"), "other")])
    assert [write(board).count("(yours)") for write in (to_text, to_markdown, to_latex)] == [1, 1, 0]


def test_your_model_and_dataset_stand_beside_chosen_published_ones(command, tmp_path, monkeypatch, drawn):  # noqa: F811
    monkeypatch.setattr("probing.report.leaderboard.PUBLISHED", tmp_path / "published.json.gz")
    write_published(suite({("bert", BERT): 90, ("bert", "org/other"): 70}, ["entities"]))
    own = probe(probe_row(model="org/mine", dataset=f"{OWN_DATA}terms"), 75)
    out = store(tmp_path / "out", [*suite({("bert", "org/mine"): 80}, ["entities"]), own])
    status, text, _ = command("tables", "--out", out, "--rows", "mine", "BERT-base", "--rename", "mine=Ours")
    board = read_csv(out / "paper/leaderboard.csv")
    assert status == 0 and board.name.tolist() == ["BERT-base", "Ours"] and "Ours (yours)" in text
    assert board.own_terms[1] == pytest.approx(own.score, abs=0.005)
    assert board.mean_of_all[1] == pytest.approx((board.entities[1] + own.score) / 2, abs=0.01)
    assert "Ours (yours)" in (out / "paper/report.html").read_text("utf-8")
    for_print = repr(drawn) + "".join(path.read_text("utf-8") for path in out.glob("paper/tables/*.tex"))
    assert "Ours" in repr(drawn) and "(yours)" not in for_print
