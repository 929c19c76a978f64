"""A command that has its process to itself imports less, and gives the same answers."""

import json
import subprocess
import sys
from pathlib import Path

from probing import fit_classifier
from probing.classifier import EXAMPLE

ROOT = Path(__file__).parents[3]
HEAVY = {"matplotlib", "pandas", "peft", "probing.report", "scipy.stats", "sklearn", "tabulate"}
PROGRAM = """
import gc, json, sys
from probing.cli.main import main

status = main()
imported = list(sys.modules)
import sklearn
print(json.dumps([status, gc.isenabled(), imported]), file=sys.stderr)
"""


def test_predict_imports_no_library_that_it_does_not_use(command, tiny_bert, tmp_path):
    fit_classifier(EXAMPLE, model=tiny_bert, pool="avg", layer=2, folds=3, out=tmp_path / "terms")
    line = ["predict", tmp_path / "terms", EXAMPLE]
    done = subprocess.run([sys.executable, "-c", PROGRAM, *line], cwd=ROOT, capture_output=True, check=True)
    status, collects_garbage, imported = json.loads(done.stderr.splitlines()[-1])
    assert status == 0 and collects_garbage
    assert {"nltk", "transformers"} <= set(imported) and HEAVY.intersection(imported) == set()
    assert done.stdout.decode() == command(*line)[1]


def test_a_program_that_calls_a_command_keeps_the_whole_of_nltk(tmp_path):
    (phrases := tmp_path / "phrases.txt").write_text("heart attack\n")
    line = ["embed", str(phrases), "--encoder", "span-length", "--out", str(tmp_path / "vectors.npy")]
    program = f"""
from probing.cli.main import main
assert main({line}) == 0
from nltk import BigramAssocMeasures
assert 0 < BigramAssocMeasures.fisher(2, (4, 4), 20) <= 1
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)
