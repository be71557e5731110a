"""The arguments and options that several commands share, and what they stand for."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from functools import wraps
from inspect import Signature, signature
from itertools import chain
from typing import Annotated, Any

from typer import Argument, Option

from riskfit.errors import RiskfitError, missing_extra, quoted
from riskfit.tables.formats.sources import Source, source

_FILES = "A CSV, Parquet, Arrow or .xlsx file; a folder or quoted glob of them"
Data = Annotated[str, Argument(metavar="DATA", help=f"{_FILES}; or - for standard input.")]
ModelFile = Annotated[str, Argument(metavar="MODEL", help="A file saved by riskfit fit --save.")]


def option(metavar: str, meaning: str, default: object = None) -> Any:
    """An option that takes a value."""
    return Option(default, metavar=metavar, help=meaning)


LOSSES = (
    "squared, absolute, quartic, exponential, threshold:1.0, mismatch, huber, quantile:0.9, "
    "logistic, poisson, gamma or tweedie:1.5."
)
UNSEEN = option(
    "error|missing|average",
    "Refuse a level that the fit never saw, skip its row, or give it the mean effect. Left out, "
    "only a new pooled level gets the mean.",
)
SCALE = option(
    "fitted|response|link",
    "response undoes a log or sqrt of the response, and link gives the linear predictor.",
    "fitted",
)
JSON = Option(False, "--json", help="Print JSON instead.")
SCHEDULER = option("ADDRESS", "Work on the Dask cluster with this scheduler.")
# The default of a `Reading` or a `Fitting`, which `with_groups` always replaces.
GROUP: Any = None


@dataclass(frozen=True)
class Reading:
    """How a table's files are read."""

    encoding: str | None = option("NAME", "A text file's encoding, if not UTF-8.")
    sheet: str | None = option("NAME", "The workbook's sheet.")
    separator: str | None = option("CHAR", "What separates a text file's cells.")
    decimal: str | None = option(".|,", "The decimal mark.")
    date_order: str | None = option("dmy|mdy", "How to read 03/04/2025.")

    def source(self, path: str) -> Source:
        options = {name: value for name, value in asdict(self).items() if name != "encoding"}
        return source(path, **options)


@dataclass(frozen=True)
class Fitting:
    """The options that `fit` and `compare` share."""

    penalty: str | None = option("NAME", "ridge, lasso or elastic_net: tuned, or as in ridge:0.1.")
    weights: str | None = option("COLUMN", "Weigh the rows by this column.")
    counts: str | None = option("COLUMN", "Each row stands for this many identical rows.")
    cluster: list[str] | None = option(
        "COLUMN", "Rows come in these groups: leave out whole groups. Twice for two-way errors."
    )
    time: str | None = option("COLUMN", "This orders the rows: predict later ones from earlier.")
    horizon: int | None = option("N", "Predict N periods ahead.")
    series: str | None = option("COLUMN", "This column names each series, for lags.")
    no_time: bool = Option(
        False, "--no-time", help="Treat the rows as independent, whatever their dates show."
    )
    seed: int = option("N", "Fixes the folds of other losses and penalties.", 0)
    flexible: bool = Option(
        False, "--flexible", help="Find curves, pooled levels and pairs, and fill gaps."
    )
    missing: str | None = option("drop|fill", "Drop a row with a gap in a predictor, or fill it.")
    na: list[str] | None = option(
        "TEXT", "A missing value's spelling, in place of the usual. Repeatable."
    )
    memory: str = option("SIZE", "Rows held in memory before they are spilled.", "256MB")
    threads: int | None = option("N", "At most this many threads.")

    def arguments(self, reading: Reading) -> dict[str, Any]:
        """As the library takes them. An option that was left out keeps the library's default."""
        given = asdict(self) | {"encoding": reading.encoding, "memory": _size_in_bytes(self.memory)}
        if given.pop("no_time"):
            if self.time is not None:
                raise RiskfitError("--time and --no-time cannot go together.")
            given["time"] = False
        return {name: value for name, value in given.items() if value is not None}


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer must see it: a parameter such as a `Reading` becomes its options."""
    own = signature(command).parameters
    groups = {name: x.annotation for name, x in own.items() if x.annotation in (Reading, Fitting)}

    @wraps(command)
    def run(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in fields(group)})
        command(**given)

    parts = (signature(groups[x]).parameters.values() if x in groups else [own[x]] for x in own)
    run.__signature__ = Signature(list(chain(*parts)))  # type: ignore[attr-defined]
    return run


def _size_in_bytes(text: str) -> float:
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
    finite = json.loads(json.dumps(value), parse_constant=lambda _: None)
    print(json.dumps(finite, indent=2), flush=True)
