"""Time fits to categorical and sparse columns against glum and scikit-learn.

Times are warm, and each peer gets the loosest tolerance at which it is within 1e-6 of the optimum.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from glum import GeneralizedLinearRegressor
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import jaxglm as jg

from .harness import Peer, error, fastest, report, warm

LEVELS = (10, 50, 140, 500)


def factor_data(n: int = 1_000_000) -> tuple[pd.DataFrame, np.ndarray]:
    """Counts, five numeric columns and four factors."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({f"x{j}": rng.normal(size=n) for j in range(5)})
    eta = frame.to_numpy() @ rng.normal(0, 0.2, 5)
    for j, levels in enumerate(LEVELS):
        codes = rng.integers(levels, size=n)
        frame[f"f{j}"] = pd.Categorical.from_codes(codes, range(levels))
        eta += rng.normal(0, 0.3, levels)[codes]
    return frame, rng.poisson(np.exp(eta)).astype(float)


def sparse_data(n: int = 500_000, p: int = 20_000, width: int = 20) -> tuple[Any, np.ndarray]:
    """Classes, and columns that are all equally common, which suits an unscaled solver best."""
    rng = np.random.default_rng(0)
    columns = rng.integers(p, size=n * width, dtype=np.int32)
    bounds = np.arange(n + 1, dtype=np.int32) * width
    X = sp.csr_array((rng.normal(size=n * width), columns, bounds), (n, p))
    X.sum_duplicates()
    return X, (rng.random(n) < expit(X @ rng.normal(0, 0.3, p))).astype(float)


def compare(
    work: str, ours: Callable[[], np.ndarray], optimum: np.ndarray, peers: dict[str, Peer]
) -> None:
    """Print our time and our error beside the peers' times."""
    note = f"error {error(ours(), optimum):.0e}"
    report(work, warm(ours, budget=2), fastest(peers, optimum), note)


def factors() -> None:
    """Poisson from a frame. Neither library computes standard errors."""
    frame, y = factor_data()

    def glum(tol: float) -> np.ndarray:
        model = GeneralizedLinearRegressor(
            family="poisson", alpha=0, drop_first=True, gradient_tol=tol
        )
        model.fit(frame, y)
        return np.r_[model.intercept_, model.coef_]

    def ours() -> np.ndarray:
        return jg.fit(jg.poisson(), frame, y, cov=None).params

    compare("Poisson, 1,000,000 rows, 4 factors", ours, glum(1e-8), {"glum": glum})


def ridge() -> None:
    """Sparse ridge logistic regression, at scikit-learn's default strength."""
    X, y = sparse_data()

    def sklearn(solver: str, tol: float) -> np.ndarray:
        model = LogisticRegression(solver=solver, tol=tol, max_iter=1000).fit(X, y)
        return np.r_[model.intercept_, model.coef_[0]]

    def ours() -> np.ndarray:
        return jg.fit(jg.logistic(), X, y, penalty=jg.Ridge(1 / len(y))).params

    # liblinear penalises the intercept, so it solves another problem.
    peers = {f"scikit-learn {s}": partial(sklearn, s) for s in ("newton-cg", "lbfgs", "sag")}
    work = "sparse ridge logistic, 500,000 × 20,000"
    compare(work, ours, sklearn("newton-cg", 1e-12), peers)


def main() -> None:
    """Print one line for each problem."""
    factors()
    ridge()


if __name__ == "__main__":
    main()
