"""One column of a user's data, from any library, as numbers or as integer codes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import TYPE_CHECKING, cast

import numpy as np

if TYPE_CHECKING:
    import pyarrow as pa
    from narwhals.typing import IntoSeries

Levels = tuple[Hashable, ...]
_MOST_LISTED = 8


@dataclass(frozen=True, eq=False)
class Coded:
    """Labels as their positions among `levels`. A missing one has the code −1."""

    levels: Levels
    codes: np.ndarray

    @property
    def is_boolean(self) -> bool:
        return bool(self.levels) and all(isinstance(level, bool) for level in self.levels)

    def __getitem__(self, rows: np.ndarray | slice) -> "Coded":
        return Coded(self.levels, self.codes[rows])

    def used(self, rows: np.ndarray | None = None) -> Levels:
        """The levels that occur, in order, among all rows or those of a mask."""
        codes = self.codes if rows is None else self.codes[rows]
        counts = np.bincount(codes.ravel() + 1, minlength=len(self.levels) + 1)
        return tuple(self.levels[code] for code in np.flatnonzero(counts[1:]))

    def among(self, levels: Sequence[Hashable]) -> "Coded":
        """Coded by other levels. A label that is none of them becomes missing."""
        position = {level: code for code, level in enumerate(levels)}
        table = np.array([position.get(level, -1) for level in self.levels] + [-1], np.int32)
        return Coded(tuple(levels), table[self.codes])

    def matched(self, name: str, levels: Levels) -> "Coded":
        """Coded by the levels of a fit, which must hold every label."""
        known = set(levels)
        if unseen := [level for level in self.used() if level not in known]:
            raise ValueError(
                f"{name} holds {listed(unseen)}, not among its levels {listed(levels)}"
            )
        return self.among(levels)

    def numbers(self) -> np.ndarray:
        """The levels' own values, with NaN for missing."""
        return np.array([*self.levels, np.nan], float)[self.codes]


Column = np.ndarray | Coded


def is_series(values: object) -> bool:
    """Whether this is a column of pandas or Polars. Asking imports neither."""
    return hasattr(type(values), "to_frame") or hasattr(type(values), "factorize")


def read_column(name: str, values: object) -> Column:
    """Numbers, with NaN for missing, or else coded strings, booleans or categories."""
    column, is_categorical = _read(values)
    if not isinstance(column, Coded):
        return column
    if column.is_boolean:
        return column.among((False, True))
    if is_categorical:
        return column
    if all(isinstance(level, Real | Decimal) for level in column.levels):
        return column.numbers()
    if all(isinstance(level, str) for level in column.levels):
        return column
    kinds = " and ".join(sorted({type(level).__name__ for level in column.levels}))
    raise ValueError(f"{name} must hold numbers, booleans, strings or categories, not {kinds}")


def read_numbers(name: str, values: object) -> np.ndarray:
    """A column that must be numbers. Booleans count as 0 and 1."""
    column = read_column(name, values)
    if not isinstance(column, Coded):
        return column
    if any(not isinstance(level, Real) for level in column.used()):
        raise ValueError(f"{name} must hold numbers, not the labels {listed(column.used())}")
    return column.among(column.used()).numbers()


def code_labels(values: object) -> Coded:
    """Code any values, numbers included: categories in their own order, the rest sorted."""
    column = _read(values)[0]
    if isinstance(column, Coded):
        return column
    levels, codes = np.unique(column, return_inverse=True)
    # A whole number is the same level, with the same name, whether or not NaN made it a float.
    whole = [int(x) if isinstance(x, float) and x.is_integer() else x for x in levels.tolist()]
    return _tidied(whole, codes.reshape(column.shape))


def missing(column: Column) -> np.ndarray:
    """Which rows lack a value."""
    gaps = column.codes < 0 if isinstance(column, Coded) else np.isnan(column)
    return np.asarray(gaps.any(axis=tuple(range(1, gaps.ndim))))


def listed(items: Sequence[object]) -> str:
    """The first few items, for a message."""
    more = f" and {len(items) - _MOST_LISTED} more" if len(items) > _MOST_LISTED else ""
    return ", ".join(map(repr, items[:_MOST_LISTED])) + more


def _read(values: object) -> tuple[Column, bool]:
    """The column, and whether its type is categorical."""
    if isinstance(values, Coded):
        return values, True
    if hasattr(type(values), "factorize"):
        return _from_pandas(values)
    if hasattr(getattr(values, "type", None), "index_type"):
        return _from_dictionary(values), True
    if is_series(values) or hasattr(type(values), "chunks"):
        return _from_narwhals(cast("IntoSeries", values))
    if isinstance(values, np.ma.MaskedArray):
        values = np.where(np.ma.getmaskarray(values), np.array(None), values.data)
    array = np.asarray(values)
    if array.dtype.kind in "iuf":
        return array, False
    if array.dtype.kind == "b":
        return Coded((False, True), array.astype(np.int32)), False
    # From the values, since NumPy turns a NaN among strings into a string.
    items = (array if array.dtype.kind in "mM" else np.asarray(values, object)).ravel().tolist()
    position = {item: code for code, item in enumerate(dict.fromkeys(items))}
    codes = np.fromiter(map(position.__getitem__, items), np.int32, len(items))
    return _tidied(list(position), codes.reshape(array.shape)), False


def _from_pandas(values: object) -> tuple[Column, bool]:
    import pandas as pd

    series = values if isinstance(values, pd.Series) else pd.Series(values, copy=False)
    if series.dtype.kind in "iuf":
        gaps = series.dtype.kind == "f" or series.hasnans
        return (series.to_numpy(float, na_value=np.nan) if gaps else series.to_numpy()), False
    if hasattr(getattr(series.dtype, "pyarrow_dtype", None), "index_type"):
        return _from_dictionary(series.array.__arrow_array__()), True
    if isinstance(series.dtype, pd.CategoricalDtype):
        levels, codes = series.cat.categories.tolist(), series.cat.codes.to_numpy()
        return Coded(tuple(levels), codes.astype(np.int32)), True
    codes, levels = series.factorize()
    return _tidied(levels.tolist(), codes), False


def _from_narwhals(values: "IntoSeries") -> tuple[Column, bool]:
    import narwhals as nw

    series = nw.from_native(values, series_only=True)
    if series.dtype.is_integer() and not series.null_count():
        return series.to_numpy(), False
    if series.dtype.is_numeric():
        return series.cast(nw.Float64).to_numpy(), False
    if series.null_count() == len(series):
        return np.full(len(series), np.nan), False
    dtype, is_categorical = series.dtype, series.dtype in (nw.Categorical, nw.Enum)
    series = series.cast(nw.String) if is_categorical else series
    levels = series.drop_nulls().unique().to_list()
    codes = series.replace_strict(levels, list(range(len(levels))), return_dtype=nw.Int32)
    coded = _tidied(levels, codes.fill_null(-1).to_numpy())
    return coded.among(dtype.categories) if isinstance(dtype, nw.Enum) else coded, is_categorical


def _from_dictionary(values: "pa.Array | pa.ChunkedArray") -> Coded:
    """Arrow's categories, whose order counts only if they say that it does."""
    array = values.combine_chunks() if hasattr(values, "chunks") else values
    levels, codes = array.dictionary.to_pylist(), array.indices.cast("int32").fill_null(-1)
    coded = _tidied(levels, codes.to_numpy())
    return coded.among([x for x in levels if x is not None]) if array.type.ordered else coded


def _tidied(levels: Sequence[Hashable], codes: np.ndarray) -> Coded:
    """With plain Python levels, sorted, and none that stands for a missing value."""
    plain = [level.item() if isinstance(level, np.generic) else level for level in levels]
    present = [level for level in plain if not _is_missing(level)]
    try:
        present.sort()
    except TypeError:
        present.sort(key=repr)
    return Coded(tuple(plain), codes).among(present)


def _is_missing(level: object) -> bool:
    # NaN differs from itself, and pandas' NA will not say.
    return level is None or (level == level) is not True
