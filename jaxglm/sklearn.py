"""scikit-learn estimators for any model."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Self

import numpy as np

from .api.fit import fit
from .backend.arrays import Scalar
from .backend.optional import require
from .data.frames import is_frame
from .models.classification import logistic, softmax
from .models.continuous import gaussian
from .models.model import Function, Model, as_model
from .problem.penalties import ElasticNet
from .solvers.choice import Solver

if not TYPE_CHECKING:
    require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

__all__ = ["GLMClassifier", "GLMRegressor"]


class _GLM(BaseEstimator):
    def __init__(
        self,
        model: Model | Function | None = None,
        *,
        alpha: Scalar = 0.0,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        solver: Solver | None = None,
    ) -> None:
        self.model = model
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.solver = solver

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _checked(self, X: object, y: object, **rules: bool) -> tuple[object, np.ndarray]:
        # A frame stays one, so that its categorical columns stay codes.
        if is_frame(X):
            checked = validate_data(self, y=y, **rules)
            return validate_data(self, X, skip_check_array=True), checked
        return validate_data(self, X, y, accept_sparse="csr", **rules)

    def _fit(self, model: Model, X: object, y: np.ndarray, weights: object, offset: object) -> Self:
        self.fit_ = fit(
            model,
            X,
            y,
            weights=None if weights is None else np.asarray(weights),
            offset=offset,
            intercept=self.fit_intercept,
            penalty=ElasticNet(self.alpha, self.l1_ratio) if np.any(self.alpha) else None,
            solver=self.solver,
            cov=None,
        )
        self.coef_, self.intercept_ = self.fit_.coef.T, self.fit_.intercept
        self.n_iter_ = self.fit_.n_iter
        return self

    def _mean(self, X: object, offset: object) -> np.ndarray:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, skip_check_array=is_frame(X), accept_sparse="csr")
        mean = np.asarray(self.fit_.predict(X, offset=offset))
        for row in np.argwhere(np.isnan(mean))[:1, 0]:
            raise ValueError(f"row {row} holds NaN, or lies outside the model's domain")
        return mean


class GLMRegressor(RegressorMixin, _GLM):
    """Predicts a model's mean. The whole `Fit` is `fit_`.

    Args:
        model: A `Model` or a function `nll(eta, y)`. The default is `gaussian()`.
        alpha: The strength of `ElasticNet(alpha, l1_ratio)`: a number, or one for each column.
        l1_ratio: 0 is ridge, and 1 is the lasso.
        fit_intercept: Whether to estimate one.
        solver: As for `fit`.
    """

    def fit(
        self, X: object, y: object, sample_weight: object = None, offset: object = None
    ) -> Self:
        model = gaussian() if self.model is None else as_model(self.model)
        X, y = self._checked(X, y, y_numeric=True, multi_output=model.responses > 1)
        return self._fit(model, X, y, sample_weight, offset)

    def predict(self, X: object, offset: object = None) -> np.ndarray:
        return self._mean(X, offset)

    def score(
        self, X: object, y: object, sample_weight: object = None, offset: object = None
    ) -> float:
        """R², as for any regressor."""
        return r2_score(y, self.predict(X, offset), sample_weight=sample_weight)


class GLMClassifier(ClassifierMixin, _GLM):
    """Predicts a model's classes. Its arguments are those of `GLMRegressor`.

    The default model is `logistic()` for two classes and `softmax` for more. The default `alpha`
    is a light ridge, since classes that can be separated have no finite fit without one.
    """

    def __init__(
        self,
        model: Model | Function | None = None,
        *,
        alpha: Scalar = 1e-4,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        solver: Solver | None = None,
    ) -> None:
        super().__init__(
            model, alpha=alpha, l1_ratio=l1_ratio, fit_intercept=fit_intercept, solver=solver
        )

    def fit(
        self, X: object, y: object, sample_weight: object = None, offset: object = None
    ) -> Self:
        X, y = self._checked(X, y)
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"y must hold at least two classes, not the one class {classes[0]}")
        model = self._model_for(len(classes))
        # A model that names its classes has its own order, and any other takes them sorted.
        labels: list[Hashable] = list(model.classes or (0, 1))
        positions = list(range(len(labels)))
        is_named = labels != positions
        self._order = [labels.index(c) for c in classes if c in labels] if is_named else positions
        if len(self._order) != len(classes) or len(labels) != len(classes):
            raise ValueError(
                f"y has the classes {classes.tolist()}, but the {model.name} model has {labels}"
            )
        self._fit(model, X, y if is_named else codes, sample_weight, offset)
        self.classes_ = classes
        self.coef_, self.intercept_ = np.atleast_2d(self.coef_), np.atleast_1d(self.intercept_)
        if len(self.coef_) == len(classes):
            self.coef_, self.intercept_ = self.coef_[self._order], self.intercept_[self._order]
        return self

    def predict_proba(self, X: object, offset: object = None) -> np.ndarray:
        mean = self._mean(X, offset)
        return (np.column_stack([1 - mean, mean]) if mean.ndim == 1 else mean)[:, self._order]

    def predict(self, X: object, offset: object = None) -> np.ndarray:
        best = self.predict_proba(X, offset).argmax(axis=1)
        return self.classes_[best]

    def score(
        self, X: object, y: object, sample_weight: object = None, offset: object = None
    ) -> float:
        """Accuracy, as for any classifier."""
        return accuracy_score(y, self.predict(X, offset), sample_weight=sample_weight)

    def _model_for(self, count: int) -> Model:
        if self.model is not None:
            return as_model(self.model)
        return logistic() if count == 2 else softmax(count)
