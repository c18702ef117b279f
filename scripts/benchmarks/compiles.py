"""How long traced fits take to compile, and whether many direct fits compile or keep anything."""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import glmax
import jax
import jax.numpy as jnp
import numpy as np

import jaxglm as jg

from .harness import PROCESSES, error, in_new_process, once, report, resident, row, scaled
from .peers import with_ones
from .problems import regression
from .race import ACCURACY
from .warm import glmax_fit, our_fit

N, P = 400, 6
EARLY = 5  # the fits that may compile


def our_ridge(X: jax.Array, y: jax.Array, alpha: jax.Array) -> jax.Array:
    solver = jg.Newton(recover=False)
    return jg.fit(jg.logistic(), X, y, penalty=jg.Ridge(alpha), solver=solver).params


def plain_ridge(X: jax.Array, y: jax.Array, alpha: jax.Array) -> jax.Array:
    """Ten Newton steps, with no safeguard or test of convergence. X has its ones."""
    strengths = jnp.full(X.shape[1], alpha).at[0].set(0)

    def step(_: int, theta: jax.Array) -> jax.Array:
        mu = jax.nn.sigmoid(X @ theta)
        gradient = X.T @ (mu - y) / len(y) + strengths * theta
        hessian = (X.T * (mu * (1 - mu))) @ X / len(y) + jnp.diag(strengths)
        return theta - jnp.linalg.solve(hessian, gradient)

    return jax.lax.fori_loop(0, 10, step, jnp.zeros(X.shape[1]))


def grad_of_vmap(ridge: Callable[..., jax.Array], X: jax.Array, y: jax.Array) -> jax.Array:
    """The derivative of the fits' squared size, with respect to each of eight strengths."""

    def size(alphas: jax.Array) -> jax.Array:
        return (jax.vmap(partial(ridge, X, y))(alphas) ** 2).sum()

    return jax.grad(size)(np.geomspace(1e-3, 1, 8))


def compile_time(name: str) -> tuple[float, list[float]]:
    """The time to trace, lower and compile a function, and then its first result."""
    X, y = regression("logistic", N, P)
    function, X = {
        "fit": (our_fit, X),
        "glmax": (partial(glmax_fit, fitter=glmax.IRLSFitter(tol=1e-8)), with_ones(X)),
        "ridge": (partial(grad_of_vmap, our_ridge), X),
        "loop": (partial(grad_of_vmap, plain_ridge), with_ones(X)),
    }[name]
    jax.config.update("jax_enable_x64", True)
    jax.jit(jnp.negative)(y)  # starts the compiler
    seconds, program = once(lambda: jax.jit(function).lower(X, y).compile())
    return seconds, jax.tree.leaves(program(X, y))[0].tolist()


def compare(work: str, ours: str, theirs: str, peer: str, goal: float) -> None:
    times, results = [], []
    for name in (ours, theirs):
        runs = [in_new_process(__spec__.name, name)[1] for _ in range(PROCESSES)]
        times.append(median(seconds for seconds, _ in runs))
        results.append(np.array(runs[0][1]))
    assert error(*results) <= ACCURACY, f"we and {peer} disagree: {results}"
    report(work, times[0], {peer: times[1]}, goal)


def closures(fits: int) -> None:
    """Rows of `after | compiles so far | resident memory | memory maps`."""
    events: list[str] = []

    def listen(event: str, duration: float, **details: Any) -> None:
        if event == "/jax/core/compile/backend_compile_duration":
            events.append(event)

    def tempered(scale: float) -> Callable[[jax.Array, jax.Array], jax.Array]:
        return lambda eta, y: jnp.logaddexp(0, scale * eta) - y * scale * eta

    jax.monitoring.register_event_duration_secs_listener(listen)
    for done in range(1, fits + 1):
        X, y = regression("logistic", 300 + 7 * done, 3 + done % 10)
        assert jg.fit(tempered(1 + done / 1000), X, y).converged
        if done in (EARLY, fits):
            maps = len(Path("/proc/self/maps").read_text().splitlines())
            memory = f"{resident() / 1e6:.0f} MB"
            row(f"{done} fits, each with a new shape and closure", len(events), memory, f"{maps:,}")


def main() -> None:
    compare(f"compiling `jit` of a logistic fit, {N} × {P}", "fit", "glmax", "glmax", goal=0.33)
    work = "compiling `grad` of a `vmap` of ridge fits"
    compare(work, "ridge", "loop", "a plain Newton loop", goal=0.5)
    closures(scaled(300, 15))


if __name__ == "__main__":
    print(json.dumps(compile_time(sys.argv[1]))) if sys.argv[1:] else main()
