"""`fit`: from a user's arguments to a `Fit`."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from ..backend.control import is_traced
from ..backend.precision import Precision
from ..data.coding import Coding
from ..data.intake import Data, take_in
from ..data.placing import place
from ..fitting.covariance import clustered
from ..fitting.description import Description, Record
from ..fitting.driver import Estimate, estimate
from ..fitting.goodness import Fitted
from ..fitting.options import Options, job_for
from ..fitting.specification import Job
from ..matrices.rows import Rows
from ..models.model import Function, Model, as_model
from ..problem.penalties import Penalty, check_labels
from ..solvers.choice import Solver, trimmed
from ..status import Status
from .result import Fit
from .verdict import explain_invalid, warn_about


def fit(
    model: Model | Function,
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    offset: Any = None,
    intercept: bool = True,
    penalty: Penalty | None = None,
    solver: Solver | None = None,
    init: Any = None,
    cov: str | None = "model",
    cluster: Any = None,
    firth: bool = False,
) -> Fit:
    """Fit a model by minimising its weighted mean NLL.

    Args:
        model: A `Model`, or any function `nll(eta, y)` of one row.
        X: Rows by columns, without a column of ones: an array, a sparse matrix or a frame.
        y: One response for each row. Strings and categories are coded in level order.
        weights: Prior weights, as in R. A row of weight zero counts for nothing.
        offset: A known term of η.
        intercept: Whether to estimate one.
        penalty: `Ridge`, `Lasso` or `ElasticNet`.
        solver: `Newton`, `GradientDescent` or `LBFGS`. The default needs no tuning.
        init: A start, shaped as `params`, or a pair `(params, extra)`.
        cov: The kind of covariance, or None to skip that work.
        cluster: A label for each row. Errors may be correlated among rows that share one.
        firth: Whether to reduce the estimates' bias, which also keeps them finite.
    """
    model, options = as_model(model), Options(intercept, penalty, solver, init, cov, firth)
    data = take_in(
        options.form_of(model), X, y, weights, offset, cluster, all_levels=penalty is not None
    )
    return fit_data(model, data, options)


def fit_data(model: Model, data: Data, options: Options) -> Fit:
    """`fit`, for data that has been taken in."""
    if data.cluster is not None:
        options = replace(options, cov=clustered(options.cov))
    precision, job = prepare(model, data, options)
    with precision.scope():
        rows = place(data, precision)
        result, eta = estimate(job, rows)
        result = precision.deliver(result)
        if not precision.traced and result.status == Status.INVALID_INPUT:
            raise ValueError(explain_invalid(data, model, job.likelihood))
        record = Record(_fitted(job, rows, precision, result, eta), data, precision, options)
    if not precision.traced:
        result = replace(result, history=trimmed(result.history, int(result.n_iter)))
    description = describe(
        options.form_of(model), job, data.X.shape[1], data.offset is not None, data.coding
    )
    outcome = Fit(description, job.likelihood, result, record)
    if not precision.traced:
        warn_about(outcome, options.solver)
    return outcome


def prepare(model: Model, data: Data, options: Options) -> tuple[Precision, Job]:
    """The precision of a fit, and its job."""
    if data.coding.encoder:
        check_labels(options.penalty, data.coding.encoder.names)

    def attempt(numbers: Any) -> tuple[Precision, Job]:
        precision, likelihood = options.form_of(model).prepare(*data.arrays, settings=numbers)
        with precision.scope():
            return precision, job_for(options, model, likelihood, precision, data.X.shape[1])

    precision, job = attempt((options.numbers, data.cluster))
    # An optax optimiser may turn out to close over a traced rate.
    return (
        attempt(job.descent)
        if is_traced(job.descent) and not precision.traced
        else (precision, job)
    )


def describe(
    model: Model, job: Job, columns: int, has_offset: bool, coding: Coding | None = None
) -> Description:
    """The static part of a job's result."""
    settings, coding = job.settings, coding or Coding()
    names = coding.encoder.names if coding.encoder else columns
    penalised = job.strengths is not None
    return Description(
        model,
        names,
        settings.intercept,
        has_offset,
        settings.cov,
        penalised,
        coding,
        settings.firth,
    )


def _fitted(job: Job, rows: Rows, precision: Precision, result: Estimate, eta: Any) -> Fitted:
    weights: Any = np.ones(len(rows), precision.dtype) if rows.weights is None else rows.weights
    extras = precision.cast(result.finite)[len(result.finite) - job.likelihood.form.extras :]
    y = rows.y
    if precision.host and precision.spread is None:  # sharded rows stay where they are
        # Copies, since JAX may share the caller's memory, which the caller may change.
        y, weights = jax.tree.map(np.array, (y, weights))
    return Fitted(eta, extras, y, weights)
