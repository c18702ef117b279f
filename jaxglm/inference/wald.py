"""What follows from the covariance alone: Wald intervals and tests, and the delta method."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..backend.control import is_traced
from ..backend.linalg import epsilon, sweep
from ..data.intake import as_numbers
from . import needs
from .distributions import critical_value
from .naming import first_shown, positions_of
from .reports import Interval, Labels, Test

if TYPE_CHECKING:
    from ..api.result import Fit


def reference_df(fit: "Fit") -> Any:
    """The degrees of freedom of t and F, or None where the normal and χ² serve."""
    return fit.df_resid if fit.uses_t else None


def propagate(fn: Callable[[Array], Array], finite: Array, cov: Array) -> tuple[Array, Array]:
    """The value of a function of the flat estimates, and the covariance of its entries."""
    value = fn(finite)
    jacobian = jax.jacrev(fn)(finite).reshape(value.size, len(finite))
    # A parameter of unknown variance spoils only the entries that depend on it.
    spoilt = ((jacobian != 0) & jnp.isnan(jnp.diagonal(cov))).any(axis=1)
    product = jacobian @ jnp.where(jnp.isnan(cov), 0, cov) @ jacobian.T
    return value, jnp.where(spoilt | spoilt[:, None], jnp.nan, product)


def interval(fit: "Fit", value: Array, variance: Array, level: float, labels: Labels) -> Interval:
    """The Wald interval of values with these variances."""
    se, df = jnp.sqrt(jnp.maximum(variance, 0)).reshape(value.shape), reference_df(fit)
    reach = critical_value(level, df, se) * se
    return Interval(value, se, value - reach, value + reach, df, labels)


def delta_method(fit: "Fit", fn: Callable[..., Any], level: float) -> Interval:
    """See `Fit.delta_method`."""
    precision, _ = needs.precision(fit)
    with precision.scope():
        value, cov = _propagated(fit, _of_flat(fit, fn), "the delta method")
        return precision.deliver(interval(fit, value, jnp.diagonal(cov), level, Labels()))


def wald_test(fit: "Fit", hypothesis: Any, value: Any = 0.0) -> Test:
    """Test that some parameters, or functions of them, equal `value`.

    Args:
        fit: A fit with a covariance, which may be robust or clustered.
        hypothesis: The name of a parameter or term, or a list of them; a matrix with one row for
            each restriction and the columns of `fit.cov`; or a function `fn(params, **extra)`.
        value: One number, or one for each restriction.
    """
    precision, _ = needs.precision(fit)
    with precision.scope():
        found, cov = _propagated(fit, _restrictions(fit, hypothesis), "a Wald test")
        value = precision.cast(as_numbers("value", value))
        if value.size not in (1, found.size):
            raise ValueError(f"value must be 1 or {found.size} numbers, not {value.size}")
        combinations, pivots = sweep(cov)
        sound = pivots > epsilon(cov) ** 0.75 * jnp.diagonal(cov)
        if not is_traced(sound) and not sound.all():
            raise ValueError(
                "the restrictions involve a parameter that is aliased or has no finite estimate"
                if jnp.isnan(cov).any()
                else "the restrictions have a singular covariance: one follows from the others, "
                "or there are too few clusters for so many"
            )
        gaps = (found.ravel() - value.ravel()) @ combinations
        chi_square = precision.deliver(jnp.sum(gaps**2 / jnp.where(sound, pivots, jnp.nan)))
        return Test.of(chi_square, found.size, reference_df(fit))


def _propagated(fit: "Fit", fn: Callable[[Array], Array], purpose: str) -> tuple[Array, Array]:
    needs.single(fit, purpose)
    cov = jnp.asarray(needs.covariance(fit, purpose))
    _, cov = propagate(fn, jnp.asarray(fit.estimate.finite), cov)
    return fn(jnp.asarray(fit.flat)), cov


def _of_flat(fit: "Fit", fn: Callable[..., Any]) -> Callable[[Array], Array]:
    def of_flat(flat: Array) -> Array:
        try:
            return jnp.asarray(fn(fit.params_of(flat), **fit.extras_of(flat)), flat.dtype)
        except jax.errors.TracerArrayConversionError as error:
            raise ValueError(
                "the function is differentiated, so write it with jax.numpy"
            ) from error

    return of_flat


def _restrictions(fit: "Fit", hypothesis: Any) -> Callable[[Array], Array]:
    if callable(hypothesis):
        return _of_flat(fit, hypothesis)
    names = [hypothesis] if isinstance(hypothesis, str) else hypothesis
    if isinstance(names, Sequence) and names and all(isinstance(name, str) for name in names):
        positions = list(dict.fromkeys(i for name in names for i in positions_of(fit, name)))
        return lambda flat: flat[np.array(positions)]
    matrix, first = jnp.atleast_2d(as_numbers("hypothesis", hypothesis)), first_shown(fit)
    size = fit.estimate.finite.shape[-1] - first
    if matrix.ndim != 2 or matrix.shape[1] != size or not len(matrix):
        raise ValueError(f"hypothesis must have the {size} columns of fit.cov, not {matrix.shape}")
    return lambda flat: jnp.where(matrix == 0, 0, matrix * flat[first:]).sum(1, dtype=flat.dtype)
