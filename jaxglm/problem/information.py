"""The information matrix: the expected curvature of the NLL, or else the observed one."""

from dataclasses import dataclass

import jax

from ..backend.arrays import Array, PyTree, namespace
from ..matrices.rows import Block
from ..models import derived
from ..models.likelihood import Likelihood
from .objective import Local, Loss


@jax.tree_util.register_static
@dataclass(frozen=True)
class Information:
    """Which curvature a covariance inverts."""

    expected: bool

    @classmethod
    def usual(cls, likelihood: Likelihood, cov: str | None = "model") -> "Information":
        """As in R: expected where one predictor has a mean, and otherwise the joint observed."""
        has_mean = likelihood.form.size == 1 and likelihood.structure.has_expectation
        return cls(cov != "observed" and has_mean)

    def of_rows(self, block: Block, loss: Loss, local: Local) -> Array:
        """Each row's information in its local parameters, times its weight."""
        likelihood = loss.likelihood
        if not self.expected or likelihood.structure.canonical:
            return loss.derivatives(block, local, 2).curvature
        return likelihood.over_rows(derived.information, local.u, keep=local.keep) * block.weights


def information_sums(
    block: Block, loss: Loss, point: Array, information: Information, basis: PyTree
) -> tuple[Array, Array | None]:
    """The information, and Pearson's statistic if the model has a dispersion."""
    local = loss.local(block, point)
    weights = information.of_rows(block, loss, local)
    matrix = loss.scaling.quadratic(local.design, weights, basis)
    if not loss.likelihood.form.dispersion:
        return matrix, None
    expected = weights if information.expected else Information(True).of_rows(block, loss, local)
    # w(y − μ)²/V(μ) is the squared score over the information, when both are weighted.
    score, expected = loss.derivatives(block, local, 1).score[..., 0, :], expected[..., 0, 0, :]
    xp, positive = namespace(score), expected > 0
    return matrix, xp.where(positive, score * (score / xp.where(positive, expected, 1)), 0).sum(-1)
