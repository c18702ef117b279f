"""The saturated NLL of one row: the least that any η can give its response."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..backend.control import select
from .derived import Structure, hold
from .likelihood import Likelihood

_MAX_STEPS = 250  # enough to bisect down to a kink or an edge from any reasonable start


def has_saturated(likelihood: Likelihood, kind: Structure) -> bool:
    """Whether `saturated_nll`, and so a deviance, can be derived."""
    return likelihood.form.predictors == 1 or kind.classes is not None


def saturated_nll(likelihood: Likelihood, kind: Structure, u: Array, y: Array) -> Array:
    """The least NLL of one row over η, with the extras of `u` held. Its η is not read.

    An observed class has 0. The result is NaN if the NLL has no lower bound, or if no η is
    found that makes it finite. It is twice differentiable in y, the extras and the values that
    the NLL closes over, and safe under jit and vmap. Rounding may leave it a hair above the
    NLL of a perfectly fitted row.
    """
    if not has_saturated(likelihood, kind):
        raise ValueError(
            "this model has no deviance: with several predictors and one response, a row "
            "does not determine its own η, and its likelihood may have no maximum"
        )
    if kind.classes and not kind.is_binary(likelihood.form):
        return jnp.zeros((), u.dtype)
    extras = u[1:]
    is_class = (y == 0) | (y == 1) if kind.classes else jnp.asarray(False)
    best, found = _minimise(*lax.stop_gradient((likelihood, extras, y)), kind, is_class)

    # One Newton step with a fixed curvature makes η right to first order in all that is
    # differentiated. The NLL is stationary in η, so it is then right to second order.
    found &= ~is_class
    inner = found & (best.newton <= 1e-3 * jnp.maximum(abs(best.eta), 1))
    likelihood, extras, y = hold(~found, (likelihood, extras, y))
    # A minimum at η = y may be a kink, which moves with y.
    eta = jnp.where(best.eta == y.ravel()[0], y.ravel()[0], best.eta)
    slope = jax.grad(_nll)(*hold(~inner, (eta, likelihood, extras, y)))
    # A step as long as η itself could land on an edge at 0, so only its derivative is kept.
    slope -= jnp.where(best.newton < abs(best.eta) / 2, 0, lax.stop_gradient(slope))
    eta -= jnp.where(inner, slope, 0) / jnp.where(inner, best.curvature, 1)
    least = _nll(eta, likelihood, extras, y)
    return jnp.where(is_class, 0, jnp.where(found, least, jnp.nan))


def _nll(eta: Array, likelihood: Likelihood, extras: Array, y: Array) -> Array:
    return likelihood.nll(jnp.append(eta, extras), y)


class _Point(NamedTuple):
    eta: Array
    value: Array  # +inf where the point is of no use
    slope: Array
    curvature: Array

    @property
    def newton(self) -> Array:
        """The length of the Newton step, infinite if there is none."""
        usable = (self.curvature > 0) & jnp.isfinite(self.curvature)
        return jnp.where(usable, abs(self.slope / self.curvature), jnp.inf)

    @property
    def negligible(self) -> Array:
        """The longest move that changes η or the value only by rounding."""
        eps = jnp.finfo(self.eta.dtype).eps
        return jnp.maximum(4 * eps * abs(self.eta), eps * (abs(self.value) + eps) / abs(self.slope))

    @property
    def shortest(self) -> Array:
        """A move that is negligible even if the slope steepens, as it does off a plateau."""
        eps = jnp.finfo(self.eta.dtype).eps
        return jnp.minimum(self.negligible, eps**0.5 * jnp.maximum(abs(self.eta), 1))

    @property
    def is_minimum(self) -> Array:
        return jnp.isfinite(self.value) & (self.newton <= self.negligible)


def _minimise(
    likelihood: Likelihood, extras: Array, y: Array, kind: Structure, skip: Array
) -> tuple[_Point, Array]:
    """The best point, and whether it is a minimum."""
    # Only at the end of a mean's range is the least value known to lie at the end of η's.
    at_end = (y == 0) & kind.affine if y.ndim == 0 else jnp.asarray(False)

    def slopes(eta: Array) -> tuple[Array, Array]:
        return jax.jvp(lambda e: _nll(e, likelihood, extras, y), (eta,), (jnp.ones_like(eta),))

    def evaluate(eta: Array) -> _Point:
        (value, slope), (_, curvature) = jax.jvp(slopes, (eta,), (jnp.ones_like(eta),))
        # A plateau, where all derivatives have underflowed, hides which way is down.
        useless = ~jnp.isfinite(value) | (~at_end & (slope == 0) & (curvature == 0))
        useless |= ~jnp.isfinite(eta) | jnp.isnan(slope)
        if kind.affine:
            # A term such as xlogy(y, μ) vanishes at y = 0, and the edge of the domain with it.
            useless |= at_end & jnp.isnan(_nll(eta, likelihood, extras, jnp.ones_like(y)))
        return _Point(eta, jnp.where(useless, jnp.inf, value), slope, curvature)

    return _descend(evaluate, _best_guess(evaluate, y.ravel()[0], skip), skip)


def _best_guess(evaluate: Callable[[Array], _Point], y: Array, skip: Array) -> _Point:
    """Try the usual links of y in turn, until one is right."""
    log = jnp.where(y == 0, 0.95 * jnp.log(jnp.finfo(y.dtype).tiny), jnp.log(y))
    guesses = [log, y, log - jnp.log1p(-y), 1 / y, 1 / y**2, -log, -1 / y]
    guesses += [jnp.full_like(y, value) for value in (0, 0.4, -0.4)]

    def going(state: tuple[Array, _Point]) -> Array:
        tried, best = state
        return (tried < len(guesses)) & ~best.is_minimum & ~skip

    def step(state: tuple[Array, _Point]) -> tuple[Array, _Point]:
        tried, best = state
        point = evaluate(lax.select_n(jnp.minimum(tried, len(guesses) - 1), *guesses))
        return tried + 1, select(point.value < best.value, point, best)

    zero = jnp.zeros_like(y)
    return lax.while_loop(going, step, (jnp.int32(0), _Point(zero, zero + jnp.inf, zero, zero)))[1]


class _Search(NamedTuple):
    best: _Point
    room: Array  # how far downhill from `best` the minimum can lie
    pace: Array  # the previous Newton length
    floor: Array  # a value below this can only be rounding error
    probe: Array  # whether to test next if `best` sits on an edge or a kink
    steps: Array


def _descend(evaluate: Callable[[Array], _Point], start: _Point, skip: Array) -> tuple[_Point, Any]:
    """Newton's method while its steps halve; else stride out to a bracket, and bisect it."""
    noise = jnp.finfo(start.eta.dtype).eps ** 0.5

    def found(search: _Search) -> Array:
        best = search.best
        enclosed = jnp.isfinite(best.value) & (search.room <= 2 * best.shortest)
        return best.is_minimum | enclosed

    def going(search: _Search) -> Array:
        hopeful = jnp.isfinite(search.best.value) & (search.steps < _MAX_STEPS)
        return hopeful & ~found(search) & ~skip

    def step(search: _Search) -> _Search:
        best, room, pace, floor, probe, steps = search
        reach = jnp.where(jnp.isinf(room), 4 * jnp.maximum(abs(best.eta), 1), room)
        # Equal Newton lengths mark an exponential tail, whose limit is `gain` below. Far along
        # it a formula such as log(1 − e^−μ) is noise, which a minimiser would exploit.
        gain = abs(best.slope) * best.newton
        in_tail = (abs(best.newton / pace - 1) < 0.05) & (gain < 1e-3)
        floor = jnp.where(in_tail, jnp.maximum(floor, best.value - 2 * gain), floor)
        reach = jnp.where(in_tail, jnp.minimum(reach, 8 * best.newton), reach)
        trusted = (best.newton < reach) & (best.newton <= pace / 2)
        length = jnp.where(probe, best.shortest, jnp.where(trusted, best.newton, reach / 2))
        trial = evaluate(best.eta - jnp.sign(best.slope) * length)
        onward = jnp.sign(trial.slope) == jnp.sign(best.slope)
        # Over a short step the slope tells more than a change of value that may be rounding.
        accept = trial.value <= best.value + jnp.where(onward, noise * (abs(best.value) + 1), 0)
        accept &= trial.value >= floor
        room = jnp.where(accept & onward, room - length, length)
        pace = jnp.where(probe, pace, best.newton)
        probe = ~accept & (steps == 0)
        return _Search(select(accept, trial, best), room, pace, floor, probe, steps + 1)

    far = jnp.full_like(start.eta, jnp.inf)
    search = _Search(start, far, far, -far, jnp.asarray(False), jnp.int32(0))
    search = lax.while_loop(going, step, search)
    return search.best, found(search)
