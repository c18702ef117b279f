"""Regression models on JAX, each one only its negative log-likelihood."""

from . import plot, special
from .api.derivatives import gradient, hessian, newton_step, nll
from .api.files import load, save
from .api.files import unpickle as _unpickle  # noqa: F401 (every stored pickle names it)
from .api.fit import fit
from .api.functions import minimize, root
from .api.glm import glm
from .api.many import fit_many
from .api.path import path
from .api.path_result import Path
from .api.result import Fit
from .api.stream import fit_stream
from .checking.entry import check, check_function, derive
from .inference.nested import anova, lr_test, score_test
from .inference.wald import wald_test
from .models.classification import binomial, logistic, ordinal, perceptron, quasibinomial, softmax
from .models.continuous import beta, gamma, gaussian, inverse_gaussian, student_t, tweedie
from .models.counts import negative_binomial, poisson, quasipoisson, zero_inflated_poisson
from .models.model import Model
from .problem.penalties import ElasticNet, Lasso, Ridge
from .solvers.descent import GradientDescent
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
    "load",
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
    "save",
    "score_test",
    "softmax",
    "special",
    "student_t",
    "tweedie",
    "wald_test",
    "zero_inflated_poisson",
]
