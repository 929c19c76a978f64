"""run_all.sh, with a stand-in for Python that only logs what it is asked to do."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PYTHON = """#!/bin/sh
home=$(dirname "$0")/..
case "$*" in
  *'version("torch")'*) exec cat "$home/torch" ;;
  -c*|*--version) exit 0 ;;
esac
for argument in "$@"; do printf '%s|' "$argument"; done >>"$LOG"
echo >>"$LOG"
case "$*" in
  *"-m venv"*) rm -rf "$4"; mkdir -p "$4/bin"; cp "$PYTHON" "$4/bin/python" ;;
  *--editable*) exit "${FAIL:-0}" ;;
  *torch==*) echo 2.13.0 >"$home/torch" ;;
esac
"""


def executable(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


@pytest.fixture
def checkout(tmp_path):
    folder = tmp_path.resolve() / "my checkout"
    folder.mkdir()
    for name in ("run_all.sh", "setup.cfg"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture
def run_all(checkout, tmp_path):
    def run(*args, cwd=checkout, gpu=False, **variables):
        log = tmp_path / "log"
        log.write_text("")
        tools = executable(tmp_path / "tools" / "nvidia-smi", f"#!/bin/sh\nexit {int(not gpu)}\n").parent
        python = executable(tools / "python", PYTHON)
        env = {"PATH": f"{tools}{os.pathsep}{os.environ['PATH']}", "LOG": log, "PYTHON": python, **variables}
        done = subprocess.run([checkout / "run_all.sh", *args], cwd=cwd, env=env, capture_output=True)
        return done.returncode, log.read_text().splitlines()

    return run


def test_it_sets_up_once_and_passes_flags_on(run_all, checkout, tmp_path):
    status, calls = run_all()
    assert status == 0 and len(calls) == 4 and calls[1].endswith("|torch==2.13.0|")
    assert run_all() == (0, ["-m|probing.compare|"])
    assert run_all("--test", "-q")[1] == ["-m|pytest|-q|"]
    assert run_all("--train", "a b", "--test", "c", "--offline")[1] == [
        "-m|probing.compare|--train|a b|--test|c|--offline|"
    ]
    assert run_all("--quick", cwd=tmp_path)[1] == [
        f"-m|probing.compare|--out|{checkout}/results-quick|--quick|"
    ]


def test_a_broken_set_up_starts_again(run_all):
    assert run_all("--setup", FAIL="1")[0] == 2
    assert run_all("--offline") == (2, [])
    status, calls = run_all("--setup")
    assert status == 0 and calls[0].startswith("-m|venv|--clear|")


def test_a_gpu_gets_the_cuda_build(run_all):
    assert run_all("--setup", gpu=True)[1][1].endswith("|torch===2.13.0|")


def test_an_active_environment_keeps_its_torch(run_all, checkout, tmp_path):
    executable(tmp_path / "mine" / "bin" / "python", PYTHON)
    (tmp_path / "mine" / "torch").write_text("2.9.1+cu128\n")
    status, (call,) = run_all("--setup", VIRTUAL_ENV=tmp_path / "mine")
    assert status == 0 and call.endswith("|torch==2.9.1+cu128|") and not (checkout / ".venv").exists()
