"""The null model: only the intercept, with the fit's offset and weights."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..data.placing import place
from ..fitting import goodness
from ..models.likelihood import Likelihood
from ..status import Status
from . import needs
from .refit import holding, problem_of

if TYPE_CHECKING:
    from ..api.result import Fit


def null_deviance(fit: "Fit") -> Any:
    """See `Fit.null_deviance`."""
    record, likelihood = needs.record(fit, "the null deviance"), fit.likelihood
    if reason := goodness.why_no_deviance(likelihood.form, fit.kind):
        raise ValueError(f"there is no null deviance: {reason}")
    with record.precision.scope():
        # A deviance is measured at the fit's extras, unless the saturated fit is free of them.
        hold = not fit.kind.classes and likelihood.form.extras > 0
        _, null = null_fit(fit, holding(likelihood, record.fitted.extras) if hold else likelihood)
        null = null._replace(extras=record.fitted.extras) if hold else null
        return record.precision.deliver(goodness.deviance(likelihood, fit.kind, null))


def null_fit(fit: "Fit", likelihood: Likelihood) -> tuple[Array, goodness.Fitted]:
    """The null model's intercepts and extras, and its rows. Call it in the fit's scope."""
    assert fit.record is not None
    data, fitted, precision = fit.record.data, fit.record.fitted, fit.record.precision
    form, n = likelihood.form, data.X.shape[0]
    if data.offset is not None:
        problem_of(fit)  # the offset is the caller's array, so it may have changed
    rows = place(replace(data, X=np.zeros((n, 0), precision.dtype), cluster=None), precision)
    y, weights = _resized(fitted.y, len(rows)), _resized(fitted.weights, len(rows))
    rows = replace(rows, y=y, weights=weights)
    if not fit.description.intercept and not form.extras:
        point = jnp.zeros(form.predictors, precision.dtype)
    else:
        symmetric = fit.kind.classes == form.predictors
        result = fit.record.refit(fit.model, likelihood, rows, symmetric)
        reached = jnp.array([Status.CONVERGED, Status.SEPARATED, Status.BOUNDARY]) == result.status
        point = jnp.where(reached.any(), result.finite, jnp.nan)
    eta = jnp.broadcast_to(point[: form.predictors, None], (form.predictors, len(rows)))
    eta = eta if rows.offset is None else eta + rows.offset.T
    return point, goodness.Fitted(eta, point[form.predictors :], y, weights)


def _resized(values: Any, size: int) -> Array:
    """Padded with zeros, or without its padding: a design's width decides how it is placed."""
    values = jnp.asarray(values)[:size]
    return jnp.pad(values, [(0, size - len(values))] + [(0, 0)] * (values.ndim - 1))
