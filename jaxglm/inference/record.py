"""`FitRecord`: a finished fit, as every analysis sees it. `Fit` adds the analyses as methods."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from ..backend.arrays import Array, PyTree, namespace
from ..backend.control import is_traced
from ..backend.precision import Precision
from ..data.intake import Data
from ..fitting import goodness
from ..fitting.goodness import Totals
from ..matrices.rows import Rows
from ..problem.objective import Loss, Objective
from .estimates import NamedEstimates


class Observations(NamedTuple):
    """The rows that a fit keeps, outside its pytree. It owns η, y and the weights, but not X."""

    rows: Rows  # with no columns, and η as their offset
    loss: Loss
    point: Array  # the extras, after intercepts of zero
    data: Data
    precision: Precision

    @property
    def objective(self) -> Objective:
        return Objective(self.rows, self.loss)

    @property
    def eta(self) -> Array:
        """(predictors, rows), with the offset."""
        assert self.rows.offset is not None
        return self.rows.offset

    @property
    def extras(self) -> Array:
        return self.loss.scaling.layout.extras_of(self.point)


@dataclass(frozen=True, eq=False, repr=False)
class FitRecord(NamedEstimates):
    """The estimates, with the rows or else with the statistics that needed them."""

    observations: Observations | None = None
    totals: Totals | None = None  # set once the fit has been parted from its rows
    _known: dict[str, Array] = field(default_factory=dict, init=False)

    @property
    def loglik(self) -> Array:
        """The log-likelihood, with the terms that the NLL leaves out."""
        if reason := goodness.why_no_loglik(self.likelihood):
            raise ValueError(f"there is no log-likelihood: {reason}")
        return self._total("loglik", goodness.loglik)

    @property
    def deviance(self) -> Array:
        if reason := goodness.why_no_deviance(self.likelihood):
            raise ValueError(f"there is no deviance: {reason}")
        return self._total("deviance", goodness.deviance)

    @property
    def aic(self) -> Array:
        """Akaike's criterion. A dispersion counts as a parameter."""
        return 2 * (self._count_parameters("AIC") - self.loglik)

    @property
    def bic(self) -> Array:
        """Schwarz's criterion, with `n_obs` as the sample size."""
        loglik, n = self.loglik, self.estimate.n_obs
        return self._count_parameters("BIC") * namespace(n).log(n.astype(loglik.dtype)) - 2 * loglik

    def observed(self, purpose: str) -> Observations:
        """The rows, or the error that says why they are gone."""
        if self.observations is None:
            raise ValueError(
                f"{purpose} needs the fit's rows, which a fit does not keep if it was saved, "
                "pickled, streamed, batched or passed through jit. Use the result of jg.fit or "
                "jg.glm itself"
            )
        return self.observations

    def _count_parameters(self, purpose: str) -> Array:
        if self.description.penalised:
            raise ValueError(f"a penalised fit has no {purpose}: its parameters are not free")
        return self.estimate.n_params + self.likelihood.form.dispersion

    def _total(self, name: str, total: Callable[[Objective, Array], Array]) -> PyTree:
        if self.totals is not None:
            return getattr(self.totals, name)

        def summed() -> Array:
            seen = self.observed(name)
            with seen.precision.scope():
                return seen.precision.deliver(total(seen.objective, seen.point))

        return self._remembered(name, summed)

    def _remembered(self, name: str, compute: Callable[[], Array]) -> Array:
        value = self._known[name] if name in self._known else compute()
        if not is_traced(value):  # a tracer must not outlive the trace that asked for it
            self._known[name] = value
        return value
