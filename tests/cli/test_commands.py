"""The command line, as a user runs it."""

import io
import json
import os
import subprocess
import sys
from datetime import date
from math import exp
from types import SimpleNamespace

import polars as pl
import pytest
from support import PENGUINS, close, python

import riskfit
from riskfit import cli

FORMULA = "log(body_mass_g) ~ flipper_length_mm + species"


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Gives what a command prints, or with `refused` its message."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, refused=False):
        monkeypatch.setattr(sys, "argv", ["riskfit", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        assert bool(stop.value.code) == refused, stop.value.code
        printed, run.told = capsys.readouterr()
        return stop.value.code if refused else printed

    return run


def test_ratios_are_printed_on_request(run):
    command = ["fit", PENGUINS, "sex ~ bill_depth_mm", "--loss", "logistic"]
    plain, ratios = (strict(run(*command, "--json", *x))["terms"] for x in ([], ["--exponentiate"]))
    names = ("estimate", "conf_low", "conf_high")
    close([ratios[1][x] for x in names], expected := [exp(plain[1][x]) for x in names])
    header, _, row = run(*command, "--exponentiate").split("\n\n")[2].split("\n")[:3]
    assert header.split()[1:5] == ["Odds", "ratio", "95%", "low"]
    close([*map(float, row.split()[1:4])], expected, 1e-3)
    assert "not ratios" in run("fit", PENGUINS, "year ~ sex", "--exponentiate", refused=True)


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_a_closed_pipe_does_not_lose_the_model(form, tmp_path):
    path, (reader, writer) = tmp_path / "model.json", os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "riskfit", "fit", PENGUINS, FORMULA, "--save", path, *form]
    subprocess.run(command, stdout=writer, check=False)
    os.close(writer)
    close(riskfit.load(path).coef, riskfit.fit(FORMULA, PENGUINS).coef)


def test_fit_prints_the_librarys_model(run):
    model = riskfit.fit(
        FORMULA + " + I(2 * flipper_length_mm)", PENGUINS, cluster="island", vcov="CR1"
    )
    arguments = "fit", PENGUINS, model.formula, "--cluster", "island", "--vcov", "cr1"
    assert run(*arguments) == f"{model}\n"
    assert strict(run(*arguments, "--json")) == {
        "model": model.glance().row(0, named=True),
        "terms": model.tidy().to_dicts(),
        "notes": list(model.notes),
    }


def test_predict_evaluate_and_compare(run):
    run("fit", PENGUINS, FORMULA, "--save", "m.json")
    model = riskfit.fit(FORMULA, PENGUINS)
    options = "predict", "m.json", PENGUINS, "--interval", 0.9, "--scale", "response"
    expected = model.predict_interval(PENGUINS, 0.9, scale="response")
    assert pl.read_csv(io.StringIO(run(*options))).equals(expected)
    assert strict(run(*options, "--json")) == expected.to_dicts()
    risk = strict(run("evaluate", "m.json", PENGUINS, "--json"))
    close([risk["n"], risk["dropped"], risk["risk"]], [model.n, 2, model.risk.training])
    assert "These are the 342 training rows" in run("evaluate", "m.json", PENGUINS)
    ranked = strict(run("compare", PENGUINS, "body_mass_g ~ year", "m.json", "--json"))
    assert [row["model"] for row in ranked["models"]] == ["m.json", "body_mass_g ~ year"]


def test_predict_says_when_its_numbers_are_logs(run):
    run("fit", PENGUINS, FORMULA, "--save", "m.json")
    assert run("predict", "m.json", PENGUINS).startswith("prediction\n8.1")
    assert "are logs" in run.told and "--scale response" in run.told
    run("predict", "m.json", PENGUINS, "--scale", "response")
    assert not run.told


def test_kept_columns_come_through_unchanged(run):
    table = pl.DataFrame(
        {
            "id": [2**62 + i for i in range(7)] + [None],
            "code": ["007", "=1+1", "NA", None] * 2,
            "born": [date(2001, 2, 3), None] * 4,
            "ok": [True, None, False, True] * 2,
            "day": [date(2024, 3, i + 1) for i in range(8)],
            "x": [0.1, 2, 3, None, 5, 6, 8, 7],
            "y": [1.0, 4, 2, 8, 5, 7, 3, 6],
        }
    )
    table.write_parquet("t.parquet")
    run("fit", "t.parquet", "y ~ x + day", "--save", "m.json")
    keep = [word for name in table.columns for word in ("--keep", name)]
    run("predict", "m.json", "t.parquet", "-o", "out.parquet", *keep)
    assert pl.read_parquet("out.parquet").drop("prediction").equals(table.cast({"day": pl.String}))


def test_standard_input_serves_the_fit_and_the_report(tmp_path):
    arguments = "-m", "riskfit", "fit", "-", FORMULA, "--report", tmp_path / "r.html"
    done = python(*arguments, input=PENGUINS.read_text())
    assert (done.returncode, done.stdout) == (0, f"{riskfit.fit(FORMULA, PENGUINS)}\n")
    assert "flipper_length_mm" in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_a_refusal_is_a_few_lines_on_standard_error():
    done = python("-m", "riskfit", "fit", PENGUINS, "body_mass ~ species")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert "Did you mean 'body_mass_g'?" in done.stderr


def test_refusals(run, tmp_path):
    (tmp_path / "p.csv").write_bytes(PENGUINS.read_bytes())
    run("fit", "p.csv", FORMULA, "--save", "m.json")
    for arguments, words in [
        (["fit", FORMULA, "p.csv"], "data comes first"),
        (["fit", "p.csv", FORMULA, "--save", "p.csv"], "also an input"),
        (["fit", "p.csv", FORMULA, "--report", "p.csv"], "also an input"),
        (["fit", "p.csv", FORMULA, "--memory", "lots"], "--memory"),
        (["fit", "p.csv", FORMULA, "--memory", "1e400GB"], "--memory"),
        (["fit", "p.csv", FORMULA, "--save", ""], "empty"),
        (["predict", "m.json", "p.csv", "-o", "m.json"], "extension"),
        (["predict", "m.json", "p.csv", "-o", "p.csv"], "also an input"),
        (["predict", "m.json", "p.csv", "--interval", 90], "between 0 and 1"),
        (["predict", "p.csv", "m.json"], "not a usable riskfit model"),
    ]:
        assert words in run(*arguments, refused=True)
    assert (tmp_path / "p.csv").read_bytes() == PENGUINS.read_bytes()


def test_a_users_text_cannot_drive_the_terminal(run):
    levels = ["\x1b[31mred", "[bold]a[/bold]", "\x1b]0;title\x07"]
    pl.DataFrame({"y\x1b[2J": range(30), "g\x9b": levels * 10}).write_parquet("t.parquet")
    printed = run("fit", "t.parquet", "`y\x1b[2J` ~ `g\x9b`")
    printed += run("compare", "t.parquet", "`y\x1b[2J` ~ .", "`y\x1b[2J` ~ 1")
    printed += run("fit", "t.parquet", "y ~ g", refused=True)
    assert printed.replace("\n", "").isprintable()
    assert "[[bold]a[/bold]]" in printed


@pytest.mark.parametrize("command", [[], ["fit"], ["predict"], ["evaluate"], ["compare"]])
def test_help_has_examples(run, command):
    assert "Examples:\n    riskfit " in run(*command, "--help")


def test_version(run):
    assert run("--version") == f"riskfit {riskfit.__version__}\n"


def test_windows_expands_no_argument(run, monkeypatch):
    monkeypatch.setattr("typer.core.os", SimpleNamespace(name="nt", environ={}))
    for name in ("a.csv", "b.csv"):
        pl.DataFrame({"y": [1, 2, 4, 3], "x": [1, 2, 3, 4]}).write_csv(name)
    printed = run("fit", "*.csv", "y ~ I(x %% 2)")
    assert printed == str(riskfit.fit("y ~ I(x %% 2)", ["a.csv", "b.csv"])) + "\n"
