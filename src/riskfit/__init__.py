"""Linear regression as loss minimisation, with the risk on new data and an interval for it."""

from importlib import import_module
from types import ModuleType

from riskfit import losses, penalties
from riskfit.compare import assess, compare
from riskfit.errors import RiskfitError
from riskfit.fit import fit, fit_arrays, least_squares
from riskfit.model.model import Model, load
from riskfit.risk.estimate import Risk
from riskfit.tables import source

__version__ = "0.3.0"
__all__ = [
    "Model",
    "Risk",
    "RiskfitError",
    "assess",
    "compare",
    "fit",
    "fit_arrays",
    "least_squares",
    "load",
    "losses",
    "penalties",
    "source",
]


def __getattr__(name: str) -> ModuleType:
    """Modules that are slow to import load when they are first used."""
    if name in ("lab", "plots", "sklearn"):
        return import_module(f"riskfit.{name}")
    raise AttributeError(f"module 'riskfit' has no attribute {name!r}")
