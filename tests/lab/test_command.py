"""riskfit lab, as a user runs it."""

import json
import sys
from dataclasses import replace

import pytest
from support import PENGUINS, python

from riskfit import lab
from riskfit.cli import main


@pytest.fixture
def run(monkeypatch, capsys):
    """A function that gives the exit status or message, and the output."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["riskfit", "lab", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, capsys.readouterr().out

    return run


def test_the_list_has_every_experiment_and_population(run):
    status, output = run()
    assert status == 0
    assert all(name in output for name in (*lab.EXPERIMENTS, *lab.POPULATIONS))


def test_json_is_the_functions_result(run):
    options = ["--population", "t5", "-p", 4, "--sizes", "40,20", "--replicates", 5, "--seed", 3]
    found = json.loads(run("regret", *options, "--json")[1])
    result = lab.regret("t5", p=4, sizes=[20, 40], replicates=5, seed=3)
    assert (found["table"], found["conclusion"]) == (result.table.to_dicts(), result.conclusion)


def test_a_table_and_a_plot(run, tmp_path):
    formula, path = "body_mass_g ~ flipper_length_mm", tmp_path / "squares.svg"
    found = run("squares", "--data", PENGUINS, "--formula", formula, "-n", 9, "--plot", path)
    assert found == (0, f"{lab.squares((PENGUINS, formula), n=9)}\n")
    assert "<svg" in path.read_text()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("regrets", "Did you mean 'regret'"),
        ("--sizes 50", "Name an experiment"),
        ("regret --population normal", "no population called 'normal'"),
        ("regret --sizes 1,000", "--sizes takes"),
        ("regret --sizes many", "--sizes takes"),
        ("squares --sizes 10,20", "one sample size"),
        ("squares --replicates 5", "--replicates is not an option of squares"),
        ("regret --audit", "--audit is an option of coverage"),
        ("coverage --audit --population t5", "--population is not an option of coverage --audit"),
        ("regret --data a.csv", "both --data and --formula"),
        ("regret --sheet one", "need --data"),
        ("coverage --plot figure.doc", "format"),
        ("coverage --plot no/such/figure.png", "folder does not exist"),
    ],
)
def test_bad_options_are_refused_by_name(run, arguments, words):
    message, output = run(*arguments.split())
    assert words in message
    assert not output


@pytest.mark.parametrize(("misses", "status"), [(0, 0), (1, "Error: The audit failed.")])
def test_a_miss_fails_the_audit_after_it_prints(run, monkeypatch, misses, status):
    result = replace(lab.squares(), facts={"misses": misses})
    monkeypatch.setattr(lab, "audit", lambda seed, workers: result)
    assert run("coverage", "--audit") == (status, f"{result}\n")


def test_nothing_slow_is_loaded_before_it_is_needed():
    code = """
import sys
from riskfit.cli import app
assert "riskfit.lab" not in sys.modules
app(["lab", "squares", "--json"], standalone_mode=False)
assert not {"matplotlib", "scipy.stats"} & set(sys.modules)
"""
    done = python("-c", code)
    assert done.returncode == 0, done.stderr
