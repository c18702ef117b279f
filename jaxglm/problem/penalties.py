"""Penalties on the coefficients: α(r‖β‖₁ + (1 − r)‖β‖²/2), added to the mean NLL."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from ..backend.arrays import Array, PyTree, namespace
from ..backend.control import is_traced, pytree, static
from ..backend.linalg import dot
from ..data.frames import index_of
from ..data.labels import listed

# The zeros of a traced α are unknown while compiling, so there is room for this many.
_MOST_TRACED_FREE = 256


@pytree
class Strengths:
    """A penalty as a fit uses it: one strength of each kind for each column, or None."""

    l1: Array | None
    l2: Array | None
    unpenalised: int = static(default=0)  # room for the columns that bear no penalty


class PenaltyTerm(NamedTuple):
    """A penalty as a function of a point, with one strength of each kind for each coordinate.

    The L1 part is not smooth, so it is left to the solver that can handle it.
    """

    l1: Array | None = None
    l2: Array | None = None

    def add_value(self, value: Array, point: Array) -> Array:
        return value if self.l2 is None else value + dot(self.l2, point**2) / 2

    def add_gradient(self, gradient: Array, point: Array) -> Array:
        return gradient if self.l2 is None else gradient + self.l2 * point

    def add_hessian(self, hessian: Array, basis: Array | None = None) -> Array:
        if self.l2 is None:
            return hessian
        if basis is None:
            return hessian + namespace(self.l2).diag(self.l2)
        return hessian + (basis.T * self.l2) @ basis


@pytree
class Ridge:
    """α‖β‖²/2. `alpha` is a number or one for each column, and may be traced."""

    alpha: PyTree

    def parts(self) -> tuple[PyTree, PyTree]:
        """The shares of α that go to the L1 and the L2 term."""
        return None, 1.0


@pytree
class Lasso:
    """α‖β‖₁. `alpha` is a number or one for each column, and may be traced."""

    alpha: PyTree

    def parts(self) -> tuple[PyTree, PyTree]:
        return 1.0, None


@pytree
class ElasticNet:
    """α(r‖β‖₁ + (1 − r)‖β‖²/2), with r = `l1_ratio`."""

    alpha: PyTree
    l1_ratio: PyTree = 0.5

    def parts(self) -> tuple[PyTree, PyTree]:
        ratio = self.l1_ratio
        if not is_traced(ratio) and not (np.ndim(ratio) == 0 and 0 <= ratio <= 1):
            raise ValueError(f"penalty: l1_ratio must be a number from 0 to 1, not {ratio}")
        return ratio, 1 - ratio


Penalty = Ridge | Lasso | ElasticNet


def strengths_of(
    penalty: Penalty | None, columns: int, cast: Callable[[object], Array]
) -> Strengths | None:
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
    all_or_none = alpha.ndim == 0 and columns > _MOST_TRACED_FREE
    return Strengths(l1, l2, 0 if all_or_none else min(columns, _MOST_TRACED_FREE))


def check_labels(penalty: Penalty | None, names: tuple[str, ...]) -> None:
    """Strengths are paired with columns by position, so a Series must not say otherwise."""
    index = index_of(getattr(penalty, "alpha", None))
    if index is not None and (labels := tuple(map(str, index))) != names and {*labels} & {*names}:
        raise ValueError(
            f"penalty: alpha is labelled {listed(labels)}, but the columns are {listed(names)}. "
            "Put it in their order, or pass .to_numpy() to pair them by position"
        )


def _valid(strength: Array) -> Array:
    """A traced strength cannot be refused, so a negative one makes the fit invalid."""
    return jnp.where(strength >= 0, strength, jnp.nan) if is_traced(strength) else strength


def _checked(given: object, columns: int, cast: Callable[[object], Array]) -> Array:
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
