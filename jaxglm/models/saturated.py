"""The saturated NLL of each row: the least that any η can give its response.

All rows are searched at once, so the search needs no kernel but that of the NLL's derivatives.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..backend.arrays import Array, counter, namespace
from ..backend.control import loop, select
from ..backend.masking import detached, detached_unless
from ..backend.tolerances import HALF_DIGITS, epsilon
from .likelihood import Derivatives, Likelihood

_MAX_STEPS = 250  # enough to bisect down to a kink or an edge from any reasonable start


def saturated_nll(likelihood: Likelihood, u: Array, y: Array, keep: Array) -> Array:
    """The least NLL of each row over η, with the extras of `u` held, or 0 where not `keep`.

    An observed class has 0. The result is NaN if the NLL has no lower bound, or if no η is
    found that makes it finite. It is twice differentiable in y, the extras and the values that
    the NLL closes over, and safe under jit and vmap. Rounding may leave it a hair above the
    NLL of a perfectly fitted row.
    """
    xp, classes = namespace(u, y, keep), likelihood.structure.classes
    if likelihood.form.predictors > 1 and not classes:
        raise ValueError(
            "this model has no deviance: with several predictors and one response, a row "
            "does not determine its own η, and its likelihood may have no maximum"
        )
    if classes and not likelihood.is_binary:
        return xp.zeros_like(u[..., 0, :])
    rows = _Rows(likelihood, u[..., 1:, :], y)
    wanted = keep & (y != 0) & (y != 1) if classes else keep
    if xp is np and not wanted.any():
        return xp.zeros_like(u[..., 0, :])
    best, found = _minimise(detached(rows), wanted)

    # One Newton step with a fixed curvature makes η right to first order in all that is
    # differentiated. The NLL is stationary in η, so it is then right to second order.
    found &= wanted
    inner = found & (best.newton <= 1e-3 * xp.maximum(xp.abs(best.eta), 1))
    # A minimum at η = y may be a kink, which moves with y.
    eta = xp.where(best.eta == rows.first_y, detached_unless(found, rows.first_y), best.eta)
    slope = rows.at(eta, 1, inner).score[..., 0, :]
    # A step as long as η itself could land on an edge at 0, so only its derivative is kept.
    slope = slope - xp.where(best.newton < xp.abs(best.eta) / 2, 0, detached(slope))
    least = rows.at(eta - slope / xp.where(inner, best.curvature, 1), 0, found).loss
    return xp.where(wanted & ~found, xp.nan, least)


class _Rows(NamedTuple):
    likelihood: Likelihood
    extras: Array
    y: Array

    @property
    def first_y(self) -> Array:
        """The first response, with any batch of the extras."""
        y = self.y[..., 0, :] if self.likelihood.form.responses > 1 else self.y
        return namespace(y).broadcast_to(y, self.extras.shape[:-2] + self.extras.shape[-1:])

    def at(self, eta: Array, order: int, keep: Array | None = None) -> Derivatives:
        u = namespace(eta, self.extras).concatenate([eta[..., None, :], self.extras], axis=-2)
        return self.likelihood.derivatives(u, self.y, order, keep)


class _Point(NamedTuple):
    eta: Array
    value: Array  # +inf where the point is of no use
    slope: Array
    curvature: Array
    newton: Array  # the length of the Newton step, infinite if there is none
    negligible: Array  # the longest move that changes η or the value only by rounding

    @classmethod
    def of(cls, eta: Array, value: Array, slope: Array, curvature: Array) -> "_Point":
        xp, eps = namespace(eta, value), epsilon(eta)
        usable = (curvature > 0) & xp.isfinite(curvature)
        negligible = xp.maximum(4 * eps * xp.abs(eta), eps * (xp.abs(value) + eps) / xp.abs(slope))
        newton = xp.where(usable, xp.abs(slope / curvature), xp.inf)
        return cls(eta, value, slope, curvature, newton, negligible)

    @property
    def shortest(self) -> Array:
        """A move that is negligible even if the slope steepens, as it does off a plateau."""
        xp = namespace(self.eta)
        return xp.minimum(self.negligible, HALF_DIGITS(self.eta) * xp.maximum(xp.abs(self.eta), 1))

    @property
    def is_minimum(self) -> Array:
        return namespace(self.value).isfinite(self.value) & (self.newton <= self.negligible)


def _minimise(rows: _Rows, wanted: Array) -> tuple[_Point, Array]:
    """The best point, and whether it is a minimum."""
    y, is_affine = rows.first_y, rows.likelihood.structure.affine
    xp = namespace(y, wanted)
    # Only at the end of a mean's range is the least value known to lie at the end of η's.
    at_end = (y == 0) & is_affine

    def evaluate(eta: Array) -> _Point:
        value, score, hessian = rows.at(eta, 2)
        slope, curvature = score[..., 0, :], hessian[..., 0, 0, :]
        # A plateau, where all derivatives have underflowed, hides which way is down.
        useless = ~xp.isfinite(value) | (~at_end & (slope == 0) & (curvature == 0))
        useless |= ~xp.isfinite(eta) | xp.isnan(slope)
        if is_affine:
            # A term such as xlogy(y, μ) vanishes at y = 0, and the edge of the domain with it.
            useless |= at_end & xp.isnan(rows._replace(y=xp.ones_like(y)).at(eta, 0).loss)
        return _Point.of(eta, xp.where(useless, xp.inf, value), slope, curvature)

    return _descend(evaluate, _best_guess(evaluate, y, wanted), wanted)


def _best_guess(evaluate: Callable[[Array], _Point], y: Array, wanted: Array) -> _Point:
    """Try the usual links of y in turn, until one is right."""
    xp = namespace(y, wanted)
    log = xp.where(y == 0, 0.95 * float(np.log(np.finfo(y.dtype).tiny)), xp.log(y))
    zero = xp.zeros_like(y)
    links = [log, y, log - xp.log1p(-y), 1 / y, 1 / y**2, -log, -1 / y]
    guesses = xp.stack([*links, zero, zero + 0.4, zero - 0.4])

    def going(state: tuple[Array, _Point]) -> Array:
        tried, best = state
        return (tried < len(guesses)) & (wanted & ~best.is_minimum).any()

    def step(state: tuple[Array, _Point]) -> tuple[Array, _Point]:
        tried, best = state
        point = evaluate(guesses[tried])
        return tried + 1, select(~best.is_minimum & (point.value < best.value), point, best)

    return loop(going, step, (counter(), _Point.of(zero, zero + xp.inf, zero, zero)))[1]


class _Search(NamedTuple):
    best: _Point
    room: Array  # how far downhill from `best` the minimum can lie
    pace: Array  # the previous Newton length
    floor: Array  # a value below this can only be rounding error
    probe: Array  # whether to test next if `best` sits on an edge or a kink

    @property
    def found(self) -> Array:
        best = self.best
        enclosed = namespace(best.value).isfinite(best.value) & (self.room <= 2 * best.shortest)
        return best.is_minimum | enclosed


def _descend(
    evaluate: Callable[[Array], _Point], start: _Point, wanted: Array
) -> tuple[_Point, Array]:
    """Newton's method while its steps halve; else stride out to a bracket, and bisect it."""
    xp, noise = namespace(start.eta), HALF_DIGITS(start.eta)

    def is_open(search: _Search) -> Array:
        return wanted & xp.isfinite(search.best.value) & ~search.found

    def step(state: tuple[Array, _Search]) -> tuple[Array, _Search]:
        steps, (best, room, pace, floor, probe) = state
        reach = xp.where(xp.isinf(room), 4 * xp.maximum(xp.abs(best.eta), 1), room)
        # Equal Newton lengths mark an exponential tail, whose limit is `gain` below. Far along
        # it a formula such as log(1 − e^−μ) is noise, which a minimiser would exploit.
        gain = xp.abs(best.slope) * best.newton
        in_tail = (xp.abs(best.newton / pace - 1) < 0.05) & (gain < 1e-3)
        floor = xp.where(in_tail, xp.maximum(floor, best.value - 2 * gain), floor)
        reach = xp.where(in_tail, xp.minimum(reach, 8 * best.newton), reach)
        trusted = (best.newton < reach) & (best.newton <= pace / 2)
        length = xp.where(probe, best.shortest, xp.where(trusted, best.newton, reach / 2))
        trial = evaluate(best.eta - xp.sign(best.slope) * length)
        onward = xp.sign(trial.slope) == xp.sign(best.slope)
        # Over a short step the slope tells more than a change of value that may be rounding.
        accept = trial.value <= best.value + xp.where(onward, noise * (xp.abs(best.value) + 1), 0)
        accept &= trial.value >= floor
        room = xp.where(accept & onward, room - length, length)
        pace = xp.where(probe, pace, best.newton)
        after = _Search(select(accept, trial, best), room, pace, floor, ~accept & (steps == 0))
        return steps + 1, select(is_open(state[1]), after, state[1])

    far = xp.full_like(start.eta, xp.inf)
    first = counter(), _Search(start, far, far, -far, xp.zeros(far.shape, bool))
    search = loop(lambda state: (state[0] < _MAX_STEPS) & is_open(state[1]).any(), step, first)[1]
    return search.best, search.found
