"""Other libraries' fits, each as a function of its tolerance that returns our `params`.

Each imports its library when it is called, so that a cold start pays for one only.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from .harness import Peer


def scikit_learn(solver: str, family: str, X: np.ndarray, y: np.ndarray, tol: float) -> np.ndarray:
    from sklearn.linear_model import LogisticRegression, PoissonRegressor

    options = {"solver": solver, "tol": tol, "max_iter": 300}
    if family == "poisson":
        fit = PoissonRegressor(alpha=0, **options).fit(X, y)
    else:
        fit = LogisticRegression(C=np.inf, **options).fit(X, y)
    table = np.vstack([np.atleast_1d(fit.intercept_), np.atleast_2d(fit.coef_).T])
    return table[:, :-1] - table[:, -1:] if family == "softmax" else table[:, 0]


def glum(family: str, X: np.ndarray, y: np.ndarray, tol: float, se: bool = False) -> np.ndarray:
    from glum import GeneralizedLinearRegressor

    name = {"logistic": "binomial"}.get(family, family)
    fit = GeneralizedLinearRegressor(family=name, alpha=0, gradient_tol=tol, robust=False).fit(X, y)
    if se:
        fit.std_errors(X, y, dispersion=1.0, expected_information=True)
    return np.append(fit.intercept_, fit.coef_)


def statsmodels(
    family: str, X: np.ndarray, y: np.ndarray, tol: float, se: bool = False
) -> np.ndarray:
    """Its discrete models, whose Newton solver is faster than its GLM. X has its ones."""
    from statsmodels.discrete.discrete_model import Logit, MNLogit, Poisson

    if family == "softmax":
        y = (y + 1) % (y.max() + 1)  # its reference class is the first
    model = {"logistic": Logit, "poisson": Poisson, "softmax": MNLogit}[family]
    fit = model(y, X, check_rank=False, hasconst=True).fit(disp=0, tol=tol, skip_hessian=not se)
    return fit.params + 0 * fit.bse if se else fit.params


def glmax(family: str, X: np.ndarray, y: np.ndarray, tol: float, se: bool = False) -> np.ndarray:
    """X has its ones."""
    import glmax

    distribution = glmax.Poisson() if family == "poisson" else glmax.Binomial()
    fit = glmax.fit(distribution, X, y, fitter=glmax.IRLSFitter(tol=float(tol)))
    if se:
        np.asarray(glmax.infer(fit).se)
    return np.asarray(fit.params.beta)


PEERS: dict[str, Callable[..., np.ndarray]] = {
    "sklearn newton-cholesky": partial(scikit_learn, "newton-cholesky"),
    "sklearn lbfgs": partial(scikit_learn, "lbfgs"),
    "glum": glum,
    "glmax": glmax,
    "statsmodels": statsmodels,
}
NEED_ONES = ("glmax", "statsmodels")


def peers_for(family: str, X: np.ndarray, y: np.ndarray, se: bool = False) -> dict[str, Peer]:
    """The peers that fit this model. The column of ones that some need is added untimed."""
    with_ones = np.column_stack([np.ones(len(X)), X])
    names = [name for name in PEERS if not (se and "sklearn" in name)]
    if family == "softmax":
        names = [name for name in names if name not in ("glum", "glmax")]
    options = {"se": True} if se else {}
    return {
        name: partial(PEERS[name], family, with_ones if name in NEED_ONES else X, y, **options)
        for name in names
    }
