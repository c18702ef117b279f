"""Starting points: the best of a few guesses, none of which knows the model's link."""

import numpy as np

from ..backend.arrays import Array, join, namespace
from ..matrices.rows import Block, Source
from ..models.likelihood import Likelihood
from ..problem.layout import Layout
from ..problem.objective import Loss, Objective
from ..problem.scaling import Scaling, in_groups
from .responses import ResponseSums
from .specification import Specification


def given_start(spec: Specification, scaling: Scaling) -> Array:
    """The user's `init`, or else zero coefficients."""
    if spec.init is not None:
        return scaling.from_user(spec.init)
    zero = np.zeros(spec.layout.predictors, spec.likelihood.dtype)
    return spec.layout.level_point(join(zero, spec.likelihood.extra_start))


def level_start(spec: Specification, rows: Source, responses: ResponseSums) -> Array:
    """The best point with no slopes. Finding it needs no X."""
    likelihood, form = spec.likelihood, spec.likelihood.form
    guesses = _first_guesses(spec, responses)
    best = _best(guesses, rows.total(_level_losses, likelihood, guesses))
    if form.size > 1 and not form.classes:
        guesses = _scale_guesses(spec.layout, responses, best)
        best = _best(guesses, rows.total(_level_losses, likelihood, guesses))
    return spec.layout.level_point(best)


def sloped_guesses(
    objective: Objective, responses: ResponseSums, root: Array, level: Array
) -> Array:
    """`level`, and points that cancel the offset or stand in for an intercept.

    `root` is that of the inverse of the columns' Gram matrix.
    """
    layout, levels = objective.loss.scaling.layout, _levels(responses)
    fitted = root @ (root.T @ objective.rows.total(_regression_sums, objective.loss.scaling).T)
    xp, first = namespace(fitted), np.arange(layout.predictors) == 0
    ones, intercepts = fitted[:, :1], layout.table(level)[0]
    others = ones * xp.where(first, 0, intercepts)
    bases, units = [others], [ones]
    if fitted.shape[1] > 1:
        # Far shifts keep every row on one side of an edge, however the offset varies.
        mean, deviation = responses.mean_and_deviation(responses.offset)
        bases = [others - ones * first * (mean + c * deviation) for c in (0, 3, -3, 100, -100)]
        bases, units = [*bases, -fitted[:, 1:]], units * 6
    # Equal slopes keep η on one side of zero where the columns are positive.
    equal = (root != 0).any(axis=1, keepdims=True).astype(root.dtype) / len(root)
    moves = levels[:, None, None] * first * xp.array([*units, equal])[:, None]
    tables = (xp.array([*bases, others])[:, None] + moves).reshape(-1, *others.shape)
    return xp.concatenate([level[None], layout.with_table(level, tables)])


def losses_at(objective: Objective, points: Array) -> Array:
    """The objective's value at each point, or infinity where it has none."""
    loss = objective.loss
    values = objective.rows.total(_losses, loss, points) / loss.total_weight
    return _finite(loss.penalty.add_value(values, points))


def _levels(responses: ResponseSums) -> Array:
    """Values of η that the usual links give to the mean of y, and two that need no mean."""
    mean = responses.y[0] / responses.weight
    xp = namespace(mean)
    links = [mean, xp.log(mean), xp.log(mean / (1 - mean)), 1 / mean, 1 / mean**2]
    # Zero itself is the edge of many a domain.
    guesses = xp.array([xp.full_like(mean, 1e-3), *links, xp.full_like(mean, -1)])
    return xp.where(xp.isfinite(guesses) & (guesses != 0), guesses, 1)


def _finite(losses: Array) -> Array:
    xp = namespace(losses)
    return xp.where(xp.isfinite(losses), losses, xp.inf)


def _best(guesses: Array, losses: Array) -> Array:
    """The guess with the least loss, or the first if none has a finite one."""
    choice = _finite(losses).argmin(axis=0)[None, ..., None]
    return namespace(guesses, losses).take_along_axis(guesses, choice, axis=0)[0]


def _first_guesses(spec: Specification, responses: ResponseSums) -> Array:
    xp, intercept = namespace(responses.weight, *responses.y), spec.layout.intercept
    base = join(-responses.offset[0] / responses.weight * intercept, spec.likelihood.extra_start)
    if not intercept:
        return xp.broadcast_to(base, (1, *responses.y[0].shape, len(base)))
    return base + _levels(responses)[..., None] * (np.arange(len(base)) == 0)


def _scale_guesses(layout: Layout, responses: ResponseSums, best: Array) -> Array:
    """Try each later parameter as the log of y's deviation, and of its variance."""
    xp, size = namespace(best), best.shape[-1]
    log_deviation = xp.log(responses.mean_and_deviation(responses.y)[1])[..., None]
    later = range(1 if layout.intercept else layout.predictors, size)
    tried = (xp.where(np.arange(size) == j, c * log_deviation, best) for c in (1, 2) for j in later)
    return xp.array([best, *tried])


def _level_losses(block: Block, likelihood: Likelihood, guesses: Array) -> Array:
    u = guesses[..., None]
    if block.offset is not None:
        u = u + namespace(block.offset).pad(block.offset, ((0, likelihood.form.extras), (0, 0)))
    return likelihood.derivatives(u, block.y, 0, block.keep).loss @ block.weights


def _regression_sums(block: Block, scaling: Scaling) -> Array:
    """Xᵀ1 and Xᵀoffset."""
    xp = namespace(block.y)
    targets = xp.ones((1, len(block.weights)), block.y.dtype)
    targets = targets if block.offset is None else xp.concatenate([targets, block.offset])
    return scaling.design(block).rmatmul(xp.where(block.keep, targets, 0)) * scaling.scale


def _losses(block: Block, loss: Loss, points: Array) -> Array:
    def summed(some: Array) -> Array:
        return loss.derivatives(block, loss.local(block, some, block.keep), 0).loss.sum(axis=-1)

    return in_groups(summed, points, len(block.weights) * loss.likelihood.form.size)
