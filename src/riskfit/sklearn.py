"""scikit-learn estimators that estimate their own risk, and the risk of any other estimator."""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import signature
from typing import Any, Self
from warnings import warn

import numpy as np

from riskfit.arrays import Array, Floats, Integers
from riskfit.compare import compare
from riskfit.errors import RiskfitError, missing_extra
from riskfit.fit import fit_arrays
from riskfit.fitting.learners import BlackBox
from riskfit.fitting.response import Separated
from riskfit.losses import Family, Logistic, Loss, as_loss
from riskfit.model.matrices import cluster_vectors
from riskfit.risk.estimate import Risk

try:
    from sklearn import get_config
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone, is_classifier
    from sklearn.pipeline import Pipeline
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data
except ImportError as error:
    raise missing_extra("riskfit.sklearn", "sklearn") from error

__all__ = ["Learner", "RiskClassifier", "RiskRegressor"]

# No probability is nearer than this to 0 or 1, as in scikit-learn's log loss.
_LEAST_PROBABILITY = float(np.finfo(np.float64).eps)
_SLIGHT = "ridge:0.001"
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


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """What the regressor and the classifier share."""

    _coef: Floats

    def __init__(
        self,
        penalty: object = None,
        *,
        flexible: bool = False,
        fit_intercept: bool = True,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.penalty = penalty
        self.flexible = flexible
        self.fit_intercept = fit_intercept
        self.random_state = random_state

    def _fit(
        self, X: Any, y: Any, loss: object, penalty: object, weights: Any, groups: Any
    ) -> tuple[Floats, float]:
        """Sets the model and its risk, and gives the coefficients and the intercept."""
        state = self.random_state
        seed = int(state.randint(2**31)) if isinstance(state, np.random.RandomState) else state
        self.model_ = fit_arrays(
            X,
            y,
            intercept=self.fit_intercept,
            loss=loss,
            penalty=penalty,
            weights=None if weights is None else _check_sample_weight(weights, X, dtype=np.float64),
            cluster=None if groups is None else _group_codes(groups),
            flexible=self.flexible,
            names=getattr(self, "feature_names_in_", None),
            seed=seed or 0,
        )
        self.risk_, coefficients = self.model_.risk, np.nan_to_num(self.model_.coef)
        first = int(self.fit_intercept)
        return coefficients[first:], float(coefficients[:first].sum())

    @property
    def coef_(self) -> Floats:
        """A coefficient for each column. A flexible fit has none: see its `model_`."""
        if self.flexible:
            raise AttributeError("A flexible fit has curves, and no coef_. See its model_.")
        return self._coef

    def _rows(self, X: Any) -> Any:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, **_MATRIX)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class RiskRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """Linear regression under any of riskfit's losses and penalties.

    Parameters
    ----------
    loss : str or loss object, default="squared"
        Under "logistic" the response is 0 or 1, and a prediction is the probability of 1.
    penalty : str, penalty object or None, default=None
    flexible : bool, default=False
        Makes each column a curve, and adds the pairs that help. There is then no `coef_`.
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
        flexible: bool = False,
        fit_intercept: bool = True,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.loss = loss
        super().__init__(
            penalty, flexible=flexible, fit_intercept=fit_intercept, random_state=random_state
        )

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
        self._coef, self.intercept_ = self._fit(
            X, y, self.loss, self.penalty, sample_weight, groups
        )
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
        X = self._rows(X)
        return self.model_.predict(X)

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
        X = self._rows(X)
        return self.model_.predict_interval(X, level).select("lower", "upper").to_numpy()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = isinstance(as_loss(self.loss), Family)
        return tags


class RiskClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Logistic regression for two classes, with its log loss on new data as `risk_`.

    Its parameters and attributes are those of `RiskRegressor`, without `loss`. `coef_` has the
    shape (1, n_features), and is for the log odds of the second of the `classes_`. If a line
    separates the classes, no fit without a penalty is finite: it then warns, and uses slight ridge.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the coefficients, and estimate the log loss on new data.

        Args:
            X: As for `RiskRegressor`.
            y: Each row's class, of two.
            sample_weight: As for `RiskRegressor`.
            groups: As for `RiskRegressor`.

        Returns:
            The classifier itself, fitted.

        Example:
            >>> from riskfit.sklearn import RiskClassifier
            >>> X, y = [[0], [0], [0], [1], [1], [1]], list("aababb")
            >>> RiskClassifier().fit(X, y).classes_.tolist()
            ['a', 'b']
        """
        X, y = validate_data(self, X, y, ensure_min_samples=2, **_MATRIX)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if (count := len(self.classes_)) != 2:
            raise RiskfitError(
                f"Only binary classification is supported. y has {count} class{'es' * (count > 1)}."
                + " For more than two, use scikit-learn's OneVsRestClassifier." * (count > 2)
            )
        weights = _check_sample_weight(sample_weight, X, dtype=np.float64)
        if np.count_nonzero(np.bincount(codes, weights)) == 1:
            raise RiskfitError("Only one class has any weight, and a fit needs two.")
        try:
            coef, intercept = self._fit(X, codes, "logistic", self.penalty, sample_weight, groups)
        except Separated:
            warn(f"A line separates the classes, so penalty='{_SLIGHT}' is used.", stacklevel=2)
            coef, intercept = self._fit(X, codes, "logistic", _SLIGHT, sample_weight, groups)
        self._coef, self.intercept_ = coef[None], np.array([intercept])
        return self

    def decision_function(self, X: Any) -> Floats:
        """The log odds of the second class.

        Args:
            X: Rows with the columns of the fit.

        Returns:
            An array with one value for each row.

        Example:
            >>> from riskfit.sklearn import RiskClassifier
            >>> X, y = [[0], [0], [0], [1], [1], [1]], list("aababb")
            >>> RiskClassifier().fit(X, y).decision_function([[1]]).round(2).tolist()
            [0.69]
        """
        X = self._rows(X)
        return self.model_.predict(X, scale="link")

    def predict_proba(self, X: Any) -> Floats:
        """The probability of each class.

        Args:
            X: Rows with the columns of the fit.

        Returns:
            An array of shape (n_samples, 2), in the order of `classes_`.

        Example:
            >>> from riskfit.sklearn import RiskClassifier
            >>> X, y = [[0], [0], [0], [1], [1], [1]], list("aababb")
            >>> RiskClassifier().fit(X, y).predict_proba([[1]]).round(2).tolist()
            [[0.33, 0.67]]
        """
        return Logistic().mean(np.outer(self.decision_function(X), [-1, 1]))

    def predict(self, X: Any) -> Array:
        """The likelier class.

        Args:
            X: Rows with the columns of the fit.

        Returns:
            An array with one of the `classes_` for each row.

        Example:
            >>> from riskfit.sklearn import RiskClassifier
            >>> X, y = [[0], [0], [0], [1], [1], [1]], list("aababb")
            >>> RiskClassifier().fit(X, y).predict([[1]]).tolist()
            ['b']
        """
        second = self.decision_function(X) > 0
        return np.asarray(self.classes_[second.astype(int)])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


@dataclass(frozen=True, eq=False, repr=False)
class Learner(BlackBox):
    """Any scikit-learn estimator or pipeline, as an entry of `compare`.

    A clone of it is trained on each split, with any weights. A classifier is scored by
    `predict_proba` under the logistic and squared losses. The rows must fit in memory.

    Attributes:
        estimator: It is never changed.
        formula: The response, and the terms whose columns of numbers the estimator is given,
            without the intercept.
        raw: Give it the formula's columns as a pandas frame instead, with text as categories.
    """

    estimator: Any
    formula: str
    raw: bool = False

    def __post_init__(self) -> None:
        usable = all(hasattr(self.estimator, name) for name in ("fit", "predict", "get_params"))
        if not (usable and isinstance(self.formula, str)) or isinstance(self.estimator, type):
            raise RiskfitError(
                "Give a scikit-learn estimator and a formula, as in Learner(Ridge(), 'y ~ x + g')."
            )

    def __repr__(self) -> str:
        return f"{type(_last_step(self.estimator)[0]).__name__}: {self.formula}"

    def risk(self, data: Any, **options: Any) -> Risk:
        """The estimator's risk on new data, on the scale of the formula's response.

        Args:
            data: As for `fit`.
            **options: Those of `compare`, such as `loss`, `weights`, `cluster` and `time`.

        Returns:
            A `Risk`, with an `estimate`, its `interval()` and a `baseline`.

        Example:
            >>> from sklearn.neighbors import KNeighborsRegressor
            >>> learner = Learner(KNeighborsRegressor(), "body_mass_g ~ flipper_length_mm")
            >>> round(learner.risk("examples/penguins.csv").estimate ** 0.5, -2)
            400.0
        """
        return compare([self], data, **options)._risk

    def _trainer(self, loss: Loss, weighted: bool) -> Callable[[Any, Floats, Any, Any], Any]:
        last, prefix = _last_step(self.estimator)
        name, logistic = type(last).__name__, isinstance(loss, Logistic)
        # A search or another wrapper hands any further arguments on.
        takes = signature(last.fit).parameters.values()
        weighs = any(x.name == "sample_weight" or x.kind == x.VAR_KEYWORD for x in takes)
        if weighted and not weighs:
            raise RiskfitError(
                f"{name} takes no sample_weight, so it cannot be trained with weights. Use an "
                "estimator that does, or leave weights out."
            )
        classifies = isinstance(last, BaseEstimator) and is_classifier(last)
        by_probability = loss.predicts_mean and hasattr(self.estimator, "predict_proba")
        if logistic and classifies and not by_probability:
            raise RiskfitError(
                f"{name} has no predict_proba, which the logistic loss needs. Wrap it in "
                "CalibratedClassifierCV, or score its calls with loss='mismatch'."
            )
        key = ("" if get_config()["enable_metadata_routing"] else prefix) + "sample_weight"

        def predict(X: Any, y: Floats, weights: Floats, new: Any) -> Any:
            fitted = clone(self.estimator)
            fitted.fit(X, y, **{key: weights} if weighted else {})
            if by_probability:
                values = fitted.predict_proba(new)[:, : len(fitted.classes_)] @ fitted.classes_
            else:
                values = np.asarray(fitted.predict(new), np.float64)
            if logistic and 0 <= values.min() <= values.max() <= 1:
                return values.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
            return values

        return predict


def _last_step(estimator: Any) -> tuple[Any, str]:
    """The estimator at the end of any pipelines, and the prefix of its arguments."""
    prefix = ""
    while isinstance(estimator, Pipeline):
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    return estimator, prefix
