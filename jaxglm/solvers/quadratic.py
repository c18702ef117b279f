"""The least point of a convex quadratic plus an L1 term.

Coordinate descent guesses the signs. Given those the problem is smooth, and one Cholesky solve
finishes it, however the columns are correlated.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..backend.arrays import NO, Array, PyTree, counter, join, namespace
from ..backend.control import loop, when
from ..backend.linalg import cholesky, cholesky_solve, dot, matvec
from ..backend.tolerances import SOLVE_ERROR

_MOST_SWEEPS = 30
_MOST_ROUNDS = 40
# NumPy's coordinates are swept this many at a time, so that one program serves every size.
_TILE = 64


class Quadratic(NamedTuple):
    """A positive definite matrix, and the Cholesky factor of one of its blocks, kept for reuse."""

    matrix: Array
    factor: Array
    support: Array  # the block's coordinates; with none, there is no factor yet

    @classmethod
    def of(cls, matrix: Array) -> "Quadratic":
        identity = namespace(matrix).eye(len(matrix), dtype=matrix.dtype)
        return cls(matrix, identity, np.zeros(len(matrix), bool))

    def factored(self, support: Array) -> "Quadratic":
        changed = (support != self.support).any()
        factor = when(changed, lambda _: cholesky(self.matrix, support), self.factor)
        return Quadratic(self.matrix, factor, support)


class _Guess(NamedTuple):
    point: Array
    gradient: Array  # of the quadratic, at the point


def violates(gradient: Array, l1: Array) -> Array:
    """Whether a coordinate at zero should leave it. A tie is not broken by rounding."""
    return namespace(gradient).abs(gradient) > l1 * (1 + SOLVE_ERROR(gradient))


def least_point(
    quadratic: Quadratic, point: Array, gradient: Array, l1: Array, free: Array
) -> tuple[Array, Quadratic, Array]:
    """Minimise gᵀd + dᵀHd/2 + Σ l1·|point + d|. Gives point + d, and whether that is exact."""

    def go_round(state: tuple[_Guess, Quadratic, Array, Array]) -> tuple:
        guess, quadratic, _, rounds = state
        guess = _guess_signs(quadratic.matrix, guess, l1, free)
        quadratic = quadratic.factored(free & ((guess.point != 0) | (l1 == 0)))
        guess, whole = _within_signs(quadratic, guess, l1)
        entering = free & ~quadratic.support & violates(guess.gradient, l1)
        return guess, quadratic, whole & ~entering.any(), rounds + 1

    guess, quadratic, exact, _ = loop(
        lambda state: ~state[2] & (state[3] < _MOST_ROUNDS),
        go_round,
        (_Guess(point, gradient), quadratic, NO, counter()),
    )
    return guess.point, quadratic, exact


def _guess_signs(matrix: Array, guess: _Guess, l1: Array, free: Array) -> _Guess:
    """If a coordinate wants to enter, sweep it and those in use until no sign changes."""
    xp = namespace(matrix, guess.point)

    def sweep(state: tuple[_Guess, Array, Array]) -> tuple[_Guess, Array, Array]:
        before, _, sweeps = state
        wanted = free & ((before.point != 0) | violates(before.gradient, l1))
        after = (_in_tiles if xp is np else _at_once)(matrix, before, l1, wanted)
        changed = (l1 > 0) & (xp.sign(after.point) != xp.sign(before.point))
        return after, changed.any(), sweeps + 1

    entering = (free & (guess.point == 0) & violates(guess.gradient, l1)).any()
    start: tuple[_Guess, PyTree, Array] = guess, entering, counter()
    return loop(lambda state: state[1] & (state[2] < _MOST_SWEEPS), sweep, start)[0]


def _at_once(matrix: Array, guess: _Guess, l1: Array, wanted: Array) -> _Guess:
    """One sweep of coordinate descent over the wanted coordinates."""
    order = jnp.nonzero(wanted, size=len(wanted))[0]

    def update(i: Array, guess: _Guess) -> _Guess:
        j = order[i]
        pull = guess.point[j] * matrix[j, j] - guess.gradient[j]
        new = jnp.where(violates(pull, l1[j]), pull - jnp.sign(pull) * l1[j], 0) / matrix[j, j]
        gradient = guess.gradient + (new - guess.point[j]) * matrix[j]
        return _Guess(jnp.asarray(guess.point).at[j].set(new), gradient)

    return lax.fori_loop(0, wanted.sum(), update, guess)


@jax.jit
def _one_tile(packed: Array) -> Array:
    point, gradient, l1, wanted = packed[_TILE:]
    return _at_once(packed[:_TILE], _Guess(point, gradient), l1, wanted != 0).point


def _in_tiles(matrix: Array, guess: _Guess, l1: Array, wanted: Array) -> _Guess:
    """The same sweep, on NumPy arrays."""
    order, point, gradient = np.flatnonzero(wanted), np.array(guess.point), guess.gradient
    for start in range(0, len(order), _TILE):
        places = order[start : start + _TILE]
        rows, count = matrix[places], len(places)
        packed = np.zeros((_TILE + 4, _TILE), matrix.dtype)
        packed[:count, :count] = rows[:, places]
        packed[_TILE:, :count] = point[places], gradient[places], l1[places], wanted[places]
        new = np.asarray(_one_tile(packed))[:count]
        gradient, point[places] = gradient + (new - point[places]) @ rows, new
    return _Guess(point, gradient)


def _within_signs(quadratic: Quadratic, guess: _Guess, l1: Array) -> tuple[_Guess, Array]:
    """Newton's step for these signs, or the best part of it that keeps them, and which it was."""
    xp, point = namespace(quadratic.matrix, guess.point), guess.point
    signs = xp.where(l1 > 0, xp.sign(point), 0)
    pull = xp.where(quadratic.support, guess.gradient + l1 * signs, 0)
    step = -cholesky_solve(quadratic.factor, quadratic.support, pull)
    reach = xp.where(step * signs < 0, -point / step, xp.inf)  # where each coordinate is zero
    whole = ~(reach.min() <= 1)

    def cut_short(_: Array) -> Array:
        # Up to the first zero the fall is certain. Further on, several may be dropped at once.
        first = reach.min()[None]
        lengths = join(first, first ** np.array([0.6, 0.3, 0.1, 0], point.dtype))[:, None]
        moves = xp.where(reach <= lengths, -point, lengths * step)
        return moves[(dot(moves, pull) + dot(moves @ quadratic.matrix, moves) / 2).argmin()]

    move = when(~whole, cut_short, step)
    return _Guess(point + move, guess.gradient + matvec(quadratic.matrix, move)), whole
