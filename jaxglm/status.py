"""How a fit ended."""

from enum import IntEnum

from .backend.arrays import Array, Flag, counter
from .backend.control import select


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


def first_status(*cases: tuple[Flag, int], otherwise: Array | int = RUNNING) -> Array:
    """The status of the first case whose flag holds, as an array."""
    status = counter(otherwise) if isinstance(otherwise, int) else otherwise
    for flag, value in reversed(cases):
        status = select(flag, counter(value), status)
    return status


class FitWarning(UserWarning):
    """A fit dropped a column, or ended anywhere but at a finite, interior optimum."""
