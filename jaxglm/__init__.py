"""Regression models on JAX, each one only its negative log-likelihood."""

from . import special
from .models.classification import binomial, logistic, ordinal, perceptron, quasibinomial, softmax
from .models.continuous import beta, gamma, gaussian, inverse_gaussian, student_t, tweedie
from .models.counts import negative_binomial, poisson, quasipoisson, zero_inflated_poisson
from .models.model import Model
from .status import FitWarning, Status

__all__ = [
    "FitWarning",
    "Model",
    "Status",
    "beta",
    "binomial",
    "gamma",
    "gaussian",
    "inverse_gaussian",
    "logistic",
    "negative_binomial",
    "ordinal",
    "perceptron",
    "poisson",
    "quasibinomial",
    "quasipoisson",
    "softmax",
    "special",
    "student_t",
    "tweedie",
    "zero_inflated_poisson",
]
