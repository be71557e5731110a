"""Treat the parts of a date as columns of their own, so that each has its own effect plot.

On one axis of dates, a trend, a season and a weekday's effect would hide one another.
"""

from dataclasses import replace

from riskfit.design.formula.calendar import CALENDAR
from riskfit.design.formula.categories import category_source
from riskfit.design.formula.expressions import Uses, note_variable
from riskfit.design.formula.syntax import Node
from riskfit.design.terms.design import Design
from riskfit.model.record import FitRecord


def calendar_calls(design: Design) -> dict[str, Node]:
    """The terms' calls such as `weekday(day)`, by label."""
    nodes = (part for variable in design.variables.values() for part in variable.node.walk())
    return {node.label: node for node in nodes if node.is_call(*CALENDAR)}


def with_calendar_columns(model: FitRecord) -> FitRecord:
    """The same model, but one that reads `weekday(day)` from a column of that name."""
    design, old = model.design, model.design.formula.uses
    if not calendar_calls(design):
        return model
    variables, uses = {}, Uses(keys=old.keys, filled_keys=old.filled_keys)
    for position, variable in design.variables.items():
        node = _as_columns(variable.node)
        variables[position] = replace(variable, node=node, source=category_source(node))
    for node in (*design.formula.offsets, *(variable.node for variable in variables.values())):
        note_variable(node, uses)
    formula = replace(design.formula, uses=uses)
    return replace(model, design=replace(design, formula=formula, variables=variables))


def _as_columns(node: Node) -> Node:
    """Keys stay as they were, since levels and transforms are found by them."""
    if node.is_call(*CALENDAR):
        return replace(node, kind="name", value=node.label, parts=(), tags=())
    return replace(node, parts=tuple(map(_as_columns, node.parts)))
