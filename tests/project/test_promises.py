"""What was written against an earlier release still works, and what it stored opens whole.

test_examples.py runs the last release's examples. Classifiers, and the first release's results and training
folder, are tested beside the code that reads them.
"""

import argparse
import json
import shutil
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
import torch

from diora_model import DioraEncoder
from diora_model.checkpoint import read_checkpoint
from probing.records.store import Store
from probing.report.csv_files import read_csv
from tests.conftest import TREEBANK

FIRST, SECOND = TREEBANK.parent / "release-0.1", TREEBANK.parent / "release-0.2"
TEXT, VECTORS = (TREEBANK.parent / "diora-0.1" / name for name in ("nli", "vectors.txt"))
FLAGS = {
    f"{name} of {release.name}": flags
    for release in (FIRST, SECOND)
    for name, flags in json.loads((release / "flags.json").read_text()).items()
}


@pytest.mark.parametrize("name", FLAGS)
def test_every_flag_takes_what_it_took(name):
    import_module(f"probing.{name.split()[0]}").add_arguments(parser := argparse.ArgumentParser())
    now = {flag: action for action in parser._actions for flag in action.option_strings}
    for flag, (values, choices) in FLAGS[name].items():
        assert now[flag].nargs == values or (values, now[flag].nargs) == (None, "+"), flag
        assert now[flag].choices is None or set(choices or ["anything"]) <= set(
            map(str, now[flag].choices)
        ), flag


def test_an_export_is_written_as_it_was(command, tmp_path):
    line = ("export", "--encoder", "span-length", "--split", "dev", "--data", TREEBANK, "--out", tmp_path)
    assert command(*line)[0] == 0
    then, now = FIRST / "export", tmp_path
    assert np.array_equal(np.load(then / "vectors.npy"), np.load(now / "vectors.npy"))
    assert read_csv(then / "index.csv").equals(read_csv(now / "index.csv"))
    assert (then / "sentences.jsonl").read_text() == (now / "sentences.jsonl").read_text()
    facts = [json.loads((folder / "about.json").read_text()) | {"provenance": None} for folder in (then, now)]
    assert facts[0] == facts[1]


def test_results_give_the_tables_that_they_gave(command, tmp_path):
    out = shutil.copytree(SECOND / "results", tmp_path / "out")
    status, text, _ = command("tables", "--out", out)
    assert status == 0 and text.splitlines()[0].count("DIORA") == 1  # Outdated rows are of the same family.
    assert len(Store(out).records()) == len(list(out.glob("records/*.json")))
    for path in (SECOND / "results").glob("*.csv"):
        # Cross-validation's rows are outdated now, and `seed_sd` has taken the place of `seed_std`.
        before = pd.read_csv(path).drop(columns=["outdated", "seed_std"], errors="ignore")
        before = before.replace("shipped", "small")
        pd.testing.assert_frame_equal(pd.read_csv(out / path.name)[before.columns], before, obj=path.name)


def test_published_results_are_computed_again_and_compared(command, tmp_path):
    out = shutil.copytree(SECOND / "results", tmp_path / "out")
    before = {record.row: record.score for record in Store(out).records()}
    status, _, err = command("run", "--diora", "small", "--data", TREEBANK, "--out", out)
    assert status == 0 and "2 rows computed" in err
    assert {record.row: record.score for record in Store(out).records()} == pytest.approx(before, abs=1)


def test_a_checkpoint_gives_the_vectors_that_it_gave():
    encoder = DioraEncoder(SECOND / "run" / "best.safetensors", kind="diora-cb", word_vectors=VECTORS)
    words = [line.split()[0] for line in VECTORS.read_text().splitlines()[:4]]
    assert np.allclose(encoder.encode([words], [[(0, 2), (1, 4)]]), np.load(SECOND / "cells.npy"), atol=1e-5)


def test_a_training_folder_goes_on_as_it_would_have(command, tmp_path):
    run = shutil.copytree(SECOND / "run", tmp_path / "run")
    flags = "--hard-chart --codes 3 --size 4 --batch-size 2 --eval-every 2 --no-dev --device cpu --steps 4"
    assert command("train", *flags.split(), "--text", TEXT, "--word-vectors", VECTORS, "--out", run)[0] == 0
    found, expected = map(read_checkpoint, (run / "last.safetensors", SECOND / "step-4.safetensors"))
    torch.testing.assert_close(found.model.state_dict(), expected.model.state_dict(), atol=1e-4, rtol=1e-4)


def test_embed_knows_its_earlier_files_and_gives_their_vectors(command, tmp_path):
    for name in ("vectors.npy", "vectors.npy.json"):
        shutil.copy(SECOND / name, tmp_path)
    (phrases := tmp_path / "phrases.txt").write_text("the cat\na small dog\n")
    assert command("embed", phrases, "--diora", "small", "--out", tmp_path / "vectors.npy")[0] == 0
    assert np.allclose(np.load(tmp_path / "vectors.npy"), np.load(SECOND / "vectors.npy"), atol=1e-4)
