"""How often each interval covers the truth on one population, beside the usual alternatives."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import polars as pl

from riskfit.errors import RiskfitError, checked_choice
from riskfit.lab.intervals import trials
from riskfit.lab.populations.choice import chosen
from riskfit.lab.result import Result, checked_plan, checked_sizes, drawing, experiment, tracked
from riskfit.show.text import aligned

# The rows of a score table for each target and setting.
Places = dict[str, list[dict[str, Any]]]


@experiment
def coverage(
    population: Any = "heteroskedastic",
    *,
    p: int | None = None,
    sizes: Sequence[int] | int | None = None,
    replicates: int = 400,
    studies: Sequence[str] | str | None = None,
    seed: int = 0,
) -> Result:
    """How often each interval covers the truth, beside the usual alternatives.

    The `studies` are rows, weights, clusters, predictions and comparisons. Left out, they are all
    run, except clusters where ten of those are too few for the coefficients.

    Example:
        >>> result = lab.coverage(studies="rows", replicates=20)
        >>> result.table.columns[:3]
        ['study', 'setting', 'population']
    """
    source = chosen(population, p)
    rows, (replicates, seed) = checked_sizes(source, sizes, [200]), checked_plan(replicates, seed)
    if studies is None:
        few = source.p <= trials.WIDEST_CLUSTERED
        studies = [name for name in trials.STUDIES if few or name != "clusters"]
    asked = studies if isinstance(studies, Iterable) and not isinstance(studies, str) else [studies]
    names = dict.fromkeys(checked_choice("A study", name, trials.STUDIES) for name in asked)
    if not names:
        raise RiskfitError("Give at least one study.")
    cases = [case for name in names for case in trials.cases(name, rows, source.p)]
    runs = (hits for case in cases for hits in trials.outcomes(case, source, replicates, seed))
    found = iter(list(tracked(runs, len(cases) * replicates)))
    table = trials.score_table(
        row for case in cases for row in trials.scored(case, source, islice(found, replicates))
    )
    title = f"Coverage in {replicates:,} samples from {source.name}, p = {source.p}"
    conclusion, facts = _verdict(table)
    # One chart is for the risk and its like, and one for coefficients and predictions.
    known = table.drop_nulls(["level", "error"])
    risks = pl.col("target").is_in(["risk", "regret", "difference"])
    parts = [own for own in (known.filter(risks), known.filter(~risks)) if len(own)]
    charts = list(map(_places, parts or [known]))
    draw, height = drawing("coverage", charts), 1.6 + 0.24 * max(map(len, charts))
    return Result(title, table, conclusion, facts, len(charts), draw, _body(table), (6.6, height))


def _verdict(table: pl.DataFrame) -> tuple[str, dict[str, float]]:
    shortfall = pl.col("level") - pl.col("coverage")
    is_ours = pl.col("method").str.starts_with(trials.OURS)
    ours = table.filter(is_ours, shortfall.is_not_null()).sort(shortfall, maintain_order=True)
    if ours.is_empty():
        return "No sample gave an interval.", {"intervals": 0, "short": 0}
    short = ours.filter(shortfall > 2 * pl.col("error"))
    worst = (ours if short.is_empty() else short).row(-1, named=True)
    conclusion = (
        f"{len(short) or 'None'} of riskfit's {len(ours)} coverages fell short of the level by "
        f"more than two Monte Carlo errors. The furthest short was {worst['coverage']:.1%} where "
        f"{worst['level']:.0%} was asked ({_place(worst)})."
    )
    return conclusion, {"intervals": len(ours), "short": len(short)}


def _place(row: dict[str, Any]) -> str:
    if row["study"] == "clusters":
        return f"{row['target']}: {row['size']} {row['setting']}"
    setting = "" if row["setting"] == trials.INDEPENDENT else f"{row['setting']}, "
    return f"{row['target']}: {setting}n = {row['size']:,}"


def _places(table: pl.DataFrame) -> Places:
    """Each setting's rows, riskfit's first, with the settings of one target together."""
    targets = list(dict.fromkeys(table["target"]))
    places: Places = {}
    for row in sorted(table.to_dicts(), key=lambda row: targets.index(row["target"])):
        places.setdefault(_place(row), []).append(row)
    return places


def _body(table: pl.DataFrame) -> str:
    lines = [["Target", "Level", "Method", "Covers, %", "Samples"]]
    for place, rows in _places(table).items():
        for row in rows:
            level = "" if row["level"] is None else f"{row['level']:.0%}"
            start = [place, level] if row is rows[0] else ["", ""]
            lines.append([*start, row["method"], trials.with_error(row), f"{row['samples']:,}"])
    return aligned(lines)
