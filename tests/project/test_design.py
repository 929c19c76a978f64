import ast
import subprocess
import sys
from pathlib import Path

import pytest

from probing.cli.main import COMMANDS

ROOT = Path(__file__).parents[2]


def imports(package):
    found = set()
    for path in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                found.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                found.update(f"{node.module}.{alias.name}" for alias in node.names)
    return found


@pytest.mark.parametrize(
    ("package", "forbidden"),
    [
        ("baselines", ["diora_model", "probing", "argparse"]),
        ("diora_model", ["probing", "argparse"]),
        ("probing/corpora", ["torch", "probing.methods", "probing.sweep", "probing.report", "probing.cli"]),
        ("probing/vectors", ["probing.methods", "probing.sweep", "probing.cli"]),
        ("probing/methods", ["probing.sweep", "probing.report", "probing.cli"]),
        ("probing/statistics", ["torch", "probing.methods", "probing.sweep", "probing.report"]),
        ("probing/report", ["torch", "probing.methods", "probing.sweep", "probing.cli"]),
    ],
)
def test_imports_run_one_way(package, forbidden):
    assert not [
        name for name in imports(package) for other in forbidden if f"{name}.".startswith(f"{other}.")
    ]


def test_help_and_list_load_no_heavy_library():
    script = f"""
import contextlib, sys
from probing.cli.main import main
for line in [["run", "--list"], *([name, "--help"] for name in {list(COMMANDS)})]:
    with contextlib.suppress(SystemExit):
        main(line)
    heavy = {{"torch", "transformers", "pandas", "nltk", "sklearn", "matplotlib"}} & set(sys.modules)
    assert not heavy, (line, heavy)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("usage: phrase-probe") == len(COMMANDS)
