"""What an analysis needs of a fit, and the error that says why it is missing."""

import numpy as np

from ..backend.arrays import Array, Scalar
from ..backend.control import is_traced
from ..backend.precision import Precision, precision_of
from ..fitting.covariance import SANDWICHES
from ..models.likelihood import Likelihood
from .record import FitRecord


def single(fit: FitRecord, purpose: str) -> None:
    if fit.shape:
        raise ValueError(f"{purpose} needs a single fit, not a batch: index it, or use jax.vmap")


def unpenalised(fit: FitRecord, purpose: str) -> None:
    if fit.description.penalised or not fit.likelihood.form.is_likelihood:
        what = "a penalised fit" if fit.description.penalised else "a loss that is no likelihood"
        raise ValueError(f"{purpose} does not apply to {what}")


def covariance(fit: FitRecord, purpose: str) -> Array:
    """The covariance of the flat estimates, which always have an intercept."""
    unpenalised(fit, purpose)
    if fit.estimate.cov is None:
        raise ValueError(f"{purpose} needs a covariance, but this fit was made with cov=None")
    return fit.estimate.cov


def dispersion(fit: FitRecord, purpose: str) -> Scalar:
    if not fit.likelihood.form.dispersion:
        return 1.0
    if fit.dispersion is None:
        raise ValueError(
            f"{purpose} needs the dispersion, which is not estimated under a penalty or cov=None"
        )
    return fit.dispersion


def maximum_likelihood(fit: FitRecord, purpose: str) -> None:
    """Refuse a fit whose likelihood cannot be compared with that of another point."""
    unpenalised(fit, purpose)
    if is_traced(fit.estimate):
        raise ValueError(f"{purpose} cannot be traced: call it outside jit, vmap and grad")
    fit.observed(purpose)
    if fit.description.firth:
        raise ValueError(f"{purpose} does not apply to a Firth fit, which is no maximum")
    if fit.description.cov in SANDWICHES:
        raise ValueError(
            f"{purpose} trusts the likelihood, so it would ignore this fit's robust or clustered "
            'covariance. Use a Wald method, or fit with cov="model"'
        )


def digits(fit: FitRecord, nll: Scalar, purpose: str) -> None:
    """Refuse to take differences of a summed NLL whose rounding would show in them."""
    dtype = fit.likelihood.dtype
    if np.finfo(dtype).eps * abs(float(nll)) > 0.01 * dispersion(fit, purpose):
        advice = "fit in float64, or " if dtype != np.float64 else ""
        raise ValueError(
            f"{purpose} needs small differences of the log-likelihood, which is too large for "
            f"{dtype} to show them: {advice}use a Wald method"
        )


def precision(fit: FitRecord, *data: object) -> tuple[Precision, Likelihood]:
    """The precision of a call that joins a fit with new data, and the likelihood in it."""
    chosen = precision_of(fit.estimate.finite, settings=data)
    same = chosen.dtype == fit.likelihood.dtype
    return chosen, fit.likelihood if same else fit.model.traced(chosen)
