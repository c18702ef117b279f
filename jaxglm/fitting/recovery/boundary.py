"""The edges of a model's domain in η, found by bisection, and a barrier to keep rows inside.

The edges are taken to be the same for all rows, as those of a link are.
"""

import math

import numpy as np

from ...backend.arrays import Array, counter, join, namespace
from ...backend.control import loop
from ...backend.linalg import inverse_root, matvec, moving, vecmat
from ...backend.tolerances import HELD, WEAKEST_BARRIER
from ...matrices.rows import Block
from ...problem.objective import Barrier, Loss, Objective

_HALVINGS = 100
_EASING = 30.0
_SIDES = np.array([-1, 1], np.int8)


def no_barrier(like: Array) -> Barrier:
    """A barrier that adds nothing."""
    far = np.finfo(like.dtype).max ** 0.5
    return Barrier(_SIDES * far, np.ones((), like.dtype), np.zeros((), like.dtype))


def find_barrier(objective: Objective, point: Array) -> Barrier:
    """A barrier for the domain that holds `point`, about as strong as the rows' own pull."""
    rows, loss = objective
    eta, pull = rows.total(_eta_and_pull, loss, point) / loss.total_weight
    ends = eta + _SIDES * (1e6 * (1 + abs(eta)))
    edges, votes = rows.total(_bisect, loss, eta, ends, loss.scaling.layout.extras_of(point))
    edges = namespace(edges).where(votes > 0, edges / votes, ends)
    width = 2 * abs(edges - eta).min()
    return Barrier(edges, width, 0.1 * width * pull)


def eased(barrier: Barrier) -> Barrier:
    """The next, weaker barrier."""
    return barrier._replace(strength=barrier.strength / _EASING)


def easings(like: Array) -> int:
    """How many times to ease a barrier before it leaves the estimates unmoved."""
    return round(math.log(WEAKEST_BARRIER(like), 1 / _EASING))


def is_held(objective: Objective, point: Array, basis: Array) -> Array:
    """Whether it is only a barrier that holds `point`, as a Newton step without one shows."""
    sums = objective.sums(point, True, basis)
    root = basis @ inverse_root(sums.hessian, moving(basis))
    step = matvec(root, vecmat(sums.gradient, root))
    xp = namespace(step)
    return ~(xp.abs(step).max() <= HELD(point) * xp.abs(point).max())


def _eta_and_pull(block: Block, loss: Loss, point: Array) -> Array:
    local = loss.local(block, point, block.keep)
    xp, scores = namespace(local.u), loss.derivatives(block, local, 1).score
    return xp.array([xp.where(local.keep, local.u[0], 0) * block.weights, xp.abs(scores[0])]).sum(
        axis=1
    )


def _bisect(
    block: Block, loss: Loss, eta: Array, ends: Array, extras: Array
) -> tuple[Array, Array]:
    """This block's lower and upper edge, where it has them, and a vote for each."""
    xp = namespace(block.y)

    def halve(state: tuple[Array, ...]) -> tuple[Array, ...]:
        count, inner, outer = state
        middle = xp.where(count == 0, outer, (inner + outer) / 2)  # the ends are tried first
        u = join(middle[:, None], xp.broadcast_to(extras, (2, len(extras))))[..., None]
        inside = xp.isfinite(loss.likelihood.derivatives(u, block.y, 0, block.keep).loss).all(-1)
        return count + 1, xp.where(inside, middle, inner), xp.where(inside, outer, middle)

    start: tuple[Array, ...] = counter(), xp.array([eta, eta]), ends
    edges = loop(lambda state: state[0] <= _HALVINGS, halve, start)[1]
    found = edges != ends
    return xp.where(found, edges, 0), found.astype(eta.dtype)
