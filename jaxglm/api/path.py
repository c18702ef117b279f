"""`path`: fits for a falling sequence of α, each started from the last, and their validation."""

from dataclasses import replace

import jax
import numpy as np

from ..backend.arrays import PyTree, stacked, to_numpy
from ..backend.threads import blas_for
from ..data.frames import shared_index
from ..data.intake import take_in
from ..fitting.estimate import report
from ..fitting.options import Options
from ..fitting.penalised.folds import folds_for
from ..fitting.penalised.lasso import LassoFit
from ..fitting.penalised.path import Walk, grid_for
from ..models.model import Function, Model, as_model
from ..problem.penalties import ElasticNet
from ..solvers.newton import Newton
from ..status import Status
from .call import Call
from .path_result import Path, PathArguments, Validation
from .result import Fit
from .verdict import warn, warn_about

# No α makes a ridge's coefficients zero, so its grid is that of this l1_ratio.
_LEAST_RATIO = 1e-3
_QUIET_SECONDS = 5


def path(
    model: Model | Function,
    X: object,
    y: object,
    *,
    alphas: PyTree = 100,
    min_ratio: float | None = None,
    l1_ratio: float = 1.0,
    factors: PyTree = 1.0,
    cv: object = None,
    seed: int = 0,
    weights: object = None,
    offset: object = None,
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
    call = Call.of(model, data, options)
    algorithm, spec = _checked_algorithm(call), call.spec
    with call.precision.scope(), blas_for(algorithm.usual_order(spec)):
        baseline = algorithm.baseline(spec, rows := call.rows())
        if not baseline.is_valid:
            raise call.refusal()
        grid = grid_for(alphas, min_ratio, spec, baseline)
        folds = [] if cv is None else folds_for(cv, seed, data, rows)
        steps = len(grid) * (1 + len(folds))
        with tqdm(
            total=steps, unit=" fits", delay=_QUIET_SECONDS, leave=False, disable=not progress
        ) as bar:
            walk = Walk(algorithm, spec, grid, float(l1_ratio), bar.update)
            estimates = [report(spec, rows, attempt) for attempt in walk.along(rows, baseline)]
            scores = [walk.held_out(*fold) for fold in folds]
        batch = stacked(to_numpy(estimates))
        if (batch.status == Status.INVALID_INPUT).any():
            raise call.refusal()
        fits = call.result(call.precision.deliver(batch))
    validation = Validation(*map(np.array, zip(*scores, strict=True))) if scores else None
    _warn(fits, validation, solver)
    return Path(grid, fits, validation, PathArguments(model, data, options, l1_ratio))


def _checked_algorithm(call: Call) -> LassoFit:
    if call.precision.traced:
        raise ValueError("path cannot be traced; under jit, vmap `fit` over the values of alpha")
    if not isinstance(call.algorithm, LassoFit):
        raise ValueError("factors: no column is penalised, so there is no path")
    if call.algorithm.solver.history:
        raise ValueError("solver: a path records no history")
    return call.algorithm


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
