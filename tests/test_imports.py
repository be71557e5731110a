"""Imports point one way, and nothing slow loads before it is needed."""

import ast
from functools import cache
from graphlib import TopologicalSorter

import pytest
from support import PENGUINS, ROOT, python

SOURCE = ROOT / "src" / "riskfit"
EVERYWHERE = {"_native", "arrays", "errors", "spill", "threads", "thresholds"}
# Each layer may import those before it.
LAYERS = [
    "losses",
    "penalties",
    "tables",
    "passes",
    "design",
    "linalg",
    "risk",
    "solvers",
    "covariance",
    "holdout",
    "model",
    "export",
    "show",
    "flexible",
    "fitting",
    "check",
]
# `time` has a module for each step of a fit, so any layer may use it. Headroom fits a whole model.
ACROSS = {"time"}
HEADROOM = "riskfit.flexible.headroom"
BELOW = {layer: set(LAYERS[:i]) for i, layer in enumerate(LAYERS)}
BELOW |= {name: set() for name in EVERYWHERE - {"_native"}}


# `Model` is the face of `model`, `show` and headroom in `flexible`, and stands above them.
FACADE = "riskfit.model.model"
MODULES = {
    ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in SOURCE.rglob("*.py")
}


@cache
def imported(module):
    """The package's modules that one imports anywhere: in functions and for type checking too."""
    names = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, module
            for name in (f"{node.module}.{alias.name}" for alias in node.names):
                names.add(name if name in MODULES or name == "riskfit._native" else node.module)
        elif isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
    return names & MODULES.keys()


def layer_of(module):
    return f"{module}.".split(".")[1]


def test_no_imports_form_a_circle():
    assert len(imported(FACADE)) > 5
    TopologicalSorter({m: imported(m) for m in MODULES}).prepare()


@pytest.mark.parametrize("layer", sorted(BELOW))
def test_a_layer_imports_only_those_below_it(layer):
    modules = [module for module in MODULES if layer_of(module) == layer]
    assert modules
    for module in modules:
        allowed = BELOW[layer] | EVERYWHERE | ACROSS | {layer}
        allowed |= (
            {"export", "show", "flexible", "fitting", "check"}
            if module in (FACADE, HEADROOM)
            else set()
        )
        assert set(map(layer_of, imported(module))) <= allowed, module
        assert FACADE not in imported(module) or "show" in BELOW[layer], module


def test_every_folder_is_a_layer_or_a_face():
    faces = {"fit", "compare", "plots", "lab", "sklearn", "cli"}
    assert {path.stem for path in SOURCE.glob("[a-z]*") if path.suffix != ".typed"} == {
        *BELOW,
        *ACROSS,
        *faces,
    }


def test_a_fit_loads_nothing_that_it_does_not_need():
    code = "import sys, riskfit.cli; str(riskfit.fit(*sys.argv[1:])); print(*sys.modules)"
    loaded = set(python("-c", code, "year ~ sex", PENGUINS).stdout.split())
    assert "riskfit.cli" in loaded
    assert not loaded & {
        "matplotlib",
        "jinja2",
        "dask",
        "sklearn",
        "pandas",
        "sqlglot",
        "riskfit.lab",
    }


@pytest.mark.parametrize(
    ("package", "use", "extra"),
    [
        ("sklearn", "import riskfit.sklearn", "sklearn"),
        ("distributed", "import riskfit.cli.options as o; o.connect('a').__enter__()", "dask"),
    ],
)
def test_a_missing_extra_names_its_install_command(package, use, extra):
    done = python("-c", f"import sys; sys.modules[{package!r}] = None; {use}")
    assert f'pip install ".[{extra}]"' in done.stderr
