"""Four laws that every fit keeps, on generated cases.

1. The risk is that of real refits.    3. Size does not matter.
2. Spelling does not matter.           4. Choices are independent.

A case takes one entry from each table in DIMENSIONS, so a new option joins by adding an entry.
Each test runs a seeded sample of cheap cases. RISKFIT_LAWS=500 gives each that many of any cost,
RISKFIT_LAWS=all gives the whole product, and RISKFIT_LAWS=<a case's id> gives that case alone.
"""

import os
import re
from collections import namedtuple
from contextlib import suppress
from itertools import combinations, product
from random import Random
from zlib import crc32

import numpy as np
import polars as pl
import pytest
from scipy import optimize, special

import riskfit
from riskfit import RiskfitError, thresholds

pytestmark = pytest.mark.filterwarnings("error")

# The cases


class Expectile:
    def value(self, r):
        return np.where(r > 0, 0.8, 0.2) * r**2

    def derivative(self, r):
        return np.where(r > 0, 1.6, 0.4) * r

    def curvature(self, r):
        return np.where(r > 0, 1.6, 0.4)


def tweedie(y, f):
    return 4 * (y * np.exp(-f / 2) + np.exp(f / 2) - 2 * np.sqrt(y))


def poisson(y, f):
    return 2 * (special.xlogy(y, y) - y * f - y + np.exp(f))


# `value` is the loss of the response y and the linear predictor f.
Loss = namedtuple("Loss", "option value response corner", defaults=("number", False))
LOSSES = {
    "squared": Loss("squared", lambda y, f: (y - f) ** 2),
    "absolute": Loss("absolute", lambda y, f: abs(y - f), corner=True),
    "quantile": Loss("quantile:0.73", lambda y, f: (y - f) * (0.73 - (y < f)), corner=True),
    "huber": Loss("huber:1", lambda y, f: special.huber(1, y - f)),
    "quartic": Loss("quartic", lambda y, f: (y - f) ** 4),
    "exponential": Loss("exponential", lambda y, f: np.exp(abs(y - f)), corner=True),
    "logistic": Loss("logistic", lambda y, f: np.logaddexp(0, f) - y * f, "answer"),
    "poisson": Loss("poisson", poisson, "count"),
    "gamma": Loss("gamma", lambda y, f: 2 * (y * np.exp(-f) + f - np.log(y) - 1), "amount"),
    "tweedie": Loss("tweedie:1.5", tweedie, "count"),
    "custom": Loss(Expectile(), lambda y, f: Expectile().value(y - f)),
}
PENALTIES = {
    "unpenalised": None,
    "ridge": "ridge:0.1",
    "lasso": "lasso:0.03",
    "net": "elastic_net:0.05:0.5",
    "tuned_ridge": "ridge",
    "tuned_lasso": "lasso",
    "tuned_net": "elastic_net",
}
TERMS = {
    "plain": "x + z",
    "category": "x + z + C(g)",
    "absorbed": "x + z | g",
    "two_absorbed": "x + z | g + h",
    "curve": "x + s(z)",
    "surface": "s(x, z)",
    "pool": "x + z + pool(g)",
    "two_pools": "x + z + pool(g) + pool(h)",
    "pool_absorbed": "x + z + pool(g) | h",
    "lag": "x + z + lag(x)",
    "offset": "x + z + offset(o)",
    "flexible": "x + z + g",
    "monotone": "x + z | g",
    "monotone_curve": "x + s(z)",
}
WEIGHTS = {"unweighted": None, "weighted": "w"}
# The levels of g cross the clusters c, and are nested in the clusters k.
CLUSTERS = {"unclustered": None, "crossed": "c", "nested": "k"}
TIMES = {"untimed": {"time": False}, "time": {"time": "t"}, "series": {"time": "t", "series": "u"}}
HAZARDS = ("tame", "far_x", "far_z", "outlier", "rare", "aliased")
DIMENSIONS = {
    "loss": LOSSES,
    "penalty": PENALTIES,
    "terms": TERMS,
    "weights": WEIGHTS,
    "cluster": CLUSTERS,
    "time": TIMES,
    "hazard": HAZARDS,
}


class Case(namedtuple("Case", DIMENSIONS)):
    def __str__(self):
        return "-".join(self)

    @property
    def formula(self):
        columns, bar, absorbed = TERMS[self.terms].partition(" |")
        return f"y ~ {columns}{' + twin' * self.aliased}{bar}{absorbed}"

    @property
    def aliased(self):
        return self.hazard == "aliased"

    @property
    def options(self):
        return TIMES[self.time] | {
            "loss": LOSSES[self.loss].option,
            "penalty": PENALTIES[self.penalty],
            "weights": WEIGHTS[self.weights],
            "cluster": CLUSTERS[self.cluster],
            "flexible": self.terms == "flexible",
            "increasing": ["z"] * self.terms.startswith("monotone"),
        }

    @property
    def penalised(self):
        return PENALTIES[self.penalty] is not None

    @property
    def tuned(self):
        return self.penalised and ":" not in PENALTIES[self.penalty]

    @property
    def absorbed(self):
        return re.findall(r"\w+", self.formula.partition("|")[2])

    @property
    def categories(self):
        """The categories whose unseen levels `predict` refuses."""
        return self.absorbed + re.findall(r"C\((\w+)\)", self.formula)

    @property
    def unshrunk(self):
        return self.absorbed if self.penalised else self.categories

    def fit(self, table, formula=None, **options):
        return riskfit.fit(formula or self.formula, table, **self.options | options)


def has_answer(case):
    """False for the few combinations that mean nothing, and so must be refused."""
    return not (case.terms == "lag" and case.time == "untimed")


def hold_out(case):
    """What is taken as new (periods, clusters or rows), and whether those go in ten folds."""
    if case.time != "untimed":
        return "periods", False
    known = case.cluster == "unclustered" or (case.cluster == "nested" and "g" in case.categories)
    folded = LOSSES[case.loss].corner or case.loss in ("quartic", "custom") or case.penalised
    folded = folded or case.terms.startswith("monotone")
    return "rows" if known else "clusters", folded


def make_table(case):
    random, (unit, folded) = np.random.default_rng(crc32(str(case).encode())), hold_out(case)
    each_row = case.terms == "lag" and case.time == "time"
    n = 80 if each_row or (unit == "rows" and not folded) else 120
    row, width = np.arange(n), 1 if each_row else 8
    k = np.concatenate([random.permutation(10) for _ in range(n // 10)])
    g, h = k.copy(), random.permutation(n) % 3
    # Ten clusters are a fold each, so the oracle need not know how more are dealt out.
    c = random.permutation(n) % (10 if folded else 20)
    x, z, o = random.normal(size=n), random.integers(0, 1000, n), random.uniform(-0.3, 0.3, n)
    f = 0.5 * x + 0.5 * np.sin(z / 160) + o + 0.2 * h - 0.2
    f += random.normal(0, 0.3, 10)[g] + random.normal(0, 0.2, 20)[c]
    response = LOSSES[case.loss].response
    y = {
        "number": f + random.normal(0, 0.5, n),
        "answer": 1.0 * (random.random(n) < special.expit(f)),
        "count": 1.0 * random.poisson(np.exp(1 + f)),
        "amount": random.gamma(4, np.exp(f) / 4),
    }[response]
    late = n - 20  # With a time, this row is first forecast and then fitted.
    if case.hazard == "far_x":
        x[late] = 25
    elif case.hazard == "far_z":
        z[late] = 20_000
    elif case.hazard == "outlier":
        x[late], y[late] = (
            (5, 0) if response == "answer" else (x[late], 12 + 10 * abs(y[late]) ** 0.5)
        )
    elif case.hazard == "rare":
        g[[7, late]] = 10, 11
        g[np.flatnonzero(g == 3)[[1, -1]]] = 12
        if response in ("answer", "count"):
            y[g == 5] = 0
    numbers = {"y": y, "x": x, "z": z, "o": o, "twin": 2 * x - 1, "w": random.uniform(0.3, 3, n)}
    labels = {"g": g, "h": h, "c": c, "k": k, "u": row % width}
    labels = {name: [f"{name}{i:02}" for i in codes] for name, codes in labels.items()}
    return pl.DataFrame(numbers | labels | {"t": row // width})


def seconds(case, refits):
    """Roughly what a fit costs, or its refits. It only keeps the default sample quick."""
    unit, folded = hold_out(case)
    terms = (
        4
        if "pool" in case.terms
        else {"curve": 6, "monotone_curve": 20, "surface": 40, "flexible": 15}.get(case.terms, 1)
    )
    loss = 1 if case.loss == "squared" else 10 if LOSSES[case.loss].corner else 4
    penalty = (100 if loss > 1 else 6) if case.tuned else 3 if case.penalised else 1
    fits = 10 if folded else {"rows": 80, "clusters": 20, "periods": 7}[unit]
    fits = 40 if (case.terms, case.time) == ("lag", "time") else fits
    forecasts = fits / 2 * (3 if terms > 1 else 1) if unit == "periods" else 1
    return 0.005 * terms * loss * penalty * forecasts * (fits if refits else 1)


def sample(seed, count, where=has_answer, limit=0.5, refits=False):
    """Cases in turn, each the one of 30 draws that brings the most new entries and pairs of them.

    Every other case has no penalty if it can, since that is where the risk takes shortcuts.
    """
    asked = os.environ.get("RISKFIT_LAWS", "")
    if asked == "all":
        return list(filter(where, map(Case._make, product(*DIMENSIONS.values()))))
    if asked and not asked.isdigit():
        return list(filter(where, [Case(*asked.split("-"))]))
    random, entries = Random(seed), [list(table) for table in DIMENSIONS.values()]
    draws = (Case(*map(random.choice, entries)) for _ in range(10**7))
    draws = (case for case in draws if (asked or seconds(case, refits) <= limit) and where(case))
    cases, met = {}, set()

    def novelty(case):
        in_turn = case.penalised == len(cases) % 2
        return case not in cases, in_turn, len({*case} - met), len({*combinations(case, 2)} - met)

    for _ in range(int(asked or count)):
        case = max((next(draws) for _ in range(30)), key=novelty)
        cases[case] = None
        met.update(case, combinations(case, 2))
    return list(cases)


def each(table):
    """A sample for each entry of a table, among the cases that the entry `applies` to."""
    return [
        pytest.param(case, entry, id=f"{name}-{case}")
        for name, entry in table.items()
        for case in sample(name, entry.cases, lambda c, e=entry: has_answer(c) and e.applies(c))
    ]


# Oracles and comparisons


def linear(model, table):
    """The linear predictor, or NaN where `predict` refuses a level. A pooled one gets the mean."""
    linked = model.loss.text.startswith(("logistic", "poisson", "gamma", "tweedie"))
    scale = "link" if linked else "fitted"
    with suppress(RiskfitError):
        return model.predict(table, scale=scale)
    found = model.predict(table, unseen="missing", scale=scale)
    for row in np.flatnonzero(np.isnan(found)).tolist():
        with suppress(RiskfitError):
            (found[row],) = model.predict(table[row], scale=scale)
    return found


def used_rows(case, table):
    """Which rows have their lag, and are in no level whose effect would be infinite."""
    used = (table["t"] > 0).to_numpy() if case.terms == "lag" else np.ones(len(table), bool)
    y, ends = table["y"].to_numpy(), {"answer": (0, 1), "count": (0,)}
    while True:
        before = used.sum()
        for name, end in product(case.unshrunk, ends.get(LOSSES[case.loss].response, ())):
            levels = table[name].to_numpy()
            used = used & np.isin(levels, levels[used & (y != end)])
        if used.sum() == before:
            return used


def splits(case, table, used):
    """For each refit, which rows it may see and which it scores."""
    unit, folded = hold_out(case)
    if unit == "periods":
        t = table["t"].to_numpy()
        periods = np.unique(t[used])
        return [(t < period, used & (t == period)) for period in periods[-(len(periods) // 2) :]]
    groups = np.zeros(len(table), int)
    groups[used] = np.random.default_rng(0).permutation(used.sum()) % (10 if folded else len(table))
    if unit == "clusters":
        groups = table[CLUSTERS[case.cluster]].to_numpy()
    return [(groups != group, used & (groups == group)) for group in np.unique(groups[used])]


def row_losses(case, table, f):
    """The losses of the rows that have a prediction, and their weights."""
    scored = ~np.isnan(f)
    weights = table["w"].to_numpy()[scored] if WEIGHTS[case.weights] else np.ones(scored.sum())
    return LOSSES[case.loss].value(table["y"].to_numpy()[scored], f[scored]), weights


def mean_loss(case, table, f):
    losses, weights = row_losses(case, table, f)
    return np.average(losses, weights=weights)


def near_risk(what, found, right, width):
    """Within 2%, or a tenth of the interval's width."""
    allowed = max(0.02 * right, 0.1 * width)
    assert abs(found - right) <= allowed, f"{what} is {found:.6g}, not {right:.6g} ± {allowed:.2g}"


def near(what, found, right, share=1e-3, unit=0.0):
    np.testing.assert_allclose(found, right, rtol=share, atol=share * unit, err_msg=what)


def kinds(model):
    """What the summary takes as new, and the standard errors that it names."""
    summary = str(model)
    (new,) = re.findall(r"^\w[\w ]* on ((?:new|later)(?: \w+)+)", summary, re.M)[:1]
    return new, re.findall(r"^Standard errors .*?\b(HC\d|CR\d|HAC)", summary, re.M)


def has_ties(case):
    """A level with an even number of rows has many medians, so only the minimum is fixed."""
    return case.loss == "absolute" and not WEIGHTS[case.weights] and case.unshrunk


def same_risk(case, model, other):
    assert kinds(other) == kinds(model), case
    near_risk(
        f"{case}: the risk", other.risk.estimate, model.risk.estimate, np.ptp(model.risk.interval())
    )
    near(f"{case}: the baseline", other.risk.baseline, model.risk.baseline, 0.02)


# Law 1


@pytest.mark.parametrize("case", sample("refits", 16, limit=2.5, refits=True), ids=str)
def test_the_risk_is_that_of_real_refits(case):
    table = make_table(case)
    model, used = case.fit(table), used_rows(case, table)
    assert model.n == used.sum(), case
    constant = "y ~ 1" + " + offset(o)" * (case.terms == "offset")
    bare = {"loss": LOSSES[case.loss].option, "weights": WEIGHTS[case.weights]}
    held_out, baseline = np.full((2, len(table)), np.nan)
    for seen, scored in splits(case, table, used):
        try:
            rows = table.filter(seen if case.terms == "lag" else seen & used)
            refit = case.fit(rows, spread=False)
        except RiskfitError:
            if case.time == "untimed":
                raise
            continue  # A period that cannot be forecast is left out.
        if case.terms == "lag":
            held_out[scored] = linear(refit, table)[scored]
        else:
            held_out[scored] = linear(refit, table.filter(scored))
        refit = riskfit.fit(constant, table.filter(seen & used), **bare)
        baseline[scored] = linear(refit, table.filter(scored))
    if case.time != "untimed":
        baseline[np.isnan(held_out)] = np.nan
    risk, of_constant = model.risk, riskfit.fit(constant, table.filter(used), **bare).risk
    for what, found, f, own in [
        ("risk", risk.estimate, held_out, risk),
        ("baseline", risk.baseline, baseline, of_constant),
    ]:
        losses, weights = row_losses(case, table, f)
        # An absurd risk has an absurd interval, which must not excuse it.
        plain = riskfit.assess(losses, 0 * losses, loss="absolute", weights=weights)
        width = min(np.ptp(own.interval()), 3 * np.ptp(plain.interval()))
        near_risk(f"{case}: the {what}", found, mean_loss(case, table, f), width)
    scored = np.isfinite(held_out).sum()
    assert risk.n == scored, f"{case}: {risk.n} rows are scored, not {scored}"


# Law 2

# `rewrite` takes a case and its table, and gives another table, or a formula and options too.
Spelling = namedtuple(
    "Spelling",
    "rewrite applies keeps_risk x_unit cases",
    defaults=(lambda case: True, lambda case: True, 1, 3),
)
LABELS = pl.col("g", "h", "c", "k", "u")


def as_category(case, table):
    return table, case.formula.partition("|")[0] + "".join(f"+ C({g})" for g in case.absorbed)


def as_dummies(case, table):
    dummies = table.select("g").to_dummies().drop("g_g00")
    return table.hstack(dummies), case.formula.replace("C(g)", " + ".join(dummies.columns))


def always_has_levels(case):
    """Whether every refit knows every level. Only a category can tell that one is unseen."""
    return case.hazard != "rare" and case.cluster != "nested" and case.loss != "logistic"


def may_set_aside(case):
    return LOSSES[case.loss].response in ("answer", "count") and not always_has_levels(case)


def changing(*columns):
    return lambda case, table: (table.with_columns(*columns), None)


def has_row_folds(case):
    return hold_out(case) == ("rows", True)


SPELLINGS = {
    "absorbed": Spelling(as_category, lambda case: case.absorbed and not case.penalised, cases=6),
    "dummies": Spelling(
        as_dummies,
        lambda case: (
            case.terms == "category"
            and (always_has_levels(case) or not case.tuned)
            and (case.penalised or not may_set_aside(case))
        ),
        always_has_levels,
    ),
    "units": Spelling(changing(pl.col("x", "z") * 1e6 + 3e7), x_unit=1e6),
    "small_weights": Spelling(changing(pl.col("w") / 1e4), lambda case: WEIGHTS[case.weights]),
    "large_weights": Spelling(changing(pl.col("w") * 1e4), lambda case: WEIGHTS[case.weights]),
    "whole_labels": Spelling(
        changing(LABELS.str.slice(1).cast(int)), lambda case: case.terms != "flexible"
    ),
    "categorical_labels": Spelling(changing(LABELS.cast(pl.Categorical))),
    # A flexible fit reads a whole number as a number, and adds a date's calendar.
    "dates": Spelling(
        changing(pl.col("z", "t").cast(pl.Date)), lambda case: case.terms != "flexible"
    ),
    "row_order": Spelling(
        lambda case, table: (table.sample(fraction=1, shuffle=True, seed=0), None),
        lambda case: not (case.tuned and has_row_folds(case)),
        lambda case: not has_row_folds(case),
    ),
}


def same_fit(case, model, other, table, other_table, x_unit=1):
    assert other.n == model.n, case
    near(f"{case}: the training risk", other.risk.training, model.risk.training)
    if has_ties(case):
        return
    near(f"{case}: predictions", linear(other, other_table), linear(model, table), unit=1)
    if "x" in model.terms:
        a, b = model.terms.index("x"), other.terms.index("x")
        near(f"{case}: the slope", other.coef[b] * x_unit, model.coef[a], unit=0.1)
        near(f"{case}: its standard error", other.se[b] * x_unit, model.se[a], 0.01)


@pytest.mark.parametrize(("case", "spelling"), each(SPELLINGS))
def test_spelling_does_not_matter(case, spelling):
    table = make_table(case).with_row_index()
    other_table, formula = spelling.rewrite(case, table)
    model, other = case.fit(table), case.fit(other_table, formula)
    same_fit(case, model, other, table, other_table.sort("index"), spelling.x_unit)
    if spelling.keeps_risk(case):
        same_risk(case, model, other)


# With a lag, a time may not be repeated.
@pytest.mark.parametrize("case", sample("counts", 4, lambda case: case.terms != "lag"), ids=str)
def test_a_table_of_counts_is_its_rows(case):
    table = make_table(case)
    counts = np.random.default_rng(0).integers(1, 4, len(table))
    model = case.fit(table[np.repeat(np.arange(len(table)), counts)])
    other = case.fit(table.with_columns(n=counts), counts="n")
    same_fit(case, model, other, table, table)
    same_risk(case, model, other)


def is_unpenalised_and_smooth(case):
    smooth = not LOSSES[case.loss].corner and case.terms != "flexible"
    return smooth and not case.penalised and case.hazard in ("tame", "far_z") and has_answer(case)


@pytest.mark.parametrize("case", sample("idle", 8, is_unpenalised_and_smooth), ids=str)
def test_an_aliased_column_or_a_vanishing_penalty_changes_no_prediction(case):
    table = make_table(case)
    table = table.filter(used_rows(case, table) | (case.terms == "lag"))
    right = linear(case.fit(table), table)
    twinned = case.fit(table, case.formula.replace("y ~ x", "y ~ x + twin"))
    near(f"{case}: with a twin", linear(twinned, table), right, unit=1)
    # Strengths are tuned from another start, to within a tenth of a prediction's standard error.
    ridged = case.fit(table, penalty="ridge:1e-9")
    near(f"{case}: with ridge", linear(ridged, table), right, 0.02, unit=1)


def test_a_penalty_with_nothing_to_shrink_is_remarked_on():
    table = make_table(Case(*(next(iter(entries)) for entries in DIMENSIONS.values())))
    model = riskfit.fit("y ~ s(z) | g", table, penalty="lasso:100")
    assert model.penalty is None
    assert any("no column to shrink" in note for note in model.notes)


def is_plainly_penalised(case):
    linear_terms = case.terms in ("plain", "category", "absorbed", "two_absorbed")
    return linear_terms and case.penalised and not case.tuned


@pytest.mark.parametrize("case", sample("penalties", 8, is_plainly_penalised), ids=str)
def test_a_penalty_shrinks_all_but_absorbed_effects(case):
    whole = make_table(case)
    model, table = case.fit(whole), whole.filter(used_rows(case, whole))
    shrunk = table.select("x", "z", *["twin"] * case.aliased)
    if case.terms == "category":
        shrunk = shrunk.with_columns(
            (table["g"] == level).alias(f"C(g)[{level}]") for level in sorted({*table["g"]})[1:]
        )
    free = table.with_columns(one=1).select("one", *case.absorbed).to_dummies().to_numpy()
    X, weights = shrunk.to_numpy().astype(float), table["w"] if WEIGHTS[case.weights] else None
    X -= np.average(X, axis=0, weights=weights)
    spread = np.sqrt(np.average(X**2, axis=0, weights=weights))
    kind, strength, *share = PENALTIES[case.penalty].split(":")
    share, p = float(*share) if share else float(kind == "lasso"), len(spread)

    def objective(f, sizes):
        penalty = share * sizes.sum() + (1 - share) * sizes @ sizes
        return mean_loss(case, table, f) + float(strength) * penalty

    def predictor(v):  # Each shrunk coefficient is a positive part less a negative part.
        return X / spread @ (v[:p] - v[p : 2 * p]) + free @ v[2 * p :]

    with np.errstate(all="ignore"):
        best = optimize.minimize(
            lambda v: np.log(objective(predictor(v), v[:p] + v[p : 2 * p])),
            np.zeros(2 * p + free.shape[1]),
            method="SLSQP",
            bounds=[(0, 20)] * 2 * p + [(-30, 30)] * free.shape[1],
            options={"ftol": 1e-13, "maxiter": 300},
        )
    coefficients = dict(zip(model.terms, model.coef, strict=True))
    sizes = np.abs([coefficients[name] for name in shrunk.columns]) * spread
    found, right = objective(linear(model, table), sizes), np.exp(best.fun)
    # At a corner SciPy stops a little short of the minimum.
    slack = 1e-2 if LOSSES[case.loss].corner else 1e-6
    assert 1 - slack <= found / right <= 1 + 1e-6, (
        f"{case}: {found:.8g}, and SciPy's is {right:.8g}"
    )


# Law 3

LOWERED = {
    "DOUBLE_DOUBLE_WORK": 0,
    "WIDE_COLUMNS": 0,
    "FUSED_COLUMNS": 0,
    "SAMPLE_ROWS": 16,
    "SIMPLEX_ROWS": 0,
    "CODED_LEVELS": 2,
    "FORECAST_CODED_LEVELS": 2,
    "DENSE_LEVELS": 0,
    "CLUSTER_WORK": 0,
    "REFIT_WORK": 0,
    "SPREAD_ROWS": 40,
    "COVARIANCE_ROOTS": 4,
}
# Past these, a figure is near the exact one only because the rows or levels are many. So they are
# crossed on a table that has about that many, and not on a small one.
MANY = {
    "FACTOR_WORK": ("y ~ x + z | g + h", {}),
    "FACTOR_ENTRIES": ("y ~ x + z | g + h", {}),
    "JACKKNIFE_WORK": ("y ~ x + z | g + h", {"cluster": "c"}),
    "UNITS_PER_STRENGTH": ("y ~ x + s(z) + pool(g)", {}),
    "SEARCH_UNITS": ("y ~ x + z + g", {"flexible": True}),
    "SEARCH_ROWS": ("y ~ x + z + g", {"flexible": True, "cluster": "c"}),
    "FORWARD_FITS": ("y ~ x + z + g", {"time": "t"}),
    "FORWARD_SEARCH_ROWS": ("y ~ x + z", {"flexible": True, "time": "day"}),
}

Size = namedtuple(
    "Size", "cases options lowered block_rows applies", defaults=({}, None, lambda _: True)
)
SIZES = {
    "lowered": Size(12, {}, LOWERED),
    "forecasts": Size(
        3,
        {},
        {"FORECAST_CODED_LEVELS": 2},
        applies=lambda case: "pool" in case.terms and case.time != "untimed",
    ),
    "one_thread": Size(2, {"threads": 1}),
    "little_memory": Size(2, {"memory": 1000}),
    "small_blocks": Size(2, {"threads": 2}, block_rows=32),
    "all_at_once": Size(4, {"threads": 1, "memory": 1000}, LOWERED, 32),
}


def test_every_threshold_is_lowered():
    # These touch no fit, and the tests of explanations cross them.
    backgrounds = {"BACKGROUND", "CROSSED_BACKGROUND"}
    assert {*LOWERED, *MANY, *backgrounds} == set(filter(str.isupper, vars(thresholds)))


@pytest.mark.parametrize("name", MANY)
def test_many_rows_leave_the_risk_the_same_on_either_side(name, monkeypatch):
    (formula, options), random, n = MANY[name], np.random.default_rng(0), 2000
    (x, z), (g, h) = random.uniform(size=(2, n)), random.integers(0, 30, (2, n))
    y = x + np.sin(6 * z) + random.normal(0, 0.3, 30)[g] + random.normal(size=n)
    table = {"y": y, "x": x, "z": z, "g": [f"g{i}" for i in g], "h": h, "c": np.arange(n) % 400}
    table |= {"t": np.arange(n) // 10, "day": np.arange(n) // 80}
    models = []
    for value in (10**12, 25 if name == "FORWARD_FITS" else 0):
        monkeypatch.setattr(thresholds, name, value)
        models.append(riskfit.fit(formula, table, **options))
    exact, other = (model.risk for model in models)
    assert exact.estimate != other.estimate
    near_risk(name, other.estimate, exact.estimate, np.ptp(exact.interval()))
    near(f"{name}: standard errors", models[1].se, models[0].se, 0.01)


def working_methods(case, model, table, path):
    """Which methods answer, and do not refuse. Saving and loading must keep every prediction."""
    model.save(path)
    np.testing.assert_array_equal(
        linear(riskfit.load(path), table), linear(model, table), str(case)
    )
    rows, working = table.filter(used_rows(case, table)), set()
    for name, method in {
        "str": lambda: str(model),
        "tidy": model.tidy,
        "slopes": lambda: model.slopes(rows, "x"),
        "slopes of g": lambda: model.slopes(rows, "g"),
        "explain": lambda: model.explain(rows[:3], rows),
        "effects": lambda: model.effects("g"),
        "predict_interval": lambda: model.predict_interval(rows, 0.8),
        "mean interval": lambda: model.predict_interval(rows, kind="mean"),
    }.items():
        with suppress(RiskfitError):
            method()
            working.add(name)
    return working


@pytest.mark.parametrize(("case", "size"), each(SIZES))
def test_size_does_not_matter(case, size, monkeypatch, block_rows, tmp_path):
    table = make_table(case)
    model = case.fit(table)
    working = working_methods(case, model, table, tmp_path / "small.json")
    for name, value in size.lowered.items():
        monkeypatch.setattr(f"riskfit.thresholds.{name}", value)
    if size.block_rows:
        block_rows(size.block_rows)
    other = case.fit(table, **size.options)
    # A pool that has no columns lists its levels in `effects` alone.
    listed = [model.terms.index(term) for term in other.terms]
    assert all(term.startswith("pool(") for term in {*model.terms} - {*other.terms}), case
    same_fit(case, model, other, table, table)
    if not has_ties(case):
        near(f"{case}: coefficients", other.coef, model.coef[listed], unit=1)
    same_risk(case, model, other)
    assert working_methods(case, other, table, tmp_path / "large.json") == working, case


# Law 4


@pytest.mark.parametrize("case", sample("choices", 24, lambda case: True, limit=2), ids=str)
def test_choices_are_independent(case, tmp_path):
    table = make_table(case)
    if not has_answer(case):
        with pytest.raises(RiskfitError):
            case.fit(table)
        return
    model = case.fit(table)
    assert np.isfinite([model.risk.estimate, model.risk.baseline]).all(), f"{case}: {model.risk}"
    assert np.isfinite(linear(model, table)[used_rows(case, table)]).all(), case
    working = working_methods(case, model, table, tmp_path / "model.json")
    assert working >= {"str", "tidy", "slopes", "predict_interval"}, case


HAC = {"weights": "w", "time": "t", "vcov": "HAC:2"}
DEGENERATE = {
    "constant_response": ("y ~ x", lambda table: table.with_columns(y=1.0), {}),
    "zero_response": ("y ~ x | g", lambda table: table.with_columns(y=0.0), {}),
    "constant_curve": ("y ~ s(x) + pool(g)", lambda table: table.with_columns(y=1.0), {}),
    "constant_lasso": ("y ~ x", lambda table: table.with_columns(y=1.0), {"penalty": "lasso"}),
    "one_row": ("y ~ x", lambda table: table[:1], {}),
    "one_row_no_column": ("y ~ 1", lambda table: table[:1], {}),
    "two_rows": ("y ~ x", lambda table: table[:2], {}),
    "two_rows_ridge": ("y ~ x", lambda table: table[:2], {"penalty": "ridge:0.1"}),
    "zero_column": ("y ~ x + z", lambda table: table.with_columns(x=0.0), {}),
    "only_a_zero_column": ("y ~ 0 + x", lambda table: table.with_columns(x=0.0), {}),
    "only_effects_with_hac": ("y ~ 1 | g", lambda table: table, HAC),
    "singletons": ("y ~ x + C(g)", lambda table: table[:10], {}),
    "absorbed_singletons": ("y ~ x | g", lambda table: table[:10], {}),
    "pooled_singletons": ("y ~ x + pool(g)", lambda table: table[:10], {}),
}


@pytest.mark.parametrize("loss", ["squared", "absolute", "huber", "logistic", "poisson", "gamma"])
@pytest.mark.parametrize("name", DEGENERATE)
def test_degenerate_input_is_answered_or_refused(name, loss, tmp_path):
    formula, change, options = DEGENERATE[name]
    case = Case(*(next(iter(entries)) for entries in DIMENSIONS.values()))._replace(loss=loss)
    table = change(make_table(case))
    try:
        model = case.fit(table, formula, **options)
    except RiskfitError:
        return
    assert "str" in working_methods(case, model, table, tmp_path / "model.json")
