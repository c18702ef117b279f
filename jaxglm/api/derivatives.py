"""The summed NLL as a plain JAX function, and its derivatives shown directly."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..backend.masking import differentiated_as
from ..data.intake import as_numbers, take_in
from ..data.placing import place
from ..matrices.rows import Rows
from ..models.likelihood import Likelihood
from ..models.model import Function, Model, as_model
from ..problem.objective import Objective, Terms, weighted
from ..problem.scaling import Basis


def nll(
    model: Model | Function,
    params: Any,
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    offset: Any = None,
    extra: Mapping[str, Any] | None = None,
    intercept: bool = True,
) -> Any:
    """The NLL summed over rows: a pure function, to differentiate or to put in a larger program.

    `params` has the intercept first. A row of weight zero adds nothing, whatever it holds.
    Elsewhere an invalid response or a negative weight gives NaN.
    """
    return _evaluate(_value, model, params, X, y, weights, offset, extra, intercept)


def gradient(model: Model | Function, params: Any, X: Any, y: Any, **options: Any) -> Any:
    """The gradient of `nll`, shaped as `params`. With extras it is flat, and they come last."""
    return _evaluate(_gradient, model, params, X, y, **options)


def hessian(model: Model | Function, params: Any, X: Any, y: Any, **options: Any) -> Any:
    """The Hessian of `nll`: square, in the order of `params.ravel()`, with extras last."""
    return _evaluate(_hessian, model, params, X, y, **options)


def newton_step(model: Model | Function, params: Any, X: Any, y: Any, **options: Any) -> Any:
    """The next θ of Newton's method, θ − H⁻¹g, shaped as `gradient` is."""
    if not as_model(model).form.is_likelihood:
        raise ValueError("this model's loss is no likelihood, so it has no Newton step")
    return _evaluate(_newton_step, model, params, X, y, **options)


def flat_params(name: str, model: Model, params: Any, columns: int, intercept: bool) -> Any:
    """A user's table of coefficients, checked, with a row for the intercept even if it has none."""
    k, rows = model.predictors, columns + intercept
    shape = (rows,) if k == 1 else (rows, k)
    if params.shape not in (shape, (rows, k)):
        first = "the intercept first" if intercept else "no intercept"
        raise ValueError(f"{name} must have shape {shape}, with {first}, not {params.shape}")
    xp = jnp if isinstance(params, jax.Array) else np
    return xp.pad(params.ravel(), (0 if intercept else k, 0))


def _evaluate(
    what: Callable[..., Array],
    model: Model | Function,
    params: Any,
    X: Any,
    y: Any,
    weights: Any = None,
    offset: Any = None,
    extra: Mapping[str, Any] | None = None,
    intercept: bool = True,
) -> Any:
    params = as_numbers("params", params)
    model = as_model(model).taking(params.shape[1:])
    intercept = intercept and not model.form.absorbs_intercept
    data = take_in(model, X, y, weights, offset)
    precision, likelihood = model.prepare(params, *data.arrays, extra)
    with precision.scope():
        coefs = flat_params("params", model, precision.cast(params), data.X.shape[1], intercept)
        extras = model.flat_extra(precision, extra)
        shape = (-1,) if len(extras) else params.shape
        rows = place(data, precision)
        return precision.deliver(_apply(what, intercept, shape, likelihood, rows, coefs, extras))


@partial(jax.jit, static_argnums=(0, 1, 2))
def _apply(
    what: Callable[..., Array], intercept: bool, shape: tuple[int, ...], *args: Any
) -> Array:
    compute = partial(_compute, what, intercept, shape)
    return differentiated_as(compute, compute, *args)


def _compute(
    what: Callable[..., Array],
    intercept: bool,
    shape: tuple[int, ...],
    likelihood: Likelihood,
    rows: Rows,
    coefs: Array,
    extras: Array,
) -> Array:
    k = likelihood.form.predictors
    basis = Basis.plain(rows.matrix.shape[1], k, likelihood.dtype)
    objective = Objective(rows, Terms(likelihood, basis, jnp.ones((), likelihood.dtype)))
    result = what(objective, jnp.concatenate([coefs, extras]), slice(0 if intercept else k, None))
    # A product, so that derivatives are NaN as well.
    result = result * jnp.where(rows.total(_faults, likelihood) > 0, jnp.nan, 1)
    return result.reshape(shape) if result.ndim == 1 else result


def _faults(block: Rows, likelihood: Likelihood) -> Array:
    assert block.weights is not None
    allowed = jax.vmap(likelihood.allows)(block.y)
    return jnp.sum((block.weights < 0) | (block.weights != 0) & ~allowed)


def _summed(block: Rows, terms: Terms, point: Array) -> Array:
    return weighted(Terms.row_loss, block, terms, point)[1].sum()


def _value(objective: Objective, point: Array, shown: slice) -> Array:
    return objective.rows.total(_summed, objective.terms, point)


def _gradient(objective: Objective, point: Array, shown: slice) -> Array:
    return objective.sums(point).gradient[shown]


def _hessian(objective: Objective, point: Array, shown: slice) -> Array:
    return objective.hessian(point)[shown, shown]


def _newton_step(objective: Objective, point: Array, shown: slice) -> Array:
    sums = objective.sums(point, hessian=True)
    assert sums.hessian is not None
    return point[shown] - jnp.linalg.solve(sums.hessian[shown, shown], sums.gradient[shown])
