"""Progress: bars on a terminal, and elsewhere a log line about once a minute."""

from __future__ import annotations

import io
import logging
import sys
import time
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from threading import Event, Lock, Thread
from typing import Any, ClassVar
from weakref import WeakSet

from tqdm import tqdm

SECONDS_BETWEEN_LINES = 60
SECONDS_BETWEEN_REDRAWS = 1
# As shares of a run's predicted time: what must be done before the time left is shown, and how much measured
# work counts as much as the prediction.
_MEASURED_SHARE, _PRIOR_SHARE = 0.1, 0.01
# Later kinds of work gain less from threads than the first, so the time left is given as these multiples.
_LEFT_RANGE = 0.8, 1.6
# The bar falls back only where it would otherwise lead the share of the time that has passed by more.
_MOST_LEAD = 0.2

# Operations, by the kind of work.
Cost = Mapping[str, float]

log = logging.getLogger(__name__)


def progress(items: Iterable[Any] | None = None, *, label: str, **options: Any) -> tqdm:
    """A bar with the time left, on standard error. It appears once the work has taken a second."""
    if sys.stderr.isatty() and not RunBar.showing:
        return tqdm(items, desc=label, leave=False, delay=1, dynamic_ncols=True, **options)
    return LoggedBar(items, desc=label, leave=False, file=io.StringIO(), **options)


def start_clock() -> None:
    """The log's lines give the time since this call."""
    LoggedBar.began = LoggedBar.last_line = time.monotonic()


def share_done(total: float, *, label: str, **options: Any) -> tqdm:
    """A bar for work in units that mean nothing to the user, so it shows no counts."""
    layout = "{desc}: {percentage:3.0f}%|{bar}| [{elapsed}<{remaining}]"
    return progress(total=total, label=label, bar_format=layout, smoothing=0, **options)


def duration(seconds: float) -> str:
    """A rough time.

    >>> duration(42), duration(200), duration(6000), duration(9000)
    ('42 s', '3 min', '100 min', '2.5 h')
    """
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


class LoggedBar(tqdm):
    """A bar that is not drawn. Whichever moves writes the log's line, unless a `RunBar` does that."""

    bars: ClassVar[WeakSet[LoggedBar]] = WeakSet()
    began = last_line = time.monotonic()

    def __init__(self, *args: Any, **options: Any) -> None:
        self.opened = time.monotonic()
        super().__init__(*args, **options)
        with self.get_lock():
            self.bars.add(self)

    @classmethod
    def running(cls) -> list[LoggedBar]:
        """Those that are open, the outermost first."""
        with cls.get_lock():
            return sorted((bar for bar in cls.bars if not bar.disable), key=lambda bar: bar.opened)

    @classmethod
    def write_line(cls) -> None:
        """Log the outermost bar, and those inside it that have run since the last line, if a line is due."""
        if (bars := cls.running()) and time.monotonic() - cls.last_line >= SECONDS_BETWEEN_LINES:
            lasting = [bars[0], *(bar for bar in bars[1:] if bar.opened < cls.last_line)]
            cls.last_line = time.monotonic()
            log.info("[%s] %s", cls.format_interval(cls.last_line - cls.began), "; ".join(map(str, lasting)))

    def __str__(self) -> str:
        done = f"{self.n / self.total:.0%}" if self.total else self.n
        return ", ".join(filter(None, (f"{self.desc} {done}", self.postfix)))

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if not RunBar.showing:
            self.write_line()


class RunBar:
    """One bar for a whole run, in the place of all those inside it.

    The time left is the cost ahead, at the pace that each kind of work has had so far. A kind that has not
    run yet gets the pace of all. Within a step the bar moves with the clock.

    Args:
        speed: the operations a second that are predicted.

    Attributes:
        ahead: the cost of each step that has not begun.
    """

    showing: ClassVar[list[RunBar]] = []

    def __init__(self, costs: Mapping[Any, Cost] | None = None, speed: float = 1) -> None:
        self.ahead, self._speed, self._label = dict(costs or {}), speed, ""
        self._total = sum(sum(cost.values()) for cost in self.ahead.values()) / speed
        # For each kind of work that is done: its predicted seconds, and its real ones.
        self._predicted: dict[str, float] = defaultdict(float)
        self._real: dict[str, float] = defaultdict(float)
        self._began = self._drawn = time.monotonic()
        self._current: tuple[Cost, float] = {}, self._began
        self._lock = Lock()

    def divide(self, step: Hashable, parts: Mapping[Any, Cost], label: str) -> None:
        """Replace what was guessed of a step by the costs of its parts, which come next under this label."""
        self.ahead = {key: cost for key, cost in self.ahead.items() if key != step} | dict(parts)
        self._label = label

    @contextmanager
    def doing(self, step: Hashable, name: str) -> Iterator[None]:
        """Time a step. At the debug level, its predicted and real seconds are logged under `name`."""
        with self._lock:
            cost, start = self._current = self.ahead.pop(step, {}), time.monotonic()
        yield
        with self._lock:
            self._current = {}, (end := time.monotonic())
            real, expected = end - start, self._seconds(cost)
            shares = {kind: self._seconds({kind: part}) / expected for kind, part in cost.items() if part}
            for kind, share in shares.items():
                self._predicted[kind] += cost[kind] / self._speed
                self._real[kind] += real * share
        predicted = " + ".join(f"{cost[kind] / self._speed:.2f} s {kind}" for kind in shares)
        log.debug("%s, %s: took %.2f s, predicted %s", self._label, name, real, predicted or "0 s")

    def seconds_left(self) -> float:
        """A step that overruns is taken to need a quarter longer, or as long as the bars inside it say."""
        (cost, start), now = self._current, time.monotonic()
        inside = [bar for bar in LoggedBar.running() if bar.opened >= start and bar.n and bar.total]
        needs = [(now - bar.opened) * (bar.total / bar.n - 1) for bar in inside[:1]]
        current = max(self._seconds(cost) - (now - start), (now - start) / 4, *needs)
        return current + sum(map(self._seconds, self.ahead.values()))

    @contextmanager
    def shown(self) -> Iterator[None]:
        """Draw the bar or log its lines, from a thread, so that it moves even in silent work."""
        layout, ended = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}{postfix}", Event()

        def redraw() -> None:
            while not ended.wait(SECONDS_BETWEEN_REDRAWS):
                with self._lock:
                    self._draw(bar)

        with progress(total=1, label="whole run", bar_format=layout, miniters=0) as bar:
            self.showing.append(self)
            (thread := Thread(target=redraw, daemon=True)).start()
            try:
                yield
            finally:
                ended.set()
                thread.join()
                self.showing.remove(self)

    def _draw(self, bar: tqdm) -> None:
        if not (passed := (now := time.monotonic()) - self._drawn):
            return
        left, elapsed, self._drawn = self.seconds_left(), now - self._began, now
        is_measured = sum(self._predicted.values()) > _MEASURED_SHARE * self._total
        least, most = (duration(factor * left) for factor in _LEFT_RANGE)
        texts = [f"{least} to {most} left"] * is_measured + [self._label]
        bar.set_postfix_str(", ".join(texts), refresh=False)
        # Where the time left has grown, the bar goes on more slowly, to end with the run.
        share, onward = elapsed / (elapsed + left), bar.n + (1 - bar.n) * passed / (passed + left)
        bar.update(min(max(share, onward), share + _MOST_LEAD) - bar.n)
        if isinstance(bar, LoggedBar):
            bar.write_line()

    def _seconds(self, cost: Cost) -> float:
        prior = _PRIOR_SHARE * self._total or 1
        usual = (sum(self._real.values()) + prior) / (sum(self._predicted.values()) + prior)

        def pace(kind: str) -> float:
            return (self._real.get(kind, 0) + prior * usual) / (self._predicted.get(kind, 0) + prior)

        return sum(amount / self._speed * pace(kind) for kind, amount in cost.items())
