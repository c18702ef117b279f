"""A fit's objective, built again from its rows, and minimised with some directions held.

Every restricted fit has the shapes of the whole one, so all of them share one compiled program.
"""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..backend.control import is_traced, pytree, when
from ..backend.linalg import downhill_root, epsilon, moving, variances
from ..data.placing import place
from ..matrices.rows import Rows
from ..models.likelihood import Likelihood
from ..problem.information import Information
from ..problem.objective import Objective, Sums, Terms, weighted
from ..problem.scaling import Basis, column_sums
from ..solvers import newton, search
from ..status import Status

if TYPE_CHECKING:
    from ..api.result import Fit

_MAX_ITER = 100
_BENIGN_INFLATION = 100


@pytree
class Problem:
    """An objective, the fit's point in its basis, and the coordinates that were estimated."""

    objective: Objective
    point: Array
    free: Array


class Minimum(NamedTuple):
    point: Array
    nll: Array  # summed over the rows
    found: Array


def problem_of(fit: "Fit", X: Any = None) -> Problem:
    """The fit's problem, with `X` in place of the one it refers to. Call it in its scope."""
    assert fit.record is not None
    data, fitted, precision = fit.record.data, fit.record.fitted, fit.record.precision
    if X is not None:
        X = fit.description.new_data(X, data.offset).X
        if X.shape != data.X.shape:
            raise ValueError(f"X must have the {data.X.shape[0]} rows of the fit, not {X.shape[0]}")
        data = replace(data, X=X)
    rows = replace(place(data, precision), y=fitted.y, weights=fitted.weights, cluster=None)
    estimate, intercept = fit.estimate, fit.description.intercept
    problem, same = _rebuilt(
        rows, fit.likelihood, estimate.finite, estimate.aliased, fitted.eta, intercept
    )
    if not is_traced(same) and not same:
        raise ValueError(
            "X or the offset is not what the model was fitted to: Xθ no longer gives the fit's "
            "linear predictor. Pass the original rows as X=, or fit again"
        )
    return problem


@partial(jax.jit, static_argnums=5)
def _rebuilt(
    rows: Rows, likelihood: Likelihood, finite: Array, aliased: Array, eta: Array, intercept: bool
) -> tuple[Problem, Array]:
    moments, count, weight = rows.total(column_sums)
    basis = Basis.fitted(moments, count, likelihood.form.predictors, intercept)
    point, free = basis.from_user(finite), ~aliased.at[: basis.predictors].max(not intercept)
    problem = Problem(Objective(rows, Terms(likelihood, basis, weight)), point, free)
    return problem, reproduces(problem, point, eta)


def reproduces(problem: Problem, point: Array, eta: Array) -> Array:
    """Whether a point gives this linear predictor, up to rounding, in the rows that count."""
    rows, basis = problem.objective.rows, problem.objective.terms.basis
    eta = jnp.where(rows.weights != 0, eta, 0)
    again = jnp.where(rows.weights != 0, rows.collect(_local, basis, point)[: len(eta)], 0)
    terms = jnp.abs(point).sum() + jnp.abs(basis.to_user(point)[: len(eta)]).sum()
    slack = epsilon(eta) ** 0.5 * jnp.abs(eta).max() + 100 * epsilon(eta) * terms
    return jnp.all(jnp.abs(again - eta) <= slack)


@jax.jit
def whitening(
    objective: Objective, point: Array, free: Array, information: Information
) -> tuple[Array, Array]:
    """A root of the inverse information in the `free` coordinates, and whether it is definite."""

    def refine(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        frame = state[0]
        matrix = objective.rows.total(_information, objective.terms, point, frame, information)
        root, definite = downhill_root(matrix, moving(frame))
        is_benign = (variances(root) * jnp.diagonal(matrix) < _BENIGN_INFLATION).all()
        return frame @ root, definite, ~(definite & is_benign)

    # A second sum, in the frame of the first, recovers any digits that a Gram matrix loses.
    start = jnp.diag(free.astype(point.dtype)), jnp.asarray(False), jnp.asarray(True)
    return jax.lax.fori_loop(0, 2, lambda _, state: when(state[2], refine, state), start)[:2]


@pytree
class _Slice:
    """An objective on the points `origin + frame @ z`."""

    objective: Objective
    origin: Array
    frame: Array

    def sums(self, z: Array, hessian: bool) -> Sums:
        sums = self.objective.sums(self.origin + self.frame @ z, hessian, self.frame)
        return sums._replace(gradient=sums.gradient @ self.frame)


@jax.jit
def minimise(objective: Objective, origin: Array, root: Array, dispersion: float) -> Minimum:
    """The least NLL that can be reached from `origin` along the columns of a `whitening`."""
    # The columns are one standard error long. A start at z = 1 makes that the solver's scale.
    frame = root * dispersion**0.5
    free, one = moving(frame), jnp.ones_like(origin)
    rules = search.Rules(_MAX_ITER, search.default_tolerance(origin) ** 0.5, free)
    part = _Slice(objective, origin - frame @ one, frame)
    state = search.run(newton.Plain(rules), part, newton.start(one, free))
    weight = objective.terms.total_weight
    # Only the value is wanted, and it settles even where the point runs off to a limit.
    settled = jnp.abs(state.slope) * weight < epsilon(origin) ** 0.5 * dispersion
    found = jnp.isfinite(state.value) & ((state.status == Status.CONVERGED) | settled)
    return Minimum(origin + frame @ (state.point - one), state.value * weight, found)


@pytree
class _Held:
    nll: Any
    extras: Array

    def __call__(self, eta: Array, y: Array) -> Array:
        return self.nll(jnp.concatenate([eta, self.extras]), y)


def holding(likelihood: Likelihood, extras: Array) -> Likelihood:
    """The likelihood with its extras fixed."""
    held: Any = _Held(likelihood.nll, extras)
    form = replace(likelihood.form, extra_shapes=())
    return replace(likelihood, form=form, nll=held, mean=None, extra_start=extras[:0])


def own_rows(fit: "Fit", values: Any) -> Any:
    """Values for each row, without the padding, as the caller gets them."""
    assert fit.record is not None
    return fit.record.precision.deliver(values)[: np.shape(fit.record.data.y)[0]]


def _local(block: Rows, basis: Basis, point: Array) -> Array:
    return basis.local(basis.adopt(block), point)


def _information(
    block: Rows, terms: Terms, point: Array, frame: Array, information: Information
) -> Array:
    return terms.basis.quadratic(*weighted(information, block, terms, point), frame)
