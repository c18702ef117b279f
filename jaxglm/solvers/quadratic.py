"""The least point of a convex quadratic plus an L1 term.

Coordinate descent guesses the signs. Given those the problem is smooth, and one Cholesky solve
finishes it, however the columns are correlated.
"""

from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from ..backend.control import pytree, static, when
from ..backend.linalg import epsilon, inverse_root, restrict, times

_MOST_SWEEPS = 30
_MOST_ROUNDS = 40


@pytree
class Quadratic:
    """A positive definite matrix, and a factor of one of its blocks, kept for reuse.

    The factor is Cholesky's, from LAPACK, or else the block's inverse root. That is slower to
    find, but leaves no threads spinning to slow the next pass over the rows.
    """

    matrix: Array
    factor: Array
    support: Array  # the block's coordinates; with none, there is no factor yet
    uses_lapack: bool = static()

    @classmethod
    def identity(cls, like: Array, uses_lapack: bool) -> "Quadratic":
        identity = jnp.eye(len(like), dtype=like.dtype)
        return cls(identity, identity, jnp.zeros(len(like), bool), uses_lapack)

    def about(self, matrix: Array) -> "Quadratic":
        """The same kind of quadratic, for another matrix."""
        return replace(Quadratic.identity(matrix, self.uses_lapack), matrix=matrix)

    def factored(self, support: Array) -> "Quadratic":
        def factor(_: Array) -> Array:
            if not self.uses_lapack:
                return inverse_root(self.matrix, support)
            return cholesky(restrict(self.matrix, support))

        changed = (support != self.support).any()
        return replace(self, factor=when(changed, factor, self.factor), support=support)

    def solve(self, vector: Array) -> Array:
        """The block's inverse times a vector that is zero outside it."""
        if self.uses_lapack:
            return cho_solve((self.factor.T, True), vector)
        return times(self.factor, times(vector, self.factor))


class _Guess(NamedTuple):
    point: Array
    gradient: Array  # of the quadratic, at the point


def cholesky(matrix: Array) -> Array:
    """The upper factor. LAPACK works by columns, so the two transposes save two copies."""
    return lax.linalg.cholesky(matrix.T, symmetrize_input=False).T


def violates(gradient: Array, l1: Array) -> Array:
    """Whether a coordinate at zero should leave it. A tie is not broken by rounding."""
    return jnp.abs(gradient) > l1 * (1 + epsilon(gradient) ** 0.75)


def least_point(
    quadratic: Quadratic, point: Array, gradient: Array, l1: Array, free: Array
) -> tuple[Array, Quadratic, Array]:
    """Minimise gᵀd + dᵀHd/2 + Σ l1·|point + d|. Gives point + d, and whether that is exact."""
    matrix = quadratic.matrix

    def go_round(state: tuple[_Guess, Quadratic, Array, Array]) -> tuple:
        guess, quadratic, _, rounds = state
        guess = _guess_signs(matrix, guess, l1, free)
        quadratic = quadratic.factored(free & ((guess.point != 0) | (l1 == 0)))
        guess, whole = _within_signs(quadratic, guess, l1)
        entering = free & ~quadratic.support & violates(guess.gradient, l1)
        return guess, quadratic, whole & ~entering.any(), rounds + 1

    guess, quadratic, exact, _ = lax.while_loop(
        lambda state: ~state[2] & (state[3] < _MOST_ROUNDS),
        go_round,
        (_Guess(point, gradient), quadratic, jnp.asarray(False), jnp.int32(0)),
    )
    return guess.point, quadratic, exact


def _guess_signs(matrix: Array, guess: _Guess, l1: Array, free: Array) -> _Guess:
    """If a coordinate wants to enter, sweep it and those in use until no sign changes."""
    diagonal = jnp.diagonal(matrix)

    def sweep(state: tuple[_Guess, Array, Array]) -> tuple[_Guess, Array, Array]:
        before, _, sweeps = state
        wanted = free & ((before.point != 0) | violates(before.gradient, l1))
        order = jnp.nonzero(wanted, size=len(wanted))[0]

        def update(i: Array, guess: _Guess) -> _Guess:
            j = order[i]
            pull = guess.point[j] * diagonal[j] - guess.gradient[j]
            new = jnp.where(violates(pull, l1[j]), pull - jnp.sign(pull) * l1[j], 0) / diagonal[j]
            gradient = guess.gradient + (new - guess.point[j]) * matrix[j]
            return _Guess(guess.point.at[j].set(new), gradient)

        after = lax.fori_loop(0, wanted.sum(), update, before)
        changed = (l1 > 0) & (jnp.sign(after.point) != jnp.sign(before.point))
        return after, changed.any(), sweeps + 1

    entering = (free & (guess.point == 0) & violates(guess.gradient, l1)).any()
    return lax.while_loop(
        lambda state: state[1] & (state[2] < _MOST_SWEEPS), sweep, (guess, entering, jnp.int32(0))
    )[0]


def _within_signs(quadratic: Quadratic, guess: _Guess, l1: Array) -> tuple[_Guess, Array]:
    """Newton's step for these signs, or the best part of it that keeps them, and which it was."""
    point, signs = guess.point, jnp.where(l1 > 0, jnp.sign(guess.point), 0)
    pull = jnp.where(quadratic.support, guess.gradient + l1 * signs, 0)
    step = -quadratic.solve(pull)
    reach = jnp.where(step * signs < 0, -point / step, jnp.inf)  # where each coordinate is zero
    whole = ~(reach.min() <= 1)

    def cut_short(_: Array) -> Array:
        # Up to the first zero the fall is certain. Further on, several may be dropped at once.
        lengths = jnp.minimum(reach.min(), 1) ** jnp.array([1, 0.6, 0.3, 0.1, 0], point.dtype)
        lengths = lengths.at[0].set(reach.min())[:, None]
        moves = jnp.where(reach <= lengths, -point, lengths * step)
        changes = moves @ pull + jnp.sum(moves @ quadratic.matrix * moves, axis=1) / 2
        return moves[changes.argmin()]

    move = when(~whole, cut_short, step)
    return _Guess(point + move, guess.gradient + times(quadratic.matrix, move)), whole
