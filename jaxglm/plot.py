"""Pictures of fits. Each function draws on a matplotlib `ax`, or a new one, and returns it."""

from collections.abc import Hashable, Mapping, Sequence
from statistics import NormalDist
from typing import TYPE_CHECKING, Literal, TypedDict

import numpy as np

from .api.functions import Result
from .api.result import Fit
from .backend.optional import require
from .data.frames import NamedColumns, is_table, shared_index
from .data.intake import as_numbers
from .data.labels import code_labels, read_numbers
from .inference import needs
from .inference.distributions import critical_value, upper_share
from .inference.naming import position_of
from .output.page import printable
from .output.table import full_names, parameter_table

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

__all__ = ["coefficients", "convergence", "decision_boundary", "profile", "residuals"]


class _LineStyle(TypedDict):
    color: str
    linewidth: float
    linestyle: str
    zorder: int


_GUIDE = _LineStyle(color="0.55", linewidth=0.9, linestyle="--", zorder=1)
_GRID = 400
_MARKERS = "o^sDvP*X"
_Run = Fit | Result


def convergence(
    results: _Run | Mapping[str, _Run], *, gap: bool = True, ax: "Axes | None" = None
) -> "Axes":
    """The loss at each iterate of a solver that had `history=True`.

    Args:
        results: A result of `fit` or `minimize`, or a dict of them by name.
        gap: Whether to show the excess over the least loss of all, on a log scale.
    """
    runs = results if isinstance(results, Mapping) else {"": results}
    if not runs or any(run.history is None for run in runs.values()):
        raise ValueError("there is no history to draw: give the solver history=True")
    losses = [np.asarray(run.history.loss, float) for run in runs.values() if run.history]
    if any(loss.ndim != 1 for loss in losses):
        raise ValueError("a plot needs a single fit, not a batch: index it")
    least = min(loss[np.isfinite(loss)].min(initial=np.inf) for loss in losses)
    ax, lines = _axes(ax), []
    for loss in losses:
        # A run that reaches the least loss ends on the floor that rounding sets.
        floor = np.finfo(float).eps * max(abs(least), abs(loss[0] - least)) or 1
        shown = np.maximum(loss - least, floor) if gap else loss
        lines += ax.plot(shown, marker="o" if len(loss) <= 40 else "", markersize=4)
    ax.set(xlabel="iteration", ylabel="loss above the least" if gap else "loss")
    ax.set_yscale("log" if gap else "linear")
    ax.locator_params(axis="x", integer=True)
    if isinstance(results, Mapping):
        _legend(ax, lines, list(runs))
    return ax


def coefficients(
    fit: Fit, *, level: float = 0.95, intercept: bool = False, ax: "Axes | None" = None
) -> "Axes":
    """Each coefficient with its Wald interval. One without an estimate is labelled with why."""
    needs.single(fit, "a plot")
    table = parameter_table(fit, level)
    layout = fit.description.layout
    rows = np.arange(layout.n_coefs - layout.first)
    if layout.intercept and not intercept:
        rows = rows[rows % len(fit.names) > 0]
    names, notes, places = full_names(table), table["note"][rows], np.arange(len(rows))
    ax, drawn = _axes(ax), notes == ""
    ax.axvline(0, **_GUIDE)
    (points,) = ax.plot(table["estimate"][rows][drawn], places[drawn], "o", markersize=5)
    if "lower" in table:
        ends = (table[end][rows][drawn] for end in ("lower", "upper"))
        ax.hlines(places[drawn], *ends, color=points.get_color())
    labels = [names[row] + f" ({note})" * bool(note) for row, note in zip(rows, notes, strict=True)]
    ax.set_yticks(places, [_plain(label) for label in labels])
    ax.set_ylim(max(len(rows), 1) - 0.5, -0.5)
    ax.set_xlabel("estimate" + f", with {100 * level:g}% interval" * ("lower" in table))
    return ax


def residuals(
    fit: Fit, against: str = "fitted", *, kind: str = "deviance", ax: "Axes | None" = None
) -> "Axes":
    """Residuals of a `kind` against `"fitted"` values, `"normal"` quantiles or `"leverage"`.

    The fitted values are on the scale of η. Against leverage, a point's area grows with its
    Cook's distance. Rows of weight zero are left out.
    """
    if against not in ("fitted", "normal", "leverage"):
        raise ValueError(f'against must be "fitted", "normal" or "leverage", not {against!r}')
    values = np.asarray(fit.residuals(kind))
    if values.ndim > 1 or (against == "fitted" and fit.model.predictors > 1):
        raise ValueError("this plot needs one residual and one linear predictor for each row")
    keep = np.asarray(fit.observed("a plot").rows.row_weights) != 0
    values, n = values[keep], int(keep.sum())
    area: float | np.ndarray = float(np.clip(4000 / n, 3, 18))
    if against == "fitted":
        x, label = np.ravel(fit.linear_predictor)[keep], "linear predictor"
    elif against == "leverage":
        x, label = np.asarray(fit.leverage())[keep], "leverage (area shows Cook's distance)"
        distance = np.nan_to_num(np.asarray(fit.cooks_distance())[keep], posinf=0)
        area = area / 2 + 150 * distance / (distance.max() or 1)
    else:
        values, label = np.sort(values), "normal quantile"
        x = np.vectorize(NormalDist().inv_cdf)((np.arange(n) + 0.5) / n)
    ax = _axes(ax)
    ax.scatter(x, values, s=area, alpha=0.6, linewidths=0, rasterized=n > 5000)
    if against == "normal":
        quartile, (low, high) = NormalDist().inv_cdf(0.75), np.nanquantile(values, [0.25, 0.75])
        ax.axline((-quartile, low), (quartile, high), **_GUIDE)
    else:
        ax.axhline(0, **_GUIDE)
    ax.set(xlabel=label, ylabel=f"{kind} residual")
    return ax


def profile(fit: Fit, name: str | int, *, level: float = 0.95, ax: "Axes | None" = None) -> "Axes":
    """A parameter's profile likelihood beside the Wald parabola, cut at an interval's level."""
    path = fit.profile(name, level=(3 + upper_share(level)) / 4, points=31)
    ax = _axes(ax)
    lines, labels = ax.plot(path.values, path.signed_root**2), ["profile"]
    limits = ax.get_ylim()
    if fit.estimate.cov is not None:
        error = np.sqrt(np.diagonal(fit.estimate.cov)[position_of(fit, name)])
        lines += ax.plot(path.values, ((path.values - path.estimate) / error) ** 2, ":")
        labels.append("Wald")
    lines.append(ax.axhline(float(critical_value(level, None, None)) ** 2, **_GUIDE))
    _legend(ax, lines, [*labels, f"{100 * level:g}% level"], loc="upper center")
    ax.set(xlabel=_plain(path.name), ylabel="rise in −2 log-likelihood", ylim=limits)
    return ax


def decision_boundary(fit: Fit, X: object, y: object, *, ax: "Axes | None" = None) -> "Axes":
    """The regions of each predicted class over two numeric columns, with the rows on top.

    For a formula, X is a frame of the two columns that it reads, and they may be transformed.
    """
    needs.single(fit, "a plot")
    shared_index(X=X, y=y)
    names, columns = _two_columns(fit, X)
    observed, classes = code_labels(y), fit.description.classes or (0, 1)
    if observed.codes.size != len(columns[0]):
        raise ValueError(f"y must have the {len(columns[0])} rows of X, not {observed.codes.size}")
    codes = observed.matched("y", classes).codes.ravel()
    grid = np.meshgrid(*map(_span, columns))
    flat = [axis.ravel() for axis in grid]
    by_name = is_table(X) and fit.description.coding.encoder
    rows = dict(zip(names, flat, strict=True)) if by_name else np.column_stack(flat)
    predicted = code_labels(fit.predict(rows, kind="class")).among(classes).codes
    ax, points = _axes(ax), []
    for code in range(len(classes)):
        inside, colour = (predicted == code).reshape(_GRID, _GRID).astype(float), f"C{code}"
        if inside.any():
            ax.contourf(*grid, inside, levels=[0.5, 1.5], colors=[colour], alpha=0.15)
        if inside.any() and not inside.all():
            ax.contour(*grid, inside, levels=[0.5], colors="0.3", linewidths=0.8)
        across, up = (column[codes == code] for column in columns)
        marker = _MARKERS[code % len(_MARKERS)]
        points.append(
            ax.scatter(across, up, s=18, color=colour, marker=marker, linewidths=0, zorder=3)
        )
    _legend(ax, points, list(classes), loc="upper left", framealpha=0.95)
    ax.set(xlabel=_plain(names[0]), ylabel=_plain(names[1]))
    return ax


def _two_columns(fit: Fit, X: object) -> tuple[list[Hashable], list[np.ndarray]]:
    if is_table(X):
        table = NamedColumns(X, "X")
        names = list(table.columns)
        columns = [read_numbers(f"X's column {k!r}", v) for k, v in table.columns.items()]
    else:
        names = list(fit.description.column_names)
        columns = list(np.atleast_2d(np.asarray(as_numbers("X", X), float).T))
    if len(columns) != 2:
        raise ValueError(f"X must have two columns to be drawn, not {len(columns)}")
    return names, columns


def _span(values: np.ndarray) -> np.ndarray:
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    margin = 0.05 * (high - low) or 1
    return np.linspace(low - margin, high + margin, _GRID)


def _axes(ax: "Axes | None") -> "Axes":
    return ax or require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]


def _legend(
    ax: "Axes",
    handles: Sequence["Artist"],
    labels: Sequence[object],
    loc: Literal["upper center", "upper left"] | None = None,
    framealpha: float | None = None,
) -> None:
    # The texts are set afterwards, as a legend leaves out a label that begins with an underscore.
    legend = ax.legend(handles, [" "] * len(handles), loc=loc, framealpha=framealpha)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(_plain(label))


def _plain(label: object) -> str:
    """Matplotlib would set what lies between dollar signs as mathematics."""
    return printable(str(label)).replace("$", r"\$")
