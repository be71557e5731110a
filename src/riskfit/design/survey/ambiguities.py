"""Refuse to fit expressions that can be computed, but would not mean what their writer meant."""

from collections.abc import Iterator, Sequence
from functools import partial
from operator import add

import numpy as np

from riskfit.design.feed import Job
from riskfit.design.formula.categories import read_cut
from riskfit.design.formula.expansion import Formula
from riskfit.design.formula.expressions import LIST_THE_LEVELS, columns_of, label_test
from riskfit.design.formula.functions import COMPARISONS
from riskfit.design.formula.syntax import NO_INSTRUMENTS, Node, arguments
from riskfit.design.survey.survey import Survey
from riskfit.design.terms.design import Design, used_variables
from riskfit.design.terms.evaluator import Evaluator
from riskfit.design.terms.reading import Reading
from riskfit.errors import RiskfitError, quoted
from riskfit.tables.batch import Batch
from riskfit.tables.values.conventions import MISSING_CODES

_CODES = sorted(MISSING_CODES)


def refuse_ambiguous_syntax(formula: Formula) -> None:
    """The checks that need no data."""
    for smooth, _ in formula.smooths:
        if smooth.pooled and _joins_columns(inner := arguments(smooth.node, ("g", "k?"))["g"]):
            raise inner.error(
                "Inside pool() this would be arithmetic on the labels. For b nested in a, as in "
                "lme4's (1 | a/b), write pool(a) + pool(interaction(a, b)), and for crossed "
                "categories pool(a) + pool(b). Slopes by level are s(x, g). Put arithmetic in I()."
            )
    for node in _expressions(formula):
        if _is_comparison(node) and node.tags[1:]:
            raise node.error("Comparisons cannot be chained. Join them with &: 0 < x & x < 1.")
        if node.is_call("min", "max", "mean") and node.tags[1:] == ("",):
            raise node.error(
                f"{node.value}() takes one column. For the lesser or greater of two values in "
                "each row, use pmin or pmax."
            )


def refuse_ambiguous_types(formula: Formula, survey: Survey) -> None:
    """The checks that need the columns' types."""
    for node in formula.both_sides:
        if node.key not in survey.labels and node.value not in survey.columns_of_type("boolean"):
            raise node.error(
                f"This number is on both sides of the '|', as in ivreg. {NO_INSTRUMENTS} Here '|' "
                "absorbs categories: to absorb this one, leave it out before the '|'."
            )
    declared = survey.columns_of_type("category")
    for node in _expressions(formula):
        if node.is_call("as.numeric") and _names(node.parts[0], declared):
            raise node.error(LIST_THE_LEVELS)
        if node.is_call("cut") and _names(read_cut(node).inner, survey.dates):
            raise node.error(
                'cut() does not take dates. Compare them, as in I(day >= "2021-04-01"), or cut '
                "their days since 1970: cut(as.numeric(day), 4)."
            )
        if _is_comparison(node) and not label_test(node):
            columns = {part.value for part in node.walk() if part.kind == "name"}
            if any(part.kind == "text" for part in node.parts) and not columns & survey.dates:
                raise node.error("This compares a date with a column that does not hold dates.")
    for node in used_variables(formula).values():
        if node.is_call("I") and _names(node.parts[0], declared):
            raise node.error(
                "This column is a category. Leave out I(), or for the numbers that its levels "
                "spell write as.numeric(as.character(x))."
            )


def refuse_uncentred_curves(design: Design) -> None:
    """In mgcv a curve has the mean 0. Here it gives up its constant only to another term."""
    curves = [smooth.node for smooth, _ in design.formula.smooths if not smooth.pooled]
    if curves and not (design.layout.has_constant or design.layout.indicators):
        raise curves[0].error(
            "s() needs an intercept or a category beside it. Without one it would carry the "
            "constant itself, where in mgcv its mean is 0. Leave out the '0 +' or '- 1'. For a "
            "curve that is 0 at the least x, write 0 + ns(x, df=4)."
        )


def _expressions(formula: Formula) -> Iterator[Node]:
    for variable in (formula.response, *used_variables(formula).values()):
        yield from variable.walk()


def _joins_columns(node: Node) -> bool:
    """Whether it would be several terms, or a random effect, outside a function."""
    if node.kind != "chain":
        return False
    if node.tags[0] == "|":
        return node.parts[-1].kind == "name" or _joins_columns(node.parts[-1])
    return not set(node.tags).isdisjoint("+-*/^") and len(columns_of(node)) > 1


def _is_comparison(node: Node) -> bool:
    return node.kind == "chain" and node.tags[0] in COMPARISONS


def _names(node: Node, columns: set[str]) -> bool:
    return node.kind == "name" and node.value in columns


def refuse_missing_codes(
    job: Job, formulas: Sequence[Formula], reading: Reading, survey: Survey
) -> None:
    """A code counts if it is repeated, and far from every other value of its column.

    Far is beyond the others' range by more than its width, or by half the code's size. A formula
    that spells the code is taken to deal with it, and a matrix has no `na` to list it in.
    """
    spelled = " ".join(formula.text for formula in formulas)
    for name, ends in survey.ranges.items():
        if MISSING_CODES.isdisjoint(ends) or name in survey.dates or reading.booleans_are_numbers:
            continue
        batches = np.array(job.reduce(reading.request, partial(_count_codes, reading, name), add))
        low, high = batches[:, 0].min(), batches[:, 1].max()
        for code, count in zip(_CODES, batches[:, 2:].sum(axis=0), strict=True):
            far = low <= high and max(low - code, code - high) > min(high - low, -code / 2)
            if far and count > 1 and f"{code:g}" not in spelled:
                raise RiskfitError(
                    f"Column {quoted(name)} holds {code:g} on {count:,.0f} rows, far from its "
                    f"other values ({low:g} to {high:g}). If that means a missing value, give "
                    f"--na={code:g} (in Python, na=[{code:g}]). If it is a measurement, shift "
                    "or rescale the column first."
                )


def _count_codes(reading: Reading, name: str, batch: Batch) -> list[list[float]]:
    """One row: the least and the greatest of the other values, and the count of each code."""
    values = Evaluator(batch, reading.request.na, [name]).numbers(name)
    others = values[~np.isin(values, _CODES) & ~np.isnan(values)]
    counts = [float(np.count_nonzero(values == code)) for code in _CODES]
    return [[others.min(initial=np.inf), others.max(initial=-np.inf), *counts]]
