"""Choose the points at which a model's formulas are compared, whatever the data's scale."""

from collections.abc import Callable

import numpy as np

from .model_target import ModelTarget
from .target import Probe, Vector, step_inside

# How far η moves, as (the middle of the move, half its spread over the rows).
_ORDINARY = [(0.2, 0.7), (-0.3, 0.9), (0.6, 0.5), (-0.6, 0.4)]
_FAR = [(0, 3), (0, 5.5), (0, 10), (5.5, 5), (-5.5, 5)]


def probes_for(target: ModelTarget, given: np.ndarray | None) -> list[Probe]:
    """Ordinary points around a rough fit, far ones that take |η| to about 10, and any `given`."""
    if given is not None and given.shape not in (target.shape, target.slot.shape):
        raise ValueError(f"at must have the shape of params, {target.shape}, not {given.shape}")
    at = [] if given is None else [given.ravel()]
    random = np.random.default_rng(0)
    level = _solve(target.X, np.ones(len(target.X)))
    modest, fitted = _anchors(target, level, at)
    least = _badness(target, fitted)[1]

    def is_finite(point: Vector) -> bool:
        return _badness(target, point)[0] == 0

    def is_likely(point: Vector) -> bool:
        return _badness(target, point) < (0, least + 5 * len(target.X))

    def around(
        origin: Vector, middle: float, spread: float, inside: Callable[[Vector], bool] = is_finite
    ) -> Vector:
        return step_inside(inside, origin, _step(target, level, random, middle, spread))

    points = [around(fitted, *move) for move in _ORDINARY]
    # Where y is tiny, a move of 1 in η would hide its terms.
    points.append(around(fitted, 0, min(float(abs(target.y).mean()), 0.3) or 0.3))
    if not all(map(is_likely, points)):
        points = [around(fitted, *move, is_likely) for move in _ORDINARY[:2]] + points
    probes = [Probe(point, steep=not is_likely(point)) for point in points]
    if modest is not fitted:
        probes.append(Probe(around(modest, *_ORDINARY[0]), far=True))
    probes += [Probe(around(modest, *move), far=True) for move in _FAR]
    for point in at:
        if not is_finite(point):
            raise ValueError("at must be a point where the NLL and its derivatives are finite")
        probes.append(Probe(point, far=True))
    return probes


def _step(
    target: ModelTarget, level: Vector, random: np.random.Generator, middle: float, spread: float
) -> Vector:
    """A random change of the parameters that moves each predictor by `middle` ± `spread`."""
    X, form = target.X, target.form
    # A column far from 0 may move freely only if a constant can offset it.
    can_centre = np.allclose(X @ level, 1)
    widths = np.ptp(X, axis=0) if can_centre else abs(X).max(0)
    shape = (X.shape[1], form.predictors)
    theta = random.uniform(0.4, 1, shape) * random.choice([-1, 1], shape)
    theta /= np.where(widths > 0, widths, np.maximum(abs(X).max(0), 1))[:, None]
    eta = X @ theta
    centre = (eta.max(0) + eta.min(0)) / 2 * can_centre
    half = abs(eta - centre).max(0)
    half = np.where(half > 1e-9, half, 1)
    shift = middle + spread * random.uniform(-0.1, 0.1, form.predictors)
    theta = (theta - np.outer(level, centre)) * spread / half + np.outer(level, shift)
    extras = random.uniform(-1, 1, form.extras) * min(spread, 1.5) / 2
    return np.r_[theta.ravel(), extras]


def _anchors(target: ModelTarget, level: Vector, at: list[Vector]) -> tuple[Vector, Vector]:
    """The first point found where the NLL is finite, and one that roughly fits the data.

    Each predictor and extra in turn tries a few values that the response suggests.
    """
    form, rows = target.form, len(target.X)
    y = target.y.reshape(rows, -1)[:, 0]
    mean, sd = y.mean(), y.std()
    guesses = np.array([0.5, 2, mean, *np.log([abs(mean), sd, sd**2]), 1 / mean, mean**-2.0, sd])
    guesses = np.r_[guesses, -guesses, y.min() - sd, y.max() + sd]
    guesses = guesses[np.isfinite(guesses)]
    upright = np.sign(target.X.sum(0)) / np.maximum(abs(target.X).max(0), 1e-300) / len(level)
    lines = [*np.outer(guesses, level), _solve(target.X, y), upright / 2, -upright / 2]

    best = np.r_[np.zeros(target.coefficients), target.likelihood.extra_start]
    least = _badness(target, best)
    modest = best if least[0] == 0 else None

    def consider(point: Vector) -> None:
        nonlocal best, least, modest
        badness = _badness(target, point)
        # A slight gain is no reason to leave small values of η.
        if (badness[0], badness[1] + rows / 2) < least:
            best, least = point, badness
        if modest is None and least[0] == 0:
            modest = best

    for _ in range(2):
        before = best
        for slot in range(form.size):
            for values in lines if slot < form.predictors else guesses:
                point = best.copy()
                point[target.slot == slot] = values
                consider(point)
        if best is before:
            break
    for point in at:
        consider(point)
    if modest is None:
        raise ValueError(
            "found no parameters at which the NLL and its derivatives are finite in every row: "
            "give such a point as at=, and see that y suits the model"
        )
    return modest, best


def _badness(target: ModelTarget, point: Vector) -> tuple[int, float]:
    """The number of rows outside the model's domain, and the NLL of the others."""
    nll, score, curvature = target.by_row(target.local(point))
    inside = abs(nll) + abs(score).sum(1) + abs(curvature).sum((1, 2)) < 1e150
    return int((~inside).sum()), float(nll[inside].sum())


def _solve(X: np.ndarray, values: Vector) -> Vector:
    """Coefficients that bring Xθ close to `values`."""
    if (X[:, 0] == 1).all() and np.ptp(values) == 0:
        return values[0] * np.eye(1, X.shape[1])[0]
    widths = np.where(X.any(0), abs(X).max(0), 1)
    return np.linalg.lstsq(X / widths, values)[0] / widths
