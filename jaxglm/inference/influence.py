"""Leverage and Cook's distance, for any likelihood.

A row has information W and score s in its local parameters, and the fit gives those the
covariance C. Its leverage is tr(WC), and leaving it out moves the fit by one Newton step on
(I − WC)⁻¹s. For a GLM these are R's `hatvalues` and `cooks.distance`.
"""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array

from ..backend.linalg import epsilon
from ..matrices.rows import Rows
from ..models.derived import has_variance
from ..problem.information import Information, local_covariance, row_score
from ..problem.objective import Terms, weighted
from . import needs
from .refit import Problem, holding, own_rows, problem_of, whitening

if TYPE_CHECKING:
    from ..api.result import Fit


def leverage(fit: "Fit", X: Any) -> Any:
    """See `Fit.leverage`."""
    return _influence(fit, X, "leverage", 0)


def cooks_distance(fit: "Fit", X: Any) -> Any:
    """See `Fit.cooks_distance`."""
    return _influence(fit, X, "Cook's distance", 1) / needs.dispersion(fit, "Cook's distance")


def _influence(fit: "Fit", X: Any, purpose: str, which: int) -> Any:
    needs.unpenalised(fit, purpose)
    with needs.record(fit, purpose).precision.scope():
        # A model that is a GLM once its extras are known has them held, as `glm.nb` does.
        is_glm = has_variance(fit.likelihood, fit.kind) and not fit.likelihood.form.classes
        return own_rows(fit, _measures(problem_of(fit, X), Information(fit.kind, is_glm))[which])


@jax.jit
def _measures(problem: Problem, information: Information) -> tuple[Array, Array]:
    objective, point, free = problem.objective, problem.point, problem.free
    if information.expected:
        n_coefs, likelihood = objective.terms.basis.n_coefs, objective.terms.likelihood
        objective = objective.with_terms(likelihood=holding(likelihood, point[n_coefs:]))
        point, free = point[:n_coefs], free[:n_coefs]
    root, _ = whitening(objective, point, free, information)
    leverages, shifts = objective.rows.collect(_of_rows, objective.terms, point, root, information)
    return leverages, shifts / free.sum()


def _of_rows(
    block: Rows, terms: Terms, point: Array, root: Array, information: Information
) -> tuple[Array, Array]:
    centred, scores = weighted(row_score, block, terms, point)
    curvatures = weighted(information, block, terms, point)[1]
    covariances = local_covariance(centred, terms.basis, root, root)
    return jax.vmap(_of_row, -1)(scores, curvatures, covariances)


def _of_row(score: Array, curvature: Array, covariance: Array) -> tuple[Array, Array]:
    hat = curvature @ covariance
    if len(score) > 1:
        pull = jnp.linalg.solve(jnp.eye(len(score), dtype=hat.dtype) - hat, score)
        return jnp.trace(hat), pull @ covariance @ pull
    # A row that is fitted exactly has a residual of 0 over 0.
    exact = jnp.abs(1 - hat[0, 0]) < epsilon(hat) ** 0.7
    pull = score / jnp.where(exact, jnp.nan, 1 - hat[0])
    return jnp.where(exact, 1, hat[0, 0]), pull @ covariance @ pull
