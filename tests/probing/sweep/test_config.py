import pytest

from baselines import variants
from baselines.errors import UserError
from probing.methods.table import METHODS
from probing.sweep.config import RunConfig, Shard


@pytest.mark.parametrize(
    ("args", "count"),
    [
        ((), 191),
        (("--encoder", "bert"), 180),
        (("--encoder", "elmo", "ELMo_CI"), 8),
        (("--encoder", "bert", "--pool", "avg+max", "--layer", "7"), 2),
        (("--encoder", "bert", "diora", "--subwords", "mean", "--layer", "6,7", "1-4"), 19),
        (("--encoder", "bert", "--shard", "2/3"), 60),
        (("--pool", "avg", "--layer", "1"), 6),  # ELMo has `avg` only where it is named.
        (("--encoder", "elmo", "--pool", "avg", "first", "--layer", "last"), 2),
        (("--encoder", "bert", "--pool", "extra", "--layer", "0", "50%", "6", "last"), 36),
        (("--encoder", "bert", "--subwords", "mean", "--pool", "all", "--layer", "33%"), 12),
        (("--encoder", "diora", "diora-cb", "--diora", "small", "distilled"), 3),
        (("--model", "google-bert/bert-base-uncased"), 180),
        (("--diora", "small", "distilled"), 2),
        (("--elmo", "small", "--diora-cb", "small"), 10),
        (("--encoder", "random", "--method", "cluster", "--diora", "small"), 1),
    ],
)
def test_list(command, args, count):
    status, out, err = command("run", "--list", *args)
    assert (status, len(set(out.splitlines())), err) == (0, count, "")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("--encoder", "dioraa"), "diora or diora-cb"),
        (("--encoder", "bert", "--layer", "13"), "1 to 12"),
        (("--encoder", "bert", "elmo", "--layer", "7"), "0 to 2, all"),
        (("--encoder", "diora", "--pool", "max"), "pool"),
        (("--encoder", "bert", "--layer", ","), "no layer ,"),
        (("--shard", "0/2"), "0/2"),
        (("--trees", "gold"), "--method cluster"),
        (("--max-memory", "lots"), "lots"),
        (("--task", "similarity", "--seeds", "2"), "--seeds"),
        (("--encoder", "diora", "--model", "gpt2"), "--model"),
        (("--encoder", "diora", "--elmo", "small"), "--elmo"),
        (("--encoder", "diora-cb", "--diora", "small"), "--diora"),
    ],
)
def test_mistakes(command, args, message):
    status, out, err = command("run", "--list", *args)
    assert (status, out) == (2, "") and message in err


def test_shards_keep_shared_blocks_together():
    parts = [RunConfig(shard=Shard(number, 4)).in_shard(variants("bert")) for number in range(1, 5)]
    assert sorted(map(str, sum(parts, []))) == sorted(map(str, variants("bert")))
    layers = [{(v.subwords, layer) for v in part for layer in v.layers} for part in parts]
    assert sum(map(len, layers)) == 24


def test_a_method_never_runs_as_another(monkeypatch):
    assert RunConfig(method="cosine").tasks_for() == ["similarity"]
    monkeypatch.setitem(METHODS, "knn", METHODS["probe"])
    with pytest.raises(UserError, match="--method probe"):
        RunConfig(method="knn").tasks_for()


@pytest.mark.parametrize(("protocol", "has_elmo"), [("compare", True), ("run", False)])
def test_a_comparison_under_one_pooling_keeps_elmo(protocol, has_elmo, tiny_bert):
    models = {"model": [str(tiny_bert)], "elmo": ["mini"]}
    config = RunConfig(protocol=protocol, encoders=["all"], axes={"pool": ["avg"]}, models=models)
    assert ("elmo" in {variant.encoder for variant in config.variants(config.registry())}) == has_elmo
