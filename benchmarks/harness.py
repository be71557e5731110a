"""What the benchmarks share: interleaved timing, peak memory, and the printed table."""

import gc
import os
import platform
import subprocess
import sys
from statistics import median
from time import perf_counter, sleep

import numpy as np

from riskfit import _native
from riskfit.threads import allowed_threads


def race(contenders, rounds=5, patience=20.0):
    """Each contender's median seconds and last result, over rounds that take them in turn.

    One that has used `patience` seconds sits out the later rounds. A quick one is first warmed up.
    """
    times, results = {name: [] for name in contenders}, {}
    for _ in range(rounds + 1):
        for name, call in contenders.items():
            if sum(times[name]) < patience:
                results.pop(name, None)
                gc.collect()
                # The last contender's BLAS threads spin for a moment after it returns.
                sleep(0.15)
                start = perf_counter()
                results[name] = call()
                times[name].append(perf_counter() - start)
    return {name: median(seconds[1:] or seconds) for name, seconds in times.items()}, results


def agree(ours, theirs, tolerance=1e-6):
    """Stop if two answers differ: a ratio of times means nothing then."""
    ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance * np.abs(theirs).max())


def process(*arguments):
    """Run Python as a fresh process, and give its output and peak memory in MB."""
    # A child's peak starts from its parent's, so a small process stands between.
    between = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-S", "-c", between, sys.executable, *map(str, arguments)]
    *lines, peak = subprocess.check_output(command, text=True).splitlines()
    return "\n".join(lines), int(peak) / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def machine():
    name = platform.processor()
    if os.path.exists("/proc/cpuinfo"):
        with open("/proc/cpuinfo") as lines:
            name = next((x.split(":")[1].strip() for x in lines if "model name" in x), name)
    return f"{name}, {allowed_threads()} threads, {_native.builds()[0]} kernels"


def heading(*columns):
    print("\n| " + " | ".join(columns) + " |\n|" + " --- |" * len(columns), flush=True)


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def seconds(value):
    return f"{value * 1e3:.3g} ms" if value < 0.9995 else f"{value:.3g} s"


def verdict(met):
    return "met" if met else "MISSED"


def ratio_heading():
    heading("Work", "riskfit", "Peer", "Its time", "Ratio", "Target")


def ratio_row(work, ours, peer, theirs, target=None):
    """A row under `ratio_heading`. The ratio is the peer's time over ours."""
    ratio = theirs / ours
    goal = "" if target is None else f"{target:g}x, {verdict(ratio >= target)}"
    row(work, seconds(ours), peer, seconds(theirs), f"{ratio:.3g}x", goal)
