"""One table gives one model, whatever its format, frame type and size."""

import re
from collections import Counter
from dataclasses import replace
from datetime import date, timedelta

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from support import close

import riskfit
from riskfit.tables import open_table


def random_table(seed):
    """A frame, and the coefficients that NumPy finds for it."""
    rng = np.random.default_rng(seed)
    size = int(rng.integers(40, 90))
    levels = sorted(rng.choice(["a", "b c", 'd,"e"', "f;g", "h\ni", "é"], 3, replace=False))
    codes, days = rng.permutation(size) % 3, rng.integers(0, 400, size)
    y, x = rng.normal(size=(2, size)).round(4) * [[1], [10.0 ** rng.integers(-3, 6)]]
    count, flag, gap = rng.integers(-5, 2000, size), rng.random(size) < 0.5, rng.random(size) < 0.1
    frame = pl.DataFrame(
        {
            "y": y,
            "x": pl.Series(np.where(gap, np.nan, x), nan_to_null=True),
            "n": count,
            "b": flag,
            "d": [date(1970, 1, 1) + timedelta(int(day)) for day in days],
            "g": [str(levels[code]) for code in codes],
            "k": [f"k{key}" for key in rng.integers(0, 15, size)],
        }
    )
    design = np.column_stack([np.ones(size), x, count, flag, days, codes == 1, codes == 2])
    return frame, np.linalg.lstsq(design[~gap], y[~gap])[0]


def forms(frame):
    frame.write_csv("plain.csv")
    frame.write_csv("german.csv", separator=";", decimal_comma=True, date_format="%d.%m.%Y")
    frame.write_csv("quoted.tsv", separator="\t", quote_style="always", line_terminator="\r\n")
    frame.write_parquet("data.parquet", row_group_size=16)
    frame.write_ipc("data.arrow")
    frame.write_excel("data.xlsx")
    frame[:25].write_csv("part-1.csv")
    frame[25:].write_parquet("part-2.parquet")
    yield from ("plain.csv", "german.csv", "quoted.tsv", "data.parquet", "data.arrow", "data.xlsx")
    yield from ("part-*", frame, frame.lazy(), frame.to_arrow(), frame.to_dict(as_series=False))
    yield from (frame.to_pandas(), frame.to_pandas(use_pyarrow_extension_array=True))
    yield dd.from_pandas(frame.to_pandas(), npartitions=2)
    yield lambda: frame.iter_slices(17)


@pytest.mark.parametrize("seed", range(3))
def test_one_table_gives_one_model(save, either_size, seed):
    frame, coefficients = random_table(seed)
    models = [riskfit.fit("y ~ .", data, cluster="k") for data in forms(frame)]
    for model in models:
        assert (model.terms, model.n) == (models[0].terms, models[0].n)
        close(model.coef, coefficients, 1e-7)
        close(model.se, models[0].se, 1e-9)


SECOND_FILES = {
    "clean": {},
    "a gap in a number": {"x": pl.when(pl.col("n") != 7).then("x")},
    "a gap in the text": {"g": pl.when(pl.col("n") != 7).then("g")},
    "both on one row": {name: pl.when(pl.col("n") != 7).then(name) for name in "gx"},
    "an infinity": {"x": pl.col("x") / pl.col("n")},
    "a code for a gap": {"x": pl.when(pl.col("n") < 3).then(-999).otherwise("x")},
    "amounts": {"x": pl.format("${}", "n")},
    "words": {"n": pl.lit("many")},
}


@pytest.mark.parametrize("change", SECOND_FILES)
def test_numbers_that_the_survey_skips_in_a_columnar_file_are_still_checked(save, change):
    def outcome(data):
        try:
            model = riskfit.fit("y ~ x + g + n", data)
        except riskfit.RiskfitError as error:
            return re.sub(r"row \d+( of \S+arrow)?", "", str(error))
        return model.n, model.notes, list(model.ranges.items()), model.coef.round(9).tolist()

    y, x = np.random.default_rng(0).normal(size=(2, 60))
    frame = pl.DataFrame({"y": y, "x": x, "n": np.arange(60) % 30, "g": list("abc") * 20})
    frames = frame[:30], frame[30:].with_columns(**SECOND_FILES[change])
    for number, own in enumerate(frames):
        own.write_ipc(f"{number}.arrow")
    assert outcome("*.arrow") == outcome(lambda: iter(frames))


def test_the_numbers_of_a_columnar_file_skip_the_survey(save):
    y, x = np.random.default_rng(0).normal(size=(2, 600_000))
    pl.DataFrame({"y": y, "x": x, "g": ["a", "b"] * 300_000}).write_ipc("data.arrow")
    table, decoded = open_table("data.arrow", "yxg"), Counter()

    def batches(request):
        for batch in table.batches(request):
            decoded.update(dict.fromkeys(batch.columns, batch.size))
            yield batch

    riskfit.fit("y ~ x + g", replace(table, batches=batches))
    assert decoded["g"] - decoded["x"] == 600_000
