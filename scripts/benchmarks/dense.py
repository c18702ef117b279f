"""Unpenalised fits to dense NumPy data."""

from typing import Any

import jax.numpy as jnp
import numpy as np

import jaxglm as jg

from .harness import ACCURACY, duration, error, fastest, once, report, warm
from .peers import peers_for
from .problems import awkward, regression


def model_for(family: str, y: np.ndarray) -> jg.Model:
    return jg.softmax(int(y.max()) + 1) if family == "softmax" else getattr(jg, family)()


def compare(
    family: str, X: np.ndarray, y: np.ndarray, label: str = "", se: bool = False, only: Any = None
) -> None:
    """Time one problem, against all peers or `only` those named."""
    model = model_for(family, y)

    def ours() -> np.ndarray:
        return jg.fit(model, X, y, cov="model" if se else None).params

    cold, estimate = once(ours)
    time = warm(ours)
    optimum = jg.fit(model, X, y, cov=None, solver=jg.Newton(tol=1e-12), init=estimate).params
    assert error(estimate, optimum) <= ACCURACY
    one_pass = warm(lambda: X @ np.ones(X.shape[1]), 0.2)
    peers = {k: v for k, v in peers_for(family, X, y, se).items() if only is None or k in only}
    note = f"first call {duration(cold)}, {time / one_pass:.0f} passes of {duration(one_pass)}"
    report(f"{family} {len(y):,} × {X.shape[1]}{label}", time, fastest(peers, optimum), note)


def own_nll(X: np.ndarray, y: np.ndarray) -> None:
    """A user's copy of the logistic NLL, beside the built-in one."""
    models = {"own": lambda eta, y: jnp.logaddexp(0, eta) - y * eta, "built-in": jg.logistic()}
    times = {}
    for name, model in models.items():
        jg.fit(model, X, y, cov=None)
        times[name] = warm(lambda: jg.fit(model, X, y, cov=None), 2)  # noqa: B023
    report("a user's logistic NLL, 1,000,000 × 50", times.pop("own"), times)


def main() -> None:
    X, y = regression("logistic", 1_000_000, 50)
    compare("logistic", X, y)
    compare("logistic", X, y, ", with standard errors", se=True)
    own_nll(X, y)
    compare("logistic", *awkward(X, y), ", awkward")
    compare("poisson", *regression("poisson", 1_000_000, 50))
    compare("logistic", *regression("logistic", 200_000, 250))
    compare("softmax", *regression("softmax", 100_000, 50), ", 5 classes")
    # The other peers lost at five classes, and take minutes at ten.
    X, y = regression("softmax", 100_000, 50, classes=10)
    compare("softmax", X, y, ", 10 classes", only=["sklearn newton-cholesky"])


if __name__ == "__main__":
    main()
