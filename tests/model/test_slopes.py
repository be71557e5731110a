"""Average marginal effects, against calculus, statsmodels, and differences of predictions."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from scipy import stats
from support import close, sample

import riskfit

TABLE = sample(400, levels=3).with_columns(
    k=pl.col("c") % 4,
    h1=pl.col("c") % 2,
    on=pl.col("z") > 0.3,
    size=(2.5 * pl.col("z").shuffle(1)).exp(),
)
X, Z, W, SIZE = (TABLE[name].to_numpy() for name in ("x", "z", "w", "size"))


def check(found, model, gradients):
    """The rows are those of linear combinations of the coefficients."""
    gradients = np.atleast_2d(gradients)
    estimates, errors = (
        gradients @ model.coef,
        np.sqrt(np.diag(gradients @ model.vcov @ gradients.T)),
    )
    reach = errors * stats.t.ppf(0.975, model.estimate.covariance.degrees_of_freedom)
    expected = np.column_stack([estimates, errors, estimates - reach, estimates + reach])
    close(found["estimate", "std_error", "conf_low", "conf_high"].to_numpy(), expected, 1e-7)


def difference(model, column, table=TABLE, **options):
    up, down = (table.with_columns(pl.col(column) + step) for step in (1e-6, -1e-6))
    return (model.predict(up, **options) - model.predict(down, **options)) / 2e-6


@pytest.mark.parametrize("options", [{}, {"loss": "huber"}, {"cluster": "c"}])
def test_a_slope_goes_through_every_term_and_has_the_fits_weights(options, block_rows):
    block_rows(150)
    model = riskfit.fit("y ~ x * z + I(x^3) + log(size)", TABLE, weights="w", **options)
    rows = np.column_stack([0 * X, 1 + 0 * X, 0 * X, 3 * X**2, 0 * X, Z])
    check(model.slopes(TABLE, "x"), model, np.average(rows, 0, W))
    check(model.slopes(TABLE.drop("w", "y"), "x"), model, rows.mean(0))
    check(model.slopes(TABLE, "size"), model, np.eye(6)[4] * np.average(1 / SIZE, 0, W))
    found, k = model.slopes(TABLE, "x", by="k"), TABLE["k"].to_numpy()
    assert found["k"].to_list() == [0, 1, 2, 3]
    check(found, model, [np.average(rows[k == i], 0, W[k == i]) for i in range(4)])


@pytest.mark.parametrize("term", ["bs(x, df=6)", "poly(x, 3):g", "scale(x) + exp(x):on"])
@pytest.mark.parametrize("penalty", [None, "ridge:0.1"])
def test_slopes_are_those_of_the_predictions(term, penalty):
    table = TABLE.with_columns(pl.when(pl.col("c") != 3).then("x"))
    model = riskfit.fit(f"y ~ {term} + z", table, penalty=penalty)
    found = model.slopes(table, "x")
    close(found["estimate"], [np.nanmean(difference(model, "x", table))], 1e-6)
    assert (found["std_error"][0] is None) == bool(penalty)


@pytest.mark.parametrize("loss", ["squared", "huber", "poisson"])
def test_curves_and_pooled_levels(loss):
    table = TABLE.with_columns(y=(2 * pl.col("x")).sin() + pl.col("w") + pl.col("k") / 4 + 1)
    model = riskfit.fit("y ~ s(x) + s(x, z) + pool(k)", table, loss=loss)
    new = table.with_columns(pl.col("k").replace(0, 9)).sort("x")[1:-1]  # The ends are kinks.
    found = model.slopes(new, "x")
    close(found["estimate"], [difference(model, "x", new).mean()], 1e-4)
    assert found["std_error"][0] > 0
    unit = dict(zip(model.terms, np.eye(len(model.terms)), strict=True))
    contrasts = [unit[f"pool(k)[{k}]"] - unit["pool(k)[0]"] for k in (1, 2, 3)]
    check(model.slopes(table, "k", scale="link"), model, contrasts)


def test_a_straight_curve_has_about_the_lines_standard_error():
    table = TABLE.with_columns(y=pl.col("x") + pl.col("w"))
    curve, line = (riskfit.fit(f, table).slopes(table, "x") for f in ("y ~ s(x)", "y ~ x"))
    close(curve.row(0)[:2], line.row(0)[:2], 0.1)


@pytest.mark.parametrize("cluster", [None, "c"])
@pytest.mark.parametrize(("column", "by"), [("x", None), ("x", "k"), ("g", "h1")])
def test_absorbed_effects_give_the_slopes_of_dummies(column, by, cluster):
    options = {"weights": "w", "cluster": cluster, "vcov": "CR3" if cluster else "HC3"}
    absorbed, dummies = (
        riskfit.fit(f"y ~ g * poly(x, 2) + x:k {end}", TABLE, **options)
        for end in ("| c", "+ C(c)")
    )
    found, wanted = (model.slopes(TABLE, column, by) for model in (absorbed, dummies))
    close(
        found["estimate", "std_error"].to_numpy(), wanted["estimate", "std_error"].to_numpy(), 1e-7
    )


def test_a_column_that_absorbed_effects_determine_has_no_slope():
    model = riskfit.fit("y ~ k * x | c", TABLE)
    assert model.slopes(TABLE, "k").row(0)[:4] == (None,) * 4
    close(model.slopes(TABLE, "x")["estimate"], [difference(model, "x").mean()], 1e-7)


def test_a_column_moves_with_its_lags():
    table = TABLE.with_row_index("t")
    model = riskfit.fit("y ~ x + lag(x, 1:2) + diff(x, 3) + on + lag(on)", table, time="t")
    check(model.slopes(table, "x"), model, [0, 1, 1, 1, 0, 0, 0])
    check(model.slopes(table, "lag(x, 2)"), model, np.eye(7)[3])
    check(model.slopes(table, "on"), model, [0, 0, 0, 0, 0, 1, 1])


def test_a_category_is_contrasted_with_its_baseline():
    model = riskfit.fit("y ~ C(g, 'g001') * x", TABLE)
    found, on = model.slopes(TABLE, "g", by="on"), TABLE["on"].to_numpy()
    assert found["on", "level"].rows() == [(b, g) for b in (False, True) for g in ("g000", "g002")]
    unit, means = np.eye(6), (X[~on].mean(), X[on].mean())
    check(found, model, [unit[i] + mean * unit[i + 3] for mean in means for i in (1, 2)])


@pytest.mark.parametrize(
    ("formula", "column", "values"),
    [
        ("y ~ x * on + I(on * z)", "on", [False, True]),
        ("y ~ I(exp(on * x))", "on", [False, True]),
        ("y ~ ifelse(h1, x, z) + I(h1 == 1)", "h1", [0, 1]),
        ("y ~ pool(g) + s(x, g)", "g", ["g000", "g001", "g002"]),
        ("y ~ C(k) + x:k", "k", [0, 1, 2, 3]),
        ("y ~ x:I(g == 'g001')", "g", ["g000", "g001", "g002"]),
        ("y ~ interaction(g, k)", "k", [0, 1, 2, 3]),
    ],
)
def test_contrasts_are_those_of_the_predictions(formula, column, values):
    model = riskfit.fit(formula, TABLE)
    means = [model.predict(TABLE.with_columns(pl.lit(v).alias(column))).mean() for v in values]
    close(model.slopes(TABLE, column)["estimate"], np.subtract(means[1:], means[0]), atol=1e-12)


def test_rows_that_lie_on_a_jump_add_nothing_for_it():
    table = TABLE.with_columns(pl.col("c") * 1.0)
    formula = "y ~ c * I(c >= 5) + floor(c / 3) + I(c %% 4) + cut(c, c(-1, 8, 99))"
    model = riskfit.fit(formula, table)
    inside = table.with_columns(pl.col("c") + 0.5)
    close(model.slopes(table, "c")["estimate"], [difference(model, "c", inside).mean()], 1e-6)


def test_filled_gaps_keep_their_rows_and_add_no_jump():
    table = TABLE.with_columns(
        pl.when(pl.col("c") > 3).then("x"), pl.when(pl.col("c") % 7 > 0).then("g")
    )
    model = riskfit.fit("y ~ x + g", table, missing="fill")
    rows = dict(zip(model.terms, np.eye(len(model.terms)), strict=True))
    check(model.slopes(table, "x"), model, rows["x"])
    found = model.slopes(table, "g")
    assert len(found) == 3
    check(found, model, [rows[f"g[{level}]"] for level in found["level"]])


def test_the_response_scale_undoes_a_log():
    model = riskfit.fit("log(size) ~ x + y", TABLE, loss="absolute")
    medians, rows = model.predict(TABLE, scale="response"), np.c_[1 + 0 * X, X, TABLE["y"]]
    gradient = model.coef[1] * (medians @ rows) / 400 + np.eye(3)[1] * medians.mean()
    found = model.slopes(TABLE, "x", scale="response")
    close(
        found.row(0)[:2],
        [model.coef[1] * medians.mean(), (gradient @ model.vcov @ gradient) ** 0.5],
        1e-7,
    )
    model = riskfit.fit("log(size) ~ x + y", TABLE)
    found = model.slopes(TABLE, "x", scale="response")
    close(found["estimate"], [difference(model, "x", scale="response").mean()], 1e-5)


@pytest.mark.parametrize(("loss", "peer"), [("logistic", sm.Logit), ("poisson", sm.Poisson)])
def test_effects_on_a_probability_or_a_mean_are_statsmodels(loss, peer):
    table = TABLE.with_columns(y=(pl.col("y") > pl.col("y").median()).cast(int))
    model = riskfit.fit("y ~ x + on", table, loss=loss, vcov="HC0")
    peer = peer(table["y"].to_numpy(), np.c_[1 + 0 * X, X, table["on"]]).fit(cov_type="HC0", disp=0)
    wanted = peer.get_margeff(dummy=True)
    found = [
        model.slopes(table, name).select("estimate", "std_error").row(0) for name in ("x", "on")
    ]
    close(found, np.c_[wanted.margeff, wanted.margeff_se], 1e-6)
    check(model.slopes(table, "x", scale="link"), model, [0, 1, 0])


@pytest.mark.parametrize("loss", ["squared", "gamma", "tweedie:1.5"])
@pytest.mark.parametrize("column", ["x", "w"])
def test_slopes_go_through_an_offset(loss, column):
    model = riskfit.fit("size ~ x + offset(log(w))", TABLE, loss=loss)
    close(model.slopes(TABLE, column)["estimate"], [difference(model, column).mean()], 1e-6)


@pytest.mark.parametrize(("unit", "shift"), [(1e-30, 0), (1e30, 0), (1, 1e9)])
def test_units_do_not_matter(unit, shift):
    table = TABLE.with_columns(pl.col("x") * unit + shift)
    ours, plain = (
        riskfit.fit("y ~ poly(x, 3)", t).slopes(t, "x").to_numpy() for t in (table, TABLE)
    )
    close(ours * unit, plain, 1e-5)


def test_an_effect_that_the_rows_do_not_determine_is_null():
    table = TABLE.filter((pl.col("g") != "g002") | (pl.col("k") != 1)).with_columns(
        u=2 * pl.col("x")
    )
    model = riskfit.fit("y ~ x + u + z + g * C(k)", table)
    for *figures, flag in (model.slopes(table, name).row(0) for name in "xu"):
        assert figures == [None] * 4 and "do not determine" in flag
    assert model.slopes(table, "g")["estimate"].is_null().to_list() == [False, True]
    close(model.slopes(table, "z").row(0)[:2], [model.coef[3], model.se[3]])


@pytest.mark.parametrize(
    ("formula", "column", "by", "message"),
    [
        ("y ~ size", "sise", None, "Did you mean 'size'"),
        ("y ~ x | g", "g", None, "is absorbed"),
        ("y ~ x", "x", "nothing", "nothing"),
        ("y ~ x", ["x"], None, "name one column"),
        ("y ~ I(x > 0)", "x", None, "only in steps"),
        ("y ~ sqrt(k)", "k", None, "edge of a function's domain"),
    ],
)
def test_refusals(formula, column, by, message):
    with pytest.raises(riskfit.RiskfitError, match=message):
        riskfit.fit(formula, TABLE).slopes(TABLE, column, by)


@pytest.mark.parametrize(
    "terms", ["g + pool(interaction(g, k))", "pool(c) + pool(interaction(c, h1))", "x:g | g"]
)
def test_a_contrast_that_would_miss_eliminated_effects_is_refused(terms, monkeypatch):
    monkeypatch.setattr("riskfit.thresholds.CODED_LEVELS", 5)
    model = riskfit.fit(f"y ~ {terms}", TABLE)
    with pytest.raises(riskfit.RiskfitError, match="absorbed, or crossed in a large pool"):
        model.slopes(TABLE, "c" if "pool(c)" in terms else "g")


@pytest.mark.parametrize("terms", ["d + x", "d * x", "s(x) + d", "x + d:g", "d + pool(c)"])
@pytest.mark.parametrize("loss", ["logistic", "poisson", "squared"])
def test_zeros_and_ones_change_from_0_to_1(terms, loss):
    table = TABLE.with_columns(d=(pl.col("z") > 0.5).cast(int), b=(pl.col("y") > 1.5).cast(int))
    formula = f"log(b + 1) ~ {terms}" if loss == "squared" else f"b ~ {terms}"
    model = riskfit.fit(formula, table, loss=loss)
    for rows in (table, table.filter(d=1)):
        on, off = (model.predict(rows.with_columns(d=d), scale="response") for d in (1, 0))
        close(model.slopes(rows, "d", scale="response")["estimate"], [(on - off).mean()])


def test_a_share_keeps_its_derivative_even_at_its_ends():
    table = TABLE.with_columns(d=pl.col("z").clip(0, 1), b=pl.col("y") > 1.5)
    model = riskfit.fit("b ~ d + x", table, loss="logistic")
    for rows in (table, table.filter(d=0)):
        close(model.slopes(rows, "d")["estimate"], [difference(model, "d", rows).mean()], 1e-6)


def test_a_row_with_a_gap_has_no_slope():
    random = np.random.default_rng(2)
    x, known = random.normal(size=1500), random.random(1500) > 0.4
    table = pl.DataFrame({"x": np.where(known, x, np.nan), "y": 2 * x + random.normal(size=1500)})
    model = riskfit.fit("y ~ x", table, flexible=True)
    gaps, rest = model.slopes(table.with_columns(known=known), "x", by="known")["estimate"]
    assert gaps is None and abs(rest - 2) < 0.3
    close(model.slopes(table, "x")["estimate"], [rest])


@pytest.mark.parametrize("term", ["s(x)", "s(log1p(x))", "s(I(-x))", "s(x, z)", "s(x, g)"])
def test_the_end_of_a_curve_has_the_slope_inside_it(term):
    table = TABLE.with_columns(pl.col("x").clip(0, 1.5))
    model = riskfit.fit(f"y ~ {term}", table)
    for end, step in [(0, 1e-7), (1.5, -1e-7), (2, 1e-7)]:
        rows = table.with_columns(x=pl.lit(float(end)))
        slope = (model.predict(rows.with_columns(x=end + step)) - model.predict(rows)) / step
        close(model.slopes(rows, "x")["estimate"], [slope.mean()], 1e-3, 1e-9)


def test_rows_with_a_gap_in_by_are_a_group_of_their_own():
    x, g = np.arange(12.0), ["a", "b", None] * 4
    rows = {"x": x, "g": g, "y": x * np.tile([1, 1, 3], 4)}
    found = riskfit.fit("y ~ x * is.na(g)", rows).slopes(rows, "x", by="g")
    assert found["g"].to_list() == ["(missing)", "a", "b"]
    assert found["estimate"].to_list() == pytest.approx([3, 1, 1])
