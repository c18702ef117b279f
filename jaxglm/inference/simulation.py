"""Responses drawn from a fit, and the intervals for new responses that they give."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from ..backend.arrays import Array
from ..models.sampling import sample
from . import needs
from .distributions import upper_share
from .effects import as_weights, local_estimates
from .prediction import labelled, predict
from .record import FitRecord
from .reports import Interval
from .residuals import linear_predictor

_DRAWS_AT_ONCE = 2**20


def simulate(fit: FitRecord, key: Array, X: object, offset: object, weights: object) -> Array:
    """See `Fit.simulate`."""
    needs.single(fit, "simulate")
    if X is not None:
        eta = predict(fit, X, offset, "linear")
    elif offset is not None:
        raise ValueError("offset describes the rows of X, so pass X too")
    else:
        own = fit.observed("simulate without X").rows.weights
        eta, weights = linear_predictor(fit), own if weights is None else weights
    precision, likelihood = needs.precision(fit, key, eta, weights)
    with precision.scope():
        n, finite = len(eta), precision.cast(fit.estimate.finite)
        extras = jnp.tile(fit.description.layout.extras_of(finite), (n, 1))
        u = jnp.hstack([precision.cast(eta).reshape(n, -1), extras])
        draw = jax.vmap(partial(sample, fit.model, likelihood), (0, 0, 0, None))
        dispersion = precision.cast(needs.dispersion(fit, "simulate"))
        y = draw(jax.random.split(key, n), u, precision.cast(_weights(weights, n)), dispersion)
        y = jnp.where(jnp.isnan(u).any(axis=1), jnp.nan, y.T).T
        if fit.model.classes is None:
            return precision.deliver(y)
        codes = precision.deliver(jnp.where(jnp.isnan(y), -1, y).astype(int))
        return labelled(codes, fit.description.classes)


def prediction_interval(
    fit: FitRecord,
    X: object,
    offset: object,
    level: float,
    key: Array | None,
    weights: object,
    draws: int,
) -> Interval:
    """See `Fit.predict_interval`."""
    if key is None:
        raise ValueError('kind="response" simulates new responses, so it needs a key')
    if fit.model.classes or fit.model.responses > 1:
        raise ValueError('kind="response" needs a response that is one number; use kind="mean"')
    share = upper_share(level)
    if not isinstance(draws, int) or draws * (1 - share) < 1:
        raise ValueError(f"draws must be a whole number of at least {1 / (1 - share):.0f}")
    data = fit.description.new_data(X, offset)
    precision, likelihood = needs.precision(fit, key, data.X, data.offset, weights)
    draw = jax.vmap(partial(sample, fit.model, likelihood), (0, 0, None, 0))

    def summarise(row: tuple[Array, Array, Array, Array]) -> Array:
        key, u, cov, weight = row
        keys, dtype = jax.random.split(key, 3), u.dtype
        # With the dispersion drawn too, a Gaussian model gets its exact t interval.
        inflation = jnp.ones(draws, dtype)
        if fit.uses_t:
            df = jnp.asarray(fit.df_resid, dtype)
            inflation = df / jax.random.chisquare(keys[0], df, (draws,), dtype)
        errors = jax.random.multivariate_normal(keys[1], 0 * u, cov, (draws,), dtype, "svd")
        dispersions = inflation * precision.cast(needs.dispersion(fit, "an interval"))
        points = u + errors * jnp.sqrt(inflation)[:, None]
        y = draw(jax.random.split(keys[2], draws), points, weight, dispersions)
        y = jnp.where(jnp.isnan(points).any(axis=1), jnp.nan, y)
        ends = jnp.nanquantile(y, jnp.array([1 - share, share], dtype), method="nearest")
        return jnp.array([jnp.nanmean(y), jnp.nanstd(y), *ends])

    with precision.scope():
        (u, cov), n = local_estimates(fit, data, precision, likelihood), data.X.shape[0]
        rows = (
            jax.random.split(key, n),
            u.T,
            jnp.moveaxis(cov, -1, 0),
            precision.cast(_weights(weights, n)),
        )
        mean, sd, lower, upper = lax.map(summarise, rows, batch_size=_DRAWS_AT_ONCE // draws + 1).T
        return precision.deliver(Interval(mean, sd, lower, upper, None))


def _weights(weights: object, n: int) -> Array | None:
    return jnp.ones(n) if weights is None else as_weights(weights, n)
