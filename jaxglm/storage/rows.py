"""The rows that a pickled `Path` keeps for its refits, as a record."""

from ..backend.pickling import Record
from ..data.coding import Coding
from ..data.intake import Data, as_matrix
from ..matrices.sparse import Sparse

_PER_ROW = ("y", "weights", "offset", "cluster", "row_labels")


def rows_record(data: Data) -> Record:
    """The arrays. Their coding is that of the path's fits, which store it."""
    X = data.X.to_scipy() if isinstance(data.X, Sparse) else data.X
    return {"X": X} | {key: getattr(data, key) for key in _PER_ROW}


def rows_from(record: Record, coding: Coding) -> Data:
    """The inverse of `rows_record`."""
    return Data(as_matrix(record["X"]), **{key: record[key] for key in _PER_ROW}, coding=coding)
