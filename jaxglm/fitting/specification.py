"""What is to be fitted. The rows travel beside it, since a stream is no pytree."""

import jax
import numpy as np

from ..backend.arrays import Array, Scalar, join, namespace
from ..backend.control import pytree, static
from ..models.likelihood import Likelihood
from ..problem.layout import Layout
from ..problem.objective import Loss
from ..problem.penalties import PenaltyTerm, Strengths
from ..problem.scaling import Scaling


@pytree
class Specification:
    """A model, with the options that decide the answer."""

    likelihood: Likelihood
    layout: Layout
    strengths: Strengths | None = None
    init: Array | None = None  # a point in the user's coordinates
    cov: str | None = static(default=None)
    # Whether adding a constant to every predictor changes nothing.
    symmetric: bool = static(default=False)

    @property
    def unpenalised(self) -> Array:
        """Which columns, the intercept first, bear no penalty."""
        free: Array = np.ones(self.layout.columns, bool)
        for strength in jax.tree.leaves(self.strengths):
            free = free & (strength == 0)
        return join(np.ones(1, bool), free)

    @property
    def free(self) -> Array:
        """The coordinates to estimate, before any is found to be aliased."""
        layout = self.layout
        if not self.symmetric:
            return layout.is_estimated
        # Only a penalty tells one common shift of the predictors from another.
        is_last = np.arange(layout.size) % layout.predictors == layout.predictors - 1
        return layout.is_estimated & ~(layout.spread(self.unpenalised, False) & is_last)

    def loss(self, scaling: Scaling, total_weight: Scalar) -> Loss:
        """The mean loss, with the penalty moved into these coordinates."""

        def moved(strength: Array | None, power: int) -> Array | None:
            if strength is None:
                return None
            by_column = namespace(strength).pad(strength, (1, 0)) * scaling.scale**power
            return self.layout.spread(by_column, 0)

        strengths = self.strengths or Strengths(None, None)
        penalty = PenaltyTerm(moved(strengths.l1, 1), moved(strengths.l2, 2))
        return Loss(self.likelihood, scaling, total_weight, penalty)
