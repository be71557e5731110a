"""Models in maketables' tables, with users' text as text in every format."""

import html
from math import exp

import maketables
import polars as pl
import pytest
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


@pytest.mark.parametrize(
    ("term", "name", "latex"),
    [
        ("g", "g=T.rex", "g=T.rex"),
        ("x:g", "x × g=a, b]:c_", r"x $\times$ g=a, b]:c\_"),
        ("`dose [mg_%]`", "dose [mg_%]", r"dose [mg\_\%]"),
        ("`a:b_`", "a:b_", r"a:b\_"),
        ("`AUC(0_t)`", "AUC(0_t)", r"AUC(0\_t)"),
        ("C(`a,b %`)", "a,b %=T.rex", r"a,b \%=T.rex"),
        ("C(`b %`)", "b %=T.rex", r"b \%=T.rex"),
        ("C(k_1 %in% c(1, 2))", "k_1 %in% c(1, 2)=1", r"k\_1 \%in\% c(1, 2)=1"),
    ],
)
def test_names_are_not_taken_for_syntax(term, name, latex):
    k = pl.int_range(pl.len()) % 3
    g = k.replace_strict({0: "A", 1: "T.rex", 2: "a, b]:c_"})
    columns = dict.fromkeys(["g", "a,b %", "b %"], g) | {"k_1": k}
    columns |= dict.fromkeys(["dose [mg_%]", "a:b_", "AUC(0_t)"], pl.col("x"))
    table = maketables.ETable([riskfit.fit(f"y ~ {term}", TABLE.with_columns(**columns))])
    assert f"{latex} &" in table.make(type="tex")
    assert name in [row.cells[0].text for row in table.make(type="docx").tables[0].rows]
    typst = table.make(type="typst")
    assert typst.isascii() and ("[mg" in typst) == (r"\[mg" in typst)


@pytest.mark.parametrize("formula", ["y ~ 1 | c", "y ~ s(x) | c", "y ~ 0 + pool(c)"])
def test_a_model_may_list_no_coefficient(formula):
    model = riskfit.fit(formula, TABLE)
    for models in ([model], [model, SQUARED], [SQUARED, model]):
        table = maketables.ETable(models)
        assert f"{model.risk.estimate:.3f}" in table.make(type="tex")
        assert "Risk on new data" in table.make(type="gt").as_raw_html()


def test_a_table_of_ratios():
    model = riskfit.fit("I(y > 0) ~ x", TABLE, loss="logistic")
    table = maketables.ETable([model, SQUARED], coef_fmt="ratio:.4f [ratio95l:.4f, ratio95u:.4f]")
    ends = (exp(model.tidy()[name][1]) for name in ("estimate", "conf_low", "conf_high"))
    assert table.df.loc["coef", "x"].iloc[0] == "{:.4f} [{:.4f}, {:.4f}]".format(*ends)
    assert table.df.loc["coef", "Intercept"].iloc[1] == "- [-, -]"
