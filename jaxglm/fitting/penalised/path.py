"""Fits for a falling sequence of α, each started from the last."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ...backend.arrays import PyTree
from ...backend.tolerances import HALF_DIGITS
from ...data.intake import as_numbers
from ...matrices.rows import Rows
from ...problem.objective import Objective
from ...solvers.settings import check_count
from ...status import Status
from ..attempt import Attempt
from ..specification import Specification
from ..start import losses_at
from .lasso import Baseline, LassoFit

_SOUND = (Status.CONVERGED, Status.SEPARATED)


@dataclass(frozen=True)
class Walk:
    """A grid of α to go along, for all the rows or for a fold."""

    algorithm: LassoFit
    spec: Specification  # at α = 1
    grid: np.ndarray
    l1_ratio: float
    after_each: Callable[[], object]

    def along(self, rows: Rows, baseline: Baseline) -> Iterator[Attempt]:
        """The fit at each α."""
        unit: PyTree = self.spec.strengths
        warm, whole = baseline.start, unit.l1 + unit.l2
        for alpha in self.grid.tolist():
            l1, l2 = (alpha * share * whole for share in (self.l1_ratio, 1 - self.l1_ratio))
            spec = replace(self.spec, strengths=replace(unit, l1=l1, l2=l2))
            attempt, warm = self.algorithm.attempt_from(spec, rows, baseline, warm)
            if attempt.solution.status not in _SOUND:
                warm = baseline.start  # an extra that has run off to infinity would never come back
            self.after_each()
            yield attempt

    def held_out(self, training: Rows, held: Rows) -> tuple[np.ndarray, np.ndarray, float]:
        """One fold's mean loss and its fit's status at each α, and the fold's weight."""
        baseline, weight = (
            self.algorithm.baseline(self.spec, training),
            float(held.row_weights.sum()),
        )
        objective = Objective(held, baseline.loss._replace(total_weight=weight))
        solutions = [attempt.solution for attempt in self.along(training, baseline)]
        # A held-out row may lie outside the domain of a fit that never saw it.
        losses = losses_at(objective, np.array([solution.point for solution in solutions]))
        return (
            np.array(losses, float),
            np.array([solution.status for solution in solutions]),
            weight,
        )


def grid_for(
    alphas: PyTree, min_ratio: float | None, spec: Specification, baseline: Baseline
) -> np.ndarray:
    """The values of α, largest first: those given, or so many from the first that leaves none."""
    if np.ndim(alphas):
        grid = np.asarray(as_numbers("alphas", alphas), float)
        if grid.ndim != 1 or not len(grid) or not (np.isfinite(grid) & (grid > 0)).all():
            raise ValueError(f"alphas must be a list of positive, finite numbers, not {alphas}")
        return -np.sort(-grid)
    check_count("alphas", alphas)
    if min_ratio is None:
        min_ratio = 1e-4 if baseline.responses.n_obs > spec.layout.columns else 1e-2
    if not 0 < min_ratio < 1:
        raise ValueError(f"min_ratio must lie between 0 and 1, not {min_ratio}")
    l1: PyTree = spec.loss(baseline.loss.scaling, 1.0).penalty.l1
    # The margin keeps the start's own error from letting a column in.
    top = np.where(l1 > 0, abs(baseline.start.gradient) / l1, 0).max() * (1 + HALF_DIGITS(l1))
    if not top > 0:
        raise ValueError("every penalised coefficient is zero at any alpha, so there is no path")
    return float(top) * np.geomspace(1, min_ratio, alphas)
