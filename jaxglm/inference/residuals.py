"""Fitted values and residuals, as R defines them. They need η but no X."""

from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array

from ..fitting import goodness
from ..fitting.goodness import Fitted
from ..models import derived
from ..models.derived import Structure
from ..models.likelihood import Likelihood
from ..models.model import means
from . import needs
from .influence import leverage
from .refit import own_rows

if TYPE_CHECKING:
    from ..api.result import Fit

KINDS = ("deviance", "pearson", "response", "working", "standardized")


def linear_predictor(fit: "Fit") -> Any:
    """See `Fit.linear_predictor`."""
    record = needs.record(fit, "linear_predictor")
    with record.precision.scope():
        eta = own_rows(fit, record.fitted.eta.T)
        return eta if fit.params.ndim > 1 else eta[:, 0]


def fitted_means(fit: "Fit") -> Any:
    """See `Fit.fitted`."""
    record = needs.record(fit, "fitted")
    with record.precision.scope():
        return own_rows(fit, means(fit.likelihood, fit.kind, record.fitted.local.T))


def residuals(fit: "Fit", kind: str, X: Any) -> Any:
    """See `Fit.residuals`."""
    if kind not in KINDS:
        raise ValueError(f"kind must be one of {KINDS}, not {kind!r}")
    record = needs.record(fit, "a residual")
    if kind == "standardized":
        variance = needs.dispersion(fit, "a standardized residual") * (1 - leverage(fit, X))
        with record.precision.scope():
            scale = jax.lax.rsqrt(jnp.where(variance > 0, variance, jnp.nan))
            return record.precision.deliver(residuals(fit, "deviance", None) * scale)
    if kind == "deviance" and (reason := goodness.why_no_deviance(fit.likelihood.form, fit.kind)):
        raise ValueError(f'there are no deviance residuals: {reason}. Try kind="response"')
    with record.precision.scope():
        return own_rows(fit, _residuals(kind, fit.kind, fit.likelihood, record.fitted))


@partial(jax.jit, static_argnums=(0, 1))
def _residuals(name: str, kind: Structure, likelihood: Likelihood, fitted: Fitted) -> Array:
    row = {"deviance": _side, "pearson": _pearson, "response": _response, "working": _working}[name]
    values = jax.vmap(partial(row, likelihood, kind))(fitted.local.T, fitted.y)
    if name == "deviance":
        squares = goodness.unit_deviances(likelihood, kind, fitted)
    elif name == "pearson":
        squares = fitted.weights
    else:
        return values
    return jnp.where(fitted.weights == 0, 0, values * jnp.sqrt(squares))


def _response(likelihood: Likelihood, kind: Structure, u: Array, y: Array) -> Array:
    mean = derived.mean(likelihood, kind, u)
    if kind.classes and mean.shape == (kind.classes,):
        return (jnp.arange(kind.classes) == y) - mean
    if mean.shape != y.shape:
        raise ValueError("there are no response residuals: y and its mean differ in shape")
    return y - mean


def _pearson(likelihood: Likelihood, kind: Structure, u: Array, y: Array) -> Array:
    """(y − μ)/√V(μ), from the score, which keeps its digits where μ rounds to y."""
    score, information = _score_and_information(likelihood, kind, u, y)
    size = jnp.where(score == 0, 0, jnp.abs(score) / jnp.sqrt(information))
    return _side(likelihood, kind, u, y) * size


def _working(likelihood: Likelihood, kind: Structure, u: Array, y: Array) -> Array:
    score, information = _score_and_information(likelihood, kind, u, y)
    return -score / information


def _side(likelihood: Likelihood, kind: Structure, u: Array, y: Array) -> Array:
    """The sign of y − μ. Without such a mean, the way that the row pulls its η."""
    if likelihood.form.predictors > 1:
        return jnp.ones((), u.dtype)
    if kind.classes == 2:
        # Not y − μ, which rounds to zero in a row that is fitted well.
        shares = derived.probabilities(likelihood, 2, u)
        pull = y * shares[0] - (1 - y) * shares[1]
    else:
        pull = -likelihood.score(u, y)[0]
    if kind.affine:
        # The score is b(y − μ), and b is positive under a falling link such as 1/μ.
        slope = jax.jacfwd(likelihood.score, 1)(u, jnp.ones_like(y))[0]
        pull = jnp.where(slope > 0, -pull, pull)
    return jnp.where(pull < 0, -1, 1).astype(u.dtype)


def _score_and_information(
    likelihood: Likelihood, kind: Structure, u: Array, y: Array
) -> tuple[Array, Array]:
    if not derived.has_variance(likelihood, kind):
        raise ValueError(
            "Pearson and working residuals need one predictor, and either two classes or a score "
            'that is affine in y. Try kind="deviance" or "response"'
        )
    return likelihood.score(u, y)[0], derived.information(likelihood, kind, u)[0, 0]
