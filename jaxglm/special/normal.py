"""The logarithm of the standard normal distribution function Φ, whose density is φ."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from .tools import floats, polynomial

Triple = tuple[Array, Array, Array]

# Φ(−z) = φ(z)/z · (1 − (1 − 3/z² + 15/z⁴ − …)/z²). These are 1, 3, 15, …
_ASYMPTOTIC = [float(math.prod(range(1, 2 * n, 2))) for n in range(1, 15)]
# From this z on, by float type, the series has more digits than a difference from erfc.
_FAR_IN_FLOAT64, _FAR_IN_FLOAT32 = 12, 6


def _hazard_excess(z: Array, density: Array) -> Array:
    """φ(z)/Φ(−z) − z for z ≥ 0."""
    far = z > (_FAR_IN_FLOAT64 if z.dtype == jnp.float64 else _FAR_IN_FLOAT32)
    beyond = lax.erfc(z / math.sqrt(2)) / 2
    series = polynomial(-1 / (z * z), _ASYMPTOTIC)
    return jnp.where(far, series, density - z * beyond) / jnp.where(far, z - series / z, beyond)


@jax.custom_jvp
@jax.jit
def _normal(x: Array) -> Triple:
    """log Φ(x), its slope λ = φ(x)/Φ(x), and x + λ, which cancels as x falls."""
    z, upper = abs(x), x > 0
    log_density = -z * z / 2 - math.log(2 * math.pi) / 2
    density = jnp.exp(log_density)
    excess = _hazard_excess(z, density)
    hazard = z + excess
    # Φ(−z) is density/hazard. One log1p serves both signs, since it is the slowest step.
    logarithm = jnp.log1p(jnp.where(upper, -density / hazard, hazard - 1))
    upper_slope = density / (1 - density / hazard)
    return (
        jnp.where(upper, logarithm, log_density - logarithm),
        jnp.where(upper, upper_slope, hazard),
        jnp.where(upper, x + upper_slope, excess),
    )


@_normal.defjvp
def _normal_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Triple, Triple]:
    (_, slope, gap), (dx,) = (values := _normal(*primals)), tangents
    return values, (slope * dx, -slope * gap * dx, (1 - slope * gap) * dx)


@jax.jit
def log_ndtr(x: ArrayLike) -> Array:
    """log Φ(x), of the standard normal distribution function."""
    return _normal(*floats(x))[0]
