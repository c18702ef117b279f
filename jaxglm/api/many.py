"""`fit_many`: one X and many responses, fitted a chunk at a time."""

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..data.frames import shared_index
from ..data.intake import Data, as_numbers, take_in
from ..data.labels import listed
from ..data.placing import place
from ..fitting.attempts import attempt_for, has_own_stages
from ..fitting.batched.chunks import Chunks, LateTotals, chunk_size, totals_at
from ..fitting.driver import Estimate, estimate, solved, summarise
from ..fitting.options import Options
from ..fitting.ordinary import first_attempt, is_default
from ..fitting.recovery.rank import find_rank
from ..fitting.specification import Job
from ..matrices.rows import Rows
from ..models.derived import Structure, structure_of
from ..models.model import Function, Model, as_model
from ..problem.penalties import Penalty
from ..problem.scaling import Basis, column_sums
from ..solvers.choice import Solver, complaint
from ..status import Status
from .fit import describe, prepare
from .result import Fit, Totals
from .verdict import explain_invalid, warn


def fit_many(
    model: Model | Function,
    X: Any,
    Y: Any,
    *,
    weights: Any = None,
    offset: Any = None,
    intercept: bool = True,
    penalty: Penalty | None = None,
    solver: Solver | None = None,
    init: Any = None,
    cov: str | None = "model",
    firth: bool = False,
) -> Fit:
    """Fit each column of Y to X, and return the fits as one batch.

    Y is rows by responses, with a last axis too if the model's y has several columns. The other
    arguments are those of `fit`, and all responses share them. A response that cannot be fitted
    gets its status, and one warning counts them.
    """
    model, options = as_model(model), Options(intercept, penalty, solver, init, cov, firth)
    form = options.form_of(model)
    data = _take_in(form, X, Y, weights, offset, all_levels=penalty is not None)
    precision, job = prepare(model, data, options)
    first = replace(data, y=data.y[:, 0])
    with precision.scope():
        rows, kind = replace(place(first, precision), threaded=False), structure_of(job.likelihood)
        totals: Any
        if precision.traced:
            member = jax.checkpoint(partial(_traced_member, kind, job, rows))
            Y = jnp.moveaxis(precision.cast(data.y), 1, 0)
            size = chunk_size(job, rows, len(Y))
            result, totals = precision.deliver(lax.map(member, Y, batch_size=size))
        else:
            chunks = Chunks(
                precision, job, precision.adopt(jax.tree.map(jnp.asarray, rows)), data.y
            )
            result = _estimates(chunks)
            if np.all(result.status == Status.INVALID_INPUT):
                raise ValueError(explain_invalid(first, model, job.likelihood))
            totals = LateTotals(chunks, kind, np.array(result.finite), data.arrays)
            result = chunks.deliver(result)
        xp: Any = np if precision.host else jnp
        likelihood = jax.tree.map(
            lambda leaf: xp.broadcast_to(leaf, result.status.shape + leaf.shape), job.likelihood
        )
    description = describe(form, job, data.X.shape[1], data.offset is not None, data.coding)
    fits = Fit(description, likelihood, result, None, totals)
    vars(fits)["kind"] = kind  # finding it again would index the batch, which sums its totals
    if not precision.traced and (message := _complaint(fits, solver)):
        warn(message)
    return fits


def _take_in(model: Model, X: Any, Y: Any, weights: Any, offset: Any, all_levels: bool) -> Data:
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


def _estimates(chunks: Chunks) -> Estimate:
    """A first attempt at every response, and the careful stages for those that need them."""
    job, rows, every = chunks.job, chunks.rows, np.arange(chunks.Y.shape[1])
    results, troubled = chunks.map(partial(_ordinary, np.zeros(rows.columns + 1, bool)), every)
    if troubled.mean() > 0.5 and is_default(job) and (aliased := _aliased(job, rows)).any():
        # The fault is in X, and without those columns most responses are ordinary.
        results, troubled = chunks.map(partial(_ordinary, aliased), every)
    if len(columns := np.flatnonzero(troubled)):
        redone = chunks.map(_careful, columns)
        for whole, part in zip(jax.tree.leaves(results), jax.tree.leaves(redone), strict=True):
            whole[columns] = part
    return results


def _aliased(job: Job, rows: Rows) -> np.ndarray:
    moments, count, _ = rows.total(column_sums)
    rank = find_rank(job, rows, Basis.fitted(moments, count, 1, job.settings.intercept))
    return np.asarray(rank.aliased & rank.finite)


@jax.jit
@partial(jax.vmap, in_axes=(None, None, None, 0))
def _ordinary(aliased: Array, job: Job, rows: Rows, y: Array) -> tuple[Estimate, Array]:
    rows = replace(rows, y=y)
    attempt = attempt_for(job, rows) if has_own_stages(job) else first_attempt(job, rows, aliased)
    return summarise(job, rows, attempt), attempt.troubled


@jax.jit
@partial(jax.vmap, in_axes=(None, None, 0))
def _careful(job: Job, rows: Rows, y: Array) -> Estimate:
    rows = replace(rows, y=y)
    return summarise(job, rows, solved(job, rows))


def _traced_member(kind: Structure, job: Job, rows: Rows, y: Array) -> tuple[Estimate, Totals]:
    rows = replace(rows, y=y)
    result, eta = estimate(job, rows)
    return result, totals_at(kind, job.likelihood, rows, result.finite, eta)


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
