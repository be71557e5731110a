import gc
import tracemalloc
import weakref
from io import BytesIO
from xml.etree import ElementTree

import matplotlib
import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from matplotlib import pyplot
from matplotlib.collections import QuadMesh
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from scipy import stats
from support import close, matrix, sample

import riskfit
from riskfit import RiskfitError, plots
from riskfit.show.figures.coefficients import deviations
from riskfit.show.figures.scan import scan_rows
from riskfit.show.style import BLUE, GREY, Squares, literal, new_figure, save_figure

matplotlib.use("agg")

TABLE = sample(300).with_columns(
    twice=2 * pl.col("x"),
    total=pl.col("x") + pl.col("z"),
    above=pl.col("x") + pl.col("w"),
    line=2.0 * pl.col("c") + 1,
    price=(pl.col("y") / 2).exp(),
    huge=1000 * pl.col("y"),
    solo=pl.Series(["alone"] + ["a", "b"] * 149 + ["a"]),
    day=pl.int_range(18_000, 18_900, 3).cast(pl.Date),
)


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    pyplot.close("all")


def dots(ax, which=0):
    return np.array(ax.collections[which].get_offsets()).T


def labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def drawn_text(figure):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(drawing := BytesIO(), format="svg")
    return [node.text for node in ElementTree.XML(drawing.getvalue()).findall(".//{*}text")]


@pytest.fixture(scope="module")
def weighted():
    X, y, w = matrix(TABLE, "x", "g"), TABLE["y"].to_numpy(), TABLE["w"].to_numpy()
    roots = np.sqrt(w)
    return riskfit.fit("y ~ x + g", TABLE, weights="w"), sm.OLS(y * roots, X * roots[:, None])


def test_coefficients_have_their_intervals(weighted):
    model, peer = weighted
    peer, ax = peer.fit(cov_type="HC3", use_t=True), plots.coefficients(model)
    unit = float(f"{np.cov(TABLE['x'], aweights=TABLE['w'], ddof=0) ** 0.5:.2g}")
    order, units = [1, *(2 + np.argsort(-peer.params[2:]))], np.array([unit, 1, 1, 1])
    assert labels(ax) == [f"x, per {unit:#.2g}", *(model.terms[i] for i in order[1:])]
    close(dots(ax, 1)[0], peer.params[order] * units)
    ends = np.array(ax.collections[0].get_segments())[:, :, 0]
    close(ends, peer.conf_int()[order] * units[:, None])


def test_a_dot_shows_whether_its_interval_includes_zero_or_is_unknown():
    model = riskfit.fit(
        "y ~ x + solo", TABLE.with_columns(solo=pl.col("solo").replace("alone", "z"))
    )
    ax = plots.coefficients(model)
    sure, unsure, unknown = (to_hex(c) for d in ax.collections[1:] for c in d.get_facecolors())
    assert [text.get_text().endswith("no interval") for text in ax.texts].count(True) == 1
    assert model.tidy()["p_value"][2] > 0.05
    assert (sure.upper(), unsure, unknown.upper()) == (BLUE, "#ffffff", GREY)


def test_of_many_coefficients_the_strongest_are_shown_whatever_their_units():
    X = np.random.default_rng(0).normal(size=(400, 100))
    y = X[:, 77] + X[:, 5] + X[:, 0] / 100
    X[:, 77] *= 1e9
    model = riskfit.fit_arrays(X, y)
    ax = plots.coefficients(model)
    assert any(label.startswith("x78, per") for label in labels(ax))
    assert ax.get_ylabel() == "The 30 strongest of 100"


@pytest.mark.parametrize("options", [{}, {"penalty": "ridge"}, {"loss": "absolute"}])
def test_deviations_are_the_columns_own(options):
    model = riskfit.fit("y ~ g + x + c", TABLE, weights="w", **options)
    covariance = np.cov(matrix(TABLE, "g", "x", "c").T, aweights=TABLE["w"], ddof=0)
    close(deviations(model), np.sqrt(covariance.diagonal()), atol=1e-7)


def test_quantiles_and_influence_match_statsmodels(weighted):
    model, peer = weighted
    peer = peer.fit().get_influence()
    normal, errors = dots(plots.quantiles(model, TABLE))
    close(errors, np.sort(peer.resid_studentized_internal))
    close(normal, stats.norm.ppf((np.arange(300) + 0.5) / 300))
    ax = plots.influence(model, TABLE)
    close(dots(ax), [peer.hat_matrix_diag, peer.resid_studentized_internal])
    assert ax.texts[0].get_text() == f"row {peer.cooks_distance[0].argmax()}"


def test_the_band_is_the_prediction_interval():
    table = sample(1500)
    model = riskfit.fit("y ~ x", table)
    ax, (fitted, low, high, _) = plots.residuals(model, table), model.predict_interval(table)
    close(dots(ax), [fitted, table["y"] - fitted], atol=1e-12)
    for line, end in zip(ax.lines[1:3], (low, high), strict=True):
        assert len(set(line.get_ydata())) > 3
        close(np.interp(fitted, *line.get_data()), end - fitted)


def test_many_rows_are_binned_with_their_outliers_kept(block_rows):
    block_rows(4096)
    table = sample(40_000)
    y, x = table["y"].to_numpy().copy(), table["x"].to_numpy().copy()
    planted = np.arange(500, 40_000, 1000)
    y[planted] += np.linspace(20, 100, 40) * (-1) ** np.arange(40)
    x[:7] = np.nan
    table = table.with_columns(y=y, x=x)
    model = riskfit.fit("y ~ x", table)
    ax, residuals = plots.residuals(model, table), y - model.predict(table)
    assert isinstance(ax.collections[0], QuadMesh)
    kept = dots(ax, 1)[1]
    assert len(kept) < 1000
    assert np.abs(kept - residuals[planted, None]).min(axis=1).max() < 1e-9
    assert ax.texts[0].get_text() == "row 39,500"
    exact = sm.OLS(y[7:], sm.add_constant(x[7:])).fit().get_influence().resid_studentized_internal
    normal, errors = dots(plots.quantiles(model, table))
    ranks = np.rint(stats.norm.cdf(normal) * model.n - 0.5).astype(int)
    assert ranks[:50].tolist() == list(range(50)) and ranks[-1] == model.n - 1
    close(errors, np.sort(exact)[ranks], rtol=1e-3)


def test_what_is_kept_of_many_rows_is_small(block_rows):
    block_rows(8192)
    X, y = np.random.default_rng(0).normal(size=(2, 1_000_000))
    model = riskfit.fit_arrays(X, y)
    scan_rows(model, (X, y))
    tracemalloc.start()
    scan = scan_rows(model, (X, y))
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < y.nbytes / 4
    assert scan.residuals.counts.sum() == scan.errors.size == len(y)


def test_an_effect_is_the_prediction_with_the_rest_typical():
    table = TABLE[:299]
    model = riskfit.fit("log(price) ~ bs(x, df=4) + I(x**4) + z + h", table)
    ax = plots.effect(model, table, "x")
    x, y = ax.lines[0].get_data()
    common = table["h"].mode()[0]
    rows = pl.DataFrame({"x": x}).with_columns(z=table["z"].median(), h=pl.lit(common))
    expected = model.predict_interval(rows, kind="mean")
    close([x[0], x[-1]], [table["x"].min(), table["x"].max()])
    close(y, np.exp(expected["prediction"]))
    shaded = ax.collections[1].get_paths()[0].vertices[:, 1]
    close(np.unique(shaded), np.unique(np.exp([expected["lower"], expected["upper"]])))
    assert ax.get_ylabel() == "Predicted price"


def test_an_interaction_has_a_curve_for_each_level():
    ax = plots.effect(riskfit.fit("y ~ x * g", TABLE), TABLE, "x")
    levels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert levels == ["g000", "g001", "g002", "g003"]
    for level, line in zip(levels, ax.lines, strict=True):
        own = TABLE.filter(g=level)
        close(line.get_ydata(), np.polyval(np.polyfit(own["x"], own["y"], 1), line.get_xdata()))


def test_a_category_shows_its_commonest_levels():
    table = pl.concat([sample(900, levels=300), sample(40, levels=2)])
    ax = plots.effect(riskfit.fit("y ~ g", table), table)
    means = dict(table.group_by("g").agg(pl.mean("y")).iter_rows())
    assert {"g000", "g001"} < set(labels(ax)) and ax.get_ylabel() == "The 20 commonest of 300"
    close(ax.lines[0].get_xdata(), [means[level] for level in labels(ax)])


def test_an_effect_stops_where_the_formula_is_undefined():
    ax = plots.effect(riskfit.fit("y ~ log(above - x)", TABLE), TABLE, "x")
    for line, text in zip(ax.lines, ax.get_legend().get_texts(), strict=True):
        x, y = line.get_data()
        gap = float(text.get_text()) - x
        assert np.isfinite(y[gap > 0.01]).all() and np.isnan(y[gap < -0.01]).all()


def test_dates_are_marked_as_dates():
    assert "2020" in drawn_text(plots.fit(riskfit.fit("y ~ day", TABLE), TABLE).figure)


def test_squares_stay_square_and_stand_on_the_residuals():
    table = TABLE[:15]
    model = riskfit.fit("huge ~ x", table)
    ax = plots.fit(model, table)
    ax.figure.set_size_inches(9, 3)
    ax.figure.canvas.draw()
    (squares,) = (one for one in ax.collections if isinstance(one, Squares))
    corners = np.array([path.vertices[:4] for path in squares.get_paths()])
    residuals = table["huge"] - model.predict(table)
    close(np.sort(corners[:, 0, 1] - corners[:, 1, 1]), np.sort(residuals))
    sides = np.ptp(ax.transData.transform(corners.reshape(-1, 2)).reshape(-1, 4, 2), axis=1)
    close(sides[:, 0], sides[:, 1])


def test_risk_against_rows_is_in_the_responses_units(weighted):
    risk = weighted[0].risk
    curve, best, own = plots.risk(weighted[0]).lines
    rows, errors = curve.get_data()
    assert rows[0] < 300 < rows[-1]
    close(errors**2, risk.best + risk.regret * (300 - 6) / (rows - 6))
    close([best.get_ydata()[0], own.get_ydata()[0]], np.sqrt([risk.best, risk.estimate]))


def test_the_path_is_standardised_and_marks_the_choice():
    model = riskfit.fit("y ~ c + x", TABLE, penalty="lasso")
    path, ax = model.path, plots.path(model)
    assert ax.get_legend().get_texts()[0].get_text() == "x"
    close(ax.lines[1].get_ydata(), path["coefficients"].to_numpy()[:, 2] * TABLE["x"].std(ddof=0))
    curve, chosen = plots.tuning(model).lines
    close(curve.get_ydata(), path["risk"].sqrt())
    close(chosen.get_xdata()[0], path["strength"][path["risk"].arg_min()])


TITLES = {
    "F": "The fit",
    "C": "Coefficients",
    "A": "Actual against predicted",
    "R": "Residuals against fitted values",
    "Q": "Normal quantiles",
    "I": "Leverage and influence",
    "N": "Risk against rows",
    "P": "Penalty path",
    "T": "Risk against penalty",
}


@pytest.mark.parametrize(
    ("formula", "options", "effects", "others"),
    [
        ("y ~ 1", {}, "", "CRQIN"),
        ("y ~ 0 + x + g", {"cluster": "c"}, "g x", "ACRQIN"),
        ("y ~ x + z + total + w", {}, "w", "ACRQIN"),
        ("y ~ x + solo", {}, "solo x", "ACRQIN"),
        ("y ~ day * x", {}, "day x", "ACRQIN"),
        ("line ~ c", {}, "", "FCR"),
        ("log(price) ~ poly(x, 2)", {}, "x", "FCRQIN"),
        ("y ~ x + C(c)", {"cluster": "c"}, "c x", "ACRQIN"),
        ("y ~ x * h", {"penalty": "elastic_net"}, "h x", "ACRQPT"),
        ("y ~ x + twice", {"penalty": "ridge:0.1"}, "twice x", "ACRQ"),
        ("y ~ 1", {"penalty": "lasso"}, "", "CRQ"),
        ("y ~ x", {"loss": "quantile:0.9"}, "", "FCRQN"),
        ("huge ~ x + h", {"loss": "exponential"}, "h x", "ACRQ"),
        ("y ~ x", {"loss": "threshold:1"}, "", "FCRQ"),
    ],
)
def test_the_figure_has_the_panels_that_apply(formula, options, effects, others, tmp_path):
    riskfit.fit(formula, TABLE, **options).save(tmp_path / "model.json")
    figure = riskfit.load(tmp_path / "model.json").plot(TABLE)
    assert isinstance(figure, Figure)
    expected = [f"Effect of {name}" for name in effects.split()] + [TITLES[x] for x in others]
    assert sorted(ax.get_title("left") for ax in figure.axes) == sorted(expected)
    figure.set_layout_engine("none")
    figure.draw_without_rendering()


@pytest.mark.parametrize(
    ("formula", "options", "arguments", "message"),
    [
        ("y ~ x + z", {}, {"kind": "fit"}, "one numeric predictor"),
        ("y ~ x", {}, {"kind": "path"}, "chooses its penalty"),
        ("y ~ x", {"penalty": "ridge"}, {"kind": "influence"}, "no penalty"),
        ("line ~ c", {}, {"kind": "quantiles"}, "exact"),
        ("y ~ poly(x, 10):C(c)", {"cluster": "g"}, {"kind": "risk"}, "no finite estimate"),
        ("y ~ 1", {}, {"kind": "effect"}, "no predictors"),
        ("y ~ x + twice", {}, {"kind": "effect"}, "never changes apart"),
        ("y ~ twice", {}, {"kind": "effect", "predictor": "twise"}, "Did you mean 'twice'"),
        ("y ~ x", {}, {"kind": "qq"}, "'quantiles'"),
        ("y ~ x", {}, {"kind": "risk", "ax": [1]}, "one Matplotlib Axes"),
        ("y ~ x", {}, {"kind": "risk", "predictor": "x"}, "goes with"),
        ("y ~ x", {}, {"predictor": "x"}, "say which"),
        ("y ~ x", {}, {"data": None}, "needs the training data"),
        ("y ~ x", {}, {"data": TABLE[1:]}, "not the data"),
        ("y ~ x", {}, {"data": sample(300, seed=1), "kind": "risk"}, "not the data"),
    ],
)
def test_a_refusal_says_why_and_leaves_no_figure(formula, options, arguments, message):
    with pytest.raises(RiskfitError, match=message):
        riskfit.fit(formula, TABLE, **options).plot(**{"data": TABLE} | arguments)
    assert not pyplot.get_fignums()


def test_a_plot_draws_on_the_given_axes_and_changes_no_setting():
    X, y = TABLE.select("x", "z").to_numpy(), TABLE["y"].to_numpy()
    model, (figure, (left, right)) = riskfit.fit_arrays(X, y), pyplot.subplots(1, 2)
    settings = dict(matplotlib.rcParams)
    assert model.plot((X, y), kind="residuals", ax=right) is right
    assert dots(right).shape == (2, 300) and not left.has_data()
    assert pyplot.get_fignums() == [figure.number]
    assert model.plot((X, y)).number in pyplot.get_fignums()
    assert dict(matplotlib.rcParams) == settings


@pytest.mark.parametrize("maths", [True, False])
def test_names_are_drawn_as_written(maths):
    names = {"y": "$y$", "x": "$x^$ <b>", "g": "[red]\x1b[0m"}
    table = TABLE.with_columns(g=r"_$\f$" + pl.col("h")).rename(names)
    model = riskfit.fit("`$y$` ~ `$x^$ <b>` * `[red]\x1b[0m`", table)
    with matplotlib.rc_context({"text.parse_math": maths}):
        text = drawn_text(model.plot(table))
    assert {"$x^$ <b>", "Predicted $y$", r"Effect of [red]\x1b[0m", r"_$\f$yes"} <= set(text)
    # Once down the side of the category's effect, and once in the number's legend.
    assert text.count(r"_$\f$no") == 2


def test_literal_shortens_and_disarms_tex():
    assert literal("abcdefghijklmnop", 7) == "abc…nop"
    assert literal("abcdefghijklmnop[level]", 14) == "abc…nop[level]"
    assert literal("日本" * 20, 10) == "日本…日本"
    with matplotlib.rc_context({"text.usetex": True}):
        assert literal(r"\input") == r"\texttt{\char92}input"


def test_a_figure_for_saving_is_written_by_extension_and_freed(tmp_path):
    figure, axes = new_figure(shown=False)
    save_figure(figure, tmp_path / "a.PDF")
    assert (tmp_path / "a.PDF").read_bytes().startswith(b"%PDF")
    with pytest.raises(RiskfitError, match=r"\.png"):
        save_figure(figure, tmp_path / "a.docx")
    assert [path.name for path in tmp_path.iterdir()] == ["a.PDF"]
    watch = weakref.ref(figure)
    del figure, axes
    gc.collect()
    assert watch() is None


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x + offset(z)"])
def test_actual_against_predicted_has_every_row(formula):
    table = sample()
    model = riskfit.fit(formula, table)
    dots = plots.actual(model, table).collections[0].get_offsets()
    close(dots, np.column_stack([model.predict(table), table["y"]]), atol=1e-12)


@pytest.mark.parametrize(
    ("levels", "order"),
    [(["ant", "bee", "cow"], [1, 2, 0]), (["1 room", "2 rooms", "3 rooms"], [0, 1, 2])],
)
def test_levels_without_an_order_go_by_their_effect(levels, order):
    table = {"g": levels * 4, "y": np.tile([0, 9, 5], 4) + np.arange(12) / 10}
    ax = plots.effect(riskfit.fit("y ~ g", table), table)
    assert [label.get_text() for label in ax.get_yticklabels()] == [levels[i] for i in order]


def test_date_axes_ignore_matplotlibs_zone_and_epoch(monkeypatch):
    times = np.datetime64("2024-03-01T00") + np.arange(96)
    rows = {"t": times.astype("M8[us]"), "y": np.random.default_rng(0).normal(size=96)}
    model = riskfit.fit("y ~ t", rows, time=False)
    monkeypatch.setattr("matplotlib.dates._epoch", "0000-12-31T00:00:00")
    with matplotlib.rc_context({"timezone": "Asia/Tokyo"}):
        ax = plots.fit(model, rows)
        ticks = {label.get_text(): label.get_position()[0] for label in ax.get_xticklabels()}
        assert ticks["02"] == np.datetime64("2024-03-02").astype(int)
        assert ax.xaxis.get_major_formatter().get_offset() == "2024-Mar"
    pyplot.close(ax.figure)


def test_a_surface_and_a_check_mark_dates_whatever_the_zone_and_epoch(monkeypatch):
    times = (np.datetime64("2024-03-01T00") + np.arange(96)).astype("M8[us]")
    x, y = np.random.default_rng(0).normal(size=(2, 96))
    rows = {"t": times, "x": x, "y": y}
    surface, series = (
        riskfit.fit("y ~ s(x, t)", rows, time=False),
        riskfit.fit("y ~ x", rows, time="t"),
    )
    monkeypatch.setattr("matplotlib.dates._epoch", "0000-12-31T00:00:00")
    with matplotlib.rc_context({"timezone": "Asia/Tokyo"}):
        panels = {ax.get_title("left"): ax for ax in series.check(rows).plot().axes}
        for axis in (plots.surface(surface, rows).yaxis, panels["The error over time"].xaxis):
            labels = [label.get_text() for label in axis.get_ticklabels()]
            day = next(i for i, label in enumerate(labels) if label.endswith("04"))
            assert axis.get_ticklocs()[day] == np.datetime64("2024-03-04").astype(int)
            assert axis.get_major_formatter().get_offset().startswith("2024-Mar")
    pyplot.close("all")


def test_an_effect_states_its_exposure_and_an_offset_has_no_range():
    table = sample(201).with_columns(years=pl.int_range(201) + 100, n=pl.col("c") % 5)
    model = riskfit.fit("n ~ x + offset(log(years))", table, loss="poisson")
    ax = plots.effect(model, table, "x")
    assert ax.get_ylabel() == "Predicted n\nat years = 200"
    x, y = ax.lines[0].get_data()
    close(y, 200 * np.exp(model.coef[0] + model.coef[1] * x))
    new = {"x": [table["x"].mean()], "years": [1]}
    assert model.predict_interval(new)["flag"][0] is None
    both = riskfit.fit("n ~ x + years + offset(log(years))", table, loss="poisson")
    assert both.predict_interval(new)["flag"][0] == "outside the training range of years"
    assert plots.effect(both, table, "years").get_ylabel() == "Predicted n"


def test_calibration_of_shares_counts_trials():
    dose, dead = np.arange(6.0), np.array([9, 22, 41, 58, 80, 91])
    table = {"dose": dose, "share": dead / 100, "n": [100] * 6}
    model = riskfit.fit("share ~ dose", table, loss="logistic", weights="n")
    ax = plots.calibration(model)
    predicted, observed = ax.lines[1].get_data()
    close(observed, dead / 100)
    margins = np.ptp(np.array(ax.collections[0].get_segments())[:, :, 1], axis=1) / 2
    close(margins, 1.96 * np.sqrt(predicted * (1 - predicted) / 100))


def uneven_panel():
    """Five series over 80 periods. One series, and every fourth period, is far noisier."""
    random, (t, unit) = np.random.default_rng(0), np.divmod(np.arange(400), 5)
    x, busy = random.normal(size=400), t % 4 == 0
    noise = random.normal(size=400) * np.where(busy, 4, 1) * np.where(unit == 0, 3, 1)
    table = {"t": t / 10, "unit": unit, "x": x, "busy": busy, "w": random.uniform(1, 2, 400)}
    return pl.DataFrame(table | {"y": x + noise, "cost": np.exp(x / 4 + noise / 100)})


@pytest.mark.parametrize("options", [{"spread": True}, {"time": "t", "series": "unit"}])
def test_under_a_spread_each_residual_has_its_own_interval(options):
    table = uneven_panel()
    model = riskfit.fit("y ~ x + busy", table, weights="w", **options)
    ax, (fitted, low, high, _) = plots.residuals(model, table), model.predict_interval(table)
    close(dots(ax, 1), [[*fitted, *fitted], [*(low - fitted), *(high - fitted)]], atol=1e-12)
    assert "95% prediction band" not in ax.get_legend_handles_labels()[1]


@pytest.mark.parametrize(("response", "loss"), [("y", "squared"), ("cost", "gamma")])
def test_under_a_spread_the_forecasts_band_is_the_mean_of_the_rows_own(response, loss, tmp_path):
    table, options = uneven_panel(), {"time": "t", "series": "unit", "weights": "w", "loss": loss}
    fresh = riskfit.fit(f"{response} ~ x + busy", table, **options)
    fresh.save(tmp_path / "model.json")
    model = riskfit.load(tmp_path / "model.json")
    ax, (fitted, low, high, _) = plots.forecast(model, table), model.predict_interval(table, 0.9)
    times, forecast = ax.lines[1].get_data()
    tested, band = np.isfinite(forecast), ax.collections[0].get_paths()[0].vertices
    widths = [np.ptp(band[band[:, 0] == time, 1]) for time in times[tested]]
    # A gamma interval is in proportion to its prediction.
    own, scale = ((high - low) / fitted, forecast) if loss == "gamma" else (high - low, 1)
    means = np.average(own.to_numpy().reshape(80, 5), 1, table["w"].to_numpy().reshape(80, 5))
    close(widths, (means * scale)[tested])
    assert means[::4].min() > 2 * means[1::4].max()
    # Without the rows there is no band, rather than a wrong one.
    assert not fresh.plot(kind="forecast").collections
