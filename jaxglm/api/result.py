"""`Fit`: the result of a fit, which is a pytree. The work of its methods is in `analysis`."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..backend.control import is_traced
from ..backend.masking import guarded
from ..backend.pickling import Reduced, reduced
from ..backend.precision import Precision
from ..fitting import goodness
from ..fitting.description import Description, Record
from ..inference import effects, influence, needs, null, profile, residuals, simulation, wald
from ..inference.prediction import predict
from ..inference.profile import Profile
from ..inference.record import Estimates, namespace
from ..inference.reports import Interval
from ..models.derived import Structure, structure_of
from ..models.likelihood import Likelihood
from ..output.summary import Summary, has_numbers, summarise
from ..storage.record import Stored, store


class Totals(NamedTuple):
    """The statistics that need the rows. One that the model lacks is None."""

    loglik: Any
    deviance: Any


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, eq=False, repr=False)
class Fit(Estimates):
    """A fitted model. Arrays gain leading dimensions if it comes from `vmap` or `fit_many`.

    A method with an optional `X` uses the rows of the fit unless it is given some.
    """

    record: Record | None = None
    totals: Totals | None = None  # set once the fit has been parted from its rows

    @property
    def loglik(self) -> Any:
        """The log-likelihood, with the terms that the NLL leaves out."""
        if reason := goodness.why_no_loglik(self.likelihood):
            raise ValueError(f"there is no log-likelihood: {reason}")
        return self._total("loglik")

    @property
    def deviance(self) -> Any:
        if reason := goodness.why_no_deviance(self._form, self.kind):
            raise ValueError(f"there is no deviance: {reason}")
        return self._total("deviance")

    @property
    def aic(self) -> Any:
        """Akaike's criterion. A dispersion counts as a parameter."""
        return 2 * (self._count_parameters("AIC") - self.loglik)

    @property
    def bic(self) -> Any:
        """Schwarz's criterion, with `n_obs` as the sample size."""
        loglik, n = self.loglik, self.estimate.n_obs
        return self._count_parameters("BIC") * namespace(n).log(n.astype(loglik.dtype)) - 2 * loglik

    @property
    def null_deviance(self) -> Any:
        """The deviance of the model with no columns, but the same offset and weights."""
        return self._remembered("null_deviance", lambda: null.null_deviance(self))

    @property
    def row_labels(self) -> Any:
        """Which input row each residual and fitted value is of: its pandas label, or position."""
        data = needs.record(self, "row_labels").data
        return np.arange(data.X.shape[0]) if data.row_labels is None else data.row_labels

    @property
    def linear_predictor(self) -> Any:
        """Each row's η, with its offset."""
        return residuals.linear_predictor(self)

    @property
    def fitted(self) -> Any:
        """Each row's mean, or its class probabilities."""
        return residuals.fitted_means(self)

    @cached_property
    def kind(self) -> Structure:
        """What can be derived from the model's NLL."""
        return structure_of(
            self[(0,) * len(self.shape)].likelihood if self.shape else self.likelihood
        )

    def predict(self, X: Any, *, offset: Any = None, kind: str = "mean") -> Any:
        """The mean (or class probabilities), the `"linear"` predictor, or the `"class"`."""
        return predict(self, X, offset, kind)

    def predict_interval(
        self,
        X: Any,
        *,
        offset: Any = None,
        kind: str = "mean",
        level: float = 0.95,
        key: Array | None = None,
        weights: Any = None,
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

    def conf_int(self, level: float = 0.95, method: str = "wald", *, X: Any = None) -> Any:
        """`"wald"` or `"profile"` intervals, shaped as `params` with the two ends last."""
        ends = self.params_of(self._ends(level, method, X, extras=False))
        return namespace(ends).moveaxis(ends, 0, -1)

    def extra_conf_int(self, level: float = 0.95, method: str = "wald", *, X: Any = None) -> Any:
        """`conf_int` for the extras, by name."""
        named = self.extras_of(self._ends(level, method, X, extras=True))
        return {name: namespace(ends).moveaxis(ends, 0, -1) for name, ends in named.items()}

    def profile(
        self, name: str | int, *, level: float = 0.99, points: int = 21, X: Any = None
    ) -> Profile:
        """One parameter's profile likelihood, at even steps over its interval of this level."""
        return profile.profile(self, name, level, points, X)

    def residuals(self, kind: str = "deviance", *, X: Any = None) -> Any:
        """`"deviance"`, `"pearson"`, `"response"`, `"working"` or `"standardized"` residuals."""
        return residuals.residuals(self, kind, X)

    def leverage(self, X: Any = None) -> Any:
        """The diagonal of the hat matrix."""
        return influence.leverage(self, X)

    def cooks_distance(self, X: Any = None) -> Any:
        """How far the estimates move, in one step, when each row is left out."""
        return influence.cooks_distance(self, X)

    def simulate(
        self, key: Array, X: Any = None, *, offset: Any = None, weights: Any = None
    ) -> Any:
        """One response for each row, drawn at the estimates."""
        return simulation.simulate(self, key, X, offset, weights)

    def marginal_effects(
        self, X: Any = None, *, offset: Any = None, weights: Any = None, level: float = 0.95
    ) -> Interval:
        """The slope of the mean in each column of the design, averaged over rows."""
        return effects.marginal_effects(self, X, offset, weights, level)

    def average_difference(
        self, X: Any, baseline: Any, *, offset: Any = None, weights: Any = None, level: float = 0.95
    ) -> Interval:
        """The average mean over the rows of `X`, less that over those of `baseline`."""
        return effects.average_difference(self, X, baseline, offset, weights, level)

    def delta_method(self, fn: Callable[..., Any], *, level: float = 0.95) -> Interval:
        """A JAX function `fn(params, **extra)` at the estimates, with its standard errors."""
        return wald.delta_method(self, fn, level)

    def summary(self, level: float = 0.95) -> Summary:
        """The coefficient table and the fit's statistics, as text, HTML, LaTeX or a frame."""
        return summarise(self, level)

    def __getitem__(self, index: Any) -> "Fit":
        if not self.shape:
            raise TypeError("only a batch of fits can be indexed")
        if isinstance(index, int) and not -self.shape[0] <= index < self.shape[0]:
            raise IndexError(f"there is no fit {index} in a batch of {self.shape[0]}")
        return jax.tree.map(lambda leaf: leaf[index], self)

    def __repr__(self) -> str:
        return str(self.summary()) if has_numbers(self) else f"Fit({self.model.name}, traced)"

    def _repr_html_(self) -> str | None:
        return self.summary().html() if has_numbers(self) else None

    def tree_flatten(self) -> tuple[tuple[Any, ...], Description]:
        # The rows do not travel, so what needs them is computed now. Under jit it is dropped
        # again unless it is used.
        totals = self.totals or Totals(
            None if goodness.why_no_loglik(self.likelihood) else self.loglik,
            None if goodness.why_no_deviance(self._form, self.kind) else self.deviance,
        )
        return (self.likelihood, self.estimate, totals), self.description

    @classmethod
    def tree_unflatten(cls, description: Description, children: tuple[Any, ...]) -> "Fit":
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

    def _ends(self, level: float, method: str, X: Any, extras: bool) -> Any:
        if method == "profile":
            return profile.profile_intervals(self, level, X, extras)
        if method != "wald":
            raise ValueError(f'method must be "wald" or "profile", not {method!r}')
        needs.covariance(self, "a Wald interval")
        return self._wald_ends(level)

    def _count_parameters(self, purpose: str) -> Any:
        if self.description.penalised:
            raise ValueError(f"a penalised fit has no {purpose}: its parameters are not free")
        return self.estimate.n_params + self._form.dispersion

    def _total(self, name: str) -> Any:
        if self.totals is not None:
            return getattr(self.totals, name)
        return self._remembered(name, lambda: self._summed(name))

    def _summed(self, name: str) -> Any:
        record = needs.record(self, name)
        precision, kind = record.precision, self.kind

        def summed(likelihood: Likelihood, fitted: goodness.Fitted) -> Array:
            if name == "deviance":
                return goodness.deviance(likelihood, kind, fitted)
            deviance = (
                goodness.deviance(likelihood, kind, fitted) if self._form.dispersion else None
            )
            return goodness.loglik(likelihood, fitted, deviance)

        with precision.scope():
            if precision.traced:  # a failed fit must not poison the inputs that others share
                sound = jnp.isfinite(precision.cast(self.estimate.finite)).all()
                summed = partial(guarded, sound, summed)
            return precision.deliver(summed(self.likelihood, record.fitted))

    def _remembered(self, name: str, compute: Callable[[], Any]) -> Any:
        known = vars(self)
        value = known[name] if name in known else compute()
        if not is_traced(value):  # a tracer must not outlive the trace that asked for it
            known[name] = value
        return value


def _is_current(fit: Fit) -> bool:
    """Whether the model, traced now, is the one that was fitted."""
    then, structure = jax.tree.flatten(fit.likelihood)
    now, same = jax.tree.flatten(fit.model.traced(Precision(fit.likelihood.dtype)))
    # In a batch of fits, each leaf has leading dimensions.
    return operator.eq(same, structure) and all(
        np.all(a == b) for a, b in zip(then, now, strict=True)
    )
