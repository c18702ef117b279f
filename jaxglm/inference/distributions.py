"""Reference distributions. `df` is that of the dispersion's estimate, or None if it is known."""

from collections.abc import Callable
from functools import partial
from numbers import Real
from statistics import NormalDist

import jax
import jax.numpy as jnp
import numpy as np

from ..backend.arrays import Array, Scalar
from ..backend.control import is_traced


def upper_share(level: float) -> float:
    """The probability below the upper end of a central interval."""
    if not isinstance(level, Real) or not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}")
    return (1 + float(level)) / 2


def critical_value(level: float, df: Scalar | None, like: Array | None) -> Scalar:
    """How many standard errors a central interval reaches, in the float type of `like`."""
    from scipy.special import stdtrit

    share = upper_share(level)
    if df is None:
        return NormalDist().inv_cdf(share)
    return _on_host(lambda df: stdtrit(df, share), like, df)


def two_sided(statistic: Array, df: Scalar | None) -> Array:
    """The p-value of a z or t statistic."""
    return upper_tail(statistic**2, 1, df)


def upper_tail(statistic: Scalar, restrictions: int, df: Scalar | None) -> Array:
    """The p-value of a χ² statistic, or with `df` of an F statistic."""
    from scipy.special import chdtrc, fdtrc

    if df is None:
        return _on_host(partial(chdtrc, restrictions), statistic, statistic)
    return _on_host(partial(fdtrc, restrictions), statistic, df, statistic)


def _on_host(fn: Callable[..., Array], like: Scalar | None, *args: Scalar) -> Array:
    # JAX has no t quantile, and its incomplete beta function loses digits at a large df.
    dtype = getattr(like, "dtype", float)

    def compute(*args: Scalar) -> Array:
        return np.asarray(fn(*(np.asarray(arg, float) for arg in args)), dtype)

    if not is_traced(args):
        return jnp.asarray(compute(*args)) if isinstance(like, jax.Array) else compute(*args)[()]
    arrays = jnp.broadcast_arrays(*args)
    shape = jax.ShapeDtypeStruct(arrays[0].shape, dtype)
    return jax.pure_callback(compute, shape, *arrays, vmap_method="broadcast_all")
