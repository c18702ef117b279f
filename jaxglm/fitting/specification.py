"""What the stages of a fit are given, and what they hand on."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from ..backend.control import pytree, static
from ..matrices.rows import Rows
from ..models.derived import Structure
from ..models.likelihood import Likelihood
from ..problem.objective import Terms
from ..problem.penalties import Strengths
from ..problem.scaling import Basis
from ..solvers.descent import Descent
from ..solvers.lbfgs import LBFGS
from ..solvers.newton import Newton
from ..solvers.search import Solution


@dataclass(frozen=True)
class Settings:
    """The options that shape the compiled program."""

    solver: Newton | LBFGS | None  # None for descent
    intercept: bool
    cov: str | None
    kind: Structure | None  # found only where it is needed
    has_hessian: bool  # whether a Hessian may be formed
    symmetric: bool  # whether adding a constant to every predictor changes nothing
    traced: bool
    firth: bool = False


@pytree
class Job:
    """A model and its options. The rows travel beside it, since a stream is no pytree."""

    likelihood: Likelihood
    strengths: Strengths | None
    init: Array | None  # a point in the user's coordinates
    descent: Descent | None
    settings: Settings = static()


@pytree
class Census:
    """Sums over the rows that count. They need no X."""

    count: Array
    weight: Array
    y: Array  # Σwy and Σwy², of the first column
    offset: Array  # Σwo and Σwo², for each predictor
    faults: Array  # rows with a bad response, weight or offset

    @property
    def is_valid(self) -> Array:
        return (self.faults == 0) & (self.count > 0)


@pytree
class Limit:
    """The coordinates that have no finite estimate, and a direction in which they diverge."""

    separated: Array  # in the user's coordinates
    direction: Array  # in the basis

    @classmethod
    def none(cls, point: Array) -> "Limit":
        return cls(jnp.zeros(point.shape, bool), jnp.zeros_like(point))


@pytree
class Attempt:
    """How far a fit has come."""

    census: Census
    terms: Terms
    free: Array  # the coordinates that are estimated
    aliased: Array
    solution: Solution
    frame: Array  # about the root of the inverse Hessian; only a mask where none is formed
    limit: Limit
    troubled: Array  # whether the careful stages should take over
    delicate: Array  # whether sums of curvature need the frame to keep their digits


def census_of(block: Rows, likelihood: Likelihood) -> Census:
    """One block's part of the census."""
    w, keep = block.weights, block.weights != 0
    k = likelihood.form.predictors
    sound = jax.vmap(likelihood.allows)(block.y) & (w > 0) & jnp.isfinite(w)

    def powers(columns: Array) -> Array:
        columns = jnp.where(keep, columns.T, 0)
        return jnp.stack([(w * columns).sum(-1), (w * columns**2).sum(-1)])

    offset = jnp.zeros((2, k), w.dtype)
    if block.offset is not None:
        offset, sound = powers(block.offset), sound & jnp.isfinite(block.offset).all(axis=1)
    y = powers(block.y if block.y.ndim == 1 else block.y[:, 0])
    return Census(keep.sum(), w.sum(), y, offset, (keep & ~sound).sum())


def terms_of(job: Job, basis: Basis, total_weight: Array) -> Terms:
    """The objective's terms, with the penalty moved into the basis."""
    extras = jnp.zeros(job.likelihood.form.extras, basis.scale.dtype)

    def moved(strength: Array | None, power: int) -> Array | None:
        if strength is None:
            return None
        return basis.spread(jnp.pad(strength, (1, 0)) * basis.scale**power, extras)

    l1, l2 = (None, None) if job.strengths is None else (job.strengths.l1, job.strengths.l2)
    return Terms(job.likelihood, basis, total_weight, l2=moved(l2, 2), l1=moved(l1, 1))


def unpenalised(job: Job, basis: Basis) -> Array:
    """Which columns, the intercept first, bear no penalty."""
    bare = jnp.ones(len(basis.center), bool)
    for strength in jax.tree.leaves(job.strengths):
        bare &= strength == 0
    return jnp.pad(bare, (1, 0), constant_values=True)


def free_coordinates(job: Job, basis: Basis) -> Array:
    """The coordinates to estimate, before any is found to be aliased."""
    table = jnp.ones((len(basis.scale), basis.predictors), bool).at[0].set(job.settings.intercept)
    if job.settings.symmetric:
        # Only a penalty tells one common shift of the predictors from another.
        table = table.at[:, -1].set(table[:, -1] & ~unpenalised(job, basis))
    return jnp.concatenate([table.ravel(), jnp.ones(job.likelihood.form.extras, bool)])
