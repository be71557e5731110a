"""Random formulas against R's lm. `random_formulas.py` makes the answers."""

import json
import os
from pathlib import Path

import pytest
from design.random_formulas import as_frame
from support import close

import riskfit

ANSWERS = os.environ.get("R_ANSWERS", Path(__file__).with_name("random_formulas.json"))
R = json.loads(Path(ANSWERS).read_text())
TABLE = as_frame(R["table"])


@pytest.mark.parametrize("fit", R["fits"], ids=lambda fit: fit["formula"])
def test_the_model_is_rs(fit, tmp_path):
    riskfit.fit(fit["formula"], TABLE, threads=1).save(tmp_path / "model.json")
    model = riskfit.load(tmp_path / "model.json")
    assert (model.n, model.rank, len(model.terms)) == (fit["n"], fit["rank"], fit["columns"])
    close(model.predict(TABLE.iloc[fit["rows"]]), fit["fitted"], 1e-7, 1e-9)
    close(model.glance()["training_risk"][0] * model.n, fit["rss"], 1e-7, 1e-12)
    if fit["coef"]:
        close(model.coef, fit["coef"], 1e-6, 1e-9)
