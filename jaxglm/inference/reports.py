"""The small results of an analysis: a test, estimates with intervals, and a table of tests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..backend.arrays import Array, Scalar
from ..backend.control import is_traced, pytree, static
from ..backend.optional import require
from .distributions import two_sided, upper_tail

if TYPE_CHECKING:
    import pandas as pd

_MOST_ROWS = 40


@pytree
class Test:
    """A χ² statistic on `df` degrees of freedom or, with `df_resid`, an F statistic."""

    statistic: Scalar
    df: int
    df_resid: Scalar | None
    pvalue: Array

    @classmethod
    def of(cls, chi_square: Scalar, df: int, df_resid: Scalar | None) -> "Test":
        """The test of a statistic that has been divided by the dispersion."""
        statistic = chi_square if df_resid is None else chi_square / df
        return cls(statistic, df, df_resid, upper_tail(statistic, df, df_resid))

    def __str__(self) -> str:
        name = f"χ²({self.df})" if self.df_resid is None else f"F({self.df}, {self.df_resid})"
        return f"{name} = {self.statistic:.5g}, p = {self.pvalue:.3g}"


@dataclass(frozen=True, repr=False)
class Table:
    """Named columns of numbers. `table[name]` is a column, which is NaN where it has no entry."""

    index: tuple[str, ...]
    columns: Mapping[str, np.ndarray]

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    def frame(self) -> "pd.DataFrame":
        """The table as a pandas frame."""
        return require("pandas", "formula").DataFrame(dict(self.columns), index=list(self.index))

    def __repr__(self) -> str:
        shown = [["", *self.index[:_MOST_ROWS]]] + [
            [name, *("" if np.isnan(x) else f"{x:.6g}" for x in values[:_MOST_ROWS])]
            for name, values in self.columns.items()
        ]
        widths = [max(map(len, cells)) for cells in shown]
        lines = [
            "  ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
            for label, *cells in zip(*shown, strict=True)
        ]
        hidden = len(self.index) - _MOST_ROWS
        return "\n".join(lines + [f"… and {hidden} more rows"] * (hidden > 0))


class Labels(NamedTuple):
    """What a table calls the first axis, and a last axis of classes."""

    rows: Sequence[str] | None = None
    classes: Sequence[object] | None = None


@pytree
class Interval:
    """Estimates, their standard errors and the ends of their intervals, all of one shape."""

    estimate: Array
    se: Array
    lower: Array
    upper: Array
    df_resid: Scalar | None  # of the t distribution, or None for the normal
    labels: Labels = static(default=Labels())

    @property
    def pvalue(self) -> Array:
        """The two-sided Wald test of zero."""
        with np.errstate(all="ignore"):
            return two_sided(self.estimate / self.se, self.df_resid)

    def table(self) -> Table:
        """One row for each estimate."""
        shape = np.shape(self.estimate)
        axes: list[Sequence[object]] = [range(size) for size in shape]
        if self.labels.rows is not None:
            axes[0] = self.labels.rows
        if self.labels.classes is not None and shape[-1:] == (len(self.labels.classes),):
            axes[-1] = self.labels.classes
        index = (
            ", ".join(str(axis[i]) for axis, i in zip(axes, at, strict=True))
            for at in np.ndindex(shape)
        )
        fields = ("estimate", "se", "lower", "upper")
        return Table(tuple(index), {name: np.ravel(getattr(self, name)) for name in fields})

    def frame(self) -> "pd.DataFrame":
        """The table as a pandas frame."""
        return self.table().frame()

    def __repr__(self) -> str:
        return "Interval(traced)" if is_traced(self) else repr(self.table())
