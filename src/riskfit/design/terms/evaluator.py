"""Evaluate columns and expressions on the usable rows of a batch."""

from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import replace
from functools import reduce
from math import inf
from typing import Self

import numpy as np

from riskfit import _native
from riskfit.arrays import Array, Floats, Integers, Mask
from riskfit.design.formula.categories import (
    FACTORS,
    category_source,
    crossed_factors,
    has_fixed_levels,
    is_category,
    read_cut,
    read_factor,
)
from riskfit.design.formula.expressions import columns_of, date_constant, label_test
from riskfit.design.formula.functions import CALENDAR, FUNCTIONS, LEARNED, OPERATORS, PREFIXES
from riskfit.design.formula.syntax import Node, arguments, named_constant
from riskfit.design.terms import transforms
from riskfit.design.terms.levels import (
    GAP,
    UNSEEN,
    as_label,
    crossed,
    intervals,
    match,
    number_labels,
    spelled_date,
    with_gap_label,
)
from riskfit.errors import RiskfitError, printable, quoted
from riskfit.tables import date_days, missing_labels, read_numbers
from riskfit.tables.batch import Batch, Labels, Numbers
from riskfit.tables.values.numbers import local_days
from riskfit.time.clock import first_day

# The remedy for a column whose one word is in its first row.
UNITS_ROW = "If that row holds units, delete it. If the word means a missing value, list it in na."


class Evaluator:
    """The values of columns and expressions on a batch's rows, less those that `keep` leaves out.

    Columns in `numeric` must hold numbers. `learned` has each transform's state, by its key.
    A gap in a column of `fills` reads as that number or, as a label, as `GAP`.
    """

    def __init__(
        self,
        batch: Batch,
        na: tuple[str, ...] | None,
        numeric: Iterable[str] = (),
        learned: Mapping[str, transforms.State] | None = None,
        fills: Mapping[str, float] | None = None,
    ) -> None:
        self.batch, self.na, self.learned = batch, na, learned or {}
        self.columns, self.fills = dict(batch.columns), fills or {}
        self.index: Integers | None = None
        self.size = batch.size
        self._extremes: dict[str, tuple[float, float, bool]] = {}
        for name in numeric:
            if isinstance(column := self.columns[name], Labels):
                self.columns[name] = self._as_numbers(name, column)

    def _as_numbers(self, name: str, column: Labels) -> Numbers:
        values, is_word = read_numbers(column.labels, self.na)
        words = np.append(is_word, False)[column.codes]
        if words.any():
            days, is_other = read_numbers([*map(first_day, column.labels)], self.na)
            if np.isnan(values).all() and not np.append(is_other, False)[column.codes].any():
                return Numbers(np.append(days, np.nan)[column.codes], "date")
            row, count = int(words.argmax()), np.count_nonzero(words)
            remedy = "If that means a missing value, list it in na."
            if count > 1 and np.isnan(values).all():
                remedy = (
                    "For a yes-or-no response, use loss='logistic'. Otherwise, a comparison with "
                    "== turns text into 0 or 1."
                )
            elif count == 1 and row == 0 and words.size > 1:
                remedy = UNITS_ROW
            raise RiskfitError(
                f"Column {quoted(name)} is used as a number, but holds "
                f"{quoted(column.labels[column.codes[row]])} at {self.batch.origin.locate(row)}. "
                + remedy
            )
        return Numbers(np.append(values, np.nan)[column.codes])

    def gaps(self, name: str) -> Mask | None:
        """Which of the batch's rows lack a value, or None if none do."""
        column = self.columns[name]
        if isinstance(column, Numbers):
            gappy = column.values.dtype.kind == "f" and self._scanned(name)[2]
            gaps = np.isnan(column.values) if gappy else None
        elif (missing := missing_labels(self.na)).isdisjoint(column.labels):
            gaps = column.codes < 0
        else:
            gaps = np.array([label in missing for label in column.labels] + [True])[column.codes]
        return gaps if gaps is not None and gaps.any() else None

    def _scanned(self, name: str) -> tuple[float, float, bool]:
        """A numeric column's least and greatest value in the batch, and whether it has a gap."""
        if name not in self._extremes:
            self._extremes[name] = _native.extremes(_floats(self.unfilled(name)), None)
        return self._extremes[name]

    def range(self, name: str) -> tuple[float, float]:
        """The least and the greatest value on the rows kept; inf and -inf if there is none."""
        if self.index is None:
            return self._scanned(name)[:2]
        return _native.extremes(_floats(self.unfilled(name)), self.index)[:2]

    def lacking(self, node: Node) -> dict[str, Mask]:
        """The rows on which a variable is missing, by the column or call that is the cause.

        As in R, a gap in a column counts only if it reaches the result. A value that is undefined
        for any other reason is left to be refused.
        """
        if self.index is not None:
            return self._whole().lacking(node)
        with np.errstate(all="ignore"):
            values = self._evaluate(node)
            lost = np.isnan(values).any(axis=0) if values.ndim > 1 else np.isnan(values)
            causes = {name: self.gaps(name) for name in columns_of(node)}
            for call in filter(has_fixed_levels, node.walk()):
                if call.is_call("cut"):
                    given = ~np.isnan(self._evaluate(read_cut(call).inner))
                else:
                    given = self._labels(call.parts[0]).codes >= 0
                causes[call.label] = given & (self._labels(call).codes < 0)
        masks = {cause: lost & rows for cause, rows in causes.items() if rows is not None}
        return {cause: rows for cause, rows in masks.items() if rows.any()}

    def keep(self, dropped: Iterable[Mask | None]) -> None:
        """Leave out the batch's rows that any of the masks marks."""
        masks = [mask for mask in dropped if mask is not None]
        if masks:
            self.index = (~reduce(np.logical_or, masks)).nonzero()[0]
            self.size = len(self.index)

    def taking(self, rows: Integers) -> Self:
        """The same on these of its rows, which may repeat."""
        other = copy(self)
        other.index, other.size = rows if self.index is None else self.index[rows], len(rows)
        return other

    def kept(self, values: Array) -> Array:
        return values if self.index is None else values[self.index]

    def locate(self, row: int) -> str:
        return self.batch.origin.locate(row if self.index is None else int(self.index[row]))

    def raw(self, name: str) -> Array:
        """A numeric column for every row of the batch, in place unless it has gaps to fill."""
        values = self.unfilled(name)
        if name in self.fills and (gaps := self.gaps(name)) is not None:
            return np.where(gaps, np.float64(self.fills[name]), values)
        return values

    def unfilled(self, name: str) -> Array:
        column = self.columns[name]
        assert isinstance(column, Numbers)
        return column.values

    def numbers(self, name: str) -> Floats:
        return np.asarray(self.kept(self.raw(name)), dtype=np.float64)

    def refuse_infinity(self, name: str) -> None:
        if inf not in map(abs, self._scanned(name)[:2]):
            return
        infinite = np.isinf(self.kept(self.raw(name)))
        if infinite.any():
            where = self.locate(int(infinite.argmax()))
            raise RiskfitError(f"Column {quoted(name)} is infinite at {where}.")

    def require_kind(self, name: str, dates: bool, unit: str | None) -> None:
        """Refuse serial numbers for dates, and another clock or unit than that of the fit."""
        column, read = self.batch.columns[name], self.columns[name]
        column = read if isinstance(read, Numbers) and read.kind == "date" else column
        if not isinstance(column, Numbers) or column.kind == "empty":
            return
        remedy, units = "", (column.unit, unit)
        if (column.kind == "date") != dates:
            now, before = ("numbers", "dates") if dates else ("dates", "numbers")
        elif dates and unit not in (None, column.unit):
            now, before = (f"times with{'' if x else 'out'} a zone" for x in units)
            remedy = " Give both the same way: the zone cannot be guessed."
        elif not dates and column.unit not in ("", unit) and (unit or column.unit == "%"):
            now, before = (f"amounts in {quoted(x)}" if x else "bare numbers" for x in units)
            remedy = " Convert them, or leave out the mark if the unit is the same."
        else:
            return
        raise RiskfitError(
            f"Column {quoted(name)} holds {now} from {self.batch.origin.locate(0)} on, "
            f"but the model was fitted to {before}.{remedy}"
        )

    def labels(self, node: Node) -> Labels:
        """The labels of a column or category, or the distinct values of an expression."""
        with np.errstate(all="ignore"):
            labels = self._labels(node)
        if (source := category_source(node)).kind != "name" and labels.codes.min(initial=0) < 0:
            raise self.undefined(source, int(labels.codes.argmin()))
        return labels

    def all_labels(self, node: Node) -> Labels:
        """Like `labels`, on every row of the batch, and with the code -1 where there is none."""
        with np.errstate(all="ignore"):
            return self._whole()._labels(node)

    def _whole(self) -> "Evaluator":
        whole = copy(self)
        whole.index, whole.size = None, self.batch.size
        return whole

    def _labels(self, node: Node) -> Labels:
        if node.kind == "name":
            column = self._column_labels(node.value)
            return with_gap_label(column) if node.value in self.fills else column
        if node.is_call(*FACTORS):
            factor = read_factor(node)
            inner = self._labels(factor.inner)
            if factor.levels is None:
                return inner
            allowed = [*map(as_label, factor.levels), *[GAP] * bool(self.fills)]
            return _restricted(inner, match(inner.labels, allowed)[:-1] >= 0)
        if node.is_call("interaction"):
            return crossed([self._labels(factor) for factor in crossed_factors(node)])
        if node.is_call("cut"):
            cut = read_cut(node)
            values = np.broadcast_to(self._evaluate(cut.inner), self.size)
            return intervals(cut, cut.breaks or self.learned[node.key], values)
        values = np.broadcast_to(self._evaluate(node), self.size)
        return number_labels(values, "date" if node.is_call("as.Date") else "number")

    def _column_labels(self, name: str) -> Labels:
        column = self.batch.columns[name]
        if isinstance(column, Numbers):
            return number_labels(self.kept(column.values).astype(np.float64), column.kind)
        column = replace(column, codes=self.kept(column.codes))
        if (missing := missing_labels(self.na)).isdisjoint(column.labels):
            return column
        return _restricted(column, np.array([label not in missing for label in column.labels]))

    def variable(self, node: Node, inner: bool = False) -> Floats:
        """The expression's finite values, with the rows on the last axis."""
        with np.errstate(all="ignore"):
            values = self._evaluate(node, inner)
        if values.ndim == 0:
            values = np.full(self.size, values)
        low, high, gaps = _native.extremes(_floats(values), None)
        if gaps or low == -np.inf or high == np.inf:
            finite = np.isfinite(values).reshape(-1, self.size)
            raise self.undefined(node, int(finite.all(axis=0).argmin()))
        return values

    def undefined(self, node: Node, row: int) -> RiskfitError:
        inputs = ", ".join(
            f"{quoted(name)} is {self.numbers(name)[row]:g}"
            for name in dict.fromkeys(part.value for part in node.walk() if part.kind == "name")
            if isinstance(self.columns.get(name), Numbers)
        )
        where = f", where {inputs}" if inputs else ""
        return RiskfitError(
            f"{printable(node.label[:200])} is undefined or infinite at {self.locate(row)}{where}."
        )

    def _evaluate(self, node: Node, inner: bool = True) -> Floats:
        if node.kind == "number":
            return np.asarray(float(node.value))
        if node.kind == "name":
            value = named_constant(node) if inner else None
            return self.numbers(node.value) if value is None else np.asarray(value)
        if node.kind == "text":
            return np.asarray(date_constant(node))
        if node.kind == "prefix":
            return np.asarray(PREFIXES[node.value](self._evaluate(node.parts[0])))
        if test := label_test(node):
            return self._test_labels(*test, node.tags[0])
        if node.kind == "chain":
            result = self._evaluate(node.parts[0])
            for operator, part in zip(node.tags, node.parts[1:], strict=True):
                result = np.asarray(OPERATORS[operator](result, self._evaluate(part)))
            return result
        if is_category(node):
            return self._positions(node)
        given = arguments(node)
        if node.value == "is.na" and given["x"].kind == "name":
            gaps = self.gaps(given["x"].value)
            return np.zeros(self.size) if gaps is None else self.kept(gaps).astype(np.float64)
        if node.value in LEARNED:
            values = np.broadcast_to(self._evaluate(given["x"]), self.size)
            return transforms.apply(node, self.learned[node.key], values)
        own = self._on_own_clock(node) if node.value in CALENDAR else self
        return np.asarray(FUNCTIONS[node.value].compute(*map(own._evaluate, given.values())))

    def _on_own_clock(self, call: Node) -> "Evaluator":
        """For a calendar function's argument: the same rows, with zoned times in local time."""
        local, names = copy(self), [part.value for part in call.walk() if part.kind == "name"]
        read = {x: c for x in names if isinstance(c := self.batch.columns.get(x), Numbers)}
        local.columns = self.columns | {x: Numbers(local_days(c)) for x, c in read.items()}
        for name, column in read.items() if call.parts[0].kind == "name" else ():
            # A time of day is read as a fraction of a day.
            clock = call.value == "hour" and not (np.abs(column.values - 0.5) > 0.5).any()
            if column.kind not in ("date", "empty") and not clock:
                raise call.error(
                    f"Column {quoted(name)} holds numbers, not dates. If they count days since "
                    f"1970, write {call.value}(I(...))."
                )
        return local

    def _positions(self, category: Node) -> Floats:
        """Each row's level as a number from 1, in the order listed if there is one, or NaN."""
        labels = self._labels(category)
        positions = labels.codes
        if category.is_call(*FACTORS) and (listed := read_factor(category).levels):
            positions = match(labels.labels, [*map(as_label, listed)])[positions]
            # Only a filled gap has a label that is not listed. It goes in the middle.
            positions = np.where(positions == UNSEEN, (len(listed) - 1) / 2, positions)
        return np.where(positions < 0, np.nan, positions + 1.0)

    def _test_labels(self, subject: Node, values: list[str | float], operator: str) -> Floats:
        wanted = [*map(as_label, values)]
        wanted += [spelled_date(days) for days in map(date_days, wanted) if days is not None]
        labels = self._labels(subject)
        found = match(labels.labels, list(dict.fromkeys(wanted))) >= 0
        results = (found != (operator == "!=")).astype(np.float64)
        # The last entry is for rows with no label. In R a missing value is in no list.
        results[-1] = 0.0 if operator == "%in%" else np.nan
        return np.asarray(results[labels.codes])


def _floats(values: Array) -> Floats:
    return np.ascontiguousarray(values, dtype=np.float64)


def _restricted(column: Labels, allowed: Mask) -> Labels:
    """The column, with no label on the rows whose label is not `allowed`."""
    lookup = np.append(np.where(allowed, np.arange(len(allowed)), -1), -1).astype(np.int32)
    return replace(column, codes=lookup[column.codes])
