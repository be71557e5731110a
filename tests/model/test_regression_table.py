"""Models in maketables' tables, with users' text as text in every format."""

import html

import maketables
import polars as pl
from support import sample

import riskfit

LEVEL = r"R&D_50% \input{a} <b>$#"
TABLE = sample(levels=2).with_columns(
    body_mass=pl.col("y"), x_1=pl.col("x"), g=pl.col("g").replace({"g000": "A", "g001": LEVEL})
)
SQUARED = riskfit.fit("body_mass ~ x_1 * g + I(z^2) + I(2 * x_1)", TABLE, cluster="c")
OTHERS = [
    riskfit.fit("y ~ x_1", TABLE, **o) for o in ({"loss": "absolute"}, {"penalty": "ridge:1"})
]


def test_a_table_has_each_models_coefficients_and_risk():
    models = [SQUARED, *OTHERS]
    table = maketables.ETable(models, keep="x_1", exact_match=True, labels={"x_1": "Dose"})
    rows = {name: list(row) for (_, name), row in table.df.iterrows()}
    assert rows["Dose"][0] == f"{SQUARED.coef[1]:.3f}*** \n ({SQUARED.se[1]:.3f})"
    assert rows["Risk on new data"] == [f"{model.risk.estimate:.3f}" for model in models]
    assert rows["S.E. type"] == ["CR3 by c", "HC3", "-"]
    assert rows["Loss"] == ["squared", "absolute", "squared"]
    assert rows["Observations"] == ["200"] * 3


def test_terms_with_no_coefficients_to_list_are_marked():
    formulas = ["y ~ x + s(I(z + 1)) + pool(c)", "y ~ x_1 | c + g:h"]
    table = maketables.ETable([riskfit.fit(formula, TABLE) for formula in formulas])
    assert list(table.df.loc["coef"].index) == ["x", "x\N{WORD JOINER}_1", "Intercept"]
    marks = {name: list(row) for name, row in table.df.loc["fe"].iterrows()}
    assert marks == {
        "s(I(z + 1))": ["x", "-"],
        "pool(c)": ["x", "-"],
        "c": ["-", "x"],
        "g:h": ["-", "x"],
    }


def test_names_stay_text():
    table = maketables.ETable([SQUARED])
    latex, page = table.make(type="tex"), table.make(type="gt").as_raw_html()
    word = [cell.text for row in table.make(type="docx").tables[0].rows for cell in row.cells]
    level = r"g=R\&D\_50\% \textbackslash{}input\{a\} \textless{}b\textgreater{}\$\#"
    for spelt in (r"body\_mass", rf"x\_1 $\times$ {level} &", r"I(z\textasciicircum{}2)"):
        assert spelt in latex
    assert latex.isascii() and "2 * x" not in latex
    for name in ("body_mass", "x_1", "I(z^2)", f"g={LEVEL}"):
        assert name in word and html.escape(name) in page
