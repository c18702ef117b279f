"""Data frames as design matrices. In a large one, a factor's dummies are sparse."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, cast

import numpy as np

from ..matrices.sparse import Sparse
from .coding import Encoded, TermColumns
from .labels import Coded, Column, Levels, code_labels, listed, read_column, read_numbers

if TYPE_CHECKING:
    import pandas as pd
    from narwhals.typing import IntoDataFrame

# Up to this many numbers, dummies are spelled out, since dense products are then the faster.
SMALL = 2**20


def is_frame(value: object) -> bool:
    """Whether this is a frame of pandas, Polars or Arrow. Asking imports none of them."""
    return hasattr(type(value), "columns")


def is_table(value: object) -> bool:
    """Whether this is a frame, or a dict of columns."""
    return is_frame(value) or isinstance(value, Mapping)


class NamedColumns:
    """The columns of a frame or a dict, by name."""

    def __init__(self, source: object, argument: str) -> None:
        self.argument = argument
        if isinstance(source, Mapping):
            self.columns = dict(source)
            self.index = shared_index(**{f"column {k!r}": v for k, v in source.items()})
            shapes = {name: np.shape(values)[:1] for name, values in source.items()}
            if len(set(shapes.values())) != 1 or () in shapes.values():
                raise ValueError(f"{argument} must have columns of one length, not {shapes}")
            self.n_rows = next(iter(shapes.values()))[0]
            return
        import narwhals as nw

        try:
            frame = nw.from_native(cast("IntoDataFrame", source), eager_only=True)
        except TypeError:
            raise ValueError(
                f"{argument} must be a data frame in memory or a dict of columns, "
                f"not {type(source).__name__}"
            ) from None
        self.columns = {series.name: series.to_native() for series in frame.iter_columns()}
        self.index, self.n_rows = index_of(source), len(frame)

    def require(self, names: Iterable[Hashable]) -> None:
        """Raise, naming each of these columns that is not there."""
        if absent := [name for name in names if name not in self.columns]:
            raise ValueError(
                f"{self.argument} has no column {listed(absent)}; it has {listed([*self.columns])}"
            )


def index_of(value: object) -> "pd.Index | None":
    """The row labels of a pandas object, or None."""
    return getattr(value, "index", None) if hasattr(type(value), "iloc") else None


def shared_index(**inputs: object) -> "pd.Index | None":
    """The index of the pandas objects among these. Rows are paired by position, so it is one."""
    indexes = [(name, at) for name, value in inputs.items() if (at := index_of(value)) is not None]
    for name, index in indexes[1:]:
        first, expected = indexes[0]
        if not index.equals(expected):
            raise ValueError(
                f"{name} and {first} have different indexes, so their rows may not correspond. "
                "Align them, or pass .to_numpy() to pair rows by position"
            )
    return indexes[0][1] if indexes else None


def frame_numbers(name: str, frame: object) -> np.ndarray:
    """A frame of numbers as a matrix, in its own order of columns."""
    table = NamedColumns(frame, name)
    columns = [read_numbers(f"{name}'s column {k!r}", v) for k, v in table.columns.items()]
    return cast(np.ndarray, assemble(table.n_rows, columns))  # only factors make it sparse


def assemble(n: int, parts: Sequence[Column]) -> np.ndarray | Sparse:
    """Columns of numbers side by side with factors, each of which has a column for each level."""
    widths = [len(part.levels) if isinstance(part, Coded) else 1 for part in parts]
    *starts, total = accumulate(widths, initial=0)
    numeric = {at: p for at, p in zip(starts, parts, strict=True) if not isinstance(p, Coded)}
    factors = {
        at: p for at, p in zip(starts, parts, strict=True) if isinstance(p, Coded) and p.levels
    }
    if factors and n * total > SMALL:
        return Sparse.from_factors(n, total, numeric, {at: f.codes for at, f in factors.items()})
    X = np.zeros((n, total), order="F")
    for at, values in numeric.items():
        X[:, at] = values
    for at, factor in factors.items():
        rows = np.flatnonzero(factor.codes >= 0)
        X[rows, at + factor.codes[rows]] = 1
    return X


@dataclass(frozen=True)
class FrameEncoder:
    """The columns of the frame that a fit was given, each with its levels if it is a factor."""

    columns: tuple[tuple[Hashable, Levels | None], ...]
    all_levels: bool  # whether the first level has a column too
    transforms = False

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(name for column in self.columns for name in self._names_of(*column))

    @cached_property
    def terms(self) -> TermColumns:
        bounds = list(accumulate((len(self._names_of(*c)) for c in self.columns), initial=0))
        return tuple(
            (str(name), tuple(range(bounds[j], bounds[j + 1])))
            for j, (name, _) in enumerate(self.columns)
        )

    def encode(self, table: object, read_offset: bool = True) -> Encoded:
        source = NamedColumns(table, "X")
        source.require(name for name, _ in self.columns)
        parts: list[Column] = []
        for name, levels in self.columns:
            values, called = source.columns[name], f"X's column {name!r}"
            if levels is None:
                parts.append(read_numbers(called, values))
            else:
                parts.append(code_labels(values).matched(called, levels))
        gaps = [part.codes < 0 for part in parts if isinstance(part, Coded)]
        missing = np.any([np.zeros(source.n_rows, bool), *gaps], axis=0)
        return Encoded(self.matrix(source.n_rows, parts), missing)

    def matrix(self, n: int, parts: Sequence[Column]) -> np.ndarray | Sparse:
        """X, from the columns once they are read."""
        return assemble(
            n,
            [
                part.among(self._shown(levels or ())) if isinstance(part, Coded) else part
                for part, (_, levels) in zip(parts, self.columns, strict=True)
            ],
        )

    def _shown(self, levels: Levels) -> Levels:
        return levels if self.all_levels else levels[1:]

    def _names_of(self, name: Hashable, levels: Levels | None) -> list[str]:
        if levels is None:
            return [str(name)]
        return [f"{name}[{level}]" for level in self._shown(levels)]


def learn_frame(
    table: NamedColumns, counted: np.ndarray | None, all_levels: bool
) -> tuple[FrameEncoder, np.ndarray | Sparse]:
    """An encoder for this frame, and its X. Only the `counted` rows have a say in the levels."""
    columns, parts = [], []
    for name, values in table.columns.items():
        part = read_column(f"X's column {name!r}", values)
        if isinstance(part, Coded) and part.is_boolean:
            part = part.numbers()
        if isinstance(part, Coded):
            check_labelled(f"X's column {name!r}", part, counted, table.index)
        columns.append((name, part.used(counted) if isinstance(part, Coded) else None))
        parts.append(part)
    encoder = FrameEncoder(tuple(columns), all_levels)
    return encoder, encoder.matrix(table.n_rows, parts)


def check_labelled(
    name: str, column: Coded, counted: np.ndarray | None, index: "pd.Index | None"
) -> None:
    """Raise if a row that counts has no label."""
    gaps = column.codes < 0 if counted is None else (column.codes < 0) & counted
    if gaps.any():
        row = gaps.argmax() if index is None else index[gaps.argmax()]
        raise ValueError(f"{name} must label every row, but row {row} is missing")
