"""The one driver: attempt a fit, finish it if need be, and report.

The same lines serve every kind of rows. NumPy rows and streams run them as they stand. For JAX
arrays they are compiled, with recovery left out until it is needed. A traced call must hold all.
"""

from typing import cast

import numpy as np

from ..backend.arrays import Array, namespace, to_numpy
from ..backend.control import is_traced
from ..backend.masking import detached, guarded
from ..backend.programs import compiled, is_data
from ..backend.threads import blas_for
from ..matrices.rows import Block, Rows, Source
from ..problem.objective import every_row
from ..problem.scaling import Scaling
from ..status import Status
from .algorithm import Algorithm
from .attempt import Attempt
from .batched.groups import solve_in_groups
from .estimate import Estimate, report
from .specification import Specification


def estimate(
    algorithm: Algorithm, spec: Specification, rows: Source, keep_eta: bool = False
) -> tuple[Estimate, Array | None]:
    """Fit, and if asked give each row's η too, as (predictors, rows)."""
    if is_traced(algorithm, spec, cast(Rows, rows)):
        return _traced(algorithm, spec, cast(Rows, rows))
    if algorithm.is_one_program and is_data(rows):
        attempt, result = _at_once(algorithm, spec, rows)
        if not attempt.unfinished:
            return result
        return _reported(spec, rows, algorithm.finish(spec, rows, to_numpy(attempt)), keep_eta)
    with blas_for(algorithm.usual_order(spec)):
        return _reported(spec, rows, algorithm.solve(spec, rows), keep_eta)


@compiled
def _at_once(
    algorithm: Algorithm, spec: Specification, rows: Source
) -> tuple[Attempt, tuple[Estimate, Array | None]]:
    attempt = algorithm.attempt(spec, rows)
    return attempt, _reported(spec, rows, attempt, True)


@compiled
def _traced(algorithm: Algorithm, spec: Specification, rows: Rows) -> tuple[Estimate, Array]:
    attempt = solve_in_groups(*detached((algorithm, spec, rows)))
    sound = algorithm.has_derivative(attempt)
    return guarded(sound, _differentiable, algorithm, spec, rows, attempt)


def _differentiable(
    algorithm: Algorithm, spec: Specification, rows: Rows, attempt: Attempt
) -> tuple[Estimate, Array]:
    attempt = algorithm.differentiable(spec, rows, attempt)
    eta = rows.collect(_masked_eta, attempt.scaling, attempt.solution.point)
    invalid = attempt.solution.status == Status.INVALID_INPUT
    return report(spec, rows, attempt), eta + namespace(eta).where(invalid, np.nan, 0)


def _reported(
    spec: Specification, rows: Source, attempt: Attempt, keep_eta: bool
) -> tuple[Estimate, Array | None]:
    eta = rows.collect(_eta, attempt.scaling, attempt.solution.point) if keep_eta else None
    return report(spec, rows, attempt), eta


def _eta(block: Block, scaling: Scaling, point: Array, keep: Array | None = None) -> Array:
    """Rows of weight zero get their η as well, unless they hold NaN."""
    design = scaling.design(block, every_row(block) if keep is None else keep)
    return scaling.push(design, point, block.offset)[: scaling.layout.predictors]


def _masked_eta(block: Block, scaling: Scaling, point: Array) -> Array:
    """`_eta`, with the rows that hold NaN kept out of its derivatives."""
    eta = detached(_eta(block, scaling, point))
    finite = namespace(eta).isfinite(eta).all(axis=0)
    return namespace(eta).where(finite, _eta(block, scaling, point, finite), eta)
