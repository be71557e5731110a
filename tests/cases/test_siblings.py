"""Other forms of the faults in `cases.json`, and tables that need more than one file."""

import json
import os
import signal
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import close, python

import riskfit
from riskfit import RiskfitError

X = np.arange(1.0, 41)
Y = 2 * X + np.sin(X)
SLOPE = np.polyfit(X, Y, 1)[0]
ROWS = "".join(f"{y},{x}\n" for y, x in zip(Y, X, strict=True))


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(text, name="data.csv"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text.encode() if isinstance(text, str) else text)
    return name


@pytest.mark.parametrize(
    ("form", "mark"),
    [("CHF {}", "CHF"), ("{} €", "€"), ("R${}", "R$"), ("{}kg", "kg"), ("{} m²", "m2"),
     ("{} acres", "acres"), ("{} Nm", "Nm"), ("{} %", "%"), ("{}°C", "°C")],
)  # fmt: skip
def test_amounts_are_numbers_with_a_note(form, mark):
    model = riskfit.fit("y ~ x", {"y": Y, "x": [form.format(x) for x in X]})
    close(model.coef[1], SLOPE)
    assert any(f"'x' holds amounts in '{mark}'" in note for note in model.notes)
    close(model.predict({"x": [form.format(3)]}), model.predict({"x": [3]}))


@pytest.mark.parametrize("cells", [["$5", "€6"], ["5 mm", "6 cm"], ["5%", "0.3"]])
@pytest.mark.parametrize("formula", ["y ~ x", "x ~ y", "y ~ log(x)"])
def test_mixed_marks_are_refused_within_and_across_batches(cells, formula):
    frames = [{"y": Y, "x": [cell] * 40} for cell in cells]
    for data in ({"y": Y, "x": cells * 20}, lambda: iter(frames)):
        with pytest.raises(RiskfitError, match="'x'"):
            riskfit.fit(formula, data)


@pytest.mark.parametrize(
    "levels", [["1st", "2nd"], ["2WD", "4WD"], ["1 year", "2 years"], ["Q1", "Q2"], ["5%", "6-9%"]]
)
def test_codes_that_look_like_amounts_stay_levels(levels):
    assert riskfit.fit("y ~ x", {"y": Y, "x": levels * 20}).terms[1] == f"x[{levels[1]}]"


@pytest.mark.parametrize("form", ["{}h", "{}mg", "{} Door"])
def test_a_handful_of_numbers_that_run_into_letters_are_levels(form):
    x = [24, 48, 72, 96] * 10
    data = pl.DataFrame({"y": Y, "x": [form.format(one) for one in x]})
    for table in (data, saved(data.write_csv())):
        model = riskfit.fit("y ~ 0 + x", table)
        close(model.coef, Y.reshape(10, 4).mean(axis=0))
        close(model.predict(table)[:4], model.coef)
        assert "'x' is treated as a category" in model.notes[0]
        close(riskfit.fit("y ~ I(x)", table).coef[1], np.polyfit(x, Y, 1)[0])


def test_another_unit_or_clock_is_refused_by_a_saved_model():
    times = pd.date_range("2024-01-01", periods=40, freq="h")
    for old, new, word in [
        ([f"${x}" for x in X], ["€3"], "amounts in '€'"),
        (X, ["3%"], "bare numbers"),
        (times, times.tz_localize("Asia/Tokyo"), "zone"),
        (times.tz_localize("UTC"), [datetime(2024, 1, 1)], "zone"),
    ]:
        riskfit.fit("y ~ x", {"y": Y, "x": old}).save("model.json")
        with pytest.raises(RiskfitError, match=word):
            riskfit.load("model.json").predict({"x": new})


@pytest.mark.parametrize("mark", "\u200b\u200e\xad")
def test_a_level_with_an_invisible_mark_is_a_slip(mark):
    with pytest.raises(RiskfitError, match="Spell them alike"):
        riskfit.fit("y ~ x", {"y": Y, "x": ["a"] * 19 + ["a" + mark] + ["b"] * 20})


def test_padded_codes_that_come_late_in_a_large_file():
    path = saved(
        "y,zip\n" + "1,10001\n2,10001\n3,20002\n" * 20_000 + "7,02134\n" * 5 + "3,20002\n" * 9000
    )
    model = riskfit.fit("y ~ zip", path)
    close(model.coef, [7, -5.5, -4])
    assert "'zip' is treated as a category" in model.notes[0]
    assert riskfit.fit("y ~ x", {"y": Y, "x": ["01", "2.5"] * 20}).terms[1] == "x"


@pytest.mark.parametrize("code", [-999, -999.9, -9999, -99999])
@pytest.mark.parametrize(
    ("formula", "loss"), [("y ~ x", "squared"), ("x ~ y", "huber"), ("y ~ poly(x, 2)", "squared")]
)
def test_a_code_for_a_gap_is_refused(code, formula, loss):
    data = {"y": np.append(Y, [1, 2]), "x": np.append(X, [code, code])}
    with pytest.raises(RiskfitError, match=f"'x' holds {code} on 2 rows.*na="):
        riskfit.fit(formula, data, loss=loss)
    close(riskfit.fit("y ~ x", data, na=[code]).coef[1], SLOPE)


def test_a_code_that_is_alone_or_near_other_values_is_a_measurement():
    for x in (np.append(X[1:], -999), np.append(-25 * X[:-2], [-999, -999])):
        close(riskfit.fit("y ~ x", {"y": Y, "x": x}).coef[1], np.polyfit(x, Y, 1)[0])


@pytest.mark.parametrize(
    "notes",
    [
        "\nSource: a survey, 2024\n",
        ",\nNotes,\nFigures are rounded,\n",
        "\nBy the office\n\n* Provisional",
    ],
)
def test_notes_below_the_table(notes):
    model = riskfit.fit("y ~ x", saved("y,x\n" + ROWS + notes))
    assert model.n == 40 and "line 43 of data.csv" in model.notes[0]


@pytest.mark.parametrize("end", ["\n3.5\n", "Source: a survey\n", "\nA second table\n1,2\n"])
def test_what_is_no_note_is_refused(end):
    with pytest.raises(RiskfitError, match="1 field"):
        riskfit.fit("y ~ x", saved("y,x\n" + ROWS + end))


@pytest.mark.parametrize(("separator", "quote"), [(" ", '"'), (",", '"'), (",", ""), ("\t", "")])
def test_row_names(separator, quote):
    rows = [f"'{i}',{row}" for i, row in enumerate(ROWS.splitlines(), 1)]
    text = "\n".join(["'y','x'", *rows]).replace("'", quote).replace(",", separator)
    model = riskfit.fit("y ~ .", saved(text))
    close(model.coef[1:], [SLOPE])
    assert "row names" in model.notes[0]


def test_merged_cells_in_a_sheet_with_a_title_and_notes():
    book = openpyxl.Workbook()
    rows = [[None, y, "ab"[i // 20] if i % 20 == 0 else None] for i, y in enumerate(Y)]
    for row in [[], [None, "Title"], [None, "y", "g"], *rows, [], [None, "Source: a survey"]]:
        book.active.append(row)
    for cells in ("B2:C2", "C4:C23", "C24:C43"):
        book.active.merge_cells(cells)
    book.save("book.xlsx")
    model = riskfit.fit("y ~ 0 + g", "book.xlsx")
    close(model.coef, Y.reshape(2, 20).mean(axis=1))
    book.active["XFD1048576"] = "far off"
    book.save("book.xlsx")
    with pytest.raises(RiskfitError, match=r"book\.xlsx"):
        riskfit.fit("y ~ g", "book.xlsx")


@pytest.mark.parametrize(
    ("start", "words"),
    [
        (b"\x72\x02\x01\0\x02\0", "Stata.*read_stata"),
        (b"$FL2@(#) SPSS", "SPSS.*read_spss"),
        (b"\0" * 12 + b"\xc2\xea\x81\x60", "SAS.*read_sas"),
        (b"HEADER RECORD*******", "SAS.*read_sas"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", r"\.xls.*read_excel"),
    ],
)
def test_other_programs_files(start, words):
    with pytest.raises(RiskfitError, match=words):
        riskfit.fit("y ~ x", saved(start + b"\xff" * 600, "data"))


@pytest.mark.parametrize(
    ("marker", "word"),
    [
        ("_delta_log/0.json", "scan_delta"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/a", "Hudi"),
    ],
)
def test_tables_with_a_log_are_refused(marker, word):
    saved("{}", f"lake/{marker}")
    os.mkdir("lake/data")
    pq.write_table(pa.table({"y": Y, "x": X}), "lake/data/0.parquet")
    for data in ("lake", "lake/data", "lake/**/*.parquet", "."):
        with pytest.raises(RiskfitError, match=word):
            riskfit.fit("y ~ x", data)


def test_a_glob_leaves_out_what_a_folder_does():
    for name in ("a/0.csv", "a/_temporary/0/0.csv", "_temporary/0.csv", "a/_old.csv"):
        saved("y,x\n" + ROWS, f"out/{name}")
    for data in ("out/**/*.csv", "out/*", "out/**", "out/_temporary/*.csv", "out/*/_o*.csv"):
        assert riskfit.fit("y ~ x", data).n == 40


def test_a_query_is_run_once_even_with_a_client():
    runs = []

    def noise(frame):
        runs.append(1)
        return frame.with_columns(y=pl.col("y") + len(runs))

    class Client:
        def compute(self, *_):
            raise AssertionError("Workers would run the query again.")

    query = pl.LazyFrame({"y": Y, "x": X, "g": ["1", "2"] * 20}).map_batches(noise)
    model = riskfit.fit("y ~ x + g", query, client=Client())
    assert len(runs) == 1
    close(model.coef, riskfit.fit("y ~ x + C(g)", {"y": Y + 1, "x": X, "g": [1, 2] * 20}).coef)


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo", "+05:30"])
def test_kept_times_are_unchanged(zone):
    times = pa.array(10**18 + 123_456_789 + np.arange(40) * 10**14, pa.timestamp("ns", zone))
    pq.write_table(pa.table({"y": Y, "t": times}), "data.parquet")
    riskfit.fit("y ~ t", "data.parquet").save("model.json")
    done = python(
        *[
            "-m",
            "riskfit",
            "predict",
            "model.json",
            "data.parquet",
            "--keep",
            "t",
            "-o",
            "out.parquet",
        ]
    )
    assert pq.read_table("out.parquet")["t"].combine_chunks().equals(times), done.stderr


def test_version_1_keeps_its_coding():
    folder = Path(__file__).parent / "data"
    expected = json.loads((folder / "version-1-coding.json").read_text())
    saved(json.dumps(expected["model"]), "model.json")
    close(riskfit.load("model.json").predict(expected["data"]), expected["predictions"])


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_forked_child_fits_text_as_its_parent_did():
    script = """
import os, signal, numpy as np, polars as pl, riskfit
rng = np.random.default_rng(0)
data = pl.DataFrame({"y": rng.random(50_000), "g": rng.choice(list("abc"), 50_000),
                     "k": [f"k{i % 5000}" for i in range(50_000)]})
data.write_csv("data.csv"), data.write_parquet("data.parquet")
def fits():
    return [riskfit.fit("y ~ g", x, cluster="k").se[1] for x in (data, "data.csv", "data.parquet")]
before = fits()
if not os.fork():
    signal.alarm(30)
    print(fits() == before, flush=True)
    os._exit(0)
os.wait()
"""
    done = python("-c", script)
    assert done.stdout == "True\n", done.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGTERM")
def test_termination_leaves_no_partial_file():
    riskfit.fit("y ~ x", {"y": Y, "x": X}).save("model.json")
    pq.write_table(pa.table({"x": np.arange(10.0**6)}), "new.parquet")
    command = [
        sys.executable,
        *["-m", "riskfit", "predict", "model.json", "new.parquet", "-o", "out.xlsx"],
    ]
    with subprocess.Popen(command) as child:
        while len(os.listdir()) < 3 and child.poll() is None:
            time.sleep(0.02)
        time.sleep(0.1)
        child.terminate()
    assert child.returncode == 128 + signal.SIGTERM
    assert sorted(os.listdir()) == ["model.json", "new.parquet"]


@pytest.mark.parametrize("gap", ["NULL", "n/a", "#N/A", "\\N"])
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x | k"])
def test_a_gap_among_numbered_groups_is_not_one_more_group(gap, formula, tmp_path):
    random = np.random.default_rng(0)
    data = pl.DataFrame({"y": random.random(90), "x": random.random(90), "k": np.arange(90) % 9})
    written = data.with_columns(pl.col("k").cast(pl.String).replace("4", gap))
    written.write_csv(tmp_path / "data.csv")
    expected = riskfit.fit(formula, data.filter(pl.col("k") != 4), cluster="k")
    for table in (written, tmp_path / "data.csv"):
        close(riskfit.fit(formula, table, cluster="k").se, expected.se)
