"""Populations whose true risk is known, and experiments that test theory and riskfit on them."""

from riskfit.lab.experiments.lines import approximation, likelihood, losses, squares
from riskfit.lab.experiments.polynomials import headroom, overfitting
from riskfit.lab.experiments.rates import consistency, regret, uniform
from riskfit.lab.intervals.audit import audit
from riskfit.lab.intervals.coverage import coverage
from riskfit.lab.populations.base import Population
from riskfit.lab.populations.choice import population
from riskfit.lab.populations.independent import RECIPES
from riskfit.lab.result import Result
from riskfit.lab.theory import regret_terms, uniform_gap, uniform_gap_point

POPULATIONS = tuple(RECIPES)
# In the order in which each builds on the last.
EXPERIMENTS = (
    "losses",
    "squares",
    "likelihood",
    "approximation",
    "consistency",
    "regret",
    "uniform",
    "overfitting",
    "headroom",
    "coverage",
)
__all__ = [
    "EXPERIMENTS",
    "POPULATIONS",
    "Population",
    "Result",
    "approximation",
    "audit",
    "consistency",
    "coverage",
    "headroom",
    "likelihood",
    "losses",
    "overfitting",
    "population",
    "regret",
    "regret_terms",
    "squares",
    "uniform",
    "uniform_gap",
    "uniform_gap_point",
]
