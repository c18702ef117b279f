"""Penalties on the coefficients: α(r‖β‖₁ + (1 − r)‖β‖²/2), added to the mean NLL."""

from typing import Any

import numpy as np

from .control import is_traced, pytree


@pytree
class Strengths:
    """A penalty as a fit uses it: one strength of each kind for each column, or None."""

    l1: Any
    l2: Any


@pytree
class Ridge:
    """α‖β‖²/2. `alpha` is a number or one for each column, and may be traced."""

    alpha: Any

    def parts(self) -> tuple[Any, Any]:
        """The shares of α that go to the L1 and the L2 term."""
        return None, 1.0


@pytree
class Lasso:
    """α‖β‖₁. `alpha` is a number or one for each column, and may be traced."""

    alpha: Any

    def parts(self) -> tuple[Any, Any]:
        return 1.0, None


@pytree
class ElasticNet:
    """α(r‖β‖₁ + (1 − r)‖β‖²/2), with r = `l1_ratio`."""

    alpha: Any
    l1_ratio: Any = 0.5

    def parts(self) -> tuple[Any, Any]:
        ratio = self.l1_ratio
        if not is_traced(ratio) and not (np.ndim(ratio) == 0 and 0 <= ratio <= 1):
            raise ValueError(f"penalty: l1_ratio must be a number from 0 to 1, not {ratio}")
        return ratio, 1 - ratio


Penalty = Ridge | Lasso | ElasticNet


def strengths_of(penalty: Penalty | None, columns: int, cast: Any) -> Strengths | None:
    """Check a penalty against the number of columns, and spell it out."""
    if penalty is None:
        return None
    if not isinstance(penalty, Penalty):
        raise ValueError(f"penalty must be a Ridge, Lasso or ElasticNet, not {penalty!r}")
    alpha = cast(penalty.alpha)
    if alpha.shape not in ((), (columns,)):
        raise ValueError(
            f"penalty: alpha must be a number or have one value for each of the {columns} "
            f"columns, not shape {alpha.shape}"
        )
    if not is_traced(alpha) and not np.all((np.asarray(alpha) >= 0) & np.isfinite(alpha)):
        raise ValueError(f"penalty: alpha must be finite and not negative, not {penalty.alpha}")
    alpha = alpha * np.ones(columns, alpha.dtype)
    return Strengths(*(None if share is None else alpha * cast(share) for share in penalty.parts()))
