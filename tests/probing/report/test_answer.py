"""The first screen says what the records show, whatever a folder holds."""

import re
from dataclasses import replace

import pytest

from baselines.runtime.settings import PAPER_ELMO
from probing.encoders.families import family_name
from probing.records.schema import NOT_RUN, Record
from probing.report.answer import answer, datasets, question
from probing.report.csv_files import all_frames, read_csv
from probing.report.outline import headline_text, summary_markdown
from probing.report.table import Figure, Note
from probing.statistics.comparisons import Results
from tests.probing.report.synthetic import BERT, NO_WEIGHTS, bert, clustered, probe, probe_row, suite
from tests.probing.report.views import built, in_order, winners

MINI = family_name("elmo", "mini")


def probes(levels):
    return [probe(probe_row(*key), level) for key, level in levels.items()]


def sentences(records):
    return [block for block in built(answer, records) if not isinstance(block, Note)]


def dots(records):
    (figure,) = built(answer, records, Figure)
    return {point["name"]: point["score"] for point in figure.plot.points}


@pytest.mark.parametrize(("level", "winner"), [(60, "BERT-base"), (85, None), (99, "mine")])
def test_an_encoder_is_called_best_only_where_the_test_shows_it(level, winner):
    records = [probe(probe_row(), 85, dev=99), probe(probe_row("mine", ""), level, dev=90)]
    text = sentences(records)[0]
    assert winners(records) == [winner]
    assert in_order(text, *(f"{score:.1f}" for score in sorted((r.score for r in records), reverse=True)))


def test_the_verdict_does_not_depend_on_the_controls_that_ran():
    controls = probes({(name, ""): 50 + n for n, name in enumerate(("random", "span-length", "first-word"))})
    controls += probes({("bert-ci", BERT): 50, ("bert-random", BERT): 50})
    verdicts = set()
    for level in range(78, 86):
        records = probes({("bert", BERT): 85, ("mine", ""): level})
        assert sentences(records)[0] == sentences(records + controls)[0]
        verdicts.update(winners(records))
    assert verdicts == {"BERT-base", None}


def test_nobody_is_called_best_on_dev_or_within_the_spread_of_seeds():
    records = probes({("bert", BERT): 90, ("mine", ""): 70})
    steady, unsteady = ([*records, probe(probe_row(replicate=1), level)] for level in (89, 60))
    assert (winners(steady), winners(unsteady)) == (["BERT-base"], [None])
    assert sentences(records)[0] == sentences(steady)[0] != sentences(unsteady)[0]
    on_dev = [*bert("max", 70, splits=["dev"]), *clustered("mine", "", 30, splits=["dev"])]
    assert winners(on_dev) == [None] and "dev" in sentences(on_dev)[0].split()


def test_the_answer_is_among_all_variants_and_says_what_the_papers_poolings_give(both):
    tested = {(r.row.pool, r.row.scaling): r.score for r in both if r.row.split == "test"}
    wide, narrow, diora = (tested[pool, "none"] for pool in ("first", "max", ""))
    verdict, pooling, _ = sentences(both)
    assert winners(both) == ["BERT-base"]
    assert in_order(verdict, "BERT-base", f"{wide:.1f}", f"{diora:.1f}", "DIORA (small)")
    assert in_order(pooling, "BERT-base", f"{wide:.1f}", f"{narrow:.1f}")
    assert list(dots(both).values()) == [wide, narrow, diora]
    row = all_frames(Results(both))["headline.csv"].iloc[0]
    assert (row.cluster_score, row.cluster_paper_grid_score, row.cluster_pool) == (wide, narrow, "first")


@pytest.mark.parametrize(
    ("ran", "shown"), [((), "ELMo"), (("mini",), MINI), (("mini", PAPER_ELMO), "ELMo")], ids=range(3)
)
def test_elmo_mini_stands_for_elmo_under_its_own_name_only_where_that_was_not_run(ran, shown):
    levels = {(encoder, model): 70 for encoder in ("elmo", "elmo-ci", "elmo-random") for model in ran}
    absent = [Record(probe_row(name, PAPER_ELMO), "", NO_WEIGHTS) for name in ("elmo", "elmo-ci")]
    records = [*probes({("bert", BERT): 90, ("diora", "appendix"): 80} | levels)]
    records += absent * (PAPER_ELMO not in ran)
    points = dots(records)
    assert list(points) == ["BERT-base", "DIORA (appendix settings)", shown]
    assert (points[shown] is None) == (not ran)
    assert re.findall(r"ELMo[\w-]*", sentences(records)[0]) == [shown] * bool(ran)
    frame = all_frames(Results(records))["headline.csv"]
    assert set(frame.name[:3]) == set(frame.query("in_answer == 'yes'").name) == set(points)
    assert len(frame) == len(records)
    (note,) = built(answer, records, Note)
    assert (MINI in note) == (shown == MINI)
    assert (NO_WEIGHTS.removeprefix(NOT_RUN) in note) == (PAPER_ELMO not in ran)


def test_further_checkpoints_fold_away_unless_they_are_the_users_or_all_there_is():
    shipped = {("diora", "appendix"): 70, ("diora", "distilled"): 95, ("diora-cb", "appendix"): 60}
    records = probes(shipped | {("bert", BERT): 85, ("diora", "mine.safetensors"): 50, ("random", ""): 30})
    assert list(dots(records)) == ["BERT-base", "DIORA (appendix settings)", "DIORA (mine.safetensors)"]
    assert in_order(built(answer, records, Note)[0], "DIORA (distilled)", f"{records[1].score:.1f}")
    assert len(dots(probes(shipped))) == 3


def test_a_model_alone_gets_three_sentences_and_a_control_that_it_does_not_beat_comes_first():
    swept = [probe(probe_row("mine", "", layer=layer), level) for layer, level in (("1", 60), ("2", 80))]
    for level, place in (40, 2), (90, 1):
        records = [*swept, control := probe(probe_row("span-length", ""), level)]
        said = sentences(records)
        assert len(said) == 3 and in_order(said[0], "mine", f"{swept[1].score:.1f}")
        assert in_order(said[place], "Span length", f"{control.score:.1f}") and "layer 2" in said[3 - place]
    assert "mine" in question(*datasets(Results(records))) and not built(answer, records, Note)


def test_controls_alone_are_set_beside_the_majority():
    records = probes({("span-length", ""): 60, ("random", ""): 40, ("majority", ""): 41})
    assert winners(records) == ["Span length"] and f"{records[2].score:.1f}" in sentences(records)[1]


def test_a_family_that_lacks_only_its_clustering_is_not_called_not_run():
    records = [*probes({("bert", BERT): 90, ("diora", "small"): 80}), *clustered("bert", BERT, 50)]
    records += [Record(record.row, "", NO_WEIGHTS) for record in clustered("diora", "small", 60)]
    records = [replace(record, row=replace(record.row, dataset="toy")) for record in records]
    (note,) = built(answer, records, Note)
    assert note.count("Not run") == 1 and note.index("Clustering") < note.index("Not run")


def test_a_quick_sample_is_flagged():
    assert built(answer, [probe(probe_row("mine", "", "toy-quick"), 80)], Note)


def test_headline_csv_agrees_with_the_summary(written):
    headline, summary = (read_csv(written / f"{name}.csv") for name in ("headline", "summary"))
    assert not headline.duplicated(["encoder", "model"]).any()
    for method, name in ("probe", "probe/label/linear"), ("cluster", "cluster/full/gold/test"):
        rows = summary[summary.comparison == name].merge(headline, on=["encoder", "model"])
        assert len(rows) > 9 and set(rows[f"{method}_comparison"]) == {name}
        for column in ("score", "ci_low", "ci_high", "pool", "layer"):
            assert rows[column].equals(rows[f"{method}_{column}"])


@pytest.mark.parametrize(("corpora", "models"), [(1, 3), (1, 40), (2, 3), (30, 2)])
def test_the_closing_text_fits_a_screen_and_the_summary_120_lines(corpora, models):
    records = [
        probe(probe_row(model=f"org/{'long-name-' * 6}{model}", dataset=f"corpus{corpus}"), 50 + model)
        for corpus in range(corpora)
        for model in range(models)
    ]
    records[-1] = replace(records[-1], provenance=records[-1].provenance | {"created": "2001"})
    results = Results(records)
    lines = headline_text(results).splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= 100
    assert " ".join(lines).partition("(corpus")[2].startswith(f"{corpora - 1})")
    assert len(summary_markdown(results).splitlines()) <= 120


def test_the_closing_text_of_the_suite_has_each_score_of_the_first_models():
    results = Results(suite({(f"model-{n}", ""): 50 + 2 * n for n in range(20)}))
    lines, board = headline_text(results).splitlines(), all_frames(results)["leaderboard.csv"]
    assert len(lines) <= 24 and max(map(len, lines)) <= 100
    best = next(line.split() for line in lines[3:] if line.startswith(f"{board.name[0]} "))
    assert best[1:3] == [f"{board['mean'][0]:.1f}", f"{board.constituents[0]:.1f}"]
    assert "headline.csv" not in all_frames(results)


def test_the_answer_counts_once_what_was_skipped_and_what_test_shares_with_train():
    def note(**facts):
        records = probes({("bert", BERT): 85, ("mine", ""): 70})
        return "".join(built(answer, [replace(r, provenance=r.provenance | facts) for r in records], Note))

    text = note(data_skipped={"malformed": 4, "unreadable files": 2}, data_shared={"dev": 7, "test": 5})
    assert re.findall(r"\d+", text) == ["4", "2", "5", "60"]
    assert note(data_skipped={}, data_shared={}) == note()
