import bz2
import csv
import gzip
import io
import random

import pyarrow as pa
import pytest
from tables.helpers import batches_of, gather, places, read, refusal

from riskfit.errors import RiskfitError
from riskfit.tables import open_table, source
from riskfit.tables.formats import records

pytestmark = pytest.mark.usefixtures("either_size")

BODY = "1.5,10,a\n-2.25,20,b c\n3,,Zoë\n" * 12
CLEAN = "y,x,g\n" + BODY
EXPECTED = {"y": [1.5, -2.25, 3] * 12, "x": [10, 20, None] * 12, "g": ["a", "b c", "Zoë"] * 12}
SEMICOLONS = CLEAN.replace(",", ";")

SAME = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"').replace("-2.25", '"-2,25"'),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "byte-order mark": "\ufeff" + CLEAN,
    "byte-order marks before a quote": '\ufeff\ufeff"y"' + CLEAN[1:],
    "byte-order mark below a title": 'Sales\n\ufeff"y"' + CLEAN[1:],
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "doubled returns": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "title": "Sales, by region; 2024\n\n" + CLEAN,
    "title that is a name": "y,,\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "empty rows": CLEAN.replace("a\n", "a\n\n  \n,,\n") + "\n,,\n",
    "bare separators": CLEAN.replace("a\n", "a\n,,\n"),
    "spaces": CLEAN.replace(",", " , "),
    "space before a quote": CLEAN.replace(",b c", ', "b c" '),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator on rows": "y,x,g\n" + BODY.replace("\n", ",\n"),
    "trailing separator on header": "y,x,g,\n" + BODY,
    "row names": "".join(f"{i or ''},{x}\n" for i, x in enumerate(CLEAN.splitlines())),
    "header case": " Y,X ,G\n" + BODY,
    "separate accents": CLEAN.replace("ë", "e\u0308").replace("b c", "b\u00a0c"),
    "gaps": CLEAN.replace(",,", ",n/a,", 3).replace(",,", ",#N/A,", 3).replace(",,", ",NULL,"),
    "signs": CLEAN.replace("-2.25", "(2.25)", 2).replace("-2.25", "−2.25").replace("10", "+1e1"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
}


@pytest.mark.parametrize("variant", SAME)
def test_ordinary_variants_give_the_clean_result(save, variant):
    path = save(SAME[variant])
    assert read(path, "y", "x", "g") == EXPECTED
    assert open_table(path, ["y"]).names[0] == "y"
    assert sum(batch.size for batch in batches_of(path, key="y")) == 36


@pytest.mark.parametrize("variant", ["title", "empty rows", "bare separators", "decimal commas"])
def test_rows_are_counted_when_no_column_is_named(save, variant):
    assert sum(batch.size for batch in batches_of(save(SAME[variant]))) == 36


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_encodings(save, encoding):
    assert read(save(CLEAN.encode(encoding)), "y", "x", "g", encoding=encoding) == EXPECTED


def test_wrong_encoding_names_the_line_and_the_option(save):
    message = refusal(save((CLEAN.replace("ë", "e") + "1,2,é\n").encode("cp1252")), "y")
    assert "line 38 of data.csv" in message and "--encoding" in message
    assert "--encoding" in refusal(save(CLEAN.encode("utf-16")), "y")
    assert "not an encoding" in refusal(save(CLEAN), "y", encoding="klingon")


def test_lines_are_counted_as_an_editor_does(save):
    path = save("Title\n\ny,g\n" + '1,"a\nb"\n\n2,c\n' * 20)
    lines = [line for start in range(4, 84, 4) for line in (start, start + 3)]
    assert places(batches_of(path, "y")) == [f"line {line} of data.csv" for line in lines]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1,2\n", "2 fields, but the header has 3"),
        ("1,2,a,b\n", "4 fields, but the header has 3"),
        ("1,5,2,\n", "4 fields, but the header has 3"),
        ('1,2,"a\n', "quote that is not closed"),
        ('1,2,"a\n3,4,b\n5,6,"c d\n', "quote that is not closed"),
        ("y,x,g\n", "header is duplicated"),
        ('\ufeff"y","x","g"\n', "header is duplicated"),
    ],
)
@pytest.mark.parametrize("after", ["", BODY])
def test_a_broken_row_is_refused_even_beyond_the_columns_used(save, row, cause, after):
    message = refusal(save(CLEAN + (row + after).rstrip()), "y")
    assert cause in message and "line 38 of data.csv" in message


def test_inch_marks_are_not_quotes(save):
    path = save("y,size\n" + '1,5" nail\n2,3"\n' * 20)
    assert read(path, "y", "size") == {"y": [1, 2] * 20, "size": ['5" nail', '3"'] * 20}


@pytest.mark.parametrize(("first", "last"), [('"', '"'), ('"He said', '12"')])
@pytest.mark.parametrize("between", [0, 30])
def test_stray_quotes_do_not_swallow_rows(save, first, last, between):
    rows = f"1,2,{first}\n" + "3,,a\n" * between + f"5,6,{last}\n"
    message = refusal(save(CLEAN + rows), "y")
    assert f"line 38 of data.csv is closed only at line {39 + between}" in message


def test_a_cell_of_several_lines_may_hold_separators(save):
    cells = ["Main Street\n12, Oslo", "a\nb, c\nd, 4"]
    assert read(save("y,g\n" + "".join(f'1,"{x}"\n' for x in cells)), "g") == {"g": cells}


@pytest.mark.parametrize("separator", ",;")
def test_measurements_are_not_taken_for_row_names(save, separator):
    text = "y,x\n" + "".join(f"{i}.5,{i},7\n" for i in range(20))
    assert "3 fields, but the header has 2" in refusal(save(text.replace(",", separator)), "y")


def test_header_faults(save):
    assert "'x' is duplicated" in refusal(save("y,x,x\n1,2,3\n"), "y")
    assert "Did you mean 'price'?" in refusal(save("Title\nprice;x\n1;2\n"), "prise", "x")
    assert "data.csv is empty" in refusal(save(""), "y")
    assert "no header" in refusal(save("\n \n"), "y")
    assert "no column 'aB'" in refusal(save("ab,AB\n1,2\n"), "aB")
    assert read(save("x,X\n1,2\n"), "X", "x") == {"X": [2], "x": [1]}
    assert read(save("y,x\n"), "y") == {"y": []}


def test_an_unusual_separator_is_given(save):
    path = save("y x\n1  2\n3 4\n")
    assert "--separator" in refusal(path, "y", "x")
    assert read(source(path, separator="space"), "y", "x") == {"y": [1, 3], "x": [2, 4]}


def test_a_row_of_totals_is_refused_but_a_firm_called_total_is_not(save):
    body = "g,y\n" + "a,2\nb,3\n" * 40
    assert "line 82 of data.csv, is a row of totals" in refusal(save(body + "Total,200\n\n"), "y")
    assert "row of totals ('Sum')" in refusal(save("y,g\n" + "2,a\n" * 40 + "80,Sum\n"), "y")
    assert read(save(body + "Total,2\n"), "y")["y"][-1] == 2


def test_an_empty_line_in_a_lone_column_is_a_gap(save):
    path = save("x\n" + '1\n\n2\n""\n' * 30 + "\n\n")
    assert read(path, "x") == {"x": [1, None, 2, None] * 30}
    assert read(save("x\n1,5\n2\n"), "x") == {"x": [1.5, 2]}


@pytest.mark.parametrize("variant", ["gzip", "zstd", "bzip2"])
def test_a_cut_off_archive_is_refused(save, variant):
    assert "data.csv as text; it may be corrupt or cut off" in refusal(
        save(SAME[variant][:-6]), "y"
    )


def test_random_files_read_as_they_were_written(save):
    generator = random.Random(0)
    for _ in range(40):
        alphabet = generator.choice(["ab", "ab,;", 'ab,;"\né'])
        rows = [
            [
                generator.choice([None, generator.randint(-9, 9), generator.gauss(0, 100)]),
                "w" + "".join(generator.choices(alphabet, k=3)) + "w",
            ]
            for _ in range(generator.randint(1, 60))
        ]
        text = io.StringIO()
        csv.writer(
            text,
            delimiter=generator.choice(",;\t"),
            quoting=generator.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
            lineterminator=generator.choice(["\n", "\r\n"]),
        ).writerows([["y", "g"], *rows])
        found = read(save(text.getvalue()), "y", "g")
        assert found == {"y": [row[0] for row in rows], "g": [row[1] for row in rows]}


@pytest.mark.parametrize("either_size", ["small"], indirect=True)
def test_damaged_files_fare_the_same_wherever_they_are_cut(save, monkeypatch):
    def outcome(path):
        try:
            batches = batches_of(path, "y", "g", labels=["y", "g"])
        except RiskfitError:
            return None
        return gather(batches, "yg"), places(batches)

    generator = random.Random(1)
    for _ in range(100):
        text = list(CLEAN.replace("b c", '"b,\nc"').encode())
        for _ in range(generator.randint(1, 3)):
            text.insert(generator.randrange(6, len(text)), generator.choice(b'",\n \0\xe9x'))
        path = save(bytes(text))
        with monkeypatch.context() as patch:
            patch.setattr(records, "BLOCK", generator.randrange(30, 98))
            careful = outcome(path)
        assert outcome(path) == careful


def test_hexadecimal_is_text_in_a_file_of_any_size(save):
    cells = read(save("y,x\n" + "1,2\n" * 40 + "0x1F,2\n" + "1,2\n" * 40), "y")["y"]
    assert cells[40] == "0x1F"


def test_a_cell_longer_than_pythons_own_reader_allows(save):
    cells = ['a, "b"' + "c" * csv.field_size_limit(), "c"]
    text = io.StringIO()
    csv.writer(text).writerows([["y", "g"], *enumerate(cells)])
    assert read(save(text.getvalue()), "g") == {"g": cells}
