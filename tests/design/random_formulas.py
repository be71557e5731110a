"""Generate random formulas and fit them with R's lm, for `test_random_formulas.py`.

    python tests/design/random_formulas.py 300 1 tests/design/random_formulas.json

The arguments are the number of formulas, the seed and the output. It needs R, with jsonlite.
To compare riskfit with another output, name it in the environment variable R_ANSWERS and run the
test.
"""

import json
import random
import subprocess
import sys
from datetime import date, timedelta
from pathlib import Path

import pandas as pd

from riskfit.design.formula.expansion import read_formula

ROWS, FITTED_ROWS = 90, 6
ORDER = ["low", "mid", "high"]

NUMBERS = [
    *["x", "z", "k", "m", "d"] * 3,
    "log(z)", "I(x^2)", "I(-x^2 + z)", "I(k %% 2)", "I(x %/% 1)", "I(x * b)", "I(b + c)", "I(-b)",
    "abs(b)", "pmax(b, c)", "pmin(x, z)", "round(x)", "round(x, 1)", "sign(x)", "ifelse(b, x, z)",
    "ifelse(b, 1, 0)", "ifelse(b, c, 0)", 'ifelse(g == "p", x, 0)', "as.numeric(b)",
    "as.numeric(x > 0)", "I((x > 0) * z)", "I(x - mean(x))", "scale(x)", "scale(b)",
    "scale(x, center=0, scale=1)", "scale(z, 1, 2)", "scale(z, center=1)", "scale(z, FALSE)",
    "scale(x, TRUE, 3)", "scale(z, scale=F)", "poly(x, 2)", "poly(k, 2, raw=TRUE)", "ns(z, 2)",
    "bs(x, df=4)", "ifelse(is.na(m), 0, m)", "ifelse(is.na(m), mean(m, na.rm=TRUE), m)",
    "ifelse(is.na(m), log(z), m)", "ifelse(is.na(x), 0, m)", "as.numeric(d)",
    "as.numeric(cut(x, c(-9, 0, 1, 9)))", 'as.numeric(factor(g, levels=c("r", "p", "q")))',
    "as.numeric(as.character(e))",
]  # fmt: skip
LOGICALS = [
    *["b", "c"] * 5,
    "I(b)", "I(!b)", "(!c)", "I(x > 0)", "(z > 2)", "I(k == 3)", "I(k != 2)", "I(k > 2 & b)",
    "I(b | c)", "I(b == c)", "I(b == TRUE)", 'I(g == "q")', 'I(f != "mid")', "I(k %in% c(1, 3))",
    "I(k %in% 2:3)", 'I(g %in% c("p", "r"))', 'I(!g %in% "p")', "I(round(x) %in% c(0, 1))",
    "I((0 < x) < 1)", "I(0 < x & x < 1)", "ifelse(b, c, x > 0)", "ifelse(x > 0, TRUE, FALSE)",
    "as.logical(k - 2)", "is.na(m)", "is.na(t)", "I(!is.na(m) & m > 0)", "I(is.na(m) | m > 0)",
    'I(is.na(t) | t == "s")', 'I(d >= "2021-04-01")', 'I("2021-03-20" > d)', 'I(e == "10")',
    'I(d < as.Date("2021-04-05"))', 'I(factor(k) == "2")',
]  # fmt: skip
CATEGORIES = [
    *["g", "h", "f", "e", "t", "factor(k)"] * 3,
    "as.factor(k)", "factor(b)", "factor(g)", "factor(f)", "factor(x > 0)", "factor(k %% 2)",
    "relevel(f, ref=2)", "relevel(e, 2)", 'relevel(f, "high")', "relevel(factor(k), ref=3)",
    'relevel(factor(k), ref="3")', "C(f, base=3)", 'factor(g, levels=c("r", "p", "q"))',
    'factor(g, c("q", "p"))', "factor(k, levels=4:1)", "cut(x, 3)", "cut(z, c(0, 2, 9))",
    "cut(x, c(-Inf, 0, 1, Inf))", "cut(k, c(1, 2, 4))", "cut(k, c(1, 2, 4), include.lowest=TRUE)",
    "cut(k, seq(0, 6, 2), right=FALSE)", 'cut(m, c(-9, 0, 9), labels=c("under", "over"))',
    "relevel(cut(z, 3), 2)", "interaction(g, h)", "interaction(b, f, drop=TRUE)",
    "interaction(k > 2, h)", "factor(is.na(m))",
]  # fmt: skip
RESPONSES = [*["y"] * 12, "log(y)", "I(y > 5)", "I(y - x)"]

R_PROGRAM = """
library(splines)
job <- jsonlite::fromJSON(file("stdin"))
all <- transform(
  as.data.frame(job$table), d = as.Date(d), f = factor(f, job$order), e = factor(e, c(10, 2, 5))
)
fit <- function(text) tryCatch(suppressWarnings({
  model <- lm(as.formula(text), all, tol = 1e-10)
  # R also drops the rows that lack a variable which the formula removes. riskfit keeps them.
  stopifnot(model$rank > 0, nobs(model) == nobs(lm(update(as.formula(text), . ~ .), all)))
  # With base=, R leaves the levels in their order, where riskfit puts the baseline first.
  comparable <- !anyNA(coef(model)) && length(coef(model)) < 9 && !grepl("base=", text)
  list(
    formula = text, n = nobs(model), rank = model$rank, columns = length(coef(model)),
    rss = deviance(model), fitted = unname(head(fitted(model), job$head)),
    rows = as.integer(head(names(fitted(model)), job$head)) - 1,
    coef = if (comparable) I(unname(coef(model)))
  )
}), error = function(error) NULL)
fits <- Filter(Negate(is.null), lapply(job$formulas, fit))
cat(jsonlite::toJSON(fits, auto_unbox = TRUE, digits = I(11), null = "null"))
"""


def make_table(rng):
    """Numbers, codes (k, e), booleans (b, c), text, a date, and gaps in m and t."""
    cells = {
        "y": lambda: round(rng.uniform(1, 9), 3),
        "x": lambda: round(rng.gauss(0.3, 1), 2),
        "z": lambda: round(rng.uniform(0.5, 4), 3),
        "m": lambda: round(rng.gauss(0, 1), 3) if rng.random() < 0.85 else None,
        "k": lambda: rng.choice([1, 2, 3, 4]),
        "e": lambda: rng.choice([10, 2, 5]),
        "b": lambda: rng.random() < 0.5,
        "c": lambda: rng.random() < 0.4,
        "g": lambda: rng.choice("pqr"),
        "h": lambda: rng.choice("uv"),
        "t": lambda: rng.choice("sw") if rng.random() < 0.85 else None,
        "f": lambda: rng.choice(ORDER),
        "d": lambda: str(date(2021, 3, 1) + timedelta(rng.randrange(60))),
    }
    return {name: [cell() for _ in range(ROWS)] for name, cell in cells.items()}


def as_frame(table):
    """The table with the types that R gives it."""
    return pd.DataFrame(table).assign(
        d=pd.to_datetime(table["d"]),
        f=pd.Categorical(table["f"], ORDER),
        e=pd.Categorical(table["e"], [10, 2, 5]),
    )


def make_formula(rng):
    variables = list({rng.choice(rng.choice([NUMBERS, LOGICALS, CATEGORIES])): 0 for _ in range(5)})

    def terms(size):
        if size == 1:
            return rng.choice(variables)
        left = rng.randint(1, size - 1)
        operator = rng.choice([" + "] * 5 + [":", ":", ":", " * ", " * ", " / ", " %in% ", " - "])
        text = terms(left) + operator + terms(size - left)
        return rng.choice([text, text, f"({text})", f"({text})", f"({text})^2"])

    frame = rng.choice(["{}"] * 4 + ["0 + {}", "{} - 1"])
    return f"{rng.choice(RESPONSES)} ~ {frame.format(terms(rng.randint(1, 4)))}"


def main(count, seed, output):
    rng = random.Random(int(seed))
    table = make_table(rng)
    formulas = list({make_formula(rng): 0 for _ in range(int(count))})
    # R reads x:x as x, which riskfit refuses for a number.
    formulas = [text for text in formulas if not read_formula(text).squared]
    job = json.dumps({"table": table, "order": ORDER, "formulas": formulas, "head": FITTED_ROWS})
    done = subprocess.run(
        ["Rscript", "-e", R_PROGRAM], input=job, text=True, stdout=subprocess.PIPE, check=True
    )
    fits = ",\n".join(json.dumps(fit, separators=",:") for fit in json.loads(done.stdout))
    Path(output).write_text(f'{{"table": {json.dumps(table)},\n"fits": [\n{fits}\n]}}\n')


if __name__ == "__main__":
    main(*sys.argv[1:])
