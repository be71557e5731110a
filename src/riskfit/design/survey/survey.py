"""Summarise the rows before a fit: their gaps, types, levels and ranges. Summaries merge."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from riskfit.design.formula.categories import FACTORS, category_source, read_factor
from riskfit.design.formula.expansion import MOST_COLUMNS
from riskfit.design.formula.syntax import Node
from riskfit.design.survey.kinds import HANDFUL, stray_error, stray_words
from riskfit.design.terms.evaluator import Evaluator
from riskfit.design.terms.levels import GAP, canonical
from riskfit.design.terms.reading import Reading
from riskfit.design.terms.transforms import State
from riskfit.errors import RiskfitError, counted, listed, printable, quoted
from riskfit.tables import missing_labels
from riskfit.tables.batch import Batch, Labels, Numbers
from riskfit.tables.values.numbers import zones_of


@dataclass(slots=True)
class LabelCounts:
    """One variable's labels, on the rows used and, where its type is in doubt, on `every` row.

    `order` is the column's own order of levels, if it has one. `unused` has the labels of the
    dropped rows too, where a baseline is chosen by its position.
    """

    node: Node
    used: Counter[str]
    every: Counter[str]
    order: list[str] | None
    unused: set[str]

    def merge(self, other: "LabelCounts") -> None:
        if self.order is not None and other.order is not None:
            self.order = list(dict.fromkeys(self.order + other.order))
        elif other.used:
            # A batch with no values has no type, and so no say in the order.
            self.order = None if self.used else other.order
        self.used.update(other.used)
        self.every.update(other.every)
        self.unused |= other.unused
        self.check()

    def check(self) -> None:
        if len(self.used) > MOST_COLUMNS or len(self.every) > 100 * MOST_COLUMNS:
            name = printable(category_source(self.node).label)
            raise RiskfitError(
                f"{quoted(self.node.label)} has more than {MOST_COLUMNS:,} levels, the limit for "
                "a design's columns. If it is an ID, leave it out. To give each level an effect, "
                f"absorb it, as in y ~ x | {name}, or shrink the effects with pool({name})."
            )


@dataclass(slots=True)
class Survey:
    """What one pass found in some rows, of which `used` can be fitted.

    `gaps` counts missing values by column, and zero weights under "".
    `spellings` are the missing labels met in each text column. `ranges` covers the rows used, of
    the columns that came as numbers. `labels` is by the variable's key. `numerals` has a few
    distinct values of each column that is stored as text but spells whole numbers, or else None.
    `types` has the kinds that each column came as; a categorical type counts as "category".
    `units` has the units that each column of numbers came in, and `notes` what readers skipped.
    """

    rows: int
    used: int
    gaps: Counter[str]
    spellings: dict[str, set[str]] = field(default_factory=dict)
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    labels: dict[str, LabelCounts] = field(default_factory=dict)
    dates: set[str] = field(default_factory=set)
    numerals: dict[str, set[float] | None] = field(default_factory=dict)
    types: dict[str, set[str]] = field(default_factory=dict)
    units: dict[str, set[str]] = field(default_factory=dict)
    zones: dict[str, set[str | int]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # Columns with a fraction or a negative number, which codes do not have.
    measures: set[str] = field(default_factory=set)
    # The gaps on the rows used, by column, where they are filled.
    filled: Counter[str] = field(default_factory=Counter)

    def merge(self, other: "Survey") -> "Survey":
        self.rows += other.rows
        self.used += other.used
        self.gaps.update(other.gaps)
        self.filled.update(other.filled)
        self.dates |= other.dates
        self.notes += other.notes
        self.measures |= other.measures
        for name, units in other.units.items():
            self.units.setdefault(name, set()).update(units)
        for name, zones in other.zones.items():
            self.zones.setdefault(name, set()).update(zones)
        for name, types in other.types.items():
            self.types.setdefault(name, set()).update(types)
        for name, spellings in other.spellings.items():
            self.spellings.setdefault(name, set()).update(spellings)
        for name, (low, high) in other.ranges.items():
            known = self.ranges.get(name, (low, high))
            self.ranges[name] = min(low, known[0]), max(high, known[1])
        for key, counts in other.labels.items():
            if self.labels.setdefault(key, counts) is not counts:
                self.labels[key].merge(counts)
        for name, values in other.numerals.items():
            met = self.numerals.get(name, values)
            self.numerals[name] = met and values and set(sorted(met | values)[: HANDFUL + 1])
        return self

    def columns_of_type(self, kind: str) -> set[str]:
        """The columns that had this type wherever they had values."""
        return {name for name, types in self.types.items() if types - {"empty"} == {kind}}

    def to_reread(self) -> set[str]:
        """Columns that came as numbers but are text in another batch, codes, or in two units."""
        bare = (counts.node for counts in self.labels.values() if counts.node.kind == "name")
        most = min(HANDFUL, self.rows / 3)
        codes = {name for name, values in self.numerals.items() if values and len(values) <= most}
        codes |= {name for name in self.numerals if "padded" in self.types[name]} - self.measures
        codes |= {x for x in self.numerals.keys() - self.dates if len(self.units.get(x, ())) > 1}
        # A batch with no values comes as numbers, and its gaps must count as a level too.
        blank = {name for name in self.filled if "empty" in self.types[name]}
        return {node.value for node in bare} & (self.numerals.keys() | blank) | codes

    def reading_notes(self) -> list[str]:
        """What the readers skipped, and which columns were written as amounts."""
        marks = {name: min(units) for name, units in self.units.items() if name not in self.dates}
        more = len(self.notes) - 3
        return [
            *self.notes[:3],
            *[f"Rows or row names were skipped in {counted(more, 'more place')}."] * (more > 0),
            *(
                f"{quoted(name)} holds amounts in {quoted(mark)}, which are read as written."
                for name, mark in marks.items()
                if mark
            ),
        ]

    def causes(self, gaps: Counter[str] | None = None) -> str:
        """Why rows were dropped, or where other `gaps` are, column by column."""
        parts, gaps = [], gaps or self.gaps
        for name, count in gaps.most_common(6):
            spelt = sorted(filter(None, self.spellings.get(name, ())))
            how = f" (counting {listed(spelt)} as missing)" if spelt else ""
            parts.append(
                f"{count:,} " + (f"with no {quoted(name)}{how}" if name else "of weight 0")
            )
        rest = len(gaps) - len(parts)
        return ", ".join(parts) + (f", and gaps in {counted(rest, 'more column')}" if rest else "")


def survey_batch(
    reading: Reading, variables: tuple[Node, ...], learned: Mapping[str, State], batch: Batch
) -> Survey:
    """`variables` are those that are, or may be, categories."""
    evaluator = Evaluator(batch, reading.request.na, reading.numeric, learned, reading.fills)
    unusable = reading.unusable(evaluator, reading.request.columns)
    evaluator.keep(unusable.values())
    gaps = Counter({name: int(np.count_nonzero(mask)) for name, mask in unusable.items()})
    survey = Survey(batch.size, evaluator.size, gaps, notes=list(batch.notes))
    for name in reading.fills:
        if (rows := evaluator.gaps(name)) is not None and evaluator.kept(rows).any():
            survey.filled[name] = int(np.count_nonzero(evaluator.kept(rows)))
    for name, column in evaluator.columns.items():
        if isinstance(column, Numbers) and column.kind != "empty":
            low, high = evaluator.range(name)
            if low <= high:
                survey.ranges[name] = low, high
            if low <= high and (low or high or column.unit or column.kind == "date"):
                survey.units[name] = {column.unit}
            if low < 0 or _has_fraction(evaluator, column):
                survey.measures.add(name)
            if column.kind == "date":
                survey.dates.add(name)
                survey.zones[name] = set(zones_of(column))
            if low == -np.inf or high == np.inf:
                evaluator.refuse_infinity(name)
        elif isinstance(column, Labels) and (name in unusable or name in survey.filled):
            survey.spellings[name] = _counts(column).keys() & missing_labels(evaluator.na)
    for name, column in batch.columns.items():
        text = "category" if isinstance(column, Labels) and column.declared else "text"
        survey.types[name] = {column.kind if isinstance(column, Numbers) else text}
    for node in variables:
        if node.kind != "name" or isinstance(batch.columns[node.value], Labels):
            survey.labels[node.key] = _label_counts(evaluator, node)
        elif isinstance(own := batch.columns[node.value], Numbers) and own.kind != "empty":
            survey.numerals[node.value] = _numerals(own)
    return survey


def _has_fraction(evaluator: Evaluator, column: Numbers) -> bool:
    """Whether a row that is kept has one. The first few rows mostly settle it."""
    values, index = column.values, evaluator.index
    cuts = (slice(64), slice(None)) if values.dtype.kind == "f" else ()
    parts = (values[cut if index is None else index[cut]] for cut in cuts)
    return any((np.floor(part) < part).any() for part in parts)


def _numerals(column: Numbers) -> set[float] | None:
    if column.kind != "numerals":
        return None
    values = np.unique(column.values[column.values == column.values])
    return set(values[: HANDFUL + 1].tolist()) if (values == values.round()).all() else None


def _counts(column: Labels) -> Counter[str]:
    codes = column.codes
    counts = np.bincount(codes if codes.min(initial=0) >= 0 else codes[codes >= 0])
    present = counts.nonzero()[0]
    found: Counter[str] = Counter()
    for code, count in zip(present.tolist(), counts[present].tolist(), strict=True):
        found[canonical(column.labels[code])] += count
    return found


def _label_counts(evaluator: Evaluator, node: Node) -> LabelCounts:
    column = evaluator.labels(node)
    used, every = _counts(column), Counter[str]()
    if node.kind == "name" and not column.declared:
        whole = evaluator.batch.columns[node.value]
        assert isinstance(whole, Labels)
        every = used.copy() if evaluator.index is None else _counts(whole)
        for label in (missing_labels(evaluator.na) | {GAP}) & every.keys():
            del every[label]
        if len(every) > MOST_COLUMNS and (words := stray_words(every, evaluator.na)):
            count = sum(every[word] for word in words)
            raise first_stray(node.value, words, count, evaluator.batch)[0]
    order = list(dict.fromkeys(map(canonical, column.labels))) if column.ordered else None
    factors = (read_factor(part) for part in node.walk() if part.is_call(*FACTORS))
    by_position = any(factor.number_is != "level" for factor in factors)
    unused = set(_counts(evaluator.all_labels(category_source(node))) if by_position else ())
    counts = LabelCounts(node, used, every, order, unused)
    counts.check()
    return counts


def first_stray(name: str, words: frozenset[str], count: int, batch: Batch) -> list[RiskfitError]:
    """The refusal for the batch's first stray word, if it has one."""
    column = batch.columns[name]
    if not isinstance(column, Labels):
        return []
    stray = np.array([label in words for label in column.labels] + [False])[column.codes]
    return [
        stray_error(
            name, column.labels[column.codes[row]], batch.origin.locate(row), count, not row
        )
        for row in stray.nonzero()[0][:1].tolist()
    ]
