"""Fits to sparse and coded matrices equal the fits to the dense ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import expit

import jaxglm as jg
from jaxglm.backend.precision import HOST
from jaxglm.data.intake import Data
from jaxglm.data.placing import place
from jaxglm.matrices.sparse import Sparse
from jaxglm.problem.cancellation import in_basis
from jaxglm.problem.layout import Layout
from jaxglm.problem.scaling import Scaling

N = 250
RNG = np.random.default_rng(0)
# The second numeric column is far from zero, as a year is.
NUMERIC = RNG.normal(size=(N, 2)) + np.array([0, 300])
CODES = RNG.integers(-1, [2, 5], (N, 2), np.int32)
COUNTS = RNG.poisson(np.exp(0.3 * NUMERIC[:, 0] + 0.2 * CODES[:, 0] + 0.5)).astype(float)
WEIGHTS = RNG.uniform(0.5, 2, N)


def coded(numeric=NUMERIC, codes=CODES):
    return Sparse.from_factors(
        N, 9, {2: numeric[:, 0], 8: numeric[:, 1]}, {0: codes[:, 0], 3: codes[:, 1]}
    )


@pytest.fixture(params=["coded", "sparse"])
def stored(request):
    return lambda X: X if request.param == "coded" else sp.csc_matrix(X.toarray())


def same_fit(X, stored, y=COUNTS, model=None, **options):
    """Fit both ways, compare, and return the structured fit."""
    fit, dense = (jg.fit(model or jg.poisson(), m, y, **options) for m in (stored(X), X.toarray()))
    assert fit.status == dense.status
    np.testing.assert_allclose(fit.params, dense.params, rtol=1e-7, atol=1e-9)
    np.testing.assert_array_equal(fit.aliased, dense.aliased)
    if dense.cov is not None:
        np.testing.assert_allclose(fit.se, dense.se, rtol=1e-7)
    np.testing.assert_allclose(fit.predict(stored(X)), dense.predict(X.toarray()), 1e-7, 1e-12)
    return fit


def test_rows_of_weight_zero_may_hold_nan(stored):
    numeric, weights = NUMERIC.copy(), WEIGHTS.copy()
    numeric[[3, N - 1], 0], weights[[3, N - 1]] = np.nan, 0
    assert same_fit(coded(numeric), stored, weights=weights).converged
    weights[N - 1] = 1
    with pytest.raises(ValueError, match=f"row {N - 1}, column 2 is NaN"):
        jg.fit(jg.poisson(), stored(coded(numeric)), COUNTS, weights=weights)


def test_a_nested_factor_is_aliased(stored):
    codes = np.c_[(CODES[:, 1] + 1) // 2 - 1, CODES[:, 1]]
    with pytest.warns(UserWarning):
        assert same_fit(coded(codes=codes), stored).aliased.sum() == 2


@pytest.mark.parametrize("level", [-1, 3])
def test_a_level_of_zero_counts_is_separated(stored, level):
    with pytest.warns(UserWarning):
        fit = same_fit(coded(), stored, COUNTS * (CODES[:, 1] != level))
    assert fit.status == jg.Status.SEPARATED


def test_softmax(stored):
    assert same_fit(coded(), stored, np.minimum(COUNTS, 2), jg.softmax(3)).converged


@pytest.mark.parametrize("options", [{"cov": "HC3"}, {"cluster": np.arange(N) // 5}])
def test_robust_covariances(stored, options):
    assert same_fit(coded(), stored, **options).converged


def test_descent(stored):
    solver = jg.GradientDescent(0.02, batch_size=50, epochs=3)
    fit = same_fit(coded(NUMERIC - NUMERIC.mean(0)), stored, solver=solver, cov=None)
    assert fit.params[0] > 0.05


def test_derivatives_in_the_weights_and_the_penalty():
    X = coded(NUMERIC - NUMERIC.mean(0)).toarray()

    def slope(X, weights, alpha):
        return jg.fit(jg.poisson(), X, COUNTS, weights=weights, penalty=jg.Ridge(alpha)).params[3]

    with jax.enable_x64(True):
        by_weight, by_alpha = jax.grad(slope, (1, 2))(sp.csr_array(X), jnp.asarray(WEIGHTS), 0.1)
        got = float(by_weight[7] + by_alpha)
    step = 1e-4 * (np.arange(N) == 7)
    ends = [slope(X, WEIGHTS + s * step, 0.1 + s * 1e-4) for s in (1, -1)]
    assert got == pytest.approx((ends[0] - ends[1]) / 2e-4, rel=1e-4)


def test_a_matrix_of_zeros():
    fit = jg.fit(jg.poisson(), sp.csr_array((N, 9)), COUNTS, penalty=jg.Ridge(0.1))
    np.testing.assert_allclose(fit.params, np.r_[np.log(COUNTS.mean()), np.zeros(9)], atol=1e-9)


def test_many_sorted_rows_go_through_blocks_and_a_sample():
    rng, n = np.random.default_rng(1), 600_000
    codes = np.sort(rng.integers(-1, 39, (n, 2), np.int32), axis=0)
    y = rng.poisson(np.exp(np.sin(codes[:, 0])))
    fit = jg.fit(jg.poisson(), Sparse.from_factors(n, 39, {}, {0: codes[:, 0]}), y)
    totals = np.bincount(codes[:, 0] + 1, y)
    logs = np.log(totals / np.bincount(codes[:, 0] + 1))
    np.testing.assert_allclose(fit.params, np.r_[logs[0], logs[1:] - logs[0]], atol=1e-8)
    np.testing.assert_allclose(fit.se[1:] ** 2, 1 / totals[1:] + 1 / totals[0], rtol=1e-7)


def test_a_wide_ridge_with_a_few_full_rows_is_within_1e8():
    rng, n, p, alpha = np.random.default_rng(2), 30_000, 10_000, 1e-5
    rows = np.r_[np.repeat(np.arange(n), 8), np.repeat([5, 6, n - 1], p)]
    columns = np.r_[(p * rng.random(8 * n) ** 3).astype(int), np.tile(np.arange(p), 3)]
    X = sp.csr_array((rng.random(len(rows)), (rows, columns)), (n, p))
    # Only the ridge shares an effect between a column and its multiple, so that way is flat.
    X = sp.hstack([X[:, :-5], 3 * X[:, :5]], "csr")
    y = rng.random(n) < expit(X @ rng.normal(size=p))
    fit = jg.fit(jg.logistic(), X, y, penalty=jg.Ridge(alpha))
    assert fit.converged
    # Newton's step from the estimate is its error.
    X, ridge = sp.hstack([np.ones((n, 1)), X], "csr"), np.r_[0, np.full(p, alpha)]
    mean = expit(X @ fit.params)
    hessian = sp.linalg.LinearOperator(
        (p + 1, p + 1), lambda v: X.T @ (mean * (1 - mean) * (X @ v)) / n + ridge * v, dtype=float
    )
    step, failed = sp.linalg.cg(hessian, X.T @ (mean - y) / n + ridge * fit.params, rtol=1e-6)
    assert not failed
    assert np.abs(step).max() < 1e-8 * np.abs(fit.params).max()


def gram(block, scaling, basis):
    return scaling.quadratic(scaling.design(block), block.weights[None, None], basis)


def test_a_basis_keeps_its_digits_where_columns_cancel():
    rng, n, levels = np.random.default_rng(3), 640, 40
    codes = np.arange(n, dtype=np.int32) % levels - 1
    # The numeric column is a function of the factor, but for a trace of noise.
    effects, noise = np.r_[0, rng.normal(size=levels - 1)], 1e-9 * rng.normal(size=n)
    X = Sparse.from_factors(n, levels, {levels - 1: effects[codes + 1] + noise}, {0: codes})
    basis = np.eye(levels + 1)
    basis[:, -1] = 1e9 * np.r_[-effects, 1]
    with HOST.scope():
        rows = place(Data(X, np.zeros(n)), HOST, 1)
        scaling = Scaling.plain(Layout(levels, 1, 0, True), float)
        product = in_basis(rows, basis, lambda basis: rows.total(gram, scaling, basis))
    images = np.c_[np.ones(n), X.toarray()[:, :-1], 1e9 * noise]
    np.testing.assert_allclose(product, images.T @ images, rtol=1e-6, atol=1e-4)


@pytest.mark.parametrize("penalty", [jg.Lasso(0.02), jg.Ridge(0.02)], ids=["lasso", "ridge"])
@pytest.mark.parametrize("zeros", [[], [4, 77]], ids=["full", "two zeros"])
def test_a_sparse_column_far_from_zero_keeps_its_digits(penalty, zeros):
    numeric, weights = np.round(NUMERIC * 1024) / 1024, np.ones(N)
    near = jg.fit(jg.poisson(), coded(numeric).toarray(), COUNTS, penalty=penalty)
    X = coded(numeric + np.array([2.0**36, 0])).toarray()
    # Two more rows, which do not count, store nothing at all.
    X, y, weights = (np.insert(a, zeros, 0, axis=0) for a in (X, COUNTS, weights))
    fit = jg.fit(jg.poisson(), sp.csr_array(X), y, weights=weights, penalty=penalty)
    assert fit.converged and abs(near.coef[2]) > 0.1
    np.testing.assert_allclose(fit.coef, near.coef, atol=1e-7)


def test_a_nearly_full_sparse_column_is_centred_in_its_zeros_too(stored):
    numeric = NUMERIC.copy()
    numeric[[3, 100], 1] = 0
    assert same_fit(coded(numeric), stored, weights=WEIGHTS).converged
