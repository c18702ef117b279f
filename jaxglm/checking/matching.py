"""Test whether a formula's results are a combination of given arrays."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from .report import Finding
from .trial import Sample


class Explanation(NamedTuple):
    """A mistake, and the factor by which the formula is off besides."""

    finding: Finding
    scale: float


def explains(table: Sample, guess: np.ndarray, scale: float = 1) -> np.ndarray:
    """Which entries of the formula equal `guess`, if it is `scale` times the size it should be."""
    return abs(table.yours - guess) <= abs(scale) * table.tolerance + 1e-13 * abs(table.yours)


def coefficients(table: Sample, *terms: np.ndarray) -> list[float] | None:
    """The multiples of `terms`, none of them 0, that add up to the formula's results."""
    weights = 1 / (table.tolerance + 1e-13 * abs(table.yours))
    columns = np.stack([(term * weights).ravel() for term in terms], axis=1)
    norms = abs(columns).max(0)
    if not (np.isfinite(norms).all() and norms.all() and table.yours.any()):
        return None
    found, _, rank, _ = np.linalg.lstsq(columns / norms, (table.yours * weights).ravel(), 1e-9)
    found = found / norms
    # The tolerances are those of the truth, so they scale with its multiple.
    scale = abs(found[0]) if terms[0] is table.right else 1
    guess = np.tensordot(found, terms, 1)
    matters = (abs(found) * norms > max(scale, 1e-9 * abs(table.yours * weights).max())).all()
    if rank == len(terms) and matters and explains(table, guess, scale).all():
        return found.tolist()
    return None


def common_ratio(table: Sample) -> float | None:
    """The constant by which the formula differs from the truth, if there is one."""
    found = coefficients(table, table.right)
    return found[0] if found else None


def number(value: float) -> str:
    """A constant as a person would write it: 2, 1/60, 0.4343."""
    fraction = Fraction(abs(value)).limit_denominator(100)
    inverse = round(1 / abs(value))
    if abs(fraction - abs(value)) < 3e-6 * abs(value):
        text = str(fraction)
    elif 1 < inverse < 1e4 and abs(inverse * abs(value) - 1) < 3e-6:
        text = f"1/{inverse}"
    else:
        text = f"{abs(value):.7g}"
    return f"−{text}" if value < 0 else text
