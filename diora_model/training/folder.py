"""A run's folder: its best and its last checkpoint, and its log."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from os.path import lexists
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from baselines.errors import UserError, newer_format
from baselines.runtime.files import write_atomically
from diora_model.checkpoint import Checkpoint, read_checkpoint
from diora_model.training.recipes import Recipe

# Of a run. Format 2 reads its text with today's readers. Format 1 has no number in its checkpoints.
FORMAT_VERSION = 2


class LogRow(NamedTuple):
    """The mean loss since the row before, and the dev score at `step` if there are dev trees."""

    step: int
    loss: float
    dev_f1: float | None


def best_row(history: list[LogRow]) -> LogRow:
    """The first row with the highest dev score; without dev trees, the last row."""
    return max(history, key=lambda row: row.step if row.dev_f1 is None else row.dev_f1)


class RunFolder:
    """The last checkpoint holds the log's rows too, so that the two cannot drift apart in a crash.

    Attributes:
        best: the checkpoint of `best_row`.
        last: the newest one, with what is needed to resume.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.best, self.last, self.log = (
            path / "best.safetensors",
            path / "last.safetensors",
            path / "log.csv",
        )
        self._lock = path / "train.lock"

    def check(self) -> int:
        """The format of the run in the folder, or today's if there is none.

        Raises:
            UserError: a file has one of our names, and is no part of one run.
        """
        if lexists(self.path) and not self.path.is_dir():
            raise UserError(f"{self.path} is a file, and a folder is needed. Give another --out")
        # A running process writes its log after its checkpoint, so the log is read first.
        log = self.log.read_bytes().replace(b"\r\n", b"\n") if self.log.is_file() else b""
        runs = {path: _run_facts(path) for path in (self.last, self.best) if lexists(path)}
        run = next(filter(None, runs.values()), {})
        ours = {path: bool(facts) and _identity(facts) == _identity(run) for path, facts in runs.items()}
        ours[self.log] = bool(run and log) and _log_text(run["history"]).encode().startswith(log)
        ours[self._lock] = self._lock.is_file() and not self._lock.stat().st_size
        if others := [str(path) for path, own in ours.items() if lexists(path) and not own]:
            raise UserError(
                f"damaged, edited or not written by this training run: {', '.join(others)}. "
                "Move what you want to keep, or give another --out"
            )
        if (version := run.get("format", 1) if run else FORMAT_VERSION) > FORMAT_VERSION:
            raise newer_format(self.path, version)
        return version

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._lock)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise UserError(f"another run is training in {self.path}. Give another --out") from None
        try:
            yield
        finally:
            lock.release()

    def resume(self, settings: Mapping[str, Any]) -> tuple[Checkpoint | None, list[LogRow]]:
        """The last checkpoint and the log so far, if the folder holds a run with these settings."""
        newest = next((path for path in (self.last, self.best) if path.exists()), None)
        if newest is None:
            return None, []
        saved = read_checkpoint(newest)
        # A setting that is newer than the run had its default then.
        before = _identity(saved.training)
        changes = [
            f"{name.replace('_', ' ')} was {before.get(name)}, not {value}"
            for name, value in settings.items()
            if before.get(name) != value and name != "steps"
        ]
        if changes:
            raise UserError(f"{self.path} holds another run ({'; '.join(changes)}). Give another --out")
        history = [LogRow(*row) for row in saved.training["history"]]
        if saved.state:
            return saved, history
        # A run that was killed between its first two files has lost little.
        if history[-1].step > settings["eval_every"]:
            raise UserError(f"{self.last} is missing, so that run cannot resume. Give another --out")
        return None, []

    def save(self, checkpoint: Checkpoint, history: list[LogRow]) -> None:
        """Record the checkpoint that belongs to the last row of `history`."""
        checkpoint = replace(checkpoint, training={**checkpoint.training, "history": history})
        if best_row(history) is history[-1]:
            replace(checkpoint, state={}).write(self.best)
        checkpoint.write(self.last)
        self.write_log(history)

    def write_log(self, history: list[LogRow]) -> None:
        write_atomically(self.log, _log_text(history))


def _log_text(history: list[LogRow]) -> str:
    lines = [f"{step},{loss:.4f},{'' if f1 is None else f'{f1:.2f}'}" for step, loss, f1 in history]
    return "\n".join([",".join(LogRow._fields), *lines, ""])


def _run_facts(path: Path) -> Mapping[str, Any]:
    """What a checkpoint records of its run; nothing if the file is not from a run."""
    try:
        facts = read_checkpoint(path).training
    except UserError:
        return {}
    return facts if {"settings", "history"} <= facts.keys() else {}


def _identity(facts: Mapping[str, Any]) -> dict[str, Any]:
    return Recipe().flat() | {"guide": None} | facts["settings"] | {"steps": None}
