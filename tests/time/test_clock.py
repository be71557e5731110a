"""A lag follows the clock: holes, spellings, series out of step, calendars and zones."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

import riskfit


def noise(n):
    return np.random.default_rng(0).normal(size=n)


def reloaded(model, tmp_path):
    model.save(tmp_path / "model.json")
    return riskfit.load(tmp_path / "model.json")


def assert_lags(times, kept=None, k=1, **options):
    """Fit some of the times, and check each row's lag against a shift of them all."""
    data = pd.DataFrame({"t": times, "y": noise(len(times))})
    kept = np.ones(len(data), bool) if kept is None else kept
    past = data.y.where(kept).shift(k)[kept]
    model = riskfit.fit(f"y ~ lag(y, {k})", data[kept], time="t", **options)
    assert model.n == past.count()
    np.testing.assert_allclose(model.predict(data[kept]), model.coef[0] + model.coef[1] * past)
    return model, data


@pytest.mark.parametrize("missing", [0.2, 0.6, 0.9])
@pytest.mark.parametrize(
    "step", ["D", "h", "2h", "15min", "10s", "W", "28D", "MS", "BMS", "QE", "WOM-1FRI", "twelfths"]
)
def test_a_lag_follows_the_clock_however_many_times_are_missing(step, missing):
    if step == "twelfths":
        times = (1950 + np.arange(900) / 12).round(4)
    else:
        times = pd.date_range("1950-01-01", periods=900, freq=step)
    assert_lags(times, np.random.default_rng(1).random(900) > missing, k=7)


def test_one_date_in_each_month_is_monthly():
    days = pd.to_timedelta(np.random.default_rng(0).integers(0, 28, 60), "D")
    assert_lags(pd.date_range("2001", periods=60, freq="MS") + days, np.arange(60) != 9)


@pytest.mark.parametrize("spelling", ["%G%V", "%G-W%V", "%GW%V", "%G-W%V-1"])
def test_iso_weeks(spelling, tmp_path):
    texts = pd.date_range("2019-01-07", periods=214, freq="7D").strftime(spelling)
    model, data = assert_lags(texts.astype(int) if texts[0].isdigit() else texts, k=2)
    assert "1 week ahead" in model.risk.tested
    # On their own, these weeks could be months.
    found = reloaded(model, tmp_path).predict(data.tail(5))
    np.testing.assert_allclose(found[2:], model.coef[0] + model.coef[1] * data.y[-5:-2])


@pytest.mark.parametrize(("base", "parts"), [(10, 4), (100, 12)])
def test_quarters_and_months_as_digits(base, parts):
    year, part = np.divmod(np.arange(48), parts)
    times = base * (2000 + year) + part + 1
    assert_lags(times, np.arange(48) != 17, k=parts)
    trend = riskfit.fit("y ~ t", {"t": times, "y": noise(48)}, time="t")
    flags = trend.predict_interval({"t": base * (2001 + year[-1]) + np.array([1, 3])}, 0.5)["flag"]
    assert ["training range" in (flag or "") for flag in flags] == [False, True]


@pytest.mark.parametrize(("parts", "months"), [(2, 6), (3, 4)])
def test_halves_and_thirds_of_a_year_as_digits(parts, months, tmp_path):
    year, part = np.divmod(np.arange(24), parts)
    model, data = assert_lags(10 * (2000 + year) + part + 1, np.arange(24) != 9)
    assert f"predicting {months} months ahead" in str(model)
    np.testing.assert_array_equal(reloaded(model, tmp_path).predict(data), model.predict(data))


def test_weeks_that_are_not_iso_are_refused():
    weeks = pd.date_range("2019-01-01", periods=120, freq="7D").strftime("%Y%U").astype(int)
    with pytest.raises(riskfit.RiskfitError, match="not ISO weeks"):
        riskfit.fit("y ~ lag(y)", {"t": list(weeks), "y": noise(120)}, time="t")


@pytest.mark.parametrize("memory", [20_000, 10**8])
@pytest.mark.parametrize(
    "clocks",
    [
        [pd.date_range("1995", periods=30, freq=f"YE-{end}") for end in ("JUN", "DEC", "MAR")],
        [pd.date_range("2024", periods=30, freq=f"W-{day}") for day in ("MON", "TUE", "FRI")],
        [pd.date_range(f"2024-01-01 00:{x}", periods=30, freq="h") for x in ("00", "17", "30")],
        [pd.bdate_range("2024", periods=30) + pd.Timedelta(hours=x) for x in (16, 17.5, 9)],
        [np.arange(first, 60, 2) for first in (0, 1)],
    ],
)
def test_series_out_of_step(clocks, memory, block_rows):
    block_rows(32)
    data = pd.concat(pd.DataFrame({"t": t, "s": i}) for i, t in enumerate(clocks))
    data = data.reset_index(drop=True).assign(y=noise(len(data)))
    for k in (1, 2):
        model = riskfit.fit(f"y ~ lag(y, {k})", data, time="t", series="s", memory=memory)
        past = data.groupby("s").y.shift(k)
        np.testing.assert_allclose(model.predict(data), model.coef[0] + model.coef[1] * past)


@pytest.mark.parametrize("step", ["30min", "h", "2h", "6h", "D"])
def test_steps_in_utc_across_clock_changes(step):
    times = pd.date_range("2023-10-01 01:00", "2024-04-20", freq=step, tz="UTC")
    assert_lags(times.tz_convert("Europe/Berlin"), k=3)


@pytest.mark.parametrize("year", [2023, 2040])
@pytest.mark.parametrize("step", ["2h", "6h", "D"])
def test_local_steps_across_clock_changes_and_in_another_zone(step, year, tmp_path):
    times = pd.date_range(f"{year}-10-01 01:00", f"{year + 1}-04-20", freq=step)
    model, data = assert_lags(times.tz_localize("Europe/Berlin"), k=3)
    moved = data.assign(t=data.t.dt.tz_convert("Asia/Tokyo"))
    np.testing.assert_allclose(reloaded(model, tmp_path).predict(moved), model.predict(data))


DAYS = pd.date_range("2022-01-03", periods=420)
HOURS = pd.date_range("2022-03-01", periods=24 * 40, freq="h", tz="America/New_York")
CALENDARS = {
    "six days": DAYS[DAYS.day_of_week < 6],
    "holidays": DAYS[DAYS.day_of_week < 5].delete([40, 74, 75, 200]),
    "three days": DAYS[DAYS.day_of_week.isin([0, 2, 4])],
    "twice a month": DAYS[DAYS.day.isin([1, 15])],
    "shop hours": HOURS[(HOURS.hour > 8) & (HOURS.hour < 18)],
    "office hours": HOURS[(HOURS.hour > 8) & (HOURS.hour < 18) & (HOURS.day_of_week < 5)],
    "no step": DAYS[0] + pd.to_timedelta(np.exp(noise(99)).cumsum(), "h").round("us"),
}


@pytest.mark.parametrize("name", CALENDARS)
def test_a_calendar_counts_distinct_times_and_knows_a_far_row(name, tmp_path):
    model, data = assert_lags(CALENDARS[name])
    far = pd.DataFrame({"t": [data.t.iloc[-1] + pd.Timedelta(days=91)]})
    found = reloaded(model, tmp_path).predict_interval(pd.concat([data.tail(2), far]))
    assert ["no lag(y, 1)" in (flag or "") for flag in found["flag"]] == [True, False, True]


def test_dates_that_are_never_a_step_apart_get_a_remedy():
    days = pd.to_timedelta(np.random.default_rng(0).integers(3, 40, 60).cumsum(), "D")
    with pytest.raises(riskfit.RiskfitError, match="follows the clock"):
        riskfit.fit("y ~ lag(y)", {"t": DAYS[0] + days, "y": noise(60)}, time="t")


def test_a_lag_does_not_cross_a_long_hole_in_a_calendar():
    assert_lags(pd.bdate_range("2022", periods=300), np.arange(300) // 50 != 3)


def loads(start="2024-02-20"):
    times = pd.date_range(start, periods=24 * 30, freq="h", tz="America/Chicago")
    return pd.DataFrame({"t": times, "y": 10.0 * (times.hour == 18) + times.day_of_week})


@pytest.mark.parametrize("zone", ["UTC", "Asia/Tokyo", "+05:30"])
def test_new_rows_are_read_in_the_training_zone(zone, tmp_path):
    data = loads()
    model = reloaded(riskfit.fit("y ~ C(hour(t)) + weekday(t)", data, time=False), tmp_path)
    moved = data.assign(t=data.t.dt.tz_convert(zone))
    moved.to_csv(path := tmp_path / "new.csv", index=False)
    for rows in (moved, path):
        np.testing.assert_allclose(model.predict(rows), data.y + 0.0, atol=1e-9)


def test_offsets_allow_summer_time_and_refuse_another_zone(tmp_path):
    loads("2024-01-01").to_csv(path := tmp_path / "winter.csv", index=False)
    model, summer = riskfit.fit("y ~ C(hour(t)) + weekday(t)", path, time=False), loads("2024-07")
    np.testing.assert_allclose(model.predict(summer), summer.y, atol=1e-9)
    with pytest.raises(riskfit.RiskfitError, match=r"UTC-6, but these are at UTC\+0.*time zone"):
        model.predict(summer.assign(t=summer.t.dt.tz_convert("UTC")))


@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Lord_Howe"])
def test_summer_time_goes_on_after_2037(zone):
    seconds = np.random.default_rng(0).integers(2 * 10**9, 6 * 10**9, 300)
    hours = [datetime.fromtimestamp(x, UTC).astimezone(ZoneInfo(zone)).hour for x in seconds]
    times = pd.to_datetime(seconds, unit="s", utc=True).tz_convert(zone)
    model = riskfit.fit("y ~ hour(t)", pd.DataFrame({"t": times, "y": hours}), time=False)
    np.testing.assert_allclose(model.coef, [0, 1], atol=1e-9)


def test_a_lagged_time_keeps_its_offset(tmp_path):
    times = pd.date_range("2024-03-01", periods=400, freq="h", tz="America/Chicago")
    data = pd.DataFrame({"t": times, "x": noise(800)[400:], "y": noise(400)})
    data.to_csv(path := tmp_path / "rows.csv", index=False)
    formula = "y ~ hour(lag(t)) + lag(x) + lag(hour(t), 2)"
    model = reloaded(riskfit.fit(formula, path, time="t"), tmp_path)
    hours = data.t.dt.hour
    design = np.column_stack([np.ones(400), hours.shift(1), data.x.shift(1), hours.shift(2)])
    np.testing.assert_allclose(model.coef, np.linalg.lstsq(design[2:], data.y[2:])[0])
    for rows in (path, data):
        np.testing.assert_allclose(model.predict(rows), design @ model.coef)
