"""Absorbed categories, against the same fit with dummies, brute-force refits and pyfixest."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import riskfit
from riskfit import RiskfitError, thresholds


def panel(workers=60, firms=8, seed=0, parts=1):
    """Unbalanced, shuffled, with singletons, and in `parts` that no worker links."""
    random = np.random.default_rng(seed)
    sizes = random.integers(3, 8, workers)
    sizes[:3] = 1
    worker = np.repeat(np.arange(workers), sizes)
    count = len(worker)
    year = np.concatenate([random.permutation(7)[:size] for size in sizes])
    moves = (random.random(count) < 0.4) * random.integers(0, firms, count)
    firm = (random.integers(0, firms, workers)[worker] + moves) % firms + worker % parts * firms
    effects = random.normal(size=workers)
    x, z = random.normal(size=(2, count)) + effects[worker]
    y = x - z / 2 + effects[worker] + np.sin(firm) + year / 5 + random.normal(size=count)
    return pd.DataFrame(
        {
            "y": y,
            "x": x,
            "z": z,
            "worker": [f"w{i}" for i in worker],
            "firm": firm,
            "year": 2000 + year,
            "state": worker % 12,
            "batch": random.integers(0, 15, count),
            "kind": random.choice(list("abc"), count),
            "school": effects[worker] * 0.3 + 11.1,
            "w": random.uniform(0.5, 3, count),
        }
    ).sample(frac=1, random_state=seed, ignore_index=True)


DATA = panel()


def with_dummies(terms, absorbed):
    crossed = (f"interaction({name.replace(':', ', ')})" for name in absorbed.split(" + "))
    return f"y ~ {' + '.join(crossed)} + {terms}"


def assert_same_fit(model, dummies, data):
    own = [dummies.terms.index(term) for term in model.terms]
    assert_allclose(model.coef, dummies.coef[own], rtol=1e-9)
    assert_allclose(model.se, dummies.se[own], rtol=1e-8)
    assert_allclose(model.predict(data), dummies.predict(data), atol=1e-9)
    ours, theirs = (each.glance().drop("rank").row(0) for each in (model, dummies))
    assert_allclose(np.array(ours, float), np.array(theirs, float), rtol=1e-8)
    assert model.risk.n == dummies.risk.n > 0


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    ("terms", "absorbed", "options"),
    [
        ("x + z", "worker", {}),
        ("x + z", "year + worker", {"vcov": "HC1"}),
        ("x * kind + log(w)", "worker + firm + year", {}),
        ("x", "worker + state:kind + firm", {"vcov": "HC2"}),
        ("x + z", "worker + firm", {"vcov": "classical"}),
        ("1", "worker + year", {}),
        ("x + kind", "worker", {"cluster": "worker"}),
        ("x + z", "worker + year + firm", {"cluster": "worker"}),
        ("x + kind", "worker + year", {"cluster": "state"}),
        ("x + kind", "firm + year", {"cluster": "worker"}),
        ("x + z", "worker", {"cluster": "batch"}),
    ],
)
def test_it_is_the_fit_with_dummies(terms, absorbed, options, weights):
    model = riskfit.fit(f"y ~ {terms} | {absorbed}", DATA, weights=weights, **options)
    dummies = riskfit.fit(with_dummies(terms, absorbed), DATA, weights=weights, **options)
    assert_same_fit(model, dummies, DATA)
    ours, theirs = (each.augment(DATA).to_numpy() for each in (model, dummies))
    assert_allclose(ours, theirs, rtol=1e-7, atol=1e-9)
    assert str(model).splitlines()[2] == str(dummies).splitlines()[2]


@pytest.mark.parametrize("seed", range(3))
def test_disconnected_panels_with_many_firms(seed):
    data = panel(200, 15, seed, parts=3)
    model = riskfit.fit("y ~ x + z | worker + firm + year", data, weights="w")
    dummies = riskfit.fit(with_dummies("x + z", "worker + firm + year"), data, weights="w")
    assert_same_fit(model, dummies, data)
    assert "leaves 2 of the absorbed effects undetermined" in " ".join(model.notes)
    usual = data[data.worker == data.worker.value_counts().index[0]]
    across = usual.assign(firm=(usual.firm + 15) % 45)
    flags = [set(model.predict_interval(rows)["flag"]) for rows in (usual, across)]
    assert ["a combination that the training rows lack" in own for own in flags] == [False, True]


@pytest.mark.filterwarnings("ignore:The inplace keyword")
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("cluster", ["worker", "batch", ["worker", "year"], ["batch", "firm"]])
def test_cr1_is_pyfixest_s(cluster, weights):
    import pyfixest

    data = panel(90, 25, 1, parts=2)
    formula, names = "y ~ x + z | worker + firm + year", np.atleast_1d(cluster)
    with pytest.warns(UserWarning, match="singleton"):
        peer = pyfixest.feols(formula, data, {"CRV1": "+".join(names)}, weights=weights)
    model = riskfit.fit(formula, data, weights=weights, cluster=cluster, vcov="CR1")
    assert_allclose(model.coef, peer.coef(), rtol=1e-6)
    assert_allclose(model.se, peer.se(), rtol=1e-5)
    assert_allclose(model.tidy()["conf_low"], peer.confint().iloc[:, 0], rtol=1e-5)
    assert f"{len(data) - peer._N} singletons" in model.notes[0]


def test_known_clusters_are_scored_by_refits_without_each_row():
    data = DATA[DATA.groupby("worker").y.transform("size") > 1]
    X = np.column_stack([data.x, pd.get_dummies(data.worker)]).astype(float)
    y, rest = data.y.to_numpy(), ~np.eye(len(data), dtype=bool)
    errors = [y[i] - X[i] @ np.linalg.lstsq(X[own], y[own])[0] for i, own in enumerate(rest)]
    for formula in ("y ~ x | worker", "y ~ x + worker"):
        model = riskfit.fit(formula, data, cluster="worker")
        assert model.risk.estimate == pytest.approx(np.mean(np.square(errors)), rel=1e-10)
        assert model.risk.degrees_of_freedom == data.worker.nunique() - 1
        assert "on new rows of known clusters" in str(model)
        assert "CR3" in str(model)


@pytest.mark.parametrize("loss", ["absolute", "huber", "poisson"])
def test_any_loss_has_a_risk_for_known_clusters(loss):
    data = DATA.assign(y=np.round(np.exp(DATA.y / 4) * 5))
    known = riskfit.fit("y ~ x + C(state)", data, loss=loss, cluster="state")
    plain = riskfit.fit("y ~ x + C(state)", data, loss=loss)
    assert known.risk.estimate == pytest.approx(plain.risk.estimate, rel=1e-9)
    assert known.risk.degrees_of_freedom == 11
    assert "new rows of known clusters" in str(known)


def test_compare_scores_every_model_on_known_clusters():
    formulas = ["y ~ x + z | worker", "y ~ x + z + worker", "y ~ x | worker", "y ~ x + z"]
    data = DATA[DATA.groupby("worker").y.transform("size") > 1]
    table = riskfit.compare(formulas, data, cluster="worker")
    risks = dict(zip(table["model"], table["risk"], strict=True))
    for formula in formulas:
        assert risks[formula] == pytest.approx(riskfit.fit(formula, data).risk.estimate, rel=1e-9)
    assert "known clusters" in str(table)
    absorbed, dummies = (
        riskfit.compare([f"y ~ x + z {own}", f"y ~ x {own}"], data, cluster="worker")
        for own in ("| worker", "+ worker")
    )
    assert_allclose(absorbed["difference_low"], dummies["difference_low"], rtol=0.02)


def test_columns_that_the_effects_determine_are_named():
    data = DATA.assign(age=DATA.year - 1970.3 + DATA.school, twin=DATA.x + 1e3 * DATA.school)
    model = riskfit.fit("y ~ school + x + age + twin | worker + year", data)
    plain = riskfit.fit("y ~ x | worker + year", data)
    assert_allclose(model.coef, [np.nan, plain.coef[0], np.nan, np.nan], rtol=1e-9)
    assert model.risk.estimate == pytest.approx(plain.risk.estimate, rel=1e-9)
    assert "3 columns that the absorbed effects determine" in model.notes[1]
    assert "'school', 'age'" in model.notes[1]
    lacking = "a combination that the training rows lack"
    assert lacking not in set(model.predict_interval(data)["flag"])
    assert lacking in set(model.predict_interval(data.assign(school=11.1))["flag"])
    assert np.isnan(riskfit.fit("y ~ school | worker", data).coef).all()


def test_large_level_means_cost_no_digits():
    data = DATA.assign(x=np.round(DATA.x * 64), y=np.round(DATA.y * 64))
    far = data.assign(x=data.x + data.state * 1e9, y=data.y - data.state * 1e10)
    near, far = (riskfit.fit("y ~ x | worker", rows) for rows in (data, far))
    assert_allclose(far.coef, near.coef, rtol=1e-12)
    assert far.risk.estimate == pytest.approx(near.risk.estimate, rel=1e-6)


def test_effects_add_up_to_the_predictions():
    model = riskfit.fit("y ~ x | worker + kind:year + firm", DATA)
    levels = {"worker": DATA.worker, "kind:year": DATA.kind + ":" + DATA.year.astype(str)}
    total = model.coef[0] * DATA.x
    for name, labels in (levels | {"firm": DATA.firm.astype(str)}).items():
        table = model.effects(name).to_pandas().set_index("level")
        assert table.rows.to_dict() == labels.value_counts().to_dict()
        total = total + labels.map(table.estimate)
    assert_allclose(total, model.predict(DATA), atol=1e-10)
    assert list(table.index) == list("01234567")
    assert np.average(table.estimate, weights=table.rows) == pytest.approx(0, abs=1e-12)
    spreads = dict(model.importance(DATA).rows())
    assert spreads["firm"] == pytest.approx(labels.map(table.estimate).std())
    with pytest.raises(RiskfitError, match=r"which has .*'worker'"):
        model.effects("year")


def test_unseen_levels_and_gaps():
    data = DATA.assign(firm=DATA.firm.where(DATA.index > 4), x=DATA.x.where(DATA.index != 9))
    model = riskfit.fit("y ~ x | worker + firm", data)
    dummies = riskfit.fit("y ~ x + worker + C(firm)", data)
    assert model.dropped == 6
    new = {"x": [1, 2, 3.0], "worker": ["w9", "new", None], "firm": ["3", "3", "3"], "y": [1, 2, 3]}
    with pytest.raises(RiskfitError, match=r"'worker' has 1 row with a level .* never saw: 'new'"):
        model.predict(new)
    for unseen in ("missing", "average"):
        assert_allclose(model.predict(new, unseen), dummies.predict(new, unseen))
        ours, theirs = (each.evaluate(new, unseen=unseen) for each in (model, dummies))
        assert (ours.estimate, ours.dropped) == pytest.approx((theirs.estimate, theirs.dropped))
    assert "unseen level of worker" in model.predict_interval(new, unseen="average")["flag"][1]
    for other in (data[20:], data.assign(worker=np.roll(data.worker, 1)), data.assign(y=data.z)):
        with pytest.raises(RiskfitError, match="not the data"):
            model.augment(other)


@pytest.mark.parametrize("terms", ["x + kind + school", "1"])
def test_the_file_and_the_report(terms, tmp_path):
    data = DATA.assign(worker=DATA.worker + "é<b>")
    model = riskfit.fit(f"y ~ {terms} | worker + firm", data, cluster="worker")
    model.save(tmp_path / "model.json")
    loaded = riskfit.load(tmp_path / "model.json")
    assert str(loaded) == str(model)
    assert loaded.predict_interval(data).equals(model.predict_interval(data))
    assert loaded.effects("worker").equals(model.effects("worker"))
    loaded.report(data, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "known clusters" in page
    assert ("The effect of x" in page) == ("x" in terms) and "The effect of school" not in page


def test_files_in_many_parts_give_the_same_fit(tmp_path, monkeypatch):
    monkeypatch.setattr("riskfit.passes.runner.WORKING_BYTES", 0)
    data = panel(200, 30)
    for start in range(0, len(data), 150):
        data[start : start + 150].to_csv(tmp_path / f"{start:04}.csv", index=False)
    for formula in ("y ~ x + kind | worker + year", "y ~ x | worker + firm + year"):
        options = {"cluster": "worker", "vcov": "CR1" if "kind" in formula else None}
        whole = riskfit.fit(formula, data, **options)
        parts = riskfit.fit(formula, tmp_path, memory=1e4, **options)
        assert_same_fit(parts, whole, data)


@pytest.mark.parametrize("limit", ["FACTOR_WORK", "FACTOR_ENTRIES"])
def test_iteration_gives_the_same_coefficients_and_nearly_the_same_risk(limit, monkeypatch):
    data, formula = panel(1500, 200, parts=2), "y ~ x + z + school | worker + firm + year"
    exact = riskfit.fit(formula, data, weights="w")
    monkeypatch.setattr(thresholds, limit, 0)
    model = riskfit.fit(formula, data, weights="w")
    assert "iteratively" in str(model.notes) and "iteratively" not in str(exact.notes)
    assert_allclose(model.coef, exact.coef, rtol=1e-9)
    assert_allclose(model.predict(data), exact.predict(data), atol=1e-7)
    assert_allclose(model.se, exact.se, rtol=0.01)
    assert model.risk.n == exact.risk.n
    assert model.risk.estimate == pytest.approx(exact.risk.estimate, rel=0.01)
    assert model.glance()["sigma"][0] == pytest.approx(exact.glance()["sigma"][0], rel=1e-9)
    leverage = [each.augment(data)["leverage"].sum() for each in (model, exact)]
    assert leverage[0] == pytest.approx(leverage[1], rel=0.01)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x | log(firm)", {}, "columns to absorb"),
        ("y ~ x | worker | firm", {}, "one '|'"),
        ("y ~ x + (1 | worker)", {}, r"pool\(g\)"),
        ("y ~ (1 | worker)", {}, r"pool\(g\)"),
        ("y ~ x | wroker", {}, "worker"),
        ("y ~ x | w", {}, "exact whatever the truth"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(RiskfitError, match=message):
        riskfit.fit(formula, DATA, **options)


@pytest.mark.parametrize("loss", ["absolute", "huber"])
def test_other_losses_reach_the_minimum_that_dummies_do(loss):
    model, dummies = (riskfit.fit(f"y ~ x {s} worker", DATA, loss=loss) for s in "|+")
    assert model.risk.training == pytest.approx(dummies.risk.training, rel=1e-6)
    assert model.risk.estimate == pytest.approx(dummies.risk.estimate, rel=1e-3)


def test_two_way_cr3_is_that_of_dummies():
    options = {"cluster": ["worker", "year"], "vcov": "CR3"}
    model, dummies = (riskfit.fit(f"y ~ x {s} worker", DATA, **options) for s in "|+")
    assert model.se[0] == pytest.approx(dummies.se[1], rel=1e-8)


def test_a_category_that_is_too_large_is_told_the_remedies():
    data = {"y": np.arange(30_000.0), "id": np.arange(30_000) // 2}
    with pytest.raises(RiskfitError, match=r"y ~ x \| id.*pool\(id\)"):
        riskfit.fit("y ~ C(id)", data)


@pytest.mark.parametrize("kind", [int, bool])
def test_an_event_study_compares_each_year_with_the_named_baseline(kind, tmp_path):
    data = DATA.assign(treated=(DATA.state < 5).astype(kind))
    years = [year for year in range(2000, 2007) if year != 2003]
    dummies = {f"in{year}": 1.0 * data.treated * (data.year == year) for year in years}
    written = riskfit.fit(f"y ~ {' + '.join(dummies)} | worker + year", data.assign(**dummies))
    riskfit.fit("y ~ treated:C(year, 2003) | worker + year", data).save(tmp_path / "model.json")
    model = riskfit.load(tmp_path / "model.json")
    assert model.terms == ("treated", *(f"treated:C(year, 2003)[{year}]" for year in years))
    assert_allclose(model.coef, [np.nan, *written.coef])
    with pytest.raises(RiskfitError, match=r"coefficient 'treated:C\(year, 2003\)\[2003\]'"):
        model.test("treated:C(year, 2003)[2003] = 0")


def test_a_baseline_leaves_the_columns_that_the_effects_do_not_determine():
    model = riskfit.fit("y ~ x:C(year, 2003) + kind:C(year) | worker + year", DATA)
    dummies = riskfit.fit("y ~ x:C(year) + kind:C(year) + worker + C(year)", DATA)
    assert_allclose(model.predict(DATA), dummies.predict(DATA))


def test_a_single_treated_unit_is_not_blamed_on_too_many_coefficients():
    data = DATA[DATA.groupby("worker").y.transform("size") > 1]
    data = data.assign(treated=1.0 * (data.worker == data.worker.mode()[0]))
    text = " ".join(str(riskfit.fit("y ~ treated:C(year, 2003) | worker + year", data)).split())
    assert "one unit has terms of its own" in text


@pytest.mark.filterwarnings("error")
def test_models_of_effects_alone_are_compared():
    ranking = riskfit.compare(["y ~ 1 | worker + year", "y ~ 1 | worker"], DATA)
    assert ranking["model"].to_list() == ["y ~ 1 | worker + year", "y ~ 1 | worker"]


@pytest.mark.parametrize("cluster", ["state", ["state", "year"], ["year", "state"]])
def test_cr1_gives_no_error_to_the_effect_on_a_single_treated_cluster(cluster):
    random = np.random.default_rng(0)
    state, year = np.repeat(np.arange(30), 8), np.tile(np.arange(8), 30)
    x, y = random.normal(size=(2, 240))
    data = {"state": state, "year": year, "x": x, "y": y, "law": (state == 0) & (year > 3)}
    absorbed, dummies = (
        riskfit.fit(formula, data, cluster=cluster, vcov="CR1")
        for formula in ("y ~ law + x | state + year", "y ~ law + x + C(state) + C(year)")
    )
    assert np.isnan(absorbed.se).tolist() == np.isnan(dummies.se[1:3]).tolist() == [True, False]
