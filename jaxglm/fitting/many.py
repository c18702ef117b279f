"""`fit_many`: one X and many responses, fitted a chunk at a time."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..design.basis import Basis, column_sums
from ..design.frames import shared_index
from ..design.intake import Data, as_numbers, take_in
from ..design.labels import listed
from ..design.matrix import aligned_zeros
from ..design.placing import place
from ..design.rows import Rows
from ..inference import goodness
from ..masking import guarded
from ..models.derived import Kind, kind_of
from ..models.likelihood import Likelihood
from ..models.model import Function, Model, as_model
from ..penalties import Penalty
from ..precision import Precision
from ..solvers.choice import Solver, complaint
from ..status import Status
from .attempts import attempt_for, has_own_stages
from .fit import describe, prepare
from .job import Job
from .options import Options
from .ordinary import first_attempt, is_default
from .rank import find_rank
from .result import Fit, Totals
from .stages import Estimate, estimate, report, solved
from .verdict import explain_invalid, warn

# A chunk has at most this many numbers in a vector over all its rows, or in a block's product.
_IN_VECTORS, _IN_PRODUCTS = 2**21, 2**21

Member = tuple[Estimate, Totals]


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
        rows, kind = replace(place(first, precision), threaded=False), kind_of(job.likelihood)
        if precision.traced:
            member = partial(_traced_member, kind, job, rows)
            Y = jnp.moveaxis(precision.cast(data.y), 1, 0)
            members = lax.map(jax.checkpoint(member), Y, batch_size=_chunk_size(job, rows, len(Y)))
        else:
            members = _in_chunks(precision, kind, job, rows, data.y)
            if np.all(members[0].status == Status.INVALID_INPUT):
                raise ValueError(explain_invalid(first, model, job.likelihood))
        xp: Any = np if precision.host else jnp
        result, totals = precision.deliver(jax.tree.map(xp.asarray, members))
        likelihood = jax.tree.map(
            lambda leaf: xp.broadcast_to(leaf, result.status.shape + leaf.shape), job.likelihood
        )
    description = describe(form, job, data.X.shape[1], data.offset is not None, data.coding)
    fits = Fit(description, likelihood, result, None, totals)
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


def _chunk_size(job: Job, rows: Rows, count: int) -> int:
    """The size of equal chunks that keep memory bounded."""
    form = job.likelihood.form
    order = (rows.columns + 1) * form.predictors + form.extras
    product = order * max(rows.block_size or len(rows), order)
    most = max(min(_IN_VECTORS // (len(rows) * form.size), _IN_PRODUCTS // product), 1)
    return -(-count // -(-count // most))


def _in_chunks(precision: Precision, kind: Kind, job: Job, rows: Rows, Y: Any) -> Member:
    """A first attempt at every response, and the careful stages for those that need them."""
    rows, count = precision.adopt(jax.tree.map(jnp.asarray, rows)), Y.shape[1]
    size = _chunk_size(job, rows, count)

    def run(stage: Callable[..., Any], columns: np.ndarray, size: int, *args: Any) -> Any:
        def one_chunk(start: int) -> Any:
            chosen = columns[start : start + size]
            with precision.scope():
                chunk = _responses(Y, np.resize(chosen, size), len(rows), precision)
                results = jax.device_get(stage(kind, job, rows, chunk, *args))
            return jax.tree.map(lambda leaf: leaf[: len(chosen)], results)

        # One at a time: two batched LAPACK calls at once can deadlock XLA's pool of threads.
        parts = [one_chunk(start) for start in range(0, len(columns), size)]
        return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)

    members, troubled = run(_ordinary, np.arange(count), size, np.zeros(rows.columns + 1, bool))
    if troubled.mean() > 0.5 and is_default(job) and (aliased := _aliased(job, rows)).any():
        # The fault is in X, and without those columns most responses are ordinary.
        members, troubled = run(_ordinary, np.arange(count), size, aliased)
    if len(columns := np.flatnonzero(troubled)):
        redone = run(_careful, columns, min(size, 1 << (len(columns) - 1).bit_length()))
        for whole, part in zip(jax.tree.leaves(members), jax.tree.leaves(redone), strict=True):
            whole[columns] = part
    return members


def _aliased(job: Job, rows: Rows) -> np.ndarray:
    moments, count, _ = rows.total(column_sums)
    rank = find_rank(job, rows, Basis.fitted(moments, count, 1, job.settings.intercept))
    return np.asarray(rank.aliased & rank.finite)


def _responses(Y: Any, columns: np.ndarray, n: int, precision: Precision) -> Any:
    """These columns of Y as rows, padded to length `n`."""
    chunk = aligned_zeros((len(columns), n, *Y.shape[2:]), precision.dtype)
    chunk[:, : len(Y)] = np.moveaxis(np.asarray(Y.take(columns, axis=1)), 1, 0)
    return chunk


@partial(jax.jit, static_argnums=0)
def _ordinary(kind: Kind, job: Job, rows: Rows, Y: Array, aliased: Array) -> Any:
    def member(y: Array) -> tuple[Member, Array]:
        own = replace(rows, y=y)
        attempt = attempt_for(job, own) if has_own_stages(job) else first_attempt(job, own, aliased)
        return _with_totals(kind, job, own, *report(job, own, attempt)), attempt.troubled

    return jax.vmap(member)(Y)


@partial(jax.jit, static_argnums=0)
def _careful(kind: Kind, job: Job, rows: Rows, Y: Array) -> Member:
    def member(y: Array) -> Member:
        own = replace(rows, y=y)
        return _with_totals(kind, job, own, *report(job, own, solved(job, own)))

    return jax.vmap(member)(Y)


def _traced_member(kind: Kind, job: Job, rows: Rows, y: Array) -> Member:
    own = replace(rows, y=y)
    return _with_totals(kind, job, own, *estimate(job, own))


def _with_totals(kind: Kind, job: Job, rows: Rows, result: Estimate, eta: Any) -> Member:
    """No member keeps its η, so what needs it is computed now."""
    weights = jnp.ones(len(rows), eta.dtype) if rows.weights is None else rows.weights
    extras = result.finite[len(result.finite) - job.likelihood.form.extras :]
    sound = jnp.isfinite(result.finite).all()
    fitted = goodness.Fitted(eta + jnp.where(sound, 0, jnp.nan), extras, rows.y, weights)
    return result, guarded(sound, partial(_totals, kind), job.likelihood, fitted)


def _totals(kind: Kind, likelihood: Likelihood, fitted: goodness.Fitted) -> Totals:
    deviance = None
    if not goodness.why_no_deviance(likelihood.form, kind):
        deviance = goodness.deviance(likelihood, kind, fitted)
    if goodness.why_no_loglik(likelihood):
        return Totals(None, deviance)
    scaling = deviance if likelihood.form.dispersion else None
    return Totals(goodness.loglik(likelihood, fitted, scaling), deviance)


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
