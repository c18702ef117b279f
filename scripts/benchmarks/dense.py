"""Large unpenalised fits to dense NumPy data."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxglm as jg

from .harness import duration, note, report, scaled, warm
from .peers import DIRECT, SCIKIT_LEARN, peers_for
from .problems import awkward, regression
from .race import Contest, race


def optimum(model: Any, X: Any, y: np.ndarray) -> np.ndarray:
    return jg.fit(model, X, y, cov=None, solver=jg.Newton(tol=1e-12)).params


def compare(
    family: str,
    n: int,
    p: int,
    peers: Sequence[str] = DIRECT,
    *,
    classes: int = 5,
    is_awkward: bool = False,
    nll: Any = None,
    **options: Any,
) -> tuple[float, dict[str, float]]:
    """Time `jg.fit` with these options, and with `nll` in place of the family if it is given."""
    model = nll or (jg.softmax(classes) if family == "softmax" else getattr(jg, family)())

    def make(n: int, p: int) -> Contest:
        X, y = regression(family, n, p, classes)
        X, y = awkward(X, y) if is_awkward else (X, y)
        return Contest(
            lambda: jg.fit(model, X, y, **options).params,
            lambda: optimum(model, X, y),
            peers_for(family, X, y, peers),
        )

    return race(make, n, p)


def own_nll(eta: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.logaddexp(0, eta) - y * eta


def one_pass(n: int, p: int) -> None:
    X, theta = regression("logistic", n, p)[0], np.ones(p)
    note(f"one pass over {n:,} × {p}, as X @ θ: {duration(warm(lambda: X @ theta))}")


def main() -> None:
    n, built_in = scaled(1_000_000), {}
    size = f"{n:,} × 50"
    for name in ("logistic", "Poisson"):
        built_in[name], peers = compare(name.lower(), n, 50)
        report(f"{name}, {size}", built_in[name], peers, goal=4)
        without_errors = compare(name.lower(), n, 50, (), cov=None)[0]
        report(f"{name}, {size}, `cov=None`", without_errors, peers, goal=4)
    one_pass(n, 50)
    report(f"logistic, {size}, awkward", *compare("logistic", n, 50, is_awkward=True), goal=4)
    own = compare("logistic", n, 50, (), nll=own_nll)[0]
    report(f"a user's logistic NLL, {size}", own, {"the built-in": built_in["logistic"]}, goal=0.9)
    n = scaled(200_000)
    report(f"logistic, {n:,} × 250", *compare("logistic", n, 250), goal=4)
    n = scaled(100_000)
    # The other peers lose at five classes, and take minutes at ten.
    for classes, names in ((5, (*SCIKIT_LEARN, "statsmodels")), (10, SCIKIT_LEARN[:1])):
        times = compare("softmax", n, 50, names, classes=classes)
        report(f"softmax, {n:,} × 50, {classes} classes", *times, goal=4)


if __name__ == "__main__":
    main()
