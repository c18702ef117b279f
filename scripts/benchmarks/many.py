"""`fit_many` against a loop over each peer, and its memory."""

import numpy as np

import jaxglm as jg

from .dense import optimum
from .harness import duration, extra_memory, once, report, row, scaled
from .peers import peers_for
from .problems import regression
from .race import Contest, race


def counts(n: int, p: int, responses: int) -> tuple[np.ndarray, np.ndarray]:
    """One design, and Poisson responses that each have their own coefficients."""
    X, rng = regression("poisson", n, p)[0], np.random.default_rng(1)
    Y = np.empty((n, responses))
    for start in range(0, responses, 50):
        coefs = rng.normal(size=(p, min(50, responses - start))) / np.sqrt(p)
        Y[:, start : start + 50] = rng.poisson(np.exp(X @ coefs / 2))
    return X, Y


def speed(n: int, p: int, responses: int, goal: float | None = None) -> None:
    """A peer's loop is its time for the first response, multiplied."""

    def make(n: int, p: int) -> Contest:
        X, Y = counts(n, p, responses)
        y = Y[:, 0].copy()
        return Contest(
            lambda: jg.fit_many(jg.poisson(), X, Y).params[0],
            lambda: optimum(jg.poisson(), X, y),
            peers_for("poisson", X, y),
        )

    ours, each = race(make, n, p)
    loops = {f"a loop over {name}": time * responses for name, time in each.items()}
    report(f"`fit_many`, Poisson, {n:,} × {p}, {responses:,} responses", ours, loops, goal)


def memory(n: int, p: int, responses: int) -> None:
    """A row of the table of memory."""
    X, Y = counts(n, p, responses)

    def fit() -> None:
        assert jg.fit_many(jg.poisson(), X, Y).converged.all()

    time, extra = once(lambda: extra_memory(fit))
    work = f"`fit_many`, {responses:,} Poisson responses to one {n:,} × {p} design"
    row(f"{work}, first call ({duration(time)})", f"{extra / 1e9:.2f} GB")


def main() -> None:
    # First, so that no memory freed by other work is reused.
    memory(scaled(100_000), 50, scaled(2000, 20))
    speed(scaled(50_000), 30, scaled(200, 20), goal=5)
    speed(100, 5, scaled(20_000, 20))


if __name__ == "__main__":
    main()
