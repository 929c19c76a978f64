"""What the trainers of ELMo and DIORA share: batches, gradient steps, the run's folder and the loop."""

from __future__ import annotations

import logging
import os
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from os.path import lexists
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
import torch
from filelock import FileLock, Timeout
from safetensors.torch import load
from torch import Tensor, distributed, nn

from baselines.errors import TrainingStopped, UnusableFolder, UserError, newer_format
from baselines.runtime.devices import arithmetic, is_out_of_memory, resolve_device
from baselines.runtime.files import digest, write_atomically
from baselines.runtime.progress import progress

Value = TypeVar("Value")

_ADAM_STATE = ("step", "exp_avg", "exp_avg_sq")

log = logging.getLogger(__name__)


class SentencesByLength:
    """A text as word indices, grouped so that a batch needs no padding.

    Attributes:
        vocabulary: the word types, in order of first appearance.
        groups: for each sentence length, indices into the vocabulary of shape (sentences, length).
        fingerprint: a hash of the sentences.
    """

    def __init__(self, sentences: Iterable[Sequence[str]]) -> None:
        index: dict[str, int] = {}
        by_length = defaultdict(list)
        for words in sentences:
            by_length[len(words)].append([index.setdefault(word, len(index)) for word in words])
        self.vocabulary = list(index)
        self.fingerprint = digest(self.vocabulary, by_length)
        self.groups = [np.array(by_length[length], dtype=np.int64) for length in sorted(by_length)]

    @property
    def size(self) -> int:
        """The number of sentences."""
        return sum(map(len, self.groups))

    @property
    def counts(self) -> np.ndarray:
        """How often each word of the vocabulary occurs."""
        words = np.concatenate([group.ravel() for group in self.groups])
        return np.bincount(words, minlength=len(self.vocabulary))

    def shuffled(self, batch_size: Callable[[int], int], seed: int) -> Iterator[np.ndarray]:
        """Endless batches of shape (batch_size(length), length), in which all sentences are equally frequent.

        The stream depends on the arguments alone, so every process and every resumed run sees the same one.
        """
        sizes = [batch_size(group.shape[1]) for group in self.groups]
        batches = np.array([len(group) for group in self.groups]) / sizes
        shares = batches / batches.sum()
        random = np.random.default_rng(seed)
        waiting = [np.empty(0, dtype=np.int64) for _ in self.groups]
        while True:
            which = random.choice(len(self.groups), p=shares)
            while len(waiting[which]) < sizes[which]:
                waiting[which] = np.append(waiting[which], random.permutation(len(self.groups[which])))
            rows, waiting[which] = np.split(waiting[which], [sizes[which]])
            yield self.groups[which][rows]


@dataclass(frozen=True)
class Processes:
    """This process's place among those that `torchrun` started for one model. Rank 0 scores and writes."""

    device: torch.device
    rank: int = 0
    count: int = 1

    def mean(self, value: Tensor) -> float:
        """The mean of a scalar over the processes."""
        if self.count > 1:
            distributed.all_reduce(value := value.clone())
        return float(value) / self.count

    def broadcast(self, value: Value) -> Value:
        """Rank 0's `value`, in every process."""
        box = [value]
        if self.count > 1:
            distributed.broadcast_object_list(box)
        return box[0]


@contextmanager
def process_group(device_name: str) -> Iterator[Processes]:
    """The processes that the environment describes: NCCL with a GPU for each, else gloo."""
    device = resolve_device(device_name)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Processes(device)
        return
    if device.type == "mps" or device.index is not None:
        raise UserError(f"several processes cannot share {device}. Use --device cuda or --device cpu")
    if device.type == "cuda":
        device = resolve_device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}")
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Processes(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


class Learner:
    """Takes clipped Adam steps, with gradients averaged over the processes.

    Args:
        loss: a module whose `forward` gives the loss of a batch.
        weights: its parameters by name, in the order in which `optimiser` has them.
    """

    def __init__(
        self,
        loss: nn.Module,
        weights: Mapping[str, nn.Parameter],
        optimiser: torch.optim.Optimizer,
        clip: float,
        processes: Processes,
    ) -> None:
        self._loss = loss if processes.count == 1 else nn.parallel.DistributedDataParallel(loss)
        self.weights, self.optimiser, self._clip = weights, optimiser, clip

    def step(self, *batch: Any) -> Tensor:
        """Learn from one batch, and return its loss.

        Raises:
            FloatingPointError: the gradient is not finite. The weights are as they were.
        """
        self.optimiser.zero_grad()
        loss = self._loss(*batch)
        loss.backward()
        # The gradient is the same in every process, unlike the loss, so that all stop together.
        if not nn.utils.clip_grad_norm_(self.weights.values(), self._clip).isfinite():
            raise FloatingPointError
        self.optimiser.step()
        return loss.detach()

    def state(self) -> dict[str, Tensor]:
        """The weights and Adam's moments, for `restore`."""
        state: dict[str, Tensor] = {f"weights.{name}": weight for name, weight in self.weights.items()}
        for name, weight in self.weights.items():
            state |= {f"{kind}.{name}": self.optimiser.state[weight][kind] for kind in _ADAM_STATE}
        return state

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Carry on from where `state` was taken."""
        for name, weight in self.weights.items():
            weight.detach().copy_(state[f"weights.{name}"])
        moments = [{kind: state[f"{kind}.{name}"] for kind in _ADAM_STATE} for name in self.weights]
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": dict(enumerate(moments))})


class LogRow(NamedTuple):
    """The mean loss since the row before, and the held-out score at `step` if there is one."""

    step: int
    loss: float
    score: float | None


class TrainingFolder(ABC):
    """A run's best model, its last checkpoint and its log.

    Every file but the log records the run's `format`, `settings` and `history` (the log's rows), so that
    they cannot drift apart in a crash.

    Attributes:
        model_files: the model of `best_row`.
        last: the newest checkpoint, with what is needed to resume.
        version: the format of the run, once the folder is `opened`.
    """

    format_version: ClassVar[int]
    score_column: ClassVar[str]
    score_name: ClassVar[str]
    higher_is_better: ClassVar[bool]

    def __init__(self, path: Path, model_files: Sequence[Path]) -> None:
        self.path, self.model_files = path, model_files
        self.last, self.log, self._lock = path / "last.safetensors", path / "log.csv", path / "train.lock"

    @abstractmethod
    def read_facts(self, path: Path) -> Mapping[str, Any]:
        """What one of the files records of its run, with every setting; nothing if it is not from a run."""

    def best_row(self, history: Sequence[LogRow]) -> LogRow:
        """The first row with the best score; without scores, the last row."""
        sign = 1 if self.higher_is_better else -1
        return max(history, key=lambda row: row.step if row.score is None else sign * row.score)

    def describe(self, row: LogRow) -> str:
        """A row of the log, for the terminal."""
        score = "" if row.score is None else f", {self.score_name} {row.score:.1f}"
        return f"step {row.step}: loss {row.loss:.3f}{score}"

    def check(self) -> int:
        """The format of the run in the folder, or today's if there is none.

        Raises:
            UnusableFolder: a file has one of our names, and is no part of one run.
        """
        if lexists(self.path) and not self.path.is_dir():
            raise UnusableFolder(f"{self.path} is a file, and a folder is needed")
        # A running process writes its log after its checkpoint, so the log is read first.
        log = self.log.read_bytes().replace(b"\r\n", b"\n") if self.log.is_file() else b""
        runs = {path: self.read_facts(path) for path in (self.last, *self.model_files) if lexists(path)}
        run: Mapping[str, Any] = next(filter(None, runs.values()), {})
        is_ours = {
            path: bool(facts) and not _changes(facts["settings"], run["settings"])
            for path, facts in runs.items()
        }
        is_ours[self.log] = bool(run and log) and self._log_text(run["history"]).encode().startswith(log)
        is_ours[self._lock] = self._lock.is_file() and not self._lock.stat().st_size
        if foreign_files := ", ".join(str(path) for path in is_ours if lexists(path) and not is_ours[path]):
            cause = "damaged, edited or not written by this training run, and in its way unless moved"
            raise UnusableFolder(f"{cause}: {foreign_files}")
        if (version := run["format"] if run else self.format_version) > self.format_version:
            raise newer_format(self.path, version)
        return version

    @contextmanager
    def opened(self, device_name: str) -> Iterator[Processes]:
        """Check the folder, join the other processes, and keep other runs out of the folder."""
        self.version = self.check()
        with process_group(device_name) as processes, ExitStack() as stack:
            if processes.rank == 0:
                self.path.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(FileLock(self._lock, timeout=0))
                except Timeout:
                    raise UnusableFolder(f"another run is training in {self.path}") from None
            yield processes

    def resume(self, settings: Mapping[str, Any]) -> tuple[dict[str, Tensor], list[LogRow]]:
        """The last checkpoint's tensors and the log so far, if the folder holds a run with these settings."""
        newest = next((path for path in (self.last, *self.model_files) if path.exists()), None)
        if newest is None:
            return {}, []
        facts = self.read_facts(newest)
        if changes := _changes(facts["settings"], settings):
            raise UnusableFolder(f"{self.path} holds another run ({'; '.join(changes)})")
        history = [LogRow(*row) for row in facts["history"]]
        if newest == self.last:
            return load(self.last.read_bytes()), history
        # A run that was killed between its first files has lost little.
        if history[-1].step > settings["eval_every"]:
            raise UnusableFolder(f"{self.last} is missing, so that run cannot resume")
        return {}, []

    def write_log(self, history: Sequence[LogRow]) -> None:
        write_atomically(self.log, self._log_text(history))

    def _log_text(self, history: Sequence[LogRow]) -> str:
        lines = [
            f"{step},{loss:.4f},{'' if score is None else f'{score:.2f}'}" for step, loss, score in history
        ]
        return "\n".join([f"step,loss,{self.score_column}", *lines, ""])


def _changes(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """The settings that make `now` another run than `before`. More steps only continue it."""
    return [
        f"{name.replace('_', ' ')} was {before.get(name)}, not {value}"
        for name, value in now.items()
        if before.get(name) != value and name != "steps"
    ]


@dataclass
class Trainer(ABC):
    """The training loop. A subclass builds its model, takes its steps, and scores and saves it.

    Attributes:
        facts: for the files' record: `format`, `trained_on`, and `settings`, a flat table of all that the
            weights depend on. The loop reads its `steps`, `eval_every` and `precision`.
    """

    folder: TrainingFolder
    processes: Processes
    facts: Mapping[str, Any]

    @abstractmethod
    def start(self, saved: Mapping[str, Tensor], done: int) -> None:
        """Build the model, from the last checkpoint's tensors if `done` steps have been taken."""

    @abstractmethod
    def step(self, step: int) -> Tensor:
        """Learn from the next batch, and return its loss. Steps count from 1."""

    @abstractmethod
    def score(self) -> float | None:
        """The model's score on held-out data, if there is any."""

    @abstractmethod
    def save(self, facts: Mapping[str, Any], is_best: bool) -> None:
        """Write the folder's model files if `is_best`, and then its last checkpoint."""

    def run(self, steps_flag: str = "--steps") -> None:
        """Train, or go on with the run that is in the folder."""
        folder, settings = self.folder, self.facts["settings"]
        # Only rank 0 reads, since other machines may not see its folder.
        is_first = self.processes.rank == 0
        saved, history = self.processes.broadcast(folder.resume(settings) if is_first else ({}, []))
        done = history[-1].step if history else 0
        if done < settings["steps"]:
            self._say(f"resuming after step {done}" if done else f"training on {self.facts['trained_on']}")
            self.start(saved, done)
            self._train(done, history)
        else:
            self._say(f"{folder.path} has had {done} steps already; raise {steps_flag} to continue")
        if is_first:
            folder.write_log(history)
        self._say(f"{folder.model_files[0]} is from {folder.describe(folder.best_row(history))}")

    def _train(self, done: int, history: list[LogRow]) -> None:
        last_step, is_first = self.facts["settings"]["steps"], self.processes.rank == 0
        steps: Iterable[int] = range(done + 1, last_step + 1)
        if is_first:
            steps = progress(steps, label="training", unit="step", initial=done, total=last_step)
        losses = []
        for step in steps:
            losses.append(self._checked_step(step, history))
            if step % self.facts["settings"]["eval_every"] == 0 or step == last_step:
                loss, losses = self.processes.mean(torch.stack(losses).mean()), []
                history.append(row := LogRow(step, loss, self.score() if is_first else None))
                if is_first:
                    self.save({**self.facts, "history": history}, self.folder.best_row(history) is row)
                    self.folder.write_log(history)
                self._say(self.folder.describe(row))

    def _checked_step(self, step: int, history: Sequence[LogRow]) -> Tensor:
        try:
            with arithmetic(self.facts["settings"]["precision"]):
                return self.step(step)
        except FloatingPointError:
            fault, flags = "the loss or its gradient is not finite", "--learning-rate"
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            fault, flags = "memory ran out", "--batch-size or --max-words"
        kept = f". {self.folder.last} is intact, from step {history[-1].step}" if history else ""
        raise TrainingStopped(f"stopped at step {step}: {fault}", f"Try a lower {flags}{kept}")

    def _say(self, message: str) -> None:
        if self.processes.rank == 0:
            log.info(message)
