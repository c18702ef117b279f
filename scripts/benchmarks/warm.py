"""Work that compiles for its shape, and so is timed on repeats: jit, vmap and descent."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import glmax
import jax
import numpy as np
from sklearn.linear_model import SGDClassifier

import jaxglm as jg

from .harness import duration, note, once, report, scaled, warm
from .peers import with_ones
from .problems import regression
from .race import loosest


def our_fit(X: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The errors are returned, or the compiler would drop their work."""
    fit = jg.fit(jg.logistic(), X, y)
    return fit.params, fit.se


def glmax_fit(X: jax.Array, y: jax.Array, **options: Any) -> jax.Array:
    """X has its ones."""
    return glmax.fit(glmax.Binomial(), X, y, **options).params.beta


def against_glmax(
    work: str, transform: Callable[..., Any], X: Any, y: Any, goal: float | None = None
) -> None:
    """Time both libraries' logistic fits under one transformation, with the data on the device."""

    @cache
    def program(tol: float) -> Any:
        return transform(partial(glmax_fit, fitter=glmax.IRLSFitter(tol=tol)))

    def theirs(tol: float) -> np.ndarray:
        return np.asarray(program(tol)(ones, y))

    def ours() -> np.ndarray:
        return jax.device_get(our_program(X, y))[0]

    with jax.enable_x64(True):
        X, ones, y = jax.device_put((X, with_ones(X), y))
        our_program = transform(our_fit)
        first, optimum = once(ours)
        tol = 10.0 ** -loosest(theirs, optimum, guess=2).digits
        report(f"{work}, warm", warm(ours), {"glmax": warm(partial(theirs, tol))}, goal)
    note(f"first call {duration(first)}")


def under_vmap(fits: int, n: int, p: int) -> None:
    X, y = regression("logistic", fits * n, p)
    X, y = X.reshape(fits, n, p), y.reshape(fits, n)
    work = f"{fits:,} fits of {n} × {p} under `vmap`"
    against_glmax(work, lambda fit: jax.jit(jax.vmap(fit)), X, y, goal=2.5)


def one_epoch(n: int, p: int) -> None:
    """One epoch does not reach the optimum, so neither side has a tolerance or standard errors."""
    X, y = regression("logistic", n, p)
    peer = SGDClassifier(
        "log_loss", penalty=None, learning_rate="constant", eta0=1e-3, max_iter=1, tol=None
    )
    peer.fit(X, y)
    peers = {"`SGDClassifier`": warm(lambda: peer.fit(X, y))}
    for size, rate, goal in ((256, 0.1, 2), (1, 1e-3, 1)):
        solver = jg.GradientDescent(rate, batch_size=size, epochs=1)
        ours = partial(jg.fit, jg.logistic(), X, y, solver=solver, cov=None)
        first = once(ours)[0]
        report(f"one epoch, {n:,} × {p}, batches of {size}, warm", warm(ours), peers, goal)
        note(f"first call {duration(first)}")


def main() -> None:
    for n, p in ((500, 5), (scaled(100_000), 12)):
        against_glmax(f"logistic, {n:,} × {p}, under `jit`", jax.jit, *regression("logistic", n, p))
    under_vmap(scaled(10_000, 20), 200, 5)
    one_epoch(scaled(1_000_000), 50)


if __name__ == "__main__":
    main()
