"""Draw the response of one row from a model."""

import jax
import jax.numpy as jnp

from ..backend.arrays import Array
from .derived import probabilities
from .likelihood import Likelihood
from .model import Model


def can_sample(model: Model, likelihood: Likelihood) -> bool:
    """Whether `sample` can answer."""
    return model.row_sample is not None or (
        bool(likelihood.structure.classes) and not model.form.dispersion
    )


def sample(
    model: Model,
    likelihood: Likelihood,
    key: jax.Array,
    u: Array,
    weight: Array,
    dispersion: Array,
) -> Array:
    """One row's y at `u`, in `u`'s float type. A class comes as its position, 0 … k − 1.

    It uses the declared `sample`, or else the class probabilities. Where y may be a proportion
    the weight is the number of trials, as in R. Safe under vmap and jit; but the declared
    function is no part of `likelihood`, so a compiled call is reusable only for a pure model.
    """
    if model.row_sample is not None:
        eta, extra = model.form.split(u)
        weight, dispersion = jnp.asarray(weight, u.dtype), jnp.asarray(dispersion, u.dtype)
        y = jnp.asarray(model.row_sample(key, eta, weight, dispersion, **extra), u.dtype)
        if y.shape != (() if model.responses == 1 else (model.responses,)):
            raise ValueError(f"the model's sample must return one row's y, not shape {y.shape}")
        return y
    if not can_sample(model, likelihood):
        raise ValueError(
            f"{model} has no way to draw responses: declare one with Model(nll, sample=fn), "
            "where fn(key, eta, weight, dispersion, **extra) draws the y of one row"
        )
    shares = probabilities(likelihood, u)
    if likelihood.structure.proportions:
        trials = jnp.maximum(jnp.round(weight), 1).astype(u.dtype)
        return jax.random.binomial(key, trials, shares[1], dtype=u.dtype) / trials
    label = jax.random.categorical(key, jnp.log(shares)).astype(u.dtype)
    return jnp.where(jnp.isnan(shares).any(), jnp.nan, label)
