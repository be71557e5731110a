"""Count each raw column's values, to tell numbers from dates, categories, IDs and constants."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from riskfit.design.feed import Job
from riskfit.design.survey.kinds import HANDFUL, stray_words
from riskfit.design.survey.knots import DistinctValues, distinct_values, least_support
from riskfit.design.terms.evaluator import Evaluator
from riskfit.passes.runner import merge_each
from riskfit.tables import date_days, missing_labels
from riskfit.tables.batch import Batch, Numbers, Request
from riskfit.time.clock import first_day

# Labels are counted until there are this many.
MOST_LABELS = 1 << 20


@dataclass(slots=True)
class Census:
    """One column's `rows` and `gaps`, the `kinds` that it came as, and its values.

    Those that came as numbers are sampled, and those that came as text are counted.
    """

    rows: int
    gaps: int
    kinds: set[str]
    numbers: DistinctValues | None = None
    labels: Counter[str] = field(default_factory=Counter)

    def merge(self, other: "Census") -> "Census":
        self.rows += other.rows
        self.gaps += other.gaps
        self.kinds |= other.kinds
        if other.numbers:
            self.numbers = self.numbers.merge(other.numbers) if self.numbers else other.numbers
        if len(self.labels) < MOST_LABELS:
            self.labels.update(other.labels)
        return self

    @property
    def distinct(self) -> int:
        """How many values there are, or at least."""
        return len(self.labels) + (len(self.numbers.values) if self.numbers else 0)

    @property
    def whole(self) -> bool:
        return self.numbers is not None and not (self.numbers.values % 1).any()

    @property
    def repeated(self) -> float:
        """The share of the rows whose value another row has too."""
        counts = np.append(list(self.labels.values()), self.numbers.counts if self.numbers else [])
        return float(counts[counts > 1].sum() / counts.sum())

    @property
    def sound_levels(self) -> int | None:
        """How many levels are not very rare, if the rest are too few to show how levels vary.

        Where most rows have a level to themselves, as with addresses, it is those that repeat.
        """
        counts = np.array([*self.labels.values(), self.gaps])
        if self.is_text and self.distinct > HANDFUL and self.repeated < 0.5:
            return int(np.count_nonzero(counts > 1))
        rare = np.count_nonzero((counts > 0) & (counts < least_support(self.rows)))
        return int(np.count_nonzero(counts) - rare) if self.is_text and 0 < rare < 10 else None

    @property
    def is_text(self) -> bool:
        """Whether a formula takes the bare column as a category, whatever its labels spell."""
        return bool(self.labels) and not self.numbers

    @property
    def is_periods(self) -> bool:
        """Whether it is text in which every label is a month or a quarter, such as `2024-01`."""
        days = ((label, first_day(label)) for label in self.labels)
        return self.is_text and all(day != own and date_days(day) is not None for own, day in days)

    def is_category(self, na: tuple[str, ...] | None) -> bool:
        """Numbers with stray words are not, so that the survey refuses them."""
        if self.labels:
            values = map(repr, self.numbers.values.tolist() if self.numbers else ())
            return "category" in self.kinds or not stray_words(self.labels + Counter(values), na)
        few = self.distinct <= min(HANDFUL, self.rows / 3)
        coded = "padded" in self.kinds or ("numerals" in self.kinds and few)
        return "boolean" in self.kinds or (self.whole and coded)


def take_census(
    job: Job, names: Sequence[str], required: Sequence[str], na: tuple[str, ...] | None
) -> dict[str, Census]:
    """One pass over these columns, in the rows that have every `required` one."""
    if not names:
        return {}

    def count(batch: Batch) -> list[Census]:
        evaluator = Evaluator(batch, na)
        evaluator.keep(map(evaluator.gaps, required))
        return [_count(evaluator, name) for name in names]

    request = Request(tuple(dict.fromkeys([*names, *required])), na=na)
    found = job.reduce(request, count, merge_each(*[Census.merge] * len(names)))
    return dict(zip(names, found, strict=True))


def _count(evaluator: Evaluator, name: str) -> Census:
    column, gaps = evaluator.columns[name], evaluator.gaps(name)
    census = Census(evaluator.size, 0 if gaps is None else int(evaluator.kept(gaps).sum()), set())
    if isinstance(column, Numbers):
        values = evaluator.numbers(name)
        if len(values := values[np.isfinite(values)]):
            census.kinds, census.numbers = {column.kind}, distinct_values(values)
    else:
        codes = evaluator.kept(column.codes)
        pairs = zip(column.labels, np.bincount(codes[codes >= 0]).tolist(), strict=False)
        missing = missing_labels(evaluator.na)
        census.labels = Counter({x: n for x, n in pairs if n and x not in missing})
        census.kinds = {"category" if column.declared else "text"}
    return census
