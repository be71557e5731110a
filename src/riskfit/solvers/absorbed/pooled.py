"""A fit with an eliminated pooled category, in the form in which absorbed ones are measured."""

from dataclasses import replace
from functools import partial

import numpy as np

from riskfit.solvers.absorbed.projection import Effects, Projection
from riskfit.solvers.absorbed.within import Within, make_within, written_columns
from riskfit.solvers.additive.pooled import PooledSystem
from riskfit.solvers.additive.system import Factor
from riskfit.solvers.curvature import Curvature


def eliminate_pooled(
    system: PooledSystem, factor: Factor, curvature: Curvature, nested: bool
) -> tuple[Curvature, Within]:
    """Each column loses its level's shrunk mean m/(W + λ), and a row's leverage gains w/(W + λ).

    The `curvature` is the fit's, with the factor's map as its whitening. If the category is
    `nested` in the clusters, their scores hold its variance, and the prior does not.
    """
    scaling, layout = curvature.whitening.scaling, curvature.rows.layout
    strength, ones = factor.strengths[-1], [] if layout.intercept else [layout.coded]
    totals = system.totals + strength
    means = system.levels / totals[:, None]
    means[:, layout.coded + 1 :] /= scaling.scale
    effects = Effects(
        partial(written_columns, layout.coded, layout.intercept),
        np.append(np.zeros(layout.coded + layout.intercept), scaling.shift),
        (0,),
        [np.ascontiguousarray(np.delete(means, ones, axis=1)) if ones else means],
    )
    if curvature.prior is not None and not nested:
        bias = system.shrunk_products(strength) * (strength * (curvature.dispersion or 0))
        curvature = replace(curvature, prior=curvature.prior + bias)
    projection = Projection((0,), scaling.weight_scale, totals, np.zeros(1, np.int64))
    return make_within(curvature, projection, effects, projection.distances)
