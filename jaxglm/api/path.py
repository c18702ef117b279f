"""`path`: fits for a falling sequence of α, each started from the last, and their validation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..backend.linalg import epsilon
from ..data.frames import shared_index
from ..data.intake import Data, as_numbers, take_in
from ..data.placing import place
from ..fitting.driver import summarise
from ..fitting.options import Options
from ..fitting.penalised.folds import folds_for
from ..fitting.penalised.lasso import Ground, break_ground, lasso_from
from ..fitting.penalised.working_set import Progress
from ..fitting.specification import Attempt, Job, terms_of
from ..matrices.rows import Rows
from ..models.model import Function, Model, as_model
from ..problem.objective import Objective
from ..problem.penalties import ElasticNet, Strengths
from ..solvers.newton import Newton
from ..solvers.settings import check_count
from ..status import Status
from .fit import describe, prepare
from .path_result import Path, Problem, Validation
from .result import Fit
from .verdict import explain_invalid, warn, warn_about

# No α makes a ridge's coefficients zero, so its grid is that of this l1_ratio.
_LEAST_RATIO = 1e-3
_QUIET_SECONDS = 5
_SOUND = (Status.CONVERGED, Status.SEPARATED)


def path(
    model: Model | Function,
    X: Any,
    y: Any,
    *,
    alphas: Any = 100,
    min_ratio: float | None = None,
    l1_ratio: float = 1.0,
    factors: Any = 1.0,
    cv: Any = None,
    seed: int = 0,
    weights: Any = None,
    offset: Any = None,
    intercept: bool = True,
    solver: Newton | None = None,
    progress: bool = True,
) -> Path:
    """Fit `ElasticNet(α × factors, l1_ratio)` for each of a falling sequence of α.

    Args:
        alphas: The values, or how many to space evenly in log α, down from the least at which
            all penalised coefficients are zero.
        min_ratio: The last of those over the first: 1e-4, or 1e-2 with more columns than rows.
        l1_ratio: 1 is the lasso, and 0 is ridge.
        factors: A number, or one for each column. A column with 0 bears no penalty.
        cv: The number of folds, or a fold's label for each row.
        seed: Decides how rows are dealt to folds.
        progress: Whether to show a bar once the run has taken some seconds.

    The other arguments are those of `fit`.
    """
    from tqdm import tqdm

    ElasticNet(factors, l1_ratio).parts()  # refuses a ratio out of range
    shared_index(X=X, y=y, cv=cv)
    model = as_model(model)
    unit = ElasticNet(factors, max(l1_ratio, _LEAST_RATIO))
    options = Options(intercept, unit, solver)
    data = take_in(options.form_of(model), X, y, weights, offset, all_levels=True)
    precision, job = prepare(model, data, options)
    _check(job)
    with precision.scope():
        rows = place(data, precision)
        ground, start = break_ground(job, rows)
        if not ground.is_valid:
            raise ValueError(explain_invalid(data, model, job.likelihood))
        grid = _grid(alphas, min_ratio, job, ground, start)
        folds = [] if cv is None else folds_for(cv, seed, data, rows)
        steps = len(grid) * (1 + len(folds))
        bar = tqdm(
            total=steps, unit=" fits", delay=_QUIET_SECONDS, leave=False, disable=not progress
        )
        with bar:
            walk = _Walk(job, grid, l1_ratio, bar)
            estimates = [summarise(job, rows, fit) for fit in walk.along(rows, ground, start)]
            scores = [walk.held_out(*fold) for fold in folds]
        stack: Any = np.stack if precision.host else jnp.stack
        stacked = jax.tree.map(lambda *leaves: stack(leaves), *estimates)
    if (stacked.status == Status.INVALID_INPUT).any():
        raise ValueError(explain_invalid(data, model, job.likelihood))
    fits = Fit(_description(options.form_of(model), job, data), job.likelihood, stacked)
    validation = Validation(*map(np.array, zip(*scores, strict=True))) if scores else None
    _warn(fits, validation, solver)
    return Path(grid, fits, validation, Problem(model, data, options, l1_ratio))


@dataclass(frozen=True)
class _Walk:
    job: Job  # at α = 1
    grid: np.ndarray
    l1_ratio: float
    bar: Any

    def along(self, rows: Rows, ground: Ground, start: Progress) -> Iterator[Attempt]:
        """The fit at each α."""
        warm = start
        for alpha in self.grid.tolist():
            strengths = _scaled(self.job.strengths, alpha, float(self.l1_ratio))
            attempt, warm = lasso_from(replace(self.job, strengths=strengths), rows, ground, warm)
            if int(attempt.solution.status) not in _SOUND:
                warm = start  # an extra that has run off to infinity would never come back
            self.bar.update()
            yield attempt

    def held_out(self, training: Rows, held: Rows) -> tuple[np.ndarray, np.ndarray, float]:
        """One fold's mean loss and its fit's status at each α, and the fold's weight."""
        ground, start = break_ground(self.job, training)
        weight = jnp.asarray(held.weights).sum()
        objective = Objective(held, replace(ground.terms, total_weight=weight))
        solutions = [attempt.solution for attempt in self.along(training, ground, start)]
        losses = np.array([objective.sums(solution.point).value for solution in solutions], float)
        status = np.array([solution.status for solution in solutions])
        # A held-out row may lie outside the domain of a fit that never saw it.
        return np.where(np.isnan(losses), np.inf, losses), status, float(weight)


def _check(job: Job) -> None:
    if job.settings.traced:
        raise ValueError("path cannot be traced; under jit, vmap `fit` over the values of alpha")
    if job.strengths is None or job.strengths.l1 is None:
        raise ValueError("factors: no column is penalised, so there is no path")
    if job.settings.solver and job.settings.solver.history:
        raise ValueError("solver: a path records no history")


def _description(model: Model, job: Job, data: Data) -> Any:
    return describe(model, job, data.X.shape[1], data.offset is not None, data.coding)


@jax.jit
def _scaled(unit: Strengths, alpha: float, l1_ratio: float) -> Strengths:
    whole = alpha * (unit.l1 + unit.l2)
    return replace(unit, l1=whole * l1_ratio, l2=whole * (1 - l1_ratio))


def _grid(alphas: Any, min_ratio: Any, job: Job, ground: Ground, start: Progress) -> np.ndarray:
    if np.ndim(alphas):
        grid = np.asarray(as_numbers("alphas", alphas), float)
        if grid.ndim != 1 or not len(grid) or not (np.isfinite(grid) & (grid > 0)).all():
            raise ValueError(f"alphas must be a list of positive, finite numbers, not {alphas}")
        return -np.sort(-grid)
    check_count("alphas", alphas)
    if min_ratio is None:
        min_ratio = 1e-4 if ground.census.count > len(ground.terms.basis.center) else 1e-2
    if not 0 < min_ratio < 1:
        raise ValueError(f"min_ratio must lie between 0 and 1, not {min_ratio}")
    top = float(_alpha_max(job, ground, start.gradient))
    if not top > 0:
        raise ValueError("every penalised coefficient is zero at any alpha, so there is no path")
    return top * np.geomspace(1, min_ratio, alphas)


@jax.jit
def _alpha_max(job: Job, ground: Ground, gradient: Array) -> Array:
    l1 = terms_of(job, ground.terms.basis, ground.census.weight).l1
    assert l1 is not None
    # The margin keeps the start's own error from letting a column in.
    return jnp.where(l1 > 0, jnp.abs(gradient) / l1, 0).max() * (1 + epsilon(l1) ** 0.5)


def _warn(fits: Fit, validation: Validation | None, solver: Newton | None) -> None:
    """Explain the first fit that is amiss, and count the others."""
    failed = np.asarray(fits.status) != Status.CONVERGED
    first = jax.tree.map(lambda leaf: leaf[failed.argmax()], fits.estimate)
    warn_about(replace(fits, estimate=first), solver)
    if failed.any() and not (np.asarray(fits.status) == Status.SEPARATED).all():
        warn(f"{failed.sum()} of the path's {len(failed)} fits did not converge; see path.status")
    if validation is not None and (count := np.sum(validation.status != Status.CONVERGED)):
        warn(
            f"{count} of the {validation.status.size} fits to training folds have no finite "
            "optimum or did not converge; see path.validation.status"
        )
