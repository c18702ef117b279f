"""The mean and the expected information of one row, derived from its NLL alone.

Two kinds of NLL give them away. If exp(−NLL) sums to one over a few classes, those are the
class probabilities. If the score is affine in y, s = a(η) + b(η)y, the mean is −a/b.
"""

from functools import partial

import jax
import jax.numpy as jnp

from ..backend.arrays import Array, Scalar
from ..backend.masking import detached_unless
from .likelihood import Likelihood


def mean(likelihood: Likelihood, u: Array) -> Array:
    """The mean of y, or for a model of labelled classes their probabilities."""
    if likelihood.mean is not None:
        return likelihood.mean(u)
    if likelihood.is_binary:
        return _chance_of_one(likelihood, u)
    if likelihood.structure.classes:
        return probabilities(likelihood, u)
    if likelihood.structure.affine:
        return _affine_line(likelihood, u)[0]
    raise ValueError(
        "this model has no mean that can be derived, as its score is not affine in y: "
        "declare one with Model(nll, mean=...)"
    )


def probabilities(likelihood: Likelihood, u: Array) -> Array:
    """exp(−NLL) of each class, or NaN if the NLL has overflowed for all of them."""
    labels = jnp.arange(likelihood.structure.classes or 0, dtype=u.dtype)
    shares = jnp.exp(-jax.vmap(likelihood.nll, (None, 0))(u, labels))
    return jnp.where((shares == 0).all(), jnp.nan, shares)


def expected_nll(likelihood: Likelihood, u: Array, truth: Array) -> Array:
    """The NLL at `u`, averaged over responses drawn at `truth`, up to terms free of `u`.

    For an affine model this holds in η only: terms in the extras need more than the mean.
    """
    if likelihood.structure.classes:
        shares, labels = _possible(likelihood, truth)
        return jnp.sum(shares * jax.vmap(likelihood.nll, (None, 0))(u, labels))
    if not likelihood.structure.affine:
        raise ValueError(
            "this model has no expected information that can be derived: its score is not "
            "affine in y, and it declares no classes with Model(nll, classes=...)"
        )
    mu, _ = _affine_line(likelihood, truth)  # a declared mean may be on another scale
    if likelihood.structure.counts_only:
        below = jnp.maximum(jnp.ceil(mu) - 1, 0)
        low, high = likelihood.nll(u, below), likelihood.nll(u, below + 1)
        return low + (mu - below) * (high - low)
    return likelihood.nll(u, mu)


def information(likelihood: Likelihood, u: Array) -> Array:
    """The expected curvature of one row."""
    if likelihood.structure.classes:
        # The variance of the score: library losses keep their slope in the tails, but not
        # their curvature.
        shares, labels = _possible(likelihood, u)
        scores = jax.vmap(likelihood.score, (None, 0))(u, labels)
        return jnp.sum((shares[:, None] * scores)[:, :, None] * scores[:, None, :], axis=0)
    return jax.hessian(partial(expected_nll, likelihood))(u, u)


def has_variance(likelihood: Likelihood) -> bool:
    """Whether `variance` can answer."""
    structure = likelihood.structure
    return likelihood.form.predictors == 1 and (structure.affine or structure.classes == 2)


def variance(likelihood: Likelihood, u: Array) -> Array:
    """Var(y) of one row at dispersion 1, which is (dμ/dη)² over the information."""
    if not has_variance(likelihood):
        raise ValueError(
            "this model has no variance that can be derived: that takes one predictor, and "
            "either two classes or a score that is affine in y"
        )
    if likelihood.structure.classes:
        return probabilities(likelihood, u).prod()
    # The score is b(y − μ), and its variance is the information. No square can overflow here.
    _, slope = _affine_line(likelihood, u)
    return information(likelihood, u)[0, 0] / slope / slope


def _possible(likelihood: Likelihood, u: Array) -> tuple[Array, Array]:
    """The classes' probabilities, and their labels for taking an average."""
    shares = probabilities(likelihood, u)
    # A class that cannot occur may have an infinite NLL, so the likeliest stands in.
    labels = jnp.where(shares > 0, jnp.arange(len(shares)), jnp.argmax(shares))
    return shares, labels.astype(u.dtype)


def _chance_of_one(likelihood: Likelihood, u: Array) -> Array:
    """exp(−NLL) of y = 1, or its limit where that NLL is NaN."""
    zero, one = jnp.arange(2, dtype=u.dtype)
    undefined = jnp.isnan(likelihood.nll(u, one))
    past = detached_unless(undefined, u)
    if likelihood.structure.has_edge:
        # Past the edge the link still has a value, which R also predicts: the root of the
        # score, measured from the nearer class.
        root, slope = _affine_line(likelihood, past)
        nearer = jnp.where(root > 0.5, one, zero)
        limit = nearer - likelihood.score(past, nearer)[0] / slope
    else:
        limit = 1 - jnp.exp(-likelihood.nll(past, zero))  # (1 − y) log(1 − p) was 0 × ∞
    chance = jnp.exp(-likelihood.nll(detached_unless(~undefined, u), one))
    overflowed = (chance == 0) & jnp.isposinf(likelihood.nll(u, zero))
    return jnp.where(undefined, limit, jnp.where(overflowed, jnp.nan, chance))


def _affine_line(likelihood: Likelihood, u: Array) -> tuple[Array, Array]:
    """The root and the slope of the score as a line in y."""

    def score(y: Scalar) -> Array:
        return likelihood.score(u, jnp.asarray(y, u.dtype))[0]

    tiny = float(jnp.finfo(u.dtype).tiny) ** 0.25
    # A term such as log(y/μ) leaves rounding error in the slope, which fades as y grows.
    structure = likelihood.structure
    at = 1 / tiny if structure.unbounded else 1.0 if structure.counts_only else 0.5
    slope = jax.jacfwd(score)(jnp.asarray(at, u.dtype))
    # The intercept is exact at y = 0, but an NLL with a term in log y cannot be asked there.
    origin = jnp.where(jnp.isfinite(score(0.0)), 0.0, tiny).astype(u.dtype)
    # Autodiff sees no slope through `stop_gradient(y)`, but the two scores show it.
    slope = jnp.where(slope == 0, (score(at) - score(origin)) / (at - origin), slope)
    return origin - score(origin) / slope, slope
