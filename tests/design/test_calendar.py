"""The calendar functions, against pandas."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import riskfit

PARTS = {"year": "year", "month": "month", "day": "day", "yday": "day_of_year", "hour": "hour"}
FORMULA = "y ~ year(t) + month(t) + day(t) + yday(t) + hour(t) + weekday(t)"


def table(zone):
    hours = np.random.default_rng(0).integers(-20_000, 500_000, 300)
    times = pd.to_datetime(hours, unit="h", utc=True).as_unit("us")
    times = times.append(times[:99] - pd.Timedelta(microseconds=1)).tz_convert(zone)
    parts = [getattr(times, name) for name in PARTS.values()] + [times.day_of_week + 1]
    return pd.DataFrame({"t": times, "y": np.arange(1.0, 7) @ np.array(parts)})


@pytest.mark.parametrize("zone", [None, "UTC", "America/New_York", "+05:30"])
@pytest.mark.parametrize("form", ["pandas", "polars", "objects", "csv", "parquet"])
def test_parts_are_on_the_columns_own_clock(zone, form, tmp_path):
    data = table(zone)
    if form == "polars" and zone != "+05:30":
        data = pl.from_pandas(data)
    elif form == "objects":
        data = {"t": [time.to_pydatetime() for time in data.t], "y": list(data.y)}
    elif form in ("csv", "parquet"):
        getattr(data, f"to_{form}")(path := tmp_path / f"times.{form}", index=False)
        data = path
    np.testing.assert_allclose(riskfit.fit(FORMULA, data).coef, np.arange(7), atol=1e-7)


def test_a_part_can_be_a_category_and_a_gap_drops_its_row():
    data = table("Asia/Tokyo")
    data.loc[3, "t"] = pd.NaT
    data["y"] = (data.t.dt.day_of_week == 5) * 2.0
    model = riskfit.fit("y ~ C(weekday(t + 1))", data)
    assert model.dropped == 1
    np.testing.assert_allclose(model.coef, [0, 0, 0, 0, 0, 0, 2], atol=1e-12)


def test_numbers_have_no_calendar():
    with pytest.raises(riskfit.RiskfitError, match="holds numbers, not dates"):
        riskfit.fit("y ~ year(t)", {"t": [2001, 2002, 2003], "y": [1, 2, 4]})


@pytest.mark.parametrize("spelling", ["%Y %b", "%Y %B", "%b %Y"])
@pytest.mark.parametrize("options", [{}, {"time": "t"}])
def test_a_month_by_name_is_a_date_even_alone(spelling, options):
    times = pd.date_range("2014-01-01", periods=40, freq="MS")
    data = {"t": list(times.strftime(spelling)), "y": 2.0 * times.month + times.year}
    model = riskfit.fit("y ~ month(t) + year(t)", data, **options)
    assert model.predict({"t": data["t"][:1]}) == pytest.approx([2016])
