"""What a freer shape would gain over a model's formula, and how that is put in words."""

from dataclasses import dataclass
from math import isnan
from textwrap import fill
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from riskfit.errors import checked_level, percentage, printable
from riskfit.model.record import FitRecord
from riskfit.risk.moments import Mean
from riskfit.risk.statistics import critical
from riskfit.risk.wording import Line, figure, interval_digits
from riskfit.show.summary import Answer, model_answer
from riskfit.show.text import WIDTH, aligned

if TYPE_CHECKING:
    import polars as pl

# A risk under this share of the baseline's is that of an exact fit.
ROUNDING = 1e-12
# A gain of this share of the risk is too large to pass over, if the rows leave it open. So is half
# of it, if that is the estimate.
LARGE = 0.2

Fitted = TypeVar("Fitted", bound=FitRecord)


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Headroom(Generic[Fitted]):
    """What a freer shape would gain. Print it for the answer in words.

    No predictor's risk is below that of the best predictor of all, so the gain is a lower bound on
    how far the formula is from it.

    Attributes:
        original: The model that was examined.
        model: The flexible fit, to the same columns and rows.
        risk: The original's held-out risk, on the rows that both can predict.
        gain: That risk less the flexible fit's. It is negative if the flexible fit is the worse.
        std_error: That of the gain, for Student's t on `degrees_of_freedom`.
        suggestions: `term, gain`, best first: terms to add to the formula, each with the fall in
            held-out risk from adding it alone. There are none unless the gain's 95% interval is
            above zero.
    """

    original: Fitted
    model: Fitted
    risk: float
    gain: float
    std_error: float
    degrees_of_freedom: float
    suggestions: "pl.DataFrame"

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """An interval for the gain, from the two fits' paired held-out losses.

        Args:
            level: The interval's level, between 0 and 1.

        Returns:
            Its low and high ends, in the units of the risk.

        Example:
            >>> import riskfit
            >>> data = "examples/penguins.csv"
            >>> model = riskfit.fit("body_mass_g ~ bill_depth_mm", data)
            >>> model.headroom(data).interval()[0] > 0
            True
        """
        margin = critical(checked_level(level), self.degrees_of_freedom) * self.std_error
        return self.gain - margin, self.gain + margin

    def __str__(self) -> str:
        words = headroom_words(self)
        parts = [fill(words.verdict, WIDTH), words.answer.text()]
        if words.table:
            parts.append(f"{aligned(words.table)}\n{fill(words.advice, WIDTH)}")
        return "\n\n".join(parts)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from riskfit.show.page import render_parts

        return render_parts("headroom.html", headroom=headroom_words(self))


class HeadroomWords(NamedTuple):
    """The `verdict` in a sentence, the figures behind it, and a `table` of terms with `advice`."""

    verdict: str
    answer: Answer
    table: list[list[str]]
    advice: str


def is_clear(headroom: Headroom[Fitted]) -> bool:
    """Whether the gain is more than chance, and more than rounding."""
    return headroom.interval()[0] > ROUNDING * abs(headroom.original.risk.baseline)


def headroom_fields(headroom: Headroom[Fitted]) -> dict[str, object]:
    """The figures as plain values, for JSON."""
    low, high = headroom.interval()
    figures = {"gain": headroom.gain, "gain_low": low, "gain_high": high}
    flexible = headroom.risk - headroom.gain
    return figures | {"flexible_risk": flexible, "suggestions": headroom.suggestions.to_dicts()}


def _removed(before: float, after: float, power: int | None) -> str:
    """As a share of the figure that the summary shows, which for a power loss is a root."""
    removed = 1 - (max(after, 0) / before) ** (1 / (power or 1)) if before > 0 else 0
    return percentage(removed) if abs(removed) >= 0.001 else "0%"


def headroom_words(headroom: Headroom[Fitted]) -> HeadroomWords:
    model, loss, risk = headroom.original, headroom.original.loss, headroom.original.risk

    def share(gain: float) -> str:
        """For an end of the gain's interval, the worse risk is taken to be the one in doubt."""
        lesser = headroom.risk - max(headroom.gain, 0)
        return _removed(lesser + max(gain, 0), lesser + max(-gain, 0), loss.power)

    low, high = headroom.interval()
    exact = headroom.risk <= ROUNDING * abs(risk.baseline)
    interval = "" if exact else f"95% interval {share(low)} to {share(high)}"
    if is_clear(headroom):
        verdict = f"A freer shape removes about {share(headroom.gain)} of the {loss.noun}."
        if len(headroom.suggestions):
            verdict += f" Add {printable(headroom.suggestions['term'][0])} first."
        shape = Line("A freer shape removes", share(headroom.gain), interval)
    else:
        plain = all(variable.node.kind == "name" for variable in model.design.variables.values())
        verdict = (
            f"{'A line' if plain else 'This formula'} is enough, as far as these rows can tell: a "
            "flexible fit to the same columns does not predict clearly better."
        )
        if headroom.gain > LARGE / 2 * headroom.risk and not exact:
            verdict = (
                f"These rows cannot tell. A flexible fit removes {share(headroom.gain)} of the "
                f"{loss.noun} on them, but chance could explain that."
            )
        elif high > LARGE * headroom.risk and not exact:
            verdict += f" The rows are too few to rule out a gain of {share(high)}."
        shape = Line("A freer shape removes", "nothing clear", interval)
    summary = model_answer(model)
    rows = Line("More rows could remove", "unknown", "this kind of fit gives no estimate")
    if not isnan(risk.best):
        amount = _removed(risk.estimate, risk.best, loss.power)
        rows = Line(rows.label, "under 0.1%" if amount == "0%" else f"about {amount}")
    digits = interval_digits(loss, risk.ends(0.95))
    before, after = (
        figure(loss, Mean(max(headroom.risk - gain, 0)), digits) for gain in (0, headroom.gain)
    )
    freer = Line("With a flexible fit", after, f"against {before} with this formula")
    # A log model's error is given twice, and the flexible fit's is on the log scale.
    now = summary.lines[: 1 + summary.lines[1].label.startswith("The same")]
    lines = (*now, rows, shape, freer)
    if headroom.model is model:
        lines = lines[:-2]
        verdict = (
            "This model is flexible already, and riskfit has nothing freer to measure it against. "
            "Boosted trees may still do better: to find out, give compare a Learner."
        )
    terms = [
        [printable(term), _removed(headroom.risk, headroom.risk - gain, loss.power)]
        for term, gain in headroom.suggestions.iter_rows()
    ]
    return HeadroomWords(
        verdict,
        Answer(lines, summary.measure),
        [["Add to the formula", "Removes"], *terms] if terms else [],
        f"Each share is of the {loss.noun}, for adding that term alone. The flexible fit finds "
        "its own terms: flexible=True, or --flexible.",
    )
