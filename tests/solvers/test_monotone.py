"""Monotone fits: the order holds everywhere, and the coefficients are the constrained minimum."""

import numpy as np
import polars as pl
import pytest
from scipy import optimize, special

import riskfit
from riskfit import RiskfitError

pytestmark = pytest.mark.filterwarnings("error")


def make_table(n=200, seed=0):
    random = np.random.default_rng(seed)
    (x, z, v), (g, h) = random.uniform(0.1, 3, (3, n)), random.integers(0, 3, (2, n))
    f = 0.6 * np.sin(2.5 * x) + x * (0.4 * g - 0.2) + 0.4 * (x - 1.5) * (z - 1.5) - 0.3 * v
    return pl.DataFrame(
        {"x": x, "z": z, "v": v, "b": h > 0, "t": np.arange(n) // 20, "c": np.arange(n) % 10}
        | {"g": np.array(list("abc"))[g], "h": np.array(list("def"))[h]}
        | {"y": f + random.normal(0, 0.3, n), "count": random.poisson(np.exp(f))}
        | {"yes": 1.0 * (random.random(n) < special.expit(f))}
    )


TABLE = make_table()
RESPONSES = {"logistic": "yes", "poisson": "count", "tweedie:1.5": "count"}


def least_rise(model, column="x", sign=1):
    """Along lines through random rows, which run far beyond the training range."""
    rows = make_table(40, 1).with_columns(pl.col("z", "v") ** 3)
    line = np.r_[1e-6, np.linspace(0.01, 3.2, 300), 10, 1e3]
    rows = rows.drop(column).join(pl.DataFrame({column: line}), how="cross", maintain_order="left")
    scale = "link" if model.loss.text in RESPONSES else "fitted"
    return (sign * np.diff(model.predict(rows, scale=scale).reshape(40, -1))).min()


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("log(x) + I(2 - x / 3) + I(x > 1) + z", {}),
        ("x * g * h", {}),
        ("x * g + x:b | h", {"loss": "poisson"}),
        ("ns(x, 5) * g", {"loss": "huber"}),
        ("cut(x, c(0, 1, 2, 2.5, 2000)) * g", {"loss": "logistic"}),
        ("s(x) + x:g", {"loss": "quantile:0.8"}),
        ("s(x, k=8) + z", {"loss": "exponential"}),
        ("s(x, z, k=5)", {"loss": "quartic"}),
        ("s(x, g, k=6) + z", {"cluster": "c"}),
        ("s(x, degree=1) + s(x, z, degree=1) + s(x, g, degree=1)", {"loss": "tweedie:1.5"}),
        ("s(x, k=8) + x:g + z + v", {"penalty": "lasso:0.01"}),
        ("x * g + z", {"penalty": "ridge:0.01"}),
        ("s(x) + z", {"time": "t"}),
        ("x + z + g", {"flexible": True}),
    ],
)
def test_the_order_holds_everywhere(terms, options):
    formula = f"{RESPONSES.get(options.get('loss'), 'y')} ~ {terms}"
    assert least_rise(riskfit.fit(formula, TABLE, **options)) < -1e-4
    model = riskfit.fit(formula, TABLE, increasing="x", **options)
    assert least_rise(model) > -1e-12
    assert model.penalty or any("'x' binds" in note for note in model.notes)


LOSSES = {
    "squared": lambda y, f: (y - f) ** 2,
    "huber:0.5": lambda y, f: special.huber(0.5, y - f),
    "quartic": lambda y, f: (y - f) ** 4,
    "logistic": lambda y, f: np.logaddexp(0, f) - y * f,
    "poisson": lambda y, f: 2 * (np.exp(f) - y * f),
}


def written_out(model):
    """The columns of x * g + z + v, and the rows A with Ab ≥ 0 if x and v are increasing."""
    x, z, v, b, c = *TABLE["x", "z", "v"].to_numpy().T, *(TABLE["g"] == k for k in "bc")
    b, c = b.to_numpy(), c.to_numpy()
    assert model.terms == ("Intercept", "x", "g[b]", "g[c]", "z", "v", "x:g[b]", "x:g[c]")
    unit = np.eye(8)
    rows = [unit[1], unit[1] + unit[6], unit[1] + unit[7], unit[5]]
    return np.c_[x**0, x, b, c, z, v, x * b, x * c], np.array(rows)


@pytest.mark.parametrize("penalty", [None, "ridge:0.05", "lasso:0.02"])
@pytest.mark.parametrize("loss", LOSSES)
def test_the_coefficients_are_scipys(loss, penalty):
    name, options = RESPONSES.get(loss, "y"), {"loss": loss, "penalty": penalty}
    model = riskfit.fit(f"{name} ~ x * g + z + v", TABLE, increasing=["x", "v"], **options)
    (matrix, rows), y = written_out(model), TABLE[name].to_numpy()
    sizes, split = matrix.std(axis=0), np.c_[np.eye(8), -np.eye(8)]

    def objective(parts):
        own = split @ parts
        costs = {"ridge:0.05": 0.05 * (sizes * own) @ (sizes * own)}
        costs["lasso:0.02"] = 0.02 * sizes @ (parts[:8] + parts[8:])
        return LOSSES[loss](y, matrix @ own).mean() + costs.get(penalty, 0)

    best = optimize.minimize(
        objective,
        np.zeros(16),
        method="SLSQP",
        bounds=[(0, None)] * 16,
        constraints=optimize.LinearConstraint(rows @ split, 0),
        options={"ftol": 1e-14, "maxiter": 500},
    )
    np.testing.assert_allclose(model.coef, split @ best.x, atol=2e-5)
    assert model.coef[5] == 0


@pytest.mark.parametrize("strength", [0, 0.01])
def test_a_quantile_is_the_linear_programs(strength):
    options = {"loss": "quantile:0.73", "penalty": f"lasso:{strength}" if strength else None}
    model = riskfit.fit("y ~ x * g + z + v", TABLE, increasing=["x", "v"], **options)
    (matrix, rows), n = written_out(model), len(TABLE)
    best = optimize.linprog(
        np.r_[np.tile(n * strength * matrix.std(axis=0), 2), np.repeat([0.73, 0.27], n)],
        np.c_[-rows, rows, np.zeros((4, 2 * n))],
        np.zeros(4),
        np.c_[matrix, -matrix, np.eye(n), -np.eye(n)],
        TABLE["y"].to_numpy(),
    )
    np.testing.assert_allclose(model.coef, best.x[:8] - best.x[8:16], atol=1e-5)


def test_a_lasso_on_more_columns_than_rows_is_scikit_learns():
    from sklearn.linear_model import Lasso

    matrix = np.random.default_rng(0).normal(size=(20, 30))
    matrix, names = (matrix - matrix.mean(0)) / matrix.std(0), [f"x{i + 1}" for i in range(30)]
    y = matrix[:, :4] @ [1, -1, 2, -2]
    model = riskfit.fit_arrays(matrix, y, penalty="lasso:0.1", increasing=names)
    right = Lasso(0.05, positive=True, tol=1e-13, max_iter=10**5).fit(matrix, y).coef_
    np.testing.assert_allclose(model.coef[1:], right, atol=1e-8)


@pytest.mark.parametrize(("terms", "column"), [("C(k, 2)", "k"), ("pool(b)", "b"), ("0 + b", "b")])
def test_levels_that_are_numbers_or_true_and_false_have_an_order(terms, column):
    table = TABLE.with_columns(k=(pl.col("v") * 4).round(), b=pl.col("v") > 1).sort("v")
    model = riskfit.fit(f"v ~ {terms}", table, decreasing=column)
    np.testing.assert_allclose(model.predict(table), table["v"].mean(), rtol=1e-9)
    model = riskfit.fit(f"v ~ {terms}", table, increasing=column)
    np.testing.assert_allclose(model.coef, riskfit.fit(f"v ~ {terms}", table).coef)


def test_steps_are_isotonic_regression():
    model = riskfit.fit("y ~ cut(x, 12)", TABLE, decreasing="x")
    bins = np.digitize(TABLE["x"], np.linspace(TABLE["x"].min(), TABLE["x"].max(), 13)[1:-1])
    counts = np.bincount(bins)
    means = np.bincount(bins, TABLE["y"]) / counts
    right = optimize.isotonic_regression(means, weights=counts, increasing=False).x
    np.testing.assert_allclose(model.predict(TABLE), right[bins], atol=1e-12)


@pytest.mark.parametrize("terms", ["x * g + z + v", "s(x) + v | g"])
def test_the_risk_is_that_of_constrained_refits(terms):
    options, errors = {"increasing": ["x", "v"], "cluster": "c"}, []
    for own in TABLE.partition_by("c"):
        refit = riskfit.fit(f"y ~ {terms}", TABLE.filter(pl.col("c") != own["c"][0]), **options)
        errors += list(own["y"].to_numpy() - refit.predict(own))
    risk = riskfit.fit(f"y ~ {terms}", TABLE, **options).risk.estimate
    assert risk == pytest.approx(np.mean(np.square(errors)), rel=0.01 if "s(" in terms else 1e-9)
    assert riskfit.fit(f"y ~ {terms}", TABLE, cluster="c").risk.estimate < 0.9 * risk


def test_standard_errors_go_only_where_a_constraint_binds(tmp_path):
    free, idle = (riskfit.fit("y ~ z + v", TABLE, decreasing=own) for own in (None, "v"))
    np.testing.assert_allclose([idle.coef, idle.se], [free.coef, free.se], rtol=1e-12)
    riskfit.fit("y ~ z + v", TABLE, increasing="v").save(tmp_path / "model.json")
    bound = riskfit.load(tmp_path / "model.json")
    assert np.isnan(bound.se).all()
    assert "(increasing in v)" in str(bound) and "The constraint on 'v' binds" in str(bound)
    with pytest.raises(RiskfitError, match="a constraint that binds"):
        bound.test("z")


def test_arrays_take_constraints_by_name():
    model = riskfit.fit_arrays(TABLE["x", "z", "v"], TABLE["y"], increasing=["x", "z", "v"])
    centred = TABLE["x", "z", "v", "y"].to_numpy() - TABLE["x", "z", "v", "y"].mean().to_numpy()
    right = optimize.nnls(centred[:, :3], centred[:, 3])[0]
    np.testing.assert_allclose(model.coef[1:], right, rtol=1e-10)


def test_compare_and_headroom_keep_the_constraint():
    model = riskfit.fit("y ~ x + v", TABLE, increasing="v")
    ranking = riskfit.compare({"bound": model, "free": "y ~ x + v"}, TABLE)
    assert ranking["model"].to_list() == ["free", "bound"]
    assert ranking["risk"][1] == pytest.approx(model.risk.estimate)
    assert least_rise(model.headroom(TABLE).model, "v") > -1e-12


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("x + I(x**2)", r"'I\(x\*\*2\)' cannot be kept increasing in 'x'"),
        ("poly(x, 2)", "both rise and fall"),
        ("bs(x, 5)", "both rise and fall"),
        ("I(x / z)", "both rise and fall"),
        ("I(1 / x)", "both rise and fall"),
        ("x * z", "'x:z' cannot"),
        ("pool(x)", "no order"),
        ("z | x", "no order"),
        ("z + offset(x)", "no coefficient"),
        ("z", "not a column that the formula predicts from"),
    ],
)
def test_what_cannot_be_constrained_is_refused_by_name(terms, message):
    with pytest.raises(RiskfitError, match=message):
        riskfit.fit(f"y ~ {terms}", TABLE.with_columns(pl.col("x").round(1)), increasing="x")


@pytest.mark.parametrize("terms", ["s(x) + s(x, g, k=6)", "s(x, degree=1) + s(x, z, degree=1)"])
def test_a_bound_fit_rates_in_order_and_says_why_its_mean_has_no_interval(terms):
    model = riskfit.fit(f"y ~ {terms}", TABLE, increasing="x")
    assert np.diff(model.effects("x")["estimate"]).min() > -1e-12
    with pytest.raises(RiskfitError, match="a constraint binds"):
        model.predict_interval(TABLE, kind="mean")
