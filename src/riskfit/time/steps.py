"""Learn a time column's clock: the step between its times, and whether some never occur."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from math import comb
from typing import get_args

import numpy as np

from riskfit.arrays import Array, Floats
from riskfit.design.feed import Job
from riskfit.design.formula.functions import CALENDAR
from riskfit.errors import RiskfitError, quoted
from riskfit.passes.partition import Packed, distinct, overlapping, sort_rows, sorted_distinct
from riskfit.passes.runner import anywhere
from riskfit.spill import Spill, Store
from riskfit.tables.batch import Batch, Request, Zones
from riskfit.tables.values.numbers import MICROSECONDS_A_DAY, zones_of
from riskfit.time.clock import DAYS_A_MONTH, Clock, Digits, digit_days, months_of, time_column

# The share of the gaps between times that must be whole steps.
USUAL_SHARE = 0.9
# Days or hours never occur if chance would leave them out less often than this.
CHANCE = 0.001
_NUMBERS = Clock("value", 0.0, 1.0, dated=False, local=False)


def learn_clock(job: Job, name: str, series: str | None, na: tuple[str, ...] | None) -> Clock:
    """The step that best fits the gaps within each series, on the local clock or in UTC."""
    request = Request((name,), keys=() if series is None else (series,), na=na)
    times, plain = _distinct_times(job, request, _NUMBERS)
    if not plain.dated and (digits := _digits(name, times)) is not None:
        times, plain = _distinct_times(job, request, replace(plain, dated=True, digits=digits))
    score, clock = _best_clock(job, request, plain, times)
    if set(plain.zones) <= {"UTC", 0}:
        return clock
    times, plain = _distinct_times(job, request, replace(plain, local=True))
    local_score, local = _best_clock(job, request, plain, times)
    # When summer time ends, the local clock shows an hour twice.
    longer = local.grid or local.unit == "month" or (local.unit == "value" and local.step > 1 / 23)
    return local if longer and local_score >= score else clock


def clock_for(job: Job, name: str, na: tuple[str, ...] | None, fitted: Clock) -> Clock:
    """A fit's clock, for another table. Where distinct times are counted, they are this table's."""
    if fitted.unit != "rank":
        return fitted
    return fitted.ranking(_joined(_distinct_times(job, Request((name,), na=na), fitted)[0]))


def _best_clock(
    job: Job, request: Request, clock: Clock, times: Store[Packed]
) -> tuple[int, Clock]:
    """The clock and its score, which counts the gaps of whole steps, and twice those of one."""
    pairs = (request.keys and _series_pairs(job, request, clock)) or _pairs(job, times)
    clock = replace(clock, origin=float(times[0][0][0]))
    if not len(pairs):
        return 0, clock
    if not clock.dated and all((window == np.floor(window)).all() for (window,) in times):
        return 0, replace(clock, step=_common_step(_gaps(pairs), 1))
    count = sum(len(earlier) for earlier, _ in pairs)
    sample = np.concatenate([gaps[:: count // 10_007 + 1].copy() for gaps in _gaps(pairs)])
    usual, short = np.quantile(sample, [0.5, 0.1], method="lower").tolist()
    guesses = {usual, short}
    if clock.dated and (common := _common_step(_gaps(pairs), 86_400)) >= 1 / 1440:
        guesses.add(common)
    tried = [_fixed_step(clock, pairs, guess) for guess in sorted(guesses, reverse=True)]
    if clock.dated and usual > 27:
        # The first wins a tie. Gaps of 28 days mean four weeks, but those of 365 a year.
        tried.insert(0 if usual >= 365 else len(tried), _month_step(clock, pairs))
    fitting = [(whole + ones, own) for whole, ones, own in tried if whole >= USUAL_SHARE * count]
    if not fitting:
        return 0, _counting(clock, times, 2 * max(gaps.max() for gaps in _gaps(pairs)))
    score, clock = max(fitting, key=lambda own: own[0])
    if clock.dated and clock.unit == "value" and (closure := _closure(clock.step, times, usual)):
        return score, _counting(replace(clock, grid=clock.step), times, 2 * closure)
    return score, clock


def _fixed_step(clock: Clock, pairs: Store[Packed], guess: float) -> tuple[int, int, Clock]:
    """How many gaps are whole steps of about the guess, how many are one step, and that clock."""
    # Fractions such as twelfths of a year are often written to a few digits.
    step, slack = guess, 2 / MICROSECONDS_A_DAY if clock.dated else guess / 40
    for most in (1, np.inf):
        whole, single, steps, length = 0, 0, 0.0, 0.0
        for gaps in _gaps(pairs):
            own = np.rint(gaps / step).clip(1, most)
            near = np.abs(gaps - own * step) <= slack
            whole, single = whole + int(near.sum()), single + int((near & (own == 1)).sum())
            steps, length = steps + own.sum(where=near), length + gaps.sum(where=near)
        step = float(length / steps) if steps else step
        if clock.dated:
            step = round(step * MICROSECONDS_A_DAY) / MICROSECONDS_A_DAY or step
    return whole, single, replace(clock, step=step)


def _month_step(clock: Clock, pairs: Store[Packed]) -> tuple[int, int, Clock]:
    """The same for months. A gap must be within a week of whole ones, unless most are alike."""
    every, counts = np.zeros((2, 1201), np.int64)
    for earlier, later in pairs:
        months = (months_of(later) - months_of(earlier)).clip(0, 1200).astype(int)
        near = np.abs(later - earlier - months * DAYS_A_MONTH) < 7
        every += np.bincount(months, minlength=1201)
        counts += np.bincount(months[near], minlength=1201)
    count = every.sum()
    counts = every if every.max() >= USUAL_SHARE * count else counts
    counts[0] = 0
    fitting = (x for x in counts.nonzero()[0] if counts[::x].sum() >= USUAL_SHARE * count)
    step, origin = int(max(fitting, default=1)), float(months_of(np.asarray(clock.origin)))
    monthly = replace(clock, unit="month", origin=origin, step=float(step))
    return int(counts[::step].sum()), int(counts[step]), monthly


def _closure(step: float, times: Store[Packed], usual: float) -> float:
    """The longest gap, in days, that comes of days or hours that never occur; 0 if all do."""
    cycles = [("weekday", 1.0, 7)] * (step <= 1) + [("day", 1.0, 31)] * (step == 1 and usual > 7)
    if step < 1 and (24 / (hours := max(round(24 * step, 6), 1))).is_integer():
        cycles.append(("hour", hours / 24, round(24 / hours)))
    longest = 0.0
    for part, length, size in cycles:
        met = np.unique(np.concatenate([distinct(np.floor(x / length + 1e-9)) for (x,) in times]))
        every = np.arange(met[0], met[-1] + 1)
        places = (every % size if part == "hour" else CALENDAR[part](every) - 1).astype(int)
        passed = np.bincount(places, minlength=size)
        closed = passed > 1
        closed[places[(met - met[0]).astype(int)]] = False
        # If the closed ones were missing as often as the others, would none have occurred?
        missing = 1 - (len(met) + 1) / (passed[~closed].sum() + 2)
        if comb(size, int(closed.sum())) * missing ** passed[closed].sum() < CHANCE:
            own = np.flatnonzero(~closed)
            longest += length * np.diff(own, append=own[0] + size).max()
    return longest


def _counting(clock: Clock, times: Store[Packed], longest: float) -> Clock:
    """The clock that counts distinct times, unless they are over the `longest` gap apart."""
    clock, every = replace(clock, unit="rank", longest=float(longest)), _joined(times)
    gaps = np.diff(np.unique(clock.rounded(every)))
    return replace(clock, step=float(gaps[gaps <= max(longest, gaps.min())].mean())).ranking(every)


def _digits(name: str, times: Store[Packed]) -> Digits | None:
    """How all the numbers spell dates, if they do. Counted, 202352 would be far from 202401."""
    first, last = times[0][0][0], times[len(times) - 1][0][-1]
    for part in get_args(Digits):
        # Within one year, its parts cannot be told from a count of days.
        spelt = all(digit_days(window, part) is not None for window in overlapping(times))
        if spelt and (part in ("", "week") or last - first > 3):
            return part  # type: ignore[no-any-return]
    if (
        1800 <= first // 100 < last // 100 < 2200
        and all((window % 100 <= 53).all() for (window,) in times)
        and any((np.diff(window) == 1).any() for window in overlapping(times))
    ):
        raise RiskfitError(
            f"The time column {quoted(name)} looks like years and weeks, but some are not ISO "
            "weeks, such as a week 0 or a week 53 in a year of 52. Give each week's first date."
        )
    return None


def _distinct_times(job: Job, request: Request, clock: Clock) -> tuple[Store[Packed], Clock]:
    """The different times in order, and the clock with their zones and whether they are dates."""
    task, dated = partial(anywhere, partial(_batch_times, request, clock)), set()
    zones: set[str | int] = set()

    def blocks() -> Iterator[Floats]:
        feed = job.feed(replace(request, keys=()))
        for times, is_date, own in job.runner.stream(feed, task, "Reading"):
            dated.add(is_date or clock.dated)
            zones.update(own)
            yield times

    times = sorted_distinct(blocks(), job.runner.memory)
    if not len(times):
        raise RiskfitError(f"The time column {quoted(request.columns[0])} has no values.")
    return times, replace(clock, dated=any(dated), zones=tuple(sorted(zones, key=str)))


def _batch_times(request: Request, clock: Clock, batch: Batch) -> tuple[Floats, bool, Zones]:
    column = time_column(batch, request.columns[0], request.na)
    gaps = np.isnan(values := clock.values(column))
    times = distinct(values[~gaps] if gaps.any() else values)
    return times, column.kind == "date", zones_of(column)


def _batch_series(request: Request, clock: Clock, batch: Batch) -> Packed:
    values = clock.values(time_column(batch, request.columns[0], request.na))
    known = ~np.isnan(values) & ((series := batch.keys[request.keys[0]]) != 0)
    return values[known], series[known]


def _pairs(job: Job, times: Store[Packed]) -> Store[Packed]:
    """Windows of each time and the next."""
    pairs = Store[Packed](Spill(job.runner.memory // 2))
    for window in (window for window in overlapping(times) if len(window) > 1):
        pairs.append((window[:-1], window[1:]))
    return pairs


def _series_pairs(job: Job, request: Request, clock: Clock) -> Store[Packed]:
    """Windows of each time and the next in its own series."""
    task = partial(anywhere, partial(_batch_series, request, clock))
    blocks = job.runner.stream(job.feed(request), task, "Reading")
    pairs = Store[Packed](Spill(job.runner.memory // 4))
    latest: tuple[Array, ...] = np.zeros(0), np.zeros(0, np.uint64)
    for window in sort_rows(blocks, job.runner.memory // 2):
        times, series = map(np.append, latest, window)
        order = series.argsort(kind="stable")
        times, series = times[order], series[order]
        same = series[1:] == series[:-1]
        if (moved := same & (times[1:] > times[:-1])).any():
            pairs.append((times[:-1][moved], times[1:][moved]))
        latest = times[last := np.append(~same, True)], series[last]
    return pairs


def _joined(times: Iterable[Packed]) -> Floats:
    return np.concatenate([window for (window,) in times])


def _gaps(pairs: Iterable[Packed]) -> Iterator[Floats]:
    return (later - earlier for earlier, later in pairs)


def _common_step(windows: Iterable[Floats], parts: int) -> float:
    """The greatest common divisor of the gaps, once rounded to so many parts of a unit."""
    step = 0
    for gaps in windows:
        whole = np.rint(gaps * parts).clip(max=2.0**62).astype(np.int64)
        step = 1 if step == 1 or whole.min() == 1 else int(np.gcd.reduce(whole, initial=step))
    return step / parts
