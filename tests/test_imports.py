"""Imports point one way, and nothing slow loads before it is needed."""

import ast

import pytest
from support import PENGUINS, ROOT, python

SOURCE = ROOT / "src" / "riskfit"
BELOW = {
    "arrays": set(),
    "errors": set(),
    "hashing": set(),
    "spill": set(),
    "threads": set(),
    "penalties": set(),
    "losses": set(),
    "tables": {"spill"},
    "engine": {"spill"},
    "design": {"tables", "engine"},
    "solvers": {"engine", "losses", "penalties"},
    "inference": {"engine", "losses"},
    "model": {"tables", "engine", "design", "losses", "inference"},
    "fitting": {
        "tables",
        "engine",
        "design",
        "losses",
        "penalties",
        "solvers",
        "inference",
        "model",
    },
}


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
    allowed = BELOW[layer] | {layer, "arrays", "errors", "hashing", "threads"}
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
        "scipy",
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
