"""Numbers as a table shows them."""

import numpy as np

_MOST_DECIMALS = 6


class Number(str):
    """A number's text. Unlike a name, it is set as mathematics and aligned to the right."""


def decimals_for(values: np.ndarray) -> int:
    """Enough decimal places to show three digits of the smallest of these, within reason."""
    sizes = np.abs(np.asarray(values, float))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    needed = 2 - np.floor(np.log10(sizes.min())) if sizes.size else 0
    return int(np.clip(needed, 3, _MOST_DECIMALS))


def fixed(value: float, decimals: int) -> Number:
    """With this many decimals, or with an exponent where they would hide it. NaN is blank."""
    if np.isnan(value):
        return Number()
    if value == 0:
        return Number("0")
    hidden = decimals == _MOST_DECIMALS and abs(value) < 10.0 ** (2 - decimals)
    return Number(f"{value:.3e}" if hidden or abs(value) >= 1e9 else f"{value:.{decimals}f}")


def p_value(value: float) -> Number:
    if np.isnan(value):
        return Number()
    if value < 1e-16:
        return Number("<1e-16")
    return Number(f"{value:.1e}" if value < 1e-4 else f"{value:.4f}")


def total(value: float) -> Number:
    """A statistic of the whole fit. Differences of these matter, so a large one keeps decimals."""
    return Number(f"{value:.2f}" if 100 <= abs(value) < 1e12 else f"{value:.5g}")
