"""What follows from the covariance alone: Wald intervals and tests, and the delta method."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from ..backend.arrays import Array, PyTree, namespace, to_numpy
from ..backend.control import is_traced
from ..backend.linalg import diagonal, sweep
from ..backend.tolerances import SOLVE_ERROR
from ..data.intake import as_numbers
from . import needs
from .distributions import critical_value
from .naming import positions_of
from .record import FitRecord
from .reports import Interval, Labels, Test


def reference_df(fit: FitRecord) -> Array | int | None:
    """The degrees of freedom of t and F, or None where the normal and χ² serve."""
    return fit.df_resid if fit.uses_t else None


def propagated(jacobian: Array, cov: Array) -> Array:
    """The covariance of some functions of the estimates, from their derivatives."""
    xp = namespace(jacobian, cov)
    # A parameter of unknown variance spoils only the entries that depend on it.
    spoilt = ((jacobian != 0) & xp.isnan(diagonal(cov))[..., None, :]).any(axis=-1)
    product = jacobian @ xp.where(xp.isnan(cov), 0, cov) @ jacobian.mT
    return xp.where(spoilt[..., None] | spoilt[..., None, :], xp.nan, product)


def interval(
    fit: FitRecord, value: Array, variance: Array, level: float, labels: Labels
) -> Interval:
    """The Wald interval of values with these variances."""
    xp = namespace(variance)
    se, df = xp.sqrt(xp.maximum(variance, 0)).reshape(value.shape), reference_df(fit)
    reach = critical_value(level, df, se) * se
    return Interval(value, se, value - reach, value + reach, df, labels)


def delta_method(fit: FitRecord, fn: Callable[..., PyTree], level: float) -> Interval:
    """See `Fit.delta_method`."""
    precision, _ = needs.precision(fit)
    with precision.scope():
        value, cov = _linearised(fit, fn, "the delta method")
        return precision.deliver(interval(fit, value, cov.diagonal(), level, Labels()))


def wald_test(fit: FitRecord, hypothesis: object, value: object = 0.0) -> Test:
    """Test that some parameters, or functions of them, equal `value`.

    Args:
        fit: A fit with a covariance, which may be robust or clustered.
        hypothesis: The name of a parameter or term, or a list of them; a matrix with one row for
            each restriction and the columns of `fit.cov`; or a function `fn(params, **extra)`.
        value: One number, or one for each restriction.
    """
    precision, _ = needs.precision(fit)
    with precision.scope():
        found, cov = _linearised(fit, hypothesis, "a Wald test")
        values = precision.cast(as_numbers("value", value))
        if values.size not in (1, found.size):
            raise ValueError(f"value must be 1 or {found.size} numbers, not {values.size}")
        combinations, pivots = sweep(cov)
        sound = pivots > SOLVE_ERROR(cov) * cov.diagonal()
        if not is_traced(sound) and not sound.all():
            raise ValueError(
                "the restrictions involve a parameter that is aliased or has no finite estimate"
                if np.isnan(cov).any()
                else "the restrictions have a singular covariance: one follows from the others, "
                "or there are too few clusters for so many"
            )
        gaps = (found.ravel() - values.ravel()) @ combinations
        chi_square = precision.deliver(
            (gaps**2 / namespace(sound).where(sound, pivots, np.nan)).sum()
        )
        return Test.of(chi_square, found.size, reference_df(fit))


def _linearised(fit: FitRecord, hypothesis: PyTree, purpose: str) -> tuple[Array, Array]:
    """The value of a function or of some linear combinations, and its covariance."""
    needs.single(fit, purpose)
    cov, flat = to_numpy((needs.covariance(fit, purpose), fit.flat))
    if not callable(hypothesis):
        matrix = _restrictions(fit, hypothesis).astype(flat.dtype)
        terms = namespace(matrix, flat).where(matrix == 0, 0, matrix * flat)  # 0 × ∞ is no term
        return terms.sum(axis=1), propagated(matrix, cov)

    def of_flat(flat: Array) -> Array:
        return jnp.asarray(hypothesis(fit.params_of(flat), **fit.extras_of(flat)), flat.dtype)

    try:
        jacobian = jax.jacrev(of_flat)(jnp.asarray(fit.estimate.finite)).reshape(-1, len(flat))
    except jax.errors.TracerArrayConversionError as error:
        raise ValueError("the function is differentiated, so write it with jax.numpy") from error
    return to_numpy(of_flat(jnp.asarray(flat))), propagated(to_numpy(jacobian), cov)


def _restrictions(fit: FitRecord, hypothesis: PyTree) -> Array:
    """A matrix with a row for each restriction, and a column for each entry of a point."""
    layout, names = (
        fit.description.layout,
        [hypothesis] if isinstance(hypothesis, str) else hypothesis,
    )
    if isinstance(names, Sequence) and names and all(isinstance(name, str) for name in names):
        positions = list(dict.fromkeys(i for name in names for i in positions_of(fit, name)))
        return np.arange(layout.size) == np.array(positions, int)[:, None]
    matrix, size = to_numpy(as_numbers("hypothesis", hypothesis)), layout.size - layout.first
    matrix = namespace(matrix).atleast_2d(matrix)
    if matrix.ndim != 2 or matrix.shape[1] != size or not len(matrix):
        raise ValueError(f"hypothesis must have the {size} columns of fit.cov, not {matrix.shape}")
    return namespace(matrix).pad(matrix, ((0, 0), (layout.first, 0)))
