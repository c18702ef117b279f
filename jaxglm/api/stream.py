"""`fit_stream`: the same fit, for rows that do not fit in memory."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from ..backend.control import is_traced, pytree, static
from ..backend.precision import HOST
from ..data.batches import Batches
from ..data.intake import Data, first_not_finite
from ..data.stream import Stream
from ..fitting import goodness
from ..fitting.driver import estimate
from ..fitting.goodness import Fitted
from ..fitting.options import Options, job_for
from ..fitting.specification import Job, census_of
from ..matrices.rows import Rows
from ..models.derived import Structure, structure_of
from ..models.likelihood import Likelihood
from ..models.model import Function, Model, as_model
from ..problem.penalties import Penalty
from ..problem.scaling import Basis, column_sums
from ..solvers.choice import Solver, trimmed
from ..status import Status
from .fit import describe
from .result import Fit, Totals
from .verdict import NO_START, explain_invalid, invalid_row, warn_about


def fit_stream(
    model: Model | Function,
    batches: Callable[[], Iterable[Any]] | Iterable[Any],
    *,
    intercept: bool = True,
    penalty: Penalty | None = None,
    solver: Solver | None = None,
    init: Any = None,
    cov: str | None = "model",
    firth: bool = False,
    progress: bool = True,
) -> Fit:
    """Fit a model in a few passes over its rows, with memory that does not grow with them.

    The result is that of `fit` on all the rows, in float64, and the options are the same.

    Args:
        model: A `Model`, or any function `nll(eta, y)` of one row.
        batches: A function that returns a new iterator over the same rows at each call. A batch
            is `(X, y)`, `(X, y, weights)`, `(X, y, weights, offset)` or a dict with those keys.
        progress: Whether to show a bar for each pass, on standard error.
    """
    from tqdm import tqdm

    model, options = as_model(model), Options(intercept, penalty, solver, init, cov, firth)
    form = options.form_of(model)
    likelihood = form.traced(HOST)
    if is_traced(likelihood, options.numbers):
        raise ValueError("fit_stream reads its rows on the host, so nothing in it can be traced")
    with tqdm(unit=" rows", unit_scale=True, leave=False, disable=not progress) as bar:
        source = Batches(batches, form, penalty is not None, bar)
        with HOST.scope():
            job = job_for(options, model, likelihood, HOST, source.columns)
            if job.descent is not None:
                raise ValueError(
                    "GradientDescent, which is also the solver of a loss that is no likelihood, "
                    "needs its rows in memory: use fit, with a np.memmap if they are many"
                )
            stream = Stream(source, partial(_survey, model, likelihood))
            if stream.total(census_of).count == 0:
                raise ValueError("weights are all zero, so there are no rows to fit")
            result = HOST.deliver(estimate(job, stream)[0])
            if result.status == Status.INVALID_INPUT:
                raise ValueError(_explain(model, likelihood, stream))
            totals = HOST.deliver(_totals(job, stream, result.finite))
    result = replace(result, history=trimmed(result.history, int(result.n_iter)))
    first = source.first
    description = describe(form, job, source.columns, first.offset is not None, first.coding)
    outcome = Fit(description, likelihood, result, None, totals)
    warn_about(outcome, solver)
    return outcome


def _survey(model: Model, likelihood: Likelihood, chunk: Data, rows: Rows) -> dict[Any, Any]:
    """Check a chunk's values, and take the sums that every fit begins with."""
    census, sums = rows.total(census_of, likelihood), rows.total(column_sums)
    suspect = not np.isfinite(sums[0]).all()
    if census.faults or (suspect and first_not_finite(chunk.X, chunk.weights != 0)):
        raise ValueError(explain_invalid(chunk, model, likelihood))
    return {census_of: census, column_sums: sums}


def _explain(model: Model, likelihood: Likelihood, stream: Stream) -> str:
    counted = (chunk for chunk, _ in stream.chunks() if chunk.weights.any())
    return next(filter(None, (invalid_row(c, model, likelihood) for c in counted)), NO_START)


@pytree
class _Estimates:
    """What a pass needs to rebuild each row's fit."""

    likelihood: Likelihood
    basis: Basis
    point: Array
    kind: Structure = static()

    def fitted(self, block: Rows) -> Fitted:
        assert block.weights is not None
        local = self.basis.local(self.basis.adopt(block), self.point)
        extras = self.basis.split(self.point)[1]
        return Fitted(local[: self.basis.predictors], extras, block.y, block.weights)


def _totals(job: Job, stream: Stream, finite: np.ndarray) -> Totals:
    """One more pass, or two if the log-likelihood needs the deviance for its dispersion."""
    likelihood = job.likelihood
    moments, count, _ = stream.total(column_sums)
    basis, point = _centred(moments, count, finite, likelihood.form.predictors)
    estimates = _Estimates(likelihood, basis, point, job.settings.kind or structure_of(likelihood))
    loglik, deviance, size = stream.total(_goodness, estimates)
    if size is not None:
        loglik = stream.total(_loglik, estimates, deviance / size)
    return Totals(loglik, deviance)


@partial(jax.jit, static_argnums=3)
def _centred(moments: Array, count: Array, finite: Array, predictors: int) -> tuple[Basis, Array]:
    """A basis in which η keeps its digits, and the estimates in it."""
    basis = Basis.fitted(moments, count, predictors, True)
    return basis, basis.from_user(finite)


def _goodness(block: Rows, estimates: _Estimates) -> tuple[Array | None, ...]:
    """The log-likelihood, the deviance, and the n of a dispersion, where each can be had."""
    likelihood, kind, fitted = estimates.likelihood, estimates.kind, estimates.fitted(block)
    deviance = None
    if not goodness.why_no_deviance(likelihood.form, kind):
        deviance = goodness.deviance(likelihood, kind, fitted)
    if goodness.why_no_loglik(likelihood):
        return None, deviance, None
    if likelihood.form.dispersion:
        return None, deviance, goodness.sample_size(likelihood, fitted)
    return _loglik(block, estimates, 1.0), deviance, None


def _loglik(block: Rows, estimates: _Estimates, dispersion: Any) -> Array:
    return goodness.loglik_at(estimates.likelihood, estimates.fitted(block), dispersion)
