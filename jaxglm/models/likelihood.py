"""A model as compiled code sees it: a pytree whose functions take one row.

A row's *local parameters* `u` are one flat vector: its predictors η, then the extras.
"""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..backend.control import pytree, static
from ..backend.tracing import Traced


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

    def name_extras(self, flat: Any) -> dict[str, Any]:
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


@pytree
class Likelihood:
    """A model traced at one float type. Class labels are the floats 0 … k − 1 here."""

    form: Form = static()
    dtype: np.dtype = static()
    nll: Traced  # (u, y) -> scalar
    valid: Traced | None  # (y) -> bool
    mean: Traced | None  # (u), if declared
    constant: Traced | None  # (y, weight, dispersion)
    extra_start: Any

    def score(self, u: Array, y: Array) -> Array:
        """The gradient of the row's NLL in `u`."""
        return jax.grad(self.nll)(u, y)

    def curvature(self, u: Array, y: Array) -> Array:
        """The Hessian of the row's NLL in `u`."""
        return jax.hessian(self.nll)(u, y)

    def allows(self, y: Array) -> Array:
        """Whether one row's response is in the model's range."""
        allowed = jnp.isfinite(y).all()
        if self.form.classes:
            allowed &= (y == jnp.round(y)) & (y >= 0) & (y < self.form.classes)
        return allowed if self.valid is None else allowed & self.valid(y)
