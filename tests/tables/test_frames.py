import pickle
import subprocess
import sys
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from tables.helpers import batches_of, gather, places, read, refusal

from riskfit.tables import open_table
from riskfit.tables.batch import Request
from riskfit.tables.values.numbers import local_days, moments

BIG = 2**60 + 1
NOON = datetime(1970, 1, 2, 12)

# Two cells; the numbers and the labels that they give; their kind.
TYPES = {
    "float": ([1.0, 2.5], [1, 2.5], ["1", "2.5"], "number"),
    "integer": ([-1, BIG], [-1, float(BIG)], ["-1", str(BIG)], "number"),
    "boolean": ([True, False], [1, 0], ["true", "false"], "boolean"),
    "decimal": ([Decimal("1.50"), Decimal("20.00")], [1.5, 20], ["1.5", "20"], "number"),
    "date": ([date(1969, 12, 31), date(1970, 1, 3)], [-1, 2], ["1969-12-31", "1970-01-03"], "date"),
    "moment": (
        [NOON, datetime(1970, 1, 3)],
        [1.5, 2],
        ["1970-01-02 12:00:00", "1970-01-03"],
        "date",
    ),
    "zoned": ([NOON.replace(tzinfo=UTC)] * 2, [1.5] * 2, ["1970-01-02 12:00:00"] * 2, "date"),
    "time": ([time(6), time(18)], [0.25, 0.75], ["06:00:00", "18:00:00"], "number"),
    "duration": ([timedelta(hours=36), timedelta(-1)], [1.5, -1], ["1.5", "-1"], "number"),
    "numerals": (["7", "2.5"], [7, 2.5], ["7", "2.5"], "numerals"),
    "padded": (["007", "25"], [7, 25], ["007", "25"], "padded"),
}
FORMS = {
    "dict": lambda cells: {"x": cells},
    "objects": lambda cells: {"x": np.array(cells, object)},
    "polars": lambda cells: pl.DataFrame({"x": cells}),
    "lazy": lambda cells: pl.LazyFrame({"x": cells}),
    "arrow": lambda cells: pa.table({"x": cells}),
    "nullable pandas": lambda cells: pd.DataFrame({"x": pd.array(cells)}),
    "arrow pandas": lambda cells: pa.table({"x": cells}).to_pandas(types_mapper=pd.ArrowDtype),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", TYPES)
def test_every_type_in_every_form(form, name):
    cells, numbers, labels, kind = TYPES[name]
    data = FORMS[form]([*cells, None])
    assert read(data, "x") == {"x": [*numbers, None]}
    assert batches_of(data, "x")[0].columns["x"].kind == kind
    (batch,) = batches_of(data, "x", labels=["x"], key="x")
    assert gather([batch], "x") == {"x": [*labels, None]}
    assert {type(label) for label in batch.columns["x"].labels} == {str}
    assert (
        batch.keys["x"].tolist()
        == batches_of({"x": [*labels, "NA"]}, key="x")[0].keys["x"].tolist()
    )


@pytest.mark.parametrize("dtype", ["i1", "u2", "u8", "f2", "f4", ">f8", "?", "g", "U3"])
def test_numpy_types(dtype):
    values = batches_of({"x": np.array([1, 0], dtype)}, "x")[0].columns["x"].values
    assert values.tolist() == [1, 0] and values.dtype in (np.float64, np.float32)


def test_awkward_columns():
    east = timezone(timedelta(hours=12))
    frame = pd.DataFrame({0: [NOON.replace(tzinfo=east)], 1: pd.period_range("1970-02", periods=1)})
    assert read(frame, "0", "1") == {"0": [1], "1": [31]}
    assert read({"x": np.ma.array([1, 2], mask=[0, 1])}, "x") == {"x": [1, None]}
    assert read({"x": np.float32([0.1, -0.0, 0])}, "x", labels=["x"]) == {"x": ["0.1", "0", "0"]}
    assert read({"x": ["a", np.nan, pd.NA, "", 1.0]}, "x") == {"x": ["a", None, None, None, "1"]}
    assert read(pl.LazyFrame({"*": [1], "^a.*$": [2], "ab": [3]}), "^a.*$") == {"^a.*$": [2]}
    for cells in ([None], [np.nan], ["NA"], pl.Series([None]), pa.array([None])):
        assert batches_of({"x": cells}, "x")[0].columns["x"].kind == "empty"


@pytest.mark.parametrize("form", ["pandas", "polars", "arrow", "parquet"])
def test_ordered_categories_keep_their_order(tmp_path, form):
    order, cells = ["3", "low", "high"], ["high", None, "low"]
    data = pd.DataFrame({"x": pd.Categorical(cells, order, ordered=True)})
    data.to_parquet(tmp_path / "x.parquet")
    data = {
        "pandas": data,
        "polars": pl.DataFrame({"x": cells}, {"x": pl.Enum(order)}),
        "arrow": pa.table(data),
        "parquet": tmp_path / "x.parquet",
    }[form]
    column = batches_of(data, "x")[0].columns["x"]
    assert column.declared and column.ordered and list(column.labels) == order
    assert read(data, "x") == {"x": cells}


def test_categories_of_numerals_stay_labels():
    assert read({"x": pd.cut([1, 3], [0, 2, 4])}, "x") == {"x": ["(0, 2]", "(2, 4]"]}
    assert read(pd.DataFrame({"x": pd.Categorical([1.0, 2.0])}), "x") == {"x": ["1", "2"]}
    assert read(pl.DataFrame({"x": ["1"]}, {"x": pl.Categorical}), "x") == {"x": ["1"]}


def test_numbers_are_read_in_place():
    matrix = np.random.default_rng(0).random((600_000, 2))
    values = matrix[:, 0].copy()
    chunked = pl.concat(
        [pl.DataFrame({"x": x}) for x in np.split(values, [100_001])], rechunk=False
    )
    for data, owner in [
        ({"x": matrix[:, 0]}, matrix),
        (pd.DataFrame(matrix, columns=["x", "z"], copy=False), matrix),
        (chunked, values),
        (pa.table({"x": pa.chunked_array(np.split(values, 2))}), values),
    ]:
        parts = [batch.columns["x"].values for batch in batches_of(data, "x")]
        assert all(np.may_share_memory(part, owner) and len(part) <= 262_144 for part in parts)
        np.testing.assert_array_equal(np.concatenate(parts), values)


@pytest.mark.parametrize("make", [dict, pl.DataFrame, pd.DataFrame, pa.table])
def test_many_labels_and_keys(make):
    numbers = np.random.default_rng(1).integers(0, 40_000, 50_000)
    texts = [f"id{number}" for number in numbers]
    data = make({"n": numbers, "f": numbers * 1.0, "s": numbers.astype(str).tolist(), "t": texts})
    assert read(data, "t", "n", labels=["n"]) == {"t": texts, "n": list(map(str, numbers))}
    keys = {name: batches_of(data, key=name)[0].keys[name] for name in "nfst"}
    assert (keys["n"] == keys["f"]).all() and (keys["n"] == keys["s"]).all()
    assert (
        len(set(zip(numbers, keys["t"], strict=True))) == len(set(keys["t"])) == len(set(numbers))
    )
    assert np.bincount((keys["n"] >> 60).astype(int)).min() > 0.8 * len(numbers) / 16


def test_keys_tell_spellings_apart():
    keys = batches_of({"k": ["7", "7.0", "007", "7.5", "0", "", "None"]}, key="k")[0].keys["k"]
    assert keys[0] == keys[1] and len(set(keys)) == 6 and (keys == 0).nonzero()[0].tolist() == [5]


@pytest.mark.parametrize("memory", [0, 10**9])
def test_passes_and_parts_agree(memory):
    size = 1_100_000
    frame = pl.DataFrame({"g": pl.Series(["a", "b"]).gather(np.arange(size) % 2)})
    table, request = open_table(frame, ["g"], memory=memory), Request(("g",), keys=("g",))
    parts = pickle.loads(pickle.dumps(table.parts()))
    passes = [list(table.batches(request)) for _ in range(2)]
    for batches in [*passes, [batch for part in parts for batch in part.batches(request)]]:
        is_b = [
            batch.columns["g"].codes == batch.columns["g"].labels.index("b") for batch in batches
        ]
        np.testing.assert_array_equal(np.concatenate(is_b), np.arange(size) % 2)
        assert batches[-1].origin.locate(batches[-1].size - 1) == f"row {size - 1}"
        assert len(np.unique(batches[-1].keys["g"])) == 2


@pytest.mark.parametrize("make", [dict, pl.DataFrame, pd.DataFrame, pa.table])
def test_a_part_carries_only_its_own_rows(make):
    last = open_table(make({"x": np.arange(2.0**20 + 3)}), ["x"]).parts()[-1]
    sent = pickle.dumps(last)
    assert len(sent) < 50_000
    found = gather(pickle.loads(sent).batches(Request(("x",))), "x")
    assert found == {"x": [2**20, 2**20 + 1, 2**20 + 2]}


def test_text_is_encoded_once():
    table = open_table({"g": ["a", "b"]}, ["g"])
    first, second = (next(table.batches(Request(("g",)))).columns["g"] for _ in range(2))
    assert first is second


def test_refusals():
    assert "Did you mean 'price'?" in refusal({"price": [1]}, "Price")
    assert "'b' has 1 value, but 'a' has 2" in refusal({"a": [1, 2], "b": [1]}, "a")
    assert "one-dimensional" in refusal({"a": np.ones((2, 2))}, "a")
    assert "one-dimensional" in refusal({"a": "text"}, "a")
    assert "duplicated" in refusal(pd.DataFrame([[1, 2]], columns=["a", "a"]), "a")
    for nested in ({"a": [[1]]}, pl.DataFrame({"a": [[1]]}), pa.table({"a": [{"b": 1}]})):
        assert "'a' holds neither numbers nor text" in refusal(nested, "a")
    for other in (None, 3, np.ones((2, 2)), pd.Series([1]), pl.Series([1]), [{"a": 1}], []):
        assert "must be a path" in refusal(other, "a")
    assert "only once" in refusal(iter([{"a": [1]}]), "a")
    assert "query failed" in refusal(pl.LazyFrame({"a": ["x"]}).cast(pl.Int8), "a")


def test_a_generated_stream():
    def frames():
        yield {"x": [1, 2]}
        yield {"x": []}
        yield pl.DataFrame({"x": [3.5]})

    table = open_table(frames, ["x"])
    assert open_table(table, ["x"]) is table
    for _ in range(2):
        batches = list(table.batches(Request(("x",))))
        assert gather(batches, "x") == {"x": [1, 2, 3.5]} and places(batches)[-1] == "row 2"
    used = frames()
    assert "new iterator" in refusal(lambda: used, "x")
    assert "starts at row 1" in refusal(lambda: iter([{"x": [1]}, {"z": [1]}]), "x")


def test_a_query_that_shuffles_gives_the_same_rows_in_every_pass():
    query = pl.LazyFrame({"x": range(1000)}).select(pl.col("x").shuffle())
    table, request = open_table(query, ["x"]), Request(("x",))
    assert gather(table.batches(request), "x") == gather(table.batches(request), "x")


def test_a_dask_frame():
    import dask.dataframe as dd

    days = ["13/01/1970", "02/01/1970", "03/01/1970", "04/01/1970"]
    frame = dd.from_pandas(pd.DataFrame({"d": days, "g": list("abab")}), npartitions=2)
    table, request = open_table(frame, ["d"]), Request(("d", "g"))
    expected = {"d": [12, 1, 2, 3], "g": list("abab")}
    parts = [part.compute() for part in table.parts()]
    assert gather(table.batches(request), "dg") == expected
    assert gather((batch for part in parts for batch in part.batches(request)), "dg") == expected


def test_numbers_need_no_arrow_and_files_need_neither_polars_nor_pandas(save):
    script = """
import sys, numpy as np
from riskfit.tables import open_table
from riskfit.tables.batch import Request
for data in {"y": np.ones(2)}, "data.csv", "data.parquet":
    table = open_table(data, ["y"])
    list(table.batches(Request(tuple(table.names), keys=tuple(table.names[1:]))))
    print(*{"pyarrow", "polars", "pandas"} & set(sys.modules))
"""
    pl.read_csv(save("y,g,d,m\n1.5,a,1 Jan 2024,$1\n,,,$2\n")).write_parquet("data.parquet")
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "\npyarrow\npyarrow\n", done.stderr


@pytest.mark.parametrize("kind", ["float64", "float32", "int64", "uint8"])
def test_arrow_slices_with_nulls(kind):
    cells = [None if i % 5 == 3 else i for i in range(40)]
    whole = pa.array(cells, kind)
    column = pa.chunked_array([whole[11:30], whole[:0], whole[:3], whole[33:]])
    assert read(pa.table({"x": column}), "x") == {"x": cells[11:30] + cells[:3] + cells[33:]}


def test_any_pandas_category_keeps_its_order(tmp_path):
    import dask.dataframe as dd

    frame = pd.DataFrame({"x": pd.Categorical(["a", "z"] * 2, ["z", "a"])})
    frame.to_parquet(tmp_path / "x.parquet")
    frame.to_feather(tmp_path / "x.arrow")
    for data in (frame, pa.table(frame), dd.from_pandas(frame, 2), *tmp_path.iterdir()):
        column = batches_of(data, "x")[0].columns["x"]
        assert column.ordered and list(column.labels) == ["z", "a"]
    unknown = dd.from_pandas(frame.astype(str), 2).astype("category")
    for data in (unknown, pl.DataFrame({"x": ["z", "a"]}, {"x": pl.Categorical})):
        assert not batches_of(data, "x")[0].columns["x"].ordered


def test_nulls_in_chunked_dictionaries():
    cells = [["a", None], [None, "b", "a"]]
    chunks = [pa.array(own).dictionary_encode(null_encoding="encode") for own in cells]
    assert read(pa.table({"x": pa.chunked_array(chunks)}), "x") == {"x": cells[0] + cells[1]}


def test_keys_never_change():
    labels = ["a", "a\0", "12345678", "a label of several words", "é"]

    def mixed(bits):
        bits = (bits + 0x9E3779B97F4A7C15) % 2**64
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            bits = (bits ^ bits >> shift) * factor % 2**64
        return bits ^ bits >> 31

    def key(data):
        words = [data[i : i + 8].rjust(8, b"\0") for i in range(0, len(data), 8)]
        terms = (mixed(int.from_bytes(word, "little") ^ mixed(i)) for i, word in enumerate(words))
        return mixed(len(data) + sum(terms))

    expected = [mixed(int(x)) if x.isdigit() else key(x.encode()) for x in labels]
    assert batches_of({"k": labels}, key="k")[0].keys["k"].tolist() == expected


@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Lord_Howe", "+05:30"])
@pytest.mark.parametrize("year", [1967, 2024, 2150])
def test_local_times_are_those_of_the_zones_clock(zone, year):
    times = pd.date_range(f"{year}-03-01", f"{year}-11-30", freq="47min", tz="UTC").tolist()
    cells = pa.array([*times, None], pa.timestamp("us", zone))
    (batch,) = batches_of({"t": cells}, "t")
    shown = [time and time.replace(tzinfo=None) for time in cells.to_pylist()]
    found = moments(local_days(batch.columns["t"]))
    gaps = (found - np.array(shown, "M8[us]")) / np.timedelta64(1, "ms")
    assert np.abs(gaps[:-1]).max() < 1 and np.isnat(found[-1])
