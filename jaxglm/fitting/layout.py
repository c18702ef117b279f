"""How descent shows a point to its optimiser."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ..backend.control import pytree, static


@pytree
class _Table:
    """What an optax optimiser sees: `params` in the user's shape, then any extras."""

    predictors: int = static()
    skipped: int = static()
    n_coefs: int = static()

    def unravel(self, point: Any) -> Any:
        params = point[self.skipped : self.n_coefs]
        params = params if self.predictors == 1 else params.reshape(-1, self.predictors)
        return params if len(point) == self.n_coefs else (params, point[self.n_coefs :])

    def ravel(self, tree: Any) -> Array:
        flat = jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(tree)])
        return jnp.pad(flat, (self.skipped, 0))


def descent_layout(predictors: int, columns: int, intercept: bool) -> _Table:
    """The layout of a fit with this many predictors and columns."""
    return _Table(predictors, 0 if intercept else predictors, (columns + 1) * predictors)
