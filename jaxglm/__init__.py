"""Regression models on JAX, each one only its negative log-likelihood."""

from . import special
from .checking.entry import check, check_function, derive
from .derivatives import gradient, hessian, newton_step, nll
from .fitting.fit import fit
from .fitting.result import Fit
from .models.classification import binomial, logistic, ordinal, perceptron, quasibinomial, softmax
from .models.continuous import beta, gamma, gaussian, inverse_gaussian, student_t, tweedie
from .models.counts import negative_binomial, poisson, quasipoisson, zero_inflated_poisson
from .models.model import Model
from .penalties import ElasticNet, Lasso, Ridge
from .solvers.descent import GradientDescent
from .solvers.functions import minimize, root
from .solvers.lbfgs import LBFGS
from .solvers.newton import Newton
from .status import FitWarning, Status

__all__ = [
    "LBFGS",
    "ElasticNet",
    "Fit",
    "FitWarning",
    "GradientDescent",
    "Lasso",
    "Model",
    "Newton",
    "Ridge",
    "Status",
    "beta",
    "binomial",
    "check",
    "check_function",
    "derive",
    "fit",
    "gamma",
    "gaussian",
    "gradient",
    "hessian",
    "inverse_gaussian",
    "logistic",
    "minimize",
    "negative_binomial",
    "newton_step",
    "nll",
    "ordinal",
    "perceptron",
    "poisson",
    "quasibinomial",
    "quasipoisson",
    "root",
    "softmax",
    "special",
    "student_t",
    "tweedie",
    "zero_inflated_poisson",
]
