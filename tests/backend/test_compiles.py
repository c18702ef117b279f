"""What is compiled again, and what must not be reused."""

from contextlib import contextmanager

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxglm as jg

RNG = np.random.default_rng(0)
X = RNG.normal(size=(339, 2))
Y = RNG.poisson(np.exp(1 + X[:, 0] / 2)).astype(float)


@contextmanager
def compiles():
    """A list that gains an item for each compile."""
    seen = []

    def listen(event, duration, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def test_forty_sizes_share_two_compiles():
    jg.fit(jg.poisson(), X[:20], Y[:20])  # what is compiled once for a model
    with compiles() as seen:
        for n in range(300, 340):
            jg.fit(jg.poisson(), X[:n], Y[:n])
    assert 1 <= len(seen) <= 2


def test_a_second_call_compiles_nothing():
    def use(y, alpha):
        fit = jg.fit(jg.poisson(), X, y, penalty=jg.Ridge(alpha))
        return fit.predict(X), fit.loglik, jg.nll(jg.poisson(), fit.params, X, y)

    use(Y, 0.1)
    with compiles() as seen:
        use(Y + 1, 0.2)
    assert not seen


def test_a_fresh_lambda_with_the_same_body_compiles_nothing():
    first = jg.fit(lambda eta, y: jnp.exp(eta) - y * eta, X, Y, cov=None)
    with compiles() as seen:
        second = jg.fit(lambda e, count: jnp.exp(e) - count * e, X, Y, cov=None)
    assert not seen
    assert (first.params == second.params).all()


def test_a_second_gradient_outside_jit_compiles_nothing():
    def slope(y):
        return jg.fit(jg.gaussian(), X.astype(np.float32), y, cov=None).coef[0]

    jax.grad(slope)(jnp.asarray(Y))
    with compiles() as seen:
        gradient = jax.grad(slope)(jnp.asarray(Y + 1))
    assert not seen
    assert_allclose(gradient, np.linalg.pinv(np.column_stack([X, np.ones(339)]))[0], atol=1e-6)


def test_an_nll_sees_the_new_value_of_a_variable():
    def nll(eta, y):
        return (eta + shift - y) ** 2

    intercepts = []
    for shift in (0.0, 1.0):  # noqa: B007
        intercepts.append(jg.fit(nll, X, Y, cov=None).intercept)
    assert intercepts[0] - intercepts[1] == pytest.approx(1)


def test_an_nll_sees_an_array_that_is_edited_in_place_in_either_precision():
    shifts = np.zeros(2)

    def nll(eta, y):
        return jnp.sum(eta + shifts)

    def total(params):
        return jg.nll(nll, params, np.zeros((1, 1), np.float32), np.zeros(1, np.float32))

    for value in (1 + 1e-12, 2 + 1e-12):
        shifts[0] = value
        assert total(jnp.zeros(2)) == np.float32(value)
        assert total(np.zeros(2)) == value
        assert jax.jit(lambda params: total(params))(jnp.zeros(2)) == np.float32(value)
        with jax.enable_x64(True):
            assert jax.jit(lambda params: total(params))(jnp.zeros(2)) == value


def test_where_a_large_matrix_lies_in_memory_compiles_nothing():
    n, page = 2**17 + 1, 4096
    memory = np.zeros(8 * n + page)
    first = -memory.ctypes.data % page // 8 + 8
    values, y = RNG.normal(size=(n, 8)), RNG.poisson(1, n)

    def fit_at(start):
        placed = memory[start : start + 8 * n].reshape(n, 8)
        placed[:] = values
        return jg.fit(jg.poisson(), placed, y, cov=None).params

    expected = fit_at(first)
    with compiles() as seen:
        for start in range(first + 1, first + 8):
            assert_allclose(fit_at(start), expected, rtol=1e-12)
    assert not seen


@pytest.mark.parametrize("wrap", [lambda fn: fn, jax.jit], ids=["bare", "jitted"])
def test_functions_that_differ_only_in_a_derivative_rule_are_told_apart(wrap):
    def gradient(factor):
        exp = jax.custom_jvp(lambda eta: jnp.exp(eta))
        exp.defjvps(lambda change, value, eta: factor * value * change)
        exp = wrap(exp)
        return jg.gradient(lambda eta, y: exp(eta), np.zeros(3), X, Y)[0]

    assert [gradient(factor) for factor in (1.0, 2.0, 1.0)] == [len(Y), 2 * len(Y), len(Y)]
