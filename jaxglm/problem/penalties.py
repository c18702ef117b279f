"""Penalties on the coefficients: α(r‖β‖₁ + (1 − r)‖β‖²/2), added to the mean NLL."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from ..backend.control import is_traced, pytree, static
from ..data.frames import index_of
from ..data.labels import listed

# The zeros of a traced α are unknown while compiling, so there is room for this many.
_MOST_TRACED_BARE = 256


@pytree
class Strengths:
    """A penalty as a fit uses it: one strength of each kind for each column, or None."""

    l1: Any
    l2: Any
    bare: int = static(default=0)  # room for the columns that bear no penalty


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
    alpha = _checked(penalty.alpha, columns, cast)
    l1, l2 = (
        None if share is None else _valid(alpha * cast(share) * np.ones(columns, alpha.dtype))
        for share in penalty.parts()
    )
    if l1 is not None and not is_traced(l1) and not np.any(l1):
        l1, l2 = None, l1 if l2 is None else l2  # smooth after all
    if not is_traced(alpha):
        return Strengths(l1, l2, int(np.sum(np.broadcast_to(alpha, columns) == 0)))
    all_or_none = alpha.ndim == 0 and columns > _MOST_TRACED_BARE
    return Strengths(l1, l2, 0 if all_or_none else min(columns, _MOST_TRACED_BARE))


def check_labels(penalty: Penalty | None, names: tuple[str, ...]) -> None:
    """Strengths are paired with columns by position, so a Series must not say otherwise."""
    index = index_of(getattr(penalty, "alpha", None))
    if index is not None and (labels := tuple(map(str, index))) != names and {*labels} & {*names}:
        raise ValueError(
            f"penalty: alpha is labelled {listed(labels)}, but the columns are {listed(names)}. "
            "Put it in their order, or pass .to_numpy() to pair them by position"
        )


def _valid(strength: Any) -> Any:
    """A traced strength cannot be refused, so a negative one makes the fit invalid."""
    return jnp.where(strength >= 0, strength, jnp.nan) if is_traced(strength) else strength


def _checked(given: Any, columns: int, cast: Any) -> Any:
    try:
        alpha = cast(given)
    except (TypeError, ValueError):
        raise ValueError(f"penalty: alpha must be numbers, not {given!r}") from None
    if alpha.shape not in ((), (columns,)):
        raise ValueError(
            f"penalty: alpha must be a number or have one value for each of the {columns} "
            f"columns, not shape {alpha.shape}. Each level of a factor is a column"
        )
    if not is_traced(alpha) and not np.all((np.asarray(alpha) >= 0) & np.isfinite(alpha)):
        raise ValueError(f"penalty: alpha must be finite and not negative, not {given}")
    # Under an outer `jit`, arithmetic on a concrete JAX array would give a tracer.
    return alpha if is_traced(alpha) else np.asarray(alpha)
