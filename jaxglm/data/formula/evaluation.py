"""The value of each factor of a formula, on the rows that have every column it needs."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from formulaic.materializers.types import FactorValues
from formulaic.transforms import TRANSFORMS, identity
from formulaic.utils.cast import as_columns
from formulaic.utils.layered_mapping import LayeredMapping
from formulaic.utils.stateful_transforms import stateful_eval

from ..labels import Coded, Column, Levels, code_labels, missing, read_column
from .parsing import Factor


@dataclass(frozen=True)
class Value:
    """A factor's value: one column, or several by name, and what `C()` was told of it."""

    columns: Column | dict[Hashable, np.ndarray]
    contrasts: object = None
    levels: Levels | None = None

    @property
    def width(self) -> int:
        """The number of its columns, or of its levels."""
        if isinstance(self.columns, Coded):
            return len(self.columns.levels)
        return len(self.columns) if isinstance(self.columns, dict) else 1

    @property
    def missing(self) -> np.ndarray:
        if isinstance(self.columns, dict):
            return missing(np.column_stack(list(self.columns.values())))
        return missing(self.columns)

    def __getitem__(self, rows: np.ndarray | slice) -> "Value":
        columns = self.columns
        if isinstance(columns, dict):
            return Value({name: column[rows] for name, column in columns.items()})
        return Value(columns[rows], self.contrasts, self.levels)


def _categorical(
    values: object, contrasts: object = None, *, levels: Iterable[Hashable] | None = None
) -> Value:
    """`C()`. Coding waits until the rows to drop are known, and with them the unused levels."""
    return Value(code_labels(values), contrasts, None if levels is None else tuple(levels))


# A lag would skip over the rows that were dropped, and hashing brings its own coding.
_FUNCTIONS = {name: TRANSFORMS[name] for name in TRANSFORMS.keys() - {"lag", "hashed"}} | {
    "C": _categorical,
    "offset": identity,
    "sqrt": np.sqrt,
    "log1p": np.log1p,
}


@dataclass(frozen=True)
class Scope:
    """What factors read besides the data. `state` is filled by the first evaluation."""

    variables: Mapping[str, object]
    state: dict[str, object] = field(default_factory=dict)

    def evaluate(
        self, factors: Iterable[Factor], columns: Mapping[str, Column], rows: np.ndarray
    ) -> dict[Factor, Value]:
        """Each factor on the rows at these positions, where no column is missing."""
        data = LayeredMapping({k: _series(v[rows]) for k, v in columns.items()}, name="data")
        names = LayeredMapping(data, self.variables, _FUNCTIONS)
        values = {}
        for factor in factors:
            try:
                if factor.is_column:
                    result = data[factor.text]
                else:
                    with np.errstate(invalid="ignore", divide="ignore"):
                        result = stateful_eval(factor.text, names, {}, self.state, None)
                values[factor] = _as_value(factor.text, result, len(rows))
            except Exception as error:
                raise ValueError(f"cannot evaluate {factor.text}: {error}") from error
        return values


def scope_for(
    factors: Sequence[Factor], columns: Iterable[str], caller: Mapping[str, object], n: int
) -> Scope:
    """Keep those of the caller's variables that the factors name, as they are now."""
    names = {name for factor in factors for name in factor.names} - set(columns)
    as_values, variables = {name for factor in factors for name in factor.values}, {}
    for name in sorted(names):
        # Another library's scale() would keep no state, so the formula's own functions come first.
        if name not in caller or (name in _FUNCTIONS and name not in as_values):
            continue
        value = caller[name]
        shape = (len(value),) if isinstance(value, list) else getattr(value, "shape", None)
        if isinstance(shape, tuple) and shape[:1] == (n,):
            raise ValueError(
                f"the formula reads {name}, which has a value for each row but is not a column "
                "of data. Add it to data, so that predictions read it from the new rows"
            )
        variables[name] = value.copy() if isinstance(value, np.ndarray | list | dict) else value
    return Scope(variables)


def _series(column: Column) -> pd.Series:
    """A column as expressions see it, the same whichever library and type it came in."""
    if not isinstance(column, Coded):
        # Floats, since powers of small integer types overflow, unless that would merge labels.
        huge = column.dtype.kind in "iu" and np.abs(column).max(initial=0) > 2**53
        return pd.Series(column if huge else column.astype(float, copy=False), copy=False)
    if column.is_boolean:
        return pd.Series(column.numbers().astype(bool))
    return pd.Series(categorical(column))


def categorical(column: Coded) -> pd.Categorical:
    """Codes as pandas holds them."""
    return pd.Categorical.from_codes(column.codes, pd.Index(column.levels, tupleize_cols=False))


def _as_value(text: str, result: object, n: int) -> Value:
    if isinstance(result, Value):
        return result
    if isinstance(result, pd.Series) and not result.index.equals(pd.RangeIndex(n)):
        raise ValueError("it must give one value for each row, in order")
    spread = as_columns(result)
    spread = spread.__wrapped__ if isinstance(spread, FactorValues) else spread
    parts = list(spread.values()) if isinstance(spread, dict) else [spread]
    if any(np.shape(part) != (n,) for part in parts):
        raise ValueError("it must give one value for each row")
    if isinstance(spread, dict):
        return Value({name: np.asarray(part, float) for name, part in spread.items()})
    return Value(read_column(text, spread))
