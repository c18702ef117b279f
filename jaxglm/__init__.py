"""Regression models on JAX, each one only its negative log-likelihood."""

from . import special
from .models.classification import binomial, logistic, perceptron, quasibinomial, softmax
from .models.continuous import gamma, gaussian
from .models.counts import poisson, quasipoisson
from .models.model import Model
from .status import FitWarning, Status

__all__ = [
    "FitWarning",
    "Model",
    "Status",
    "binomial",
    "gamma",
    "gaussian",
    "logistic",
    "perceptron",
    "poisson",
    "quasibinomial",
    "quasipoisson",
    "softmax",
    "special",
]
