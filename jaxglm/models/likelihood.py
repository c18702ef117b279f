"""A model as the rest of the package sees it: a pytree whose functions take one row.

A row's *local parameters* `u` are one flat vector: its predictors η, then the extras. For many
rows, `u` is (..., size, rows), and y is (..., rows) or (..., responses, rows).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..backend.arrays import Array, PyTree, namespace
from ..backend.control import pytree, static
from ..backend.kernels import RowFunction, per_row
from ..backend.tracing import Traced

# With so few local parameters a row's curvature costs less than compiling a kernel without it.
_FEW = 2


@dataclass(frozen=True)
class Form:
    """What a model declares, apart from its functions."""

    predictors: int
    responses: int
    extra_shapes: tuple[tuple[str, tuple[int, ...]], ...]
    classes: int | None
    dispersion: bool
    is_likelihood: bool
    absorbs_intercept: bool

    @property
    def extras(self) -> int:
        """How many numbers the extras hold."""
        return sum(math.prod(shape) for _, shape in self.extra_shapes)

    @property
    def size(self) -> int:
        """The length of `u`."""
        return self.predictors + self.extras

    def name_extras(self, flat: Array) -> dict[str, Array]:
        """Split the last axis into the named extras."""
        named, start = {}, 0
        for name, shape in self.extra_shapes:
            stop = start + math.prod(shape)
            named[name] = flat[..., start:stop].reshape(flat.shape[:-1] + shape)[()]
            start = stop
        return named

    def split(self, u: Array) -> tuple[Array, dict[str, Array]]:
        """η and the extras, as a user's function takes them."""
        eta = u[0] if self.predictors == 1 else u[: self.predictors]
        return eta, self.name_extras(u[self.predictors :])


@dataclass(frozen=True)
class Structure:
    """What an NLL turns out to be. It decides what can be derived from it."""

    classes: int | None = None  # exp(−NLL) sums to one over so many
    affine: bool = False  # the score is affine in y, and there are no classes
    counts_only: bool = False  # affine, but finite only at whole numbers
    unbounded: bool = False  # affine, and y has no upper limit
    proportions: bool = False  # two classes, and y may lie between them
    has_edge: bool = False  # proportions, and some η gives no probability
    canonical: bool = False  # the curvature does not depend on y, so it is the information

    @property
    def has_expectation(self) -> bool:
        """Whether the expected NLL, and so the expected information, can be derived."""
        return self.affine or self.classes is not None


class Derivatives(NamedTuple):
    """A row's loss, and its derivatives in the local parameters up to the order asked for."""

    loss: Array
    score: PyTree = None
    curvature: PyTree = None


@pytree
class Likelihood:
    """A model traced at one float type. Class labels are the floats 0 … k − 1 here."""

    form: Form = static()
    probe: Callable[[], Structure] = static()  # equal for equal structures, or for equal models
    dtype: np.dtype = static()
    nll: Traced  # (u, y) -> scalar
    valid: Traced | None  # (y) -> bool
    mean: Traced | None  # (u), if declared
    constant: Traced | None  # (y, weight, dispersion)
    extra_start: Array

    @property
    def structure(self) -> Structure:
        return self.probe()

    @property
    def is_binary(self) -> bool:
        """Whether y is a number, 0 or 1, and not a class label."""
        return self.structure.classes == 2 and not self.form.classes and self.form.predictors == 1

    def score(self, u: Array, y: Array) -> Array:
        """The gradient of one row's NLL in `u`."""
        return jax.grad(self.nll)(u, y)

    def derivatives(self, u: Array, y: Array, order: int, keep: Array | None = None) -> Derivatives:
        """For many rows, the NLL and its derivatives up to an order. Zero where not `keep`."""
        has_kernels = namespace(u, y) is np
        compiled = (2 if self.form.size <= _FEW else max(order, 1)) if has_kernels else order
        results = per_row(ORDERS[compiled], self.nll, (u, y), (1, self._y_rank), keep)
        return Derivatives(*results[: order + 1])

    def over_rows(self, fn: RowFunction, *arrays: Array, keep: Array | None = None) -> PyTree:
        """`fn(likelihood, u)` or `fn(likelihood, u, y)` for many rows. Zero where not `keep`."""
        return per_row(fn, self, arrays, (1, self._y_rank)[: len(arrays)], keep)

    def allows(self, y: Array) -> Array:
        """For many rows, whether the response is in the model's range."""
        xp = namespace(y)
        allowed = xp.isfinite(y).all(axis=-2) if self._y_rank else xp.isfinite(y)
        if self.form.classes:
            allowed &= (y == xp.round(y)) & (y >= 0) & (y < self.form.classes)
        if self.valid is None:
            return allowed
        return allowed & per_row(Traced.__call__, self.valid, (y,), (self._y_rank,))

    def constants(self, y: Array, weights: Array, dispersion: Array, keep: PyTree = None) -> Array:
        """For many rows, the terms that the NLL leaves out of the whole one."""
        if self.constant is None:
            return namespace(weights).zeros_like(weights)
        rows = y, weights, dispersion[..., None]
        return per_row(Traced.__call__, self.constant, rows, (self._y_rank, 0, 0), keep)

    @property
    def _y_rank(self) -> int:
        return int(self.form.responses > 1)


def _value(loss: Callable[..., Array], u: Array, *row: Array) -> tuple[Array, ...]:
    return (loss(u, *row),)


def _first_order(loss: Callable[..., Array], u: Array, *row: Array) -> tuple[Array, ...]:
    return jax.value_and_grad(loss)(u, *row)


def _second_order(loss: Callable[..., Array], u: Array, *row: Array) -> tuple[Array, ...]:
    def score(u: Array) -> tuple[Array, tuple[Array, ...]]:
        results = _first_order(loss, u, *row)
        return results[1], results

    # This is `jax.hessian`, with the value and the gradient that it finds on the way.
    curvature, results = jax.jacfwd(score, has_aux=True)(u)
    return *results, curvature


# The row functions that give a loss and its derivatives in `u`, up to each order.
ORDERS = _value, _first_order, _second_order


@pytree
class _Held:
    nll: Traced
    extras: Array

    def __call__(self, eta: Array, y: Array) -> Array:
        return self.nll(jnp.concatenate([eta, self.extras]), y)


def holding(likelihood: Likelihood, extras: Array) -> Likelihood:
    """The likelihood with its extras fixed."""
    held: PyTree = _Held(likelihood.nll, extras)
    form = replace(likelihood.form, extra_shapes=())
    return replace(likelihood, form=form, nll=held, mean=None, extra_start=extras[:0])
