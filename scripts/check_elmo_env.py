"""Sets up an environment for allennlp, which cannot share ours, and runs its ELMo there."""

from __future__ import annotations

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import torch

from baselines.encoder import Sentences
from baselines.errors import UserError

ROOT = Path(__file__).resolve().parents[1]
REQUIREMENTS = ("allennlp==2.10.1", "numpy<2")


def add_environment_flags(parser: argparse.ArgumentParser) -> None:
    """`--venv` and `--python`."""
    parser.add_argument(
        "--venv", type=Path, default=ROOT / ".venv-allennlp", help="made if missing (default: .venv-allennlp)"
    )
    parser.add_argument("--python", default="python3.10", help="makes it (default: python3.10)")


def set_up(venv: Path, python: str) -> Path:
    """The interpreter of an environment with allennlp, installed by `python` where it is missing."""
    interpreter, done = venv / "bin" / "python", venv / "allennlp-installed"
    if done.exists():
        return interpreter
    if not interpreter.exists():
        is_310 = [python, "-c", "import sys; sys.exit(sys.version_info[:2] != (3, 10))"]
        if not shutil.which(python) or subprocess.run(is_310, capture_output=True).returncode:
            raise UserError(f"allennlp needs Python 3.10, and {python} does not run one. Pass --python PATH")
        _must_succeed(python, "-m", "venv", str(venv))
    print(f"Installing allennlp into {venv} (over 2 GB)", file=sys.stderr)
    _must_succeed(
        str(interpreter), "-m", "pip", "install", "-q", "--no-compile", "--prefer-binary", *REQUIREMENTS
    )
    done.touch()
    return interpreter


def _must_succeed(*command: str) -> None:
    if subprocess.run(command).returncode:
        raise UserError(f"this failed: {' '.join(command)}")


@contextmanager
def allennlp_elmo(interpreter: Path, model: Path) -> Iterator[Callable[..., tuple[np.ndarray, float]]]:
    """Yield `run(sentences, batch_size, without=None) -> (layers, seconds)`, on as many threads as we use."""
    peer = Path(__file__).with_name("check_elmo_peer.py")
    command = [str(interpreter), str(peer), str(model), str(torch.get_num_threads())]
    with (
        tempfile.TemporaryDirectory() as scratch,
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log) as process,
    ):
        output = f"{scratch}/layers.npy"

        def run(
            sentences: Sentences, batch_size: int, without: str | None = None
        ) -> tuple[np.ndarray, float]:
            request = {"sentences": sentences, "batch_size": batch_size, "without": without, "output": output}
            with suppress(BrokenPipeError):
                process.stdin.write(json.dumps(request).encode() + b"\n")
                process.stdin.flush()
            if not (answer := process.stdout.readline()):
                log.seek(0)
                raise UserError(f"allennlp stopped:\n{log.read()[-2000:]}")
            return np.load(output), float(answer)

        yield run
