"""Predictions from a fit, or from each of a batch of fits."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..backend.control import is_traced, pytree, static
from ..backend.masking import guarded
from ..backend.precision import precision_of
from ..data.placing import place
from ..matrices.dense import aligned_zeros
from ..matrices.rows import Rows
from ..models import derived
from ..models.derived import Structure
from ..models.likelihood import Likelihood
from ..problem.scaling import Basis

if TYPE_CHECKING:
    from ..api.result import Fit

_KINDS = ("mean", "linear", "class")
# A separated fit predicts this many times further along its direction.
_REACH = 1e3


def predict(fit: "Fit", X: Any, offset: Any, kind: str) -> Any:
    """See `Fit.predict`. A row that holds NaN gets NaN."""
    if kind not in _KINDS:
        raise ValueError(f"kind must be one of {_KINDS}, not {kind!r}")
    data, estimate, model = fit.description.new_data(X, offset), fit.estimate, fit.model
    precision = precision_of(data.X, data.offset, settings=estimate.finite)
    is_own = fit.likelihood.dtype == precision.dtype
    likelihood = fit.likelihood if is_own else model.traced(precision)
    goal = _Goal(kind, None if kind == "linear" else fit.kind)
    with precision.scope():
        escape = None
        if is_traced(estimate.direction) or estimate.direction.any():
            escape = _Escape(estimate.direction, estimate.least_move)
        point = jax.tree.map(precision.cast, (estimate.finite, escape))
        n = data.X.shape[0]
        rows = place(replace(data, y=aligned_zeros((n,), precision.dtype)), precision)
        # Only outside a compiled program can the host share blocks among threads.
        compute: Any = _of_rows if rows.threaded and not fit.shape else _guarded
        for _ in fit.shape:
            compute = jax.vmap(compute, (None, 0 if is_own else None, None, 0, 0))
        result = compute(goal, precision.adopt(likelihood), rows, *point)
        result = precision.deliver(result if precision.host else jnp.asarray(result))
        if len(rows) > n:
            result = result[(slice(None),) * len(fit.shape) + (slice(n),)]
    if kind == "linear":
        return result if fit.params.ndim > len(fit.shape) + 1 else result[..., 0]
    if kind == "mean":
        return result
    return labelled(result, fit.description.classes)


class _Escape(NamedTuple):
    """The direction of a separated fit, and the least change in η that counts along it."""

    direction: Array
    least_move: Array


@pytree
class _Goal:
    """What to predict, and what is known of the model unless that is only η."""

    kind: str = static()
    derivable: Structure | None = static()


@jax.jit
def _guarded(
    goal: _Goal, likelihood: Likelihood, rows: Rows, finite: Array, escape: _Escape | None
) -> Array:
    return guarded(jnp.isfinite(finite).all(), _of_rows, goal, likelihood, rows, finite, escape)


def _of_rows(
    goal: _Goal, likelihood: Likelihood, rows: Rows, finite: Array, escape: _Escape | None
) -> Array:
    return rows.collect(_of_block, goal, likelihood, finite, escape).T


def _of_block(
    block: Rows, goal: _Goal, likelihood: Likelihood, finite: Array, escape: _Escape | None
) -> Array:
    basis = Basis.plain(block.matrix.shape[1], likelihood.form.predictors, finite.dtype)
    block = basis.adopt(block, jnp.ones(len(block.y), bool))
    u, far = basis.local(block, finite).T, None
    if escape is not None:
        move = basis.push(block, escape.direction).T
        far = u + jnp.where(jnp.abs(move) > escape.least_move, _REACH * move, 0)
    if goal.derivable is None:
        return (u if far is None else far)[:, : basis.predictors].T
    return _at_limit(goal.kind, goal.derivable, likelihood, u, far).T


def _at_limit(
    kind: str, derivable: Structure, likelihood: Likelihood, u: Array, far: Array | None
) -> Array:
    """Each row's mean or class, at `far` if the fit is separated."""
    expectation = jax.vmap(_expectation(kind, derivable, likelihood))
    if far is not None:
        # A naive NLL may overflow so far along. Then a nearer point stands in for the limit.
        overflows = jnp.isnan(expectation(far)).reshape(len(u), -1).any(axis=1)
        reach = 0.2 * math.log(jnp.finfo(u.dtype).max)
        nearer = jnp.clip(far, -reach, reach) if u.shape[1] == 1 else u
        u = jnp.where(overflows[:, None], nearer, far)
    values = expectation(u)
    if kind == "mean":
        return values
    if derivable.classes == 2:
        values = values[:, 1]
    codes = values >= 0.5 if values.ndim == 1 else values.argmax(axis=1)
    return jnp.where(jnp.isnan(u).any(axis=1), -1, codes)


def _expectation(
    kind: str, derivable: Structure, likelihood: Likelihood
) -> Callable[[Array], Array]:
    """One row's mean, or the shares that decide its class."""
    if kind == "class" and derivable.classes:
        return partial(derived.probabilities, likelihood, derivable.classes)
    if kind == "class" and likelihood.form.is_likelihood:
        raise ValueError('kind="class" needs a model of classes; declare Model(nll, classes=...)')
    return partial(derived.mean, likelihood, derivable)


def labelled(codes: Any, classes: tuple[Any, ...] | None) -> Any:
    """Labels for class codes. A row of code −1 holds NaN, and has no class."""
    if is_traced(codes) or (isinstance(codes, jax.Array) and len(codes.devices()) > 1):
        if any(isinstance(label, str) for label in classes or ()):
            raise ValueError('JAX holds no strings, so kind="class" cannot give these labels here')
        return codes if classes is None else jnp.where(codes < 0, -1, jnp.array(classes)[codes])
    known = np.asarray(codes) >= 0
    labels = np.array(classes or (0, 1))[np.asarray(codes)]
    if not known.all():
        labels = np.where(known, labels, np.nan if labels.dtype.kind in "iuf" else None)
    return (
        jnp.asarray(labels)
        if isinstance(codes, jax.Array) and labels.dtype.kind in "biuf"
        else labels
    )
