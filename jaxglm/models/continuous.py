"""Models of measurements."""

import math

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln

from . import draws
from .model import Model
from .parts import POSITIVE, bind, nll_for


def _gaussian(eta: Array, y: Array) -> Array:
    return (y - eta) ** 2 / 2


def _gaussian_constant(y: Array, weight: Array, dispersion: Array) -> Array:
    return jnp.log(2 * math.pi * dispersion / weight) / 2


def gaussian() -> Model:
    """Least squares, (y − η)²/2. A row's variance is the dispersion over its weight."""
    return Model(
        _gaussian,
        dispersion=True,
        constant=_gaussian_constant,
        sample=draws.gaussian,
        name="gaussian",
        pure=True,
    )


def _gamma_log(eta: Array, y: Array) -> Array:
    return y * jnp.exp(-eta) + eta


def _gamma_inverse(eta: Array, y: Array) -> Array:
    return y * eta - jnp.log(eta)


def _gamma_constant(y: Array, weight: Array, dispersion: Array) -> Array:
    shape = 1 / dispersion
    return weight * (gammaln(shape) - shape * jnp.log(shape * y) + jnp.log(y))


def gamma(link: str = "log") -> Model:
    """y/μ + log μ for y > 0. The link is log or inverse."""
    return Model(
        nll_for(link, {"log": _gamma_log, "inverse": _gamma_inverse}),
        **POSITIVE,
        dispersion=True,
        constant=_gamma_constant,
        sample=bind(draws.gamma, link=link),
        name=f"gamma, {link} link",
        pure=True,
    )
