import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from probing import load_classifier
from tests.project.pages import RELEASED_PAGES, ROOT, blocks

PAGE, TAGGING = ROOT / "docs" / "classifier.md", ROOT / "docs" / "tagging.md"
pytestmark = pytest.mark.heavy


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


def test_the_tutorial_runs_as_it_is_written():
    subprocess.run(["bash", "-e", "-c", "".join(blocks(PAGE, "sh"))], check=True)
    assert pd.read_csv("labelled.csv").prediction.tolist() == ["drug", "body part"]
    assert load_classifier("terms.safetensors").description.scores["accuracy"] > 80
    exec("".join(blocks(PAGE, "python")), names := {})
    assert names["labels"] == ["condition"] and names["scores"].mean() > 0.7
    assert names["accuracy"] > 80 and (len(names["predicted"]), len(names["table"])) == (120, 240)


def test_the_last_releases_tutorial_still_runs():
    (page,) = (page for page in RELEASED_PAGES if page.name == PAGE.name)
    subprocess.run(["bash", "-e", "-c", "".join(blocks(page, "sh"))], check=True)
    assert pd.read_csv("labelled.csv").prediction.tolist() == ["drug", "body part"]
    assert len(np.load("vectors.npy")) == 120
    exec("".join(blocks(page, "python")), names := {})
    assert names["labels"] == ["condition"] and len(names["vectors"]) == 2 and names["scores"].mean() > 0.7


def test_three_commands_lead_from_an_export_to_highlighted_text():
    subprocess.run(["bash", "-e", "-c", "".join(blocks(TAGGING, "sh"))], check=True)
    marked = re.findall(r'data-label="([^"]*)"[^>]*>([^<]*)', Path("tagged.html").read_text("utf-8"))
    assert marked == [("drug", "naproxen"), ("procedure", "knee surgery")]
    exec("".join(blocks(TAGGING, "python")), names := {})
    assert names["phrases"].phrase.tolist() == ["aspirin"] and names["f1"] > 70
