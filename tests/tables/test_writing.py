import csv
import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
from tables.helpers import read

from riskfit.errors import RiskfitError
from riskfit.tables import atomic_path, writing
from riskfit.tables.writing import write_table

EXTENSIONS = ["csv", "TSV", "csv.gz", "csv.zst", "parquet", "arrow", "xlsx"]
FRAME = pl.DataFrame({"id": ["007", 'a,"b"\nc'], "n": [2**60 + 1, 2], "p": [0.1, np.nan]})
ACTIVE = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1"]


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_what_is_written_reads_back(save, extension):
    write_table(iter([FRAME, FRAME.clear(), FRAME]), path := f"out.{extension}")
    assert read(path, "id", "n", "p", labels=["id", "n"]) == {
        "id": FRAME["id"].to_list() * 2,
        "n": [str(2**60 + 1), "2"] * 2,
        "p": [0.1, None] * 2,
    }
    assert os.listdir() == [path]


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_a_failure_leaves_the_old_file(save, extension):
    def frames():
        yield FRAME
        raise RiskfitError("A bad row.")

    path = save("old", f"out.{extension}")
    with pytest.raises(RiskfitError, match="A bad row"):
        write_table(frames(), path)
    assert os.listdir() == [path] and Path(path).read_text() == "old"


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_disk_that_fills(save):
    script = """
import resource, sys
import numpy as np, polars as pl
from riskfit.errors import RiskfitError
from riskfit.tables.writing import write_table
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
for path in sys.argv[1:]:
    try:
        write_table([pl.DataFrame({"p": np.random.default_rng(0).random(5000)})], path)
    except RiskfitError as error:
        print(error)
"""
    paths = [save("old", f"out.{extension}") for extension in EXTENSIONS]
    done = subprocess.run(
        [sys.executable, "-B", "-c", script, *paths], capture_output=True, text=True
    )
    assert done.stdout.splitlines() == [f"Cannot write {path}: File too large." for path in paths]
    assert done.stderr == ""
    assert {path.read_text() for path in Path().iterdir()} == {"old"}


def test_an_input_is_never_replaced(save):
    path = save("y\n1\n")
    os.symlink(path, "link.csv")
    os.link(path, "twin.csv")
    for alias in (path, f"./{path}", "link.csv", "twin.csv"):
        with pytest.raises(RiskfitError, match="also an input"):
            write_table([FRAME], alias, inputs=[Path(path)])
    assert Path(path).read_text() == "y\n1\n"


@pytest.mark.parametrize(
    ("path", "cause"),
    [("no/out.csv", "folder does not exist"), (".", "is a folder"), ("out.doc", "extension")],
)
def test_bad_paths(save, path, cause):
    with pytest.raises(RiskfitError, match=cause):
        write_table([FRAME], path)


def test_replacing_keeps_links_and_permissions(save):
    path = Path(save("old", "model.json"))
    path.chmod(0o640)
    os.symlink(path, "link.json")
    with atomic_path("link.json") as temporary:
        temporary.write_text("new")
        assert temporary.suffix == ".json" and path.read_text() == "old"
    assert path.read_text() == "new" and path.stat().st_mode & 0o777 == 0o640


def test_text_stays_text_in_csv(capsys):
    write_table([pl.DataFrame({"=name": [*ACTIVE, "-7", "a=b"], "p": -1.5})], None)
    rows = list(csv.reader(io.StringIO(capsys.readouterr().out)))
    assert [row[0] for row in rows] == ["'=name", *("'" + text for text in ACTIVE), "-7", "a=b"]
    assert rows[1][1] == "-1.5"


def test_text_stays_text_in_a_workbook(save):
    texts = [*ACTIVE[:4], "007", "<r><t>a & b</t></r>", "{=A1}"]
    write_table([pl.DataFrame({"id": texts})], "out.xlsx")
    cells = openpyxl.load_workbook("out.xlsx").active["A"][1:]
    assert [(cell.value, cell.data_type) for cell in cells] == [(text, "s") for text in texts]


def test_text_cannot_drive_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    write_table([pl.DataFrame({"\x1b[2J": ["\x1b[31mred", None]})], None)
    assert capsys.readouterr().out == '\\x1b[2J\n\\x1b[31mred\n""\n'


def test_too_many_rows_for_a_sheet(save, monkeypatch):
    monkeypatch.setattr(writing, "_SHEET_ROWS", 2)
    with pytest.raises(RiskfitError, match="worksheet holds at most"):
        write_table([FRAME], "out.xlsx")
    assert os.listdir() == []


def test_times_that_a_workbook_cannot_hold_are_text(save):
    early = pl.Series(["1850-03-01", "2024-01-31"]).str.to_date()
    zoned = (
        early.tail(1)
        .new_from_index(0, 2)
        .cast(pl.Datetime("ms"))
        .dt.replace_time_zone("Asia/Tokyo")
    )
    write_table([pl.DataFrame({"early": early, "zoned": zoned})], "out.xlsx")
    assert read("out.xlsx", "early", labels=["early"]) == {"early": ["1850-03-01", "2024-01-31"]}
    assert openpyxl.load_workbook("out.xlsx").active["B2"].value == "2024-01-31T00:00:00.000+09:00"


def test_durations_bytes_and_lists_in_csv(capsys):
    frame = pl.DataFrame({"d": pl.Series([129_600_000]).cast(pl.Duration("ms")), "b": [b"id"]})
    write_table([frame], None)
    assert capsys.readouterr().out == "d,b\n1.5,id\n"
    with pytest.raises(RiskfitError, match="'x' is nested"):
        write_table([pl.DataFrame({"x": [[1]]})], None)
