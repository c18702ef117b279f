"""Recognising an optimum at infinity, with no linear program.

Under separation Newton's method drifts, and the curvature fades in the directions of the
drift. That is only a suspicion. The proof is that no row's loss ever rises along the way.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ...backend.control import loop, when
from ...backend.linalg import conditioning_limit, epsilon, moving, variances
from ...matrices.rows import Rows
from ...models.likelihood import Likelihood
from ...problem.objective import Objective, Terms, over_rows, sound_rows
from ...problem.scaling import Basis
from ..specification import Limit
from .origin import Origin

# How far the curvature must have faded, as powers of the rounding unit. The strictest is
# first, and the last admits every direction.
_FADES = (1.0, 0.6, 0.4, 0.2, 0.05, -1.0)
# The way travelled can be bent by large finite estimates. So many more of the last step mend that.
_LEADS = (0.0, 30.0, 1000.0)


class Escape(NamedTuple):
    """A split of the directions into those that run off to infinity and the rest."""

    lost: Array  # orthonormal columns in the origin's frame, and zero columns
    frame: Array  # the rest
    direction: Array


@jax.jit
def has_faded(origin: Origin, frame: Array) -> Array:
    """Whether some direction has kept almost none of its curvature."""
    return jnp.sum((origin.anchor @ frame) ** 2) > conditioning_limit(frame)


def find_escape(
    objective: Objective, origin: Origin, point: Array, step: Array, known: Escape
) -> tuple[Array, Escape]:
    """Whether more directions than those `known` can be proved to escape, and the new split."""
    directions, stretches = _principal_stretches(origin, known)

    def attempt(state: tuple[Array, Array, Escape]) -> tuple[Array, Array, Escape]:
        is_new, escape = _split(origin, point, step, known, directions, stretches, state[0])
        proved = when(
            is_new,
            lambda _: objective.rows.total(_uphill, objective.terms, point, escape.direction) == 0,
            is_new,
        )
        return state[0] + 1, proved, escape

    start, tries = (jnp.int32(0), jnp.asarray(False), known), len(_FADES) * len(_LEADS)
    return loop(lambda state: ~state[1] & (state[0] < tries), attempt, start)[1:]


def is_sound(objective: Objective, point: Array) -> Array:
    """Whether every row's loss and derivatives are finite at `point`."""
    return objective.rows.total(_unsound, objective.terms, point) == 0


def limit_of(
    objective: Objective, origin: Origin, point: Array, escape: Escape
) -> tuple[Limit, Array]:
    """The limit, and whether it is separation and not the edge of a parameter's range.

    Under separation every row gains along the coefficients' direction. At an edge, such as a
    negative binomial's Poisson limit, some rows lose.
    """
    basis = objective.terms.basis
    hessian = objective.hessian(point, escape.frame + origin.root @ escape.lost)
    limit, coefs = _limit(basis, origin, escape, hessian)
    losers = objective.rows.total(_losers, objective.terms, origin.point, coefs)
    return limit, limit.separated[: basis.n_coefs].any() & (losers == 0)


@jax.jit
def _principal_stretches(origin: Origin, known: Escape) -> tuple[Array, Array]:
    """Directions in the origin's frame, and how much their variance has grown."""
    eps = epsilon(known.frame)
    stretch = jnp.nan_to_num(origin.anchor @ known.frame) + known.lost / eps**0.55
    directions, sizes, _ = jnp.linalg.svd(stretch)
    free = jnp.arange(len(sizes)) < moving(origin.root).sum()
    return directions, jnp.where(free, sizes**2, 0)


@jax.jit
def _split(
    origin: Origin,
    point: Array,
    step: Array,
    known: Escape,
    directions: Array,
    stretches: Array,
    attempt: Array,
) -> tuple[Array, Escape]:
    lead, fade = jnp.divmod(attempt, len(_FADES))
    flat = stretches > epsilon(point) ** -jnp.array(_FADES, point.dtype)[fade]
    lost = directions * flat
    frame = origin.root @ (directions * jnp.where(flat, 0, jnp.sqrt(stretches)))
    travel = point - origin.point + jnp.array(_LEADS, point.dtype)[lead] * jnp.nan_to_num(step)
    direction = origin.root @ (lost @ (origin.anchor @ travel @ lost))
    return flat.sum() > moving(known.lost).sum(), Escape(lost, frame, direction)


@jax.jit
def _limit(basis: Basis, origin: Origin, escape: Escape, hessian: Array) -> tuple[Limit, Array]:
    # Rows that had not quite escaped tilted these directions. Now that they have, that comes out.
    lost = origin.root @ escape.lost - escape.frame @ hessian * moving(escape.lost)
    direction = lost @ (origin.anchor @ escape.direction @ escape.lost)
    in_user = jax.vmap(basis.to_user, in_axes=1, out_axes=1)
    shares = variances(in_user(lost)) / variances(in_user(origin.root))
    return Limit(shares > epsilon(lost) ** 0.9, direction), direction.at[basis.n_coefs :].set(0)


def _climbs(block: Rows, terms: Terms, point: Array, direction: Array) -> tuple[Array, ...]:
    """For each row: whether its loss clearly rises along `direction`, is not finite, or is flat."""
    keep, basis = block.weights != 0, terms.basis
    block = basis.adopt(block)

    def score(likelihood: Likelihood, u: Array, y: Array) -> Array:
        loss, score = jax.value_and_grad(likelihood.nll)(u, y)
        return jnp.where(jnp.isfinite(loss), score, jnp.nan)

    scores = over_rows(score, keep, terms.likelihood, basis.local(block, point), block.y)
    size, tolerance = jnp.abs(scores).sum(axis=0), epsilon(point) ** 0.58
    slack = tolerance * jnp.abs(direction).max() * (size + 1e-3)
    slope = (scores * basis.push(block, direction)).sum(axis=0)
    return slope > slack, ~jnp.isfinite(size), size < tolerance


def _uphill(block: Rows, terms: Terms, point: Array, direction: Array) -> Array:
    multiples = jnp.array([-1, 0, 1, 2, 4, 1e3], point.dtype)
    rises, broken, flat = jax.lax.map(
        lambda t: _climbs(block, terms, point + t * direction, direction), multiples
    )
    # A row that gains all the way to a perfect fit may overflow beyond. Any other has met an edge.
    overflows = flat[1:].any(axis=0) & ~rises[0]
    return jnp.sum(rises[2:].any(axis=0) | broken[1:].any(axis=0) & ~overflows)


def _losers(block: Rows, terms: Terms, origin: Array, direction: Array) -> Array:
    return _climbs(block, terms, origin, direction)[0].sum()


def _unsound(block: Rows, terms: Terms, point: Array) -> Array:
    return jnp.sum((block.weights != 0) & ~sound_rows(block, terms, point))
