"""A level has one spelling, whatever term uses it and whatever type or file carries it."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import close

import riskfit

PARIS = ZoneInfo("Europe/Paris")
TIMES = ["2020-01-01", "2020-01-01 01:00:00", "2020-01-01 02:00:00.250000"]
MOMENTS = list(map(datetime.fromisoformat, TIMES))
IDS = [UUID(int=2**127 + i) for i in range(3)]
KINDS = {
    "date": ([date(2024, 1, i) for i in (1, 2, 3)], ["2024-01-01", "2024-01-02", "2024-01-03"]),
    "time": (MOMENTS, TIMES),
    "zoned": ([x.replace(tzinfo=UTC).astimezone(PARIS) for x in MOMENTS], TIMES),
    "clock": (
        [time(0), time(6, 30), time(7, 0, 0, 5000)],
        ["00:00:00", "06:30:00", "07:00:00.005000"],
    ),
    "duration": ([timedelta(hours=h) for h in (-6, 12, 48)], ["-0.25", "0.5", "2"]),
    "uuid": (IDS, list(map(str, IDS))),
    "binary": ([b"a", b"b\xff", b"c"], ["a", "b\\xff", "c"]),
    "decimal": ([Decimal("1.50"), Decimal("2.00"), Decimal("10.25")], ["1.5", "2", "10.25"]),
    "whole": ([1.0, 2.0, 1e15], ["1", "2", "1000000000000000"]),
    "float": ([1e-7, 0.1, 3.0], ["1e-07", "0.1", "3"]),
    "boolean": ([False, True], ["false", "true"]),
    "big": ([2**62 + i for i in range(3)], [str(2**62 + i) for i in range(3)]),
    "huge": ([2**100 + i for i in range(3)], [str(2**100 + i) for i in range(3)]),
}


def table(values, size=36):
    random, g = np.random.default_rng(0), np.arange(size) % len(values)
    x = random.normal(size=size)
    return {"g": [values[i] for i in g], "x": x, "y": x + 5 * (g % 7) + random.normal(size=size)}


def carriers(kind, folder):
    """The same rows in each library and file that can hold them."""
    rows = table(KINDS[kind][0])
    frame = pd.DataFrame(rows)
    found = {"list": rows, "pandas": frame, "category": frame.astype({"g": "category"})}
    writers = {"pandas.csv": frame.to_csv} if kind != "binary" else {}
    if kind != "huge":
        found["arrow"], writers["pandas.parquet"] = pa.table(rows), frame.to_parquet
    if kind != "uuid":
        found["polars"] = polars = pl.DataFrame(
            rows, {"g": pl.Int128 if kind == "huge" else None, "x": None, "y": None}
        )
        writers |= {"polars.parquet": polars.write_parquet, "polars.arrow": polars.write_ipc}
        writers |= {} if kind in ("binary", "duration") else {"polars.csv": polars.write_csv}
    for name, write in writers.items():
        write(found.setdefault(name, folder / name))
    return found


@pytest.mark.parametrize("kind", KINDS)
def test_a_level_has_one_spelling(kind, tmp_path):
    sources, labels = carriers(kind, tmp_path), KINDS[kind][1]
    rows = table(labels)
    design = np.column_stack([rows["x"], *(np.array(rows["g"]) == label for label in labels)])
    slope, *effects = np.linalg.lstsq(design, rows["y"], rcond=None)[0]
    errors, models = riskfit.fit("y ~ x", rows, cluster="g").se, {}
    for name, source in sources.items():
        absorbed, coded = (riskfit.fit(x, source) for x in ("y ~ x | g", "y ~ 0 + C(g) + x"))
        listed = absorbed.effects("g")["level"].to_list()
        assert {f"C(g)[{level}]" for level in listed} == {*coded.terms} - {"x"}, name
        assert {*listed} == {*riskfit.fit("y ~ x + pool(g)", source).effects("g")["level"]}, name
        # As text, 1.50 may be a version, so it keeps its spelling and is matched by value.
        if not (name.endswith("csv") and kind in ("decimal", "duration", "float")):
            assert listed == labels, name
            close(absorbed.effects("g")["estimate"], effects)
        close(riskfit.fit("y ~ x", source, cluster="g").se, errors)
        # Sources mostly give the very same model, which need not be tried again.
        for model in (coded, absorbed):
            model.save(path := tmp_path / "model.json")
            models[path.read_bytes()] = model if model is coded else riskfit.load(path)
    for model in models.values():
        for source in sources.values():
            close(model.predict(source), design @ [slope, *effects])


@pytest.mark.parametrize("term", ["g", "interaction(g, h)"])
def test_a_large_pool_spells_and_matches_as_a_small_one(term, tmp_path):
    times = [datetime(2020, 1, 1) + timedelta(hours=i) for i in range(2001)]
    frame = pl.DataFrame(table(times, 4002)).with_columns(h=pl.lit(Decimal("1.50")))
    frame.write_csv(tmp_path / "a.csv")
    small = riskfit.fit(f"y ~ x + pool({term})", frame.filter(pl.col("g") < times[30]))
    large = riskfit.fit(f"y ~ x + pool({term})", frame)
    assert large.effects(f"pool({term})")["level"][:30].equals(small.effects(term)["level"])
    close(large.predict(tmp_path / "a.csv"), large.predict(frame))


def test_clusters_and_their_folds_are_the_same_from_a_file(tmp_path):
    frame = pl.DataFrame(table([datetime(2020, 1, 1, i) for i in range(24)], 240))
    frame.write_csv(tmp_path / "a.csv")
    (tmp_path / "mixed").mkdir()
    frame[:120].write_csv(tmp_path / "mixed" / "a.csv")
    frame[120:].write_parquet(tmp_path / "mixed" / "b.parquet")
    sources = frame, tmp_path / "a.csv", tmp_path / "mixed"
    models = [riskfit.fit("y ~ x", x, cluster="g", penalty="lasso") for x in sources]
    close([model.risk.estimate for model in models], [models[0].risk.estimate] * 3)


def test_text_that_differs_stays_apart():
    rows = table(["1.1", "1.10", "007", "7", "True", "Unsure"])
    model = riskfit.fit("y ~ x | g", rows)
    assert {*model.effects("g")["level"]} == {*rows["g"]}
    for label in ("1.100", "8"):
        with pytest.raises(riskfit.RiskfitError, match=f"'{label}'"):
            model.predict({"x": [0], "g": [label]}, unseen="error")


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_a_named_range_index_is_a_column(suffix, tmp_path):
    frame, path = pd.DataFrame(table([0])).assign(t=range(100, 28, -2)), tmp_path / f"a.{suffix}"
    indexed = frame.drop(columns="t").set_index(pd.RangeIndex(100, 28, -2, name="t"))
    sizes = {"row_group_size" if suffix == "parquet" else "chunksize": 10}
    getattr(indexed, f"to_{suffix}")(path, **sizes)
    model = riskfit.fit("y ~ t", frame)
    close(riskfit.fit("y ~ t", path).coef, model.coef)
    close(model.predict(path), model.predict(frame))
    pq.write_table(pa.table(indexed)[5:], tmp_path / "cut.parquet")
    with pytest.raises(riskfit.RiskfitError, match="no column 't'"):
        riskfit.fit("y ~ t", tmp_path / "cut.parquet")


@pytest.mark.parametrize("write", ["write_parquet", "write_ipc", "write_ipc_stream"])
def test_an_unused_wide_integer_is_no_obstacle(write, tmp_path):
    frame = pl.DataFrame(table(["a", "b"])).with_columns(id=pl.lit(2**100, pl.Int128))
    getattr(frame, write)(tmp_path / "a")
    close(riskfit.fit("y ~ x + g", tmp_path / "a").coef, riskfit.fit("y ~ x + g", frame).coef)
