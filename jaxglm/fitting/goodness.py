"""The log-likelihood and the deviance, as R defines them. They need η but no X."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..backend.masking import counted
from ..models.derived import Structure
from ..models.likelihood import Form, Likelihood
from ..models.saturated import saturated_nll
from ..problem.objective import over_rows


class Fitted(NamedTuple):
    """The rows as a fit left them."""

    eta: Array  # (predictors, rows), with the offset
    extras: Array
    y: Array
    weights: Array

    @property
    def local(self) -> Array:
        """Each row's local parameters, (size, rows)."""
        extras = jnp.broadcast_to(self.extras[:, None], (len(self.extras), len(self.y)))
        return jnp.concatenate([self.eta, extras])


def why_no_deviance(form: Form, kind: Structure) -> str | None:
    """The reason that a model has no deviance, if it has none."""
    if not form.is_likelihood:
        return "this model's loss is no likelihood"
    if form.predictors > 1 and not kind.classes:
        return "a model with several predictors has no saturated fit, unless it declares classes="
    return None


def why_no_loglik(likelihood: Likelihood) -> str | None:
    """The reason that a model has no log-likelihood, if it has none."""
    if not likelihood.form.is_likelihood:
        return "this model's loss is no likelihood"
    if likelihood.form.dispersion and likelihood.constant is None:
        return "a model with a dispersion has none, unless it declares Model(constant=...)"
    return None


@partial(jax.jit, static_argnums=1)
def unit_deviances(likelihood: Likelihood, kind: Structure, fitted: Fitted) -> Array:
    """Each row's weighted part of the deviance."""

    def row(likelihood: Likelihood, u: Array, y: Array) -> Array:
        gap = likelihood.nll(u, y) - saturated_nll(likelihood, kind, u, y)
        return 2 * jnp.where(gap < 0, 0, gap)  # a perfect fit can round to just below zero

    keep = counted(fitted.weights, _could_count, replace(likelihood, constant=None), fitted)
    return fitted.weights * over_rows(row, keep, likelihood, fitted.local, fitted.y)


@partial(jax.jit, static_argnums=1)
def deviance(likelihood: Likelihood, kind: Structure, fitted: Fitted) -> Array:
    return unit_deviances(likelihood, kind, fitted).sum()


@jax.jit
def loglik(likelihood: Likelihood, fitted: Fitted, deviance: Array | None) -> Array:
    """The whole log-likelihood. A dispersion is set to deviance / n, and needs that given."""
    dispersion = 1.0 if deviance is None else deviance / sample_size(likelihood, fitted)
    return loglik_at(likelihood, fitted, dispersion)


def loglik_at(likelihood: Likelihood, fitted: Fitted, dispersion: Array | float) -> Array:
    """The log-likelihood of these rows at a given dispersion."""
    keep, w = counted(fitted.weights, _could_count, likelihood, fitted), fitted.weights

    def row(shared: tuple[Likelihood, Array], u: Array, y: Array) -> Array:
        (likelihood, dispersion), u, weight = shared, u[:-1], u[-1]
        constant = 0 if likelihood.constant is None else likelihood.constant(y, weight, dispersion)
        return weight * likelihood.nll(u, y) / dispersion + constant

    with_weights = jnp.vstack([fitted.local, w])
    return -over_rows(
        row, keep, (likelihood, jnp.asarray(dispersion, w.dtype)), with_weights, fitted.y
    ).sum()


def sample_size(likelihood: Likelihood, fitted: Fitted) -> Array:
    """R's n: the total weight where a weight repeats a row, else the number of rows."""
    w = fitted.weights
    # A sum, since an index would gather sharded rows.
    y = jnp.where(jnp.arange(len(w)) == jnp.argmax(w), fitted.y.T, 0).sum(axis=-1)
    return jnp.where(_weight_repeats(likelihood, lax.stop_gradient(y)), w.sum(), (w != 0).sum())


def _could_count(likelihood: Likelihood, fitted: Fitted) -> Array:
    def row(u: Array, y: Array) -> Array:
        zero = jnp.zeros((), y.dtype)
        constant = zero if likelihood.constant is None else likelihood.constant(y, zero, zero + 1)
        parts = u.sum() + likelihood.nll(u, y) + likelihood.score(u, y).sum() + constant
        return jnp.isfinite(parts) & likelihood.allows(y)

    return jax.vmap(row, (-1, 0))(fitted.local, fitted.y)


def _weight_repeats(likelihood: Likelihood, y: Array) -> Array:
    """Whether a weight of two is two rows, as for gamma, and not half the variance (Gaussian)."""
    assert likelihood.constant is not None
    one = jnp.ones((), y.dtype)
    once, twice = (likelihood.constant(y, weight * one, one / 3) for weight in (1, 2))
    return jnp.abs(twice - 2 * once) <= 1e-4 + 8 * jnp.finfo(y.dtype).eps * jnp.abs(twice)
