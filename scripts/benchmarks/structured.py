"""Fits to categorical and sparse columns, against glum and scikit-learn."""

from functools import partial

import numpy as np
import pandas as pd
import scipy.sparse as sp
from glum import GeneralizedLinearRegressor
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import jaxglm as jg

from .dense import optimum
from .harness import report, scaled
from .race import Contest, race

LEVELS = [scaled(levels, 10) for levels in (10, 50, 140, 500)]
ENTRIES = 20  # in each row of the sparse matrix


def factors(n: int, p: int) -> Contest:
    """Counts, from a frame of p numeric columns and four factors."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({f"x{j}": rng.normal(size=n) for j in range(p)})
    eta = frame.to_numpy() @ rng.normal(0, 0.2, p)
    for j, levels in enumerate(LEVELS):
        codes = rng.integers(levels, size=n)
        frame[f"f{j}"] = pd.Categorical.from_codes(codes, range(levels))
        eta += rng.normal(0, 0.3, levels)[codes]
    y = rng.poisson(np.exp(eta)).astype(float)

    def glum(tol: float) -> np.ndarray:
        model = GeneralizedLinearRegressor(
            family="poisson", alpha=0, drop_first=True, gradient_tol=tol
        )
        model.fit(frame, y)
        return np.r_[model.intercept_, model.coef_]

    return Contest(
        lambda: jg.fit(jg.poisson(), frame, y).params,
        lambda: optimum(jg.poisson(), frame, y),
        {"glum": glum},
    )


def ridge(n: int, p: int) -> Contest:
    """Sparse ridge logistic regression, at scikit-learn's default strength.

    The columns are all equally common, which suits an unscaled solver best.
    """
    rng = np.random.default_rng(0)
    columns = rng.integers(p, size=n * ENTRIES, dtype=np.int32)
    bounds = np.arange(n + 1, dtype=np.int32) * ENTRIES
    X = sp.csr_array((rng.normal(size=n * ENTRIES), columns, bounds), (n, p))
    X.sum_duplicates()
    y = (rng.random(n) < expit(X @ rng.normal(0, 0.3, p))).astype(float)

    def sklearn(solver: str, tol: float) -> np.ndarray:
        model = LogisticRegression(solver=solver, tol=tol, max_iter=1000).fit(X, y)
        return np.r_[model.intercept_, model.coef_[0]]

    return Contest(
        lambda: jg.fit(jg.logistic(), X, y, penalty=jg.Ridge(1 / n)).params,
        lambda: sklearn("newton-cg", 1e-12),
        # liblinear penalises the intercept, so it solves another problem.
        {f"scikit-learn {s}": partial(sklearn, s) for s in ("newton-cg", "lbfgs", "sag")},
    )


def main() -> None:
    n = scaled(1_000_000)
    report(f"Poisson from a frame, {n:,} rows, 4 factors", *race(factors, n, 5), goal=3)
    n, p = scaled(500_000), scaled(20_000, 200)
    report(f"sparse ridge logistic, {n:,} × {p:,}", *race(ridge, n, p), goal=2)


if __name__ == "__main__":
    main()
