"""The mean and the expected information of one row, derived from its NLL alone.

Two kinds of NLL give them away. If exp(−NLL) sums to one over a few classes, those are the
class probabilities. If the score is affine in y, s = a(η) + b(η)y, the mean is −a/b.
"""

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..backend.control import is_traced
from ..backend.precision import Precision
from .likelihood import Form, Likelihood


@dataclass(frozen=True)
class Structure:
    """What an NLL turns out to be."""

    classes: int | None = None
    affine: bool = False
    counts_only: bool = False  # affine, but finite only at whole numbers
    unbounded: bool = False  # affine, and y has no upper limit
    proportions: bool = False  # two classes, and y may lie between them
    has_edge: bool = False  # proportions, and some η gives no probability

    def is_binary(self, form: Form) -> bool:
        """Whether y is a number, 0 or 1, and not a class label."""
        return self.classes == 2 and not form.classes and form.predictors == 1

    @property
    def has_expectation(self) -> bool:
        """Whether `expected_nll`, and so the expected information, can be derived."""
        return self.affine or self.classes is not None


def structure_of(likelihood: Likelihood) -> Structure:
    """Find a model's kind by evaluating it on a grid. The answer is static."""
    form = likelihood.form
    if form.classes or form.responses > 1:
        return Structure(form.classes)
    leaves, structure = jax.tree.flatten(likelihood)
    return _kind(structure, tuple(_fingerprint(leaf) for leaf in leaves))


def has_mean(likelihood: Likelihood, kind: Structure) -> bool:
    """Whether `mean` can answer."""
    return likelihood.mean is not None or kind.has_expectation


def mean(likelihood: Likelihood, kind: Structure, u: Array) -> Array:
    """The mean of y, or for a model of labelled classes their probabilities."""
    if likelihood.mean is not None:
        return likelihood.mean(u)
    if kind.is_binary(likelihood.form):
        return _chance_of_one(likelihood, kind, u)
    if kind.classes:
        return probabilities(likelihood, kind.classes, u)
    if kind.affine:
        return _affine_line(likelihood, kind, u)[0]
    raise ValueError(
        "this model has no mean that can be derived, as its score is not affine in y: "
        "declare one with Model(nll, mean=...)"
    )


def probabilities(likelihood: Likelihood, classes: int, u: Array) -> Array:
    """exp(−NLL) of each class, or NaN if the NLL has overflowed for all of them."""
    labels = jnp.arange(classes, dtype=u.dtype)
    shares = jnp.exp(-jax.vmap(likelihood.nll, (None, 0))(u, labels))
    return jnp.where((shares == 0).all(), jnp.nan, shares)


def expected_nll(likelihood: Likelihood, kind: Structure, u: Array, truth: Array) -> Array:
    """The NLL at `u`, averaged over responses drawn at `truth`, up to terms free of `u`.

    For an affine model this holds in η only: terms in the extras need more than the mean.
    """
    if kind.classes:
        shares, labels = _possible(likelihood, kind.classes, truth)
        return jnp.sum(shares * jax.vmap(likelihood.nll, (None, 0))(u, labels))
    if not kind.affine:
        raise ValueError(
            "this model has no expected information that can be derived: its score is not "
            "affine in y, and it declares no classes with Model(nll, classes=...)"
        )
    mu, _ = _affine_line(likelihood, kind, truth)  # a declared mean may be on another scale
    if kind.counts_only:
        below = jnp.maximum(jnp.ceil(mu) - 1, 0)
        low, high = likelihood.nll(u, below), likelihood.nll(u, below + 1)
        return low + (mu - below) * (high - low)
    return likelihood.nll(u, mu)


def information(likelihood: Likelihood, kind: Structure, u: Array) -> Array:
    """The expected curvature of one row."""
    if kind.classes:
        # The variance of the score: library losses keep their slope in the tails, but not
        # their curvature.
        shares, labels = _possible(likelihood, kind.classes, u)
        scores = jax.vmap(likelihood.score, (None, 0))(u, labels)
        return jnp.sum((shares[:, None] * scores)[:, :, None] * scores[:, None, :], axis=0)
    return jax.hessian(partial(expected_nll, likelihood, kind))(u, u)


def has_variance(likelihood: Likelihood, kind: Structure) -> bool:
    """Whether `variance` can answer."""
    return likelihood.form.predictors == 1 and (kind.affine or kind.classes == 2)


def variance(likelihood: Likelihood, kind: Structure, u: Array) -> Array:
    """Var(y) of one row at dispersion 1, which is (dμ/dη)² over the information."""
    if not has_variance(likelihood, kind):
        raise ValueError(
            "this model has no variance that can be derived: that takes one predictor, and "
            "either two classes or a score that is affine in y"
        )
    if kind.classes:
        return probabilities(likelihood, 2, u).prod()
    # The score is b(y − μ), and its variance is the information. No square can overflow here.
    _, slope = _affine_line(likelihood, kind, u)
    return information(likelihood, kind, u)[0, 0] / slope / slope


def hold(flag: Array, tree: Any) -> Any:
    """The same values, but constants to autodiff if the flag is set, so no NaN flows back."""
    return jax.tree.map(
        lambda x: jnp.where(flag, lax.stop_gradient(x), x) if is_traced(x) else x, tree
    )


def _possible(likelihood: Likelihood, classes: int, u: Array) -> tuple[Array, Array]:
    """The classes' probabilities, and their labels for taking an average."""
    shares = probabilities(likelihood, classes, u)
    # A class that cannot occur may have an infinite NLL, so the likeliest stands in.
    labels = jnp.where(shares > 0, jnp.arange(classes), jnp.argmax(shares))
    return shares, labels.astype(u.dtype)


def _chance_of_one(likelihood: Likelihood, kind: Structure, u: Array) -> Array:
    """exp(−NLL) of y = 1, or its limit where that NLL is NaN."""
    zero, one = jnp.arange(2, dtype=u.dtype)
    undefined = jnp.isnan(likelihood.nll(u, one))
    past = hold(~undefined, u)
    if kind.has_edge:
        # Past the edge the link still has a value, which R also predicts: the root of the
        # score, measured from the nearer class.
        root, slope = _affine_line(likelihood, kind, past)
        nearer = jnp.where(root > 0.5, one, zero)
        limit = nearer - likelihood.score(past, nearer)[0] / slope
    else:
        limit = 1 - jnp.exp(-likelihood.nll(past, zero))  # (1 − y) log(1 − p) was 0 × ∞
    chance = jnp.exp(-likelihood.nll(hold(undefined, u), one))
    overflowed = (chance == 0) & jnp.isposinf(likelihood.nll(u, zero))
    return jnp.where(undefined, limit, jnp.where(overflowed, jnp.nan, chance))


def _affine_line(likelihood: Likelihood, kind: Structure, u: Array) -> tuple[Array, Array]:
    """The root and the slope of the score as a line in y."""

    def score(y: Any) -> Array:
        return likelihood.score(u, jnp.asarray(y, u.dtype))[0]

    tiny = float(jnp.finfo(u.dtype).tiny) ** 0.25
    # A term such as log(y/μ) leaves rounding error in the slope, which fades as y grows.
    at = 1 / tiny if kind.unbounded else 1.0 if kind.counts_only else 0.5
    slope = jax.jacfwd(score)(jnp.asarray(at, u.dtype))
    # The intercept is exact at y = 0, but an NLL with a term in log y cannot be asked there.
    origin = jnp.where(jnp.isfinite(score(0.0)), 0.0, tiny).astype(u.dtype)
    return origin - score(origin) / slope, slope


def _fingerprint(leaf: Any) -> tuple[Any, ...]:
    """A leaf as a hashable value. A tracer has none, so an unremarkable one stands in."""
    # Not 1 when cut to an integer: one trial would make a binomial look like two classes.
    value = np.full(leaf.shape, 2.3).astype(leaf.dtype) if is_traced(leaf) else np.asarray(leaf)
    return value.dtype, value.shape, value.tobytes()


# Wide enough to show the bend of a robust loss, such as Huber's.
_RESPONSES = np.array([0, 1, 2, 3, 7, 40, 1e4, 1e9, 0.25, 0.8, 1e-3, -0.6, -30, -1e9])
_PREDICTORS = np.array([-2.3, -0.9, -0.2, 0.15, 0.6, 1.7, 4.1])


@lru_cache(maxsize=256)
def _kind(structure: Any, fingerprints: tuple[tuple[Any, ...], ...]) -> Structure:
    leaves = [np.frombuffer(data, dtype).reshape(shape) for dtype, shape, data in fingerprints]
    likelihood = jax.tree.unflatten(structure, leaves)
    form, dtype = likelihood.form, likelihood.dtype
    most = form.predictors + 1
    responses = _RESPONSES if form.predictors == 1 else np.arange(most)
    etas = _PREDICTORS[:, None] * np.linspace(1, 0.3, form.predictors)
    # The extras move too, since a start such as a power of 2 may be a special case.
    points = np.hstack([etas, likelihood.extra_start + _PREDICTORS[:, None] / 10])
    try:
        with Precision(dtype).scope():
            table = _tabulate(likelihood, points.astype(dtype), responses.astype(dtype))
    except (ValueError, NotImplementedError):
        return Structure()  # JAX has no derivative in y, as for the shapes of `betainc`
    nll, score, slope, allowed = map(np.asarray, table)
    tolerance = np.finfo(dtype).eps ** 0.5
    finite = np.isfinite(nll)
    usable, inside = finite & np.isfinite(score) & allowed, finite[:, :2].all(axis=1)
    with np.errstate(all="ignore"):
        is_line = form.predictors == 1 and _is_line(responses, score, slope, usable, tolerance)
        for classes in range(2, most + 1):
            totals = np.exp(-nll[inside, :classes]).sum(axis=1)
            if form.is_likelihood and inside.any() and np.all(abs(totals - 1) < tolerance):
                return Structure(
                    classes, proportions=is_line, has_edge=is_line and not inside.all()
                )
    if not is_line:
        return Structure()
    counts_only = not finite[:, responses != np.round(responses)].any()
    unbounded = bool(usable[:, responses.argmax()].any())
    return Structure(affine=True, counts_only=counts_only, unbounded=unbounded)


@jax.jit
def _tabulate(likelihood: Likelihood, points: Array, responses: Array) -> tuple[Array, ...]:
    def cell(u: Array, y: Array) -> tuple[Array, ...]:
        (nll, score), (_, slope) = jax.jvp(
            partial(jax.value_and_grad(likelihood.nll), u), (y,), (jnp.ones_like(y),)
        )
        return nll, score[0], slope[0], likelihood.allows(y)

    return jax.vmap(jax.vmap(cell, (None, 0)), (0, None))(points, responses)


def _is_line(y: Any, score: Any, slope: Any, usable: Any, tolerance: float) -> bool:
    """Whether, at each η, the usable scores lie on one sloping line in y."""
    lines = 0
    for scores, slopes, use in zip(score, slope, usable, strict=True):
        if use.sum() < 3:
            continue
        ys, scores = y[use], scores[use]
        b = np.median(slopes[use])
        gap = scores - scores[0] - b * (ys - ys[0])
        if b == 0 or not np.all(abs(gap) <= tolerance * (abs(scores) + abs(scores[0]) + abs(b))):
            return False
        lines += 1
    return lines > 0
