"""The fit of the unpenalised columns alone.

A penalised coefficient is always finite, so only these columns can be aliased or separated, and
they are so in the whole fit exactly if they are in this small one.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...backend.arrays import Array, counter, namespace, with_entries
from ...backend.control import select
from ...matrices.rows import Source
from ...problem.penalties import Strengths
from ...solvers.newton import Newton
from ...status import Status
from ..attempt import Attempt, Limit
from ..newton import NewtonFit
from ..specification import Specification


class UnpenalisedFit(NamedTuple):
    """The small fit, as points in the user's coordinates of the whole one."""

    point: Array
    aliased: Array
    separated: Array
    direction: Array
    status: Array

    @property
    def is_separated(self) -> Array:
        return self.status == Status.SEPARATED

    def marking(self, attempt: Attempt) -> Attempt:
        """The whole fit's attempt, marked as separated if this fit is."""
        marked = self.is_separated & (attempt.solution.status == Status.CONVERGED)
        limit = Limit(self.separated, attempt.scaling.from_user(self.direction))
        attempt = attempt._replace(limit=select(marked, limit, attempt.limit))
        return attempt.with_status((marked, Status.SEPARATED))


def fit_unpenalised(spec: Specification, rows: Source, recover: bool = True) -> UnpenalisedFit:
    """Fit the intercept, the extras and the unpenalised columns."""
    assert spec.strengths is not None
    count, dtype = spec.strengths.unpenalised, spec.likelihood.dtype
    zero = np.zeros(spec.layout.size, dtype)
    if count + spec.layout.intercept + spec.layout.extras == 0:
        return UnpenalisedFit(zero, zero != 0, zero != 0, zero, counter(Status.CONVERGED))
    # Under a traced α, penalised columns may fill up the count. A ridge then holds them.
    penalised = ~spec.unpenalised[1:]
    xp = namespace(penalised)
    columns = xp.sort(xp.argsort(penalised, stable=True)[:count])
    (layout, places), ridge = spec.layout.select(columns), penalised[columns].astype(dtype)
    small = replace(spec, layout=layout, strengths=Strengths(None, ridge, count), init=None)
    attempt = NewtonFit(Newton(recover=recover)).solve(small, rows.select(columns))
    kept, to_user = layout.spread(small.unpenalised, True), attempt.scaling.to_user

    def widened(values: Array) -> Array:
        return with_entries(zero.astype(values.dtype), places, values)

    return UnpenalisedFit(
        point=widened(to_user(attempt.solution.point * kept)),
        aliased=widened(attempt.aliased),
        separated=widened(attempt.limit.separated & kept),
        direction=widened(to_user(attempt.limit.direction * kept)),
        status=attempt.solution.status,
    )
