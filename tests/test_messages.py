"""A newcomer's slips get a short message, with the remedy that fits."""

import pickle

import numpy as np
import pytest
from support import sample

import riskfit

TABLE = sample()


def refusal(call, *arguments):
    with pytest.raises(riskfit.RiskfitError) as caught:
        call(*arguments)
    assert len(str(caught.value)) < 400
    return str(caught.value)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("sqr", "mean 'sqrt'"),
        ("Log", "mean 'log'"),
        ("i", "C(x, -1)"),
        ("foo", "add a column"),
        ("lug", "add a column"),
    ],
)
def test_an_unknown_function_is_offered_only_a_close_name(name, advice):
    assert advice in refusal(riskfit.fit, f"y ~ {name}(x)", TABLE)


def test_unseen_levels_with_long_names_are_counted():
    model = riskfit.fit("y ~ g", {"y": [1, 2, 3, 5], "g": ["a", "b"] * 2})
    message = refusal(model.predict, {"g": [f"level {i} " * 20 for i in range(30)]})
    assert "30 rows" in message and "28 more" in message and "unseen='average'" in message


def test_a_response_of_words_is_told_of_the_logistic_loss():
    message = refusal(riskfit.fit, "y ~ x", {"y": ["good", "bad"] * 5, "x": range(10)})
    assert "loss='logistic'" in message and " na" not in message


@pytest.mark.parametrize("formula", ["mass ~ length", "age ~ length"])
def test_a_row_of_units_is_named(formula, tmp_path):
    rows = "".join(f"{i % 7},{i},{i % 5}\n" for i in range(30))
    (tmp_path / "a.csv").write_text("mass,length,age\nkg,cm,\n" + rows)
    message = refusal(riskfit.fit, formula, tmp_path / "a.csv")
    assert "line 2" in message and "holds units, delete it" in message


@pytest.mark.parametrize(
    ("name", "pointer"), [("summary", "print"), ("params", "model.coef"), ("conf_int", "tidy")]
)
def test_statsmodels_names_point_to_the_call_here(name, pointer):
    with pytest.raises(AttributeError, match=pointer):
        getattr(riskfit.fit("y ~ x", TABLE), name)


def test_coefficients_are_plain_but_for_the_pointer_from_a_name():
    model = pickle.loads(pickle.dumps(riskfit.fit("y ~ x", TABLE)))
    assert "tidy()" in refusal(model.coef.__getitem__, "x")
    assert "tidy()" in refusal(model.vcov.__getitem__, ("x", "x"))
    assert type(model.coef * 2) is type(model.coef[1:]) is np.ndarray
    assert type(model.coef.sum()) is type(model.coef @ model.se) is np.float64
    assert repr(model.coef).startswith("array(")


def test_an_exposure_without_a_log_link_is_remarked_on():
    data = {"claims": [1, 3, 2, 5, 1, 8], "years": [1, 2, 2, 3, 1, 5]}

    def notes(response, loss):
        return " ".join(riskfit.fit(f"{response} ~ offset(log(years))", data, loss=loss).notes)

    assert "does not scale it" in notes("claims", "squared")
    assert "does not scale it" not in notes("claims", "poisson") + notes("log(claims)", "squared")


def test_a_panel_without_clusters_is_told_to_name_them():
    random, firm = np.random.default_rng(0), np.repeat(np.arange(40), 12)
    y = random.normal(size=(40, 12)).cumsum(axis=1).ravel()
    model = riskfit.fit("y ~ x | firm", {"y": y, "x": random.normal(size=480), "firm": firm})
    assert "cluster=" in " ".join(model.notes)
