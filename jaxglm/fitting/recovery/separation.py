"""Recognising an optimum at infinity, with no linear program.

Under separation Newton's method drifts, and the curvature fades in the directions of the
drift. That is only a suspicion. The proof is that no row's loss ever rises along the way.
"""

from typing import NamedTuple

import numpy as np

from ...backend.arrays import NO, Array, Flag, counter, namespace
from ...backend.control import loop, when
from ...backend.linalg import matvec, moving, variances, vecmat
from ...backend.tolerances import FADED, MOST_INFLATION, RISING, TRACE, epsilon
from ...matrices.rows import Block
from ...problem.objective import Loss, Objective, sound_rows
from ..attempt import Limit
from .origin import Origin

# How far the curvature must have faded, as powers of the rounding unit. The strictest is
# first, and the last admits every direction.
_FADES = (1.0, 0.6, 0.4, 0.2, 0.05, -1.0)
# The way travelled can be bent by large finite estimates. So many more of the last step mend that.
_LEADS = (0.0, 30.0, 1000.0)
# A direction is proved at these multiples of it from the point.
_MULTIPLES = (-1, 0, 1, 2, 4, 1e3)


class Escape(NamedTuple):
    """A split of the directions into those that run off to infinity and the rest."""

    lost: Array  # orthonormal columns in the origin's basis, and zero columns
    basis: Array  # the rest
    direction: Array


def has_faded(origin: Origin, basis: Array) -> Array:
    """Whether some direction has kept almost none of its curvature."""
    return ((origin.anchor @ basis) ** 2).sum() > MOST_INFLATION(basis)


def find_escape(
    objective: Objective, origin: Origin, point: Array, step: Array, known: Escape
) -> tuple[Flag, Escape]:
    """Whether more directions than those `known` can be proved to escape, and the new split."""
    xp = namespace(point)
    # Directions in the origin's basis, and how much their deviation has grown.
    stretch = origin.anchor @ known.basis
    stretch = xp.where(xp.isfinite(stretch), stretch, 0) + known.lost / FADED(point)
    directions, sizes, _ = xp.linalg.svd(stretch)
    sizes = xp.where(np.arange(len(sizes)) < moving(origin.root).sum(), sizes, 0)
    tries = [(epsilon(point) ** (-fade / 2), lead) for lead in _LEADS for fade in _FADES]
    table, step = xp.asarray(tries, point.dtype), xp.where(xp.isfinite(step), step, 0)

    def attempt(state: tuple[Array, Array, Escape]) -> tuple[Array, Array, Escape]:
        least, lead = table[state[0]]
        lost = directions * (flat := sizes > least)
        travel = matvec(origin.anchor, point - origin.point + lead * step)
        direction = matvec(origin.root, matvec(lost, vecmat(travel, lost)))
        escape = Escape(lost, origin.root @ (directions * xp.where(flat, 0, sizes)), direction)
        is_new = flat.sum() > moving(known.lost).sum()
        proved = when(
            is_new,
            lambda _: objective.rows.total(_uphill, objective.loss, point, direction) == 0,
            is_new,
        )
        return state[0] + 1, proved, escape

    start = counter(), NO, known
    return loop(lambda state: ~state[1] & (state[0] < len(tries)), attempt, start)[1:]


def is_sound(objective: Objective, point: Array) -> Array:
    """Whether every row's loss and derivatives are finite at `point`."""
    return objective.rows.total(_unsound, objective.loss, point) == 0


def limit_of(
    objective: Objective, origin: Origin, point: Array, escape: Escape
) -> tuple[Limit, Array]:
    """The limit, and whether it is separation and not the edge of a parameter's range.

    Under separation every row gains along the coefficients' direction. At an edge, such as a
    negative binomial's Poisson limit, some rows lose.
    """
    xp, scaling, lost = namespace(point), objective.loss.scaling, origin.root @ escape.lost
    hessian = objective.hessian(point, escape.basis + lost)
    # Rows that had not quite escaped tilted these directions. Now that they have, that comes out.
    lost = lost - escape.basis @ hessian * moving(escape.lost)
    direction = matvec(lost, vecmat(matvec(origin.anchor, escape.direction), escape.lost))
    part, whole = variances(scaling.to_user(xp.array([lost.T, origin.root.T])).mT)
    separated, is_extra = part / whole > TRACE(point), scaling.layout.is_extra
    coefs = xp.where(is_extra, 0, direction)
    losers = objective.rows.total(_losers, objective.loss, origin.point, coefs)
    return Limit(separated, direction), (separated & ~is_extra).any() & (losers == 0)


def _climbs(
    block: Block, loss: Loss, point: Array, direction: Array, multiples: tuple[float, ...]
) -> tuple[Array, ...]:
    """For each multiple and row: whether its loss clearly rises, is not finite, or is flat."""
    design, u, keep = loss.local(block, point, block.keep)
    xp, move = namespace(u), loss.scaling.push(design, direction)
    u = u + np.array(multiples, u.dtype)[:, None, None] * move
    values, scores, _ = loss.likelihood.derivatives(u, block.y, 1, keep)
    size = xp.where(xp.isfinite(values), xp.abs(scores).sum(axis=1), xp.nan)
    slack = RISING(point) * xp.abs(direction).max() * (size + 1e-3)
    return (scores * move).sum(axis=1) > slack, ~xp.isfinite(size), size < RISING(point)


def _uphill(block: Block, loss: Loss, point: Array, direction: Array) -> Array:
    rises, broken, flat = _climbs(block, loss, point, direction, _MULTIPLES)
    # A row that gains all the way to a perfect fit may overflow beyond. Any other has met an edge.
    overflows = flat[1:].any(axis=0) & ~rises[0]
    return (rises[2:].any(axis=0) | broken[1:].any(axis=0) & ~overflows).sum()


def _losers(block: Block, loss: Loss, origin: Array, direction: Array) -> Array:
    return _climbs(block, loss, origin, direction, (0,))[0].sum()


def _unsound(block: Block, loss: Loss, point: Array) -> Array:
    return (block.keep & ~sound_rows(block, loss, point)).sum()
