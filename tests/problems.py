"""Small, seeded regression problems. Equal shapes let the tests share compiled code."""

import closed_forms
import numpy as np

import jaxglm as jg

CORE = {
    "gaussian": jg.gaussian(),
    "logistic": jg.logistic(),
    "poisson": jg.poisson(),
    "softmax": jg.softmax(3),
    "perceptron": jg.perceptron(),
}


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


def draw(name, n=60, p=3, seed=0):
    """X, y and the true parameters."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    theta = rng.normal(size=(p + 1, 2) if name == "softmax" else p + 1) / np.sqrt(p + 1)
    eta = with_ones(X) @ theta
    responses = {
        "gaussian": lambda: eta + rng.normal(size=n),
        "logistic": lambda: (rng.random(n) < closed_forms.sigmoid(eta)) * 1.0,
        "poisson": lambda: rng.poisson(np.exp(eta)) * 1.0,
        "softmax": lambda: np.argmax(np.pad(eta, ((0, 0), (0, 1))) + rng.gumbel(size=(n, 3)), 1),
        "perceptron": lambda: (eta + 0.3 * np.sign(eta) >= 0) * 1.0,
    }
    return X, responses[name](), theta


def newton_optimum(name, X, y, start=None):
    """The estimates and their standard errors, from the closed forms alone."""
    X = with_ones(X)
    theta = np.zeros((X.shape[1], y.max()) if name == "softmax" else X.shape[1])
    theta = theta if start is None else np.array(start)
    for _ in range(25 if start is None else 3):
        hessian = closed_forms.hessian(name, theta, X)
        gradient = closed_forms.gradient(name, theta, X, y)
        theta = theta - np.linalg.solve(hessian, gradient.ravel()).reshape(theta.shape)
    return theta, np.sqrt(np.diag(np.linalg.inv(hessian))).reshape(theta.shape)
