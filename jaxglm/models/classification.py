"""Models of classes and proportions."""

from collections.abc import Hashable, Sequence
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln

from .. import special
from .model import Model, class_labels
from .parts import BINARY, PROPORTION, built_in, classes_from, nll_for, one_hot_select


def _logit(eta: Array, y: Array) -> Array:
    # Not softplus(η) − yη, which cancels for a well-fitted row with y = 1.
    return (1 - y) * special.softplus(eta) - y * special.log_sigmoid(eta)


def _probit(eta: Array, y: Array) -> Array:
    return -y * special.log_ndtr(eta) - (1 - y) * special.log_ndtr(-eta)


def _cloglog(eta: Array, y: Array) -> Array:
    return special.xexpy(1 - y, eta) - y * special.log1mexpexp(eta)


def _log(eta: Array, y: Array) -> Array:
    return -y * eta - special.xlog1mexp(1 - y, -eta)


def _cauchit(eta: Array, y: Array) -> Array:
    return -y * special.log_cauchy_cdf(eta) - (1 - y) * special.log_cauchy_cdf(-eta)


_BINOMIAL = dict(logit=_logit, probit=_probit, cloglog=_cloglog, log=_log, cauchit=_cauchit)


def _binomial_constant(y: Array, weight: Array, dispersion: Array) -> Array:
    return gammaln(weight * y + 1) + gammaln(weight * (1 - y) + 1) - gammaln(weight + 1)


def _binomial(link: str, name: str) -> Model:
    return Model(
        nll_for(link, _BINOMIAL),
        **PROPORTION,
        constant=_binomial_constant,
        name=name,
        pure=True,
    )


@built_in
def logistic() -> Model:
    """Logistic regression, log(1 + e^η) − yη, for y in [0, 1]."""
    return _binomial("logit", "logistic")


@built_in
def binomial(link: str = "logit") -> Model:
    """−y log μ − (1 − y) log(1 − μ) for a proportion y, with the weights as its trials.

    The link is logit, probit, cloglog, log or cauchit.
    """
    return _binomial(link, f"binomial, {link} link")


@built_in
def quasibinomial(link: str = "logit") -> Model:
    """`binomial` with an estimated dispersion, and so with no log-likelihood."""
    nll, name = nll_for(link, _BINOMIAL), f"quasibinomial, {link} link"
    return Model(nll, **PROPORTION, dispersion=True, name=name, pure=True)


def _softmax(logits: Array, y: Array) -> Array:
    return -one_hot_select(special.log_softmax(logits), y)


def _softmax_with_reference(eta: Array, y: Array) -> Array:
    return _softmax(jnp.append(eta, 0), y)


@built_in
def softmax(k: int | None = None, *, classes: Sequence[Hashable] | None = None) -> Model:
    """Multinomial logistic regression on k − 1 predictors, with the last class the reference.

    The classes are 0 … k − 1, or the labels in `classes`.
    """
    labels = class_labels(classes_from(k, classes))
    model = partial(Model, classes=labels, name="softmax", pure=True)
    symmetric = model(_softmax, predictors=len(labels))
    return model(_softmax_with_reference, predictors=len(labels) - 1, symmetric=symmetric)


def _ordinal(eta: Array, y: Array, cutpoints: Array) -> Array:
    has_lower, has_upper = y > 0, y < len(cutpoints)
    lower, upper = one_hot_select(cutpoints, y - 1), one_hot_select(cutpoints, y)
    # σ(b) − σ(a) = σ(b) σ(−a) (1 − e^(a − b)), and an end class has only one of the factors.
    log_chance = (
        jnp.where(has_upper, special.log_sigmoid(upper - eta), 0)
        + jnp.where(has_lower, special.log_sigmoid(eta - lower), 0)
        + special.log1mexp(jnp.where(has_lower & has_upper, upper - lower, jnp.inf))
    )
    return jnp.where(jnp.all(jnp.diff(cutpoints) >= 0), -log_chance, jnp.nan)


@built_in
def ordinal(k: int | None = None, *, classes: Sequence[Hashable] | None = None) -> Model:
    """Proportional odds, P(y ≤ j) = σ(cutpoints[j] − η), for classes in rising order.

    The classes are 0 … k − 1, or the labels in `classes`. The extra `cutpoints` holds the
    k − 1 cut points, which take the place of the intercept.
    """
    labels = class_labels(classes_from(k, classes))
    below = np.arange(1, len(labels))
    return Model(
        _ordinal,
        classes=labels,
        extra={"cutpoints": np.log(below / below[::-1])},
        absorbs_intercept=True,
        name="ordinal",
        pure=True,
    )


def _perceptron(eta: Array, y: Array) -> Array:
    # Not `maximum`, whose slope at 0 is ½: the rule puts η = 0 in class 1.
    return jnp.where(eta >= 0, eta, 0) - y * eta


def _threshold(eta: Array) -> Array:
    return jnp.heaviside(eta, 1)


@built_in
def perceptron() -> Model:
    """The perceptron's loss, max(η, 0) − yη, for y of 0 or 1. It is no likelihood."""
    return Model(
        _perceptron, **BINARY, mean=_threshold, is_likelihood=False, name="perceptron", pure=True
    )
