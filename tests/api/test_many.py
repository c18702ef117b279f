"""`fit_many` gives what a loop over `fit` gives."""

import pickle
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxglm as jg
from jaxglm.fitting.batched import many

N = 50
RNG = np.random.default_rng(0)
GROUP = np.arange(N) < 10
X = np.column_stack([RNG.normal(size=N), GROUP])
Y = RNG.poisson(np.exp(1 + X[:, :1] * np.linspace(-1, 1, 7)))


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(many, "_IN_VECTORS", 4 * N)


def assert_as_alone(fits, model, X, Y, columns, **options):
    means = fits.predict(X)
    for j in columns:
        with warnings.catch_warnings(action="ignore", category=jg.FitWarning):
            alone = jg.fit(model, X, Y[:, j], **options)
        assert fits[j].status is alone.status
        assert_array_equal(fits.aliased[j], alone.aliased)
        assert_allclose(fits.params[j], alone.params, atol=1e-7)
        assert_allclose(means[j], alone.predict(X), atol=1e-7)
        assert_allclose([fits.loglik[j], fits.deviance[j]], [alone.loglik, alone.deviance])
        if alone.se is not None:
            assert_allclose(fits.se[j], alone.se, rtol=1e-6)


def test_frames_give_a_batch_with_names():
    frame, weights = pd.DataFrame(X, columns=["dose", "group"]), np.arange(N) % 3
    fits = jg.fit_many(jg.poisson(), frame, pd.DataFrame(Y), weights=weights)
    assert fits.shape == (7,) and fits.names == ("intercept", "dose", "group")
    assert fits.params.dtype == np.float64 and "dose" in str(fits[6])
    assert_as_alone(fits, jg.poisson(), frame, Y, range(7), weights=weights)


def test_one_warning_counts_the_failures():
    responses = Y.astype(float)
    responses[GROUP, 1] = responses[GROUP, 5] = 0
    responses[3, 2] = np.nan
    with pytest.warns(
        jg.FitWarning, match=r"3 of 7 .*2 SEPARATED, 1 INVALID_INPUT.* column 1 "
    ) as caught:
        fits = jg.fit_many(jg.poisson(), X, responses)
    assert len(caught) == 1 and np.isnan(fits.params[2]).all() and np.isnan(fits.loglik[2])
    assert_as_alone(fits, jg.poisson(), X, responses, [0, 1, 3, 4, 5, 6])


def test_a_dependent_column_needs_no_fits_one_by_one(monkeypatch):
    monkeypatch.delattr(many.Responses, "_alone")
    with pytest.warns(jg.FitWarning, match="dropped 'x1'"):
        fits = jg.fit_many(jg.poisson(), X[:, [0, 0]], Y)
    assert_as_alone(fits, jg.poisson(), X[:, [0, 0]], Y, [0, 6])


def test_labels_and_a_penalty():
    model, labels = jg.softmax(classes=["a", "b", "c"]), np.array(["a", "b", "c"])[Y[:, :2] % 3]
    fits = jg.fit_many(model, X, labels, penalty=jg.Ridge(0.1))
    assert fits.params.shape == (2, 3, 3)
    assert_as_alone(fits, model, X, labels, [1], penalty=jg.Ridge(0.1))


def test_it_can_be_differentiated():
    def slopes(Y):
        return jg.fit_many(jg.gaussian(), X.astype(np.float32), Y, cov=None).coef[:, 0].sum()

    row = np.linalg.pinv(np.column_stack([X, np.ones(N)]))[0]
    gradient = jax.jit(jax.grad(slopes))(jnp.asarray(Y[:, :2], float))
    assert_allclose(gradient, np.column_stack([row, row]), atol=1e-6)


@pytest.mark.parametrize("responses", [Y[:, 0], Y[1:], Y[:, :0], Y[:, :, None]])
def test_a_wrong_shape_is_named(responses):
    with pytest.raises(ValueError, match=r"Y must have shape \(50, responses\)"):
        jg.fit_many(jg.poisson(), X, responses)


def test_a_fault_that_all_responses_share_is_an_error():
    with pytest.raises(ValueError, match="weights must be finite and not negative, but row 0"):
        jg.fit_many(jg.poisson(), X, Y, weights=np.where(GROUP, -1, 1))


def test_totals_are_never_summed_from_changed_data():
    responses = Y.copy()
    early, late = (jg.fit_many(jg.poisson(), X, responses) for _ in range(2))
    loglik, means = early.loglik, late.predict(X)
    responses[[0, 1]] = responses[[1, 0]]
    assert_array_equal(pickle.loads(pickle.dumps(early)).loglik, loglik)
    assert_array_equal(late.predict(X), means)
    with pytest.raises(ValueError, match="the data has changed"):
        _ = late.loglik
