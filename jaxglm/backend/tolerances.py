"""Every tolerance that depends on the float type, with the case that sets it.

Each is a power of the rounding unit ε, so that it keeps its share of the digits in float32.
The figures in the comments are for float64, where ε is 2e-16.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from .arrays import Array


def epsilon(like: Array) -> float:
    """The rounding unit of an array's float type."""
    return _epsilon(like.dtype)


@cache
def _epsilon(dtype: np.dtype) -> float:
    return float(np.finfo(dtype).eps)


class Tolerance(NamedTuple):
    """ε to a power. Call it with any array of the float type."""

    power: float

    def __call__(self, like: Array) -> float:
        return _epsilon(like.dtype) ** self.power


# 1e-8. Two routes to one number agree to half of their digits, even through a sum that cancels.
# A smaller change in a loss may be only rounding.
HALF_DIGITS = Tolerance(0.5)

# Conditioning

# 1e7. The largest variance inflation at which a plain Gram matrix keeps over half of its digits.
MOST_INFLATION = Tolerance(-0.45)
# 3e-13. A column is dependent if the earlier ones leave less than this of its terms. That is above
# the rounding in a sum of a thousand columns, and below what is left of a calendar year cubed.
DEPENDENT = Tolerance(0.8)
# 2e-5. Where less is left of a direction's terms, a plain Gram matrix has under 11 digits of it.
CANCELLED = Tolerance(0.3)
# 2e-12. What a linear solve or a short sum leaves of an exact zero: a residual of conjugate
# gradients, a pivot of repeated restrictions, or a tie in the lasso's optimality conditions.
SOLVE_ERROR = Tolerance(0.75)
# 1e-11. A leverage this near to 1 is that of a row that is fitted exactly.
EXACT_FIT = Tolerance(0.7)

# Searches

# 1e-4. A longer step is never put down to rounding, however ill-conditioned the Hessian is.
LONGEST_NOISE = Tolerance(0.25)
# 1e-4. A lasso gives each coordinate at least this share of the largest curvature as its unit, so
# that a column with none still gets a ridge.
LEAST_CURVATURE = Tolerance(0.25)
# 3e-13. The first ridge to try on a singular Hessian: just above the rounding of its pivots.
LEAST_RIDGE = Tolerance(0.8)

# Optima at infinity or on an edge

# 5e-12. A search stops to look for separation once the curvature along its step has fallen to this
# share. Logistic rows are then at η = 26, and still have four digits of their curvature.
FLAT = Tolerance(0.72)
# 2e-9. A direction whose curvature has fallen to this share has run off to infinity.
FADED = Tolerance(0.55)
# 8e-10. A row's loss rises only if its slope is above this share of the direction's size. Classes
# that overlap by 1e-9 of a column's range must stay on the finite side of it.
RISING = Tolerance(0.58)
# 3e-6. A last step longer than this was accepted as rounding, and may be a drift instead.
UNSETTLED = Tolerance(0.35)
# 8e-15. The share of a variance that rounding alone gives a direction which has none.
TRACE = Tolerance(0.9)
# 7e-11. A barrier is eased to this share of its first strength, a hundredth of a fit's tolerance.
WEAKEST_BARRIER = Tolerance(0.65)
# 5e-7. A Newton step this long, with the barrier taken away, shows that the barrier held the point.
HELD = Tolerance(0.4)
