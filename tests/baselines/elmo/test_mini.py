from collections import Counter

import pytest
import torch

from baselines import load
from baselines.elmo import MINI_FOLDER, find_elmo
from baselines.errors import Unavailable
from baselines.runtime.settings import PAPER_ELMO, Runtime
from baselines.word_vectors import load_word_vectors
from diora_model import DioraEncoder
from probing.encoders.families import family_name
from probing.encoders.registry import Registry
from tests.baselines.elmo.tiny import write_random_elmo
from tests.conftest import TREEBANK

OFFLINE = Runtime(offline=True)


def test_it_is_in_the_package_and_small():
    assert find_elmo("mini", OFFLINE).weights.parent == MINI_FOLDER
    assert sum(path.stat().st_size for path in MINI_FOLDER.iterdir()) <= 16_000_000


def test_it_has_learned_parts_of_speech_from_context():
    """A word counts if its use as a verb is nearer to a verb, and its use as a noun to a noun."""

    def told_apart(word, encoder):
        texts = f"They will {word} it .", f"She saw the {word} .", "We can reserve one .", "He has a table ."
        vectors = encoder.encode([text.split() for text in texts], [[(2, 3)], [(3, 4)]] * 2)
        uses, verb_and_noun = torch.nn.functional.normalize(vectors).split(2)
        return (uses @ verb_and_noun.T).argmax(1).tolist() == [0, 1]

    words = ["book", "plan", "watch", "report", "cook", "order", "change", "test", "paint", "visit"]
    encoders = (load("elmo", layer=layer, pool="avg", model="mini", offline=True) for layer in (0, 1))
    alone, in_context = (sum(told_apart(word, encoder) for word in words) for encoder in encoders)
    assert alone == 0 and in_context >= 7


def test_it_never_stands_in_for_the_papers_model():
    with pytest.raises(Unavailable, match="--elmo mini"):
        find_elmo(None, OFFLINE)
    names = [family_name(family, "mini") for family in ("elmo", "elmo-ci", "elmo-random")]
    assert names == ["ELMo-mini", "ELMo_CI-mini", "ELMo-mini, untrained"]
    assert family_name("elmo", PAPER_ELMO) == "ELMo"


@pytest.mark.parametrize("typed", ["mini", "./mini", "mini/"])
def test_a_users_own_elmo_in_a_folder_of_that_name_stays_theirs(typed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_random_elmo(tmp_path / "mini")
    assert find_elmo(typed, OFFLINE).weights.resolve().parent == tmp_path / "mini"
    (label,) = Registry(OFFLINE, models={"elmo": [typed]}).models("elmo")
    assert label != "mini" and family_name("elmo", label) != "ELMo-mini"


def test_another_folder_of_that_name_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mini").mkdir()
    assert find_elmo("mini", OFFLINE).weights.parent == MINI_FOLDER
    assert load_word_vectors("elmo:mini", OFFLINE).spec == "elmo:mini"


@pytest.mark.parametrize("named", [False, True])
def test_the_comparison_runs_it_beside_the_other_elmo(named, command, tmp_path, monkeypatch):
    configs = []
    monkeypatch.setattr("probing.compare.run_here", configs.append)
    monkeypatch.chdir(tmp_path)
    write_random_elmo(tmp_path / "mini")  # It is used only if it is named.
    assert command("compare", *["--elmo", "mini"] * named)[0] == 0
    registry = configs[0].registry()
    models = Counter(v.model for v in configs[0].variants(registry) if v.encoder.startswith("elmo"))
    assert models == {"./mini" if named else "": 8, "mini": 8}
    assert find_elmo(registry.source("elmo", "mini"), OFFLINE).weights.parent == MINI_FOLDER


def test_a_diora_on_it_is_not_given_the_runs_other_elmo(command, tmp_path):
    text = ("--text", TREEBANK / "train.mrg", "--no-dev", "--steps", 2, "--size", 8)
    assert command("train", *text, "--word-vectors", "elmo:mini", "--out", tmp_path / "run")[0] == 0
    other = write_random_elmo(tmp_path / "other")
    alone, beside = (DioraEncoder(tmp_path / "run/best.safetensors", elmo=elmo) for elmo in (None, other))
    phrase = [["the", "cat"]], [[(0, 2)]]
    assert torch.equal(alone.encode(*phrase), beside.encode(*phrase))
