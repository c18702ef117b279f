"""A fit's numbers, as the user sees them. Nothing here needs rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from ..backend.arrays import Array, PyTree, namespace
from ..backend.control import is_traced
from ..backend.masking import root_of
from ..fitting.description import Description
from ..fitting.estimate import Estimate
from ..models.likelihood import Form, Likelihood
from ..models.model import Model
from ..solvers.search import History
from ..status import Status
from .distributions import critical_value, two_sided

Whole = TypeVar("Whole", bound=int)


@dataclass(frozen=True, eq=False, repr=False)
class NamedEstimates:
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
    def params(self) -> Array:
        """The coefficients, intercept first. One that diverges is ±inf."""
        return self.params_of(self.flat)

    @property
    def intercept(self) -> Array:
        """The intercept, which is zero if the fit has none."""
        intercepts = self.description.layout.table(self.flat)[..., 0, :]
        return intercepts if self._has_columns else intercepts[..., 0][()]

    @property
    def coef(self) -> Array:
        """`params` without the intercept."""
        return self.params_of(self.flat, intercept=False)

    @property
    def extra(self) -> dict[str, Array]:
        """The model's extra parameters, by name."""
        return self.extras_of(self.flat)

    @property
    def cov(self) -> Array | None:
        """The covariance, in the order of `params.ravel()` with extras last, or None."""
        first = self.description.layout.first
        return None if self.estimate.cov is None else self.estimate.cov[..., first:, first:]

    @property
    def se(self) -> Array | None:
        """Standard errors, shaped as `params`, or None if the fit has no covariance."""
        return None if self.estimate.cov is None else self.params_of(self._errors)

    @property
    def extra_se(self) -> dict[str, Array] | None:
        return None if self.estimate.cov is None else self.extras_of(self._errors)

    @property
    def uses_t(self) -> bool:
        """Whether tests and intervals use t and F, as they do with an estimated dispersion."""
        return self._form.dispersion

    @property
    def statistic(self) -> Array | None:
        """Each coefficient over its standard error, or None if the fit has no covariance."""
        return None if self.estimate.cov is None else self.params_of(self._statistics)

    @property
    def pvalues(self) -> Array | None:
        """The two-sided p-values of `statistic`, or None."""
        if self.estimate.cov is None:
            return None
        return self.params_of(two_sided(self._statistics, self._reference_df))

    @property
    def dispersion(self) -> Array | None:
        """Pearson's estimate, or 1 for a model without one. It comes with the covariance."""
        return self.estimate.dispersion

    @property
    def aliased(self) -> Array:
        """Which coefficients were dropped, because their column depends on earlier ones."""
        return self.params_of(self.estimate.aliased)

    @property
    def separated(self) -> Array:
        """Which coefficients have no finite estimate."""
        return self.params_of(self.estimate.separated)

    @property
    def status(self) -> Status | Array:
        """A `Status`, or an array of their values if the fit is traced or batched."""
        return _plain(self.estimate.status, Status)

    @property
    def converged(self) -> bool | Array:
        return self.status == Status.CONVERGED

    @property
    def n_iter(self) -> int | Array:
        return _plain(self.estimate.n_iter, int)

    @property
    def n_obs(self) -> int | Array:
        """The number of rows whose weight is not zero."""
        return _plain(self.estimate.n_obs, int)

    @property
    def df_resid(self) -> int | Array:
        return _plain(self.estimate.n_obs - self.estimate.n_params, int)

    @property
    def df_null(self) -> int | Array:
        """The residual degrees of freedom of the model with no columns."""
        return _plain(self.estimate.n_obs - (self._form.size - self.description.layout.first), int)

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
    def flat(self) -> Array:
        """All estimates in one vector: the intercept, even if it is held at zero, then as `cov`."""
        finite, direction = self.estimate.finite, self.estimate.direction
        xp = namespace(finite)
        return xp.where(
            direction == 0, finite, xp.where(direction > 0, np.inf, -np.inf).astype(finite.dtype)
        )

    @property
    def _errors(self) -> Array:
        cov: PyTree = self.estimate.cov
        variances = cov.diagonal(axis1=-2, axis2=-1)
        return root_of(variances)

    @property
    def _statistics(self) -> Array:
        with np.errstate(all="ignore"):
            return self.flat / self._errors

    @property
    def _reference_df(self) -> Array | None:
        return (self.estimate.n_obs - self.estimate.n_params)[..., None] if self.uses_t else None

    def _wald_ends(self, level: float) -> Array:
        reach = critical_value(level, self._reference_df, self._errors) * self._errors
        return namespace(reach).stack([self.flat - reach, self.flat + reach])

    def params_of(self, flat: Array, intercept: bool | None = None) -> Array:
        """The part of a vector like `flat` that is shaped as `params`."""
        shown = self.description.intercept if intercept is None else intercept
        table = self.description.layout.table(flat)[..., 0 if shown else 1 :, :]
        return table if self._has_columns else table[..., 0]

    def extras_of(self, flat: Array) -> dict[str, Array]:
        """The named extras in a vector like `flat`."""
        if not self._form.extras:
            return {}
        return self._form.name_extras(self.description.layout.extras_of(flat))


def _plain(value: Array, convert: Callable[[int], Whole]) -> Whole | Array:
    return value if is_traced(value) or np.ndim(value) else convert(int(value))
