import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from baselines.errors import UserError
from diora_model.checkpoint import read_checkpoint
from diora_model.training.trainer import train

# Written by version 0.1: `train` with FLAGS, `--recipe paper --steps 2`, into run/.
RELEASE = Path(__file__).parents[1] / "data" / "diora-0.1"
FLAGS = ["--size", 4, "--batch-size", 2, "--eval-every", 2, "--no-dev", "--device", "cpu"]
FLAGS += ["--text", RELEASE / "nli", "--word-vectors", RELEASE / "vectors.txt"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("beside_a_run", [False, True])
@pytest.mark.parametrize("name", ["best.safetensors", "last.safetensors", "log.csv", "train.lock"])
def test_a_users_file_stops_training_before_any_work(command, tmp_path, name, beside_a_run):
    if beside_a_run:
        shutil.copytree(RELEASE / "run", tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    status, _, err = command("train", "--text", "absent", "--data", "absent", "--out", tmp_path)
    assert status == 2 and str(tmp_path / name) in err
    assert contents(tmp_path) == before


def test_another_runs_checkpoint_and_a_longer_log_are_the_users(sentences, recipe, trained, tmp_path):
    train(sentences, replace(recipe, steps=2), tmp_path)
    shutil.copy(RELEASE / "run" / "best.safetensors", tmp_path)
    shutil.copy(trained.with_name("log.csv"), tmp_path)
    with pytest.raises(UserError, match="best.safetensors, .*log.csv"):
        train(sentences, recipe, tmp_path)


def test_a_folder_of_the_release_resumes_on_the_text_as_it_was_read_then(command, tmp_path):
    shutil.copytree(RELEASE / "run", tmp_path, dirs_exist_ok=True)
    for steps in (4, 6):
        status, _, err = command("train", *FLAGS, "--recipe", "paper", "--steps", steps, "--out", tmp_path)
        assert status == 0 and f"step {steps - 2}: " not in err and f"step {steps}: " in err
    found, expected = map(read_checkpoint, (tmp_path / "best.safetensors", RELEASE / "step-6.safetensors"))
    torch.testing.assert_close(found.model.state_dict(), expected.model.state_dict(), atol=1e-4, rtol=1e-4)


def test_a_folder_of_the_release_knows_its_text_by_name(command, tmp_path):
    shutil.copytree(RELEASE / "run", run := tmp_path / "run")
    for name, expected in (("other", 2), ("nli", 0)):
        (tmp_path / name).write_text("a b c\nb c a\n")
        flags = [tmp_path / name if flag == RELEASE / "nli" else flag for flag in FLAGS]
        assert command("train", *flags, "--recipe", "paper", "--steps", 4, "--out", run)[0] == expected


def test_the_paper_recipe_reads_the_train_files_with_their_repeats(command, tmp_path):
    rows = map(json.loads, (RELEASE / "nli" / "snli_1.0_train.jsonl").read_text().splitlines())
    expected = 2 * sum(row["gold_label"] != "-" for row in rows)
    for recipe, sentences in ("paper", expected), ("fast", 7):
        command("train", *FLAGS, "--recipe", recipe, "--steps", 1, "--out", tmp_path / recipe)
        facts = read_checkpoint(tmp_path / recipe / "best.safetensors").training
        assert int(facts["trained_on"].split()[0]) == sentences


@pytest.mark.heavy
def test_a_closed_pipe_does_not_end_training(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    words = [sys.executable, "-m", "probing.train", *FLAGS, "--steps", 6, "--out", tmp_path]
    done = subprocess.run(list(map(str, words)), stdout=writer, stderr=writer, timeout=300)
    os.close(writer)
    assert done.returncode == 0
    assert (tmp_path / "log.csv").read_text().splitlines()[-1].startswith("6,")
