"""Ridge, Lasso and ElasticNet, against the optimality conditions and other libraries."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from glum import GeneralizedLinearRegressor
from sklearn.linear_model import LogisticRegression

import jaxglm as jg

N, P = 120, 8


def columns(n=N, p=P):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    eta = X[:, :3] @ [1.0, -1.0, 0.5]
    return rng, X * np.geomspace(0.5, 5, p) + np.arange(p) % 4, eta


def binary(n=N, p=P):
    rng, X, eta = columns(n, p)
    return X, (eta + rng.logistic(size=n) > 0).astype(float)


def four_classes():
    rng, X, eta = columns()
    return X, np.argmax(np.outer(eta, [1, -1, 0.5, 0]) + rng.gumbel(size=(N, 4)), axis=1)


def assert_optimal(fit, X, y, l1, l2=0.0, **options):
    assert fit.status == jg.Status.CONVERGED
    slope = jg.gradient(fit.model, fit.params, X, y, **options) / len(y)
    coef, l1, l2 = fit.coef.T, np.asarray(l1), np.asarray(l2)
    pull = slope[1 : 1 + len(fit.coef)].T + l2 * coef
    excess = np.where(coef == 0, np.abs(pull) - l1, np.abs(pull + l1 * np.sign(coef)))
    assert excess.max() < 1e-8
    assert np.abs(np.delete(slope, 1 + np.arange(len(fit.coef)), axis=0)).max() < 1e-8


@pytest.mark.parametrize("ratio", [1.0, 0.4, 0.0])
def test_agrees_with_glum_with_weights_and_a_strength_for_each_column(ratio):
    X, y = binary()
    weights, factors = np.linspace(0.5, 2, N), np.linspace(0.5, 2, P)
    penalty = jg.ElasticNet(0.15 * factors, ratio) if ratio < 1 else jg.Lasso(0.15 * factors)
    fit = jg.fit(jg.logistic(), X, y, weights=weights, penalty=penalty)
    peer = GeneralizedLinearRegressor(
        family="binomial", alpha=0.15, l1_ratio=ratio, P1=factors, P2=factors, gradient_tol=1e-10
    ).fit(X, y, sample_weight=weights)
    np.testing.assert_allclose(fit.params, np.r_[peer.intercept_, peer.coef_], atol=1e-7)
    np.testing.assert_array_equal(fit.coef == 0, peer.coef_ == 0)
    assert (fit.coef == 0).any() == (ratio > 0)


def test_a_strong_penalty_leaves_the_intercept_and_none_leaves_the_plain_fit():
    X, y = binary()
    fit = jg.fit(jg.logistic(), X, y, penalty=jg.Lasso(100.0))
    assert not fit.coef.any()
    assert fit.intercept == pytest.approx(np.log(y.mean() / (1 - y.mean())), abs=1e-9)
    plain = jg.fit(jg.logistic(), X, y, penalty=jg.Lasso(0.0))
    assert_optimal(plain, X, y, 0.0)


@pytest.mark.parametrize("alpha", [0.1, 1e-4])
def test_more_columns_than_rows(alpha):
    X, y = binary(N, 600)
    fit = jg.fit(jg.logistic(), X, y, penalty=jg.Lasso(alpha))
    assert_optimal(fit, X, y, alpha)
    assert 0 < np.count_nonzero(fit.coef) < N


def test_a_repeated_column_is_no_obstacle():
    X, y = binary()
    X[:, 3:6] = X[:, :3]
    assert_optimal(jg.fit(jg.logistic(), X, y, penalty=jg.Lasso(0.01)), X, y, 0.01)


def test_a_wide_sparse_matrix():
    rng = np.random.default_rng(2)
    X = scipy.sparse.random_array((N, 2500), density=0.02, rng=rng, format="csr")
    y = rng.integers(2, size=N).astype(float)
    fit = jg.fit(jg.logistic(), X, y, penalty=jg.Lasso(0.009))
    assert_optimal(fit, X.toarray(), y, 0.009)
    assert fit.coef.any()


def test_a_factor_keeps_all_its_levels():
    X, y = binary()
    levels = np.digitize(X[:, 0], [-0.5, 0, 0.5])
    frame = pd.DataFrame({"x": X[:, 1], "group": pd.Categorical(levels)})
    fit = jg.fit(jg.logistic(), frame, y, penalty=jg.Lasso(0.005))
    assert_optimal(fit, np.c_[X[:, 1], np.eye(4)[levels]], y, 0.005)


def test_softmax_lasso_does_not_depend_on_the_order_of_the_classes():
    X, y = four_classes()
    fit, turned = (jg.fit(jg.softmax(4), X, z, penalty=jg.Lasso(0.01)) for z in (y, 3 - y))
    assert_optimal(fit, X, y, 0.01)
    np.testing.assert_allclose(turned.params[:, ::-1], fit.params, atol=1e-7)
    assert abs(fit.intercept.sum()) < 1e-12
    assert (fit.coef == 0).any()


def test_softmax_ridge_agrees_with_scikit_learn():
    X, y = four_classes()
    fit = jg.fit(jg.softmax(4), X, y, penalty=jg.Ridge(0.1))
    peer = LogisticRegression(C=1 / (0.1 * N), solver="newton-cholesky", tol=1e-12).fit(X, y)
    np.testing.assert_allclose(fit.params, np.vstack([peer.intercept_, peer.coef_.T]), atol=1e-7)


def test_a_dependent_unpenalised_column_is_dropped():
    X, y = binary()
    X[:, 5] = 2 * X[:, 2] + 1
    alpha = np.where(np.isin(np.arange(P), [2, 5]), 0, 0.03)
    with pytest.warns(jg.FitWarning, match="dropped x5"):
        fit = jg.fit(jg.logistic(), X, y, penalty=jg.Lasso(alpha))
    assert fit.coef[5] == 0
    assert_optimal(fit, X, y, alpha)


def test_separation_by_an_unpenalised_column_leaves_the_others_right():
    X, y = binary()
    X[:, 5] = (np.arange(N) < 20) & (y == 1)
    alpha, rest = np.where(np.isin(np.arange(P), [2, 5]), 0, 0.03), X[:, 5] == 0
    with pytest.warns(jg.FitWarning, match="no finite estimate for x5"):
        fit = jg.fit(jg.logistic(), X, y, penalty=jg.Lasso(alpha))
    with pytest.warns(jg.FitWarning, match="dropped x5"):
        limit = jg.fit(jg.logistic(), X, y, weights=rest, penalty=jg.Lasso(alpha / rest.mean()))
    assert fit.coef[5] == np.inf
    np.testing.assert_allclose(np.delete(fit.params, 6), np.delete(limit.params, 6), atol=1e-8)


@pytest.mark.parametrize(("penalty", "width"), [(jg.Lasso(0.01), P), (jg.Ridge(0.01), 2100)])
def test_one_class_only_is_separated(penalty, width):
    X, y = binary(N, width)
    with pytest.warns(jg.FitWarning, match="no finite estimate for intercept"):
        fit = jg.fit(jg.logistic(), X, 0 * y, penalty=penalty)
    assert fit.intercept == -np.inf
    assert np.abs(fit.coef).max() < 1e-9


def test_a_wide_ridge_drops_a_dependent_unpenalised_column():
    X, y = binary(N, 2100)
    X[:, 5] = X[:, 2]
    alpha = np.where(np.isin(np.arange(2100), [2, 5]), 0, 10.0)
    with pytest.warns(jg.FitWarning, match="dropped x5"):
        fit = jg.fit(jg.logistic(), X, y, penalty=jg.Ridge(alpha))
    assert_optimal(fit, X, y, 0.0, alpha)


def test_an_extra_is_estimated_or_found_to_be_infinite():
    rng, X, eta = columns()
    mean, model = np.exp(1 + eta / 2), jg.negative_binomial()
    y = rng.poisson(mean * rng.gamma(2, 0.5, N))
    fit = jg.fit(model, X, y, penalty=jg.Lasso(0.05))
    assert_optimal(fit, X, y, 0.05, extra=fit.extra)
    with pytest.warns(jg.FitWarning, match="boundary"):
        fit = jg.fit(model, X, mean.round(), penalty=jg.Lasso(0.05))
    slope = jg.gradient(jg.poisson(), fit.params, X, mean.round())[1:] / N
    np.testing.assert_allclose(slope[fit.coef != 0], -0.05 * np.sign(fit.coef[fit.coef != 0]), 1e-6)


@pytest.mark.parametrize("kind", [jg.Lasso, jg.Ridge])
def test_derivatives_in_alpha_under_jit_and_vmap(kind):
    X, y = binary()
    alphas = np.array([0.01, 0.06])

    def params(alpha):
        return jg.fit(jg.logistic(), X, y, penalty=kind(alpha)).params

    with jax.enable_x64(True):
        traced = jax.jit(jax.vmap(jax.value_and_grad(lambda alpha: jnp.sum(params(alpha) ** 2))))
        values, slopes = map(np.asarray, traced(alphas))
        assert np.isnan(traced(-alphas)[0]).all()
    below, at, above = (
        np.array([np.sum(params(alpha + shift) ** 2) for alpha in alphas])
        for shift in (-1e-6, 0, 1e-6)
    )
    np.testing.assert_allclose(values, at, rtol=1e-8)
    np.testing.assert_allclose(slopes, (above - below) / 2e-6, rtol=1e-4)


def test_a_traced_working_set_in_float32_and_its_invalid_input():
    X, y = (a.astype(np.float32) for a in binary(N, 800))

    @jax.jit
    def fit(X):
        result = jg.fit(jg.logistic(), X, y, penalty=jg.Lasso(0.1))
        return result.params, result.status

    (params, status), exact = fit(X), jg.fit(jg.logistic(), X, y, penalty=jg.Lasso(0.1)).params
    assert status == jg.Status.CONVERGED
    np.testing.assert_allclose(params, exact, atol=1e-4)
    X[3, 700] = np.nan
    params, status = fit(X)
    assert status == jg.Status.INVALID_INPUT
    assert np.isnan(params).all()


def test_too_few_iterations_warn_and_the_history_falls():
    X, y = binary()
    with pytest.warns(jg.FitWarning, match="did not converge in 2"):
        fit = jg.fit(jg.logistic(), X, y, penalty=jg.Lasso(0.01), solver=jg.Newton(2, history=True))
    assert len(fit.history.loss) == 3
    assert (np.diff(fit.history.loss) < 0).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": jg.LBFGS()}, "LBFGS cannot give the exact zeros"),
        ({"solver": jg.GradientDescent(0.1)}, "GradientDescent cannot"),
        ({"solver": jg.Newton(exact=True)}, r"exact=True\) cannot"),
        ({"firth": True}, "firth=True is a penalty"),
        ({"cov": "HC0"}, "no standard errors"),
        ({"penalty": jg.Lasso(-1)}, "not negative"),
        ({"penalty": jg.Lasso("strong")}, "must be numbers"),
        ({"penalty": jg.Lasso([1, 2])}, "each of the 8 columns"),
        ({"penalty": jg.ElasticNet(1, 2)}, "l1_ratio"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        jg.fit(jg.logistic(), *binary(), **{"penalty": jg.Lasso(0.1), **options})


def test_nan_in_a_column_at_zero_is_named():
    X, y = binary()
    X[7, 6] = np.nan
    with pytest.raises(ValueError, match="row 7, column 6 is NaN"):
        jg.fit(jg.logistic(), X, y, penalty=jg.Lasso(100.0))


def test_a_lasso_goes_all_the_way_between_nearly_dependent_columns(rng):
    X = np.c_[rng.normal(size=(120, 7)), np.ones(120)]
    y, penalty = rng.poisson(np.exp(X[:, 0] / 2)), jg.Lasso(np.r_[[0.03] * 7, 0])
    near, far = (
        jg.fit(jg.poisson(), X + shift * np.eye(8)[0], y, intercept=False, penalty=penalty)
        for shift in (0, 1e6)
    )
    assert far.converged
    np.testing.assert_allclose(far.coef[:7], near.coef[:7], atol=1e-7)


def test_strengths_labelled_in_another_order_are_refused(rng):
    frame, y = pd.DataFrame(rng.normal(size=(50, 2)), columns=["a", "b"]), rng.poisson(1, 50)
    with pytest.raises(ValueError, match="labelled 'b', 'a', but the columns are 'a', 'b'"):
        jg.fit(jg.poisson(), frame, y, penalty=jg.Ridge(pd.Series({"b": 1.0, "a": 0.0})))
    with pytest.raises(ValueError, match="cv and X have different indexes"):
        jg.path(jg.poisson(), frame, y, cv=pd.Series(np.arange(50) % 2)[::-1])
