import bz2
import io
import lzma
import os
import pickle
import random
import re
import sys
from datetime import date, datetime
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tables.helpers import batches_of, gather, places, read, refusal

from riskfit.errors import RiskfitError
from riskfit.tables import input_files, open_table, source
from riskfit.tables.batch import Request
from riskfit.tables.formats import columnar
from riskfit.tables.formats.access import File

FRAME = pl.DataFrame({"y": [1.5, None, 3.0], "g": ["a", "b", None]})
EXPECTED = FRAME.to_dict(as_series=False)
FORMATS = ["write_csv", "write_parquet", "write_ipc", "write_ipc_stream", "write_excel"]


def encoded(method, frame=FRAME):
    buffer = io.BytesIO()
    getattr(frame, method)(buffer)
    return buffer.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save("book.xlsx")
    return "book.xlsx"


def by_parts(table, request):
    parts = pickle.loads(pickle.dumps(table.parts()))
    return [batch for part in parts for batch in part.batches(request)]


@pytest.mark.parametrize("method", FORMATS)
def test_every_format_from_a_file_from_parts_and_from_standard_input(save, monkeypatch, method):
    path = save(encoded(method), "my [1]*.data")
    assert read(Path(path), "y", "g") == EXPECTED
    assert read(path, "Y") == {"Y": EXPECTED["y"]}
    assert sum(batch.size for batch in batches_of(path)) == 3
    table = open_table(path, ["y"])
    monkeypatch.chdir("/")
    assert gather(by_parts(table, Request(("y", "g"))), "yg") == EXPECTED
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(encoded(method))))
    table = open_table("-", ["y"])
    assert gather(table.batches(Request(("y",))), "y") == {"y": EXPECTED["y"]}
    assert gather(table.batches(Request(("g",))), "g") == {"g": EXPECTED["g"]}
    with pytest.raises(RiskfitError, match="Workers cannot read standard input"):
        table.parts()


def test_globs_lists_and_folders(save):
    paths = [save(f"y,g\n{i},a\n", f"d [1]/part-{i}.csv") for i in (1, 2)]
    paths.append(save("G,y\na,10\n", "d [1]/part-10.csv"))
    for junk in ("_SUCCESS", ".part-1.csv", "_temporary/part-3.csv"):
        save("junk", f"d [1]/{junk}")
    for data in ("d [1]", "d [1]/part-*.csv", paths, source(paths)):
        assert read(data, "y") == {"y": [1, 2, 10]}
        assert input_files(data) == list(map(Path, paths))
    assert places(batches_of("d [1]", "y"))[2] == "line 2 of d [1]/part-10.csv"
    assert input_files(FRAME) == []


def test_partitioned_folders(save):
    frame = pa.table({"y": [1, 2, 3], "year": [2023, 2024, 2024], "city": ["a/b", "c", None]})
    pq.write_to_dataset(frame, "sales", ["year", "city"])
    for data in ("sales", "sales/**/*.parquet", "sales/year=*"):
        found = read(data, "y", "year", "city")
        assert set(zip(*found.values(), strict=True)) == {
            tuple(row.values()) for row in frame.to_pylist()
        }
    assert (
        len({key for batch in batches_of("sales", key="year") for key in batch.keys["year"]}) == 2
    )


def test_bad_paths(save):
    save("y\n1\n", "sales.csv")
    os.mkdir("nothing")
    assert "No file matches '*.parquet'" in refusal("*.parquet", "y")
    assert "Did you mean 'sales.csv'?" in refusal("sale.csv", "y")
    assert "'nothing' has no CSV" in refusal("nothing", "y")
    assert "is a URL" in refusal("file://sales.csv", "y")
    assert "no file or folder" in refusal("", "y")


@pytest.mark.parametrize("option", ["separator", "decimal", "date_order"])
def test_bad_options(option):
    with pytest.raises(RiskfitError, match=f"{option.split('_')[0]}.* not 'xx'"):
        source("data.csv", **{option: "xx"})


@pytest.mark.parametrize("method", ["write_csv", "write_parquet"])
def test_files_whose_columns_disagree(save, method):
    first = save(encoded(method), "a")
    second = save(encoded(method, FRAME.rename({"g": "h"})), "b")
    assert "compared with a, b lacks 'g' and adds 'h'" in refusal([first, second], "y")
    save(encoded(method, FRAME.with_columns(y=date(2024, 1, 1))), "b")
    assert "'y' holds dates from" in refusal([first, second], "y")


@pytest.mark.parametrize(
    ("method", "name"),
    [("write_parquet", "x.parquet"), ("write_ipc", "x.arrow"), ("write_excel", "x.xlsx")],
)
def test_corrupt_files(save, method, name):
    content = encoded(method)
    for broken in (content[: len(content) // 2], b"y,g\n1,a\n"):
        message = refusal(save(broken, name), "y")
        assert name in message and "corrupt or cut off" in message
    generator, refused = random.Random(0), 0
    for _ in range(150):
        damaged = bytearray(content)
        damaged[generator.randrange(len(content))] ^= 1 << generator.randrange(8)
        try:
            batches_of(save(bytes(damaged), name), "y", "g")
        except RiskfitError as error:
            assert name in str(error)
            refused += 1
    assert refused > 10


@pytest.mark.parametrize("method", FORMATS)
def test_a_file_that_changes_between_passes(save, method):
    table, request = open_table(save(encoded(method), "data"), ["y"]), Request(("y",))
    (part,) = table.parts()
    assert gather(table.batches(request), "y") == {"y": EXPECTED["y"]}
    save(encoded(method, FRAME.head(2)), "data")
    for reader in (table, part):
        with pytest.raises(RiskfitError, match="data changed while"):
            list(reader.batches(request))


def test_row_groups_are_shared_among_parts(save, monkeypatch):
    monkeypatch.setattr(columnar, "PART_BYTES", 2000)
    pq.write_table(pa.table({"y": np.arange(1000.0)}), "y.parquet", row_group_size=100)
    table = open_table("y.parquet", ["y"])
    batches = by_parts(table, Request(("y",)))
    assert 1 < len(table.parts()) < 10 and table.rows_hint == 1000
    assert gather(batches, "y") == {"y": list(range(1000))}
    assert places(batches) == [f"row {row} of y.parquet" for row in range(1000)]


def test_parts_share_the_conventions(save):
    paths = [save("x;d\n1.250;01/02/1970\n", "a.csv"), save("x;d\n2,5;13/01/1970\n", "b.csv")]
    table, request = open_table(paths, ["x"]), Request(("x", "d"))
    for batches in (by_parts(table, request), table.batches(request)):
        assert gather(batches, "xd") == {"x": [1250, 2.5], "d": [31, 12]}


@pytest.mark.parametrize("memory", [0, 500, 10**6])
def test_text_is_parsed_once_however_passes_overlap(save, tiny_blocks, monkeypatch, memory):
    path = save("y\n" + "".join(f"{i}\n" for i in range(300)))
    table, request = open_table(path, ["y"], memory=memory), Request(("y",))
    readings, start = [], File.open
    monkeypatch.setattr(File, "open", lambda *args: readings.append(1) or start(*args))
    next(table.batches(request))
    pairs = list(zip(table.batches(request), table.batches(request), strict=True))
    for batches in (*zip(*pairs, strict=True), table.batches(request)):
        assert gather(batches, "y") == {"y": list(range(300))}
    assert len(pairs) > 3 and len(readings) == 1


def test_a_failed_reading_fails_again(save, tiny_blocks):
    table = open_table(save("y,x\n" + "1,2\n" * 100 + "1\n"), ["y"])
    for _ in range(2):
        with pytest.raises(RiskfitError, match="line 102"):
            list(table.batches(Request(("y",))))


def test_a_long_file_with_a_decimal_and_a_level_in_its_last_row(save):
    batches = batches_of(save("y,g\n" + "1,a\n" * 600_000 + "2.5,b"), "y", "g")
    assert sum(batch.columns["y"].values.sum() for batch in batches) == 600_002.5
    *early, last = (set(batch.columns["g"].labels) for batch in batches)
    assert early[1:] and all(labels == {"a"} for labels in early) and last == {"a", "b"}
    assert batches[-1].origin.locate(batches[-1].size - 1) == "line 600002 of data.csv"


def test_a_sheet_as_people_lay_it_out(save):
    rows = [
        [],
        [None, "Sales"],
        [None, " y", "id", "day"],
        [None, 1.234, 7, date(1970, 1, 2)],
        [],
        [None, "2,5", "007", datetime(1970, 1, 2, 12)],
        [None, "#N/A", True, "13/01/1970"],
    ]
    batches = batches_of(workbook(Notes=[["Read me"]], Data=rows), "y", "id", "day", labels=["id"])
    expected = {"y": [1.234, 2.5, None], "id": ["7", "007", "true"], "day": [1, 1.5, 12]}
    assert gather(batches, expected) == expected
    assert places(batches) == [f"row {row} of sheet 'Data' in book.xlsx" for row in (4, 6, 7)]


SALES = [[f"shop {i}", i * i % 17 + 0.5, 20 - i] for i in range(12)]
SUMS = [sum(row[i] for row in SALES) for i in (1, 2)]


@pytest.mark.parametrize(
    ("rows", "line"),
    [
        ([*SALES, ["", *SUMS]], 14),
        ([["All", *SUMS], *SALES], 2),
        ([*SALES[:3], ["World", *SUMS], *SALES[3:]], 5),
        ([*SALES, ["Total", *SUMS], ["Mean", *(total / 12 for total in SUMS)]], 14),
        ([*SALES, ["North", *SUMS], *SALES, ["South", *SUMS]], 14),
    ],
)
def test_a_row_of_totals_is_refused_wherever_it_is(save, rows, line):
    rows = [["g", "y", "x"], *rows]
    path = save("".join(",".join(map(str, row)) + "\n" for row in rows))
    for data in (path, [save("g,y,x\na,1,2\n", "first.csv"), path], workbook(Data=rows)):
        assert re.search(rf"at \w+ {line} of .* row of totals", refusal(data, "y", "x"))


def test_rows_that_add_up_by_chance_or_by_doubling_are_data(save):
    chance = [(1, 1), (1, 1), (1, 1), (3, 3)]
    for rows in (chance, [(2**i, 3 * 2**i) for i in range(30)], [(1, 2)] * 10 + [(10, 7)]):
        path = save("y,x\n" + "".join(f"{y},{x}\n" for y, x in rows))
        assert read(path, "y", "x")["y"] == [y for y, _ in rows]


def test_a_folder_neither_repeats_nor_skips_a_table(save):
    save("y\n1\n", "sales/2024/a.csv")
    save(bz2.compress(b"y\n2\n"), "sales/b.csv.bz2")
    assert read("sales", "y") == {"y": [1, 2]}
    os.symlink("2024", "sales/latest")
    for data in ("sales", "sales/*/*.csv"):
        assert "'sales/2024/a.csv' and 'sales/latest/a.csv' are one file" in refusal(data, "y")


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (lzma.compress(b"y\n1\n"), "an xz file"),
        (b'[\n  {"y": 1}\n]', "a JSON file"),
        (b'{"y": 1}\n{"y": 2}\n', "a JSON file"),
        (b"SQLite format 3\0\xff", "an SQLite file"),
        (b"PK\x03\x04", "zip archive"),
    ],
)
def test_other_formats_are_named(save, content, kind):
    assert kind in refusal(save(content), "y")


def test_choosing_a_sheet(save):
    path = workbook(North=[["y"], [1]], South=[["y"], [2]])
    assert "'North', 'South'. Choose one with --sheet" in refusal(path, "y")
    for sheet in ("South", "south", 2, "2"):
        assert read(source(path, sheet=sheet), "y") == {"y": [2]}
    assert "Did you mean 'South'?" in refusal(source(path, sheet="Suoth"), "y")
    assert "is empty" in refusal(workbook(Blank=[]), "y")
    rows = [["g", "y"], ["a", 1], ["b", 2], ["Total", "=SUM(B2:B3)"]]
    assert "row of totals" in refusal(workbook(Data=rows), "y")


def test_what_pandas_dask_and_spark_write(save):
    import dask.dataframe as dd
    import pandas as pd

    frame = pd.DataFrame({"m": pd.period_range("1970-02", periods=2, freq="M")})
    frame.to_parquet("periods.parquet")
    assert read("periods.parquet", "m") == read(frame, "m") == {"m": [31, 59]}
    dd.from_pandas(pd.DataFrame({"y": [1, 2]}), 2).to_parquet("dask")
    assert open_table("dask", ["y"]).names == ("y",)
    far = pa.table({"t": [datetime(2400, 1, 1)]})
    pq.write_table(far, "spark.parquet", use_deprecated_int96_timestamps=True)
    assert read("spark.parquet", "t") == {"t": [(date(2400, 1, 1) - date(1970, 1, 1)).days]}


def test_coded_parquet_text_is_still_plain_text(save):
    cells = ["7", "2.5", None] * 1000
    pq.write_table(pa.table({"x": cells}), "x.parquet", row_group_size=1000)
    assert read("x.parquet", "x") == {"x": [7, 2.5, None] * 1000}
    assert read("x.parquet", "x", labels=["x"]) == {"x": cells}


def test_one_thread_starts_no_other(save, tiny_blocks, monkeypatch):
    monkeypatch.delattr("threading.Thread.start")
    assert read(save("y\n" + "1\n" * 300), "y", threads=1) == {"y": [1] * 300}


def test_a_full_temporary_folder_is_not_blamed_on_the_pipe(monkeypatch):
    def full():
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"y\n1\n")))
    monkeypatch.setattr("tempfile.TemporaryFile", full)
    assert "TMPDIR" in refusal("-", "y")
