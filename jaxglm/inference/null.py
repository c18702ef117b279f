"""The null model: only the intercept, with the fit's offset and weights."""

from dataclasses import replace

import numpy as np

from ..backend.arrays import Array, join, namespace, to_numpy
from ..fitting import goodness
from ..fitting.driver import estimate
from ..fitting.newton import NewtonFit
from ..fitting.specification import Specification
from ..matrices.rows import Rows
from ..models.likelihood import Likelihood, holding
from ..problem.layout import Layout
from ..problem.objective import Objective
from ..solvers.newton import Newton
from ..status import Status
from .record import FitRecord
from .refit import rebuilt

_REACHED = np.array([Status.CONVERGED, Status.SEPARATED, Status.BOUNDARY], np.int32)


def null_deviance(fit: FitRecord) -> Array:
    """See `Fit.null_deviance`."""
    seen, likelihood = fit.observed("the null deviance"), fit.likelihood
    if reason := goodness.why_no_deviance(likelihood):
        raise ValueError(f"there is no null deviance: {reason}")
    with seen.precision.scope():
        # A deviance is measured at the fit's extras, unless the saturated fit is free of them.
        hold = not likelihood.structure.classes and likelihood.form.extras > 0
        point, rows = null_fit(fit, holding(likelihood, seen.extras) if hold else likelihood)
        point = join(point, seen.extras) if hold else point
        return seen.precision.deliver(goodness.deviance(Objective(rows, seen.loss), point))


def null_fit(fit: FitRecord, likelihood: Likelihood) -> tuple[Array, Rows]:
    """The null model's intercepts and extras, and its rows. Call it in the fit's scope."""
    seen, form = fit.observed("the null model"), likelihood.form
    # The offset is the caller's array, so it may have changed.
    offset = None if seen.data.offset is None else rebuilt(fit).rows.offset
    rows, layout = replace(seen.rows, offset=offset), Layout.of(form, 0, fit.description.intercept)
    if layout.first == layout.size:
        return np.zeros(form.predictors, likelihood.dtype), rows
    symmetric = likelihood.structure.classes == form.predictors
    spec = Specification(likelihood, layout, symmetric=symmetric)
    result = to_numpy(estimate(NewtonFit(Newton()), spec, rows)[0])
    return namespace(result.finite).where(
        (result.status == _REACHED).any(), result.finite, np.nan
    ), rows
