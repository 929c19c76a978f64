import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

from probing.cli.commands import COMMANDS

ROOT = Path(__file__).parents[2]


# Each imports only from those before it. The modules directly in `probing` are the commands, which come last.
SUBPACKAGES = "corpora bracketing tasks records encoders vectors methods status statistics"
SUBPACKAGES += " report sweep embedding matching classifier parsing ablations cli"
ORDER = ["baselines", "diora_model", *(f"probing.{name}" for name in SUBPACKAGES.split())]
LIGHT = {
    "probing.corpora": "torch",
    "probing.tasks": "torch",
    "probing.statistics": "torch",
    "probing.report": "torch",
}
LIGHT |= {"baselines": "argparse", "diora_model": "argparse"}


@pytest.fixture(scope="module")
def imports():
    """What each module imports, wherever in it the statement stands."""
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for package in ("baselines", "diora_model", "probing")
        for path in (ROOT / package).rglob("*.py")
    }
    found = {module: set() for module in paths}
    for module, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                found[module].update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                found[module].update(name if name in paths else node.module for name in names)
    return found


def place(module):
    return next((n for n, name in enumerate(ORDER) if f"{module}.".startswith(f"{name}.")), len(ORDER))


def test_every_subpackage_is_in_the_order():
    assert {f"probing.{path.parent.name}" for path in ROOT.glob("probing/*/__init__.py")} <= set(ORDER[2:])


def test_imports_run_one_way(imports):
    ours = [(module, other) for module, own in imports.items() for other in own if other in imports]
    # Any module may ask `probing` for its version.
    assert [pair for pair in ours if place(pair[1]) > place(pair[0]) and pair[1] != "probing"] == []


def test_no_modules_import_each_other_in_a_circle(imports):
    graph = {module: own - {"probing"} for module, own in imports.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= set(imports)


@pytest.mark.parametrize(("package", "library"), LIGHT.items())
def test_packages_keep_to_their_job(imports, package, library):
    assert [module for module, own in imports.items() if module.startswith(package) and library in own] == []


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
