"""Threads change no digit, obey the usual limits, and survive forks and Ctrl-C."""

import os
import signal
import subprocess
import sys
import threading
import time
from functools import partial

import joblib
import numpy as np
import pytest
import threadpoolctl
from support import figures, python, sample

import riskfit
from riskfit import threads
from riskfit.passes.block import Block, Layout
from riskfit.passes.rows import listed_rows
from riskfit.passes.runner import Runner
from riskfit.passes.shared import Pass, run, together
from riskfit.threads import allowed_threads, ordered_map


@pytest.mark.parametrize("options", [{}, {"weights": "w", "vcov": "HC1"}, {"cluster": "c"}])
@pytest.mark.parametrize("levels", [3, 150])
def test_the_thread_count_changes_no_digit(block_rows, options, levels):
    block_rows(2048)
    table = sample(20_000, levels=levels, clusters=700)
    fits = [
        figures(riskfit.fit("y ~ x * h + z + g", table, threads=threads, memory=1e6, **options))
        for threads in (1, 2, 5)
    ]
    assert fits[0].tobytes() == fits[1].tobytes() == fits[2].tobytes()


def test_thread_limits_in_the_environment_change_no_digit():
    code = (
        "import numpy as np, riskfit; from riskfit.threads import allowed_threads;"
        "X = np.random.default_rng(0).normal(size=(40_000, 150));"
        "m = riskfit.fit_arrays(X[:, 1:], X[:, 0]); from zlib import crc32;"
        "print(allowed_threads(), crc32(m.coef), crc32(m.vcov), m.risk.interval())"
    )
    one, two = (python("-c", code, env=os.environ | {"OMP_NUM_THREADS": n}).stdout for n in "12")
    assert one.startswith("1 ")
    assert one[2:] == two[2:]


def test_blas_threads_change_no_digit_of_a_wide_tuned_fit():
    table, fits = sample(2000, clusters=600), []
    for count in (2, 1):
        with threadpoolctl.threadpool_limits(count):
            fits.append(riskfit.fit("y ~ x + pool(c)", table).coef.tobytes())
            assert max(pool["num_threads"] for pool in threadpoolctl.threadpool_info()) >= count
    assert fits[0] == fits[1]


def test_threadpoolctl_limits_the_threads():
    with threadpoolctl.threadpool_limits(1):
        assert allowed_threads() == 1
        assert set(ordered_map(lambda _: threading.get_ident(), range(9))) == {
            threading.get_ident()
        }


def test_joblib_workers_give_the_same_model():
    models = joblib.Parallel(2)(
        joblib.delayed(riskfit.fit)("y ~ x + g", sample(seed=s)) for s in (1, 2)
    )
    assert (
        figures(models[1]).tobytes() == figures(riskfit.fit("y ~ x + g", sample(seed=2))).tobytes()
    )


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_fit_after_its_parent_has():
    code = """
import os, numpy as np, riskfit
X = np.random.default_rng(0).normal(size=(600_000, 3))
fit = lambda: riskfit.fit_arrays(X[:, 1:], X[:, 0], threads=2).coef.tobytes()
before = fit()
if not os.fork():
    os._exit(7 if fit() == before else 1)
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert python("-c", code).stdout == "7\n"


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_stops_a_fit_that_would_take_hours():
    code = """
import numpy as np, riskfit
X = np.broadcast_to(np.arange(100.0), (10**10, 100))
print(flush=True)
try:
    riskfit.fit_arrays(X, X[:, 0])
except KeyboardInterrupt:
    print("stopped")
"""
    restore = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731
    command = [sys.executable, "-c", code]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, preexec_fn=restore) as child:
        try:
            child.stdout.readline()
            time.sleep(0.5)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=60)[0] == "stopped\n"
        finally:
            child.kill()


@pytest.mark.parametrize(
    ("groups", "files", "allowed"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "5000 100000"}, 1),
        ("2:cpuset:/\n1:cpu,cpuacct:/docker/1f", {"cpu,cpuacct/cpu.cfs_quota_us": "400000"}, 4),
        ("1:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": "-1"}, 64),
        (None, {}, 64),
    ],
)
def test_a_containers_quota_limits_the_threads(tmp_path, monkeypatch, groups, files, allowed):
    files = files | {"cpu,cpuacct/cpu.cfs_period_us": "100000"}
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups} if groups else {}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(threads, "_quota_limits", partial(threads._quota_limits, tmp_path))
    monkeypatch.setattr(threads, "_environment_limits", list)
    monkeypatch.setattr(threads, "_FIRST_LIMITS", [])
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.delitem(sys.modules, "threadpoolctl")
    assert allowed_threads() == allowed


def test_an_error_in_one_refit_stops_those_on_other_threads():
    layout = Layout(True, 0, 0, False, 0, np.zeros(1, int))
    rows = listed_rows(layout, [Block(1, [], np.zeros(1))], Runner())
    started, passes = threading.Event(), []

    def failing():
        yield Pass(lambda _: started.wait(30), max)
        raise KeyError

    def lasting():
        started.set()
        while len(passes) < 1000:
            passes.append((yield Pass(lambda _: time.sleep(0.01), max)))

    with pytest.raises(KeyError):
        run(rows, together(rows, [failing(), lasting()], 2, threads=2))
    made = len(passes)
    time.sleep(0.3)
    assert len(passes) <= made + 1 < 1000
