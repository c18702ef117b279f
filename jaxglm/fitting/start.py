"""Starting points: the best of a few guesses, none of which knows the model's link."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ..matrices.rows import Rows
from ..models.likelihood import Likelihood
from ..problem.objective import Objective, Terms, weighted
from ..problem.scaling import Basis
from .specification import Census, Job


def level_start(job: Job, rows: Any, census: Census, basis: Basis) -> Array:
    """The best point with no slopes. Finding it needs no X."""
    likelihood, form = job.likelihood, job.likelihood.form
    guesses = _first_guesses(job, census)
    losses = rows.total(_level_losses, likelihood, guesses)
    if form.size > 1 and not form.classes:
        guesses = _scale_guesses(job, census, guesses, losses)
        losses = rows.total(_level_losses, likelihood, guesses)
    return _level_point(basis, guesses, losses)


def thorough_start(
    objective: Objective, census: Census, level: Array, root: Array, free: Array
) -> Array:
    """The best of `level` and of points that cancel the offset or stand in for an intercept.

    `root` is that of the columns' Gram matrix.
    """
    basis = objective.terms.basis
    targets = objective.rows.total(_regression_sums, basis)
    return best_point(objective, _sloped_guesses(basis, census, level, root, targets) * free)


def best_point(objective: Objective, points: Array) -> Array:
    """The point with the least loss, or the first if none has a finite one."""
    return _least(objective.terms, points, objective.rows.total(_losses, objective.terms, points))


def levels(census: Census) -> Array:
    """Values of η that the usual links give to the mean of y, and two that need no mean."""
    mean = census.y[0] / census.weight
    links = [mean, jnp.log(mean), jnp.log(mean / (1 - mean)), 1 / mean, 1 / mean**2]
    # Zero itself is the edge of many a domain.
    guesses = jnp.stack([jnp.full_like(mean, 1e-3), *links, -jnp.ones_like(mean)])
    return jnp.where(jnp.isfinite(guesses) & (guesses != 0), guesses, 1)


def _deviation(powers: Array, weight: Array) -> Array:
    return jnp.sqrt(jnp.maximum(powers[1] / weight - (powers[0] / weight) ** 2, 0))


def _best(guesses: Array, losses: Array) -> Array:
    return guesses[jnp.argmin(jnp.where(jnp.isfinite(losses), losses, jnp.inf))]


@jax.jit
def _first_guesses(job: Job, census: Census) -> Array:
    intercept = job.settings.intercept
    eta = -census.offset[0] / census.weight * intercept
    base = jnp.concatenate([eta, job.likelihood.extra_start])
    if not intercept:
        return base[None]
    return base + levels(census)[:, None] * (jnp.arange(len(base)) == 0)


@jax.jit
def _scale_guesses(job: Job, census: Census, guesses: Array, losses: Array) -> Array:
    """Try each later parameter as the log of y's deviation, and of its variance."""
    best = _best(guesses, losses)
    first = 1 if job.settings.intercept else job.likelihood.form.predictors
    chosen = jnp.eye(len(best), dtype=bool)[first:]
    log_deviation = jnp.log(_deviation(census.y, census.weight))
    return jnp.vstack([best, *(jnp.where(chosen, c * log_deviation, best) for c in (1, 2))])


@jax.jit
def _level_point(basis: Basis, guesses: Array, losses: Array) -> Array:
    best, k = _best(guesses, losses), basis.predictors
    return jnp.concatenate([jnp.pad(best[:k], (0, basis.n_coefs - k)), best[k:]])


def _level_losses(block: Rows, likelihood: Likelihood, guesses: Array) -> Array:
    def loss(u: Array, y: Array, offset: Array | None) -> Array:
        return likelihood.nll(u if offset is None else u.at[: len(offset)].add(offset), y)

    def total(u: Array) -> Array:
        # Without an offset, vmap computes the terms in η once, not once for each row.
        losses = jax.vmap(loss, (None, 0, 0))(u, block.y, block.offset)
        return jnp.where(block.weights != 0, losses, 0) @ block.weights

    return jax.lax.map(total, guesses)


def _regression_sums(block: Rows, basis: Basis) -> Array:
    """Xᵀ1 and Xᵀoffset."""
    ones = jnp.ones((1, len(block.y)), block.y.dtype)
    targets = ones if block.offset is None else jnp.vstack([ones, block.offset.T])
    wide = replace(basis, predictors=len(targets))
    sums = wide.pull(wide.adopt(block), jnp.where(block.weights != 0, targets, 0))
    return sums.reshape(-1, len(targets))


@jax.jit
def _sloped_guesses(
    basis: Basis, census: Census, level: Array, root: Array, targets: Array
) -> Array:
    fitted = root @ (root.T @ targets)
    ones, (table, extras) = fitted[:, :1], basis.split(level)
    first = jnp.arange(basis.predictors) == 0
    others = ones * jnp.where(first, 0, table[0])
    shifts = [others]
    if targets.shape[1] > 1:
        # Far shifts keep every row on one side of an edge, however the offset varies.
        mean, spread = census.offset[0] / census.weight, _deviation(census.offset, census.weight)
        shifts = [others - ones * first * (mean + c * spread) for c in (0, 3, -3, 100, -100)]
        shifts.append(-fitted[:, 1:])
    # Equal slopes keep η on one side of zero where the columns are positive.
    equal = (root != 0).any(axis=1, keepdims=True) / len(root)
    tables = [shift + c * ones * first for shift in shifts for c in levels(census)]
    tables += [others + c * equal * first for c in levels(census)]
    return jnp.stack([level, *(jnp.concatenate([table.ravel(), extras]) for table in tables)])


def _losses(block: Rows, terms: Terms, points: Array) -> Array:
    return jax.lax.map(lambda point: weighted(Terms.row_loss, block, terms, point)[1].sum(), points)


@jax.jit
def _least(terms: Terms, points: Array, losses: Array) -> Array:
    losses = losses / terms.total_weight
    if terms.l2 is not None:
        losses += points**2 @ terms.l2 / 2
    return _best(points, losses)
