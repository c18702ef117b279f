"""Regression models on JAX, each one only its negative log-likelihood."""

from . import plot, special
from .analysis.nested import anova, lr_test, score_test
from .analysis.wald import wald_test
from .checking.entry import check, check_function, derive
from .derivatives import gradient, hessian, newton_step, nll
from .fitting.fit import fit
from .fitting.many import fit_many
from .fitting.path import path
from .fitting.path_result import Path
from .fitting.result import Fit
from .fitting.stream import fit_stream
from .formula.entry import glm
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
    "Path",
    "Ridge",
    "Status",
    "anova",
    "beta",
    "binomial",
    "check",
    "check_function",
    "derive",
    "fit",
    "fit_many",
    "fit_stream",
    "gamma",
    "gaussian",
    "glm",
    "gradient",
    "hessian",
    "inverse_gaussian",
    "logistic",
    "lr_test",
    "minimize",
    "negative_binomial",
    "newton_step",
    "nll",
    "ordinal",
    "path",
    "perceptron",
    "plot",
    "poisson",
    "quasibinomial",
    "quasipoisson",
    "root",
    "score_test",
    "softmax",
    "special",
    "student_t",
    "tweedie",
    "wald_test",
    "zero_inflated_poisson",
]
