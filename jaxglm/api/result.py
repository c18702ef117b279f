"""`Fit`: the result of a fit, which is a pytree. The work of its methods is in `inference`."""

import operator
from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np

from ..backend.arrays import Array, PyTree, namespace
from ..backend.pickling import Reduced, reduced
from ..backend.precision import Precision
from ..fitting import goodness
from ..fitting.description import Description
from ..fitting.goodness import Totals
from ..inference import effects, influence, needs, null, profile, residuals, simulation, wald
from ..inference.prediction import predict
from ..inference.profile import Profile
from ..inference.record import FitRecord
from ..inference.reports import Interval
from ..output.summary import Summary, has_numbers, summarise
from ..storage.record import Stored, store


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, eq=False, repr=False)
class Fit(FitRecord):
    """A fitted model. Arrays gain leading dimensions if it comes from `vmap` or `fit_many`.

    A method with an optional `X` uses the rows of the fit unless it is given some.
    """

    @property
    def null_deviance(self) -> Array:
        """The deviance of the model with no columns, but the same offset and weights."""
        return self._remembered("null_deviance", lambda: null.null_deviance(self))

    @property
    def row_labels(self) -> PyTree:
        """Which input row each residual and fitted value is of: its pandas label, or position."""
        data = self.observed("row_labels").data
        return np.arange(data.X.shape[0]) if data.row_labels is None else data.row_labels

    @property
    def linear_predictor(self) -> Array:
        """Each row's η, with its offset."""
        return residuals.linear_predictor(self)

    @property
    def fitted(self) -> Array:
        """Each row's mean, or its class probabilities."""
        return residuals.fitted_means(self)

    def predict(self, X: object, *, offset: object = None, kind: str = "mean") -> Array:
        """The mean (or class probabilities), the `"linear"` predictor, or the `"class"`."""
        return predict(self, X, offset, kind)

    def predict_interval(
        self,
        X: object,
        *,
        offset: object = None,
        kind: str = "mean",
        level: float = 0.95,
        key: Array | None = None,
        weights: object = None,
        draws: int = 10_000,
    ) -> Interval:
        """Intervals for the `"mean"`, the `"linear"` predictor, or a new `"response"`.

        The last is simulated, from a `key`, with `draws` for each row and the rows' `weights`.
        """
        if kind == "response":
            return simulation.prediction_interval(self, X, offset, level, key, weights, draws)
        if kind not in ("mean", "linear"):
            raise ValueError(f'kind must be "mean", "linear" or "response", not {kind!r}')
        if key is not None or weights is not None:
            raise ValueError('key and weights apply only to kind="response"')
        return effects.confidence_interval(self, X, offset, kind, level)

    def conf_int(self, level: float = 0.95, method: str = "wald", *, X: object = None) -> Array:
        """`"wald"` or `"profile"` intervals, shaped as `params` with the two ends last."""
        ends = self.params_of(self._ends(level, method, X, extras=False))
        return namespace(ends).moveaxis(ends, 0, -1)

    def extra_conf_int(
        self, level: float = 0.95, method: str = "wald", *, X: object = None
    ) -> dict[str, Array]:
        """`conf_int` for the extras, by name."""
        named = self.extras_of(self._ends(level, method, X, extras=True))
        return {name: namespace(ends).moveaxis(ends, 0, -1) for name, ends in named.items()}

    def profile(
        self, name: str | int, *, level: float = 0.99, points: int = 21, X: object = None
    ) -> Profile:
        """One parameter's profile likelihood, at even steps over its interval of this level."""
        return profile.profile(self, name, level, points, X)

    def residuals(self, kind: str = "deviance", *, X: object = None) -> Array:
        """`"deviance"`, `"pearson"`, `"response"`, `"working"` or `"standardized"` residuals."""
        return residuals.residuals(self, kind, X)

    def leverage(self, X: object = None) -> Array:
        """The diagonal of the hat matrix."""
        return influence.leverage(self, X)

    def cooks_distance(self, X: object = None) -> Array:
        """How far the estimates move, in one step, when each row is left out."""
        return influence.cooks_distance(self, X)

    def simulate(
        self, key: Array, X: object = None, *, offset: object = None, weights: object = None
    ) -> Array:
        """One response for each row, drawn at the estimates."""
        return simulation.simulate(self, key, X, offset, weights)

    def marginal_effects(
        self,
        X: object = None,
        *,
        offset: object = None,
        weights: object = None,
        level: float = 0.95,
    ) -> Interval:
        """The slope of the mean in each column of the design, averaged over rows."""
        return effects.marginal_effects(self, X, offset, weights, level)

    def average_difference(
        self,
        X: object,
        baseline: object,
        *,
        offset: object = None,
        weights: object = None,
        level: float = 0.95,
    ) -> Interval:
        """The average mean over the rows of `X`, less that over those of `baseline`."""
        return effects.average_difference(self, X, baseline, offset, weights, level)

    def delta_method(self, fn: Callable[..., Array], *, level: float = 0.95) -> Interval:
        """A JAX function `fn(params, **extra)` at the estimates, with its standard errors."""
        return wald.delta_method(self, fn, level)

    def summary(self, level: float = 0.95) -> Summary:
        """The coefficient table and the fit's statistics, as text, HTML, LaTeX or a frame."""
        return summarise(self, level)

    def __getitem__(self, index: PyTree) -> "Fit":
        if not self.shape:
            raise TypeError("only a batch of fits can be indexed")
        if isinstance(index, int) and not -self.shape[0] <= index < self.shape[0]:
            raise IndexError(f"there is no fit {index} in a batch of {self.shape[0]}")
        return jax.tree.map(lambda leaf: leaf[index], self)

    def __repr__(self) -> str:
        return str(self.summary()) if has_numbers(self) else f"Fit({self.model.name}, traced)"

    def _repr_html_(self) -> str | None:
        return self.summary().html() if has_numbers(self) else None

    def tree_flatten(self) -> tuple[PyTree, Description]:
        # The rows do not travel, so what needs them is computed now. Under jit it is dropped
        # again unless it is used.
        totals = self.totals or Totals(
            None if goodness.why_no_loglik(self.likelihood) else self.loglik,
            None if goodness.why_no_deviance(self.likelihood) else self.deviance,
        )
        return (self.likelihood, self.estimate, totals), self.description

    @classmethod
    def tree_unflatten(cls, description: Description, children: PyTree) -> "Fit":
        likelihood, estimate, totals = children
        return cls(description, likelihood, estimate, None, totals)

    def __reduce__(self) -> Reduced:
        return reduced("fit", self._stored()._asdict())

    def _stored(self) -> Stored:
        (likelihood, estimate, totals), description = self.tree_flatten()
        if not self.model.pure and not _is_current(self):
            raise ValueError(
                "this fit cannot be stored: a value that its model reads has changed since"
            )
        return store(description, likelihood.dtype, estimate, totals.loglik, totals.deviance)

    def _ends(self, level: float, method: str, X: object, extras: bool) -> Array:
        if method == "profile":
            return profile.profile_intervals(self, level, X, extras)
        if method != "wald":
            raise ValueError(f'method must be "wald" or "profile", not {method!r}')
        needs.covariance(self, "a Wald interval")
        return self._wald_ends(level)


def _is_current(fit: Fit) -> bool:
    """Whether the model, traced now, is the one that was fitted."""
    then, structure = jax.tree.flatten(fit.likelihood)
    now, same = jax.tree.flatten(fit.model.traced(Precision(fit.likelihood.dtype)))
    # In a batch of fits, each leaf has leading dimensions.
    return operator.eq(same, structure) and all(
        np.all(a == b) for a, b in zip(then, now, strict=True)
    )
