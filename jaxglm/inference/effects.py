"""Intervals for what a fit predicts, and its average effects."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..backend.precision import Precision
from ..data.intake import Data, as_numbers
from ..data.placing import place
from ..matrices.rows import Rows
from ..models import derived
from ..models.derived import Structure
from ..models.likelihood import Likelihood
from ..problem.information import local_covariance
from ..problem.objective import Terms, weighted
from ..problem.scaling import Basis
from . import needs
from .refit import problem_of
from .reports import Interval, Labels
from .wald import interval, propagate

if TYPE_CHECKING:
    from ..api.result import Fit


def local_estimates(fit: "Fit", data: Data, precision: Precision) -> tuple[Array, Array]:
    """Each new row's local parameters and their covariance, rows first. Call it in the scope."""
    needs.single(fit, "an interval")
    finite, cov = map(precision.cast, (fit.estimate.finite, _known_covariance(fit, "an interval")))
    basis = Basis.plain(data.X.shape[1], fit.model.predictors, precision.dtype)
    u, cov = place(data, precision).collect(_local_moments, basis, finite, cov)
    return u.T[: data.X.shape[0]], jnp.moveaxis(cov, -1, 0)[: data.X.shape[0]]


def confidence_interval(fit: "Fit", X: Any, offset: Any, kind: str, level: float) -> Interval:
    """See `Fit.predict_interval`."""
    # A separated fit predicts its limit, which lies beyond the point that is used below.
    data, prediction = fit.description.new_data(X, offset), fit.predict(X, offset=offset, kind=kind)
    precision, likelihood = needs.precision(fit, data.X, data.offset)
    with precision.scope():
        (u, cov), k = local_estimates(fit, data, precision), fit.model.predictors
        variances = jnp.diagonal(cov, axis1=1, axis2=2)[:, :k]
        if kind == "linear":
            eta = jnp.asarray(precision.cast(prediction))
            return precision.deliver(interval(fit, eta, variances, level, Labels()))
        mean, variance = _means_and_variances(fit.kind, likelihood, u, cov)
        result = interval(fit, mean, variance, level, Labels(classes=fit.description.classes))
        # The ends are found on a scale where they cannot leave the mean's range.
        if mean.ndim > 1 and fit.kind.classes:
            spread = mean * (1 - mean)
            odds = interval(
                fit, jax.scipy.special.logit(mean), variance / spread**2, level, Labels()
            )
            ends: Any = [
                jnp.where(spread == 0, mean, jax.nn.sigmoid(x)) for x in (odds.lower, odds.upper)
            ]
        elif k == 1 and mean.ndim == 1:
            ends = _linked_ends(fit.kind, likelihood, u, result.upper - mean)
        else:
            ends = [result.lower, result.upper]
        result = replace(result, estimate=precision.cast(prediction), lower=ends[0], upper=ends[1])
        return precision.deliver(result)


def marginal_effects(fit: "Fit", X: Any, offset: Any, weights: Any, level: float) -> Interval:
    """See `Fit.marginal_effects`."""
    precision, likelihood = needs.precision(fit, X, offset, weights)
    with precision.scope():
        if X is not None:
            rows = _rows(fit, X, offset, weights, precision)
        elif offset is not None or weights is not None:
            raise ValueError("offset and weights describe the rows of X, so pass X too")
        else:
            needs.record(fit, "marginal_effects without X")
            rows = problem_of(fit).objective.rows
        cov, finite = _cov_and_point(fit, precision, "a marginal effect")
        value, variance = _marginal(fit.kind, likelihood, rows, finite, cov)
        aliased, separated = (
            fit.params_of(mask, intercept=False).reshape(len(value), -1).any(axis=1)
            for mask in (fit.estimate.aliased, fit.estimate.separated)
        )
        value = jnp.where(separated, jnp.nan, value.T).T
        variance = jnp.where(aliased, jnp.nan, variance.reshape(value.shape).T).T
        labels = Labels(fit.names[fit.description.intercept :], fit.description.classes)
        return precision.deliver(interval(fit, value, variance, level, labels))


def average_difference(
    fit: "Fit", X: Any, baseline: Any, offset: Any, weights: Any, level: float
) -> Interval:
    """See `Fit.average_difference`."""
    precision, likelihood = needs.precision(fit, X, baseline, offset, weights)
    with precision.scope():
        first, second = (_rows(fit, part, offset, weights, precision) for part in (X, baseline))
        cov, finite = _cov_and_point(fit, precision, "an average difference")
        value, variance = _difference(fit.kind, likelihood, first, second, finite, cov)
        labels = Labels(classes=fit.description.classes)
        return precision.deliver(interval(fit, value, variance, level, labels))


def as_weights(weights: Any, n: int) -> Any:
    """The weights of new rows, checked."""
    if weights is None:
        return None
    weights = as_numbers("weights", weights)
    if weights.shape != (n,):
        raise ValueError(f"weights must have shape {(n,)}, as X has {n} rows, not {weights.shape}")
    if not isinstance(weights, jax.core.Tracer) and not np.all(
        np.isfinite(weights) & (weights >= 0)
    ):
        raise ValueError("weights must be finite and not negative")
    return weights


def _rows(fit: "Fit", X: Any, offset: Any, weights: Any, precision: Precision) -> Rows:
    data = fit.description.new_data(X, offset)
    return place(replace(data, weights=as_weights(weights, data.X.shape[0])), precision)


def _known_covariance(fit: "Fit", purpose: str) -> Array:
    """An aliased coefficient is fixed at zero, so it adds no variance to a prediction."""
    aliased = fit.estimate.aliased
    return jnp.where(aliased | aliased[:, None], 0, needs.covariance(fit, purpose))


def _cov_and_point(fit: "Fit", precision: Precision, purpose: str) -> tuple[Array, Array]:
    needs.single(fit, purpose)
    return precision.cast(_known_covariance(fit, purpose)), precision.cast(fit.estimate.finite)


def _local_moments(block: Rows, basis: Basis, finite: Array, cov: Array) -> tuple[Array, Array]:
    block = basis.adopt(block, jnp.ones(len(block.y), bool))
    identity, unknown = jnp.eye(len(cov), dtype=cov.dtype), jnp.isnan(jnp.diagonal(cov))
    local = local_covariance(block, basis, identity, jnp.where(jnp.isnan(cov), 0, cov))
    # A parameter of unknown variance spoils only the rows that depend on it.
    spoilt = local_covariance(block, basis, identity * unknown, identity) != 0
    return basis.local(block, finite), jnp.where(spoilt, jnp.nan, local)


@partial(jax.jit, static_argnums=0)
def _means_and_variances(
    kind: Structure, likelihood: Likelihood, u: Array, cov: Array
) -> tuple[Array, Array]:
    means, covariances = jax.vmap(partial(propagate, partial(derived.mean, likelihood, kind)))(
        u, cov
    )
    return means, jnp.diagonal(covariances, axis1=1, axis2=2).reshape(means.shape)


@partial(jax.jit, static_argnums=0)
def _linked_ends(kind: Structure, likelihood: Likelihood, u: Array, reach: Array) -> Any:
    """The means at η ± the move that changes the mean by `reach`, to first order.

    If η leaves the model's domain that way, or the mean turns, the end is infinite.
    """
    mean = jax.vmap(partial(derived.mean, likelihood, kind))
    centre, slope = jax.jvp(mean, (u,), (jnp.zeros_like(u).at[:, 0].set(1),))
    move = jnp.where(reach == 0, 0, reach / slope)
    lower, upper = mean(u.at[:, 0].add(-move)), mean(u.at[:, 0].add(move))
    unknown, slack = jnp.isnan(move), 100 * jnp.finfo(u.dtype).eps * jnp.abs(centre)
    lower = jnp.where(unknown | (lower <= centre + slack), lower, -jnp.inf)
    return lower, jnp.where(unknown | (upper >= centre - slack), upper, jnp.inf)


def _average(
    kind: Structure, slope: bool, likelihood: Likelihood, rows: Rows, finite: Array
) -> Callable[[Array], Array]:
    """The rows' average mean, or its slope in η, as a linear function of the estimates."""
    basis = Basis.plain(rows.columns, likelihood.form.predictors, finite.dtype)
    terms = Terms(likelihood, basis, jnp.ones((), finite.dtype))
    value, change, weight = rows.total(_sums, terms, finite, _Averaged(kind, slope))
    return lambda point: (value + change @ (point - finite)) / weight


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Averaged:
    """A row's mean or its slope in η, with the derivative of that in the local parameters."""

    kind: Structure
    slope: bool

    def __call__(self, terms: Terms, u: Array, y: Array) -> tuple[Array, Array]:
        def mean(eta: Array, extras: Array) -> Array:
            return derived.mean(terms.likelihood, self.kind, jnp.concatenate([eta, extras]))

        def twice(u: Array) -> tuple[Array, Array]:
            fn = jax.jacfwd(mean) if self.slope else mean
            return (fn(*jnp.split(u, [terms.basis.predictors])),) * 2

        return jax.jacfwd(twice, has_aux=True)(u)


def _sums(block: Rows, terms: Terms, point: Array, fn: _Averaged) -> tuple[Array, Array, Array]:
    assert block.weights is not None
    centred, (changes, values) = weighted(fn, block, terms, point)
    pull = jnp.vectorize(partial(terms.basis.pull, centred), signature="(m,n)->(p)")
    return values.sum(axis=-1), pull(changes), block.weights.sum()


@partial(jax.jit, static_argnums=0)
def _marginal(
    kind: Structure, likelihood: Likelihood, rows: Rows, finite: Array, cov: Array
) -> tuple[Array, Array]:
    slope = _average(kind, True, likelihood, rows, finite)

    def effects(point: Array) -> Array:
        coefs = point[: len(point) - likelihood.form.extras].reshape(rows.columns + 1, -1)[1:]
        return jnp.inner(coefs, slope(point))

    value, cov = propagate(effects, finite, cov)
    return value, jnp.diagonal(cov)


@partial(jax.jit, static_argnums=0)
def _difference(
    kind: Structure, likelihood: Likelihood, first: Rows, second: Rows, finite: Array, cov: Array
) -> tuple[Array, Array]:
    mean, baseline = (_average(kind, False, likelihood, rows, finite) for rows in (first, second))
    value, cov = propagate(lambda point: mean(point) - baseline(point), finite, cov)
    return value, jnp.diagonal(cov)
