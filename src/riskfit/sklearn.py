"""A scikit-learn regressor that also estimates its own risk on new data."""

from typing import Any, Self

import numpy as np

from riskfit.arrays import Floats, Integers
from riskfit.errors import RiskfitError, missing_extra
from riskfit.fit import fit_arrays
from riskfit.losses import Family, as_loss
from riskfit.model.matrices import cluster_vectors

try:
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data
except ImportError as error:
    raise missing_extra("riskfit.sklearn", "sklearn") from error

__all__ = ["RiskRegressor"]

_MATRIX = {"dtype": [np.float64, np.float32], "accept_sparse": "csr"}


def _group_codes(groups: Any) -> Integers | list[Integers]:
    """Numbers for the groups, so that no label is read as a gap or as another's spelling."""
    codes = []
    for own in cluster_vectors(groups).values():
        labels = np.asarray(own, dtype=object if isinstance(own, list | tuple) else None)
        try:
            if (labels.dtype == object and None in labels.tolist()) or (labels != labels).any():
                raise TypeError
            codes.append(np.unique(labels, return_inverse=True)[1])
        except TypeError:
            raise RiskfitError(
                "groups contains NaN or None, or mixes text with numbers. Give each row a group."
            ) from None
    return codes if codes[1:] else codes[0]


class RiskRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Linear regression under any of riskfit's losses and penalties.

    Parameters
    ----------
    loss : str or loss object, default="squared"
        Under "logistic" the response is 0 or 1, and a prediction is the probability of 1.
    penalty : str, penalty object or None, default=None
    fit_intercept : bool, default=True
    random_state : int, RandomState or None, default=0
        Fixes the folds. None is the same as 0, so that a fit always repeats.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        0 for an aliased column.
    intercept_ : float
    risk_ : riskfit.Risk
    model_ : riskfit.Model

    Examples
    --------
    >>> from riskfit.sklearn import RiskRegressor
    >>> X, y = [[0], [1], [2], [3]], [0, 2, 1, 3]
    >>> round(RiskRegressor().fit(X, y).risk_.estimate, 2)
    1.33
    """

    def __init__(
        self,
        loss: object = "squared",
        penalty: object = None,
        *,
        fit_intercept: bool = True,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.loss = loss
        self.penalty = penalty
        self.fit_intercept = fit_intercept
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the coefficients, and estimate the risk on new data.

        Args:
            X: A matrix, sparse or not, or a frame of numbers, with a row for each observation.
            y: The response.
            sample_weight: A weight for each row.
            groups: Each row's group. Whole groups are then left out to estimate the risk. Any
                text is a group, even `NA`, and NaN or None is an error.

        Returns:
            The regressor itself, fitted.

        Example:
            >>> from riskfit.sklearn import RiskRegressor
            >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
            >>> RiskRegressor().fit(X, y).coef_.round(6).tolist()
            [2.0]
        """
        X, y = validate_data(self, X, y, y_numeric=True, ensure_min_samples=2, **_MATRIX)
        state = self.random_state
        self.model_ = fit_arrays(
            X,
            y,
            intercept=self.fit_intercept,
            loss=self.loss,
            penalty=self.penalty,
            weights=None
            if sample_weight is None
            else _check_sample_weight(sample_weight, X, dtype=np.float64),
            cluster=None if groups is None else _group_codes(groups),
            names=getattr(self, "feature_names_in_", None),
            seed=int(state.randint(2**31))
            if isinstance(state, np.random.RandomState)
            else state or 0,
        )
        coefficients = np.nan_to_num(self.model_.coef)
        self.coef_ = coefficients[int(self.fit_intercept) :]
        self.intercept_ = float(coefficients[0]) if self.fit_intercept else 0.0
        self.risk_ = self.model_.risk
        return self

    def predict(self, X: Any) -> Floats:
        """Predict the response of new rows.

        Args:
            X: Rows with the columns of the fit.

        Returns:
            An array with one value for each row.

        Example:
            >>> from riskfit.sklearn import RiskRegressor
            >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
            >>> RiskRegressor().fit(X, y).predict([[10]]).round(6).tolist()
            [21.0]
        """
        check_is_fitted(self)
        return self.model_.predict(validate_data(self, X, reset=False, **_MATRIX))

    def predict_interval(self, X: Any, level: float = 0.95) -> Floats:
        """Intervals for the response of new rows, from the held-out errors of similar predictions.

        Args:
            X: Rows with the columns of the fit.
            level: The share of new rows that should fall inside, between 0 and 1.

        Returns:
            An array of shape (n_samples, 2), with each row's lower and upper end.

        Example:
            >>> from riskfit.sklearn import RiskRegressor
            >>> X, y = [[i] for i in range(40)], [i + (-1) ** i for i in range(40)]
            >>> RiskRegressor().fit(X, y).predict_interval([[20]], 0.9).round().tolist()
            [[19.0, 21.0]]
        """
        check_is_fitted(self)
        ends = self.model_.predict_interval(validate_data(self, X, reset=False, **_MATRIX), level)
        return ends.select("lower", "upper").to_numpy()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.positive_only = isinstance(as_loss(self.loss), Family)
        return tags
