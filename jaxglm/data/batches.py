"""A user's batches: taken in one by one, and regrouped into chunks of a set size."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np

from ..backend.arrays import Array
from ..matrices.sparse import Sparse
from ..models.model import Model
from .coding import Coding, DesignMatrix, code_response
from .frames import FrameEncoder, NamedColumns, is_frame
from .intake import Data, as_numbers, take_in
from .labels import Coded, Column, Levels, read_column

if TYPE_CHECKING:
    from tqdm import tqdm

# A chunk holds up to this many numbers of X.
CHUNK = 2**21
_FORMS = "(X, y), (X, y, weights), (X, y, weights, offset) or a dict with those keys"
_END = object()


class Batch(NamedTuple):
    X: object
    y: object
    weights: object = None
    offset: object = None


Numbered = Iterator[tuple[int, Batch]]


@dataclass(frozen=True)
class Origins:
    """The labels of a chunk's rows: where each came from."""

    table: np.ndarray  # each row's batch, and its position there

    def __getitem__(self, row: int) -> str:
        return f"{self.table[row, 1]} of batch {self.table[row, 0]}"


class Batches:
    """Rows that can be read again and again. `first` shows what all of them are like."""

    def __init__(self, source: object, model: Model, all_levels: bool, bar: "tqdm") -> None:
        if not callable(source) and (
            isinstance(source, Iterator) or not hasattr(source, "__iter__")
        ):
            raise ValueError(
                "batches must be a function that returns a new iterator at each call, since the "
                f"rows are read several times, not a {type(source).__name__}"
            )
        self._open: Callable[[], Iterable[object]] = source if callable(source) else lambda: source
        self._model, self._bar, self._x64 = model, bar, jax.enable_x64.value
        self._passes = 0
        number, batch = self._begin()
        coding = None
        with _blaming(number):
            has_labels = bool(_labelled_columns(model, batch))
        if has_labels:
            coding = _learn_levels(model, self._numbered(), all_levels)
            number, batch = self._begin()
        with _blaming(number):
            self.first = take_in(model, *batch, all_levels=all_levels, like=coding)
        self.columns = self.first.X.shape[1]
        self.chunk_size = 1 << max(CHUNK // max(self.columns, 8), 256).bit_length() - 1

    def chunks(self) -> Iterator[Data]:
        """One pass, in dense float64 chunks that do not depend on where the batches end.

        Each row is copied before the next batch is asked for, so a source may reuse its memory.
        """
        size, filled = self.chunk_size, 0
        chunk, origins = self._blank()
        for number, batch in self._numbered():
            data, done = self._take_in(number, batch), 0
            while count := min(size - filled, len(data.y) - done):
                into, rows = slice(filled, filled + count), slice(done, done + count)
                for target, source in zip(chunk.arrays, data.arrays, strict=True):
                    if isinstance(target, np.ndarray):
                        target[into] = 1 if source is None else _dense(source, rows)
                origins.table[into, 0] = number
                origins.table[into, 1] = np.arange(done, done + count)
                filled, done = filled + count, done + count
                if filled == size:
                    yield chunk
                    filled, (chunk, origins) = 0, self._blank()
        if filled:
            yield mapped(lambda array: array[:filled], chunk, row_labels=origins)

    def no_rows(self) -> Data:
        """A chunk without rows, which shows what the others are like."""
        return mapped(lambda array: array[:0], self._blank()[0])

    def _blank(self) -> tuple[Data, Origins]:
        def zeros(like: DesignMatrix) -> np.ndarray:
            return np.zeros((self.chunk_size, *like.shape[1:]))

        first, origins = self.first, Origins(np.empty((self.chunk_size, 2), int))
        X, y, weights = map(zeros, (first.X, first.y, np.ones(1)))
        offset = None if first.offset is None else zeros(first.offset)
        return Data(X, y, weights, offset, row_labels=origins, coding=first.coding), origins

    def _take_in(self, number: int, batch: Batch) -> Data:
        first = self.first
        with _blaming(number):
            data = take_in(self._model, *batch, like=first.coding)
            if data.X.shape[1] != self.columns:
                raise ValueError(f"X has {data.X.shape[1]} columns, after {self.columns} before")
            for name in ("weights", "offset"):
                if (getattr(data, name) is None) != (getattr(first, name) is None):
                    raise ValueError(f"{name} must be given in every batch or in none")
            if data.coding.levels != first.coding.levels:
                raise ValueError("y must hold the same kind of value in every batch")
            if (data.coding.encoder is None) != (first.coding.encoder is None):
                raise ValueError("X must be a frame in every batch or in none")
        return data

    def _begin(self) -> tuple[int, Batch]:
        """Start a pass and look at its first batch. `_numbered` goes on with that pass."""
        batches = self._read()
        first = next(batches, None)
        if first is None:
            again = " on a second pass: it must return a new iterator at each call"
            raise ValueError("batches gave no rows" + again * (self._passes > 1))
        self._begun: Numbered | None = chain([first], batches)
        return first

    def _numbered(self) -> Numbered:
        batches, self._begun = self._begun or self._read(), None
        return batches

    def _read(self) -> Numbered:
        """The batches that have rows, with their numbers."""
        self._passes += 1
        self._bar.set_description(f"pass {self._passes}", refresh=False)
        self._bar.reset(total=self._bar.n or None)
        # The source is the user's code, so it runs in the user's precision.
        with jax.enable_x64(self._x64):
            items = enumerate(self._open())
        while True:
            with jax.enable_x64(self._x64):
                number, item = next(items, (0, _END))
            if item is _END:
                return
            with _blaming(number):
                batch = _as_batch(item)
            if (count := _length(batch.X)) != 0 or _length(batch.y) != 0:
                yield number, batch
                self._bar.update(count)


def mapped(fn: Callable[..., Array], *chunks: Data, row_labels: Origins | None = None) -> Data:
    """`fn` applied to the chunks' X, then to their y, weights and offset."""
    X, y, weights, offset = jax.tree.map(fn, *(chunk.arrays for chunk in chunks))
    return replace(chunks[0], X=X, y=y, weights=weights, offset=offset, row_labels=row_labels)


@contextmanager
def _blaming(number: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"batch {number}: {error}") from None


def _as_batch(item: object) -> Batch:
    if isinstance(item, Mapping) and {"X", "y"} <= set(item) <= set(Batch._fields):
        return Batch(**item)
    if isinstance(item, tuple | list) and 2 <= len(item) <= len(Batch._fields):
        return Batch(*item)
    keys = f" with the keys {list(item)}" if isinstance(item, Mapping) else ""
    size = f" of {len(item)} items" if isinstance(item, tuple | list) else ""
    raise ValueError(f"a batch must be {_FORMS}, not a {type(item).__name__}{keys}{size}")


def _length(value: object) -> int | None:
    shape = (len(value),) if isinstance(value, list | tuple) else getattr(value, "shape", ())
    return shape[0] if shape else None


def _dense(array: DesignMatrix, rows: slice) -> np.ndarray:
    if isinstance(array, Sparse):
        return array.window(rows.start, rows.stop - rows.start).toarray()
    return np.asarray(array)[rows]


def _labelled_columns(model: Model, batch: Batch) -> dict[tuple[Hashable, ...], Coded]:
    """X's factors, each under ("X", name), and y under ("y",) if it holds labels."""
    columns: dict[tuple[Hashable, ...], Column] = {}
    if is_frame(batch.X):
        for name, values in NamedColumns(batch.X, "X").columns.items():
            columns["X", name] = read_column(f"X's column {name!r}", values)
    if model.responses == 1 and batch.y is not None and not is_frame(batch.y):
        columns["y",] = read_column("y", batch.y)
    return {key: c for key, c in columns.items() if isinstance(c, Coded) and not c.is_boolean}


def _learn_levels(model: Model, batches: Numbered, all_levels: bool) -> Coding:
    """A pass that finds the levels of all the rows, since the first batch may lack some.

    They are sorted, unless every batch lists the same ones in one order, as categories do.
    """
    orders: dict[tuple[Hashable, ...], Levels | None] = {}
    used: dict[tuple[Hashable, ...], set[Hashable]] = {}
    names = None
    for number, batch in batches:
        with _blaming(number):
            if names is None and is_frame(batch.X):
                names = list(NamedColumns(batch.X, "X").columns)
            weights = (
                None if batch.weights is None else as_numbers("weights", batch.weights).ravel()
            )
            for key, column in _labelled_columns(model, batch).items():
                if orders.setdefault(key, column.levels) != column.levels:
                    orders[key] = None
                if weights is not None and len(weights) != len(column.codes):
                    raise ValueError(f"weights has {len(weights)} rows, not {len(column.codes)}")
                counted = None if weights is None else np.asarray(weights) != 0
                used.setdefault(key, set()).update(column.used(counted))
    levels = {
        key: tuple(level for level in orders[key] or sorted(seen) if level in seen)  # type: ignore[type-var]
        for key, seen in used.items()
    }
    coding = Coding()
    if names is not None:
        columns = tuple((name, levels.get(("X", name))) for name in names)
        coding = Coding(FrameEncoder(columns, all_levels))
    if labels := levels.get(("y",)):
        response = Coded(labels, np.arange(len(labels)))
        coding = replace(coding, levels=code_response(model, response, None)[1])
    return coding
