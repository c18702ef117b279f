"""The one place where a finished fit raises or warns. The stages only set flags."""

import numpy as np

from ..backend.arrays import Array, to_numpy
from ..backend.warning import warn_caller
from ..data.intake import Data, find_fault
from ..data.placing import own_share
from ..models.likelihood import Likelihood
from ..models.model import Model
from ..solvers.choice import Solver, complaint
from ..status import FitWarning, Status
from .result import Fit

_MOST_NAMES = 12
NO_START = (
    "the NLL or its derivatives are not finite at any starting point that was tried: "
    "pass a valid one as init, or rescale values that overflow"
)


def explain_invalid(data: Data, model: Model, likelihood: Likelihood) -> str:
    """Why these rows could not be fitted. Call it inside the precision's scope."""
    if (share := own_share(data)) is None:
        return invalid_row(data, model, likelihood) or NO_START
    counts = share.weights is None or share.weights.any()
    fault = invalid_row(share, model, likelihood) if counts else None
    return (
        fault or f"another process holds a row that cannot be fitted, and names it; or {NO_START}"
    )


def invalid_row(data: Data, model: Model, likelihood: Likelihood) -> str | None:
    """What is wrong with the first bad row, if there is one."""
    form, dtype, likelihood = likelihood.form, likelihood.dtype, to_numpy(likelihood)
    if fault := find_fault(data, model, likelihood):
        return fault
    # A user's NLL may declare no range, and show it only by never being finite.
    y = np.asarray(data.y, dtype)
    hopeless = np.ones(len(y), bool) if data.weights is None else np.asarray(data.weights) != 0
    for eta in (-30, -1, -1e-3, 1e-3, 0.5, 1, 30):
        u = np.append(np.full(form.predictors, eta), likelihood.extra_start).astype(dtype)
        hopeless &= ~np.isfinite(likelihood.derivatives(u[:, None], y.T, 0).loss)
    if not hopeless.any():
        return None
    row = int(hopeless.argmax())
    label = row if data.row_labels is None else data.row_labels[row]
    return f"y is outside the model's range: row {label} is {y[row]}, where the NLL is not finite"


def warn_about(fit: Fit, solver: Solver | None) -> None:
    """Say what the user should know of a single, concrete fit."""
    status = Status(int(fit.status))
    if fit.estimate.aliased.any():
        warn(
            f"dropped {_listed(fit, fit.aliased)}: linearly dependent on earlier columns, "
            "so the coefficient is 0 and the standard error NaN"
        )
    if status == Status.SEPARATED:
        warn(
            f"separation: there is no finite estimate for {_listed(fit, fit.separated)}. The fit "
            "is the limit, and the other estimates hold. For finite estimates, use firth=True "
            "or a penalty"
        )
    elif status == Status.BOUNDARY:
        extras = [name for name, value in fit.extra.items() if np.isinf(value).any()]
        names = ", ".join(filter(None, [_listed(fit, fit.separated), *extras]))
        edge = (
            f"{names} is infinite" if names else "some rows' η is where the NLL stops being finite"
        )
        warn(
            f"the optimum is on the boundary: {edge}. The estimates are the limit, and the usual "
            "standard errors and tests may not hold"
        )
    elif status == Status.MAX_ITER and solver is None and not fit.likelihood.form.is_likelihood:
        warn(f"did not converge: epoch {fit.n_iter} still made mistakes; the classes may overlap")
    elif message := complaint(status, int(fit.n_iter), solver):
        warn(message)


def warn(message: str) -> None:
    """Issue a `FitWarning`, at the first caller outside the package."""
    warn_caller(message, FitWarning)


def _listed(fit: Fit, mask: Array) -> str:
    rows = np.flatnonzero(np.asarray(mask).reshape(len(fit.names), -1).any(axis=1))
    more = f" and {len(rows) - _MOST_NAMES} more" if len(rows) > _MOST_NAMES else ""
    return ", ".join(fit.names[row] for row in rows[:_MOST_NAMES]) + more
