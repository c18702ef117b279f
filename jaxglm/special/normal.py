"""The logarithm of the standard normal distribution function Φ, whose density is φ."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from .tools import floats, polynomial

Triple = tuple[Array, Array, Array]

# s = (z − c)/(z + c) maps z ≥ 0 onto [−1, 1). With this c, the fewest terms are exact in float64.
_CENTRE = 3.5
# (z + c)(φ(z)/Φ(−z) − z) as a polynomial in s, from `mpmath.chebyfit`, with an error of 9e-17.
# fmt: off
_EXCESS = (
    1.759738854003898, -1.0299783886096476, 0.21069624634473574,
    0.15371368344127304, -0.10078958422801461, -0.022180098790743338,
    0.03558751629498637, 0.002029881836001316, -0.01186264447989421,
    0.0002721673457207138, 0.003867808465371549, -0.00020437342949799247,
    -0.0012316426374607324, 5.552572711087451e-05, 0.00037629665843801394,
    -4.2916814295049775e-06, -0.0001072893424264666, -3.675385431391949e-06,
    2.756686355490996e-05, 2.0924115675619227e-06, -6.115895927130362e-06,
    -5.907644787894084e-07, 1.1048085189734638e-06, 9.26145657281075e-08,
    -1.4613858731101652e-07, -6.120025003418614e-09, 1.068782117800838e-08,
)
# fmt: on


def _hazard_excess(z: Array) -> Array:
    """φ(z)/Φ(−z) − z for z ≥ 0. Found from erfc, it would cancel and be slow to compile."""
    return polynomial(1 - 2 * _CENTRE / (z + _CENTRE), _EXCESS) / (z + _CENTRE)


@jax.custom_jvp
@jax.jit
def _normal(x: Array) -> Triple:
    """log Φ(x), its slope λ = φ(x)/Φ(x), and x + λ, which cancels as x falls."""
    z, upper = abs(x), x > 0
    log_density = -z * z / 2 - math.log(2 * math.pi) / 2
    excess = _hazard_excess(z)
    hazard = z + excess  # λ(−z)
    odds = 1 / (hazard * jnp.exp(-log_density) - 1)  # Φ(−z)/Φ(z)
    slope = odds * jnp.minimum(hazard, jnp.finfo(x.dtype).max)  # λ(z), which is 0 at z = ∞
    # One log1p serves both signs, since it is the slowest step.
    logarithm = jnp.log1p(jnp.where(upper, odds, hazard - 1))
    return (
        jnp.where(upper, 0, log_density) - logarithm,
        jnp.where(upper, slope, hazard),
        jnp.where(upper, x + slope, excess),
    )


@_normal.defjvp
def _normal_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Triple, Triple]:
    (_, slope, gap), (dx,) = (values := _normal(*primals)), tangents
    return values, (slope * dx, -slope * gap * dx, (1 - slope * gap) * dx)


@jax.jit
def log_ndtr(x: ArrayLike) -> Array:
    """log Φ(x), of the standard normal distribution function."""
    return _normal(*floats(x))[0]
