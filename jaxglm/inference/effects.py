"""Intervals for what a fit predicts, and its average effects."""

import math
from dataclasses import replace
from functools import partial

import jax
import numpy as np
from jax.tree_util import Partial

from ..backend.arrays import Array, PyTree, namespace, to_numpy
from ..backend.control import is_traced
from ..backend.linalg import diagonal
from ..backend.precision import Precision
from ..backend.tolerances import epsilon
from ..data.intake import Data, as_numbers
from ..data.placing import place
from ..matrices.rows import Block, Rows
from ..models import derived
from ..models.likelihood import Likelihood
from ..problem.objective import Loss, every_row
from . import needs
from .prediction import predict
from .record import FitRecord
from .refit import rebuilt
from .reports import Interval, Labels
from .wald import interval, propagated


def local_estimates(
    fit: FitRecord, data: Data, precision: Precision, likelihood: Likelihood
) -> tuple[Array, Array]:
    """Each new row's local parameters and their covariance, rows last. Call it in the scope."""
    finite, cov = _point_and_cov(fit, precision, "an interval")
    rows = place(data, precision, likelihood.form.size)
    return rows.collect(_local_moments, Loss.plain(likelihood, rows.columns), finite, cov)


def confidence_interval(
    fit: FitRecord, X: object, offset: object, kind: str, level: float
) -> Interval:
    """See `Fit.predict_interval`."""
    # A separated fit predicts its limit, which lies beyond the point that is used below.
    data, prediction = fit.description.new_data(X, offset), predict(fit, X, offset, kind)
    precision, likelihood = needs.precision(fit, data.X, data.offset)
    with precision.scope():
        u, cov = local_estimates(fit, data, precision, likelihood)
        xp, k, estimate = namespace(u), fit.model.predictors, precision.cast(prediction)
        if kind == "linear":
            return precision.deliver(
                interval(fit, estimate, cov.diagonal()[:, :k], level, Labels())
            )
        jacobian, mean = likelihood.over_rows(_mean, u)
        jacobian, cov, mean = (xp.moveaxis(array, -1, 0) for array in (jacobian, cov, mean))
        outputs = math.prod(mean.shape[1:])
        variance = diagonal(propagated(jacobian.reshape(len(mean), outputs, len(u)), cov))
        result = interval(fit, mean, variance, level, Labels(classes=fit.description.classes))
        # The ends are found on a scale where they cannot leave the mean's range.
        lower, upper = result.lower, result.upper
        if mean.ndim > 1 and likelihood.structure.classes:
            spread, odds = mean * (1 - mean), (1 - mean) / mean
            reach = xp.where(spread == 0, 0, (upper - mean) / spread)
            lower, upper = (1 / (1 + xp.exp(xp.log(odds) + move)) for move in (reach, -reach))
        elif k == 1 and mean.ndim == 1:
            move = xp.where(upper == mean, 0, (upper - mean) / jacobian[:, 0])
            lower, upper = _linked_ends(likelihood, u, mean, move)
        return precision.deliver(replace(result, estimate=estimate, lower=lower, upper=upper))


def marginal_effects(
    fit: FitRecord, X: object, offset: object, weights: object, level: float
) -> Interval:
    """See `Fit.marginal_effects`."""
    precision, likelihood = needs.precision(fit, X, offset, weights)
    if X is None and (offset is not None or weights is not None):
        raise ValueError("offset and weights describe the rows of X, so pass X too")
    if X is None:
        precision, likelihood = fit.observed("marginal_effects without X").precision, fit.likelihood
    with precision.scope():
        rows = rebuilt(fit).rows if X is None else _rows(fit, X, offset, weights, precision)
        (finite, cov), layout = (
            _point_and_cov(fit, precision, "a marginal effect"),
            fit.description.layout,
        )
        slope, change = _average(_slope, likelihood, rows, finite)
        # An effect is a column's coefficients times the slope, and both move with the point.
        xp, coefs = namespace(slope), layout.table(finite)[1:]
        units = layout.table(np.eye(layout.size, dtype=finite.dtype))[:, 1:]
        value, own = xp.inner(coefs, slope), xp.moveaxis(xp.inner(units, slope), 0, -1)
        jacobian = (own + xp.inner(coefs, change.mT)).reshape(-1, layout.size)
        variance = propagated(jacobian, cov).diagonal().reshape(value.shape)
        masks = to_numpy((fit.estimate.aliased, fit.estimate.separated))
        aliased, separated = (layout.table(mask)[1:].any(axis=1) for mask in masks)
        value, variance = (
            xp.where(separated, xp.nan, value.T).T,
            xp.where(aliased, xp.nan, variance.T).T,
        )
        labels = Labels(fit.description.column_names, fit.description.classes)
        return precision.deliver(interval(fit, value, variance, level, labels))


def average_difference(
    fit: FitRecord, X: object, baseline: object, offset: object, weights: object, level: float
) -> Interval:
    """See `Fit.average_difference`."""
    precision, likelihood = needs.precision(fit, X, baseline, offset, weights)
    with precision.scope():
        both = [_rows(fit, part, offset, weights, precision) for part in (X, baseline)]
        finite, cov = _point_and_cov(fit, precision, "an average difference")
        first, second = (_average(_mean, likelihood, rows, finite) for rows in both)
        value, jacobian = first[0] - second[0], (first[1] - second[1]).reshape(-1, len(finite))
        variance, labels = (
            propagated(jacobian, cov).diagonal(),
            Labels(None, fit.description.classes),
        )
        return precision.deliver(interval(fit, value, variance, level, labels))


def as_weights(weights: object, n: int) -> Array | None:
    """The weights of new rows, checked."""
    if weights is None:
        return None
    numbers = as_numbers("weights", weights)
    if numbers.shape != (n,):
        raise ValueError(f"weights must have shape {(n,)}, as X has {n} rows, not {numbers.shape}")
    if not is_traced(numbers) and not np.all(np.isfinite(numbers) & (numbers >= 0)):
        raise ValueError("weights must be finite and not negative")
    return numbers


def _rows(fit: FitRecord, X: object, offset: object, weights: object, precision: Precision) -> Rows:
    data = fit.description.new_data(X, offset)
    data = replace(data, weights=as_weights(weights, data.X.shape[0]))
    return place(data, precision, fit.model.form.size)


def _point_and_cov(fit: FitRecord, precision: Precision, purpose: str) -> tuple[Array, Array]:
    needs.single(fit, purpose)
    cov, aliased = to_numpy((needs.covariance(fit, purpose), fit.estimate.aliased))
    # An aliased coefficient is fixed at zero, so it adds no variance to a prediction.
    cov = namespace(cov).where(aliased | aliased[:, None], 0, cov)
    return precision.cast(to_numpy(fit.estimate.finite)), precision.cast(cov)


def _local_moments(block: Block, loss: Loss, finite: Array, cov: Array) -> tuple[Array, Array]:
    (design, u, _), xp = loss.local(block, finite, every_row(block)), namespace(cov)
    covariance = partial(loss.scaling.local_covariance, design, rows=len(block.weights))
    identity, unknown = xp.eye(len(cov), dtype=cov.dtype), xp.isnan(cov.diagonal())
    local = covariance(identity, xp.where(xp.isnan(cov), 0, cov))
    if xp is np and not unknown.any():
        return u, local
    # A parameter of unknown variance spoils only the rows that depend on it.
    return u, xp.where(covariance(identity * unknown, identity) != 0, xp.nan, local)


def _linked_ends(likelihood: Likelihood, u: Array, mean: Array, move: Array) -> tuple[Array, Array]:
    """The means at η ± move. If η leaves the domain that way, or the mean turns, it is infinite."""
    xp = namespace(u)
    moves = xp.where(np.arange(len(u))[:, None] == 0, move, 0)
    lower, upper = likelihood.over_rows(derived.mean, xp.array([u - moves, u + moves]))
    unknown, slack = xp.isnan(move), 100 * epsilon(u) * xp.abs(mean)
    lower = xp.where(unknown | (lower <= mean + slack), lower, -xp.inf)
    return lower, xp.where(unknown | (upper >= mean - slack), upper, xp.inf)


def _mean(likelihood: Likelihood, u: Array) -> tuple[Array, Array]:
    """The derivative of a row's mean in its local parameters, and that mean."""
    return jax.jacfwd(lambda u: (derived.mean(likelihood, u),) * 2, has_aux=True)(u)


def _slope(likelihood: Likelihood, u: Array) -> tuple[Array, Array]:
    """As `_mean`, for the mean's slope in η."""
    k = likelihood.form.predictors
    return jax.jacfwd(lambda u: (_mean(likelihood, u)[0][..., :k],) * 2, has_aux=True)(u)


def _average(fn: PyTree, likelihood: Likelihood, rows: Rows, finite: Array) -> tuple[Array, Array]:
    """The rows' average of `_mean` or `_slope`, and its derivative in the point."""
    value, change, weight = rows.total(
        _sums, Partial(fn), Loss.plain(likelihood, rows.columns), finite
    )
    return value / weight, change / weight


def _sums(block: Block, fn: Partial, loss: Loss, point: Array) -> tuple[Array, Array, Array]:
    design, u, keep = loss.local(block, point, block.keep)
    changes, values = loss.likelihood.over_rows(fn.func, u, keep=keep)
    change = loss.scaling.pull(design, changes * block.weights)
    return values @ block.weights, change, block.weights.sum()
