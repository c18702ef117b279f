"""How a user's labelled data became numbers, so that new data can go the same way."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from ..backend.arrays import Array
from ..matrices.sparse import Sparse
from ..models.model import Model
from .labels import Coded, Levels, listed

DesignMatrix: TypeAlias = Array | Sparse
# Each term's name, and the positions of its columns in X.
TermColumns = tuple[tuple[str, tuple[int, ...]], ...]


class Encoded(NamedTuple):
    """A table's rows as a matrix."""

    X: DesignMatrix
    missing: np.ndarray  # the rows that lack a value which X cannot show as NaN
    offset: np.ndarray | None = None  # (rows, columns), if the table holds the offset


class Encoder(Protocol):
    """Turns a table into X. It is hashable, and `storage` has a record for it."""

    @property
    def names(self) -> tuple[str, ...]:
        """The names of X's columns."""

    @property
    def terms(self) -> TermColumns:
        """The groups of columns that belong together."""

    @property
    def transforms(self) -> bool:
        """Whether an array of the table's own numbers could be mistaken for X."""

    def encode(self, table: object, read_offset: bool = True) -> Encoded:
        """Every row of a frame or a dict of columns, matched by name."""


@dataclass(frozen=True)
class Coding:
    """What is known of the data beyond its numbers. For plain arrays, nothing."""

    encoder: Encoder | None = None
    response: str | None = None  # its name
    levels: Levels | None = None  # the response's labels, in the order of their codes
    formula: str | None = None
    dropped: int = 0  # rows left out for their missing values
    clustered: bool = False


def code_response(
    model: Model, y: Coded, counted: np.ndarray | None, levels: Levels | None = None
) -> tuple[np.ndarray, Levels]:
    """A labelled response as codes, NaN if missing, and the labels in order of their codes."""
    used = y.used(counted)
    levels = levels or _response_levels(model, used, y.is_boolean)
    if unknown := [label for label in used if label not in levels]:
        raise ValueError(f"y must be one of {listed(levels)}, but holds {listed(unknown)}")
    codes = y.among(levels).codes
    return np.where(codes < 0, np.nan, codes).astype(np.float32), levels


def _response_levels(model: Model, used: Levels, is_boolean: bool) -> Levels:
    count = len(model.classes) if model.classes else 2
    if model.classes and model.classes != tuple(range(count)):
        return model.classes
    if is_boolean and count == 2:
        return False, True
    if len(used) == count:
        return used
    if model.classes and set(used) <= set(model.classes):
        return model.classes
    advice = (
        f"has {count} classes"
        if model.classes
        else "takes numbers or two levels; for more, use a model of classes such as softmax"
    )
    raise ValueError(
        f"y has {len(used)} level{'s' * (len(used) != 1)} ({listed(used)}), "
        f"but the {model.name} model {advice}"
    )
