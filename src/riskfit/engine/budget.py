"""The memory budget, for methods that hold some rows."""

from math import ceil

from riskfit.engine.runner import Runner
from riskfit.errors import RiskfitError

# Any pass has a block of about this size in hand, whatever the budget.
WORKING_BYTES = 1 << 22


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
