"""The covariance of the estimates, and the dispersion."""

from functools import partial

import numpy as np

from ..backend.arrays import Array, namespace
from ..backend.control import either, least_in_batch
from ..backend.linalg import inverse_root, moving
from ..models.likelihood import Likelihood
from ..problem.cancellation import in_basis
from ..problem.information import Information, information_sums
from ..problem.objective import Objective
from .attempt import Attempt
from .sandwich import LEVERAGE_POWERS, cluster_meat, row_meat

SANDWICHES = ("HC0", "HC1", "HC2", "HC3")
KINDS = ("model", "observed", *SANDWICHES)


def clustered(cov: str | None) -> str:
    """The sandwich that `cov` means when there are clusters."""
    if cov not in ("model", "HC0", "HC1"):
        raise ValueError(f'cov={cov!r} does not apply with cluster: leave it out, or pass "HC1"')
    return "HC0" if cov == "model" else cov


def check_covariance(cov: str, likelihood: Likelihood) -> None:
    """Refuse an option that does not apply."""
    if cov not in KINDS:
        raise ValueError(f"cov must be one of {KINDS} or None, not {cov!r}")
    if Information.usual(likelihood).expected:
        return
    if cov in LEVERAGE_POWERS:
        raise ValueError(
            f"cov={cov!r} does not apply: it needs one predictor, no extras and a score that is "
            'affine in y. "HC0" and "HC1" serve every likelihood'
        )
    if likelihood.form.dispersion:
        raise ValueError(
            "a dispersion needs one predictor, no extras and a score that is affine in y; "
            "make the scale an extra of the model instead"
        )


def covariance(objective: Objective, attempt: Attempt, cov: str) -> tuple[Array, Array]:
    """The covariance, in the user's coordinates, and the dispersion.

    Directions outside the attempt's basis have no variance.
    """
    (rows, loss), point = objective, attempt.solution.point
    xp, information = namespace(point), Information.usual(loss.likelihood, cov)
    n_obs = attempt.responses.n_obs.astype(point.dtype)
    df_resid = (attempt.responses.n_obs - attempt.free.sum()).astype(point.dtype)
    df_resid = xp.where(df_resid > 0, df_resid, xp.nan)

    def root_in(basis: Array | None) -> tuple[Array, Array | None]:
        total = partial(rows.total, information_sums, loss, point, information)
        matrix, pearson = in_basis(rows, basis, total)
        if basis is None:
            return inverse_root(matrix, attempt.free), pearson
        return basis @ inverse_root(matrix, moving(basis)), pearson

    # The sums in a basis suit every member of a batch. A choice for each would run both kinds,
    # and JAX could not reverse its derivative.
    is_plain = least_in_batch(~attempt.ill_conditioned)
    root, pearson = either(is_plain, lambda: root_in(None), lambda: root_in(attempt.basis))
    dispersion = np.ones(point.shape[:-1], point.dtype) if pearson is None else pearson / df_resid
    directions = loss.scaling.to_user(root.mT)
    if cov not in SANDWICHES:
        return directions.mT @ directions * dispersion[..., None, None], dispersion
    # The middle of a sandwich is as R's `vcovHC` and `vcovCL` have it.
    if rows.has_clusters:
        meat, n_obs = cluster_meat(objective, point, root), n_obs - 1
    else:
        meat = row_meat(objective, point, root, cov)
    scale = (n_obs if cov == "HC1" else df_resid) / df_resid
    return directions.T @ (meat * scale) @ directions, dispersion
