"""`fit`: from a user's arguments to a `Fit`."""

from dataclasses import replace

import jax
import numpy as np

from ..backend.arrays import PyTree, to_numpy
from ..data.intake import Data, take_in
from ..fitting.driver import estimate
from ..fitting.goodness import at_eta
from ..fitting.options import Options
from ..inference.record import Observations
from ..models.model import Function, Model, as_model
from ..problem.penalties import Penalty
from ..solvers.choice import Solver
from ..status import Status
from .call import Call
from .result import Fit
from .verdict import warn_about


def fit(
    model: Model | Function,
    X: object,
    y: object,
    *,
    weights: object = None,
    offset: object = None,
    intercept: bool = True,
    penalty: Penalty | None = None,
    solver: Solver | None = None,
    init: PyTree = None,
    cov: str | None = "model",
    cluster: object = None,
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
    # The fit keeps y and the weights, so it takes copies that the caller cannot change.
    y, weights = jax.tree.map(
        lambda a: np.array(a) if isinstance(a, np.ndarray) else a, data.arrays[1:3]
    )
    call = Call.of(model, replace(data, y=y, weights=weights), options)
    precision = call.precision
    with precision.scope():
        rows = call.rows()
        result, eta = estimate(call.algorithm, call.spec, rows, keep_eta=True)
        if not precision.traced and result.status == Status.INVALID_INPUT:
            raise call.refusal()
        kept, loss, point = at_eta(call.spec, rows, eta, to_numpy(result.finite))
        observations = Observations(kept, loss, point, call.data, precision)
        outcome = call.result(precision.deliver(result), observations)
    if not precision.traced:
        warn_about(outcome, options.solver)
    return outcome
