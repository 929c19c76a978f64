import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.conftest import TREEBANK

ROOT = Path(__file__).parents[2]
PACKAGES = ("baselines", "diora_model", "probing")


@pytest.mark.heavy
def test_the_wheel_holds_every_file_and_runs_outside_the_checkout(tmp_path):
    source = tmp_path / "source"
    for package in PACKAGES:
        shutil.copytree(ROOT / package, source / package, ignore=shutil.ignore_patterns("__pycache__"))
    wanted = {path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()}
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, source], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    assert wanted <= set(zipfile.ZipFile(wheel).namelist())

    site = tmp_path / "site"
    subprocess.run([*pip, "install", "--no-deps", "--target", site, wheel], check=True)
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "check": True, "text": True}
    where = [sys.executable, "-c", "import probing; print(probing.__file__)"]
    assert subprocess.run(where, capture_output=True, **options).stdout.startswith(str(site))
    subprocess.run(
        [site / "bin" / "phrase-probe", "run", "--data", TREEBANK, "--encoder", "diora-cb"], **options
    )
    assert "DIORA" in (tmp_path / "results" / "report.html").read_text("utf-8")
