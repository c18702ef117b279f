"""Taking a user's arrays in: their types and shapes, and the naming of a bad value."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from ..backend.arrays import Array
from ..backend.control import is_traced
from ..matrices.sparse import Sparse
from ..models.likelihood import Likelihood
from ..models.model import Model
from .coding import Coding, DesignMatrix, code_response
from .frames import (
    NamedColumns,
    check_labelled,
    frame_numbers,
    is_frame,
    is_table,
    learn_frame,
    shared_index,
)
from .labels import Coded, Levels, code_labels, is_series, read_column, read_numbers

if TYPE_CHECKING:
    import pandas as pd


class RowLabels(Protocol):
    """What errors call the rows: an array, a pandas index or their places in a stream."""

    def __getitem__(self, row: int, /) -> object: ...


@dataclass(frozen=True)
class Data:
    """A call's arrays, with their shapes checked. Class labels have become codes."""

    X: DesignMatrix
    y: Array
    weights: Array | None = None
    offset: Array | None = None  # (rows, predictors)
    cluster: Array | None = None  # integer codes
    row_labels: RowLabels | None = None  # None for their positions
    coding: Coding = field(default_factory=Coding)

    @property
    def arrays(self) -> tuple[DesignMatrix, Array, Array | None, Array | None]:
        """What decides the precision."""
        return self.X, self.y, self.weights, self.offset


def take_in(
    model: Model,
    X: object,
    y: object,
    weights: object = None,
    offset: object = None,
    cluster: object = None,
    *,
    all_levels: bool = False,
    like: Coding | None = None,
) -> Data:
    """Check types and shapes. Values are checked by the first pass over the rows.

    With `all_levels`, a frame's factors keep their first level. With `like`, columns and labels
    are coded as they were for earlier data.
    """
    index = shared_index(X=X, y=y, weights=weights, offset=offset, cluster=cluster)
    table = NamedColumns(X, "X") if is_frame(X) else None
    if table:
        n = table.n_rows
    else:
        matrix = as_matrix(X)
        n = matrix.shape[0]
    if n == 0:
        raise ValueError("X has no rows")
    weights = None if weights is None else _columns("weights", as_numbers("weights", weights), n, 1)
    counted = counted_rows(weights)
    encoder = like.encoder if like else None
    if table and encoder:
        matrix, missing, _ = encoder.encode(X, read_offset=False)
        check_labelled("X", Coded((), -missing.astype(int)), counted, index)
    elif table:
        encoder, matrix = learn_frame(table, counted, all_levels)
    name = getattr(y, "name", None)
    y, levels = _response(model, y, n, counted, like.levels if like else None)
    coding = Coding(encoder, str(name) if name else None, levels, clustered=cluster is not None)
    offset, cluster = as_offset(offset, n, model.predictors), as_cluster(cluster, n, counted, index)
    return Data(matrix, y, weights, offset, cluster, index, coding)


def take_new(
    coding: Coding, X: object, offset: object, predictors: int
) -> tuple[Data, np.ndarray | None]:
    """Rows without responses, coded as a fit's were, and which of them lack a label."""
    index, encoder = shared_index(X=X, offset=offset), coding.encoder
    if isinstance(offset, str) and is_table(X):
        table = NamedColumns(X, "X")
        table.require([offset])
        offset = table.columns[offset]
    if encoder is None or not is_table(X):
        if encoder and encoder.transforms:
            raise ValueError("X must be a frame or a dict of columns, for the formula to transform")
        X = as_matrix(X)
        n = X.shape[0]
        return Data(X, np.zeros(n, bool), None, as_offset(offset, n, predictors), None, index), None
    X, missing, own_offset = encoder.encode(X, read_offset=offset is None)
    n = X.shape[0]
    if own_offset is not None:
        offset = np.zeros((n, predictors)) if missing.all() else own_offset
    offset = as_offset(offset, n, predictors)
    return Data(X, np.zeros(n, bool), None, offset, None, index, coding), missing


def counted_rows(weights: object) -> np.ndarray | None:
    """The rows whose weight is not zero, or None for all, as far as is known."""
    if weights is None or is_traced(weights) or not getattr(weights, "is_fully_addressable", True):
        return None
    counted = np.asarray(weights) != 0
    return counted if counted.any() else None


def as_matrix(X: object) -> DesignMatrix:
    """X as a two-dimensional array of numbers, or a sparse matrix."""
    if isinstance(X, Sparse):
        return X
    if hasattr(X, "tocsr"):
        return Sparse.from_scipy(X)
    X = as_numbers("X", X)
    if X.ndim != 2:
        advice = "; for one column, pass X[:, None]" if X.ndim == 1 else ""
        raise ValueError(f"X must have shape (rows, columns), not {X.shape}{advice}")
    return X


def as_offset(offset: object, n: int, predictors: int) -> Array | None:
    """An offset as one column for each predictor."""
    if offset is None:
        return None
    return _columns("offset", as_numbers("offset", offset), n, predictors).reshape(n, predictors)


def as_cluster(
    cluster: object, n: int, counted: np.ndarray | None = None, index: "pd.Index | None" = None
) -> Array | None:
    """Cluster labels as codes from 0. Traced ones must be such codes already."""
    if cluster is None:
        return None
    if is_traced(cluster):
        codes = jnp.asarray(cluster)
        if not jnp.issubdtype(codes.dtype, jnp.integer):
            raise ValueError(f"a traced cluster must hold integer codes from 0, not {codes.dtype}")
        return _columns("cluster", codes, n, 1)
    coded = _one_column("cluster", code_labels(_only_column(cluster)), n)
    check_labelled("cluster", coded, counted, index)
    levels = coded.used(counted)
    if len(levels) < 2:
        raise ValueError("cluster must have at least two different labels")
    return np.maximum(coded.among(levels).codes, 0)


def as_numbers(name: str, value: object) -> Array:
    """A NumPy or JAX array of real numbers, without a copy where it is one already."""
    if value is None:
        raise ValueError(f"{name} must be an array of numbers, not None")
    if is_frame(value):
        value = frame_numbers(name, value)
    elif is_series(value):
        value = read_numbers(name, value)
    elif isinstance(value, np.ma.MaskedArray):
        value = np.ma.filled(value.astype(float), np.nan)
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


def find_fault(data: Data, model: Model, likelihood: Likelihood) -> str | None:
    """Name the first bad value. A row of weight zero may hold anything."""
    n = data.X.shape[0]
    weights = np.ones(n) if data.weights is None else np.asarray(data.weights)
    keep = weights != 0

    def at(row: int) -> str:
        return f"row {row if data.row_labels is None else data.row_labels[row]}"

    if (row := _first(~(np.isfinite(weights) & (weights >= 0)))) is not None:
        return f"weights must be finite and not negative, but {at(row)} is {_shown(weights[row])}"
    if not keep.any():
        return "weights are all zero, so there are no rows to fit"
    if found := first_not_finite(data.X, keep):
        encoder = data.coding.encoder
        column = repr(encoder.names[found[1]]) if encoder else found[1]
        return f"X must be finite, but {at(found[0])}, column {column} is {_shown(found[2])}"
    y = np.asarray(data.y)
    for name, values in (("y", None if model.classes else y), ("offset", data.offset)):
        if values is not None and (found := first_not_finite(values.reshape(n, -1), keep)):
            return f"{name} must be finite, but {at(found[0])} is {_shown(found[2])}"
    if (row := _first(keep & ~likelihood.allows(y.T.astype(likelihood.dtype)))) is not None:
        shown = "NaN or another label" if np.isnan(y[row]).any() else y[row]
        return f"y must be {model.support} for the {model.name} model, but {at(row)} is {shown}"
    return None


def first_not_finite(X: DesignMatrix, keep: np.ndarray) -> tuple[int, int, float] | None:
    """The row, column and value of the first NaN or infinity among the rows kept."""
    if isinstance(X, Sparse):
        return X.first_not_finite(keep)
    step = max(2**20 // max(X.shape[1], 1), 1)
    for start in range(0, len(X), step):
        part = np.asarray(X[start : start + step])
        for row, column in np.argwhere(~np.isfinite(part) & keep[start : start + step, None])[:1]:
            return start + row, column, part[row, column]
    return None


def _response(
    model: Model, y: object, n: int, counted: np.ndarray | None, levels: Levels | None
) -> tuple[Array, Levels | None]:
    """y as numbers, and its labels in the order of their codes, if it has labels."""
    y = _only_column(y)
    if model.responses == 1 and _may_be_labels(y):
        y = read_column("y", y)
        if isinstance(y, Coded):
            return code_response(model, _one_column("y", y, n), counted, levels)
    return _columns("y", model.encode(as_numbers("y", y)), n, model.responses), None


def _may_be_labels(y: object) -> bool:
    if y is None or isinstance(y, jax.Array) or is_frame(y):
        return False
    if isinstance(y, np.ndarray):
        return y.dtype.kind in "OUT"
    return not (isinstance(y, list | tuple) and y and is_traced(y[0]))


def _only_column(value: object) -> object:
    """The column of a frame that has just one."""
    if is_frame(value) and len(columns := NamedColumns(value, "y").columns) == 1:
        return next(iter(columns.values()))
    return value


def _columns(name: str, array: Array, n: int, width: int) -> Array:
    shape = (n,) if width == 1 else (n, width)
    if array.shape not in (shape, (n, width)):
        raise ValueError(f"{name} must have shape {shape}, as X has {n} rows, not {array.shape}")
    return array.reshape(shape)


def _one_column(name: str, labels: Coded, n: int) -> Coded:
    return Coded(labels.levels, np.asarray(_columns(name, labels.codes, n, 1)))


def _first(bad: np.ndarray) -> int | None:
    return int(bad.argmax()) if bad.any() else None


def _shown(value: float) -> str:
    return "NaN" if np.isnan(value) else str(value)
