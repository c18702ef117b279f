"""How a fit ended."""

from enum import IntEnum


class Status(IntEnum):
    """The outcome of a fit. Only `CONVERGED` is a finite, interior optimum."""

    CONVERGED = 0
    MAX_ITER = 1
    SEPARATED = 2
    BOUNDARY = 3
    INVALID_INPUT = 4
    DIVERGED = 5
    STALLED = 6


# The status of a solver that has not ended. No result carries it.
RUNNING = -1


class FitWarning(UserWarning):
    """A fit dropped a column, or ended anywhere but at a finite, interior optimum."""
