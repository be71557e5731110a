"""The arguments and options that several commands share, and what they stand for."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from math import isfinite
from typing import Annotated, Any, Literal

from typer import Argument, Option

from riskfit.errors import RiskfitError, missing_extra, quoted

Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="A CSV, Parquet, Arrow or .xlsx file; a folder or quoted glob of them; or - for "
        "standard input.",
    ),
]
ModelFile = Annotated[str, Argument(metavar="MODEL", help="A file saved by riskfit fit --save.")]
Loss = Annotated[
    str | None,
    Option(
        metavar="LOSS",
        help="squared, absolute, quartic, exponential, threshold:1.0, mismatch, huber, "
        "quantile:0.9, logistic, poisson, gamma or tweedie:1.5.",
    ),
]
Penalty = Annotated[
    str | None,
    Option(metavar="NAME", help="ridge, lasso or elastic_net: tuned, or as in ridge:0.1."),
]
Weights = Annotated[str | None, Option(metavar="COLUMN", help="Weigh the rows by this column.")]
Counts = Annotated[
    str | None, Option(metavar="COLUMN", help="Each row stands for this many identical rows.")
]
Cluster = Annotated[
    list[str] | None,
    Option(
        metavar="COLUMN",
        help="Rows come in these groups: leave out whole groups. Give it twice for two-way errors.",
    ),
]
Time = Annotated[
    str | None,
    Option(metavar="COLUMN", help="This column orders the rows: predict later ones from earlier."),
]
NoTime = Annotated[
    bool, Option("--no-time", help="Treat the rows as independent, whatever their dates show.")
]
Horizon = Annotated[int | None, Option(metavar="N", help="Predict this many periods ahead.")]
Series = Annotated[
    str | None, Option(metavar="COLUMN", help="This column names each series, for lags.")
]
Na = Annotated[
    list[str] | None,
    Option(
        metavar="TEXT", help="A spelling of a missing value, in place of the usual. Repeatable."
    ),
]
Seed = Annotated[int, Option(metavar="N", help="Fixes the folds of other losses and penalties.")]
Unseen = Annotated[
    str | None,
    Option(
        metavar="error|missing|average",
        help="Refuse a level that the fit never saw, skip its row, or give it the mean effect. "
        "Left out, only a new pooled level gets the mean.",
    ),
]
Flexible = Annotated[
    bool, Option("--flexible", help="Find curves, pooled levels and pairs, and fill gaps.")
]
Spread = Annotated[
    bool | None,
    Option(
        "--spread/--no-spread",
        help="Let prediction intervals follow the predictors. On with --flexible or --series.",
    ),
]
Increasing = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="The prediction never falls as this column rises. Repeatable."),
]
Decreasing = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="The prediction never rises as this column does. Repeatable."),
]
Missing = Annotated[
    str | None,
    Option(metavar="drop|fill", help="Drop a row with a gap in a predictor, or fill the gap."),
]
Scale = Annotated[
    str,
    Option(
        metavar="fitted|response|link",
        help="response undoes a log or sqrt of the response, and link gives the linear predictor.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print JSON instead.")]
Encoding = Annotated[
    str | None, Option(metavar="NAME", help="A text file's encoding, if not UTF-8.")
]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The workbook's sheet.")]
Separator = Annotated[
    str | None, Option(metavar="CHAR", help="What separates a text file's cells.")
]
Decimal = Annotated[str | None, Option(metavar=".|,", help="The decimal mark.")]
DateOrder = Annotated[str | None, Option(metavar="dmy|mdy", help="How to read 03/04/2025.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Work on the Dask cluster with this scheduler.")
]
Memory = Annotated[str, Option(metavar="SIZE", help="Rows held in memory before they are spilled.")]
Threads = Annotated[int | None, Option(metavar="N", help="At most this many threads.")]


def time_option(time: str | None, no_time: bool) -> str | Literal[False] | None:
    if no_time and time is not None:
        raise RiskfitError("--time and --no-time cannot go together.")
    return False if no_time else time


def size_in_bytes(text: str) -> float:
    match = re.fullmatch(
        r"([0-9]{1,18}(?:\.[0-9]*)?(?:e[0-9]{1,2})?) ?(?:([kmgt])(i?))?b?", text.strip().lower()
    )
    if not match:
        raise RiskfitError(f"--memory takes a size such as 500MB or 4GB, not {quoted(text)}.")
    return float(match[1]) * (1024.0 if match[3] else 1e3) ** " kmgt".index(match[2] or " ")


@contextmanager
def connect(address: str | None) -> Iterator[Any]:
    """A client of the Dask scheduler at that address, or None."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise missing_extra("--scheduler", "dask") from None
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RiskfitError(f"Cannot reach a Dask scheduler at {quoted(address)}: {error}") from None
    with client:
        yield client


def print_json(value: Any) -> None:
    """Strict JSON, in which a figure that is NaN or infinite is null."""
    print(json.dumps(_finite(value), indent=2, allow_nan=False), flush=True)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not isfinite(value) else value
