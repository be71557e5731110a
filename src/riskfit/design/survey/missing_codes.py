"""Refuse numbers such as -999 that stand for a gap, and would be fitted as measurements."""

from collections.abc import Sequence
from functools import partial
from operator import add

import numpy as np

from riskfit.design.feed import Job
from riskfit.design.formula.expansion import Formula
from riskfit.design.survey.survey import Survey
from riskfit.design.terms.evaluator import Evaluator
from riskfit.design.terms.reading import Reading
from riskfit.errors import RiskfitError, quoted
from riskfit.passes.runner import anywhere
from riskfit.tables.batch import Batch
from riskfit.tables.values.spellings import MISSING_CODES

_CODES = sorted(MISSING_CODES)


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
        task = partial(anywhere, partial(_count_codes, reading, name))
        batches = np.array(job.runner.reduce(job.feed(reading.request), task, add, "Reading"))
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
