"""The edges of a model's domain in η, found by bisection, and a barrier to keep rows inside.

The edges are taken to be the same for all rows, as those of a link are.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from ...backend.linalg import epsilon, inverse_root, moving
from ...matrices.rows import Rows
from ...problem.objective import Barrier, Objective, Sums, Terms, weighted

_HALVINGS = 100
_EASING = 30.0


def no_barrier(like: Array) -> Barrier:
    """A barrier that adds nothing."""
    far = jnp.finfo(like.dtype).max ** 0.5
    return Barrier(
        jnp.array([-far, far], like.dtype), jnp.ones((), like.dtype), jnp.zeros((), like.dtype)
    )


def find_barrier(objective: Objective, point: Array) -> Barrier:
    """A barrier for the domain that holds `point`, about as strong as the rows' own pull."""
    terms = objective.terms
    eta, pull = objective.rows.total(_eta_and_pull, terms, point) / terms.total_weight
    extras = point[terms.basis.n_coefs :]
    reach = 1e6 * (1 + jnp.abs(eta))
    edges, votes = objective.rows.total(_bisect, terms, eta, reach, extras)
    found = votes > 0
    edges = jnp.where(found, edges / votes, eta + jnp.array([-1, 1]) * reach)
    width = 2 * jnp.abs(edges - eta).min()
    return Barrier(edges, width, 0.1 * width * pull)


def eased(barrier: Barrier) -> Barrier:
    """The next, weaker barrier."""
    return Barrier(barrier.edges, barrier.width, barrier.strength / _EASING)


def easings(like: Array) -> int:
    """How many times to ease a barrier before it leaves the estimates unmoved."""
    return round(0.65 * math.log(epsilon(like), 1 / _EASING))


def is_held(objective: Objective, point: Array, frame: Array) -> Array:
    """Whether it is only a barrier that holds `point`, as a Newton step without one shows."""
    return _would_move(objective.sums(point, True, frame), point, frame)


@jax.jit
def _would_move(sums: Sums, point: Array, frame: Array) -> Array:
    root = frame @ inverse_root(sums.hessian, moving(frame))
    step = root @ (sums.gradient @ root)
    return ~(jnp.abs(step).max() <= epsilon(point) ** 0.4 * jnp.abs(point).max())


def _eta_and_pull(block: Rows, terms: Terms, point: Array) -> Array:
    def row(terms: Terms, u: Array, y: Array) -> Array:
        return jnp.stack([u[0], jnp.abs(terms.likelihood.score(u, y)[0])])

    return weighted(row, block, terms, point)[1].sum(axis=1)


def _bisect(
    block: Rows, terms: Terms, eta: Array, reach: Array, extras: Array
) -> tuple[Array, Array]:
    """This block's lower and upper edge, where it has them, and a vote for each."""

    def is_inside(eta: Array) -> Array:
        losses = jax.vmap(terms.likelihood.nll, (None, 0))(jnp.append(eta, extras), block.y)
        return (jnp.isfinite(losses) | (block.weights == 0)).all()

    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (bracket[0] + bracket[1]) / 2
        inside = jax.vmap(is_inside)(middle)
        return jnp.where(inside, middle, bracket[0]), jnp.where(inside, bracket[1], middle)

    ends = eta + jnp.array([-1, 1]) * reach
    edges, _ = lax.fori_loop(0, _HALVINGS, halve, (jnp.stack([eta, eta]), ends))
    found = ~jax.vmap(is_inside)(ends)
    return jnp.where(found, edges, 0), found.astype(eta.dtype)
