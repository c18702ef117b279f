"""Tests between nested fits: likelihood ratio, score, and the analysis of deviance."""

import operator
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..fitting import goodness
from ..matrices.rows import Rows
from ..problem.information import information_for
from ..problem.objective import Terms
from ..status import Status
from . import needs
from .null import null_fit
from .refit import Problem, minimise, own_rows, problem_of, reproduces, whitening
from .reports import Table, Test
from .wald import reference_df

if TYPE_CHECKING:
    from ..api.result import Fit


def lr_test(first: "Fit", second: "Fit") -> Test:
    """The likelihood-ratio test of two nested fits to the same rows, in either order.

    With an estimated dispersion it is the F test of R's `anova`.
    """
    small, large = _ordered(first, second, "a likelihood-ratio test")
    return _test(large, _drop(small, large), _size(large) - _size(small))


def score_test(first: "Fit", second: "Fit") -> Test:
    """Rao's test of two nested fits of one model, from the larger's score at the smaller."""
    small, large = _ordered(first, second, "a score test")
    if not _same_model(small, large):
        raise ValueError("a score test needs two fits of the same model")
    if small.status != Status.CONVERGED:
        raise ValueError(f"a score test needs the smaller fit converged, not {small.status.name}")
    with needs.record(large, "a score test").precision.scope():
        problem, point = _embedded(small, large)
        information = information_for(
            large.description.cov or "model", large.model.form, large.kind
        )
        root, definite = whitening(problem.objective, point, problem.free, information)
        if not definite:
            raise ValueError(
                "there is no score test: the observed information is not positive definite at "
                "the smaller fit, which is far from the optimum. Use lr_test"
            )
        score = problem.objective.sums(point).gradient * problem.objective.terms.total_weight
        chi_square = float(jnp.sum((score @ root) ** 2))
    chi_square /= needs.dispersion(large, "a score test")
    return Test.of(np.float64(chi_square), _size(large) - _size(small), None)


def anova(*fits: "Fit") -> Table:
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
    comparable = not goodness.why_no_deviance(large.model.form, large.kind) and (
        bool(large.kind.classes) or not large.model.form.extras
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


def _by_fits(fits: tuple["Fit", ...]) -> tuple[list[str], list[int], list[float]]:
    for small, large in pairwise(fits):
        if _ordered(small, large, "anova")[0] is not small:
            raise ValueError("anova takes its fits from the smallest to the largest")
    names = [fit.description.formula or f"fit {i}" for i, fit in enumerate(fits)]
    return names, [_size(fit) for fit in fits], [_drop(*pair) for pair in pairwise(fits)]


def _by_terms(fit: "Fit") -> tuple[list[str], list[int], list[float]]:
    _check(fit, "anova")
    with needs.record(fit, "anova").precision.scope():
        problem, k = problem_of(fit), fit.model.predictors
        objective, n_coefs = problem.objective, problem.objective.terms.basis.n_coefs
        level, _ = null_fit(fit, fit.likelihood)
        point = jnp.concatenate([level[:k], jnp.zeros(n_coefs - k, level.dtype), level[k:]])
        entered, minima, sizes = np.ones(len(point), bool), [], []
        entered[k:n_coefs] = False
        terms, dispersion = (("null", ()), *fit.description.terms), needs.dispersion(fit, "anova")
        information = information_for("model", fit.model.form, fit.kind)
        for name, columns in terms:
            entered[k:n_coefs].reshape(-1, k)[list(columns)] = True
            free = entered & np.asarray(problem.free)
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


def _test(large: "Fit", drop: float, df: int) -> Test:
    chi_square = np.float64(drop) / needs.dispersion(large, "this test")
    return Test.of(chi_square, int(df), reference_df(large))


def _size(fit: "Fit") -> int:
    return int(fit.estimate.n_params)


def _check(fit: "Fit", purpose: str) -> None:
    needs.maximum_likelihood(fit, purpose)
    if fit.status not in (Status.CONVERGED, Status.SEPARATED, Status.BOUNDARY):
        raise ValueError(f"{purpose} needs fits that reached their optimum, not {fit.status.name}")


def _ordered(first: "Fit", second: "Fit", purpose: str) -> tuple["Fit", "Fit"]:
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


def _responses(fit: "Fit") -> tuple[np.ndarray, np.ndarray]:
    fitted = needs.record(fit, "this test").fitted
    y, weights = (own_rows(fit, np.asarray(values)) for values in (fitted.y, fitted.weights))
    return y[weights != 0], weights


def _same_model(small: "Fit", large: "Fit") -> bool:
    (leaves, tree), (others, same) = (jax.tree.flatten(f.likelihood.nll) for f in (small, large))
    return (
        small.model.form == large.model.form
        and operator.eq(tree, same)
        and all(map(np.array_equal, leaves, others))
    )


def _drop(small: "Fit", large: "Fit") -> float:
    """The fall in −2 log-likelihood at dispersion 1, once the fits are seen to be nested."""
    form, smaller = large.model.form, small.model.form
    same = _same_model(small, large)
    frees_extra = form.extras > smaller.extras and form.predictors == smaller.predictors
    if not same and (not frees_extra or smaller.dispersion):
        raise ValueError(
            f"the fits are not nested: the {small.model.name} model is not the "
            f"{large.model.name} model, nor that with some extras held. Compare their aic"
        )
    with needs.record(large, "this test").precision.scope():
        _embedded(small, large)
    values = [f.deviance if form.dispersion else -2 * f.loglik for f in (small, large)]
    needs.digits(large, values[1] / 2, "this test")
    drop = float(values[0] - values[1])
    if drop < -(np.finfo(large.likelihood.dtype).eps ** 0.5) * (1 + abs(values[0])):
        raise ValueError("the fits are not nested: the one with more parameters fits worse")
    return max(drop, 0.0)


def _embedded(small: "Fit", large: "Fit") -> tuple[Problem, Array]:
    """The larger fit's problem, and its point that has the smaller's η and extras."""
    problem, fitted = problem_of(large), needs.record(small, "this test").fitted
    eta = own_rows(small, np.asarray(fitted.eta, problem.point.dtype).T).T
    eta = np.pad(eta, ((0, 0), (0, len(problem.objective.rows) - eta.shape[1])))
    point, nested = _least_squares(problem, eta)
    if not nested:
        raise ValueError(
            "the fits are not nested: the larger one's columns and offset cannot give the "
            "smaller one's linear predictor"
        )
    extras = fitted.extras if small.model.form == large.model.form else point[:0]
    return problem, point.at[len(point) - len(extras) :].set(extras)


@jax.tree_util.register_static
class _Unit:
    """In place of an information, the curvature of a sum of squares in η."""

    def __call__(self, terms: Terms, u: Array, y: Array) -> Array:
        return jnp.eye(len(u), dtype=u.dtype)


_UNIT: Any = _Unit()


@jax.jit
def _least_squares(problem: Problem, eta: Array) -> tuple[Array, Array]:
    """The point whose linear predictor is nearest to `eta`, and whether it is the same."""
    objective, zero = problem.objective, jnp.zeros_like(problem.point)
    rows = objective.rows
    root, _ = whitening(objective, zero, problem.free, _UNIT)
    targets = replace(rows, offset=-eta.T if rows.offset is None else rows.offset - eta.T)
    point = zero
    for _ in range(2):  # the second step removes the rounding of the first
        point -= root @ (targets.total(_misfit, objective.terms, point) @ root)
    return point, reproduces(problem, point, eta)


def _misfit(block: Rows, terms: Terms, point: Array) -> Array:
    assert block.weights is not None
    centred = terms.basis.adopt(block)
    gaps = jnp.where(block.weights != 0, terms.basis.local(centred, point), 0)
    return terms.basis.pull(centred, gaps * block.weights)
