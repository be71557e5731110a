"""The audit: every interval on a fixed set of populations and sizes, judged against its floor."""

from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import Any

import polars as pl

from riskfit.errors import checked_count
from riskfit.lab.intervals import trials
from riskfit.lab.intervals.trials import OURS, Case, cases
from riskfit.lab.populations.independent import RECIPES, named_population
from riskfit.lab.result import Result, checked_plan, drawing, experiment, tracked
from riskfit.losses import Logistic, Poisson

HARD = ("outliers", "cubic")
ORDINARY = tuple(name for name in RECIPES if name not in (*HARD, "wave"))

_BY_SIZE = {
    ("risk", OURS): "Risk: riskfit",
    ("risk", "5-fold"): "Risk: 5-fold mean ± 1.96 se",
    ("risk", "leave-one-out"): "Risk: leave-one-out mean ± 1.96 se",
    ("regret", OURS): "Regret: riskfit's upper bound",
    ("slope", f"{OURS} HC3"): "First slope: riskfit's HC3",
    ("slope", "classical"): "First slope: classical",
}
_BOTH = "{target}: {method}"
# A study's heading, and the patterns that name its rows and columns.
_OTHERS = {
    "weights": ("Risk with weights, n = 200, p = 5", "{population}", "{setting}"),
    "clusters": ("Clusters, p = 3", "{size} {setting}", _BOTH),
    "tails": ("Heavy tails, p = 3", "{setting}, {population}", _BOTH),
    "predictions": ("90% prediction intervals, n = 2,000, p = 3", "{population}", _BOTH),
    "comparisons": ("Comparing two models, n = 200, p = 3", "{setting}", "{target}"),
    "learners": ("Nearest neighbours beside a line, n = 500, p = 5", "{population}", "{target}"),
    "links": ("Risk under a link, with a wrong formula, n = 300, p = 3", "{setting}", "{method}"),
    "flexible": ("Risk of a flexible fit, n = 300, p = 5", "{population}", "{method}"),
    "check": ("Checking new rows, n = 1,000", "{population}", "{target}"),
    "series": ("A time series, n = 200, p = 3", "{setting}", _BOTH),
}


def markdown(table: pl.DataFrame) -> str:
    rows = table.filter(study="rows")
    parts = [
        _section(
            rows.filter(target=target, method=method), heading, "{population}", "n {size}, p {p}"
        )
        for (target, method), heading in _BY_SIZE.items()
    ]
    parts += [_section(table.filter(study=study), *words) for study, words in _OTHERS.items()]
    return "\n\n".join(parts)


def _section(table: pl.DataFrame, heading: str, down: str, across: str) -> str:
    cells = {
        (down.format(**row), across.format(**row)): trials.with_error(row)
        + (" MISS" if row["passed"] is False else "")
        for row in table.to_dicts()
    }
    sides, tops = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    rows = [["", *tops], *([side, *(cells.get((side, top), "") for top in tops)] for side in sides)]
    widths = [max(*map(len, column), 3) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    padded = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows)
    return f"### {heading}\n\n" + "\n".join(f"| {' | '.join(row)} |" for row in padded)


# The least coverage that passes, by the numbers of rows and coefficients.
RISK_FLOORS = {(50, 3): 0.90, (100, 20): 0.91, (200, 5): 0.92, (1000, 10): 0.93, (5000, 10): 0.93}
CLUSTER_FLOORS = {30: 0.92, 100: 0.93}
SERIES_RISK_FLOORS = {0.0: 0.92, 0.5: 0.92, 0.9: 0.85}
# And that for a whole study, or for one of its targets.
STUDY_FLOORS = {"comparisons": 0.90, "learners": 0.90, "links": 0.92, "flexible": 0.86}
TARGET_FLOORS = {("series", "slope"): 0.93, ("tails", "risk"): 0.90}
CHECK_FLOORS = {"no false alarm": 0.95, "detected": 0.90}
GAUSSIAN_CEILING, PREDICTION_LIMITS = 0.98, (0.88, 0.92)
# A cell may miss its limit by this many Monte Carlo errors.
SLACK = 2

# A case, and the name and the number of coefficients of its population.
Cell = tuple[Case, str, int]


@experiment
def audit(*, replicates: int = 2000, seed: int = 0, workers: int = 1) -> Result:
    """Every interval on the ten audited populations, judged against its floor.

    `facts["misses"]` counts the cells that are out by more than two Monte Carlo errors. The number
    of worker processes changes no result.

    Example:
        >>> "misses" in lab.audit(replicates=2).facts
        True
    """
    replicates, seed = checked_plan(replicates, seed)
    cells, run = list(_cells()), partial(_score, replicates, seed)
    if checked_count("The number of workers", workers, 1) == 1:
        found = list(tracked(map(run, cells), len(cells)))
    else:
        with ProcessPoolExecutor(workers, get_context("spawn")) as pool:
            found = list(tracked(pool.map(run, cells), len(cells)))
    table = judged(trials.score_table(row for rows in found for row in rows))
    checks, misses = table.drop_nulls("passed"), table.filter(passed=False)
    conclusion = f"All {len(checks)} judged cells are within their limits."
    if len(misses):
        miss = "{target} on {population} with {setting}, size {size}: {coverage:.1%}"
        listing = "; ".join(map(miss.format_map, misses.to_dicts()))
        conclusion = f"{len(misses)} of {len(checks)} judged cells miss their limits: {listing}."
    title = f"Coverage in percent, ± its Monte Carlo error, with seed {seed}"
    facts = {"judged": len(checks), "misses": len(misses)}
    return Result(title, table, conclusion, facts, 3, drawing("audit", table), markdown(table))


def judged(table: pl.DataFrame) -> pl.DataFrame:
    """The table with `floor`, `ceiling` and `passed` added: null where nothing is promised."""
    schema = {"floor": float, "ceiling": float}
    limits = pl.DataFrame(list(map(_limits, table.to_dicts())), schema, orient="row")

    def slack(limit: pl.Expr) -> pl.Expr:
        # A short run can cover every time, and its measured error of 0 is then no guide.
        at_limit = (limit * (1 - limit) / pl.col("samples")).sqrt()
        return SLACK * pl.when(pl.col("error") > 0).then("error").otherwise(at_limit)

    found, floor, ceiling = pl.col("coverage"), pl.col("floor"), pl.col("ceiling").fill_null(1)
    within = found.is_between(floor - slack(floor), ceiling + slack(ceiling))
    passed = pl.when(pl.col("floor").is_not_null()).then(within.fill_null(False))
    return table.hstack(limits).with_columns(passed=passed)


def _limits(row: dict[str, Any]) -> tuple[float | None, float | None]:
    if row["method"] != trials.OURS or row["population"] in HARD:
        return None, None
    ceiling = GAUSSIAN_CEILING if row["population"] == "gaussian" else None
    match row["study"], row["target"]:
        case "rows" | "weights", "risk":
            return RISK_FLOORS[row["size"], row["p"]], ceiling
        case "clusters", "risk" if row["setting"] == trials.EQUAL and row["size"] in CLUSTER_FLOORS:
            return CLUSTER_FLOORS[row["size"]], ceiling
        case "series", "risk":
            return SERIES_RISK_FLOORS[float(row["setting"].split()[-1])], None
        case "check", target:
            return CHECK_FLOORS[target], None
        case "predictions", "new y":
            return PREDICTION_LIMITS
    return TARGET_FLOORS.get((row["study"], row["target"]), STUDY_FLOORS.get(row["study"])), None


def _cells() -> Iterator[Cell]:
    for name in (*ORDINARY, *HARD):
        sizes = [("rows", n, p) for n, p in RISK_FLOORS]
        for study, n, p in (*sizes, ("weights", 200, 5), ("predictions", 2000, 3)):
            yield from ((case, name, p) for case in cases(study, [n], p))
    yield Case("weights", "weights exp(-x1)", 200, trials.precision_weighted), "heteroskedastic", 5
    for study in ("clusters", "comparisons"):
        yield from ((case, "gaussian", 3) for case in cases(study, [200], 3))
    yield Case("learners", trials.INDEPENDENT, 500, trials.black_box), "nonlinear", 5
    for name, kurtosis in (("gaussian", 3), ("t5", 9)):
        trial = partial(trials.quartic, kurtosis)
        yield Case("tails", "quartic loss on 200 rows", 200, trial), name, 3
    for name in ("t5", "cubic"):
        yield Case("tails", "assess on 200 rows", 200, trials.assessed), name, 3
    yield Case("tails", "100 unequal clusters", 100, partial(trials.clustered, True)), "cubic", 3
    for loss in (Logistic(), Poisson()):
        yield Case("links", loss.name, 300, partial(trials.linked, loss)), "gaussian", 3
    yield Case("flexible", trials.INDEPENDENT, 300, trials.flexible), "nonlinear", 5
    yield Case("check", trials.INDEPENDENT, 1000, trials.checked), "gaussian", 3
    for correlation in SERIES_RISK_FLOORS:
        trial = partial(trials.serial, correlation)
        yield Case("series", f"correlation {correlation:g}", 200, trial), "gaussian", 3


def _score(replicates: int, seed: int, cell: Cell) -> list[tuple[Any, ...]]:
    case, population = cell[0], named_population(*cell[1:])
    # Rivals, quartic fits and checks are slow, and a prediction trial scores many rows.
    if case.trial is trials.rivals or case.study in ("predictions", "tails", "check"):
        replicates = max(replicates // 4, 2)
    if case.study in ("flexible", "learners"):
        replicates = max(replicates // 20, 2)
    return trials.scored(case, population, trials.outcomes(case, population, replicates, seed))
