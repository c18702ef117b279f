"""`fit_many` against a loop over each peer, and its memory."""

from pathlib import Path

import numpy as np

import jaxglm as jg

from .cold import resident
from .harness import fastest, once, report, warm
from .peers import peers_for
from .problems import regression


def counts(n: int, p: int, responses: int) -> tuple[np.ndarray, np.ndarray]:
    """One design, and Poisson responses that each have their own coefficients."""
    X, rng = regression("poisson", n, p)[0], np.random.default_rng(1)
    Y = np.empty((n, responses))
    for start in range(0, responses, 50):
        coefs = rng.normal(size=(p, min(50, responses - start))) / np.sqrt(p)
        Y[:, start : start + 50] = rng.poisson(np.exp(X @ coefs / 2))
    return X, Y


def speed(n: int, p: int, responses: int) -> None:
    X, Y = counts(n, p, responses)
    optimum = jg.fit_many(jg.poisson(), X, Y, cov=None).params[0]
    ours = warm(lambda: jg.fit_many(jg.poisson(), X, Y, cov=None))
    each = fastest(peers_for("poisson", X, Y[:, 0].copy()), optimum)
    loops = {name: time * responses for name, time in each.items()}
    work = f"fit_many, Poisson, {n:,} × {p}, {responses:,} responses"
    report(work, ours, loops, "a peer's loop is its time for one response, multiplied")


def memory(n: int, p: int, responses: int) -> None:
    X, Y = counts(n, p, responses)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident("VmRSS")
    time, fits = once(lambda: jg.fit_many(jg.poisson(), X, Y))
    note = (
        f"first call, {fits.converged.sum():,} converged, "
        f"{(resident('VmHWM') - before) / 1e9:.2f} GB beyond the input"
    )
    report(f"fit_many, Poisson, {n:,} × {p}, {responses:,} responses", time, {}, note)


def main() -> None:
    memory(100_000, 50, 2000)  # first, so that no memory freed by other work is reused
    speed(50_000, 30, 200)
    speed(100, 5, 20_000)


if __name__ == "__main__":
    main()
