"""The problems that no solver takes on."""

from functools import partial

import numpy as np

from riskfit.errors import RiskfitError, counted
from riskfit.linalg.algebra import inverse_root, times
from riskfit.linalg.scaling import Scaling, sampled_scaling
from riskfit.losses import Loss
from riskfit.passes.budget import affordable
from riskfit.passes.rows import Rows


def require_spare_rows(count: int, rank: int) -> None:
    if not rank:
        raise RiskfitError("Every column of the design is zero, so there is nothing to fit.")
    if count <= rank:
        raise RiskfitError(
            f"With {counted(count, 'usable row')} and at least as many coefficients, the fit would "
            "be exact whatever the truth. Use fewer terms, more rows, or a penalty such as 'ridge'."
        )


def refuse_exact_fit(rows: Rows) -> None:
    """With far more columns than rows, the rows' own cross-products give the rank much sooner."""
    count, layout = rows.known_count, rows.layout
    if (
        not count
        or 2 * count > layout.width
        or not affordable(rows.runner, 8 * count * layout.width)
    ):
        return
    scaling = rows.first(partial(sampled_scaling, layout))
    with np.errstate(all="ignore"):
        matrix = np.concatenate(rows.collect(scaling.written))[:, layout.places]
        matrix /= np.abs(matrix).max(axis=0).clip(1e-300)
    if np.isfinite(matrix).all():
        gram = times(matrix, matrix)
        root = inverse_root(gram, 1e-6 * np.sqrt(gram.diagonal()))
        require_spare_rows(count, int(np.count_nonzero(root.diagonal())) or 1)


def require_moderate(scaling: Scaling, loss: Loss) -> None:
    """The response's spread must survive being squared, and so must the loss's slope."""
    power = max(2 * (loss.power or 1) - 2, 2)
    limit = 10 ** (280 / power)
    if not 1 / limit < scaling.response_unit < limit:
        size = "large" if scaling.response_unit > 1 else "small"
        purpose = "to square" if power == 2 else "for this loss"
        raise RiskfitError(f"The response is too {size} {purpose} in float64. Change its units.")
