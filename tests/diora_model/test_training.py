import csv
import subprocess
import sys
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch

from baselines.errors import UnusableFolder, UserError
from diora_model import Diora, DioraEncoder
from diora_model.checkpoint import Checkpoint, read_checkpoint
from diora_model.layout import cell_index
from diora_model.training.batches import SpanPrior, TrainingText, fitting_sentences, split_at_pauses
from diora_model.training.recipes import RECIPES
from diora_model.training.trainer import Dev, RunFolder, train
from tests.baselines.elmo.tiny import write_random_elmo

TREEBANK = Path(__file__).parents[1] / "data" / "treebank"


def log_of(folder):
    return list(csv.DictReader((folder / "log.csv").read_text().splitlines()))


def write_text(path, sentences):
    path.write_text("".join(" ".join(words) + "\n" for words in sentences))
    return path


@pytest.mark.parametrize("fatal_write", [1, 2, 3, 4])
def test_a_run_killed_at_any_write_ends_with_the_same_bytes(
    sentences, recipe, trained, tmp_path, monkeypatch, fatal_write
):
    write, writes = Checkpoint.write, []

    def dying(checkpoint, path):
        writes.append(path)
        if len(writes) == fatal_write:
            raise KeyboardInterrupt
        write(checkpoint, path)

    monkeypatch.setattr(Checkpoint, "write", dying)
    with pytest.raises(KeyboardInterrupt):
        train(sentences, recipe, tmp_path)
    train(sentences, recipe, tmp_path)
    for name in ("last.safetensors", "best.safetensors", "log.csv"):
        assert (tmp_path / name).read_bytes() == trained.with_name(name).read_bytes()


def test_a_finished_run_can_be_lengthened_but_not_changed(sentences, recipe, trained, tmp_path):
    train(sentences, replace(recipe, steps=2), tmp_path)
    with pytest.raises(UserError, match="seed was 0, not 1"):
        train(sentences, replace(recipe, seed=1), tmp_path)
    with pytest.raises(UserError, match="text was"):
        train(sentences[1:], recipe, tmp_path)
    train(sentences, recipe, tmp_path)
    assert (tmp_path / "last.safetensors").read_bytes() == trained.read_bytes()


def test_the_best_checkpoint_is_the_one_with_the_best_dev_score(sentences, recipe, tmp_path):
    scores = iter([10.0, 30.0, 20.0])
    best = train(sentences, recipe, tmp_path, dev=Dev(sentences[:3], lambda trees: next(scores), "toy trees"))
    assert [(row["step"], row["dev_f1"]) for row in log_of(tmp_path)] == [
        ("2", "10.00"),
        ("4", "30.00"),
        ("6", "20.00"),
    ]
    assert read_checkpoint(best).training["history"][-1][0] == 4
    assert DioraEncoder(best).about["chosen_on"] == "toy trees"


def test_a_nan_loss_stops_the_run_and_keeps_the_last_checkpoint(sentences, recipe, tmp_path, monkeypatch):
    train(sentences, replace(recipe, steps=2), tmp_path)
    before, loss = (tmp_path / "last.safetensors").read_bytes(), Diora.loss
    monkeypatch.setattr(Diora, "loss", lambda *args: loss(*args) * torch.nan)
    with pytest.raises(UserError, match="step 3: .* not finite.*intact, from step 2"):
        train(sentences, recipe, tmp_path)
    assert (tmp_path / "last.safetensors").read_bytes() == before


def test_two_runs_cannot_share_a_folder(sentences, recipe, tmp_path):
    with RunFolder(tmp_path).opened("cpu"), pytest.raises(UnusableFolder):
        train(sentences, recipe, tmp_path)


def test_batches_have_one_length_and_negatives_follow_counts_to_the_three_quarters():
    sentences = [["A"] * 16, ["b", "c", "d"], ["too", "short"], ["long"] * 21]
    text = TrainingText(fitting_sentences(sentences, RECIPES["paper"]))
    assert text.vocabulary == ["a", "b", "c", "d"]
    batches = list(islice(text.batches(2, 1, seed=0), 1500))
    assert {words.shape for words, _ in batches} == {(2, 3), (2, 16)}
    assert np.mean([negatives[0] == 0 for _, negatives in batches]) == pytest.approx(8 / 11, abs=0.03)
    assert sorted(next(text.batches(2, 100, seed=0))[1]) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a , b c", ["a , b c"]),
        ("a , b ; c d e .", ["a , b ;", "c d e ."]),
        ("a b c d e , f", ["a b c d e ,", "f"]),
    ],
)
def test_long_sentences_are_cut_at_pauses(text, expected):
    assert [" ".join(piece) for piece in split_at_pauses(text.split(), 4)] == expected


def test_the_prior_rewards_segment_ends_and_penalises_cuts(recipe):
    vocabulary, words, cpu = ["a", ","], np.array([[0, 0, 0, 1, 0, 0]]), torch.device("cpu")
    prior = SpanPrior(vocabulary, replace(recipe, warm_up=10, right_bias=0.25, mark_penalty=3.0), cpu)
    spans = [(0, 2), (1, 3), (4, 6), (0, 4), (2, 5), (2, 6), (3, 6)]
    cells = [cell_index(6, end - start - 1, start) for start, end in spans]
    assert prior(words, 5)[cells, 0].tolist() == [0, 0.5, 0.5, -3, -3, -2.5, 0.5]
    assert prior(words, 50)[cells[1], 0] == 0.25
    assert SpanPrior(vocabulary, RECIPES["paper"], cpu)(words, 1) is None


def test_the_paper_recipe_trains_on_elmos_character_cnn(command, sentences, tmp_path):
    elmo = write_random_elmo(tmp_path / "elmo")
    text = write_text(tmp_path / "text.txt", [words for words in sentences if len(words) == 6])
    flags = ["--recipe", "paper", "--steps", 16, "--eval-every", 4, "--no-dev", "--cache-dir", tmp_path]
    status, _, err = command("train", "--text", text, "--elmo", elmo, "--out", tmp_path / "run", *flags)
    assert status == 0, err
    losses = [float(row["loss"]) for row in log_of(tmp_path / "run")]
    assert losses[-1] < 0.8 * losses[0]
    saved = read_checkpoint(tmp_path / "run" / "best.safetensors")
    appendix = {"batch_size": 32, "size": 400, "learning_rate": 0.002, "clip": 5, "negatives": 100}
    appendix |= {"max_words": 20, "layers": 2, "shared": True, "sharpness": 1, "initialisation": "normal"}
    assert appendix.items() <= saved.training["settings"].items()
    assert saved.model.embedding_size == 16


def test_text_that_is_all_in_the_treebank_is_refused_with_that_cause(command, glove, tmp_path):
    flags = ["--data", TREEBANK, "--word-vectors", glove, "--out", tmp_path / "run"]
    status, _, err = command("train", "--text", TREEBANK / "train.mrg", *flags)
    assert status == 2 and "--keep-train-text" in err


def test_the_command_scores_dev_trees_and_leaves_the_treebanks_sentences_out(
    command, sentences, glove, tmp_path
):
    text = write_text(tmp_path / "text.txt", sentences)
    flags = [
        "--word-vectors",
        glove,
        "--data",
        TREEBANK,
        "--steps",
        1,
        "--size",
        8,
        "--codes",
        3,
        "--layers",
        3,
    ]
    status, _, err = command("train", "--text", text, TREEBANK, "--out", tmp_path / "run", *flags)
    assert status == 0, err
    assert 0 < float(log_of(tmp_path / "run")[0]["dev_f1"]) < 100
    encoder = DioraEncoder(tmp_path / "run" / "best.safetensors", kind="diora-cb-scores")
    assert (encoder.dim, encoder.model.architecture.layers) == (6, 3)
    assert (
        encoder.about["trained_on"]
        == f"{len(set(map(tuple, sentences)))} sentences and pieces of text.txt, treebank"
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--layers", 6], "layers"),
        (["--max-words", 401], "400"),
        (["--clip", "inf"], "clip"),
        (["--averaging", 1], "averaging"),
        (["--right-bias", -1], "right bias"),
        (["--elmo", "mini"], "--word-vectors"),
        (["--learning-rate", "nan"], "learning rate"),
        (["--max-words", 4], "no sentence of 3 to 4 words"),
        (["--word-vectors", "glove.txt"], "glove.txt: No such file"),
        (["--data", TREEBANK], "--no-dev reads no treebank"),
    ],
)
def test_mistakes_end_in_a_short_message(command, sentences, glove, tmp_path, flags, message):
    text = write_text(tmp_path / "text.txt", sentences)
    status, _, err = command(
        "train", "--text", text, "--word-vectors", glove, "--no-dev", "--out", tmp_path, *flags
    )
    assert status == 2
    assert message in err


@pytest.mark.heavy
def test_two_processes_match_one_with_the_doubled_batch(command, sentences, glove, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    text = write_text(tmp_path / "text.txt", sentences)
    flags = [
        "--text",
        text,
        "--word-vectors",
        glove,
        "--no-dev",
        "--device",
        "cpu",
        "--size",
        12,
        "--codes",
        3,
    ]
    flags += ["--eval-every", 2]
    assert command("train", *flags, "--steps", 6, "--batch-size", 8, "--out", tmp_path / "one")[0] == 0
    assert command("train", *flags, "--steps", 2, "--batch-size", 8, "--out", tmp_path / "two")[0] == 0
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        2,
        "--rdzv-backend",
        "c10d",
    ]
    torchrun += ["--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1", "-m", "probing.train"]
    flags += ["--steps", 6, "--batch-size", 4, "--out", tmp_path / "two"]
    done = subprocess.run(list(map(str, torchrun + flags)), capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("resuming after step 2") == 1
    one, two = (read_checkpoint(tmp_path / name / "last.safetensors") for name in ("one", "two"))
    torch.testing.assert_close(one.state, two.state, atol=1e-5, rtol=1e-4)
    np.testing.assert_allclose(
        *([row[1] for row in run.training["history"]] for run in (one, two)), atol=1e-5
    )


def test_the_appendix_recipe_is_fast_with_the_appendixs_sizes():
    fast, appendix = RECIPES["fast"].flat(), RECIPES["appendix"].flat()
    changes = {"size": 400, "batch_size": 32, "learning_rate": 0.002, "steps": 4000}
    assert appendix == fast | changes
