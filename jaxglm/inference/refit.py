"""A fit's objective, built again from its rows, and minimised with some directions held."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..backend.arrays import Array, PyTree, namespace, to_numpy
from ..backend.control import is_traced, when
from ..backend.linalg import downhill_root, moving, variances
from ..backend.tolerances import HALF_DIGITS, epsilon
from ..data.placing import rows_of
from ..matrices.rows import Block, Rows
from ..problem.information import Information, information_sums
from ..problem.objective import Loss, Objective, Sums
from ..problem.scaling import Scaling, column_sums
from ..solvers import newton, search
from ..status import Status
from .record import FitRecord

_MAX_ITER = 100
# Below this variance inflation, one plain Gram matrix keeps all but two of its digits.
_BENIGN_INFLATION = 100


class Rebuilt(NamedTuple):
    """A fit's rows and loss, its point in their scaling, and the coordinates it estimated."""

    rows: Rows
    loss: Loss
    point: Array
    free: Array

    @property
    def objective(self) -> Objective:
        return Objective(self.rows, self.loss)

    def less(self, eta: Array) -> Rows:
        """The rows with an offset that makes each η its gap from this one."""
        offset = self.rows.offset
        return replace(self.rows, offset=-eta if offset is None else offset - eta)

    def reproduces(self, point: Array, eta: Array) -> Array:
        """Whether a point gives this linear predictor, up to rounding, in the rows that count."""
        scaling, xp = self.loss.scaling, namespace(eta, self.rows.y)
        largest = to_numpy(xp.abs(xp.where(self.rows.row_weights != 0, eta, 0)).max())
        terms = xp.abs(point).sum() + xp.abs(scaling.to_user(point)[: len(eta)]).sum()
        slack = HALF_DIGITS(eta) * largest + 100 * epsilon(eta) * terms
        return self.less(eta).total(_misses, scaling, point, slack) == 0


class Minimum(NamedTuple):
    point: Array
    nll: Array  # summed over the rows
    found: Array


def rebuilt(fit: FitRecord, X: object = None) -> Rebuilt:
    """The fit's problem, with `X` in place of the one it refers to. Call it in its scope."""
    seen, layout = fit.observed("this"), fit.description.layout
    data, precision = seen.data, seen.precision
    matrix = data.X if X is None else fit.description.new_data(X, data.offset).X
    if matrix.shape != data.X.shape:
        raise ValueError(
            f"X must have the {data.X.shape[0]} rows of the fit, not {matrix.shape[0]}"
        )
    offset = None if data.offset is None else precision.cast(data.offset).T
    rows = rows_of(matrix, precision, fit.model.form.size, seen.rows.y, seen.rows.weights, offset)
    scaling = Scaling.fitted(layout, sums := rows.total(column_sums))
    finite, aliased = to_numpy((fit.estimate.finite, fit.estimate.aliased))
    loss = Loss(fit.likelihood, scaling, sums.weight)
    problem = Rebuilt(rows, loss, scaling.from_user(finite), layout.is_estimated & ~aliased)
    if not is_traced(same := problem.reproduces(problem.point, seen.eta)) and not same:
        raise ValueError(
            "X or the offset is not what the model was fitted to: Xθ no longer gives the fit's "
            "linear predictor. Pass the original rows as X=, or fit again"
        )
    return problem


def whitening(
    objective: Objective, point: Array, free: Array, information: Information
) -> tuple[Array, Array]:
    """A root of the inverse information in the `free` coordinates, and whether it is definite."""

    def summed(basis: Array | None) -> Array:
        return objective.rows.total(information_sums, objective.loss, point, information, basis)[0]

    def refine(first: tuple[Array, Array]) -> tuple[Array, Array]:
        root, definite = downhill_root(summed(first[0]), moving(first[0]))
        return first[0] @ root, definite

    root, definite = downhill_root(matrix := summed(None), free)
    is_benign = definite & (variances(root) * matrix.diagonal() < _BENIGN_INFLATION).all()
    # A second sum, in the basis of the first, recovers any digits that a Gram matrix loses.
    return when(~is_benign, refine, (root, definite))


class _Slice(NamedTuple):
    """An objective on the points `origin + basis @ z`."""

    objective: Objective
    origin: Array
    basis: Array

    def sums(self, point: Array, hessian: bool = False, basis: PyTree = None) -> Sums:
        within = self.basis if basis is None else self.basis @ basis
        sums = self.objective.sums(self.origin + self.basis @ point, hessian, within)
        return sums._replace(gradient=sums.gradient @ self.basis)


def minimise(objective: Objective, origin: Array, root: Array, dispersion: float) -> Minimum:
    """The least NLL that can be reached from `origin` along the columns of a `whitening`."""
    # The columns are one standard error long. A start at z = 1 makes that the solver's scale.
    basis = root * dispersion**0.5
    free, one = moving(basis), np.ones_like(origin)
    rules = search.Rules(_MAX_ITER, search.default_tolerance(origin) ** 0.5, free)
    part = _Slice(objective, origin - basis @ one, basis)
    state = search.run(newton.Damped(rules), part, newton.start(one, free))
    weight = objective.loss.total_weight
    # Only the value is wanted, and it settles even where the point runs off to a limit.
    settled = np.abs(state.slope) * weight < HALF_DIGITS(origin) * dispersion
    found = np.isfinite(state.value) & ((state.status == Status.CONVERGED) | settled)
    return Minimum(origin + basis @ (state.point - one), state.value * weight, found)


def _misses(block: Block, scaling: Scaling, point: Array, slack: Array) -> Array:
    gaps = scaling.push(scaling.design(block), point, block.offset)[: scaling.layout.predictors]
    return (block.keep & ~(namespace(gaps).abs(gaps) <= slack)).sum()
