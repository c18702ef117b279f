"""Changes to the data that should change a fit only in a known way, for every family."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxglm as jg

N = 120  # stacked twice it is 240, and every problem is padded to that many rows


def binary(rng, eta):
    return rng.binomial(8, 0.35 + 0.2 * np.tanh(eta)) / 8


def counts(rng, eta):
    return rng.poisson(6 + 2 * np.tanh(eta)) * 1.0


def positive(rng, eta):
    return rng.gamma(4, 1 + 0.3 * np.tanh(eta))


FAMILIES = [
    (jg.gaussian(), lambda rng, eta: rng.normal(eta)),
    *((jg.binomial(link), binary) for link in ("logit", "probit", "cloglog", "log", "cauchit")),
    *((jg.poisson(link), counts) for link in ("log", "identity", "softplus")),
    *((model, positive) for model in (jg.gamma(), jg.gamma("inverse"), jg.inverse_gaussian())),
    (jg.tweedie(1.5), lambda rng, eta: positive(rng, eta) * (rng.random(len(eta)) < 0.8)),
    (jg.softmax(3), lambda rng, eta: np.digitize(eta + 2 * rng.logistic(size=len(eta)), [-1, 1])),
]


@pytest.mark.parametrize(("model", "respond"), FAMILIES, ids=lambda v: getattr(v, "name", ""))
@settings(max_examples=8)
@given(
    seed=st.integers(0, 2**32 - 1),
    powers=st.tuples(*[st.integers(-12, 14)] * 3),
    shifts=st.tuples(*[st.floats(-1e4, 1e4)] * 3),
)
def test_invariants(model, respond, seed, powers, shifts):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (N, 3))
    y, w = respond(rng, X @ [1, -0.5, 0.2]), rng.integers(1, 3, N)

    def fit(X, y, w):
        spare = 2 * N - len(y)
        padded = np.pad(X, ((0, spare), (0, 0))), np.pad(y, (0, spare))
        result = jg.fit(model, *padded, weights=np.pad(w, (0, spare)))
        assert result.converged
        return result

    def assert_same(actual, expected):
        np.testing.assert_allclose(actual, expected, rtol=1e-7, atol=1e-8)

    base = fit(X, y, w)
    assert np.abs(jg.gradient(model, base.params, X, y, weights=w)).max() < 1e-8 * N

    scale, columns, rows = 10.0 ** np.array(powers), rng.permutation(3), rng.permutation(N)
    moved = fit(((X + shifts) * scale)[rows][:, columns], y[rows], w[rows])
    assert_same(moved.coef.T * scale[columns], base.coef[columns].T)
    assert_same(moved.se[1:].T * scale[columns], base.se[1:][columns].T)
    shift = np.array(shifts)[columns] * scale[columns]
    assert_same(moved.intercept + shift @ moved.coef, base.intercept)

    stacked = fit(np.vstack([X, X]), np.r_[y, y], np.r_[w, w])
    assert_same(stacked.params, base.params)
    assert_same(2 * stacked.cov / stacked.dispersion, base.cov / base.dispersion)

    assert_same(fit(X.repeat(w, 0), y.repeat(w), np.ones(w.sum())).params, base.params)

    masked, removed = fit(X, y, w * (rows > 9)), fit(*(a[rows > 9] for a in (X, y, w)))
    assert_same([masked.params, masked.se], [removed.params, removed.se])
    assert masked.df_resid == N - 10 - base.params.size
