import json
import re
from dataclasses import replace

import pytest

from baselines.errors import Unavailable
from probing.corpora.types import Dataset, Sentence
from probing.methods.solvers import schedule
from probing.sweep import plans
from probing.sweep.config import RunConfig
from probing.tasks import SUITE, task_named
from tests.conftest import downloaded
from tests.tiny_models import Edges, write_random_bert


@pytest.fixture
def data(treebank, monkeypatch):
    """The test treebank in the place of each dataset, with pairs and similarities made from its words."""

    def paired(sentence):
        pairs = [
            ((i, i + 1), (i + 1, i + 2), "same" if tag[0] == "N" else "other")
            for i, tag in enumerate(sentence.tags[1:])
        ]
        return replace(sentence, pairs=tuple(pairs))

    def term(sentence):
        return Sentence(
            sentence.words[:2], ("", ""), (), related=((sentence.words[:1], 0.9), (("a", "box"), 0.1))
        )

    def mapped(name, change):
        return Dataset(
            name, *(tuple(map(change, own)) for own in (treebank.train, treebank.dev, treebank.test))
        )

    found = {name: mapped(name, term if name == "bird" else paired) for name in SUITE.values()}

    named = mapped("autofj", lambda s: Sentence(s.words[:3], ("",) * 3, (), related=((s.words[1:3], 1.0),)))
    entries = sorted({name.related[0][0] for name in (*named.dev, *named.test)})
    found["autofj"] = replace(named, train=(), task="matching", dictionaries={"": entries})

    def entities(sentence):
        spans = tuple((i, j, label.lower()) for i, j, label in sentence.spans)
        return replace(sentence, tags=("",) * len(sentence.words), spans=spans)

    found["wnut17"] = mapped("wnut17", entities)

    def load(name, *args):
        if name not in found:
            raise Unavailable("no connection")
        return found[name]

    monkeypatch.setattr(plans, "load_benchmark", load)
    monkeypatch.setattr(
        "probing.methods.solvers.optimisers.schedule", lambda rows, *_: schedule(rows, 2, 10, 0)
    )
    monkeypatch.setattr("probing.methods.solvers.logistic.LARGE_CS", (0.1,))
    return found


@pytest.fixture
def run(command, flags, data):
    return lambda *args: command("suite", *flags[2:], "--pool", "first", "--layer", "last", *args)


def test_the_default_grid(command):
    listed = command("suite", "--list", "--model", "google-bert/bert-base-uncased")[1].splitlines()
    assert len(listed) == 36 and {line.rpartition("=")[2] for line in listed} == {
        "1",
        "4",
        "6",
        "8",
        "10",
        "12",
    }


def test_a_quick_check_takes_three_layers_of_a_transformer(command):
    def listed(*flags):
        status, out, err = command("suite", "--list", "--quick", *flags)
        assert status == 0, err
        return out.splitlines()

    def layers(*flags):
        return {line.rpartition("=")[2] for line in listed(*flags) if line.startswith("bert ")}

    assert layers() == {"1", "3", "6"} and layers("--layer", "2") == {"2"}
    assert layers("--model", "google-bert/bert-base-uncased") == {"1", "6", "12"}
    assert len(listed("--diora", "small")) == len(listed("--encoder", "diora")) == 1


def test_every_task_runs_and_the_cache_does_not_grow(run, table, tmp_path):
    status, _, err = run("--encoder", "bert", "tests.tiny_models:Edges")
    scores = table("scores").dropna(subset="test_score")
    assert status == 0 and not list((tmp_path / "cache").rglob("*.safetensors")), err
    for encoder in ("bert", "tests.tiny_models:Edges"):
        assert set(scores[scores.encoder == encoder].task) == set(SUITE)
    costs = [json.loads(path.read_text())["provenance"] for path in (tmp_path / "out").glob("records/*bert*")]
    assert [cost["parameters"] > 0 < cost["words_per_second"] for cost in costs if "parameters" in cost] == [
        True
    ]
    assert "0 rows computed" in run("--encoder", "bert", "tests.tiny_models:Edges")[2]


@pytest.mark.parametrize("encoders", [["bert"], ["tests.tiny_models:Edges", "bert"]])
def test_a_resumed_run_deletes_what_the_stopped_one_cached(
    run, command, flags, tmp_path, monkeypatch, encoders
):
    def cached():
        return {path for path in (tmp_path / "cache").glob("*/*/*") if path.suffix != ".lock"}

    def interrupt(*args):
        raise KeyboardInterrupt

    other = "--model", write_random_bert(tmp_path / "other", seed=3), "--layer", "1", "--pool", "avg"
    assert command("run", *flags, "--encoder", "bert", *other)[0] == 0
    before, line = cached(), ("--task", "entities", "--encoder", *encoders)
    with monkeypatch.context() as patch:
        patch.setattr("probing.methods.solvers.logistic.Logistic.tune", interrupt)
        assert run(*line)[0] == 130
    assert cached() > before
    assert run(*line)[0] == 0 and cached() == before


@pytest.mark.parametrize("change", ["weights", "code"])
def test_a_mean_is_never_over_two_models_of_one_name(run, table, tmp_path, monkeypatch, change):
    model = write_random_bert(tmp_path / "mine", seed=1)
    line = ("--model", model, "--encoder", "bert", "tests.tiny_models:Edges", "--pool", "avg", "--task")
    assert run(*line, "entities", "similarity")[0] == 0 and set(table("leaderboard").tasks_run) == {2}
    if change == "weights":
        write_random_bert(model, seed=2)
    else:
        monkeypatch.setattr("probing.encoders.plugins.source_digests", lambda inner: ["edited"])
    out = run(*line, "similarity")[1]
    board = table("leaderboard").set_index("encoder").sort_index()
    assert list(board.tasks_run) == ([1, 2] if change == "weights" else [2, 1])
    changed = board[board.tasks_run == 1].iloc[0]
    assert changed["mean"] == changed.similarity and "the model has changed since" in " ".join(out.split())
    assert run(*line, "entities")[0] == 0 and set(table("leaderboard").tasks_run) == {2}


def test_a_row_that_all_models_share_is_counted_once(run, tmp_path):
    flags = "--encoder", "bert", "tests.tiny_models:Edges", "--task", "entities"
    assert "Rows: 3 to compute, 0 already stored" in run(*flags, "--dry-run")[1]
    assert "3 rows computed, 0 already stored" in run(*flags)[2]
    assert len(list((tmp_path / "out").glob("records/*.json"))) == 3
    assert "0 rows computed, 3 already stored" in run(*flags)[2]


def test_a_costly_encoder_reads_each_split_once_for_both_tasks(run, treebank, monkeypatch):
    texts, encode = [], Edges.encode
    monkeypatch.setattr(Edges, "encode", lambda *args: texts.append(list(args[1])) or encode(*args))
    assert run("--encoder", "bert", "tests.tiny_models:Edges", "--task", "constituents", "categories")[0] == 0
    for split in (treebank.dev, treebank.test):
        assert sum(list(map(tuple, text)) == [own.words for own in split] for text in texts) == 1


def test_each_step_is_timed_against_its_prediction(run):
    err = run("--encoder", "bert", "--task", "entities", "similarity", "--debug")[2]
    steps = re.findall(
        r"(?m)^bert .* (\w+), 1 × .* took [0-9.]+ s, predicted .* s hidden states \+ .* s (.+)$", err
    )
    assert steps == [("entities", "probe linear"), ("similarity", "cosine")]


def test_similarity_adds_the_sentence_pooling(command, flags, data, table):
    assert command("suite", *flags[2:], "--layer", "last", "--task", "similarity")[0] == 0
    assert len(table("scores")) == 7 and "sentence" in set(table("scores").pool)


def test_what_is_unavailable_is_not_run_and_costs_no_result(run, table, data, tiny_bert, tmp_path):
    line = ("--task", "entities", "similarity", "--offline", "--model", tiny_bert)
    assert run(*line)[0] == 0
    del data["wnut17"], data["ewt"]
    assert run(*line, "nobody/nothing", "--task", "entities", "relations", "similarity")[0] == 0
    ran = table("scores").query("encoder == 'bert'").groupby(["model", "task"]).status.first() == "ok"
    assert ran[str(tiny_bert)].to_dict() == {"entities": True, "relations": False, "similarity": True}
    assert len(ran["nobody/nothing"]) == 3 and not ran["nobody/nothing"].any()
    assert (
        run("--task", "relations", "--out", tmp_path / "empty")[0] == 2 and not (tmp_path / "empty").exists()
    )


def test_a_dry_run_says_what_is_unavailable_and_why(run, data, tiny_bert):
    del data["ewt"]
    line = "--offline", "--model", tiny_bert, "nobody/nothing", "--task", "relations", "similarity"
    status, out, _ = run("--dry-run", *line)
    causes = out.splitlines()[1:]
    assert status == 0 and len(causes) == 2
    assert re.search("ewt.*no connection", causes[0]) and re.search("bird.*nothing.*offline", causes[1])


def test_your_own_dataset_joins_the_leaderboard(run, flags, table, tmp_path):
    assert run("--task", "own")[0] == run("--split-seed", "1")[0] == 2
    status, _, err = run(*flags[:2], "--task", "similarity")
    assert status == 0 and table("leaderboard").own_treebank.notna().all(), err
    assert table("leaderboard")["mean"].equals(table("leaderboard").similarity)
    assert set(table("scores").dataset) == {"bird", "suite:treebank"}
    assert "0 rows computed" in run(*flags[:2], "--task", "own")[2]


def test_shards_take_whole_models(run, tiny_bert, tmp_path, table):
    line = ("--task", "similarity", "--model", tiny_bert, write_random_bert(tmp_path / "other", seed=3))
    for number in (1, 2):
        assert run(*line, "--shard", f"{number}/2")[0] == 0
        assert table("scores").groupby("model").size().tolist() == [1] * number


@pytest.mark.parametrize(
    ("task", "counts"),
    [
        ("constituents", [29200, 4592, 25375]),
        ("entities", [1975, 836, 1079]),
        ("relations", [5631, 1262, 6856]),
        ("coreference", [11031, 3803, 3560]),
        ("similarity", [0, 664, 2681]),
        ("matching", [0, 545, 2156]),
    ],
)
def test_the_examples_of_the_real_data(task, counts, shared):
    from baselines.runtime.settings import Runtime

    name = SUITE[task]
    dataset = (
        downloaded(name)
        if task == "constituents"
        else plans.load_benchmark(
            name, RunConfig(data_dir=shared / "data/suite", runtime=Runtime(offline=True))
        )
    )
    assert [len(task_named(task).of(dataset, split, 0).items) for split in ("train", "dev", "test")] == counts
