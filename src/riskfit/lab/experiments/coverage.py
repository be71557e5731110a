"""How often each interval covers the truth on one population, beside the usual alternatives."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import islice
from typing import Any

import polars as pl

from riskfit.errors import RiskfitError, checked_choice
from riskfit.lab.intervals import trials
from riskfit.lab.populations.choice import chosen
from riskfit.lab.result import Result, checked_plan, checked_sizes, tracked
from riskfit.show.text import aligned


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

    Args:
        population: A population's name, or a `Population`.
        p: With a name, the number of coefficients, counting the intercept.
        sizes: The rows in a sample: one number, or several.
        replicates: How many samples are drawn of each size.
        studies: Which of the studies to run.
        seed: Fixes the samples.

    Returns:
        A `Result`, with the table, the conclusion and the figure.

    Example:
        >>> from riskfit import lab
        >>> result = lab.coverage(studies="rows", replicates=20)
        >>> result.table.columns[:3]
        ['study', 'setting', 'population']
    """
    source = chosen(population, p)
    rows, (replicates, seed) = checked_sizes(source, sizes, [200]), checked_plan(replicates, seed)
    if studies is None:
        studies = [
            name
            for name in trials.STUDIES
            if name != "clusters" or source.p <= trials.WIDEST_CLUSTERED
        ]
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
    charts = _by_target(table)
    height = 1.6 + 0.24 * max(len(_places(chart)) for chart in charts)
    draw = partial(_draw, charts)
    return Result(title, table, conclusion, facts, len(charts), draw, _body(table), (6.6, height))


def _verdict(table: pl.DataFrame) -> tuple[str, dict[str, float]]:
    shortfall = pl.col("level") - pl.col("coverage")
    ours = table.filter(trials.ours(), shortfall.is_not_null()).sort(shortfall, maintain_order=True)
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


def _places(table: pl.DataFrame) -> dict[str, list[dict[str, Any]]]:
    """Each setting's rows, riskfit's first, with the settings of one target together."""
    targets = list(dict.fromkeys(table["target"]))
    places: dict[str, list[dict[str, Any]]] = {}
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


def _by_target(table: pl.DataFrame) -> list[pl.DataFrame]:
    """One chart for the risk and its like, and one for coefficients and predictions."""
    known = table.drop_nulls(["level", "error"])
    risks = pl.col("target").is_in(["risk", "regret", "difference"])
    return [chart for chart in (known.filter(risks), known.filter(~risks)) if len(chart)] or [known]


def _draw(charts: list[pl.DataFrame], axes: Any) -> None:
    from riskfit.lab import drawing
    from riskfit.show import style

    for ax, chart in zip(axes, charts, strict=True):
        places, looks = _places(chart), {"riskfit": drawing.LOOKS[0]}
        for height, rows in enumerate(places.values()):
            label = None if height else "Level asked"
            level = [100 * rows[0]["level"]] * 2
            ax.plot(level, [height - 0.5, height + 0.5], color=style.GREY, label=label)
            for i, row in enumerate(rows):
                name = row["method"].split()[0]
                fresh = name not in ax.get_legend_handles_labels()[1]
                look = looks.setdefault(name, drawing.LOOKS[len(looks)]) | {"linestyle": "none"}
                at = (100 * row["coverage"], height + 0.25 * (i - (len(rows) - 1) / 2))
                ax.errorbar(
                    *at, xerr=200 * row["error"], label=name if fresh else None, ms=5, **look
                )
        ax.set_yticks(range(len(places)), [place[0].upper() + place[1:] for place in places])
        ax.set(ylim=(max(len(places), 1) - 0.5, -0.5), xlim=(max(ax.get_xlim()[0], 0), 100.5))
        targets = ", ".join(dict.fromkeys(target.split(",")[0] for target in chart["target"]))
        drawing.finish(ax, targets.capitalize(), "Coverage, % ± 2 Monte Carlo errors", "", 3)
