"""Which first attempt a job gets."""

from typing import Any

from ..solvers.lbfgs import LBFGS
from .ordinary import first_attempt
from .penalised.lasso import lasso_attempt
from .penalised.unpenalised import screened_attempt
from .specification import Attempt, Job


def has_own_stages(job: Job) -> bool:
    """Whether the penalty needs stages that choose their next step on the host."""
    if job.strengths is None:
        return False
    is_wide = isinstance(job.settings.solver, LBFGS) and not job.settings.has_hessian
    return is_wide or job.strengths.l1 is not None


def attempt_for(job: Job, rows: Any) -> Attempt:
    """The first attempt that suits the job's penalty."""
    if not has_own_stages(job):
        return first_attempt(job, rows)
    assert job.strengths is not None
    return (screened_attempt if job.strengths.l1 is None else lasso_attempt)(job, rows)
