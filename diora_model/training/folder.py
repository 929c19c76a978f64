"""A run's folder: its best and its last checkpoint, and its log."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from baselines.errors import UserError
from baselines.runtime.files import write_atomically
from diora_model.checkpoint import Checkpoint, read_checkpoint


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

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / "train.lock")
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
        before = saved.training.get("settings", {})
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
            raise UserError(f"{self.last} is missing, so that run cannot go on. Give another --out")
        return None, []

    def save(self, checkpoint: Checkpoint, history: list[LogRow]) -> None:
        """Record the checkpoint that belongs to the last row of `history`."""
        checkpoint = replace(checkpoint, training={**checkpoint.training, "history": history})
        if best_row(history) is history[-1]:
            replace(checkpoint, state={}).write(self.best)
        checkpoint.write(self.last)
        self.write_log(history)

    def write_log(self, history: list[LogRow]) -> None:
        lines = [f"{step},{loss:.4f},{'' if f1 is None else f'{f1:.2f}'}" for step, loss, f1 in history]
        write_atomically(self.log, "\n".join([",".join(LogRow._fields), *lines, ""]))
