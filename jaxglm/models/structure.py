"""Find what an NLL is, by evaluating it on a grid of responses and predictors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import jax
import numpy as np

from ..backend.arrays import Array, PyTree
from ..backend.control import is_traced
from ..backend.precision import Precision
from ..backend.tolerances import HALF_DIGITS
from .likelihood import Derivatives, Likelihood, Structure

# Wide enough to show the bend of a robust loss, such as Huber's.
_RESPONSES = np.array([0, 1, 2, 3, 7, 40, 1e4, 1e9, 0.25, 0.8, 1e-3, -0.6, -30, -1e9])
_PREDICTORS = np.array([-2.3, -0.9, -0.2, 0.15, 0.6, 1.7, 4.1])
# A library's loss has lost its curvature this far out, and then it cannot be the information.
_TAILS = np.array([-40.0, 40.0])

Fingerprint = tuple[np.dtype, tuple[int, ...], bytes]


@dataclass(frozen=True)
class Known:
    """A `Likelihood.probe` that has its answer."""

    structure: Structure

    def __call__(self) -> Structure:
        return self.structure


@dataclass(frozen=True)
class _Deferred:
    """A `Likelihood.probe` that waits to be asked, since the answer takes a kernel's compile."""

    tree: PyTree
    fingerprints: tuple[Fingerprint, ...]

    def __call__(self) -> Structure:
        return self._structure

    @cached_property
    def _structure(self) -> Structure:
        return _structure(self.tree, self.fingerprints)


def probe_for(likelihood: Likelihood, pure: bool) -> Callable[[], Structure]:
    """A `Likelihood.probe`. It is part of a program's key, so only a pure model's holds values."""
    form = likelihood.form
    if form.classes or form.responses > 1:
        return Known(Structure(form.classes))
    leaves, tree = jax.tree.flatten(likelihood)
    deferred = _Deferred(tree, tuple(map(_fingerprint, leaves)))
    return deferred if pure else Known(deferred())


def _fingerprint(leaf: Array) -> Fingerprint:
    """A leaf as a hashable value. A tracer has none, so an unremarkable one stands in."""
    # Not 1 when cut to an integer: one trial would make a binomial look like two classes.
    value = np.full(leaf.shape, 2.3).astype(leaf.dtype) if is_traced(leaf) else np.asarray(leaf)
    return value.dtype, value.shape, value.tobytes()


@lru_cache(maxsize=256)
def _structure(tree: PyTree, fingerprints: tuple[Fingerprint, ...]) -> Structure:
    leaves = [np.frombuffer(data, dtype).reshape(shape) for dtype, shape, data in fingerprints]
    likelihood = jax.tree.unflatten(tree, leaves)
    with Precision(likelihood.dtype, on_host=True).scope():
        try:
            return _judged(likelihood)
        except (ValueError, TypeError, NotImplementedError):
            return Structure()  # JAX cannot differentiate it, but it may still serve as a loss


def _judged(likelihood: Likelihood) -> Structure:
    form = likelihood.form
    y = _RESPONSES if form.predictors == 1 else np.arange(form.predictors + 1)
    y = y.astype(likelihood.dtype)
    nll, scores, _ = _table(likelihood, _PREDICTORS, y, order=1)
    finite, score, tolerance = np.isfinite(nll), scores[:, 0], HALF_DIGITS(y)
    usable, inside = finite & np.isfinite(score) & likelihood.allows(y), finite[:, :2].all(axis=1)
    is_line = form.predictors == 1 and _is_line(y, score, usable, tolerance)
    canonical = is_line and form.size == 1 and _is_canonical(likelihood, y[usable.all(axis=0)])
    for classes in range(2, form.predictors + 2):
        totals = np.exp(-nll[inside, :classes]).sum(axis=1)
        if form.is_likelihood and inside.any() and np.all(abs(totals - 1) < tolerance):
            has_edge = is_line and not inside.all()
            return Structure(classes, proportions=is_line, has_edge=has_edge, canonical=canonical)
    if not is_line:
        return Structure()
    counts_only = not finite[:, y != np.round(y)].any()
    unbounded = bool(usable[:, y.argmax()].any())
    return Structure(None, True, counts_only, unbounded, canonical=canonical)


def _table(likelihood: Likelihood, etas: np.ndarray, y: np.ndarray, order: int) -> Derivatives:
    """The derivatives, with a first axis for η and a last for y."""
    predictors = etas[:, None] * np.linspace(1, 0.3, likelihood.form.predictors)
    # The extras move too, since a start such as a power of 2 may be a special case.
    u = np.hstack([predictors, likelihood.extra_start + etas[:, None] / 10])
    return likelihood.derivatives(u[..., None].astype(y.dtype), y, order)


def _is_line(y: np.ndarray, score: Array, usable: Array, tolerance: float) -> bool:
    """Whether, at each η, the usable scores lie on one sloping line in y."""
    lines = 0
    for scores, use in zip(score, usable, strict=True):
        if use.sum() < 3:
            continue
        ys, scores = y[use], scores[use]
        runs, rises = ys - ys[0], scores - scores[0]
        slope = (rises / runs)[abs(runs).argmax()]
        slack = tolerance * (abs(scores) + abs(scores[0]) + abs(slope))
        if slope == 0 or not np.all(abs(rises - slope * runs) <= slack):
            return False
        lines += 1
    return lines > 0


def _is_canonical(likelihood: Likelihood, y: np.ndarray) -> bool:
    if len(y) < 2:
        return False
    curvature = _table(likelihood, np.r_[_PREDICTORS, _TAILS], y, order=2).curvature[:, 0, 0]
    first = curvature[:, :1]
    return bool(np.all(abs(curvature - first) < 8 * np.finfo(y.dtype).eps * first))
