"""`fit_many`: one X and many responses, fitted a chunk at a time."""

from collections import Counter
from dataclasses import replace

import jax
import numpy as np

from ..backend.arrays import PyTree, namespace
from ..data.frames import shared_index
from ..data.intake import Data, as_numbers, take_in
from ..data.labels import listed
from ..fitting.batched.many import LateTotals, Responses
from ..fitting.options import Options
from ..models.model import Function, Model, as_model
from ..problem.penalties import Penalty
from ..solvers.choice import Solver, complaint
from ..status import Status
from .call import Call
from .result import Fit
from .verdict import warn


def fit_many(
    model: Model | Function,
    X: object,
    Y: object,
    *,
    weights: object = None,
    offset: object = None,
    intercept: bool = True,
    penalty: Penalty | None = None,
    solver: Solver | None = None,
    init: PyTree = None,
    cov: str | None = "model",
    firth: bool = False,
) -> Fit:
    """Fit each column of Y to X, and return the fits as one batch.

    Y is rows by responses, with a last axis too if the model's y has several columns. The other
    arguments are those of `fit`, and all responses share them. A response that cannot be fitted
    gets its status, and one warning counts them.
    """
    model, options = as_model(model), Options(intercept, penalty, solver, init, cov, firth)
    data = _take_in(options.form_of(model), X, Y, weights, offset, all_levels=penalty is not None)
    call = replace(Call.of(model, data, options), data=replace(data, y=data.y[:, 0]))
    precision = call.precision
    totals: PyTree
    with precision.scope():
        responses = Responses(precision, call.algorithm, call.spec, call.rows(), data.y)
        if precision.traced:
            result, totals = precision.deliver(responses.traced())
        else:
            result = responses.estimates()
            if np.all(result.status == Status.INVALID_INPUT):
                raise call.refusal()
            result, totals = (
                precision.deliver(result),
                LateTotals(responses, result.finite, data.arrays),
            )
        xp, fits = namespace(result.status), call.result(result, None, totals)
        each = jax.tree.map(
            lambda leaf: xp.broadcast_to(leaf, fits.shape + leaf.shape), fits.likelihood
        )
    fits = replace(fits, likelihood=each)
    if not precision.traced and (message := _complaint(fits, solver)):
        warn(message)
    return fits


def _take_in(
    model: Model, X: PyTree, Y: PyTree, weights: object, offset: object, all_levels: bool
) -> Data:
    """The data, with all of Y as its `y`."""
    shared_index(X=X, Y=Y, weights=weights, offset=offset)
    Y, n = as_numbers("Y", model.encode(Y)), np.shape(X)[:1]
    width = (model.responses,) if model.responses > 1 else ()
    if Y.ndim < 2 or Y.shape[:1] + Y.shape[2:] != n + width or not Y.shape[1]:
        shape = ", ".join(map(str, (*n, "responses", *width)))
        raise ValueError(f"Y must have shape ({shape}), with a row for each of X's, not {Y.shape}")
    stand_in = np.full(n + width, model.classes[0] if model.classes else 0)
    data = take_in(model, X, stand_in, weights, offset, all_levels=all_levels)
    return replace(data, y=Y, coding=replace(data.coding, levels=None))


def _complaint(fits: Fit, solver: Solver | None) -> str | None:
    """One message for all that went wrong."""
    statuses, parts = np.asarray(fits.status), []
    # A solver that takes as many steps as it was told to has not failed.
    asked_for = complaint(Status.MAX_ITER, 0, solver) is None
    failed = (statuses != Status.CONVERGED) & ~(asked_for & (statuses == Status.MAX_ITER))
    if failed.any():
        counts = sorted(Counter(statuses[failed].tolist()).items())
        tally = ", ".join(f"{count:,} {Status(status).name}" for status, count in counts)
        parts.append(
            f"{failed.sum():,} of {len(failed):,} fits did not converge ({tally}). The first is "
            f"column {failed.argmax()} of Y: see `status`, or fit it alone for the cause"
        )
    aliased = np.asarray(fits.aliased).reshape(len(statuses), len(fits.names), -1).any(axis=(0, 2))
    if aliased.any():
        names = [fits.names[row] for row in np.flatnonzero(aliased)]
        parts.append(f"dropped {listed(names)}: linearly dependent on earlier columns")
    return "; ".join(parts) or None
