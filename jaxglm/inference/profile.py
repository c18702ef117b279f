"""The profile likelihood of one parameter, and the intervals that it gives."""

from typing import NamedTuple

import numpy as np

from ..backend.arrays import Array, PyTree
from ..backend.tolerances import HALF_DIGITS
from ..backend.warning import warn_caller
from ..problem.information import Information
from ..problem.objective import Objective
from ..status import FitWarning, Status
from . import needs
from .distributions import critical_value
from .naming import flat_names, position_of
from .record import FitRecord
from .refit import Minimum, Rebuilt, minimise, rebuilt, whitening

_HALVINGS = 3  # of a stride that leaves the model's domain
_DOUBLINGS = 40


class Profile(NamedTuple):
    """A parameter held at each of `values`, with all the others fitted again.

    `signed_root` squared is the rise in −2 log-likelihood, over the dispersion.
    """

    name: str
    values: np.ndarray
    signed_root: np.ndarray
    estimate: float


def profile(fit: FitRecord, name: str | int, level: float, points: int, X: object) -> Profile:
    """See `Fit.profile`."""
    position, cut = position_of(fit, name), float(critical_value(level, None, None))
    if not isinstance(points, int) or points < 2:
        raise ValueError(f"points must be a whole number of at least 2, not {points!r}")
    with fit.observed("a profile").precision.scope():
        problem, root = _prepared(fit, X)
        if not problem.free[position]:
            raise ValueError(f"{name!r} has no profile: it is aliased, so it was not estimated")
        path = _Path(fit, problem, root, position)
        ends = np.array([path.crossing(-cut), path.crossing(cut)])
        first, last = np.where(np.isfinite(ends), ends, [-3 * cut, 3 * cut])
        strides = np.linspace(first, last, points)
        heights = np.array([path.height(stride) for stride in strides])
    return Profile(flat_names(fit)[position], path.value(strides), heights, path.value(0.0))


def profile_intervals(fit: FitRecord, level: float, X: object, extras: bool) -> Array:
    """Both ends for each flat parameter: the extras, or else the coefficients. Others are NaN."""
    cut, precision = float(critical_value(level, None, None)), fit.observed("a profile").precision
    with precision.scope():
        problem, root = _prepared(fit, X)
        ends = np.full((2, len(root)), np.nan, precision.dtype)
        is_extra = fit.description.layout.is_extra
        for position in np.flatnonzero(problem.free & (is_extra == extras)).tolist():
            path = _Path(fit, problem, root, position)
            ends[:, position] = path.value(np.array([path.crossing(-cut), path.crossing(cut)]))
            if np.isnan(ends[:, position]).any():
                warn_caller(
                    f"the profile of {flat_names(fit)[position]} could not be followed to one end "
                    "of its interval, which is NaN: it may meet the edge of the model's domain",
                    FitWarning,
                )
        return precision.deliver(ends)


def _prepared(fit: FitRecord, X: object) -> tuple[Rebuilt, Array]:
    needs.maximum_likelihood(fit, "a profile")
    if (status := Status(int(fit.status))) != Status.CONVERGED:
        raise ValueError(
            f"a profile starts from a finite, interior optimum, but this fit is {status.name}"
        )
    problem = rebuilt(fit, X)
    observed = Information(expected=False)
    problem = problem._replace(rows=problem.rows.centred_once(problem.loss.scaling.centres))
    return problem, whitening(problem.objective, problem.point, problem.free, observed)[0]


class _Path:
    """The restricted fits along one parameter. A *stride* is a distance in standard errors."""

    def __init__(self, fit: FitRecord, problem: Rebuilt, root: Array, position: int) -> None:
        self.objective = problem.objective
        self.dispersion = float(needs.dispersion(fit, "a profile"))
        self.tolerance = HALF_DIGITS(root)
        direction, self.basis, error = _split(problem.objective, root, position)
        self.direction = direction * self.dispersion**0.5
        self.error = float(error) * self.dispersion**0.5
        self.estimate = float(np.asarray(fit.estimate.finite)[position])
        self.solved = {0.0: self._minimum(problem.point)}
        needs.digits(fit, self.solved[0.0].nll, "a profile")

    def value(self, stride: PyTree) -> PyTree:
        return self.estimate + stride * self.error

    def height(self, stride: float, halvings: int = _HALVINGS) -> float:
        """The signed root at a stride, or NaN if no restricted fit is found there."""
        while stride not in self.solved:
            nearest = min(self.solved, key=lambda known: abs(known - stride))
            start = self.solved[nearest].point + float(stride - nearest) * self.direction
            minimum = self._minimum(start)
            if minimum.found:
                self.solved[stride] = minimum
                break
            halvings -= 1
            if halvings < 0 or np.isnan(self.height((nearest + stride) / 2, 0)):
                return np.nan
        rise = 2 * float(self.solved[stride].nll - self.solved[0.0].nll) / self.dispersion
        return np.sign(stride) * max(rise, 0) ** 0.5

    def crossing(self, cut: float) -> float:
        """The stride at which the height is `cut`: infinite if it levels off first, else NaN."""
        from scipy.optimize import brentq

        near, far, wall = 0.0, 1.1 * cut, np.inf * cut
        for _ in range(_DOUBLINGS):
            height = self.height(far)
            if abs(height) >= abs(cut):
                try:
                    return brentq(self._miss, near, far, (cut,), xtol=self.tolerance)
                except ValueError:  # a fit between the two failed
                    return np.nan
            if np.isnan(height):
                wall = far
            elif np.isinf(wall) and abs(height) - abs(self.height(near)) < self.tolerance:
                return wall
            else:
                near = far
            far = 2 * near if np.isinf(wall) else (near + wall) / 2
        return wall if np.isinf(wall) else np.nan

    def _minimum(self, start: Array) -> Minimum:
        return minimise(self.objective, start, self.basis, self.dispersion)

    def _miss(self, stride: float, cut: float) -> float:
        return self.height(stride) - cut


def _split(objective: Objective, root: Array, position: int) -> tuple[Array, Array, Array]:
    """The direction in which a parameter rises by its standard error, a basis of those that
    leave it unchanged, and that error."""
    loadings = objective.loss.scaling.to_user(root.T)[:, position]
    error = np.sqrt(loadings @ loadings)
    direction = root @ loadings / error
    others = root - np.outer(direction, loadings / error)
    others[:, np.abs(loadings).argmax()] = 0
    return direction, others, error
