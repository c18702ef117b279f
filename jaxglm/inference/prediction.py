"""Predictions from a fit, or from each of a batch of fits."""

import math
from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from ..backend.arrays import Array, PyTree, namespace
from ..backend.control import is_traced, pytree, static
from ..backend.masking import guarded
from ..backend.precision import precision_of
from ..backend.programs import compiled_for_jax
from ..data.labels import Levels
from ..data.placing import place
from ..matrices.rows import Block, Rows
from ..models import derived
from ..models.likelihood import Likelihood
from ..problem.objective import Loss, every_row
from .record import FitRecord

_KINDS = ("mean", "linear", "class")
# A separated fit predicts this many times further along its direction.
_REACH = 1e3


@pytree
class _Predictor:
    """What predicts, and which kind of prediction."""

    likelihood: Likelihood
    finite: Array
    direction: Array | None  # of a separated fit
    least_move: Array  # the least change in η that counts along it
    kind: str = static()


def predict(fit: FitRecord, X: object, offset: object, kind: str) -> Array:
    """See `Fit.predict`. A row that holds NaN gets NaN."""
    if kind not in _KINDS:
        raise ValueError(f"kind must be one of {_KINDS}, not {kind!r}")
    data, estimate, batch = fit.description.new_data(X, offset), fit.estimate, len(fit.shape)
    precision = precision_of(data.X, data.offset, settings=estimate.finite)
    is_own = fit.likelihood.dtype == precision.dtype
    likelihood = fit.likelihood if is_own else fit.model.traced(precision)
    is_shared = not (is_own and batch)
    if precision.on_host and not is_shared:
        likelihood, is_shared = _shared(likelihood, batch)
        precision = replace(precision, on_host=is_shared)
    with precision.scope():
        finite, least_move = precision.cast(estimate.finite), precision.cast(estimate.least_move)
        may_escape = is_traced(estimate.direction) or np.asarray(estimate.direction).any()
        direction = precision.cast(estimate.direction) if may_escape else None
        predictor = _Predictor(precision.adopt(likelihood), finite, direction, least_move, kind)
        rows = place(data, precision, likelihood.form.size)
        result = precision.deliver(_predicted(predictor, rows, 0 if is_shared else batch))
    if kind == "linear":
        return result if fit.params.ndim > batch + 1 else result[..., 0]
    return result if kind == "mean" else labelled(result, fit.description.classes)


def _shared(likelihood: Likelihood, batch: int) -> tuple[Likelihood, bool]:
    """The one likelihood of a batch's members, if they do not differ in a value that it reads."""
    first = jax.tree.map(lambda leaf: np.asarray(leaf)[(0,) * batch], likelihood)
    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(likelihood), strict=True)
    return (
        (first, True) if all(np.all(a == np.asarray(b)) for a, b in pairs) else (likelihood, False)
    )


@compiled_for_jax
def _predicted(predictor: _Predictor, rows: Rows, mapped: int) -> Array:
    """The predictions, after any batch. So many dimensions of it are the likelihood's too."""
    finite = predictor.finite
    if mapped or (is_traced(finite) and finite.ndim > 1):
        axes: PyTree = jax.tree.map(lambda _: 0, predictor)
        axes = axes if mapped else replace(axes, likelihood=None)
        return jax.vmap(lambda one: _predicted(one, rows, max(mapped - 1, 0)), (axes,))(predictor)
    xp = namespace(finite)
    results = guarded(xp.isfinite(finite).all(), _collected, predictor, rows)
    return namespace(results).moveaxis(results, -1, finite.ndim - 1)


def _collected(predictor: _Predictor, rows: Rows) -> Array:
    return rows.collect(_of_block, predictor)


def _of_block(block: Block, predictor: _Predictor) -> Array:
    likelihood, batch = predictor.likelihood, predictor.finite.ndim - 1
    loss = Loss.plain(likelihood, block.matrix.shape[1])
    design, u, _ = loss.local(block, predictor.finite, every_row(block))
    xp, far = namespace(u), None
    if predictor.direction is not None:
        move = loss.scaling.push(design, predictor.direction)
        far = u + xp.where(xp.abs(move) > predictor.least_move[..., None, None], _REACH * move, 0)
    if predictor.kind == "linear":
        return (u if far is None else far)[..., : likelihood.form.predictors, :]
    expectation = _expectation(predictor.kind, likelihood)
    if far is not None:
        # A naive NLL may overflow so far along. Then a nearer point stands in for the limit.
        values = likelihood.over_rows(expectation, far).reshape(*u.shape[:batch], -1, u.shape[-1])
        reach = 0.2 * math.log(np.finfo(u.dtype).max)
        nearer = xp.clip(far, -reach, reach) if likelihood.form.size == 1 else u
        u = xp.where(xp.isnan(values).any(axis=-2, keepdims=True), nearer, far)
    values = likelihood.over_rows(expectation, u)
    if predictor.kind == "mean":
        return values
    values = values[..., 1, :] if likelihood.structure.classes == 2 else values
    codes = values >= 0.5 if values.ndim == batch + 1 else values.argmax(axis=-2)
    return xp.where(xp.isnan(u).any(axis=-2), -1, codes)


def _expectation(kind: str, likelihood: Likelihood) -> Callable[[Likelihood, Array], Array]:
    """One row's mean, or the shares that decide its class."""
    if kind == "class" and likelihood.structure.classes:
        return derived.probabilities
    if kind == "class" and likelihood.form.is_likelihood:
        raise ValueError('kind="class" needs a model of classes; declare Model(nll, classes=...)')
    return derived.mean


def labelled(codes: Array, classes: Levels | None) -> Array:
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
