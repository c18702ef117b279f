"""The five core models worked out by hand, in plain NumPy. The tour and the tests use them.

X has its leading column of ones. Every loss is −ℓ summed over rows, less terms free of θ.
"""

import numpy as np


def sigmoid(eta: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -eta))


def class_probabilities(eta: np.ndarray) -> np.ndarray:
    """Softmax over all K classes, from the K − 1 free predictors. The last class has η = 0."""
    logits = np.column_stack([eta, np.zeros(len(eta))])
    return np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))


def hypothesis(name: str, eta: np.ndarray) -> np.ndarray:
    """h(x), from η = θᵀx."""
    if name == "softmax":
        return class_probabilities(eta)[:, :-1]
    inverse_links = {
        "gaussian": lambda: eta,
        "logistic": lambda: sigmoid(eta),
        "poisson": lambda: np.exp(eta),
        "perceptron": lambda: (eta >= 0) * 1.0,
    }
    return inverse_links[name]()


def loss(name: str, theta: np.ndarray, X: np.ndarray, y: np.ndarray) -> float:
    eta = X @ theta
    rows = {
        "gaussian": lambda: (y - eta) ** 2 / 2,
        "logistic": lambda: y * np.logaddexp(0, -eta) + (1 - y) * np.logaddexp(0, eta),
        "poisson": lambda: np.exp(eta) - y * eta,
        "softmax": lambda: -np.log(class_probabilities(eta)[np.arange(len(y)), y]),
        "perceptron": lambda: np.where(eta >= 0, eta, 0) - y * eta,
    }
    return rows[name]().sum()


def gradient(name: str, theta: np.ndarray, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Σ (h(x) − y) x, for all five. For softmax, y is one indicator for each free class."""
    target = y[:, None] == np.arange(theta.shape[1]) if name == "softmax" else y
    return X.T @ (hypothesis(name, X @ theta) - target)


def hessian(name: str, theta: np.ndarray, X: np.ndarray) -> np.ndarray:
    """Σ w x xᵀ, square in the order of `theta.ravel()`."""
    eta = X @ theta
    h = hypothesis(name, eta)
    if name == "softmax":
        blocks = h[:, :, None] * (np.eye(h.shape[1]) - h[:, None, :])
        return np.einsum("na,njl,nb->ajbl", X, blocks, X).reshape(theta.size, theta.size)
    weights = {
        "gaussian": lambda: np.ones_like(eta),
        "logistic": lambda: h * sigmoid(-eta),
        "poisson": lambda: h,
        "perceptron": lambda: np.zeros_like(eta),
    }
    return X.T * weights[name]() @ X
