"""Where each parameter lies in a *point*, the flat vector that solvers and results share.

A point is a table of coefficients, row by row, and then the extras. The table has a row for the
intercept and for each column of X, and a column for each predictor. The intercept is always
there: a fit without one holds it at zero. Any leading dimensions of a point are a batch.
"""

from dataclasses import dataclass, replace

import jax
import numpy as np

from ..backend.arrays import Array, PyTree, Scalar, join, namespace
from ..models.likelihood import Form


@jax.tree_util.register_static
@dataclass(frozen=True)
class Layout:
    """The sizes of a point's parts."""

    columns: int
    predictors: int
    extras: int
    intercept: bool  # whether it is estimated

    @classmethod
    def of(cls, form: Form, columns: int, intercept: bool = True) -> "Layout":
        """A model's layout. Extras that stand in for the intercept leave none."""
        intercept = bool(intercept) and not form.absorbs_intercept
        return cls(columns, form.predictors, form.extras, intercept)

    @property
    def n_coefs(self) -> int:
        return (self.columns + 1) * self.predictors

    @property
    def size(self) -> int:
        return self.n_coefs + self.extras

    @property
    def first(self) -> int:
        """Where the parameters that a user sees begin."""
        return 0 if self.intercept else self.predictors

    @property
    def is_estimated(self) -> np.ndarray:
        return np.arange(self.size) >= self.first

    @property
    def is_extra(self) -> np.ndarray:
        return np.arange(self.size) >= self.n_coefs

    def table(self, point: Array) -> Array:
        """The coefficients, (..., 1 + columns, predictors)."""
        coefs = point[..., : self.n_coefs] if self.extras else point
        return coefs.reshape(*point.shape[:-1], self.columns + 1, self.predictors)

    def extras_of(self, point: Array) -> Array:
        return point[..., self.n_coefs :]

    def with_table(self, point: Array, table: Array) -> Array:
        """The point with other coefficients."""
        coefs = table.reshape(*table.shape[:-2], self.n_coefs)
        if not self.extras:
            return coefs
        extras = namespace(point).broadcast_to(
            self.extras_of(point), (*coefs.shape[:-1], self.extras)
        )
        return join(coefs, extras)

    def spread(self, by_column: Array, extras: Scalar) -> Array:
        """A point from one value for each row of the table, and values for the extras."""
        xp = namespace(by_column, extras)
        coefs = by_column if self.predictors == 1 else xp.repeat(by_column, self.predictors)
        return join(coefs, xp.full(self.extras, extras, by_column.dtype)) if self.extras else coefs

    def level_point(self, local: Array) -> Array:
        """The point with no slopes, from its intercepts and then its extras."""
        k, xp = self.predictors, namespace(local)
        slopes = xp.zeros((*local.shape[:-1], self.n_coefs - k), local.dtype)
        return join(local[..., :k], slopes, local[..., k:])

    def select(self, columns: Array) -> tuple["Layout", Array]:
        """The layout for some columns, and where its coordinates lie in a whole point."""
        k, xp = self.predictors, namespace(columns)
        coefs = (xp.pad(columns + 1, (1, 0))[:, None] * k + np.arange(k)).ravel()
        places = join(coefs, np.arange(self.n_coefs, self.size))
        return replace(self, columns=len(columns)), places

    def from_params(self, name: str, params: Array, extras: Array) -> Array:
        """A point from a user's table of coefficients, once its shape is checked."""
        k, rows = self.predictors, self.columns + self.intercept
        shape = (rows,) if k == 1 else (rows, k)
        if params.shape not in (shape, (rows, k)):
            first = "the intercept first" if self.intercept else "no intercept"
            raise ValueError(f"{name} must have shape {shape}, with {first}, not {params.shape}")
        return self.ravel((params, extras))

    def unravel(self, point: Array) -> PyTree:
        """What an optax optimiser sees: `params` in the user's shape, then any extras."""
        params = point[self.first : self.n_coefs]
        params = params if self.predictors == 1 else params.reshape(-1, self.predictors)
        return (params, self.extras_of(point)) if self.extras else params

    def ravel(self, tree: PyTree) -> Array:
        """The inverse of `unravel`."""
        flat = join(*(leaf.ravel() for leaf in jax.tree.leaves(tree)))
        return namespace(flat).pad(flat, (self.first, 0)) if self.first else flat
