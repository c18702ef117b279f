"""A fit under jit, vmap and scan, and a model as a loss in a larger program."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxglm as jg
from jaxglm import Status

N = 40
RNG = np.random.default_rng(0)
GROUP = np.arange(N) < 10
X = np.column_stack([RNG.normal(size=N), GROUP]).astype(np.float32)
COUNTS = RNG.poisson(np.exp(1 + X[:, 0] / 2)).astype(np.float32)


def test_each_member_ends_as_its_direct_call_does():
    model, x, y = jg.binomial(link="log"), X.astype(float), 1.0 * (np.arange(N) % 3 == 0)
    members = [
        (Status.CONVERGED, x, y),
        (Status.CONVERGED, x[:, [0, 0]] * [1, 2], y),
        (Status.SEPARATED, x, np.where(GROUP, 0, y)),
        (Status.BOUNDARY, x, np.where(GROUP, 1, y)),
        (Status.INVALID_INPUT, x, np.where(GROUP, 2, y)),
        (Status.INVALID_INPUT, np.where(x > 1, np.nan, x), y),
    ]
    statuses, Xs, ys = map(np.array, zip(*members, strict=True))
    with jax.enable_x64(True):
        fits = jax.device_get(jax.jit(jax.vmap(lambda X, y: jg.fit(model, X, y)))(Xs, ys))
    assert_array_equal(fits.status, statuses)
    assert fits.aliased[1].tolist() == [False, False, True]
    assert np.isnan(fits.params[4:]).all() and np.isnan(fits.loglik[4:]).all()
    means = fits.predict(x)
    assert means.shape == (6, N) and np.isnan(means[4:]).all()
    for i in range(4):
        with warnings.catch_warnings(action="ignore", category=jg.FitWarning):
            direct = jg.fit(model, Xs[i], ys[i])
        assert fits[i].status is direct.status
        assert_array_equal(fits[i].separated, direct.separated)
        assert_array_equal(fits[i].aliased, direct.aliased)
        assert_allclose(fits[i].params, direct.params, rtol=1e-6, atol=1e-8)
        assert_allclose(fits[i].loglik, direct.loglik, rtol=1e-8)
        assert_allclose(means[i], direct.predict(x), atol=1e-7)
    assert "intercept" in str(fits[0]) and "6" in str(fits)


@jax.jit
@jax.grad
def masked_gradient(X, Y, mask):
    """The gradient in a shared X of the chosen quantities of the chosen members."""

    def quantities(y):
        fit = jg.fit(jg.poisson(), X, y)
        return jnp.stack([fit.params[1], fit.se[1], fit.loglik, fit.predict(X)[20]])

    return jnp.where(mask, jax.vmap(quantities)(Y), 0).sum()


MIXED = np.stack([COUNTS, np.where(GROUP, 0, COUNTS), np.where(GROUP, np.nan, COUNTS)])


def test_failed_members_that_are_masked_out_add_nothing_to_a_shared_gradient():
    mask = np.repeat([[True], [False], [False]], 4, axis=1)
    alone = masked_gradient(X, np.stack([COUNTS] * 3), mask)
    assert alone.dtype == np.float32 and np.abs(alone).max() > 0.1
    assert_allclose(masked_gradient(X, MIXED, mask), alone, rtol=1e-5, equal_nan=False)


@pytest.mark.parametrize("member", [1, 2], ids=["separated", "invalid"])
@pytest.mark.parametrize("quantity", range(4), ids=["params", "se", "loglik", "predict"])
def test_a_failed_member_has_no_gradient_of_its_own(member, quantity):
    mask = np.zeros((3, 4), bool)
    mask[member, quantity] = True
    assert np.isnan(masked_gradient(X, MIXED, mask)).all()


def test_a_scan_of_warm_started_fits_in_float32_with_x64_on():
    def step(params, y):
        fit = jg.fit(jg.poisson(), X, y, init=params)
        return fit.params, fit

    with jax.enable_x64(True):
        _, fits = jax.lax.scan(step, jnp.zeros(3, np.float32), np.stack([COUNTS, 2 * COUNTS]))
    assert fits.params.dtype == fits.se.dtype == fits.loglik.dtype == np.float32
    assert fits.converged.all()
    direct = jg.fit(jg.poisson(), X, COUNTS).params
    assert_allclose(fits.params, [direct, direct + np.array([np.log(2), 0, 0])], atol=1e-5)


def test_a_fit_passes_into_a_transformation():
    fit = jg.fit(jg.poisson(), jnp.asarray(X), COUNTS)
    slopes = jax.jit(jax.grad(lambda X, fit: fit.predict(X).sum()))(X, fit)
    assert_allclose(slopes, np.outer(fit.predict(X), fit.coef), rtol=1e-5)


def test_a_wrong_shape_is_an_error_under_jit_too():
    with pytest.raises(ValueError, match="y must have shape"):
        jax.jit(lambda X, y: jg.fit(jg.poisson(), X, y))(X, COUNTS[1:])


@pytest.mark.parametrize("x64", [False, True])
def test_a_row_of_weight_zero_adds_nothing_to_nll_or_its_gradient(x64):
    weights, params = np.float32(~GROUP), jnp.array([0.5, 0.2, 0.1], np.float32)

    @jax.jit
    @jax.value_and_grad
    def loss(params, X, y):
        return jg.nll(jg.poisson(), params, X, y, weights=weights)

    with jax.enable_x64(x64):
        value, gradient = loss(params, X, COUNTS)
        for filler in (np.nan, np.inf, 1e30):
            dirty = loss(params, np.where(GROUP[:, None], filler, X), np.where(GROUP, -1, COUNTS))
            assert dirty[0] == value and (dirty[1] == gradient).all()
    eta = np.asarray(params)[0] + X @ np.asarray(params)[1:]
    assert_allclose(value, weights @ (np.exp(eta) - COUNTS * eta), rtol=1e-5)


def test_a_model_is_a_loss_over_any_leading_dimensions():
    model, logits = jg.softmax(3), jnp.asarray(RNG.normal(size=(2, 5, 3)))
    labels = RNG.integers(0, 3, (2, 5))
    gradient = jax.jit(jax.grad(lambda logits: model.nll(logits, labels).sum()))(logits)
    assert_allclose(gradient, jax.jit(model.mean)(logits) - np.eye(3)[labels], atol=1e-6)


def test_traced_cluster_codes_may_exceed_the_number_of_rows():
    def errors(cluster):
        return jg.fit(jg.poisson(), X, COUNTS, cluster=cluster).se

    codes = np.arange(N, dtype=np.int32) % 7 * 1000
    assert_allclose(jax.jit(errors)(codes), errors(codes), rtol=1e-4)
