"""Call a user's formula, and set its result beside the exact one."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..backend.arrays import PyTree
from ..models.model import Function
from .target import NAMES, Subset, Target, Vector

# Relative to the size of an entry's terms, a rounded constant or a guard such as + 1e-12
# differs by less than SLACK, and float64 arithmetic by less than ROUNDING.
SLACK = 1e-6
ROUNDING = 200 * np.finfo(float).eps


class Unusable(Exception):
    """The formula raised, or returned something that cannot be compared."""


class Sample(NamedTuple):
    """A formula and the truth at one point, flat. Several stack along a first axis."""

    point: Vector
    yours: Vector
    right: Vector
    size: Vector
    rounding: Vector

    @property
    def tolerance(self) -> Vector:
        """The largest difference that is no mistake."""
        return SLACK * self.size + self.rounding

    @property
    def excess(self) -> Vector:
        """Each difference in units of its tolerance, infinite if the formula is not finite."""
        return np.nan_to_num(abs(self.yours - self.right) / self.tolerance, nan=np.inf)

    @property
    def is_finite(self) -> bool:
        """Whether the formula gave numbers."""
        return bool(np.isfinite(self.yours).all())

    @property
    def agrees(self) -> bool:
        """Whether every entry is within its tolerance."""
        return bool((self.excess <= 1).all())


def stack(samples: list[Sample]) -> Sample:
    """Samples as one, with an axis for the points."""
    return Sample(*map(np.array, zip(*samples, strict=True)))


class Trial:
    """One formula against one target. The truth is put in the formula's own convention."""

    def __init__(
        self,
        target: Target,
        formula: Function,
        order: int,
        of: str = "nll",
        reduction: str = "sum",
    ) -> None:
        if not callable(formula):
            raise ValueError(f"{NAMES[order]} must be a function, not {type(formula).__name__}")
        self.target, self.formula, self.order = target, formula, order
        self.of, self.reduction = of, reduction
        self.noun = NAMES[order].replace("hessian", "Hessian")
        self.size = math.prod(target.shape)
        self.shapes = [target.shape * order, (self.size,) * order]
        self.returned = self.shapes[0]  # the shape of the latest result
        self._evaluate: Callable[..., np.ndarray] | None = None

    @property
    def has_right_shape(self) -> bool:
        """Whether the latest result had an accepted shape."""
        return self.returned in self.shapes or self.size**self.order == 1

    def convention(self, rows: Subset = None) -> float:
        """What turns the summed NLL into the quantity that the formula claims to be."""
        count = (self.target.rows or 1) if rows is None else len(rows)
        sign = -1 if self.of == "loglik" else 1
        return sign / count if self.reduction == "mean" else sign

    def sample(self, point: Vector, rows: Subset = None) -> Sample:
        """Both sides at one point. Values are measured from the first probe."""
        value, size, reach = self.target.exact(self.order, point, rows)
        scale, yours = self.convention(rows), self.yours(point, rows)
        rounding = ROUNDING * abs(scale) * reach + 1e-290
        if self.order == 0:
            start = self._start if rows is None else self.yours(self.target.probes[0].point, rows)
            yours, rounding = (
                yours - start,
                rounding + ROUNDING * np.nan_to_num(abs(start), posinf=0),
            )
        return Sample(point, yours, scale * value, abs(scale) * size, rounding)

    def yours(self, point: Vector, rows: Subset = None) -> Vector:
        """The formula's result, flat. It is NaN where Python's arithmetic overflowed."""
        try:
            result = self._call(point, rows)
        except Exception as error:
            if self._evaluate is not None and _is_overflow(error):
                return np.full(self.size**self.order, np.nan)
            raise Unusable(
                f"the formula raised {type(error).__name__}: {error}. It was called at "
                f"{self.target.locate(point)}, with {self._describe_arguments(point, rows)}."
            ) from error
        if result.dtype.kind not in "fiub":
            found = "None" if result.ndim == 0 and result.item() is None else result.dtype
            raise Unusable(f"the formula returned {found}, not real numbers.")
        self.returned = result.shape
        if result.size != self.size**self.order:
            raise Unusable(self.wrong_shape())
        return result.astype(float).ravel()

    def entry(self, index: int) -> str:
        """What to call one entry of the flat result."""
        places = np.unravel_index(index, (self.size,) * self.order)
        return f"[{', '.join(self.target.label(int(place)) for place in places)}]"

    def wrong_shape(self) -> str:
        """The complaint about the latest result's shape."""
        wanted = " or ".join(map(str, dict.fromkeys(self.shapes)))
        text = (
            f"the formula returned shape {self.returned}, but the {self.noun} has shape {wanted}."
        )
        if self.returned[:1] == (self.target.rows,):
            text += " Sum over the rows."
        return text

    @cached_property
    def _start(self) -> Vector:
        return self.yours(self.target.probes[0].point)

    def _call(self, point: Vector, rows: Subset) -> np.ndarray:
        """Call the formula in the first style that has worked: NumPy arguments, else JAX's."""
        if self._evaluate is not None:
            return self._evaluate(*self.target.arguments(point, rows))
        try:
            return self._adopt(self._with_numpy, point, rows)
        except Exception:
            with suppress(Exception):
                return self._adopt(self._with_jax, point, rows)
            raise

    def _adopt(self, style: Callable[..., np.ndarray], point: Vector, rows: Subset) -> np.ndarray:
        result = style(*self.target.arguments(point, rows))
        self._evaluate = style
        return result

    def _with_jax(self, *arguments: PyTree) -> np.ndarray:
        """For a formula that uses `.at[]`, or indexes the data inside a JAX loop."""

        def convert(leaf: object) -> object:
            return jnp.asarray(leaf) if isinstance(leaf, np.ndarray) else leaf

        return self._with_numpy(*jax.tree.map(convert, arguments))

    def _with_numpy(self, *arguments: PyTree) -> np.ndarray:
        if self.reduction != "row":
            return self._as_array(self.formula(*arguments), arguments[0])
        params, X, y = arguments
        if len(X) > 50 and self._batched is not None:
            return np.asarray(self._batched(params, X, y)).sum(0)
        results = [self.formula(params.copy(), *row) for row in zip(X, y, strict=True)]
        return np.array(results).sum(0) if results[0] is not None else np.array(None)

    @cached_property
    def _batched(self) -> Function | None:
        """A row's formula in JAX, compiled for all rows, since a loop over it is slow."""
        params, X, y = self.target.arguments(self.target.probes[0].point, None)
        with suppress(Exception):
            if isinstance(self.formula(params, X[0], y[0]), jax.Array):
                return jax.jit(jax.vmap(self.formula, (None, 0, 0))).lower(params, X, y).compile()
        return None

    def _as_array(self, result: PyTree, like: PyTree) -> np.ndarray:
        """One array, also from a result that is a pytree shaped as `jax.grad` would shape it."""
        outer = jax.tree.structure(like)
        nested = outer if self.order == 1 else outer.compose(outer)  # type: ignore[attr-defined]
        is_plain = jax.tree_util.treedef_is_leaf(outer)
        if is_plain or self.order == 0 or jax.tree.structure(result) != nested:
            return np.asarray(result)
        leaves, sizes = jax.tree.leaves(result), [np.size(leaf) for leaf in jax.tree.leaves(like)]
        if self.order == 1:
            return np.concatenate([np.ravel(leaf) for leaf in leaves])
        blocks = iter(leaves)
        return np.block([[np.reshape(next(blocks), (a, b)) for b in sizes] for a in sizes])

    def _describe_arguments(self, point: Vector, rows: Subset) -> str:
        params, *data = self.target.arguments(point, rows)
        if self.target.rows is None:
            return f"{len(data)} further arguments"
        X, y = (part[0] for part in data) if self.reduction == "row" else data
        return f"params of shape {params.shape}, X of shape {X.shape} and y of shape {np.shape(y)}"


def _is_overflow(error: Exception) -> bool:
    """Whether this is how `math` reports what NumPy returns as inf or NaN."""
    domain = isinstance(error, ValueError) and str(error).startswith(("math domain", "expected a"))
    return domain or isinstance(error, ArithmeticError)
