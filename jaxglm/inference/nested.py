"""Tests between nested fits: likelihood ratio, score, and the analysis of deviance."""

import operator
from itertools import pairwise

import jax
import numpy as np

from ..backend.arrays import Array, namespace
from ..backend.tolerances import HALF_DIGITS
from ..fitting import goodness
from ..matrices.rows import Block
from ..problem.information import Information
from ..problem.objective import Local, Loss
from ..status import Status
from . import needs
from .null import null_fit
from .record import FitRecord
from .refit import Rebuilt, minimise, rebuilt, whitening
from .reports import Table, Test
from .wald import reference_df


def lr_test(first: FitRecord, second: FitRecord) -> Test:
    """The likelihood-ratio test of two nested fits to the same rows, in either order.

    With an estimated dispersion it is the F test of R's `anova`.
    """
    small, large = _ordered(first, second, "a likelihood-ratio test")
    return _test(large, _drop(small, large), _size(large) - _size(small))


def score_test(first: FitRecord, second: FitRecord) -> Test:
    """Rao's test of two nested fits of one model, from the larger's score at the smaller."""
    small, large = _ordered(first, second, "a score test")
    if not _same_model(small, large):
        raise ValueError("a score test needs two fits of the same model")
    if small.status != Status.CONVERGED:
        raise ValueError(
            f"a score test needs the smaller fit converged, not {Status(int(small.status)).name}"
        )
    with large.observed("a score test").precision.scope():
        problem, point = _embedded(small, large)
        information = Information.usual(large.likelihood, large.description.cov)
        root, definite = whitening(problem.objective, point, problem.free, information)
        if not definite:
            raise ValueError(
                "there is no score test: the observed information is not positive definite at "
                "the smaller fit, which is far from the optimum. Use lr_test"
            )
        score = problem.objective.sums(point).gradient * problem.loss.total_weight
        chi_square = float(np.sum((score @ root) ** 2))
    chi_square /= float(needs.dispersion(large, "a score test"))
    return Test.of(np.float64(chi_square), _size(large) - _size(small), None)


def anova(*fits: FitRecord) -> Table:
    """The analysis of deviance of nested fits, smallest first, or of one fit's terms in turn.

    The columns are `df`, `drop`, `resid_df`, `deviance`, `statistic` and `pvalue`. Where
    deviances cannot be compared, as with estimated extras, `-2loglik` stands for `deviance`.
    """
    if not fits:
        raise ValueError("anova needs one fit, or several nested ones")
    large = fits[-1]
    names, sizes, drops = _by_terms(large) if len(fits) == 1 else _by_fits(fits)
    steps = zip(drops, np.diff(sizes).tolist(), strict=True)
    tests = [_test(large, drop, df) if df else None for drop, df in steps]
    comparable = not goodness.why_no_deviance(large.likelihood) and (
        bool(large.likelihood.structure.classes) or not large.model.form.extras
    )
    last = float(large.deviance if comparable else -2 * large.loglik)
    columns = {
        "df": [np.nan, *np.diff(sizes)],
        "drop": [np.nan, *drops],
        "resid_df": large.n_obs - np.array(sizes),
        "deviance" if comparable else "-2loglik": last + np.cumsum([0, *drops[::-1]])[::-1],
        "statistic": [np.nan, *(test.statistic if test else np.nan for test in tests)],
        "pvalue": [np.nan, *(test.pvalue if test else np.nan for test in tests)],
    }
    return Table(tuple(names), {name: np.array(values, float) for name, values in columns.items()})


def _by_fits(fits: tuple[FitRecord, ...]) -> tuple[list[str], list[int], list[float]]:
    for small, large in pairwise(fits):
        if _ordered(small, large, "anova")[0] is not small:
            raise ValueError("anova takes its fits from the smallest to the largest")
    names = [fit.description.formula or f"fit {i}" for i, fit in enumerate(fits)]
    return names, [_size(fit) for fit in fits], [_drop(*pair) for pair in pairwise(fits)]


def _by_terms(fit: FitRecord) -> tuple[list[str], list[int], list[float]]:
    _check(fit, "anova")
    with fit.observed("anova").precision.scope():
        problem, layout = rebuilt(fit), fit.description.layout
        objective, point = problem.objective, layout.level_point(null_fit(fit, fit.likelihood)[0])
        entered, minima, sizes = np.arange(layout.columns + 1) == 0, [], []
        terms, dispersion = (("null", ()), *fit.description.terms), needs.dispersion(fit, "anova")
        information = Information.usual(fit.likelihood)
        for name, columns in terms:
            entered[1:][list(columns)] = True
            free = layout.spread(entered, True) & problem.free
            point = problem.point if entered.all() else point  # the fit's own optimum, if several
            root, _ = whitening(objective, point, free, information)
            point, nll, found = minimise(objective, point, root, float(dispersion))
            if not found:
                raise ValueError(
                    f"anova could not fit the terms up to {name!r}: fit the models that you want "
                    "to compare, and pass them all"
                )
            needs.digits(fit, nll, "anova")
            minima.append(float(nll))
            sizes.append(int(free.sum()))
    return [name for name, _ in terms], sizes, list(np.maximum(-2 * np.diff(minima), 0))


def _test(large: FitRecord, drop: float, df: int) -> Test:
    chi_square = np.float64(drop) / needs.dispersion(large, "this test")
    return Test.of(chi_square, int(df), reference_df(large))


def _size(fit: FitRecord) -> int:
    return int(fit.estimate.n_params)


def _check(fit: FitRecord, purpose: str) -> None:
    needs.maximum_likelihood(fit, purpose)
    if fit.status not in (Status.CONVERGED, Status.SEPARATED, Status.BOUNDARY):
        raise ValueError(
            f"{purpose} needs fits that reached their optimum, not {Status(int(fit.status)).name}"
        )


def _ordered(first: FitRecord, second: FitRecord, purpose: str) -> tuple[FitRecord, FitRecord]:
    """The smaller and the larger of two fits of the same rows."""
    for fit in (first, second):
        _check(fit, purpose)
    if not all(map(np.array_equal, _responses(first), _responses(second))):
        raise ValueError(
            f"{purpose} needs fits of the same rows, but their responses or weights differ "
            f"({first.n_obs} and {second.n_obs} rows). Drop rows with missing values before both"
        )
    if _size(first) == _size(second):
        raise ValueError(f"the fits are not nested: both have {_size(first)} parameters")
    small, large = sorted((first, second), key=_size)
    return small, large


def _responses(fit: FitRecord) -> tuple[np.ndarray, np.ndarray]:
    seen = fit.observed("this test")
    with seen.precision.scope():
        y, weights = np.asarray(seen.rows.y), np.asarray(seen.rows.row_weights)
    return y[..., weights != 0], weights


def _same_model(small: FitRecord, large: FitRecord) -> bool:
    (leaves, tree), (others, same) = (jax.tree.flatten(f.likelihood.nll) for f in (small, large))
    return (
        small.model.form == large.model.form
        and operator.eq(tree, same)
        and all(map(np.array_equal, leaves, others))
    )


def _drop(small: FitRecord, large: FitRecord) -> float:
    """The fall in −2 log-likelihood at dispersion 1, once the fits are seen to be nested."""
    form, smaller = large.model.form, small.model.form
    same = _same_model(small, large)
    frees_extra = form.extras > smaller.extras and form.predictors == smaller.predictors
    if not same and (not frees_extra or smaller.dispersion):
        raise ValueError(
            f"the fits are not nested: the {small.model.name} model is not the "
            f"{large.model.name} model, nor that with some extras held. Compare their aic"
        )
    with large.observed("this test").precision.scope():
        _embedded(small, large)
    values = [f.deviance if form.dispersion else -2 * f.loglik for f in (small, large)]
    needs.digits(large, values[1] / 2, "this test")
    drop = float(values[0] - values[1])
    if drop < -HALF_DIGITS(large.estimate.finite) * (1 + np.abs(values[0])):
        raise ValueError("the fits are not nested: the one with more parameters fits worse")
    return max(drop, 0.0)


def _embedded(small: FitRecord, large: FitRecord) -> tuple[Rebuilt, Array]:
    """The larger fit's problem, and its point that has the smaller's η and extras."""
    problem, seen = rebuilt(large), small.observed("this test")
    eta, extras = large.observed("this test").precision.cast(seen.eta), np.asarray(seen.extras)
    # Least squares finds the point whose linear predictor is nearest.
    point = np.zeros_like(problem.point)
    root, _ = whitening(problem.objective, point, problem.free, _Unit(expected=True))
    for _ in range(2):  # the second step removes the rounding of the first
        point -= root @ (problem.less(eta).total(_misfit, problem.loss, point) @ root)
    if not problem.reproduces(point, eta):
        raise ValueError(
            "the fits are not nested: the larger one's columns and offset cannot give the "
            "smaller one's linear predictor"
        )
    if small.model.form == large.model.form:
        point[large.description.layout.is_extra] = extras
    return problem, point


@jax.tree_util.register_static
class _Unit(Information):
    """In place of an information, the curvature of a sum of squares in η."""

    def of_rows(self, block: Block, loss: Loss, local: Local) -> Array:
        return np.eye(len(local.u), dtype=local.u.dtype)[..., None] * block.weights


def _misfit(block: Block, loss: Loss, point: Array) -> Array:
    design, u, keep = loss.local(block, point)
    return loss.scaling.pull(design, namespace(u).where(keep, u, 0) * block.weights)
