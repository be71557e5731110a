"""Evaluate columns and expressions on the usable rows of a batch."""

from collections.abc import Iterable, Mapping

import numpy as np

from riskfit.arrays import Array, Floats, Integers, Mask
from riskfit.design.formula.expressions import (
    LEARNED,
    Uses,
    arguments,
    constant,
    named_constant,
    note_variable,
    text_test,
)
from riskfit.design.formula.functions import FUNCTIONS, OPERATORS, PREFIXES
from riskfit.design.formula.syntax import Node
from riskfit.design.terms import transforms
from riskfit.design.terms.levels import MISSING, match, spelled
from riskfit.errors import RiskfitError, printable, quoted
from riskfit.tables import missing_labels, read_numbers
from riskfit.tables.batch import Batch, Labels, Numbers


class Evaluator:
    """Columns in `numeric` must hold numbers. After `keep`, only some rows are in view."""

    def __init__(
        self,
        batch: Batch,
        na: tuple[str, ...] | None,
        numeric: Iterable[str] = (),
        learned: Mapping[str, transforms.State] | None = None,
    ) -> None:
        self.batch, self.na, self.learned = batch, na, learned or {}
        self.columns = dict(batch.columns)
        self.index: Integers | None = None
        self.size = batch.size
        for name in numeric:
            if isinstance(column := self.columns[name], Labels):
                self.columns[name] = self._as_numbers(name, column)

    def _as_numbers(self, name: str, column: Labels) -> Numbers:
        values, is_word = read_numbers(column.labels, self.na)
        words = np.append(is_word, False)[column.codes]
        if words.any():
            row = int(words.argmax())
            raise RiskfitError(
                f"Column {quoted(name)} is used as a number, but holds "
                f"{quoted(column.labels[column.codes[row]])} at {self.batch.origin.locate(row)}. "
                "If that means a missing value, list it in na."
            )
        return Numbers(np.append(values, np.nan)[column.codes])

    def gaps(self, name: str) -> Mask | None:
        """Which of the batch's rows lack a value, or None if none do."""
        column = self.columns[name]
        if isinstance(column, Numbers):
            gaps = np.isnan(column.values) if column.values.dtype.kind == "f" else None
        elif (missing := missing_labels(self.na)).isdisjoint(column.labels):
            gaps = column.codes < 0
        else:
            gaps = np.array([label in missing for label in column.labels] + [True])[column.codes]
        return gaps if gaps is not None and gaps.any() else None

    def keep(self, dropped: Iterable[Mask | None]) -> None:
        """Leave out the batch's rows that any of the masks marks."""
        masks = [mask for mask in dropped if mask is not None]
        if masks:
            self.index = (~np.logical_or.reduce(masks)).nonzero()[0]
            self.size = len(self.index)

    def kept(self, values: Array) -> Array:
        return values if self.index is None else values[self.index]

    def locate(self, row: int) -> str:
        return self.batch.origin.locate(row if self.index is None else int(self.index[row]))

    def raw(self, name: str) -> Array:
        """A numeric column for every row of the batch, in place."""
        column = self.columns[name]
        assert isinstance(column, Numbers)
        return column.values

    def numbers(self, name: str) -> Floats:
        return np.asarray(self.kept(self.raw(name)), dtype=np.float64)

    def refuse_infinity(self, name: str) -> None:
        infinite = np.isinf(self.kept(self.raw(name)))
        if infinite.any():
            where = self.locate(int(infinite.argmax()))
            raise RiskfitError(f"Column {quoted(name)} is infinite at {where}.")

    def require_kind(self, name: str, dates: bool) -> None:
        """A spreadsheet's serial numbers would otherwise pass for days since 1970."""
        column = self.batch.columns[name]
        if (
            isinstance(column, Numbers)
            and column.kind != "empty"
            and (column.kind == "date") != dates
        ):
            now, before = ("numbers", "dates") if dates else ("dates", "numbers")
            raise RiskfitError(
                f"Column {quoted(name)} holds {now} from {self.batch.origin.locate(0)} on, "
                f"but the model was fitted to {before}."
            )

    def labels(self, node: Node) -> Labels:
        """A column's labels, or the distinct values of an expression."""
        column = self.batch.columns[node.value] if node.kind == "name" else None
        if isinstance(column, Labels):
            return Labels(self.kept(column.codes), column.labels, column.declared, column.ordered)
        values = self.numbers(node.value) if column else self.variable(node)
        distinct, codes = np.unique(values, return_inverse=True)
        return Labels(codes.astype(np.int32), [spelled(value) for value in distinct])

    def variable(self, node: Node, inner: bool = False) -> Floats:
        """The expression's finite values, with the rows on the last axis."""
        with np.errstate(all="ignore"):
            values = self._evaluate(node, inner)
        if values.ndim == 0:
            values = np.full(self.size, values)
        finite = np.isfinite(values)
        if not finite.all():
            raise self.undefined(node, int(finite.reshape(-1, self.size).all(axis=0).argmin()))
        return values

    def undefined(self, node: Node, row: int) -> RiskfitError:
        uses = Uses()
        note_variable(node, uses)
        inputs = ", ".join(
            f"{quoted(name)} is {self.numbers(name)[row]:g}"
            for name in uses.columns
            if isinstance(self.columns[name], Numbers)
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
        if node.kind == "prefix":
            return np.asarray(PREFIXES[node.value](self._evaluate(node.parts[0])))
        if test := text_test(node):
            return self._test_labels(*test, negated=node.tags == ("!=",))
        if node.kind == "chain":
            result = self._evaluate(node.parts[0])
            for operator, part in zip(node.tags, node.parts[1:], strict=True):
                result = np.asarray(OPERATORS[operator](result, self._evaluate(part)))
            return result
        given = arguments(node)
        if node.value in LEARNED:
            values = np.broadcast_to(self._evaluate(given["x"]), self.size)
            return transforms.apply(node, self.learned[node.key], values)
        return np.asarray(FUNCTIONS[node.value][0](*map(self._evaluate, given.values())))

    def _test_labels(self, column: Node, values: tuple[Node, ...], negated: bool) -> Floats:
        wanted = [node.value if node.kind == "text" else spelled(constant(node)) for node in values]
        labels = self.labels(column)
        found = match(labels.labels, list(dict.fromkeys(wanted)), frozenset()) > MISSING
        return np.asarray((found != negated)[labels.codes], dtype=np.float64)
