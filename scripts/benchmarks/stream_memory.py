"""The peak memory of `fit_stream`, on rows that are drawn afresh at each pass."""

import sys
from collections.abc import Iterator

import numpy as np

import jaxglm as jg

from .harness import duration, note, once, resident, row, scaled

CAP = 800_000_000  # bytes, for the whole process
COLUMNS, BATCH = 50, 20_000
TRUTH = np.linspace(-0.5, 0.5, COLUMNS)


def measure(n: int) -> None:
    passes = 0

    def batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        nonlocal passes
        passes += 1
        rng = np.random.default_rng(0)
        for _ in range(n // BATCH):
            X = rng.random((BATCH, COLUMNS))
            yield X, rng.logistic(size=BATCH) < np.einsum("ij,j->i", X, TRUTH)

    time, fit = once(lambda: jg.fit_stream(jg.logistic(), batches, progress=False))
    size, peak = 8 * n * COLUMNS, resident("VmHWM")
    row(f"{n:,}", f"{size / 1e9:.2g} GB", f"{peak / 1e6:.0f} MB", passes)
    miss = np.abs((fit.coef - TRUTH) / fit.se[1:]).max()
    note(f"{duration(time)}, largest error {miss:.1f} standard errors")
    if peak > CAP or not fit.converged:
        sys.exit(f"the fit must converge within {CAP / 1e6:.0f} MB")


def main() -> None:
    """Up to ten times the cap. The peak is the process's, so the sizes rise."""
    most = 10 * CAP // (8 * COLUMNS)
    for n in (most // 100, most // 10, most):
        measure(scaled(n // BATCH, least=1) * BATCH)


if __name__ == "__main__":
    main()
