"""Populations whose true risk is known, and experiments that test theory and riskfit on them."""

from riskfit.lab.experiments.approximation import approximation
from riskfit.lab.experiments.consistency import consistency
from riskfit.lab.experiments.coverage import coverage
from riskfit.lab.experiments.headroom import headroom
from riskfit.lab.experiments.likelihood import likelihood
from riskfit.lab.experiments.losses import losses
from riskfit.lab.experiments.overfitting import overfitting
from riskfit.lab.experiments.regret import regret
from riskfit.lab.experiments.squares import squares
from riskfit.lab.experiments.uniform import uniform
from riskfit.lab.intervals.audit import audit
from riskfit.lab.populations.base import Population
from riskfit.lab.populations.choice import population
from riskfit.lab.populations.named import RECIPES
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
