"""The mean effect that an unseen level gets, and how far its own may lie from that."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from riskfit.arrays import Array, Floats, Mask
from riskfit.design.terms.bases import LevelMargin
from riskfit.design.terms.blocks import Encoded
from riskfit.design.terms.design import Term
from riskfit.model.coding import coded_entries, coefficients_by_code
from riskfit.model.record import FitRecord
from riskfit.risk.statistics import critical


class _Table(NamedTuple):
    """The coefficients of an ordinary term in which some rows have an unseen level.

    Attributes:
        coefficients: An axis for each category, and a last one for the term's numeric columns. A
            category's axis ends with the mean of its levels, weighted by their training rows.
        held: Each category's level in the block, which has the commonest for an unseen one.
        wanted: The same, with -1 for an unseen level.
        numbers: The values of each numeric column, or a single 1 if there is none.
    """

    coefficients: Floats
    held: list[Array]
    wanted: list[Array]
    numbers: list[Floats | float]


class _Deviations(NamedTuple):
    """What each known level would add to a row's prediction, in place of an unseen one.

    Level k adds Σ value·matrix[k, column], over the row's `entries` of a column and a value.
    """

    matrix: Floats
    entries: Sequence[tuple[Array | int, Floats | float | None]]


def average_shift(model: FitRecord, encoded: Encoded) -> Floats | float:
    """What to add to the block's predictions.

    The shift replaces the commonest level's coefficient by the mean one. In an interaction the
    row's other categories and numbers keep their values.
    """
    shift: Floats | float = 0.0
    for table in filter(None, _tables(model, encoded) if encoded.averaged else ()):
        changes = table.coefficients[*table.wanted] - table.coefficients[*table.held]
        shift += sum(change * x for change, x in zip(changes.T, table.numbers, strict=True))
    return shift


def unseen_margins(model: FitRecord, encoded: Encoded, level: float) -> Floats:
    """How far the effects of each row's unseen levels may lie from those that they were given.

    A new level is taken to be one more like the G known ones. If those would change the row's
    prediction by d, its margin is t·sqrt((1 + 1/G)·Σd²/(G - 1)), with t on G - 1 degrees of
    freedom. Several categories' margins add in squares.
    """
    block, squares = encoded.block, np.zeros(encoded.block.size)

    def factor(count: int) -> float:
        return critical(level, count - 1) ** 2 * (1 + 1 / count) / (count - 1) if count > 1 else 0

    for codes, effects in zip(block.absorbed, model.estimate.predictor.effects, strict=False):
        if (codes < 0).any():
            total = np.square(effects[:-1] - effects[-1]).sum()
            squares[codes < 0] += factor(len(effects) - 1) * total
    # One column may be several variables, as in pool(g) + s(x, g), whose levels change together.
    by_source: dict[object, tuple[Mask, list[_Deviations]]] = {}
    for position, rows in encoded.averaged.items():
        variable = model.design.variables[position]
        assert variable.levels
        order, source = np.argsort(variable.levels.labels), variable.source.key
        parts = by_source.setdefault((source, frozenset(variable.levels.labels)), (rows, []))[1]
        parts += [x._replace(matrix=x.matrix[order]) for x in _deviations(model, encoded, position)]
    for rows, parts in by_source.values():
        if parts:
            squares += rows * factor(len(parts[0].matrix)) * _sum_of_squares(parts)
    return np.sqrt(squares)


def _tables(model: FitRecord, encoded: Encoded) -> Iterator[_Table | None]:
    """For each term, its table or else None."""
    design, by_code = model.design, coefficients_by_code(model)
    for term, entries in zip(design.terms, coded_entries(design, encoded.block), strict=True):
        sizes = [design.variables[i].columns(skip) for i, skip in term.categories]
        width = term.stop - term.start
        numbers = [1.0 if x is None else x for _, x in entries]
        # A penalised term has no column for an unseen level.
        if term.basis or not numbers or encoded.averaged.keys().isdisjoint(dict(term.categories)):
            yield None
            continue
        table = by_code[term.first_code :][:width].reshape([*sizes, len(numbers)], order="F")
        table = np.pad(table, [*((skip, 0) for _, skip in term.categories), (0, 0)])
        held, wanted = [], []
        for axis, (position, _) in enumerate(term.categories):
            levels = design.variables[position].levels
            assert levels
            mean = np.average(table, axis, np.array(levels.counts, float), keepdims=True)
            table = np.concatenate([table, mean], axis)
            held.append(encoded.levels[position])
            wanted.append(np.where(encoded.averaged.get(position, False), -1, held[-1]))
        yield _Table(table, held, wanted, numbers)


def _deviations(model: FitRecord, encoded: Encoded, position: int) -> Iterator[_Deviations]:
    """Those of each term that has this category."""
    for term, table in zip(model.design.terms, _tables(model, encoded), strict=True):
        categories = [i for i, _ in term.categories]
        if position in categories and term.basis:
            yield _penalised_deviations(model, encoded, term, position)
        elif position in categories and table:
            axis = categories.index(position)
            own = np.moveaxis(table.coefficients, axis, 0)
            others = table.wanted[:axis] + table.wanted[axis + 1 :]
            entries = [
                (np.ravel_multi_index((*others, j), own.shape[1:], mode="wrap"), x)
                for j, x in enumerate(table.numbers)
            ]
            yield _Deviations((own[:-1] - own[-1]).reshape(len(own) - 1, -1), entries)


def _penalised_deviations(
    model: FitRecord, encoded: Encoded, term: Term, position: int
) -> _Deviations:
    """In an `s` or `pool` term an unseen level has no column, so a level adds all of its own."""
    assert term.basis
    axis, margins = term.basis.variables.index(position), term.basis.margins
    margin = margins[axis]
    assert isinstance(margin, LevelMargin)
    own = np.nan_to_num(model.coef[term.start : term.stop]).reshape([x.size for x in margins])
    # The added row and column are for the levels that have no column.
    own = np.pad(np.moveaxis(own, axis, 0).reshape(margin.size, -1), (0, 1))
    matrix = own[margin.columns[:-1].clip(-1)]
    if len(margins) == 1:
        return _Deviations(matrix, [(0, None)])
    other = term.basis.variables[1 - axis]
    if other in encoded.levels:
        inputs = np.where(encoded.averaged.get(other, False), -1, encoded.levels[other])
    else:
        inputs = encoded.evaluator.variable(model.design.variables[other].node)
    entries = margins[1 - axis].entries(inputs, 0)
    return _Deviations(matrix, [(columns.clip(-1), x) for columns, x in entries])


def _sum_of_squares(parts: Sequence[_Deviations]) -> Floats | float:
    """Each row's Σd² over the levels. A QR factor has the same sum, in far fewer rows."""
    ends = np.cumsum([part.matrix.shape[1] for part in parts])
    total: Floats | float = 0.0
    for line in np.linalg.qr(np.hstack([part.matrix for part in parts]), mode="r"):
        change = sum(
            own[columns] * (1.0 if x is None else x)
            for own, part in zip(np.split(line, ends[:-1]), parts, strict=True)
            for columns, x in part.entries
        )
        total = total + change**2
    return total
