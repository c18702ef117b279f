"""The rows that a pickled `Path` keeps for its refits, as a record."""

from typing import Any

from ..data.coding import Coding
from ..data.intake import Data, as_matrix
from ..matrices.categorical import Mixed

_PER_ROW = ("y", "weights", "offset", "cluster", "row_labels")
_MIXED = ("numeric", "codes", "numeric_at", "factor_at")


def rows_record(data: Data) -> dict[str, Any]:
    """The arrays. Their coding is that of the path's fits, which store it."""
    X = data.X
    X = {key: getattr(X, key) for key in _MIXED} if isinstance(X, Mixed) else getattr(X, "csr", X)
    return {"X": X} | {key: getattr(data, key) for key in _PER_ROW}


def rows_from(record: dict[str, Any], coding: Coding) -> Data:
    """The inverse of `rows_record`."""
    X = record["X"]
    X = Mixed(**X) if isinstance(X, dict) else as_matrix(X)
    return Data(X, **{key: record[key] for key in _PER_ROW}, coding=coding)
