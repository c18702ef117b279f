"""Leverage and Cook's distance, for any likelihood.

A row has information W and score s in its local parameters, and the fit gives those the
covariance C. Its leverage is tr(WC), and leaving it out moves the fit by one Newton step on
(I − WC)⁻¹s. For a GLM these are R's `hatvalues` and `cooks.distance`.
"""

from dataclasses import replace

import jax.numpy as jnp

from ..backend.arrays import Array
from ..backend.kernels import per_row
from ..backend.tolerances import EXACT_FIT
from ..matrices.rows import Block
from ..models.derived import has_variance
from ..models.likelihood import holding
from ..problem.information import Information
from ..problem.objective import Loss, Objective
from . import needs
from .record import FitRecord
from .refit import rebuilt, whitening


def leverage(fit: FitRecord, X: object) -> Array:
    """See `Fit.leverage`."""
    return _influence(fit, X, "leverage")[0]


def cooks_distance(fit: FitRecord, X: object) -> Array:
    """See `Fit.cooks_distance`."""
    return _influence(fit, X, "Cook's distance")[1] / needs.dispersion(fit, "Cook's distance")


def _influence(fit: FitRecord, X: object, purpose: str) -> tuple[Array, Array]:
    needs.unpenalised(fit, purpose)
    precision, likelihood = fit.observed(purpose).precision, fit.likelihood
    # A model that is a GLM once its extras are known has them held, as `glm.nb` does.
    information = Information(expected=has_variance(likelihood) and not likelihood.form.classes)
    with precision.scope():
        rows, loss, point, free = rebuilt(fit, X)
        if information.expected and (layout := loss.scaling.layout).extras:
            scaling = loss.scaling._replace(layout=replace(layout, extras=0))
            loss = loss._replace(
                likelihood=holding(likelihood, layout.extras_of(point)), scaling=scaling
            )
            point, free = point[: layout.n_coefs], free[: layout.n_coefs]
        root, _ = whitening(Objective(rows, loss), point, free, information)
        leverages, shifts = rows.collect(_of_rows, loss, point, root, information)
        return precision.deliver((leverages, shifts / free.sum(dtype=shifts.dtype)))


def _of_rows(
    block: Block, loss: Loss, point: Array, root: Array, information: Information
) -> tuple[Array, Array]:
    local, n = loss.local(block, point), len(block.weights)
    curvatures = information.of_rows(block, loss, local).reshape(-1, n)
    covariances = loss.scaling.local_covariance(local.design, root, root, n).reshape(-1, n)
    rows = loss.derivatives(block, local, 1).score, curvatures, covariances
    return per_row(_of_row, None, rows, (1, 1, 1), local.keep)


def _of_row(_: None, score: Array, curvature: Array, covariance: Array) -> tuple[Array, Array]:
    covariance = covariance.reshape(len(score), -1)
    hat = curvature.reshape(len(score), -1) @ covariance
    if len(score) > 1:
        pull = jnp.linalg.solve(jnp.eye(len(score), dtype=hat.dtype) - hat, score)
        return jnp.trace(hat), pull @ covariance @ pull
    # A row that is fitted exactly has a residual of 0 over 0.
    exact = jnp.abs(1 - hat[0, 0]) < EXACT_FIT(hat)
    pull = score / jnp.where(exact, jnp.nan, 1 - hat[0])
    return jnp.where(exact, 1, hat[0, 0]), pull @ covariance @ pull
