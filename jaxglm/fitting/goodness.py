"""The log-likelihood and the deviance, as R defines them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..backend.arrays import Array, PyTree, join, namespace
from ..backend.masking import detached, guarded
from ..backend.tolerances import epsilon
from ..matrices.rows import Block, Rows
from ..models.likelihood import Likelihood
from ..models.saturated import saturated_nll
from ..problem.objective import Loss, Objective
from .specification import Specification


class Totals(NamedTuple):
    """The statistics that need the rows. One that the model lacks is None."""

    loglik: PyTree
    deviance: PyTree


def why_no_deviance(likelihood: Likelihood) -> str | None:
    """The reason that a model has no deviance, if it has none."""
    if not likelihood.form.is_likelihood:
        return "this model's loss is no likelihood"
    if likelihood.form.predictors > 1 and not likelihood.structure.classes:
        return "a model with several predictors has no saturated fit, unless it declares classes="
    return None


def why_no_loglik(likelihood: Likelihood) -> str | None:
    """The reason that a model has no log-likelihood, if it has none."""
    if not likelihood.form.is_likelihood:
        return "this model's loss is no likelihood"
    if likelihood.form.dispersion and likelihood.constant is None:
        return "a model with a dispersion has none, unless it declares Model(constant=...)"
    return None


def at_eta(spec: Specification, rows: Rows, eta: PyTree, point: Array) -> tuple[Rows, Loss, Array]:
    """Rows, a loss and a point that give each row its η, as an offset, with no need of X."""
    rows = replace(rows.select(np.zeros(0, int)), offset=eta, cluster=None)
    # Zero, unless the fit has failed.
    level = 0 * detached(point[: spec.layout.predictors])
    return rows, Loss.plain(spec.likelihood, 0), join(level, spec.layout.extras_of(point))


def totals(objective: Objective, point: Array) -> Totals:
    """Both statistics in one pass, or in two if the log-likelihood needs a dispersion."""
    return guarded(_is_sound(point), _totals, objective, point)


def deviance(objective: Objective, point: Array) -> Array:
    """The deviance alone."""
    return guarded(
        _is_sound(point), lambda o, p: o.rows.total(_deviance, o.loss, p), objective, point
    )


def loglik(objective: Objective, point: Array) -> Array:
    """The log-likelihood alone. A dispersion is set to deviance / n."""
    if objective.loss.likelihood.form.dispersion:
        return totals(objective, point).loglik
    return guarded(
        _is_sound(point), lambda o, p: o.rows.total(_loglik, o.loss, p), objective, point
    )


def unit_deviances(block: Block, loss: Loss, point: Array) -> Array:
    """Each row's weighted part of the deviance."""
    _, u, keep = loss.local(block, point)
    nll = loss.likelihood.derivatives(u, block.y, 0, keep).loss
    gap = nll - saturated_nll(loss.likelihood, u, block.y, keep)
    # A perfect fit can round to just below zero.
    return 2 * block.weights * namespace(gap).where(gap < 0, 0, gap)


def _is_sound(point: Array) -> Array:
    # A failed fit must not poison the derivatives of inputs that it shares with others.
    return namespace(point).isfinite(point).all()


def _totals(objective: Objective, point: Array) -> Totals:
    rows, loss = objective
    loglik, deviance, size = rows.total(_first_pass, loss, point)
    if size is not None:
        loglik = rows.total(_loglik, loss, point, deviance / size)
    return Totals(loglik, deviance)


def _first_pass(block: Block, loss: Loss, point: Array) -> PyTree:
    """The log-likelihood, the deviance, and the n of a dispersion, where each can be had."""
    likelihood = loss.likelihood
    deviance = None if why_no_deviance(likelihood) else _deviance(block, loss, point)
    if why_no_loglik(likelihood):
        return None, deviance, None
    if likelihood.form.dispersion:
        return None, deviance, _sample_size(block, likelihood)
    return _loglik(block, loss, point), deviance, None


def _deviance(block: Block, loss: Loss, point: Array) -> Array:
    return unit_deviances(block, loss, point).sum(axis=-1)


def _loglik(block: Block, loss: Loss, point: Array, dispersion: Array | None = None) -> Array:
    dispersion = np.ones((), point.dtype) if dispersion is None else dispersion
    local = loss.local(block, point)
    constants = loss.likelihood.constants(block.y, block.weights, dispersion, local.keep)
    return -(loss.derivatives(block, local, 0).loss / dispersion[..., None] + constants).sum(-1)


def _sample_size(block: Block, likelihood: Likelihood) -> Array:
    """R's n: the total weight where a weight of two is two rows, and else the number of rows.

    The first holds for the gamma model. For the Gaussian, it is one row of half the variance.
    """
    xp, w = namespace(block.y), block.weights
    # A sum, since an index would gather sharded rows.
    y = xp.where(xp.arange(len(w)) == w.argmax(), detached(block.y), 0).sum(-1, keepdims=True)
    constants = likelihood.constants(y, np.array([1, 2], w.dtype), np.array(1 / 3, w.dtype))
    once, twice = constants[..., 0], constants[..., 1]
    repeats = xp.abs(twice - 2 * once) <= 1e-4 + 8 * epsilon(w) * xp.abs(twice)
    return xp.where(repeats, w.sum(), block.keep.sum(dtype=w.dtype))
