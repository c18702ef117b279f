"""Models of counts."""

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln

from .. import special
from . import draws
from .model import Model
from .parts import NON_NEGATIVE, bind, nll_for


def _log(eta: Array, y: Array) -> Array:
    return jnp.exp(eta) - y * eta


def _identity(eta: Array, y: Array) -> Array:
    return eta - special.xlogy(y, eta)


def _softplus(eta: Array, y: Array) -> Array:
    return special.softplus(eta) - y * special.log_softplus(eta)


_POISSON = {"log": _log, "identity": _identity, "softplus": _softplus}


def _log_factorial(y: Array, weight: Array, dispersion: Array) -> Array:
    return weight * gammaln(y + 1)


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


def quasipoisson(link: str = "log") -> Model:
    """`poisson` with an estimated dispersion, and so with no log-likelihood."""
    nll, name = nll_for(link, _POISSON), f"quasipoisson, {link} link"
    return Model(nll, **NON_NEGATIVE, dispersion=True, name=name, pure=True)
