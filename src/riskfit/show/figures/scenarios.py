"""Predictions for made-up rows, in which some predictors vary and the rest stay typical."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from riskfit.arrays import Array, Floats
from riskfit.design.formula.expressions import Uses, note_variable
from riskfit.design.terms.blocks import design_reading, encode
from riskfit.design.terms.design import Design
from riskfit.design.terms.levels import GAP
from riskfit.errors import RiskfitError
from riskfit.model.record import FitRecord
from riskfit.show.figures.scan import Scan
from riskfit.tables.batch import Batch, Column, Labels, Numbers, Origin


@dataclass(frozen=True, slots=True, eq=False)
class Scenario:
    """A model with a typical value for each predictor: a number, or text in an object array."""

    model: FitRecord
    typical: Mapping[str, Array]

    def predict(self, changes: Mapping[str, Array]) -> Floats:
        """Rows of predictions and the ends of their 95% intervals, with NaN for what is unknown.

        A made-up row may be outside a function's domain, or one that the data does not determine.
        """
        size = max(map(len, changes.values()), default=1)
        try:
            return self._predict({**self.typical, **changes}, size)
        except RiskfitError:
            if size == 1:
                return np.full((3, 1), np.nan)
        halves = (slice(size // 2), slice(size // 2, None))
        return np.hstack(
            [
                self.predict({name: v[half] if len(v) > 1 else v for name, v in changes.items()})
                for half in halves
            ]
        )

    def _predict(self, values: Mapping[str, Array], size: int) -> Floats:
        design, estimate = self.model.design, self.model.estimate
        columns = {name: _column(v, size, name in design.dates) for name, v in values.items()}
        batch = Batch(size, columns, Origin())
        encoded = encode(design, design_reading(design, self.model.inputs.na, False), False, batch)
        block, out = encoded.block, np.full((3, size), np.nan)
        if not block.size:
            return out
        fitted, reach = estimate.predictor.predict(block), np.full(block.size, np.nan)
        fitted[estimate.checksum.undetermined(estimate.predictor.scaling, block)] = np.nan
        if estimate.covariance and estimate.whitening:
            reach = estimate.covariance.of_predictions(estimate.whitening, block)
            reach *= special.stdtrit(estimate.covariance.degrees_of_freedom, 0.975)
        out[:, encoded.evaluator.kept(np.arange(size))] = fitted, fitted - reach, fitted + reach
        return design.formula.family.mean(out) if design.formula.family else out


def _column(values: Array, size: int, dated: bool) -> Column:
    if values.dtype == object:
        codes = np.where(values == GAP, -1, np.arange(len(values))).astype(np.int32)
        return Labels(np.resize(codes, size), values.tolist())
    return Numbers(np.broadcast_to(values, size), "date" if dated else "number")


def levels_of(design: Design, scan: Scan, name: str) -> tuple[Array, Floats]:
    """A column's labels, in the model's order, and how many rows have each."""
    for variable in design.variables.values():
        if variable.levels and variable.source.kind == "name" and variable.source.value == name:
            return np.array(variable.levels.labels, object), np.array(variable.levels.counts, float)
    labels, counts = np.unique(scan.columns[name], return_counts=True)
    return labels, counts.astype(float)


def number_grid(model: FitRecord, scan: Scan, name: str) -> Floats:
    """Values across a column's training range. One with just two, such as 0 and 1, has those."""
    values = np.unique(np.append(scan.columns[name], model.ranges.get(name, ())))
    values = np.asarray(values[~np.isnan(values)])
    if len(values) <= 2:
        return values
    # Quantiles follow a curve where the rows are crowded, as near zero under a logarithm.
    crowded = np.quantile(values, np.linspace(0, 1, 30), method="nearest")
    return np.union1d(np.linspace(values[0], values[-1], 100), crowded)


def make_scenario(model: FitRecord, scan: Scan) -> Scenario:
    """Medians and commonest levels or, if no row could have them all, the real row nearest them."""
    typical, distance = {}, np.zeros(len(scan.sample))
    for name, values in scan.columns.items():
        if values.dtype == object:
            labels, counts = levels_of(model.design, scan, name)
            typical[name] = labels[[counts.argmax()]]
            distance += values != typical[name]
        else:
            known = values[~np.isnan(values)] if not np.isnan(values).all() else values
            typical[name] = np.quantile(known, [0.5], method="lower")
            distance += np.nan_to_num(np.abs(values - typical[name]) / (np.ptp(known) or 1), nan=1)
    scenario = Scenario(model, typical)
    if np.isnan(scenario.predict({})[0, 0]):
        row = [distance.argmin()]
        return replace(scenario, typical={name: v[row] for name, v in scan.columns.items()})
    return scenario


def ranked_predictors(model: FitRecord, scan: Scan) -> dict[str, str | None]:
    """The predictors, in the order of their most important terms.

    Each has the other column of its most important interaction, if it has one.
    """
    design = model.design
    partners: dict[str, str | None] = {}
    pairs = zip(design.terms, scan.contributions, strict=True)
    for term, _ in sorted(pairs, key=lambda pair: -pair[1].sd):
        uses = Uses()
        for position in (*term.numbers, *dict(term.categories)):
            note_variable(design.variables[position].node, uses)
        for name in uses.columns:
            other = next((other for other in uses.columns if other != name), None)
            partners[name] = partners.get(name) or other
    return partners
