"""Other libraries' fits, each as a function of its tolerance that returns our `params`.

None computes standard errors. Each imports its library when it is called, so that a cold start
pays for one only.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from .race import Peer


def scikit_learn(solver: str, family: str, X: np.ndarray, y: np.ndarray, tol: float) -> np.ndarray:
    from sklearn.linear_model import LogisticRegression, PoissonRegressor

    options = {"solver": solver, "tol": tol, "max_iter": 300}
    if family == "poisson":
        fit = PoissonRegressor(alpha=0, **options).fit(X, y)
    else:
        fit = LogisticRegression(C=np.inf, **options).fit(X, y)
    table = np.vstack([np.atleast_1d(fit.intercept_), np.atleast_2d(fit.coef_).T])
    return table[:, :-1] - table[:, -1:] if family == "softmax" else table[:, 0]


def glum(family: str, X: np.ndarray, y: np.ndarray, tol: float) -> np.ndarray:
    from glum import GeneralizedLinearRegressor

    name = {"logistic": "binomial"}.get(family, family)
    fit = GeneralizedLinearRegressor(family=name, alpha=0, gradient_tol=tol).fit(X, y)
    return np.append(fit.intercept_, fit.coef_)


def statsmodels(family: str, X: np.ndarray, y: np.ndarray, tol: float) -> np.ndarray:
    """Its discrete models, whose Newton solver is faster than its GLM. X has its ones."""
    from statsmodels.discrete.discrete_model import Logit, MNLogit, Poisson

    if family == "softmax":
        y = (y + 1) % (y.max() + 1)  # its reference class is the first
    model = {"logistic": Logit, "poisson": Poisson, "softmax": MNLogit}[family]
    fit = model(y, X, check_rank=False, hasconst=True).fit(disp=0, tol=tol, skip_hessian=True)
    return fit.params


def glmax(family: str, X: np.ndarray, y: np.ndarray, tol: float) -> np.ndarray:
    """X has its ones."""
    import glmax

    distribution = glmax.Poisson() if family == "poisson" else glmax.Binomial()
    fit = glmax.fit(distribution, X, y, fitter=glmax.IRLSFitter(tol=float(tol)))
    return np.asarray(fit.params.beta)


PEERS: dict[str, Callable[..., np.ndarray]] = {
    "scikit-learn newton-cholesky": partial(scikit_learn, "newton-cholesky"),
    "scikit-learn lbfgs": partial(scikit_learn, "lbfgs"),
    "statsmodels": statsmodels,
    "glum": glum,
    "glmax": glmax,
}
# glmax compiles for each shape, so it is no rival on a new one.
DIRECT = tuple(name for name in PEERS if name != "glmax")
SCIKIT_LEARN = DIRECT[:2]
NEED_ONES = ("glmax", "statsmodels")


def peers_for(
    family: str, X: np.ndarray, y: np.ndarray, names: Sequence[str] = DIRECT
) -> dict[str, Peer]:
    """The peers of these names. The column of ones that some need is added here, untimed."""
    return {
        name: partial(PEERS[name], family, with_ones(X) if name in NEED_ONES else X, y)
        for name in names
    }


def with_ones(X: np.ndarray) -> np.ndarray:
    return np.concatenate([np.ones((*X.shape[:-1], 1)), X], axis=-1)
