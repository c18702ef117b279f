"""Seeded regression problems. This module needs only NumPy, so that cold starts can use it."""

import numpy as np


def regression(
    family: str, n: int, p: int, classes: int = 5, correlated: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Columns that all correlate at one half, or not at all, and a response they partly explain.

    The true coefficients have their own seed, so that nearby shapes pose nearly the same problem.
    """
    rng, truth = np.random.default_rng([n, p]), np.random.default_rng(0)
    X = rng.standard_normal((n, p))
    X += rng.standard_normal((n, 1)) * correlated
    if family == "softmax":
        logits = X @ truth.normal(size=(p, classes)) / np.sqrt(p)
        return X, np.argmax(logits + rng.gumbel(size=(n, classes)), axis=1)
    eta = X @ truth.normal(size=p) / np.sqrt(p) - 0.3
    if family == "poisson":
        return X, rng.poisson(np.exp(eta / 2)).astype(float)
    return X, (rng.logistic(size=n) < eta).astype(float)


def awkward(X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sorted by outcome, unscaled, column-major, and with a dummy that has forty ones."""
    rng = np.random.default_rng(1)
    order = np.argsort(y)
    X = np.asfortranarray(X[order] * 10 ** rng.uniform(-1, 3, X.shape[1]))
    X[:, -1] = 0
    X[rng.choice(len(y), 40, replace=False), -1] = 1
    return X, y[order]
