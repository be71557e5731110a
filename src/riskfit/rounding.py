"""Numbers as a person wants to read them."""

from math import floor, isfinite, isnan, log10


def significant(value: float, digits: int = 3) -> str:
    """Positional, with thousands separated, except for the very large and the very small."""
    if not isfinite(value):
        return "" if isnan(value) else "infinite" if value > 0 else "-infinite"
    if not value:
        return "0"
    size = floor(log10(abs(float(f"{value:.{digits - 1}e}")) if abs(value) < 1e300 else abs(value)))
    if not -4 <= size < 10:
        return f"{value:.{digits - 1}e}"
    return f"{value:,.{max(digits - 1 - size, 0)}f}"


def digits_apart(low: float, high: float) -> int:
    """Enough significant digits to show the width of an interval."""
    if not (isfinite(high) and 0 < high - low <= high):
        return 3
    return min(max(floor(log10(high)) - floor(log10(high - low)) + 1, 3), 8)


def percentage(share: float, digits: int = 2) -> str:
    if 0 < share < 1e-6:
        return "under 0.0001%"
    return significant(100 * share, digits + (0.995 <= share < 1)) + "%"


def p_value(value: float) -> str:
    return "" if isnan(value) else "<0.001" if value < 0.001 else f"{value:.3f}"
