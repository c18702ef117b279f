"""A fit's numbers, as the user sees them. Nothing here needs rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..backend.control import is_traced
from ..backend.masking import root_of
from ..fitting.description import Description
from ..fitting.driver import Estimate
from ..models.likelihood import Form, Likelihood
from ..models.model import Model
from ..solvers.search import History
from ..status import Status
from .distributions import critical_value, two_sided


@dataclass(frozen=True, eq=False, repr=False)
class Estimates:
    """The part of `Fit` that names and shapes the flat vectors of an `Estimate`."""

    description: Description
    likelihood: Likelihood
    estimate: Estimate

    @property
    def model(self) -> Model:
        return self.description.model

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each row of `params`."""
        return ("intercept",) * self.description.intercept + self.description.column_names

    @property
    def params(self) -> Any:
        """The coefficients, intercept first. One that diverges is ±inf."""
        return self.params_of(self.flat)

    @property
    def intercept(self) -> Any:
        """The intercept, which is zero if the fit has none."""
        k = self._form.predictors
        return self.flat[..., :k] if self._has_columns else self.flat[..., 0][()]

    @property
    def coef(self) -> Any:
        """`params` without the intercept."""
        return self.params_of(self.flat, intercept=False)

    @property
    def extra(self) -> dict[str, Any]:
        """The model's extra parameters, by name."""
        return self.extras_of(self.flat)

    @property
    def cov(self) -> Any:
        """The covariance, in the order of `params.ravel()` with extras last, or None."""
        skipped = 0 if self.description.intercept else self._form.predictors
        return None if self.estimate.cov is None else self.estimate.cov[..., skipped:, skipped:]

    @property
    def se(self) -> Any:
        """Standard errors, shaped as `params`, or None if the fit has no covariance."""
        return None if self.estimate.cov is None else self.params_of(self._errors)

    @property
    def extra_se(self) -> dict[str, Any] | None:
        return None if self.estimate.cov is None else self.extras_of(self._errors)

    @property
    def uses_t(self) -> bool:
        """Whether tests and intervals use t and F, as they do with an estimated dispersion."""
        return self._form.dispersion

    @property
    def statistic(self) -> Any:
        """Each coefficient over its standard error, or None if the fit has no covariance."""
        return None if self.estimate.cov is None else self.params_of(self._statistics)

    @property
    def pvalues(self) -> Any:
        """The two-sided p-values of `statistic`, or None."""
        if self.estimate.cov is None:
            return None
        return self.params_of(two_sided(self._statistics, self._reference_df))

    @property
    def dispersion(self) -> Any:
        """Pearson's estimate, or 1 for a model without one. It comes with the covariance."""
        return self.estimate.dispersion

    @property
    def aliased(self) -> Any:
        """Which coefficients were dropped, because their column depends on earlier ones."""
        return self.params_of(self.estimate.aliased)

    @property
    def separated(self) -> Any:
        """Which coefficients have no finite estimate."""
        return self.params_of(self.estimate.separated)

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
    def df_null(self) -> Any:
        """The residual degrees of freedom of the model with no columns."""
        held = self._form.predictors * (not self.description.intercept)
        fitted = self._form.size - held
        return _plain(self.estimate.n_obs - fitted, int)

    @property
    def history(self) -> History | None:
        """The iterates and their mean losses, if the solver was asked to record them."""
        history = self.estimate.history
        return history and History(self.params_of(history.params), history.loss)

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch dimensions: empty for a single fit."""
        return np.shape(self.estimate.status)

    @property
    def _form(self) -> Form:
        return self.likelihood.form

    @property
    def _has_columns(self) -> bool:
        return self._form.predictors > 1 or self.model.symmetric is not None

    @property
    def flat(self) -> Any:
        """All estimates in one vector: the intercept, even if it is held at zero, then as `cov`."""
        finite, direction = self.estimate.finite, self.estimate.direction
        xp = namespace(finite)
        return xp.where(
            direction == 0, finite, xp.where(direction > 0, np.inf, -np.inf).astype(finite.dtype)
        )

    @property
    def _errors(self) -> Any:
        cov: Any = self.estimate.cov
        variances = cov.diagonal(axis1=-2, axis2=-1)
        return root_of(variances) if isinstance(cov, jax.Array) else np.sqrt(variances)

    @property
    def _statistics(self) -> Any:
        with np.errstate(all="ignore"):
            return self.flat / self._errors

    @property
    def _reference_df(self) -> Any:
        return (self.estimate.n_obs - self.estimate.n_params)[..., None] if self.uses_t else None

    def _wald_ends(self, level: float) -> Any:
        reach = critical_value(level, self._reference_df, self._errors) * self._errors
        return namespace(reach).stack([self.flat - reach, self.flat + reach])

    def params_of(self, flat: Any, intercept: bool | None = None) -> Any:
        """The part of a vector like `flat` that is shaped as `params`."""
        k = self._form.predictors
        first = 0 if (self.description.intercept if intercept is None else intercept) else k
        coefs = flat[..., first : flat.shape[-1] - self._form.extras]
        return (
            coefs.reshape(*coefs.shape[:-1], coefs.shape[-1] // k, k)
            if self._has_columns
            else coefs
        )

    def extras_of(self, flat: Any) -> dict[str, Any]:
        """The named extras in a vector like `flat`."""
        extras = self._form.extras
        return self._form.name_extras(flat[..., -extras:]) if extras else {}


def namespace(array: Any) -> Any:
    """The module that made an array: `jax.numpy` or NumPy."""
    return jnp if isinstance(array, jax.Array) else np


def _plain(value: Any, convert: Callable[[int], Any]) -> Any:
    return value if is_traced(value) or np.ndim(value) else convert(int(value))
