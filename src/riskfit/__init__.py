"""Linear regression as loss minimisation, with the risk on new data and an interval for it."""

from riskfit import losses
from riskfit.errors import RiskfitError
from riskfit.fitting.api import fit, fit_arrays, least_squares
from riskfit.fitting.assessment import assess
from riskfit.inference.risk import Risk
from riskfit.model.model import Model

__all__ = [
    "Model",
    "Risk",
    "RiskfitError",
    "assess",
    "fit",
    "fit_arrays",
    "least_squares",
    "losses",
]
