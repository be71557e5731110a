"""Every public callable documents its arguments and its result, with an example that runs."""

import doctest
import inspect
import re
import shutil
from importlib import import_module

import pytest
from matplotlib import pyplot
from support import ROOT

import riskfit

SOURCE = ROOT / "src"
OWNERS = [riskfit.Model, riskfit.Risk, riskfit.load, riskfit.source]
OWNERS += [riskfit.fit, riskfit.fit_arrays, riskfit.least_squares, riskfit.assess, riskfit.compare]
for module in (riskfit.plots, riskfit.sklearn, riskfit.lab):
    OWNERS += [getattr(module, name) for name in module.__all__]


def members(owner):
    """A function itself, or the public methods and properties that riskfit gives a class."""
    if not inspect.isclass(owner):
        return [owner] if callable(owner) else []
    ours = [base for base in owner.__mro__ if base.__module__.startswith("riskfit")]
    found = [item for base in ours for name, item in vars(base).items() if name[0] != "_"]
    kept = [item for item in found if inspect.isfunction(item) or isinstance(item, property)]
    return [item for item in kept if getattr(item, "fget", item).__module__.startswith("riskfit")]


@pytest.mark.parametrize("owner", list(filter(callable, OWNERS)), ids=lambda owner: owner.__name__)
def test_arguments_result_and_example_are_documented(owner):
    for item in members(owner):
        text = inspect.getdoc(item)
        assert text, getattr(item, "fget", item)
        if not isinstance(item, property):
            signature = inspect.signature(item)
            for name in signature.parameters.keys() - {"self"}:
                assert re.search(rf"^ +\**{name}: ", text, re.M), (item, name)
            assert signature.return_annotation is None or "\nReturns:\n" in text, item
            assert "\nExample:\n    >>> " in text, item


@pytest.mark.parametrize(
    "name",
    [
        ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__")
        for path in sorted(SOURCE.rglob("*.py"))
        if " >>> " in path.read_text(encoding="utf-8")
    ],
)
def test_the_examples_run(name, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    results = doctest.testmod(import_module(name), extraglobs={"riskfit": riskfit})
    pyplot.close("all")
    assert results.attempted
    assert not results.failed
