"""`Path`: the coefficients at each α, the choices that cross-validation makes, and their plots."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..backend.arrays import Array
from ..backend.optional import require
from ..backend.pickling import Record, Reduced, reduced
from ..data.intake import Data
from ..fitting.goodness import Totals
from ..fitting.options import Options
from ..models.model import Model
from ..problem.penalties import ElasticNet
from ..storage.rows import rows_from, rows_record
from .fit import fit_data
from .result import Fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LABELS = 10


class PathArguments(NamedTuple):
    """What a path was asked to fit. Its penalty's α holds the factors."""

    model: Model
    data: Data
    options: Options
    l1_ratio: float


class Validation(NamedTuple):
    """The held-out mean NLL and the training fit's status, each (folds, alphas)."""

    losses: np.ndarray
    status: np.ndarray
    weights: np.ndarray  # of the folds

    @property
    def mean(self) -> np.ndarray:
        """The mean loss of a held-out row, at each α."""
        return np.average(self.losses, axis=0, weights=self.weights)

    @property
    def se(self) -> np.ndarray:
        """The standard error of `mean`, from its spread over the folds."""
        with np.errstate(invalid="ignore"):
            spread = np.average((self.losses - self.mean) ** 2, axis=0, weights=self.weights)
        return np.sqrt(spread / (len(self.losses) - 1))


@dataclass(frozen=True, eq=False, repr=False)
class Path:
    """Fits for a falling sequence of α. Each array's first axis runs over `alphas`."""

    alphas: np.ndarray
    _fits: Fit
    validation: Validation | None
    _arguments: PathArguments

    @property
    def names(self) -> tuple[str, ...]:
        return self._fits.names

    @property
    def params(self) -> Array:
        return self._fits.params

    @property
    def intercept(self) -> Array:
        return self._fits.intercept

    @property
    def coef(self) -> Array:
        return self._fits.coef

    @property
    def extra(self) -> dict[str, Array]:
        return self._fits.extra

    @property
    def status(self) -> Array | int:
        return self._fits.status

    @property
    def n_iter(self) -> Array | int:
        return self._fits.n_iter

    @property
    def alpha_min(self) -> float:
        """The α with the least held-out loss."""
        return float(self.alphas[self._validated().mean.argmin()])

    @property
    def alpha_1se(self) -> float:
        """The largest α whose held-out loss is within one standard error of the least."""
        mean, se = self._validated().mean, self._validated().se
        return float(self.alphas[(mean <= (mean + se)[mean.argmin()]).argmax()])

    def fit(self, alpha: float | str = "min") -> Fit:
        """The whole `Fit` to all rows, at `"min"`, `"1se"` or any value of α."""
        if isinstance(alpha, str):
            if alpha not in ("min", "1se"):
                raise ValueError(f'alpha must be "min", "1se" or a number, not {alpha!r}')
            alpha = self.alpha_min if alpha == "min" else self.alpha_1se
        model, data, options, l1_ratio = self._arguments
        assert options.penalty is not None
        penalty = ElasticNet(alpha * np.asarray(options.penalty.alpha), l1_ratio)
        return fit_data(model, data, replace(options, penalty=penalty))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each coefficient against α, and name the first to leave zero. Returns the axes."""
        ax, coef = self._axes(ax, "coefficient"), np.asarray(self.coef)
        description = self._fits.description
        names = description.column_names
        if coef.ndim == 3:
            names = tuple(f"{x}: {eta}" for x in names for eta in description.predictor_names)
        curves = coef.reshape(len(coef), -1).T
        order = np.lexsort([-np.abs(curves[:, -1]), (curves != 0).argmax(axis=1)])
        order = order[curves[order].any(axis=1)]
        named, rest = order[:_MOST_LABELS], order[_MOST_LABELS:]
        ax.plot(self.alphas, curves[rest].T, color="0.8", linewidth=0.6)
        lines = ax.plot(self.alphas, curves[named].T)
        self._mark_choices(ax)
        if lines:
            legend = ax.legend(lines, [names[j] for j in named], fontsize="small")
            for text in legend.get_texts():
                text.set(parse_math=False, usetex=False)
        return ax

    def plot_cv(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the held-out loss against α, with a band of one standard error. Returns the axes."""
        mean, se = self._validated().mean, self._validated().se
        ax = self._axes(ax, "held-out mean NLL")
        (line,) = ax.plot(self.alphas, mean)
        ax.fill_between(self.alphas, mean - se, mean + se, color=line.get_color(), alpha=0.2, lw=0)
        self._mark_choices(ax)
        return ax

    def __repr__(self) -> str:
        span = (
            f"{len(self.alphas)} values of alpha from {self.alphas[0]:.3g} to {self.alphas[-1]:.3g}"
        )
        if self.validation is not None and np.isfinite(self.validation.mean).any():
            span += f", alpha_min={self.alpha_min:.3g}, alpha_1se={self.alpha_1se:.3g}"
        return f"Path({self._fits.model.name}, {span})"

    def __reduce__(self) -> Reduced:
        model, data, options, l1_ratio = self._arguments
        assert isinstance(options.penalty, ElasticNet)
        record = {
            "alphas": self.alphas,
            "fits": replace(self._fits, totals=Totals(None, None)),  # a path never sums them
            "validation": self.validation and self.validation._asdict(),
            "model": model,
            "rows": rows_record(data),
            "intercept": options.intercept,
            "factors": options.penalty.alpha,
            "solver": options.solver,
            "l1_ratio": l1_ratio,
        }
        return reduced("path", record)

    @classmethod
    def _from_record(cls, record: Record) -> "Path":
        fits, l1_ratio = record["fits"], record["l1_ratio"]
        validation = record["validation"] and Validation(**record["validation"])
        penalty = ElasticNet(record["factors"], l1_ratio)
        options = Options(intercept=record["intercept"], penalty=penalty, solver=record["solver"])
        data = rows_from(record["rows"], fits.description.coding)
        arguments = PathArguments(record["model"], data, options, l1_ratio)
        return cls(record["alphas"], fits, validation, arguments)

    def _validated(self) -> Validation:
        if self.validation is None:
            raise ValueError("this path was not cross-validated; pass cv=5, say, to jg.path")
        if not np.isfinite(self.validation.mean).any():
            raise ValueError("no alpha gives every held-out row a finite loss")
        return self.validation

    def _axes(self, ax: "Axes | None", label: str) -> "Axes":
        ax = require("matplotlib.pyplot", "plot").subplots()[1] if ax is None else ax
        ax.set(xscale="log", xlabel="α", ylabel=label)
        return ax

    def _mark_choices(self, ax: "Axes") -> None:
        if self.validation is None:
            return
        for name, alpha, side in ("min", self.alpha_min, "right"), ("1se", self.alpha_1se, "left"):
            ax.axvline(alpha, color="0.3", linestyle=":", linewidth=1)
            place = ax.get_xaxis_transform()
            ax.text(alpha, 0.98, f" {name} ", fontsize="small", transform=place, ha=side, va="top")
