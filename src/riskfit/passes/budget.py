"""The memory budget, for methods that hold some rows."""

from math import ceil

from riskfit.errors import RiskfitError
from riskfit.passes.runner import Runner

# Any pass has a block of about this size in hand, whatever the budget.
WORKING_BYTES = 1 << 22
# Cross-products are not rows, and only an unusual size of them counts against the budget.
FREE_PRODUCTS = 2e9


def affordable(runner: Runner, size: float) -> bool:
    return size <= max(runner.memory, WORKING_BYTES)


def require_memory(runner: Runner, size: float, what: str) -> None:
    """`what` begins the sentence, and says who must hold what."""
    if not affordable(runner, size):
        megabytes = ceil(size / 1e6)
        raise RiskfitError(
            f"{what}, which takes {megabytes:,} MB, and the memory budget is "
            f"{runner.memory / 1e6:,g} MB. Raise it with memory={megabytes}e6, or use fewer terms."
        )


def require_room_for_products(runner: Runner, folds: int, width: int) -> None:
    if (size := 8 * folds * width**2) > FREE_PRODUCTS:
        require_memory(runner, size, "This fit must hold each fold's cross-products")
