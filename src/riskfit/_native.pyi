from collections.abc import Sequence

from riskfit.arrays import Array, Codes, Floats, Integers, Keys, Mask

FITTED_GRID: tuple[int, int, int]
RESIDUAL_GRID: tuple[int, int, int]

class Block:
    def __init__(
        self,
        rows: int,
        dense: Sequence[Array],
        index: Integers | None,
        terms: Sequence[tuple[Codes, Floats | None]],
        coded: int,
        expand: bool,
        response: Array,
        weights: Floats | None,
        shift: Floats,
        scale: Floats,
        weight_scale: float,
    ) -> None: ...

def builds() -> list[str]: ...
def use(name: str) -> None: ...
def moments(block: Block, exact: bool, gram: Floats, ranges: Floats) -> None: ...
def residual_sums(
    block: Block,
    map: Floats,
    coupling: Floats,
    exact: bool,
    settings: Sequence[float],
    second_power: int,
    grid: Sequence[float],
    counts: Array | None,
    cells: Codes | None,
    meat: Floats,
    second: Floats | None,
    lone: Integers,
) -> list[float]: ...
def diagnose(block: Block, map: Floats, coupling: Floats, exact: bool, out: Floats) -> None: ...
def whiten(block: Block, map: Floats, coupling: Floats, exact: bool, out: Floats) -> None: ...
def combine(block: Block, coefficients: Floats, exact: bool, out: Floats) -> None: ...
def tally(losses: Floats, weights: Floats | None, unit: float) -> list[float]: ...
def bin(
    fitted: Floats,
    residual: Floats,
    grid: Sequence[float],
    counts: Array | None,
    cells: Codes | None,
) -> None: ...
def exponentials(x: Floats, out: Floats) -> None: ...
def logarithms(x: Floats, otherwise: float, out: Floats) -> None: ...
def logistic(linear: Floats, response: Floats, losses: Floats | None, slopes: Floats) -> None: ...
def add_columns(columns: Floats, factors: Floats, start: Floats | None, out: Floats) -> None: ...
def newton_rows(
    values: Floats,
    slopes: Floats,
    curvatures: Floats,
    secants: Floats,
    weights: Floats,
    damping: float,
    out: Floats,
) -> list[float]: ...
def newton_pass(
    rows: Sequence[Floats],
    step: Floats,
    shape: tuple[int, float, float, float, float],
    damping: float,
    products: Floats,
) -> list[float]: ...
def sketch(
    values: Floats, weights: Floats, stretch: float, shift: int, first: int, out: Floats
) -> None: ...
def calibrate(
    places: Floats, means: Floats, response: Floats, weights: Floats | None, out: Floats
) -> None: ...
def product(a: Floats, b: Floats, out: Floats) -> None: ...
def factor(
    gram: Floats, lower: Floats, inverse: Floats, columns: int, noise: Floats, start: int, stop: int
) -> None: ...
def accumulate(total: Floats, more: Floats) -> None: ...
def leave_clusters_out(
    rows: Floats,
    weights: Floats | None,
    bounds: Integers,
    tolerance: float,
    moves: Floats,
    scores: Floats,
    held_out: Floats,
    lone: Floats,
) -> int: ...
def write_columns(block: Block, out: Floats) -> None: ...
def whiten_columns(
    block: Block, map: Floats, coupling: Floats, exact: bool, out: Floats
) -> None: ...
def run_moments(block: Block, stops: Integers, grams: Floats) -> None: ...
def fold_moments(block: Block, labels: Array, grams: Floats) -> None: ...
def fold_combine(block: Block, labels: Array, coefficients: Floats, out: Floats) -> None: ...
def extremes(values: Floats, index: Integers | None) -> tuple[float, float, bool]: ...
def splines(
    x: Floats,
    knots: Floats,
    degree: int,
    derivative: int,
    first: Codes | None,
    mirrors: Floats | None,
    out: Floats,
) -> None: ...
def polynomials(x: Floats, state: Sequence[float], out: Floats | None) -> list[float]: ...
def simplex(
    codes: Codes,
    values: Floats,
    scales: Floats,
    columns: Floats,
    weights: Floats,
    floors: Floats,
    lean: Floats,
    level: float,
    noise: float,
    most_steps: int,
    residuals: Floats,
    sides: Floats,
    members: Integers,
    matrix: Floats,
    edges: Floats,
    descent: Floats,
    stuck: Mask,
    ties: Integers,
) -> int: ...
def dual_elastic_net(
    columns: Floats, response: Floats, absolute: Floats, square: Floats, coefficients: Floats
) -> bool: ...
def lasso(
    gram: Floats,
    columns: Floats | None,
    slots: Integers,
    target: Floats,
    centre: Floats,
    absolute: Floats,
    square: Floats,
    coefficients: Floats,
    factor: Floats,
    active: Integers,
) -> int: ...
def scramble(bits: Keys, out: Keys) -> None: ...
def look_up(
    slots: Codes, known: Keys, count: int, add: bool, queries: Keys, codes: Codes
) -> tuple[int, int]: ...
def add_rows(
    sums: Floats, codes: Codes, columns: Sequence[Floats], shift: Floats, weights: Floats | None
) -> None: ...
def add_table(sums: Floats, codes: Codes, more: Floats) -> None: ...
def subtract_rows(
    columns: Sequence[Floats],
    shift: Floats,
    tables: Sequence[Floats],
    codes: Sequence[Codes],
    out: Floats,
) -> None: ...
def envelope_factor(values: Floats, ends: Integers, noise: Floats) -> None: ...
def envelope_solve(values: Floats, ends: Integers, right: Floats) -> None: ...
def envelope_invert(values: Floats, ends: Integers) -> None: ...
def level_forms(
    values: Floats,
    ends: Integers,
    entries: Floats,
    rows: tuple[Integers, Codes] | None,
    out: Floats,
) -> None: ...
def row_forms(
    values: Floats,
    ends: Integers,
    entries: Floats,
    rows: tuple[Integers, Codes] | None,
    codes: Codes,
    others: Sequence[Codes],
    out: Floats,
) -> None: ...
