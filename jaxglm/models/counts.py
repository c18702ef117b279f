"""Models of counts."""

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln

from .. import special
from . import draws
from .model import Model
from .parts import COUNT, NON_NEGATIVE, bind, built_in, nll_for


def _log(eta: Array, y: Array) -> Array:
    return jnp.exp(eta) - y * eta


def _identity(eta: Array, y: Array) -> Array:
    return eta - special.xlogy(y, eta)


def _softplus(eta: Array, y: Array) -> Array:
    return special.softplus(eta) - y * special.log_softplus(eta)


_POISSON = {"log": _log, "identity": _identity, "softplus": _softplus}


def _log_factorial(y: Array, weight: Array, dispersion: Array) -> Array:
    return weight * gammaln(y + 1)


@built_in
def poisson(link: str = "log") -> Model:
    """μ − y log μ for any y ≥ 0. The link is log, identity or softplus."""
    return Model(
        nll_for(link, _POISSON),
        **NON_NEGATIVE,
        constant=_log_factorial,
        sample=bind(draws.poisson, link=link),
        name=f"poisson, {link} link",
        pure=True,
    )


@built_in
def quasipoisson(link: str = "log") -> Model:
    """`poisson` with an estimated dispersion, and so with no log-likelihood."""
    nll, name = nll_for(link, _POISSON), f"quasipoisson, {link} link"
    return Model(nll, **NON_NEGATIVE, dispersion=True, name=name, pure=True)


def _negative_binomial(eta: Array, y: Array, log_theta: Array) -> Array:
    # log y! stays in: without it, the NLL of a huge count would be mostly rounding error.
    return -special.log_negative_binomial(y, eta, log_theta)


def _count_mean(eta: Array, log_theta: Array) -> Array:
    return jnp.exp(eta)


@built_in
def negative_binomial() -> Model:
    """Counts of mean μ = e^η and variance μ + μ²/θ, with the extra `log_theta`."""
    return Model(
        _negative_binomial,
        **NON_NEGATIVE,
        extra={"log_theta": 0.0},
        mean=_count_mean,  # it can be derived, but that takes long to compile
        sample=draws.negative_binomial,
        name="negative binomial",
        pure=True,
    )


def _zero_inflated(eta: Array, y: Array) -> Array:
    count, zero = eta
    positive = special.softplus(zero) + _log(jnp.where(y == 0, 0, count), y)
    return jnp.where(y == 0, -special.log_inflated_zero(count, zero), positive)


def _zero_inflated_mean(eta: Array) -> Array:
    count, zero = eta
    return jnp.exp(count - special.softplus(zero))


@built_in
def zero_inflated_poisson() -> Model:
    """A 0 with probability σ(zero), else a Poisson count of mean e^count, for η = (count, zero)."""
    return Model(
        _zero_inflated,
        **COUNT,
        predictors=2,
        predictor_names=("count", "zero"),
        mean=_zero_inflated_mean,
        constant=_log_factorial,
        sample=draws.zero_inflated_poisson,
        name="zero-inflated poisson",
        pure=True,
    )
