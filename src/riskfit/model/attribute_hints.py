"""Pointers from what statsmodels and scikit-learn call things to what riskfit does."""

from typing import Any

import numpy as np

from riskfit.errors import RiskfitError

_HERE = {
    "print(model)": ("summary", "summary2"),
    "model.coef, in the order of model.terms, or model.tidy()": ("params", "coef_", "intercept_"),
    "model.se or model.tidy()": ("bse",),
    "model.tidy()": ("pvalues", "tvalues", "conf_int"),
    "model.vcov": ("cov_params",),
    "model.glance()": ("rsquared", "rsquared_adj", "aic", "bic", "llf"),
    "model.n": ("nobs",),
    "model.augment(data)": ("resid", "fittedvalues", "get_influence"),
    "model.predict_interval(data)": ("get_prediction",),
    "model.test(hypothesis)": ("f_test", "t_test", "wald_test", "wald_test_terms"),
    "model.slopes(data, column)": ("get_margeff",),
    "model.evaluate(data)": ("score",),
    "the model as it is, since riskfit.fit has fitted it": ("fit",),
}


def missing_attribute(name: str) -> AttributeError:
    pointers = [f". Use {here}." for here, names in _HERE.items() if name in names]
    return AttributeError(f"'Model' object has no attribute {name!r}" + "".join(pointers))


class ByPosition(np.ndarray[Any, np.dtype[np.float64]]):
    """A plain array in all but one thing: indexed by a name, it says where names can be used."""

    def __getitem__(self, index: Any) -> Any:
        names = index if isinstance(index, list | tuple) else [index]
        if any(isinstance(name, str) for name in names):
            raise RiskfitError(
                "This array is indexed by position, in the order of model.terms. For names, use "
                "model.tidy() or dict(zip(model.terms, model.coef))."
            )
        return np.asarray(self)[index]

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]

    def __repr__(self) -> str:
        return repr(np.asarray(self))
