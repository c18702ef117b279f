"""Taking a user's arrays in: their types and shapes, and the naming of a bad value."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np

from ..control import is_traced
from ..models.model import Model
from .labels import code_labels
from .matrix import Matrix


@runtime_checkable
class Structured(Protocol):
    """A matrix on the host that is not a plain array, such as a sparse one."""

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns."""

    def placed(self, dtype: np.dtype, rows: int) -> Matrix:
        """The matrix for JAX, padded with empty rows up to `rows`."""

    def first_not_finite(self, keep: np.ndarray) -> tuple[int, int, float] | None:
        """The row, column and value of the first NaN or infinity among the rows kept."""


@dataclass(frozen=True)
class Data:
    """A call's arrays, with their shapes checked. Class labels have become codes."""

    X: Any  # a NumPy or JAX array, or `Structured`
    y: Any
    weights: Any = None
    offset: Any = None  # (rows, predictors)
    cluster: Any = None  # integer codes
    row_labels: Any = None  # what errors call the rows, if not their positions

    @property
    def arrays(self) -> tuple[Any, ...]:
        """What decides the precision."""
        return self.X, self.y, self.weights, self.offset


def take_in(
    model: Model, X: Any, y: Any, weights: Any = None, offset: Any = None, cluster: Any = None
) -> Data:
    """Check types and shapes. Values are checked by the first pass over the rows."""
    X = as_matrix(X)
    n = X.shape[0]
    if n == 0:
        raise ValueError("X has no rows")
    y = _columns("y", as_numbers("y", model.encode(y)), n, model.responses)
    if weights is not None:
        weights = _columns("weights", as_numbers("weights", weights), n, 1)
    return Data(X, y, weights, as_offset(offset, n, model.predictors), as_cluster(cluster, n))


def as_matrix(X: Any) -> Any:
    """X as a two-dimensional array of numbers, or a `Structured` matrix."""
    if not isinstance(X, np.ndarray | jax.Array) and isinstance(X, Structured):
        return X
    if hasattr(X, "tocsr"):
        from .sparse import from_scipy

        return from_scipy(X)
    X = as_numbers("X", X)
    if X.ndim != 2:
        advice = "; for one column, pass X[:, None]" if X.ndim == 1 else ""
        raise ValueError(f"X must have shape (rows, columns), not {X.shape}{advice}")
    return X


def as_offset(offset: Any, n: int, predictors: int) -> Any:
    """An offset as one column for each predictor."""
    if offset is None:
        return None
    return _columns("offset", as_numbers("offset", offset), n, predictors).reshape(n, predictors)


def as_cluster(cluster: Any, n: int) -> Any:
    """Cluster labels as codes from 0. Traced ones must be such codes already."""
    if cluster is None:
        return None
    if is_traced(cluster):
        codes = jnp.asarray(cluster)
        if not jnp.issubdtype(codes.dtype, jnp.integer):
            raise ValueError(f"a traced cluster must hold integer codes from 0, not {codes.dtype}")
        return _columns("cluster", codes, n, 1)
    codes = _columns("cluster", code_labels(cluster).codes, n, 1)
    if (row := _first(codes < 0)) is not None:
        raise ValueError(f"cluster must label every row, but row {row} is missing")
    return codes


def as_numbers(name: str, value: Any) -> Any:
    """A NumPy or JAX array of real numbers, without a copy where it is one already."""
    if value is None:
        raise ValueError(f"{name} must be an array of numbers, not None")
    if np.ma.isMaskedArray(value):
        value = value.astype(float).filled(np.nan)
    elif isinstance(value, list | tuple) and is_traced(value):
        value = jnp.asarray(value)
    try:
        array = value if isinstance(value, jax.Array) else np.asarray(value)
        if array.dtype == object:
            array = array.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from None
    if not (array.dtype.kind in "biuf" or jnp.issubdtype(array.dtype, jnp.floating)):
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
    return array


def find_fault(data: Data, model: Model, allows: Callable[[Any], Any]) -> str | None:
    """Name the first bad value. A row of weight zero may hold anything."""
    n = data.X.shape[0]
    weights = np.ones(n) if data.weights is None else np.asarray(data.weights)
    keep = weights != 0

    def at(row: Any) -> str:
        return f"row {row if data.row_labels is None else data.row_labels[row]}"

    if (row := _first(~(np.isfinite(weights) & (weights >= 0)))) is not None:
        return f"weights must be finite and not negative, but {at(row)} is {_shown(weights[row])}"
    if not keep.any():
        return "weights are all zero, so there are no rows to fit"
    if found := first_not_finite(data.X, keep):
        return f"X must be finite, but {at(found[0])}, column {found[1]} is {_shown(found[2])}"
    y = np.asarray(data.y)
    for name, values in (("y", None if model.classes else y), ("offset", data.offset)):
        if values is not None and (found := first_not_finite(values.reshape(n, -1), keep)):
            return f"{name} must be finite, but {at(found[0])} is {_shown(found[2])}"
    if (row := _first(keep & ~np.asarray(allows(y)))) is not None:
        shown = "NaN or another label" if np.isnan(y[row]).any() else y[row]
        return f"y must be {model.support} for the {model.name} model, but {at(row)} is {shown}"
    return None


def first_not_finite(X: Any, keep: np.ndarray) -> tuple[int, int, float] | None:
    """The row, column and value of the first NaN or infinity among the rows kept."""
    if isinstance(X, Structured):
        return X.first_not_finite(keep)
    step = max(2**20 // max(X.shape[1], 1), 1)
    for start in range(0, len(X), step):
        part = np.asarray(X[start : start + step])
        for row, column in np.argwhere(~np.isfinite(part) & keep[start : start + step, None])[:1]:
            return start + row, column, part[row, column]
    return None


def _columns(name: str, array: Any, n: int, width: int) -> Any:
    shape = (n,) if width == 1 else (n, width)
    if array.shape not in (shape, (n, width)):
        raise ValueError(f"{name} must have shape {shape}, as X has {n} rows, not {array.shape}")
    return array.reshape(shape)


def _first(bad: np.ndarray) -> int | None:
    return int(bad.argmax()) if bad.any() else None


def _shown(value: Any) -> str:
    return "NaN" if np.isnan(value) else str(value)
