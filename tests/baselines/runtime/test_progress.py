import io
import re
import time
from types import SimpleNamespace

import pytest

from baselines.runtime import progress
from baselines.runtime.progress import RunBar


@pytest.fixture
def clock(monkeypatch, caplog):
    clock = SimpleNamespace(now=0)
    caplog.set_level("INFO", progress.__name__)
    with monkeypatch.context() as patch:
        patch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
        patch.setattr(progress, "SECONDS_BETWEEN_REDRAWS", 0.001)
        progress.start_clock()
        yield clock
    progress.start_clock()


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def test_short_stages_add_up_to_a_progress_line(clock, caplog):
    for stage in "abcdef":
        with progress.progress(total=2, label=stage, mininterval=0) as bar:
            clock.now += 25
            bar.update()
    assert caplog.messages == ["[01:15] c 50%", "[02:30] f 50%"]


def test_an_inner_bar_is_named_once_it_has_run_from_one_line_to_the_next(clock, caplog):
    with progress.progress(total=2, label="outer"):
        for _ in range(2):
            clock.now += 1
            with progress.progress(total=2, label="inner", mininterval=0) as bar:
                for _ in range(2):
                    clock.now += 60
                    bar.update()
    assert [line.partition("] ")[2] for line in caplog.messages] == ["outer 0%", "outer 0%; inner 100%"] * 2


def test_each_kind_of_work_is_predicted_at_its_own_pace(clock):
    costs = {n: {kind: 1000} for n, kind in enumerate(["fast", "slow"] * 3 + ["new"])}
    bar = RunBar(costs, speed=10)
    assert bar.seconds_left() == 700
    for step, seconds in enumerate((50, 350)):
        with bar.doing(step, ""):
            clock.now += seconds
    assert bar.seconds_left() == pytest.approx(2 * 50 + 2 * 350 + 200, rel=0.02)


def test_a_guess_gives_way_to_the_costs_of_the_real_rows(clock):
    bar = RunBar({"first": {"probe": 10}, "second": {"probe": 100}})
    bar.divide("first", {"a": {"probe": 30}, "b": {"probe": 20}}, "")
    assert bar.seconds_left() == 150


def test_work_of_unknown_cost_is_predicted_by_the_bar_inside_it(clock):
    bar = RunBar({"step": {"probe": 1}})
    with bar.doing("step", ""), progress.progress(total=10, label="vectors") as inner:
        clock.now += 100
        inner.update()
        assert bar.seconds_left() == 900


def test_the_lines_advance_in_silent_steps_that_overrun_and_give_the_time_once_measured(clock, caplog):
    bar = RunBar({step: {"probe": 60} for step in range(3)})
    with bar.shown():
        for step in range(3):
            with bar.doing(step, ""):
                for _ in range(3):
                    clock.now += 60
                    wait_for(lambda: len(caplog.messages) == clock.now // 60)
    shares = [int(re.search(r"(\d+)%", line)[1]) for line in caplog.messages]
    assert shares == sorted(set(shares)) and shares[-1] > 90
    left = [re.search(r", (.+) left", line) for line in caplog.messages]
    assert [found and found[1] for found in left[:5]] == [
        None,
        None,
        None,
        "4 min to 8 min",
        "3 min to 6 min",
    ]


def test_a_terminal_gets_one_bar(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_REDRAWS", 0.05)
    with RunBar({"step": {"probe": 100}}).shown(), progress.progress(total=2, label="inner") as inner:
        wait_for(lambda: "whole run" in terminal.getvalue())
        inner.refresh()
    assert "inner" not in terminal.getvalue()
