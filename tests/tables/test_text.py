from datetime import date, datetime, timedelta

import numpy as np
import pytest
from tables.helpers import batches_of, read, refusal

from riskfit.tables import missing_labels, read_numbers, source

MANY = 4096
DAY = (date(2024, 1, 31) - date(1970, 1, 1)).days


def column(save, *cells, separator=";", **options):
    text = f"n{separator}x\n" + "".join(f'1{separator}"{cell}"\n' for cell in cells)
    return source(save(text), **options)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,250", "2,5"], [1.25, 2.5]),
        (["1,250", "2.5"], [1250, 2.5]),
        (["1.250", "1.234,5"], [1250, 1234.5]),
        (["1,250", "1,234,567"], [1250, 1234567]),
        (["1.250", "1.234.567"], [1250, 1234567]),
        (["6:00:00", "18:00:00"], [0.25, 0.75]),
        (["1.250", "0.125"], [1.25, 0.125]),
        (["1\u202f234,5", "12-"], [1234.5, -12]),
        (["1'234.5", "12,34,567", "１２"], [1234.5, 1234567, 12]),
        (["TRUE", "false", "NA"], [1, 0, None]),
    ],
)
def test_numbers(save, cells, values):
    assert read(column(save, *cells), "x") == {"x": values}


@pytest.mark.parametrize(("cell", "separator"), [("1,250", ","), ("1,250", ";"), ("1.250", ";")])
def test_an_ambiguous_number_names_the_option(save, cell, separator):
    message = refusal(column(save, "7", cell, separator=separator), "x")
    assert f"'{cell}' at line 3" in message and "--decimal" in message
    for mark in ".,":
        found = read(column(save, cell, separator=separator, decimal=mark), "x")
        assert found == {"x": [1.25 if mark in cell else 1250]}


def test_other_columns_settle_the_mark(save):
    assert read(save("a;x\n2,5;1.250\n"), "x") == {"x": [1250]}
    assert read(save('a,x\n2.5,"1,250"\n'), "x") == {"x": [1250]}
    assert read(save("a,x\n2,1.250\n"), "x") == {"x": [1.25]}
    assert "ambiguous" in refusal(save('a,x\n2.5,"1,2"\n'), "x")


def test_mixed_spellings_are_refused(save):
    assert "'3.5' at line 4" in refusal(column(save, "1,5", "2,5", "3.5"), "x")
    assert "'0' at line 4" in refusal(column(save, "2024-01-31", "2024-02-01", "0"), "x")
    message = refusal(column(save, "13/01/2024", "14/01/2024", "01/15/2024"), "x")
    assert "'01/15/2024' at line 4" in message


@pytest.mark.parametrize(
    ("first", "last", "expected"),
    [
        ("1,250", "2,5", 1.25),
        ("1,250", "2.5", 1250),
        ("7", "2,5", 7),
        ("01/02/1970", "13/01/1970", 31),
        ("01/02/1970", "01/13/1970", 1),
    ],
)
def test_the_last_row_settles_the_first(save, tiny_blocks, first, last, expected):
    data = column(save, *[first] * 60, last)
    assert len(batches_of(data, "x")) > 2
    assert read(data, "x")["x"][:60] == [expected] * 60


@pytest.mark.parametrize(
    "cell",
    [
        *("2024-01-31", "2024/1/31", "2024.01.31", "31/01/2024", "1/31/2024", "31.01.2024"),
        *("1/31/24", "31 Jan 2024", "31-Jan-24", "January 31st, 2024", "31JAN2024"),
        *("2024-01-31T00:00:00Z", "2024-01-31 02:00+02:00", "1/31/2024 12:00 AM"),
    ],
)
def test_dates(save, cell):
    data = column(save, cell)
    assert read(data, "x") == {"x": [DAY]}
    assert batches_of(data, "x")[0].columns["x"].kind == "date"
    assert read(data, "x", labels=["x"]) == {"x": ["2024-01-31"]}


def test_an_ambiguous_date_names_the_option(save):
    message = refusal(column(save, "03/04/2025"), "x")
    assert "'03/04/2025' at line 2" in message and "--date-order 'dmy' or 'mdy'" in message
    for order, iso in [("dmy", "2025-04-03"), ("mdy", "2025-03-04")]:
        assert read(column(save, "03/04/2025", date_order=order), "x", labels=["x"]) == {"x": [iso]}
    assert read(column(save, "03/04/2025"), "x", labels=["x"]) == {"x": ["03/04/2025"]}
    assert "Convert the column" in refusal({"x": ["03/04/2025"]}, "x")


def test_labels_stay_as_written(save):
    cells = ["007", "1.10", "1.2.10", "12dec34", "NA", "None", "9007199254740993", "555 123 456"]
    assert read(column(save, *cells), "x", labels=["x"]) == {"x": cells}


def test_a_stray_word_leaves_the_rest_recognisable_as_numbers(save):
    labels = read(column(save, "12,5", "1.234,5", "1 000", "oops"), "x")["x"]
    values, is_word = read_numbers(labels, None)
    assert values[:3].tolist() == [12.5, 1234.5, 1000] and is_word.tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize(("last", "expected"), [("Some", "None"), ("2", None)])
def test_none_is_a_level_only_among_words(save, tiny_blocks, last, expected):
    assert read(column(save, *["None"] * 60, last), "x")["x"][:60] == [expected] * 60


@pytest.mark.usefixtures("either_size")
def test_na_replaces_the_spellings(save):
    assert missing_labels(None) == {"NA", "NaN", "nan", "."} and missing_labels(["?"]) == {"?"}
    found = read(column(save, "1.5", "?", "-999", "-999.0"), "x", na=("?", "-999"))
    assert found == {"x": [1.5, None, None, None]}
    assert read(column(save, "1", "NA"), "x", na=()) == {"x": ["1", "NA"]}
    assert read({"x": np.array([1, -999])}, "x", na=("-999",)) == {"x": [1, None]}


@pytest.mark.parametrize("na", [None, ("?", "-999")])
def test_many_labels_read_as_few_do(na):
    moment = datetime(2024, 1, 31, 6) + timedelta(microseconds=250_000)
    labels = [
        *("1", " 2.5 ", "1e3", "-inf", "nan", "NAN", "nAn", "NA", "n/a", "None", "?", "-999", ""),
        *("1,5", "(3)", "1_0", "0x1F", "٣", "１２", "true", "FALSE", "word", "id7", "4+", "e"),
        *("2024-01-31", "2024-02-30", moment.isoformat(), "31 Jan 2024", "1/31/24", "06:00:00"),
    ]
    values, is_word = read_numbers(labels, na)
    many_values, many_words = read_numbers(labels * MANY, na)
    np.testing.assert_array_equal(many_values[: len(labels)], values)
    np.testing.assert_array_equal(many_words[: len(labels)], is_word)
    assert values[:4].tolist() == [1, 2.5, 1000, -np.inf] and is_word[15:18].all()
    assert values[-4] == pytest.approx(DAY + 0.25 + 0.25 / 86400, abs=1e-10)


def test_very_long_cells_are_words():
    labels = ["1" * 300_000 + "x", "1," * 100_000, "1" + " " * 300_000 + "1:1"]
    assert read_numbers(labels, None)[1].all()


@pytest.mark.parametrize(
    "form",
    ["%m/%d/%Y %I:%M %p", "%d.%m.%Y %H:%M", "%b %d, %Y, %H:%M:%S", "%Y-%m-%dT%H:%M:%S+00:00"],
)
def test_many_timestamps(form):
    minutes = np.arange(3 * MANY) * 37
    cells = [(datetime(1970, 1, 1) + timedelta(minutes=m)).strftime(form) for m in minutes.tolist()]
    found = read({"x": ["NA", *cells]}, "x")["x"]
    assert found[0] is None
    np.testing.assert_allclose(found[1:], minutes / 1440, rtol=1e-15)


def test_an_impossible_offset_is_no_time():
    assert read({"x": ["2024-01-31 13:00+99:99"]}, "x") == {"x": ["2024-01-31 13:00+99:99"]}
