"""`fit_stream`: the same fit, for rows that do not fit in memory."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from ..backend.arrays import PyTree
from ..backend.control import is_traced
from ..backend.precision import HOST
from ..data.batches import Batches
from ..data.intake import Data, first_not_finite
from ..data.stream import Stream
from ..fitting import goodness
from ..fitting.descent import DescentFit
from ..fitting.driver import estimate
from ..fitting.options import Options
from ..fitting.responses import ResponseSums, response_sums
from ..models.model import Function, Model, as_model
from ..problem.objective import Loss, Objective
from ..problem.penalties import Penalty
from ..problem.scaling import ColumnSums, Scaling, column_sums
from ..solvers.choice import Solver
from ..status import Status
from .call import Call
from .result import Fit
from .verdict import NO_START, invalid_row, warn_about


def fit_stream(
    model: Model | Function,
    batches: Callable[[], Iterable[object]] | Iterable[object],
    *,
    intercept: bool = True,
    penalty: Penalty | None = None,
    solver: Solver | None = None,
    init: PyTree = None,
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
    if is_traced(options.form_of(model).traced(HOST), options.numbers):
        raise ValueError("fit_stream reads its rows on the host, so nothing in it can be traced")
    with tqdm(unit=" rows", unit_scale=True, leave=False, disable=not progress) as bar:
        source = Batches(batches, options.form_of(model), penalty is not None, bar)
        call = Call.of(model, source.no_rows(), options)
        if isinstance(call.algorithm, DescentFit):
            raise ValueError(
                "GradientDescent, which is also the solver of a loss that is no likelihood, "
                "needs its rows in memory: use fit, with a np.memmap if they are many"
            )
        with HOST.scope():
            outcome = _fitted(call, source)
    warn_about(outcome, solver)
    return outcome


def _fitted(call: Call, source: Batches) -> Fit:
    likelihood = call.spec.likelihood
    first_sums = (response_sums, (likelihood,)), (column_sums, ())
    stream = Stream.opened(source, likelihood.form.size, first_sums, partial(_check, call))
    if stream.total(response_sums, likelihood).n_obs == 0:
        raise ValueError("weights are all zero, so there are no rows to fit")
    result = estimate(call.algorithm, call.spec, stream)[0]
    if result.status == Status.INVALID_INPUT:
        counted = (chunk for chunk in stream.chunks() if np.any(chunk.weights))
        faults = (invalid_row(chunk, call.model, likelihood) for chunk in counted)
        raise ValueError(next(filter(None, faults), NO_START))
    # Centred columns keep the digits of η.
    scaling = Scaling.fitted(call.spec.layout, stream.total(column_sums))
    totals = goodness.totals(
        Objective(stream, Loss(likelihood, scaling)), scaling.from_user(result.finite)
    )
    return call.result(HOST.deliver(result), None, HOST.deliver(totals))


def _check(call: Call, chunk: Data, responses: ResponseSums, columns: ColumnSums) -> None:
    """Raise if a chunk holds a bad value."""
    if responses.faults or (
        not columns.is_finite and first_not_finite(chunk.X, np.asarray(chunk.weights) != 0)
    ):
        raise replace(call, data=chunk).refusal()
