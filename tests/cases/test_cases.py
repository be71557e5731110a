"""Inputs that regression tools get wrong. The right values come from exact arithmetic."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import close

import riskfit

DATA = Path(__file__).parent / "data"
CASES = {case["name"]: case for case in json.loads((DATA / "cases.json").read_text())}
READERS = {
    "path": lambda path: path,
    "polars": lambda path: pl.read_csv(path, infer_schema_length=None),
    "pandas": lambda path: pd.read_csv(path, keep_default_na=False, na_values=[""]),
}
# The fault is in the file's layout or spelling, which another library's reader would settle first.
ONLY_FILES = {"dta_file_a", "footnotes_a", "merged_cells_a", "padded_codes_a", "row_names_a"}


def load(case, reader):
    if case.get("load_as") == "float32":
        return pl.read_csv(DATA / case["data"]).cast(pl.Float32)
    return READERS[reader if case["name"] not in ONLY_FILES else "path"](DATA / case["data"])


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("name", CASES)
def test_case(name, reader):
    case, data = CASES[name], load(CASES[name], reader)
    expect, new = case["expect"], case["new_data"] and READERS[reader](DATA / case["new_data"])
    if name == "chained_test_a":
        expect = {"error_mentions": expect["or_error_mentions"]}
    if "error_mentions" in expect:
        with pytest.raises(riskfit.RiskfitError) as refusal:
            riskfit.fit(case["formula"], data, **case["options"]).predict(
                data if new is None else new
            )
        assert all(word in str(refusal.value) for word in expect["error_mentions"])
        return
    model = riskfit.fit(case["formula"], data, **case["options"])
    assert (model.n, model.rank) == (expect["n"], expect["rank"])
    close(model.augment(data)["fitted"][:5], expect["fitted_head"], case["rtol"])
    for term, value in expect.get("coef", {}).items():
        close(model.coef[model.terms.index(term)], value, case["rtol"])
    if "predictions" in expect:
        close(model.predict(new), expect["predictions"], case["rtol"])
    if word := expect.get("se_undefined_for"):
        assert list(np.isnan(model.se)) == [word in term for term in model.terms]


@pytest.mark.parametrize("name", ["late_level_a", "late_type_a"])
def test_what_first_appears_after_many_batches(name, tmp_path):
    """Repeating the early rows is the same as weighting them."""
    case = CASES[name]
    header, *lines = (DATA / case["data"]).read_text().splitlines()
    (tmp_path / "long.csv").write_text("\n".join([header, *lines[:100] * 15_000, *lines[100:]]))
    table = load(case, "polars").with_columns(w=np.where(np.arange(len(lines)) < 100, 15_000, 1))
    long = riskfit.fit(case["formula"], tmp_path / "long.csv")
    weighted = riskfit.fit(case["formula"], table, weights="w")
    assert long.terms == weighted.terms
    close(long.coef, weighted.coef, 1e-10)
