"""A model and its rows as the target of a check."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ..models import derived
from ..models.likelihood import Likelihood
from .target import Exact, Probe, Subset, Vector, show


def row_derivatives(likelihood: Likelihood, u: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
    """Each row's NLL, score and curvature, with the rows first."""
    return [np.moveaxis(np.asarray(part), -1, 0) for part in likelihood.derivatives(u.T, y.T, 2)]


class ModelTarget:
    """The summed NLL as a function of the coefficients, raveled, and then the extras.

    Autodiff gives each row's derivatives in one compiled call. They are summed here, in NumPy,
    because a check also needs their magnitudes, and any subset of rows without compiling again.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        X: np.ndarray,
        y: np.ndarray,
        y_as_given: np.ndarray,
        intercept: bool,
    ) -> None:
        self.likelihood, self.X, self.y, self.y_as_given = likelihood, X, y, y_as_given
        self.form, self.intercept = likelihood.form, intercept
        self.rows: int | None = len(X)
        columns, k = X.shape[1], self.form.predictors
        self.coefficients = columns * k
        size = self.coefficients + self.form.extras
        self.shape: tuple[int, ...] = (size,) if k == 1 or self.form.extras else (columns, k)
        self.slopes = (np.arange(size) >= k * intercept) & (np.arange(size) < self.coefficients)
        # Parameter j multiplies column `column[j]` to move a row's local parameter `slot[j]`.
        extras = np.arange(self.form.extras)
        self.slot = np.r_[np.tile(np.arange(k), columns), k + extras]
        self.column = np.r_[np.repeat(np.arange(columns), k), np.full_like(extras, columns)]
        self.padded = np.column_stack([X, np.ones(len(X))])
        self.probes: list[Probe] = []  # `probes_for` finds them, by evaluating this target

    def local(self, point: Vector, X: np.ndarray | None = None) -> np.ndarray:
        """Each row's predictors and extras."""
        X = self.X if X is None else X
        theta, extras = np.split(point, [self.coefficients])
        eta = X @ theta.reshape(-1, self.form.predictors)
        return np.hstack([eta, np.broadcast_to(extras, (len(X), len(extras)))])

    def by_row(self, u: np.ndarray, y: np.ndarray | None = None) -> list[np.ndarray]:
        """The NLL, score and curvature of rows with the local parameters `u`."""
        return row_derivatives(self.likelihood, u, self.y if y is None else y)

    def exact(self, order: int, point: Vector, rows: Subset = None) -> Exact:
        nll, score, curvature = self.by_row(self.local(point))
        # How far rounding in Xθ moves a row, in units of eps.
        blur = np.minimum(self.local(abs(point), abs(self.X)), 1e5)
        if order == 0:
            start, start_score, _ = self._at_first_probe
            value, size = nll - start, abs(nll - start) + abs(start_score).sum(1) / 100
            reach = abs(nll) + abs(start) + (abs(score) * blur).sum(1)
        elif order == 1:
            value, size = score, abs(score)
            reach = np.einsum("nab,nb->na", abs(curvature), blur)
        else:
            value, size = curvature, abs(curvature) + _geometric(np.diagonal(curvature, 0, 1, 2))
            reach = size * blur.sum(1)[:, None, None] + _geometric(score)
        if rows is not None:
            size = size + size.mean(0)  # one row's terms may cancel
        return Exact(
            self.total(value, rows),
            self.total(size, rows, magnitudes=True),
            self.total(size + reach, rows, magnitudes=True),
        )

    def total(self, by_row: np.ndarray, rows: Subset = None, magnitudes: bool = False) -> Vector:
        """Σ nll, Xᵀs or XᵀWX, flat. With `magnitudes`, |X| stands for X."""
        chosen = slice(None) if rows is None else rows
        by_row, X = by_row[chosen], self.padded[chosen]
        X = abs(X) if magnitudes else X
        if by_row.ndim == 1:
            return by_row.sum(keepdims=True)
        if by_row.ndim == 2:
            return (X.T @ by_row)[self.column, self.slot]
        span = range(self.form.size)
        blocks = np.array([[(X.T * by_row[:, a, b]) @ X for b in span] for a in span])
        return blocks[self.slot[:, None], self.slot, self.column[:, None], self.column].ravel()

    def information(self, point: Vector) -> Vector | None:
        """The expected information where it can be derived, with NaN for unknown entries."""
        structure = self.likelihood.structure
        if not structure.has_expectation:
            return None
        by_row = self.likelihood.over_rows(derived.information, self.local(point).T)
        total = self.total(np.moveaxis(by_row, -1, 0))
        # Between two extras, an expectation needs more than the mean of y.
        unknown = (self.slot >= self.form.predictors) & (structure.classes is None)
        return np.where(np.outer(unknown, unknown).ravel(), np.nan, total)

    def arguments(self, point: Vector, rows: Subset) -> tuple[np.ndarray, ...]:
        chosen = slice(None) if rows is None else rows
        params = point.reshape(self.shape)
        return params.copy(), self.X[chosen].copy(), self.y_as_given[chosen].copy()

    def label(self, index: int) -> str:
        if index >= self.coefficients:
            return f"{index} ({self.local_names[self.slot[index]]})"
        place = ", ".join(map(str, np.unravel_index(index, self.shape)))
        place = f"({place})" if len(self.shape) > 1 else place
        return place + " (intercept)" * bool(self.intercept and self.column[index] == 0)

    @cached_property
    def local_names(self) -> list[str]:
        """What to call each of a row's local parameters."""
        k = self.form.predictors
        names = ["η"] if k == 1 else [f"η[{j}]" for j in range(k)]
        for name, shape in self.form.extra_shapes:
            names += [name + (str(list(i)) if i else "") for i in np.ndindex(shape)]
        return names

    def locate(self, point: Vector) -> str:
        eta = self.local(point)[:, : self.form.predictors]
        return f"params = {show(point)}, where η spans {eta.min():.3g} to {eta.max():.3g}"

    def orders(self) -> Iterator[tuple[Vector, str]]:
        k, is_extra = self.form.predictors, self.slot >= self.form.predictors
        blocks = {
            "": self.column,
            "lists the coefficients predictor by predictor (the transpose)": self.slot,
        }
        columns = {"": self.column}
        if self.intercept:
            columns["has the intercept last"] = np.where(self.column, self.column, self.X.shape[1])
        for block_words, block in blocks.items():
            for column_words, column in columns.items():
                for extra_words, group in {"": is_extra, "has the extras first": ~is_extra}.items():
                    major = block if block_words and k > 1 else column
                    words = [
                        block_words * (k > 1),
                        column_words,
                        extra_words * bool(is_extra.any()),
                    ]
                    yield np.lexsort([column, major, group]), " and ".join(filter(None, words))

    @cached_property
    def _at_first_probe(self) -> list[np.ndarray]:
        return self.by_row(self.local(self.probes[0].point))


def _geometric(values: np.ndarray) -> np.ndarray:
    """√|aᵢaⱼ| for each row's vector a."""
    roots = np.sqrt(abs(values))
    return roots[:, :, None] * roots[:, None, :]
