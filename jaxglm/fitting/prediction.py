"""Predictions from a fit, or from each of a batch of fits."""

from functools import partial
from typing import TYPE_CHECKING, Any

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
    from .result import Fit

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
    likelihood, likelihood_axis = fit.likelihood, 0
    if likelihood.dtype != precision.dtype:
        likelihood, likelihood_axis = model.traced(precision), None
    derivable = None if kind == "linear" else fit.kind
    compute = partial(_predict, kind, derivable)
    for _ in fit.shape:
        compute = jax.vmap(compute, (likelihood_axis, None, 0, 0, 0))
    with precision.scope():
        point = map(precision.cast, (estimate.finite, estimate.direction, estimate.least_move))
        rows, n = place(data, precision), data.X.shape[0]
        result = precision.deliver(compute(precision.adopt(likelihood), rows, *point))
        if len(rows) > n:
            result = result[(slice(None),) * len(fit.shape) + (slice(n),)]
    if kind == "linear":
        return result if fit.params.ndim > len(fit.shape) + 1 else result[..., 0]
    if kind == "mean":
        return result
    return labelled(result, fit.description.classes)


@partial(jax.jit, static_argnums=(0, 1))
def _predict(
    kind: str,
    derivable: Kind | None,
    likelihood: Likelihood,
    rows: Rows,
    finite: Array,
    direction: Array,
    least_move: Array,
) -> Array:
    compute = partial(_from_limit, kind, derivable)
    return guarded(
        jnp.isfinite(finite).all(), compute, likelihood, rows, finite, direction, least_move
    )


def _from_limit(
    kind: str,
    derivable: Kind | None,
    likelihood: Likelihood,
    rows: Rows,
    finite: Array,
    direction: Array,
    least_move: Array,
) -> Array:
    basis = Basis.plain(rows.columns, likelihood.form.predictors, finite.dtype)
    u = rows.collect(_limit_local, basis, finite, direction, least_move).T
    if derivable is None:
        return u[:, : basis.predictors]
    if kind == "mean":
        return jax.vmap(partial(derived.mean, likelihood, derivable))(u)
    if derivable.classes:
        shares = jax.vmap(partial(derived.probabilities, likelihood, derivable.classes))(u)
        codes = shares[:, 1] >= 0.5 if derivable.classes == 2 else shares.argmax(axis=1)
    elif not likelihood.form.is_likelihood:
        codes = jax.vmap(partial(derived.mean, likelihood, derivable))(u) >= 0.5
    else:
        raise ValueError('kind="class" needs a model of classes; declare Model(nll, classes=...)')
    return jnp.where(jnp.isnan(u).any(axis=1), -1, codes)


def _limit_local(block: Rows, basis: Basis, finite: Array, direction: Array, least: Array) -> Array:
    block = basis.adopt(block, jnp.ones(len(block.y), bool))
    move = basis.push(block, direction)
    return basis.local(block, finite) + jnp.where(jnp.abs(move) > least, _REACH * move, 0)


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
