"""The large-n path gives the answers and the verdicts of the plain one."""

import numpy as np
import pytest
from problems import CORE, draw, newton_optimum

import jaxglm as jg

pytestmark = pytest.mark.usefixtures("optimised")

N, P = 200_003, 8
RARE = [11, 50_021, 99_999, 150_001, N - 1]


def assert_optimal(name, fit, X, y):
    params, se = newton_optimum(name, X.astype(float), y, fit.params)
    assert fit.converged
    assert np.abs(fit.params - params).max() <= 1e-8 * np.abs(params).max()
    np.testing.assert_allclose(fit.se, se, rtol=1e-6)


@pytest.mark.parametrize(("name", "n"), [("logistic", N), ("softmax", N), ("poisson", 30_000)])
def test_reaches_the_optimum(name, n):
    X, y, _ = draw(name, n, P)
    fit = jg.fit(CORE[name], X, y)
    assert_optimal(name, fit, X, y)
    if name != "poisson":
        assert fit.loglik == pytest.approx(-jg.nll(CORE[name], fit.params, X, y), rel=1e-12)


@pytest.mark.parametrize(
    "layout",
    [np.asfortranarray, lambda X: X.astype(np.float32), lambda X: np.repeat(X, 2, 1)[:, ::2]],
)
def test_sorted_unscaled_rows_in_any_layout(layout):
    X, y, _ = draw("logistic", N, P)
    order = np.lexsort([X[:, 0], y])
    X, y = layout(X[order] * np.logspace(-6, 6, P) + np.arange(P) // 4 * 100), y[order]
    assert_optimal("logistic", jg.fit(jg.logistic(), X, y), X, y)


def with_rare_dummy(outcomes):
    X, y, _ = draw("logistic", N, P)
    X[:, -1] = 0
    X[RARE, -1], y[RARE] = 1, outcomes
    return X, y


def test_a_dummy_with_five_ones():
    X, y = with_rare_dummy([1, 1, 0, 1, 1])
    assert_optimal("logistic", jg.fit(jg.logistic(), X, y), X, y)


def test_separation_in_five_rows():
    X, y = with_rare_dummy(1)
    with pytest.warns(jg.FitWarning, match="separation.* x7\\."):
        fit = jg.fit(jg.logistic(), X, y)
    rest = newton_optimum(
        "logistic", np.delete(X[:, :-1], RARE, 0), np.delete(y, RARE), fit.params[:-1]
    )
    np.testing.assert_allclose([fit.params[:-1], fit.se[:-1]], rest, rtol=1e-6)


def test_only_all_rows_declare_a_column_aliased():
    X, y = with_rare_dummy([1, 0, 0, 1, 1])
    X[:, -1] += X[:, 0]
    assert_optimal("logistic", jg.fit(jg.logistic(), X, y), X, y)
    X[:, -1] = X[:, 0] - 3 * X[:, 1]
    with pytest.warns(jg.FitWarning, match="dropped x7"):
        fit = jg.fit(jg.logistic(), X, y)
    rest = newton_optimum("logistic", X[:, :-1], y, fit.params[:-1])
    np.testing.assert_allclose([fit.params[:-1], fit.se[:-1]], rest, rtol=1e-6)


def test_a_bad_value_in_the_last_row_is_found():
    X, y, _ = draw("logistic", N, P)
    X[-1, 3] = np.nan
    with pytest.raises(ValueError, match=f"row {N - 1}, column 3"):
        jg.fit(jg.logistic(), X, y)


def test_the_fit_does_not_rely_on_the_caller_s_arrays():
    X, y, _ = draw("logistic", N, P)
    fit = jg.fit(jg.logistic(), X, y)
    expected = -jg.nll(jg.logistic(), fit.params, X, y)
    X[:], y[:] = 0, 0
    assert fit.loglik == pytest.approx(expected, rel=1e-12)


def test_predictions_for_many_rows_are_those_for_a_few():
    X, y, _ = draw("softmax", N, P)
    fit = jg.fit(CORE["softmax"], X, y)
    X[-2, 0] = np.nan
    for kind in ("linear", "mean", "class"):
        many, few = fit.predict(X, kind=kind), fit.predict(X[-50:], kind=kind)
        assert len(many) == N and np.isnan(many[-2]).all()
        np.testing.assert_allclose(many[-50:], few, rtol=1e-10)


def test_descent_over_many_rows_says_how_it_ended():
    X, y, _ = draw("logistic", N, P)
    optimum = jg.fit(jg.logistic(), X, y).params
    solver = jg.GradientDescent(1.0, epochs=2)
    assert jg.fit(jg.logistic(), X, y, solver=solver, init=optimum, cov=None).converged
    short = jg.fit(jg.logistic(), X, y, solver=solver, init=0 * optimum, cov=None)
    assert short.status is jg.Status.MAX_ITER


def test_wide_rows_go_through_shorter_blocks_for_their_gradients():
    X, y, _ = draw("logistic", 8001, 140)
    fit = jg.fit(jg.logistic(), X, y)
    assert_optimal("logistic", fit, X, y)
    assert fit.loglik == pytest.approx(-jg.nll(jg.logistic(), fit.params, X, y), rel=1e-12)
