"""One Python peer of `lasso.py`. It imports no jaxglm, so that any environment can run it."""

import os
import sys
import time
import warnings
from pathlib import Path

import numpy as np


def adelie(X: np.ndarray, y: np.ndarray, alphas: np.ndarray, tol: float) -> np.ndarray:
    import adelie as ad

    threads = len(os.sched_getaffinity(0))
    state = ad.grpnet(
        ad.matrix.dense(X, n_threads=threads),
        ad.glm.binomial(y),
        lmda_path=alphas,
        tol=tol,
        irls_tol=tol,
        max_iters=10**8,
        early_exit=False,
        n_threads=threads,
        progress_bar=False,
    )
    return np.column_stack([state.intercepts, state.betas.toarray()])


def glum(X: np.ndarray, y: np.ndarray, alphas: np.ndarray, tol: float) -> np.ndarray:
    from glum import GeneralizedLinearRegressor

    fit = GeneralizedLinearRegressor(
        family="binomial", l1_ratio=1, alpha_search=True, alpha=list(alphas), gradient_tol=tol
    ).fit(X, y)
    return np.column_stack([fit.intercept_path_, fit.coef_path_])


def skglm(X: np.ndarray, y: np.ndarray, alphas: np.ndarray, tol: float) -> np.ndarray:
    from skglm import SparseLogisticRegression

    model, rows = SparseLogisticRegression(tol=tol, warm_start=True, max_iter=100), []
    for alpha in alphas:
        model.set_params(alpha=alpha).fit(X, y)
        rows.append(np.append(model.intercept_, model.coef_))
    return np.array(rows)


# Each peer's tolerances, from one that is a little too loose.
PEERS = {
    "adelie": (adelie, 10.0 ** -np.arange(9, 17)),
    "glum": (glum, 10.0 ** -np.arange(4, 10)),
    "skglm": (skglm, 10.0 ** -np.arange(5, 10)),
}


def main() -> None:
    name, folder, accuracy, skip = sys.argv[1:]
    X, y, alphas, params = (np.fromfile(Path(folder, a)) for a in ("X", "y", "alphas", "params"))
    X, params = X.reshape(-1, len(y)).T, params.reshape(len(alphas), -1)
    fit, tolerances = PEERS[name]
    warnings.simplefilter("ignore")
    fit(np.asfortranarray(X[::2]), y[::2].copy(), alphas[:3], tolerances[0])  # imports, compiles
    for tol in tolerances[int(skip) :]:
        start = time.perf_counter()
        estimate = fit(X, y, alphas, tol)
        seconds = time.perf_counter() - start
        miss = np.abs(estimate - params).max() / np.abs(params).max()
        print(seconds, miss, flush=True)
        if miss <= float(accuracy):
            break


if __name__ == "__main__":
    main()
