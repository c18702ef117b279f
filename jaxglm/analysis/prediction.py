"""Predictions from a fit, or from each of a batch of fits."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..control import is_traced
from ..design.basis import Basis
from ..design.intake import Data
from ..design.placing import place
from ..design.rows import Rows
from ..masking import guarded
from ..models import derived
from ..models.derived import Kind
from ..models.likelihood import Likelihood
from ..precision import precision_of

if TYPE_CHECKING:
    from ..fitting.result import Fit

_KINDS = ("mean", "linear", "class")
# A separated fit predicts this many times further along its direction.
_REACH = 1e3


def new_rows(fit: "Fit", X: Any, offset: Any) -> Data:
    """Rows to predict for, checked against the fit."""
    return fit.description.new_data(X, offset)


def predict(fit: "Fit", X: Any, offset: Any, kind: str) -> Any:
    """See `Fit.predict`. A row that holds NaN gets NaN."""
    if kind not in _KINDS:
        raise ValueError(f"kind must be one of {_KINDS}, not {kind!r}")
    data, estimate, model = new_rows(fit, X, offset), fit.estimate, fit.model
    precision = precision_of(data.X, data.offset, settings=estimate.finite)
    is_own = fit.likelihood.dtype == precision.dtype
    likelihood = fit.likelihood if is_own else model.traced(precision)
    derivable = None if kind == "linear" else fit.kind
    compute = partial(_predict, kind, derivable)
    for _ in fit.shape:
        compute = jax.vmap(compute, (0 if is_own else None, None, 0, 0))
    with precision.scope():
        escape = None
        if is_traced(estimate.direction) or estimate.direction.any():
            escape = _Escape(estimate.direction, estimate.least_move)
        point = jax.tree.map(precision.cast, (estimate.finite, escape))
        rows, n = place(data, precision), data.X.shape[0]
        result = precision.deliver(compute(precision.adopt(likelihood), rows, *point))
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


@partial(jax.jit, static_argnums=(0, 1))
def _predict(
    kind: str,
    derivable: Kind | None,
    likelihood: Likelihood,
    rows: Rows,
    finite: Array,
    escape: _Escape | None,
) -> Array:
    compute = partial(_at_limit, kind, derivable)
    return guarded(jnp.isfinite(finite).all(), compute, likelihood, rows, finite, escape)


def _at_limit(
    kind: str,
    derivable: Kind | None,
    likelihood: Likelihood,
    rows: Rows,
    finite: Array,
    escape: _Escape | None,
) -> Array:
    basis = Basis.plain(rows.columns, likelihood.form.predictors, finite.dtype)
    u = rows.collect(_local, basis, finite).T
    far = None if escape is None else u + rows.collect(_further, basis, escape).T
    if derivable is None:
        return (u if far is None else far)[:, : basis.predictors]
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


def _expectation(kind: str, derivable: Kind, likelihood: Likelihood) -> Callable[[Array], Array]:
    """One row's mean, or the shares that decide its class."""
    if kind == "class" and derivable.classes:
        return partial(derived.probabilities, likelihood, derivable.classes)
    if kind == "class" and likelihood.form.is_likelihood:
        raise ValueError('kind="class" needs a model of classes; declare Model(nll, classes=...)')
    return partial(derived.mean, likelihood, derivable)


def _local(block: Rows, basis: Basis, finite: Array) -> Array:
    return basis.local(basis.adopt(block, jnp.ones(len(block.y), bool)), finite)


def _further(block: Rows, basis: Basis, escape: _Escape) -> Array:
    move = basis.push(basis.adopt(block, jnp.ones(len(block.y), bool)), escape.direction)
    return jnp.where(jnp.abs(move) > escape.least_move, _REACH * move, 0)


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
