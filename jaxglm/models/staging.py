"""Trace a model's functions into a `Likelihood`, and say what is wrong with one that fails."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np

from ..backend.arrays import Array, PyTree
from ..backend.tracing import Traced, trace
from .likelihood import Form, Likelihood, Structure
from .structure import Known, probe_for

Function = Callable[..., PyTree]


class Declaration(Protocol):
    """What a `Model` was given."""

    @property
    def form(self) -> Form: ...
    @property
    def row_nll(self) -> Function: ...
    @property
    def row_mean(self) -> Function | None: ...
    @property
    def valid(self) -> Function | None: ...
    @property
    def constant(self) -> Function | None: ...
    @property
    def starts(self) -> tuple[float, ...]: ...
    @property
    def pure(self) -> bool: ...


def stage(model: Declaration, dtype: np.dtype, x64: bool) -> Likelihood:
    """The model's functions as they stand now, for one row in one float type."""
    form = model.form
    u = jax.ShapeDtypeStruct((form.size,), dtype)
    y = jax.ShapeDtypeStruct(() if form.responses == 1 else (form.responses,), dtype)
    scalar = jax.ShapeDtypeStruct((), dtype)
    lift = not model.pure  # the next call may read other numbers

    def nll(takes_labels: bool, u: Array, y: Array) -> Array:
        eta, extra = form.split(u)
        loss = model.row_nll(eta, y.astype(jnp.int32) if takes_labels else y, **extra)
        if not isinstance(loss, jax.Array | float) or np.shape(loss) != ():
            found = f"shape {loss.shape}" if hasattr(loss, "shape") else repr(loss)
            raise ValueError(f"the model's nll must return a scalar for one row, not {found}")
        return jnp.asarray(loss, dtype)

    def valid(fn: Function, y: Array) -> Array:
        return jnp.all(fn(y))

    def mean(fn: Function, u: Array) -> Array:
        eta, extra = form.split(u)
        return jnp.asarray(fn(eta, **extra), dtype)

    def constant(fn: Function, *args: Array) -> Array:
        return jnp.asarray(fn(*args), dtype)

    def declared(adapt: Function, fn: Function | None, *args: PyTree) -> Traced | None:
        return None if fn is None else _trace(adapt.__name__, partial(adapt, fn), args, lift)

    with jax.enable_x64(x64), jax.default_matmul_precision("highest"):
        try:
            traced_nll = _trace("nll", partial(nll, bool(form.classes)), (u, y), lift)
        except (TypeError, IndexError) as error:
            raise _explain(error, partial(nll, True), u, y) from error
        likelihood = Likelihood(
            form,
            Known(Structure()),
            dtype,
            traced_nll,
            declared(valid, model.valid, y),
            declared(mean, model.row_mean, u),
            declared(constant, model.constant, y, scalar, scalar),
            np.array(model.starts, dtype),
        )
        likelihood = replace(likelihood, probe=probe_for(likelihood, model.pure))
        if model.valid or form.classes or form.dispersion:
            return likelihood
        return replace(likelihood, valid=declared(valid, _implied_range(likelihood), y))


def _implied_range(likelihood: Likelihood) -> Function | None:
    """If a few classes hold all the probability, no response lies beyond them."""
    if likelihood.structure.proportions:
        return lambda y: (y >= 0) & (y <= 1)
    if (classes := likelihood.structure.classes) and likelihood.form.predictors > 1:
        return lambda y: (y == jnp.round(y)) & (y >= 0) & (y < classes)
    return None  # where(y == 1, …) may well be meant for labels such as ±1


def _trace(role: str, fn: Function, args: PyTree, lift: bool = False) -> Traced:
    try:
        return trace(fn, *args, lift_numbers=lift)
    except jax.errors.TracerBoolConversionError as error:
        raise ValueError(
            f"the model's {role} branches on a value with Python's if, and, or, min or max, "
            "which JAX cannot trace: use jnp.where(condition, a, b), &, | or jnp.maximum"
        ) from error
    except (
        jax.errors.TracerArrayConversionError,
        jax.errors.TracerIntegerConversionError,
        jax.errors.ConcretizationTypeError,
    ) as error:
        raise ValueError(
            f"the model's {role} passes its arguments to NumPy, SciPy or plain Python, which "
            "JAX cannot trace: write it with jax.numpy, jax.scipy and jaxglm.special"
        ) from error


def _explain(error: Exception, with_labels: Function, *args: PyTree) -> ValueError:
    """Why an NLL could not be called."""
    try:
        _trace("nll", with_labels, args)
    except (TypeError, IndexError):
        return ValueError(
            f"the model's nll(eta, y, **extra) failed on one row: {error}. Unless the Model "
            "declares predictors=, responses= or extra=, it gets two scalars and nothing else"
        )
    return ValueError(
        "the model's nll needs y as an integer, such as an index: declare the classes with "
        "Model(nll, classes=...), or else convert y with y.astype(int)"
    )
