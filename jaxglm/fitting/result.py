"""`Fit`: the result of a fit, which is a pytree."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..control import is_traced
from ..inference import goodness
from ..models.derived import Kind, kind_of
from ..models.likelihood import Form, Likelihood
from ..models.model import Model
from ..precision import Precision
from ..solvers.search import History
from ..status import Status
from .description import Description, Record
from .prediction import predict
from .stages import Estimate


class Totals(NamedTuple):
    """The statistics that need the rows. One that the model lacks is None."""

    loglik: Any
    deviance: Any


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model. Arrays gain leading dimensions if it comes from `vmap` or `fit_many`."""

    description: Description
    likelihood: Likelihood
    estimate: Estimate
    record: Record | None = None
    totals: Totals | None = None  # set once the fit has been parted from its rows

    @property
    def model(self) -> Model:
        return self.description.model

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each row of `params`."""
        columns = self.description.columns
        named = tuple(f"x{j}" for j in range(columns)) if isinstance(columns, int) else columns
        return ("intercept",) * self.description.intercept + named

    @property
    def params(self) -> Any:
        """The coefficients, intercept first. One that diverges is ±inf."""
        return self._table(self._values)

    @property
    def intercept(self) -> Any:
        """The intercept, which is zero if the fit has none."""
        k = self._form.predictors
        return self._values[..., :k] if self._has_columns else self._values[..., 0][()]

    @property
    def coef(self) -> Any:
        """`params` without the intercept."""
        return self._table(self._values, intercept=False)

    @property
    def extra(self) -> dict[str, Any]:
        """The model's extra parameters, by name."""
        return self._extras(self._values)

    @property
    def cov(self) -> Any:
        """The covariance, in the order of `params.ravel()` with extras last, or None."""
        skipped = 0 if self.description.intercept else self._form.predictors
        return None if self.estimate.cov is None else self.estimate.cov[..., skipped:, skipped:]

    @property
    def se(self) -> Any:
        """Standard errors, shaped as `params`, or None if the fit has no covariance."""
        return None if self.estimate.cov is None else self._table(self._errors)

    @property
    def extra_se(self) -> dict[str, Any] | None:
        return None if self.estimate.cov is None else self._extras(self._errors)

    @property
    def dispersion(self) -> Any:
        """Pearson's estimate, or 1 for a model without one. It comes with the covariance."""
        return self.estimate.dispersion

    @property
    def aliased(self) -> Any:
        """Which coefficients were dropped, because their column depends on earlier ones."""
        return self._table(self.estimate.aliased)

    @property
    def separated(self) -> Any:
        """Which coefficients have no finite estimate."""
        return self._table(self.estimate.separated)

    @property
    def status(self) -> Any:
        """A `Status`, or an array of their values if the fit is traced or batched."""
        return _plain(self.estimate.status, Status)

    @property
    def converged(self) -> Any:
        return self.status == Status.CONVERGED

    @property
    def n_iter(self) -> Any:
        return _plain(self.estimate.n_iter, int)

    @property
    def n_obs(self) -> Any:
        """The number of rows whose weight is not zero."""
        return _plain(self.estimate.n_obs, int)

    @property
    def df_resid(self) -> Any:
        return _plain(self.estimate.n_obs - self.estimate.n_params, int)

    @property
    def history(self) -> History | None:
        """The iterates and their mean losses, if the solver was asked to record them."""
        history = self.estimate.history
        return history and History(self._table(history.params), history.loss)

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

    @cached_property
    def kind(self) -> Kind:
        """What can be derived from the model's NLL."""
        return kind_of(self[(0,) * len(self.shape)].likelihood if self.shape else self.likelihood)

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch dimensions: empty for a single fit."""
        return np.shape(self.estimate.status)

    def predict(self, X: Any, *, offset: Any = None, kind: str = "mean") -> Any:
        """The mean (or class probabilities), the `"linear"` predictor, or the `"class"`."""
        return predict(self, X, offset, kind)

    def __getitem__(self, index: Any) -> "Fit":
        if not self.shape:
            raise TypeError("only a batch of fits can be indexed")
        if isinstance(index, int) and not -self.shape[0] <= index < self.shape[0]:
            raise IndexError(f"there is no fit {index} in a batch of {self.shape[0]}")
        return jax.tree.map(lambda leaf: leaf[index], self)

    def __repr__(self) -> str:
        return f"Fit({self.model.name}, status={self.status!r}, params={self.params})"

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

    def __reduce__(self) -> tuple[Any, ...]:
        # A trace cannot be stored, so the model is traced again when it is loaded.
        (likelihood, estimate, totals), description = self.tree_flatten()
        leaves, structure = jax.tree.flatten(jax.device_get(likelihood))
        now, same = jax.tree.flatten(self.model.traced(Precision(likelihood.dtype)))
        if not self.model.pure and (
            same != structure
            or any(
                np.shape(a) == np.shape(b) and np.any(a != b)
                for a, b in zip(leaves, now, strict=True)
            )
        ):
            raise ValueError(
                "this fit cannot be pickled: a value that its model reads has changed since"
            )
        return _restore, (
            description,
            likelihood.dtype,
            leaves,
            *jax.device_get((estimate, totals)),
        )

    @property
    def _form(self) -> Form:
        return self.likelihood.form

    @property
    def _has_columns(self) -> bool:
        return self._form.predictors > 1 or self.model.symmetric is not None

    @property
    def _values(self) -> Any:
        finite, direction = self.estimate.finite, self.estimate.direction
        xp = _namespace(finite)
        return xp.where(
            direction == 0, finite, xp.where(direction > 0, np.inf, -np.inf).astype(finite.dtype)
        )

    @property
    def _errors(self) -> Any:
        cov: Any = self.estimate.cov
        return _namespace(cov).sqrt(cov.diagonal(axis1=-2, axis2=-1))

    def _table(self, flat: Any, intercept: bool | None = None) -> Any:
        k = self._form.predictors
        first = 0 if (self.description.intercept if intercept is None else intercept) else k
        coefs = flat[..., first : flat.shape[-1] - self._form.extras]
        return (
            coefs.reshape(*coefs.shape[:-1], coefs.shape[-1] // k, k)
            if self._has_columns
            else coefs
        )

    def _extras(self, flat: Any) -> dict[str, Any]:
        return self._form.name_extras(flat[..., flat.shape[-1] - self._form.extras :])

    def _count_parameters(self, purpose: str) -> Any:
        if self.description.penalised:
            raise ValueError(f"a penalised fit has no {purpose}: its parameters are not free")
        return self.estimate.n_params + self._form.dispersion

    def _total(self, name: str) -> Any:
        if self.totals is not None:
            return getattr(self.totals, name)
        assert self.record is not None
        fitted, precision, known = self.record.fitted, self.record.precision, vars(self)
        if name in known:
            return known[name]
        with precision.scope():
            if name == "deviance":
                value = goodness.deviance(self.likelihood, self.kind, fitted)
            else:
                deviance = self.deviance if self._form.dispersion else None
                value = goodness.loglik(self.likelihood, fitted, deviance)
            value = precision.deliver(value)
        if not is_traced(value):  # a tracer must not outlive the trace that asked for it
            known[name] = value
        return value


def _namespace(array: Any) -> Any:
    return jnp if isinstance(array, jax.Array) else np


def _plain(value: Any, convert: Callable[[int], Any]) -> Any:
    return value if is_traced(value) or np.ndim(value) else convert(int(value))


def _restore(
    description: Description, dtype: np.dtype, leaves: list[Any], estimate: Estimate, totals: Totals
) -> Fit:
    structure = jax.tree.structure(description.model.traced(Precision(dtype)))
    return Fit(description, jax.tree.unflatten(structure, leaves), estimate, None, totals)
