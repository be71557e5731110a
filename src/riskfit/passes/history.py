"""Look back along each series, through windows of rows that come in order of period."""

import numpy as np

from riskfit.arrays import Floats, Integers, Keys


class History:
    """The values of the latest window, and as many earlier ones as a look back may need.

    A look back goes at most `reach` periods, and finds the latest values at or before that period.
    `series` is None where the rows are all one series.
    """

    def __init__(self, reach: int) -> None:
        self._reach = reach
        self._held: tuple[Integers, Keys | None, Floats] | None = None

    def add(self, periods: Integers, series: Keys | None, values: Floats) -> None:
        """The next window, with values shaped (count, rows). No series has a period twice."""
        if self._held is not None:
            kept = self._needed(int(periods.min()))
            earlier, own, known = self._held
            periods, values = np.append(earlier[kept], periods), np.hstack([known[:, kept], values])
            series = None if own is None or series is None else np.append(own[kept], series)
        if series is not None:
            order = series.argsort(kind="stable")
            periods, series, values = periods[order], series[order], values[:, order]
            self._times = np.unique(periods)
            self._places = self._place(periods, series, series)
        self._held = periods, series, values

    def latest(self, periods: Integers, series: Keys | None, exact: bool = False) -> Floats:
        """Each series' values at that period or, unless `exact`, before it. NaN is none."""
        assert self._held is not None
        known, own, values = self._held
        if own is None or series is None:
            # With no holes, a period gives its own position.
            whole = known[-1] - known[0] == len(known) - 1
            rows = (
                (periods - known[0]).clip(-1, len(known) - 1)
                if whole
                else known.searchsorted(periods, "right") - 1
            )
            found = rows >= 0
        else:
            rows = self._places.searchsorted(self._place(periods, series, own), "right") - 1
            found = (rows >= 0) & (own[rows] == series)
        if exact:
            found &= known[rows] == periods
        return np.where(found, values[:, rows], np.nan)

    def _place(self, periods: Integers, series: Keys, held: Keys) -> Integers:
        """One number that sorts as the pair of series and period does."""
        ranks = self._times.searchsorted(periods, "right")
        return held.searchsorted(series) * (len(self._times) + 1) + ranks

    def _needed(self, start: int) -> Integers:
        """The held rows within reach of a period, and each series' last row before those."""
        assert self._held is not None
        periods, series, _ = self._held
        needed = np.append(periods[1:] > start - self._reach, True)
        if series is not None:
            needed[:-1] |= series[1:] != series[:-1]
        return needed.nonzero()[0]
