"""The progress bar: shown on a terminal while any step runs long, and nowhere else."""

import io
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from support import sample

import riskfit
from riskfit.lab.result import repeated
from riskfit.passes import progress


class Screen(io.StringIO):
    def __init__(self, terminal):
        super().__init__()
        self.isatty = lambda: terminal


class Stalling:
    """Squared loss, whose first slope waits for the screen and so reports no progress itself."""

    def __init__(self, screen, seconds):
        self.screen, self.until = screen, time.monotonic() + seconds

    def value(self, r):
        return r**2

    def derivative(self, r):
        while len(r) == 200 and not self.screen.getvalue() and time.monotonic() < self.until:
            time.sleep(0.01)
        return 2 * r

    def curvature(self, r):
        return 0 * r + 2


@pytest.mark.parametrize(("terminal", "seconds"), [(True, 30), (False, 0.2), (True, 30)])
def test_a_step_that_says_nothing_still_gets_a_clock(terminal, seconds, monkeypatch):
    monkeypatch.setattr("sys.stderr", screen := Screen(terminal))
    monkeypatch.setattr(progress, "PATIENCE", 0.01)
    monkeypatch.setenv("TERM", "xterm")
    riskfit.fit("y ~ x", sample(), loss=Stalling(screen, seconds))
    assert ("0:00:0" in screen.getvalue()) == terminal


def test_a_table_that_is_slow_to_open_gets_a_clock(monkeypatch):
    monkeypatch.setattr("sys.stderr", screen := Screen(True))
    monkeypatch.setattr(progress, "PATIENCE", 0.01)
    monkeypatch.setenv("TERM", "xterm")

    def connect():
        until = time.monotonic() + 30
        while "0:00:0" not in screen.getvalue() and time.monotonic() < until:
            time.sleep(0.01)
        return iter([])

    with pytest.raises(riskfit.RiskfitError, match="no frames"):
        riskfit.fit("y ~ x", connect)
    assert "0:00:0" in screen.getvalue()


def test_a_quick_fit_shows_nothing(monkeypatch):
    monkeypatch.setattr("sys.stderr", screen := Screen(True))
    monkeypatch.setattr(progress, "PATIENCE", 60)
    riskfit.fit("y ~ x", sample())
    assert not screen.getvalue()


def test_a_job_within_another_is_shown_on_its_bar(monkeypatch):
    monkeypatch.setattr("sys.stderr", screen := Screen(True))
    monkeypatch.setattr(progress, "PATIENCE", 0.01)
    monkeypatch.setenv("TERM", "xterm")
    until = time.monotonic() + 30
    with closing(progress.Progress()):
        while not screen.getvalue() and time.monotonic() < until:
            time.sleep(0.01)
        with closing(progress.Progress()) as inner:
            while "Inner work" not in screen.getvalue() and time.monotonic() < until:
                inner.show("Inner work", 1, 2)
                time.sleep(0.01)
    assert "Inner work" in screen.getvalue()


def test_an_experiment_that_fails_leaves_no_bar_behind(monkeypatch):
    monkeypatch.setattr("sys.stderr", screen := Screen(True))
    monkeypatch.setattr(progress, "PATIENCE", 0.05)
    monkeypatch.setenv("TERM", "xterm")
    population = SimpleNamespace(draw=lambda random, n: (None, None))
    # The traceback is kept, as a notebook keeps it.
    with pytest.raises(ZeroDivisionError) as kept:
        repeated(population, sizes=[10], replicates=2, seed=0, measure=lambda X, y: 1 / 0)
    shown = screen.getvalue()
    time.sleep(0.5)
    assert kept.tb and screen.getvalue() == shown
