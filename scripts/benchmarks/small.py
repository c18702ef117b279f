"""Small fits, many small fits under vmap, and an epoch of descent."""

from functools import cache
from typing import Any

import glmax
import jax
import numpy as np
from sklearn.linear_model import SGDClassifier

import jaxglm as jg

from .dense import compare
from .harness import fastest, once, report, warm
from .problems import regression


def under_vmap(fits: int = 10_000, n: int = 200, p: int = 5) -> None:
    X, y = regression("logistic", fits * n, p)
    X, y = X.reshape(fits, n, p), y.reshape(fits, n)
    with_ones = np.concatenate([np.ones((fits, n, 1)), X], axis=2)
    ours = jax.jit(jax.vmap(lambda X, y: jg.fit(jg.logistic(), X, y, cov=None).params))

    @cache
    def theirs(tol: float) -> Any:
        fitter = glmax.IRLSFitter(tol=float(tol))
        return jax.jit(
            jax.vmap(lambda X, y: glmax.fit(glmax.Binomial(), X, y, fitter=fitter).params.beta)
        )

    with jax.enable_x64(True):
        cold, optimum = once(lambda: np.asarray(ours(X, y)))
        time = warm(lambda: np.asarray(ours(X, y)))
        peers = fastest({"glmax": lambda tol: np.asarray(theirs(tol)(with_ones, y))}, optimum)
    report(f"{fits:,} fits of {n} × {p} under vmap", time, peers, f"first call {cold:.1f} s")


def one_epoch() -> None:
    X, y = regression("logistic", 1_000_000, 50)
    peer = SGDClassifier(
        "log_loss", penalty=None, learning_rate="constant", eta0=1e-3, max_iter=1, tol=None
    )
    theirs = warm(lambda: peer.fit(X, y))
    for size, rate in ((256, 0.1), (1, 1e-3)):
        solver = jg.GradientDescent(rate, batch_size=size, epochs=1)
        jg.fit(jg.logistic(), X, y, solver=solver, cov=None)
        time = warm(lambda: jg.fit(jg.logistic(), X, y, solver=solver, cov=None))  # noqa: B023
        report(f"one epoch, 1,000,000 × 50, batches of {size}", time, {"SGDClassifier": theirs})


def main() -> None:
    compare("logistic", *regression("logistic", 20_000, 20))
    compare("logistic", *regression("logistic", 500, 5))
    under_vmap()
    one_epoch()


if __name__ == "__main__":
    main()
