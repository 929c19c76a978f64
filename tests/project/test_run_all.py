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
  *uninstall*) rm "$home/torch" ;;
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
    def run(*args, cwd=checkout, gpu="", **variables):
        log = tmp_path / "log"
        log.write_text("")
        tools = tmp_path / "tools"
        executable(tools / "nvidia-smi", f"#!/bin/sh\necho {gpu}\nexit {int(not gpu)}\n")
        executable(tools / "uname", "#!/bin/sh\necho Linux\n")
        python = executable(tools / "python", PYTHON)
        env = {"PATH": f"{tools}{os.pathsep}{os.environ['PATH']}", "LOG": log, "PYTHON": python, **variables}
        done = subprocess.run([checkout / "run_all.sh", *args], cwd=cwd, env=env, capture_output=True)
        run.stderr = done.stderr.decode()
        return done.returncode, log.read_text().splitlines()

    return run


def test_it_sets_up_once_and_passes_flags_on(run_all, checkout, tmp_path):
    status, calls = run_all()
    assert status == 0 and len(calls) == 4 and calls[1].endswith("|torch==2.13.0|")
    assert run_all() == (0, ["-m|probing.compare|"])
    assert run_all("--test", "-q")[1] == ["-m|pytest|-n|auto|--maxprocesses|4|--dist|loadfile|-q|"]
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


@pytest.mark.parametrize(
    ("gpu", "fits"),
    [("7.5, 580.65.06", True), ("12.0, 590.1", True), ("7.0, 580.1", False), ("8.0, 535.2", False)],
)
def test_a_gpu_gets_the_cuda_build_and_a_warning_if_it_does_not_fit(run_all, gpu, fits):
    assert run_all("--setup", gpu=gpu)[1][1].endswith("|torch===2.13.0|")
    assert ("needs the CUDA 12.6 build" not in run_all.stderr) == fits


def test_a_variable_names_another_build(run_all):
    run_all("--setup")
    assert "gigabytes" in run_all.stderr and "PHRASE_PROBE_TORCH_INDEX" in run_all.stderr
    other = {"PHRASE_PROBE_TORCH_INDEX": "http://127.0.0.1/cpu"}
    status, calls = run_all("--setup", **other)
    assert status == 0 and calls[1].endswith("|--index-url|http://127.0.0.1/cpu|torch==2.13.0|")
    assert "gigabytes" not in run_all.stderr
    assert run_all("--setup", **other) == run_all("--setup") == (0, [])


def test_an_active_environment_keeps_its_torch(run_all, checkout, tmp_path):
    executable(tmp_path / "mine" / "bin" / "python", PYTHON)
    (tmp_path / "mine" / "torch").write_text("2.9.1+cu128\n")
    status, (call,) = run_all("--setup", VIRTUAL_ENV=tmp_path / "mine")
    assert status == 0 and call.endswith("|torch==2.9.1+cu128|") and not (checkout / ".venv").exists()
