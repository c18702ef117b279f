"""The summed NLL as a plain JAX function, and its derivatives shown directly."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from ..backend.arrays import Array, PyTree, namespace
from ..backend.control import is_traced
from ..backend.linalg import solve
from ..backend.masking import differentiated_as
from ..backend.programs import compiled_for_jax
from ..data.intake import as_numbers, take_in
from ..data.placing import place
from ..matrices.rows import Block, Rows
from ..models.likelihood import Likelihood
from ..models.model import Function, Model, as_model
from ..problem.layout import Layout
from ..problem.objective import Loss, Objective

Quantity = Callable[[Objective, Array, slice], Array]


def nll(
    model: Model | Function,
    params: object,
    X: object,
    y: object,
    *,
    weights: object = None,
    offset: object = None,
    extra: Mapping[str, PyTree] | None = None,
    intercept: bool = True,
) -> Array:
    """The NLL summed over rows: a pure function, to differentiate or to put in a larger program.

    `params` has the intercept first. A row of weight zero adds nothing, whatever it holds.
    Elsewhere an invalid response or a negative weight gives NaN.
    """
    return _evaluate(_value, model, params, X, y, weights, offset, extra, intercept)


def gradient(
    model: Model | Function, params: object, X: object, y: object, **options: PyTree
) -> Array:
    """The gradient of `nll`, shaped as `params`. With extras it is flat, and they come last."""
    return _evaluate(_gradient, model, params, X, y, **options)


def hessian(
    model: Model | Function, params: object, X: object, y: object, **options: PyTree
) -> Array:
    """The Hessian of `nll`: square, in the order of `params.ravel()`, with extras last."""
    return _evaluate(_hessian, model, params, X, y, **options)


def newton_step(
    model: Model | Function, params: object, X: object, y: object, **options: PyTree
) -> Array:
    """The next θ of Newton's method, θ − H⁻¹g, shaped as `gradient` is."""
    if not as_model(model).form.is_likelihood:
        raise ValueError("this model's loss is no likelihood, so it has no Newton step")
    return _evaluate(_newton_step, model, params, X, y, **options)


def _evaluate(
    quantity: Quantity,
    model: Model | Function,
    params: object,
    X: object,
    y: object,
    weights: object = None,
    offset: object = None,
    extra: Mapping[str, PyTree] | None = None,
    intercept: bool = True,
) -> Array:
    params = as_numbers("params", params)
    model = as_model(model).taking(params.shape[1:])
    data = take_in(model, X, y, weights, offset)
    precision, likelihood = model.prepare(params, *data.arrays, extra)
    layout = Layout.of(model.form, data.X.shape[1], intercept)
    with precision.scope():
        point = layout.from_params(
            "params", precision.cast(params), model.flat_extra(precision, extra)
        )
        result = _apply(
            quantity, layout, likelihood, place(data, precision, model.form.size), point
        )
        is_params = result.ndim == 1 and not layout.extras
        return precision.deliver(result.reshape(params.shape) if is_params else result)


@compiled_for_jax
def _apply(quantity: Quantity, *args: PyTree) -> Array:
    compute = partial(_compute, quantity)
    return differentiated_as(compute, compute, *args) if is_traced(args) else compute(*args)


def _compute(
    quantity: Quantity, layout: Layout, likelihood: Likelihood, rows: Rows, point: Array
) -> Array:
    objective = Objective(rows, Loss.plain(likelihood, layout.columns))
    result = quantity(objective, point, slice(layout.first, None))
    # A product, so that derivatives are NaN as well.
    is_faulty = rows.total(_faults, likelihood) > 0
    return result * namespace(result).where(is_faulty, np.nan, np.ones((), result.dtype))


def _faults(block: Block, likelihood: Likelihood) -> Array:
    return ((block.weights < 0) | block.keep & ~likelihood.allows(block.y)).sum()


def _value(objective: Objective, point: Array, shown: slice) -> Array:
    return objective.value(point)


def _gradient(objective: Objective, point: Array, shown: slice) -> Array:
    return objective.gradient(point)[shown]


def _hessian(objective: Objective, point: Array, shown: slice) -> Array:
    return objective.hessian(point)[shown, shown]


def _newton_step(objective: Objective, point: Array, shown: slice) -> Array:
    sums = objective.sums(point, hessian=True)
    return point[shown] - solve(sums.hessian[shown, shown], sums.gradient[shown])
