"""Responses drawn from a fit, and the intervals for new responses that they give."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..backend.arrays import Array, PyTree, namespace
from ..backend.control import is_traced
from ..backend.programs import compiled
from ..backend.tracing import trace
from ..models.sampling import sample
from . import needs
from .distributions import upper_share
from .effects import as_weights, local_estimates
from .prediction import labelled, predict
from .record import FitRecord
from .reports import Interval
from .residuals import linear_predictor

_DRAWS_AT_ONCE = 2**20
_DRAWS_IN_A_BLOCK = 2**11  # of NumPy rows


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

    def draw(key: jax.Array, dispersion: Array, u: Array, weight: Array) -> Array:
        y = sample(fit.model, likelihood, key, u, weight, dispersion)
        return jnp.where(jnp.isnan(u).any(), jnp.nan, y)

    with precision.scope():
        eta, finite = precision.cast(eta), precision.cast(fit.estimate.finite)
        xp, n = namespace(eta, finite), len(eta)
        extras = xp.tile(fit.description.layout.extras_of(finite), (n, 1))
        u = xp.hstack([eta.reshape(n, fit.model.predictors), extras])
        rows = u, precision.cast(_weights(weights, n))
        y = _for_each_row(draw, key, precision.cast(needs.dispersion(fit, "simulate")), rows, 1)
        if fit.model.classes is None:
            return precision.deliver(y)
        codes = namespace(y).nan_to_num(y, nan=-1).astype(int)
        return labelled(precision.deliver(codes), fit.description.classes)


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

    def summarise(key: Array, shared: PyTree, u: Array, cov: Array, weight: Array) -> Array:
        (dispersion, df), keys, dtype = shared, jax.random.split(key, 3), u.dtype
        # With the dispersion drawn too, a Gaussian model gets its exact t interval.
        inflation = jnp.ones(draws, dtype)
        if fit.uses_t:
            inflation = df / jax.random.chisquare(keys[0], df, (draws,), dtype)
        errors = jax.random.multivariate_normal(keys[1], 0 * u, cov, (draws,), dtype, "svd")
        points = u + errors * jnp.sqrt(inflation)[:, None]
        y = draw(jax.random.split(keys[2], draws), points, weight, inflation * dispersion)
        y = jnp.where(jnp.isnan(points).any(axis=1), jnp.nan, y)
        ends = jnp.nanquantile(y, jnp.array([1 - share, share], dtype), method="nearest")
        return jnp.array([jnp.nanmean(y), jnp.nanstd(y), *ends])

    with precision.scope():
        (u, cov), n = local_estimates(fit, data, precision, likelihood), data.X.shape[0]
        rows = u.T, cov.transpose(2, 0, 1), precision.cast(_weights(weights, n))
        shared = precision.cast(needs.dispersion(fit, "an interval")), precision.cast(fit.df_resid)
        mean, sd, lower, upper = _for_each_row(summarise, key, shared, rows, draws).T
        return precision.deliver(Interval(mean, sd, lower, upper, None))


def _weights(weights: object, n: int) -> Array | None:
    return np.ones(n) if weights is None else as_weights(weights, n)


def _for_each_row(
    fn: Callable[..., Array], key: Array, shared: PyTree, rows: tuple[Array, ...], draws: int
) -> Array:
    """`fn(the row's key, shared, *row)` for each row, where it makes so many draws."""
    n, at_once = len(rows[0]), _DRAWS_AT_ONCE // draws + 1
    if is_traced(key, shared, rows):
        return _mapped(fn, key, shared, rows, np.uint32(0), at_once)
    one = (jax.ShapeDtypeStruct(array.shape[1:], array.dtype) for array in rows)
    staged = trace(fn, key, shared, *one, is_differentiated=False)
    if namespace(*rows) is jnp or not n:
        return compiled(_mapped)(staged, key, shared, rows, np.uint32(0), at_once)
    # Blocks of one length share a program. The last row fills up the last block.
    length, results = _DRAWS_IN_A_BLOCK // draws + 1, []
    for start in np.arange(0, n, length, dtype=np.uint32):
        block = tuple(array[np.minimum(start + np.arange(length), n - 1)] for array in rows)
        results.append(compiled(_mapped)(staged, key, shared, block, start, length))
    return np.concatenate(results)[:n]


def _mapped(
    fn: Callable[..., Array],
    key: Array,
    shared: PyTree,
    rows: PyTree,
    first: np.uint32,
    at_once: int,
) -> Array:
    def one(row: tuple[Array, ...]) -> Array:
        return fn(jax.random.fold_in(key, row[0]), shared, *row[1:])

    positions = first + jnp.arange(len(rows[0]), dtype=np.uint32)
    return lax.map(one, (positions, *rows), batch_size=at_once)
