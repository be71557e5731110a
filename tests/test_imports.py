"""Imports point one way, and nothing slow loads before it is needed."""

import ast

import pytest
from support import PENGUINS, ROOT, python

SOURCE = ROOT / "src" / "riskfit"
EVERYWHERE = {"_native", "arrays", "distributions", "errors", "hashing", "spill", "threads"}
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
    "fitting",
]
BELOW = {layer: set(LAYERS[:i]) for i, layer in enumerate(LAYERS)}
BELOW |= {name: set() for name in EVERYWHERE - {"_native"}}


def imported(statements):
    """The package's own layers that these statements import, when they run."""
    for node in statements:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("riskfit"):
            yield from node.module.split(".")[1:2] or [alias.name for alias in node.names]
        elif isinstance(node, ast.Import):
            yield from (
                f"{a.name}.".split(".")[1] for a in node.names if a.name.startswith("riskfit")
            )


@pytest.mark.parametrize("layer", BELOW)
def test_a_layer_imports_only_those_below_it(layer):
    allowed = BELOW[layer] | EVERYWHERE | {layer}
    paths = [*SOURCE.glob(f"{layer}.py"), *SOURCE.glob(f"{layer}/**/*.py")]
    assert paths
    for path in paths:
        tree = ast.parse(path.read_text(encoding="utf-8"))
        assert set(imported(tree.body)) <= allowed, path
        # A result's methods may call on `show` to print or draw it.
        assert set(imported(ast.walk(tree))) <= allowed | {"show"}, path


def test_every_folder_is_a_layer_or_a_face():
    faces = {"show", "plots", "lab", "sklearn", "cli"}
    assert {path.stem for path in SOURCE.glob("[a-z]*") if path.suffix != ".typed"} == {
        *BELOW,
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
