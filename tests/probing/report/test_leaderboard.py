import json
from dataclasses import replace

import pytest

from probing.records.schema import QUICK, Record
from probing.records.store import Store
from probing.report import headline, write_all
from probing.report.answer import leaders
from probing.report.csv_files import all_frames, read_csv
from probing.report.folder import Folder
from probing.report.leaderboard import leaderboard, standings, suite_records, write_published
from probing.report.table import Table, Yours
from probing.report.wording import TOO_SMALL
from probing.statistics.comparisons import Results
from probing.tasks import SUITE, TASKS
from scripts import pack_leaderboard
from tests.probing.report.synthetic import BERT, NO_WEIGHTS, store, suite
from tests.probing.report.test_table import compile_latex
from tests.probing.report.views import built, lines, named

ROBERTA = "FacebookAI/roberta-base"
OURS = suite({("bert", BERT): 90, ("bert", ROBERTA): 90.5, ("diora", "small"): 70, ("random", ""): 50})
YOURS = suite({("bert", "org/mine"): 80}, tasks=["entities", "categories"])


@pytest.fixture(autouse=True)
def nothing_published(monkeypatch, tmp_path):
    monkeypatch.setattr("probing.report.leaderboard.PUBLISHED", tmp_path / "published.json.gz")


def board(records):
    return all_frames(Results(records))["leaderboard.csv"].set_index("model")


def scores_table(records):
    return next(block for block in standings(leaderboard(Results(records))) if isinstance(block, Table))


def test_each_task_has_the_test_score_of_the_variant_that_dev_chose():
    frame = board(OURS)
    assert list(frame.index[2:]) == ["small", ""] and set(frame.tasks_run) == {7}
    for task in SUITE:
        own = [record for record in OURS if (record.row.task, record.row.model) == (task, BERT)]
        best = max((record for record in own if record.dev), key=lambda record: record.dev).row
        (score,) = (
            record.score for record in own if record.row == replace(best, split=best.split and "test")
        )
        row = frame.loc[BERT]
        assert (row[task], row[f"{task}_pool"], row[f"{task}_layer"]) == (score, best.pool, best.layer)
        assert row[f"{task}_ci_low"] < score < row[f"{task}_ci_high"]
        assert list(frame[f"{task}_top"]) == ["yes", "yes", "", ""]
    assert frame["mean"].tolist() == pytest.approx(frame[list(SUITE)].mean(axis=1).tolist())
    assert frame.loc[BERT, ["parameters", "width", "words_per_second"]].tolist() == [110_000_000, 8, 900]


def test_the_advice_is_the_best_mean_on_dev_and_says_what_it_loses():
    records = suite({("bert", BERT): 90}, tasks=["entities", "relations", "similarity"])
    row = board(records).loc[BERT]
    assert (row.best_pool, row.best_layer, row.best_dev_mean, row.dev_loss) == ("first", "4", 88, 2)
    views = named(records)
    assert lines(views["advice"])["BERT-base"] == ["4", "first", "88.0", "2.0", "6.0", "similarity"]
    assert [(point["x"], point["y"]) for point in views["depth_entities"].plot.points] == [
        (12.5, 87),
        (50, 90),
        (100, 86),
    ]
    assert [point["value"] for point in views["poolings"].plot.points] == [-6, -6, 0, 0, 0, -6]


def test_a_family_with_fewer_tasks_ranks_after_the_others():
    blocked = {replace(r.row, encoder="elmo", model="original") for r in OURS if r.row.encoder == "random"}
    frame = board([*OURS, *YOURS, *(Record(row, "", NO_WEIGHTS) for row in blocked)])
    assert frame.tasks_run.iloc[-3:].to_dict() == {"": 7, "org/mine": 2, "original": 0}
    assert frame.loc["original", ["mean", *SUITE]].isna().all()


def test_every_view_is_written_and_the_report_opens_with_it(tmp_path, drawn):
    out = store(tmp_path / "out", OURS)
    write_all(out)
    assert list(read_csv(out / "leaderboard.csv"))[:11] == ["encoder", "model", "mean", "tasks_run", *SUITE]
    assert set(read_csv(out / "summary.csv").query("encoder == 'bert'").grid) == {"all"}
    assert set(read_csv(out / "scores.csv").task) == set(SUITE)
    assert set(Folder(out).contents) == set(json.loads((out / "outputs.json").read_text())["hashes"])
    assert len(list(out.glob("figures/leaderboard_*.png"))) == 8
    page = (out / "report.html").read_text("utf-8")
    assert all(name in page.partition("</table>")[0] for name in ("RoBERTa-base", "Similarity", "Entities"))
    assert f"{board(OURS)['mean'].max():.1f}" in headline(out).splitlines()[0] and "(yours)" not in page
    assert "Overfull" not in compile_latex(tmp_path, (out / "tables/leaderboard.tex").read_text("utf-8"))


def test_your_model_appears_among_the_published_ones(tmp_path):
    with pytest.raises(SystemExit):
        pack_leaderboard.main([str(tmp_path)])
    assert list(board(YOURS).index) == ["org/mine"]
    pack_leaderboard.main([str(store(tmp_path, OURS))])
    frame, together = board(YOURS), board([*OURS, *YOURS])
    assert frame.source.to_dict() == dict.fromkeys(together.index, "published") | {"org/mine": "own"}
    columns = ["entities", "entities_ci_low", "entities_top", "categories", "categories_ci_high"]
    assert frame[columns].sort_index().equals(together[columns].sort_index())
    assert set(frame.tasks_run) == {2} and frame.relations.isna().all()
    table = scores_table(YOURS)
    assert [name for name in lines(table) if isinstance(name, Yours)] == ["mine"]
    legend = table.notes[1]  # In LaTeX, only this tells whose models are whose.
    assert [name for name in lines(table) if name in legend] == [
        name for name in lines(table) if name != "mine"
    ]
    assert "BERT-base" not in scores_table(OURS).notes[1]
    curves = {point["name"] for point in named(YOURS)["depth_entities"].plot.points}
    assert curves == {"BERT-base", "RoBERTa-base", "mine"}


def test_a_task_that_the_published_models_lack_is_shown_and_ranks_nobody():
    write_published(suite_records(Results(record for record in OURS if record.row.task != "matching")))
    mine = suite({("bert", "org/mine"): 60}, ["entities"]) + suite({("bert", "org/mine"): 99}, ["matching"])
    frame = board(mine)
    assert list(frame.index[2:]) == ["small", "org/mine", ""] and frame["mean"].equals(frame.entities)
    assert frame.matching.dropna().index.tolist() == ["org/mine"]
    table = scores_table(mine)
    assert lines(table)["mine"][1] == f"{frame.loc['org/mine', ['entities', 'matching']].mean():.1f}"
    assert "not run" in lines(table)["BERT-base"] and "*" not in "".join(lines(table)["mine"])


def test_your_dataset_is_a_task_apart_from_the_suites_of_the_same_kind():
    def on_own(records):
        return [replace(record, row=replace(record.row, dataset="suite:My terms")) for record in records]

    own = on_own(suite({("bert", "org/mine"): 99, ("bert", "org/other"): 70}, ["similarity"]))
    write_published(suite_records(Results([*OURS, *own])))
    mine = suite({("bert", "org/mine"): 60, ("bert", "org/other"): 80}, ["similarity"])
    both = leaderboard(Results([*mine, *own]))
    assert list(both.titles.values()) == ["Similarity", "Own: My terms"] and len(both.published) == 4
    assert [s.family[1] for s in both.standings] == list(board(mine).index)
    assert [len(s.chosen) for s in both.standings] == [1 + s.is_yours for s in both.standings]
    assert [s.family[1] for s in leaderboard(Results(own)).standings] == ["org/mine", "org/other"]


def test_a_model_that_changed_before_your_dataset_ran_loses_its_earlier_tasks(tmp_path):
    def ran(record, revision, **axes):
        facts = {"about": {"revision": revision}, "created": revision}
        return replace(record, row=replace(record.row, **axes), provenance=record.provenance | facts)

    records = suite({("bert", "org/mine"): 80}, ["entities"])
    for revision, current in ("2001", {"wnut17", "suite:terms"}), ("2002", {"suite:terms"}):
        own = [ran(record, revision, dataset="suite:terms") for record in records]
        out = store(tmp_path / revision, [*(ran(record, "2001") for record in records), *own])
        assert {record.row.dataset for record in Store(out).records() if record.ok} == current


def test_your_own_run_of_a_published_model_replaces_it():
    write_published(suite_records(Results(OURS)))
    again = suite({("bert", BERT): 60}, tasks=["relations"], layers=[4], pools=["first"])
    assert board(again).loc[BERT, ["source", "relations"]].tolist() == ["own", again[0].score]
    frame = board([*again, *YOURS])
    assert frame.tasks_run[BERT] == 1 and frame.entities.isna()[BERT] and frame.tasks_run[ROBERTA] == 3


def test_the_speed_is_that_of_the_earliest_task():
    records = suite({("bert", BERT): 90})
    for record in records:
        record.provenance["words_per_second"] = 500 if record.row.task == "constituents" else 90
    assert board(records).words_per_second[BERT] == board(records[::-1]).words_per_second[BERT] == 500


def test_published_models_show_their_cost_whichever_tasks_you_ran():
    records = suite({("bert", BERT): 90})
    for record in records[1:]:
        del record.provenance["parameters"], record.provenance["words_per_second"]
    write_published(suite_records(Results(records)))
    assert board(YOURS).loc[BERT, ["parameters", "words_per_second"]].tolist() == [110_000_000, 900]


@pytest.mark.parametrize("task", SUITE)
def test_each_tasks_table_shows_its_score(task):
    records = suite({("bert", BERT): 90, ("diora", "small"): 70}, tasks=[task])
    (table,) = built(leaders, records, Table)
    assert lines(table)["BERT-base"][0] == f"{board(records)[task][BERT]:.1f}"


@pytest.mark.parametrize("change", ["data", "task", "method", "encoder"])
def test_scores_of_other_data_or_another_protocol_are_never_mixed_in(monkeypatch, change):
    write_published(suite_records(Results(record for record in OURS if record.row.encoder == "bert")))
    yours = [record for record in YOURS if record.row.task == "entities"]
    if change == "data":
        yours = [replace(record, provenance={"data_hash": "other"}) for record in yours]
    elif change == "task":
        monkeypatch.setitem(TASKS, "entities", replace(TASKS["entities"], version=99))
    else:
        monkeypatch.setattr("probing.status.current_versions", lambda row: {change: 99})
    assert list(board(yours).index) == ["org/mine"]


def test_a_model_alone_is_not_marked_as_the_best():
    table = scores_table(YOURS)
    assert not any("*" in cell for cell in lines(table)["mine"])
    table = scores_table(OURS)
    assert sum("*" in cell for cell in lines(table)["RoBERTa-base"]) == len(SUITE)


def test_a_tasks_further_metrics_are_shown_for_the_variant_that_dev_chose():
    records = suite({("bert", BERT): 90}, tasks=["similarity"])
    for number, record in enumerate(records):
        record.scores.update(test_spearman=10.0 + number, test_reversed_pearson=-1.0 * number)
    chosen = records.index(max(records, key=lambda record: record.dev))
    assert lines(named(records)["cosine-secondary"]) == {"BERT-base": [f"{10 + chosen}.0", f"-{chosen}.0"]}


@pytest.mark.parametrize(("task", "unit"), [("similarity", "first phrases"), ("entities", "sentences")])
def test_a_splits_size_is_in_its_tasks_unit(task, unit):
    records = suite({("bert", BERT): 90}, tasks=[task])
    for record in records:
        record.provenance["data_sizes"] = {"test": 60}
    assert f"60 {unit}" in named(records)[f"{records[0].row.method}-summary"].notes[0]


def test_a_score_from_an_unfinished_sweep_says_so():
    swept = [record for record in OURS if (record.row.task, record.row.model) == ("entities", BERT)]
    waiting = [Record(replace(record.row, layer="2"), "", NO_WEIGHTS) for record in swept[:1]]
    frame = board([*OURS, *waiting])
    assert frame.variants_not_run.to_dict() == dict.fromkeys(frame.index, 0) | {BERT: 1}
    for records, is_named in ([*OURS, *waiting], True), (OURS, False):
        assert ("BERT-base" in " ".join(scores_table(records).notes)) == is_named


def test_a_quick_sample_is_flagged_in_the_report_and_on_the_screen(tmp_path):
    quick = [replace(r, row=replace(r.row, dataset=r.row.dataset + QUICK)) for r in YOURS]
    for name, records in {"whole": YOURS, "quick": quick}.items():
        store(out := tmp_path / name, records)
        write_all(out)
        for text in headline(out), (out / "report.html").read_text():
            assert (TOO_SMALL in text) == (records is quick)
