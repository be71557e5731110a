"""Summarise the rows before a fit: their gaps, types, levels and ranges. Summaries merge."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from riskfit.design.formula.categories import (
    FACTORS,
    Factor,
    category_source,
    crossed_factors,
    read_factor,
)
from riskfit.design.formula.expansion import MOST_COLUMNS
from riskfit.design.formula.syntax import Node, constant, literals, whole_number
from riskfit.design.survey.kinds import HANDFUL, first_stray, stray_words
from riskfit.design.terms.evaluator import Evaluator
from riskfit.design.terms.levels import (
    CROSS,
    GAP,
    Levels,
    as_label,
    canonical,
    match,
    sorted_labels,
)
from riskfit.design.terms.reading import Reading
from riskfit.design.terms.transforms import State
from riskfit.errors import RiskfitError, counted, listed, printable, quoted, suggestion
from riskfit.passes.rows import CHANGED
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
        for kind in ("units", "zones", "types", "spellings"):
            for name, found in getattr(other, kind).items():
                getattr(self, kind).setdefault(name, set()).update(found)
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

    def gappy(self, reading: Reading) -> list[str]:
        return [name for name in reading.request.columns if name in self.gaps]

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
        skipped = [f"Rows or row names were skipped in {counted(more, 'more place')}."] * (more > 0)
        amounts = "{} holds amounts in {}, which are read as written."
        marked = [amounts.format(quoted(x), quoted(mark)) for x, mark in marks.items() if mark]
        return [*self.notes[:3], *skipped, *marked]

    def causes(self, gaps: Counter[str] | None = None) -> str:
        """Why rows were dropped, or where other `gaps` are, column by column."""
        parts, gaps = [], gaps or self.gaps
        for name, count in gaps.most_common(6):
            spelt = sorted(filter(None, self.spellings.get(name, ())))
            how = f" (counting {listed(spelt)} as missing)" if spelt else ""
            cause = f"with no {quoted(name)}{how}" if name else "of weight 0"
            parts.append(f"{count:,} {cause}")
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
                if low or high or column.unit or column.kind == "date":
                    survey.units[name] = {column.unit}
            if low < 0 or _has_fraction(evaluator, column):
                survey.measures.add(name)
            if column.kind == "date":
                survey.dates.add(name)
                survey.zones[name] = set(zones_of(column))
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
            raise first_stray(node.value, words, every, evaluator.batch) or RiskfitError(CHANGED)
    order = list(dict.fromkeys(map(canonical, column.labels))) if column.ordered else None
    factors = (read_factor(part) for part in node.walk() if part.is_call(*FACTORS))
    by_position = any(factor.number_is != "level" for factor in factors)
    unused = set(_counts(evaluator.all_labels(category_source(node))) if by_position else ())
    counts = LabelCounts(node, used, every, order, unused)
    counts.check()
    return counts


def ordered_levels(node: Node, surveyed: Mapping[str, LabelCounts]) -> Levels:
    """The levels on the rows used. `surveyed` has every category's counts, by its key."""
    counts = surveyed[node.key]
    order = [label for label in _order(node, counts, surveyed) if label != GAP]
    labels = tuple(label for label in (*order, GAP) if label in counts.used)
    return Levels(labels, tuple(counts.used[label] for label in labels))


def _order(node: Node, counts: LabelCounts, surveyed: Mapping[str, LabelCounts]) -> list[str]:
    """All the levels, with those that no row uses, since R counts them in a level's position."""
    if node.is_call("interaction"):
        factors = [ordered_levels(factor, surveyed).labels for factor in crossed_factors(node)]
        ranks = [{label: i for i, label in enumerate(labels)} for labels in reversed(factors)]

        def rank(label: str) -> list[int]:
            parts = reversed(label.split(CROSS))
            return [known.get(part, 0) for known, part in zip(ranks, parts, strict=False)]

        return sorted(sorted_labels(counts.used), key=rank)
    if not node.is_call(*FACTORS):
        return counts.order or sorted_labels((counts.used.keys() | counts.unused) - {GAP})
    factor = read_factor(node)
    labels = _order(factor.inner, counts, surveyed)
    if factor.levels is not None:
        listed = [*map(as_label, factor.levels)]
        places = dict(zip(labels, match(labels, listed).tolist(), strict=False))
        present = set(places.values())
        places |= {label: i for i, label in enumerate(listed) if i not in present}
        labels = sorted((label for label in places if places[label] >= 0), key=places.__getitem__)
    if factor.baseline is None or not counts.used:
        return labels
    baseline = _baseline(factor, factor.baseline, labels)
    if baseline not in counts.used:
        advice = suggestion(baseline, counts.used)
        raise factor.baseline.error(
            f"No row that is used has the level {quoted(baseline)}. {advice}"
        )
    return [baseline, *(label for label in labels if label != baseline)]


def _baseline(factor: Factor, given: Node, labels: list[str]) -> str:
    if factor.number_is == "position":
        if not 1 <= constant(given) <= len(labels):
            raise given.error(
                f"A number here is a position among the {len(labels):,} levels, as in R. "
                f'To name a level, put it in quotes: "{given.label}".'
            )
        return labels[whole_number(given, 1, len(labels)) - 1]
    label = as_label(literals(given)[0])
    if (position := int(match([label], labels)[0])) >= 0:
        return labels[position]
    if factor.number_is == "level or index" and constant(given) in range(-len(labels), len(labels)):
        return labels[int(constant(given))]
    return label
