"""Fitted values and residuals, as R defines them. They need η but no X."""

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from ..backend.arrays import Array, namespace
from ..fitting import goodness
from ..matrices.rows import Block
from ..models import derived
from ..models.likelihood import Likelihood
from ..problem.objective import Loss, every_row
from . import needs
from .influence import leverage
from .record import FitRecord

KINDS = ("deviance", "pearson", "response", "working", "standardized")


def linear_predictor(fit: FitRecord) -> Array:
    """See `Fit.linear_predictor`."""
    seen = fit.observed("linear_predictor")
    with seen.precision.scope():
        return seen.precision.deliver(seen.eta.T if fit.params.ndim > 1 else seen.eta[0])


def fitted_means(fit: FitRecord) -> Array:
    """See `Fit.fitted`."""
    seen = fit.observed("fitted")
    with seen.precision.scope():
        return seen.precision.deliver(seen.rows.collect(_means, seen.loss, seen.point).T)


def residuals(fit: FitRecord, kind: str, X: object) -> Array:
    """See `Fit.residuals`."""
    if kind not in KINDS:
        raise ValueError(f"kind must be one of {KINDS}, not {kind!r}")
    seen = fit.observed("a residual")
    if kind == "standardized":
        variance = needs.dispersion(fit, "a standardized residual") * (1 - leverage(fit, X))
        with seen.precision.scope():
            xp = namespace(variance)
            return residuals(fit, "deviance", None) / xp.sqrt(
                xp.where(variance > 0, variance, xp.nan)
            )
    if kind == "deviance" and (reason := goodness.why_no_deviance(fit.likelihood)):
        raise ValueError(f'there are no deviance residuals: {reason}. Try kind="response"')
    row = {"deviance": _side, "pearson": _pearson, "response": _response, "working": _working}[kind]
    with seen.precision.scope():
        values = seen.rows.collect(_residuals, Partial(row), seen.loss, seen.point)
        return seen.precision.deliver(values.T)


def _means(block: Block, loss: Loss, point: Array) -> Array:
    return loss.likelihood.over_rows(derived.mean, loss.local(block, point, every_row(block)).u)


def _residuals(block: Block, row: Partial, loss: Loss, point: Array) -> Array:
    u = loss.local(block, point, every_row(block)).u
    xp, values = namespace(u), loss.likelihood.over_rows(row.func, u, block.y)
    if row.func not in (_side, _pearson):
        return values
    squares = goodness.unit_deviances(block, loss, point) if row.func is _side else block.weights
    return xp.where(block.keep, values * xp.sqrt(squares), 0)


def _response(likelihood: Likelihood, u: Array, y: Array) -> Array:
    mean = derived.mean(likelihood, u)
    if (classes := likelihood.structure.classes) and mean.shape == (classes,):
        return (jnp.arange(classes) == y) - mean
    if mean.shape != y.shape:
        raise ValueError("there are no response residuals: y and its mean differ in shape")
    return y - mean


def _pearson(likelihood: Likelihood, u: Array, y: Array) -> Array:
    """(y − μ)/√V(μ), from the score, which keeps its digits where μ rounds to y."""
    score, information = _score_and_information(likelihood, u, y)
    size = jnp.where(score == 0, 0, jnp.abs(score) / jnp.sqrt(information))
    return _side(likelihood, u, y) * size


def _working(likelihood: Likelihood, u: Array, y: Array) -> Array:
    score, information = _score_and_information(likelihood, u, y)
    return -score / information


def _side(likelihood: Likelihood, u: Array, y: Array) -> Array:
    """The sign of y − μ. Without such a mean, the way that the row pulls its η."""
    if likelihood.form.predictors > 1:
        return jnp.ones((), u.dtype)
    if likelihood.structure.classes == 2:
        # Not y − μ, which rounds to zero in a row that is fitted well.
        shares = derived.probabilities(likelihood, u)
        pull = y * shares[0] - (1 - y) * shares[1]
    else:
        pull = -likelihood.score(u, y)[0]
    if likelihood.structure.affine:
        # The score is b(y − μ), and b is positive under a falling link such as 1/μ.
        slope = jax.jacfwd(likelihood.score, 1)(u, jnp.ones_like(y))[0]
        pull = jnp.where(slope > 0, -pull, pull)
    return jnp.where(pull < 0, -1, 1).astype(u.dtype)


def _score_and_information(likelihood: Likelihood, u: Array, y: Array) -> tuple[Array, Array]:
    if not derived.has_variance(likelihood):
        raise ValueError(
            "Pearson and working residuals need one predictor, and either two classes or a score "
            'that is affine in y. Try kind="deviance" or "response"'
        )
    return likelihood.score(u, y)[0], derived.information(likelihood, u)[0, 0]
