"""Autodiff against the formulas that one derives by hand."""

import closed_forms
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from problems import CORE, draw, with_ones

import jaxglm as jg

pytestmark = pytest.mark.usefixtures("optimised")


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=1e-13 * np.abs(expected).max())


@pytest.mark.parametrize("scale", [0, 0.3, 3, 30])
@pytest.mark.parametrize("name", CORE)
def test_value_gradient_and_hessian(name, scale, rng):
    X, y, truth = draw(name)
    theta, ones = scale * rng.normal(size=truth.shape), with_ones(X)
    assert_close(jg.nll(CORE[name], theta, X, y), closed_forms.loss(name, theta, ones, y))
    assert_close(jg.gradient(CORE[name], theta, X, y), closed_forms.gradient(name, theta, ones, y))
    assert_close(jg.hessian(CORE[name], theta, X, y), closed_forms.hessian(name, theta, ones))


@pytest.mark.parametrize("eta", [-700.0, -40.0, 40.0, 700.0])
@pytest.mark.parametrize("y", [0.0, 1.0])
def test_one_logistic_row_far_in_a_tail(eta, y):
    arguments = jg.logistic(), np.array([eta]), np.empty((1, 0)), np.array([y])
    g, complement = closed_forms.sigmoid(eta), closed_forms.sigmoid(-eta)
    assert_close(jg.gradient(*arguments), [-complement if y else g])
    assert_close(jg.hessian(*arguments), [[g * complement]])


@pytest.mark.parametrize("name", CORE)
def test_sums_over_rows_equal_autodiff_of_the_whole_nll(name, rng):
    X, y, theta = draw(name)
    options = {"weights": rng.random(len(y)), "offset": rng.normal(size=(len(y), *theta.shape[1:]))}
    with jax.enable_x64(True):
        whole = lambda theta: jg.nll(CORE[name], theta, X, y, **options)  # noqa: E731
        gradient, hessian = jax.jit(lambda t: (jax.grad(whole)(t), jax.hessian(whole)(t)))(theta)
    assert_close(jg.gradient(CORE[name], theta, X, y, **options), np.array(gradient))
    square = np.array(hessian).reshape(theta.size, -1)
    assert_close(jg.hessian(CORE[name], theta, X, y, **options), square)


def test_the_sigmoid_has_slope_g_times_one_minus_g():
    eta = np.array([-300, -40, -3, 0, 0.5, 3, 40, 300.0])
    with jax.enable_x64(True):
        slopes = np.array(jax.vmap(jax.grad(jg.logistic().mean))(jnp.array(eta)))
    expected = closed_forms.sigmoid(eta) * closed_forms.sigmoid(-eta)
    np.testing.assert_allclose(slopes, expected, rtol=1e-10)
    assert jg.logistic().mean(0.0) == 0.5


@pytest.mark.parametrize("scale", [1, 15])
def test_the_softmax_jacobian(scale, rng):
    x, theta = rng.normal(size=3), scale * rng.normal(size=(3, 3))
    with jax.enable_x64(True):
        jacobian = np.array(jax.jacobian(lambda t: jg.softmax(4).mean(x @ t))(jnp.array(theta)))
    phi = closed_forms.class_probabilities((x @ theta)[None])[0]
    expected = np.einsum("i,ij,a->iaj", phi, np.eye(4, 3) - phi[:3], x)
    np.testing.assert_allclose(jacobian, expected, rtol=1e-10, atol=1e-15)


def test_softmax_of_two_classes_is_logistic_regression_for_the_first():
    X, y, _ = draw("logistic")
    softmax = jg.fit(jg.softmax(2), X, y.astype(int))
    np.testing.assert_allclose(softmax.params[:, 0], jg.fit(jg.logistic(), X, 1 - y).params, 1e-8)


@pytest.mark.parametrize("name", ["gaussian", "logistic", "poisson", "softmax"])
def test_newton_iterates(name):
    X, y, truth = draw(name)
    fit = jg.fit(CORE[name], X, y, solver=jg.Newton(exact=True, history=True), init=0.1 * truth)
    theta = 0.1 * truth
    for iterate, loss in zip(*fit.history, strict=True):
        assert_close(iterate, theta)
        assert_close(loss, closed_forms.loss(name, theta, with_ones(X), y) / len(y))
        hessian = closed_forms.hessian(name, theta, with_ones(X))
        gradient = closed_forms.gradient(name, theta, with_ones(X), y)
        theta = theta - np.linalg.solve(hessian, gradient.ravel()).reshape(theta.shape)
        assert_close(jg.newton_step(CORE[name], iterate, X, y), theta)
    assert fit.converged


@pytest.mark.parametrize(
    ("name", "batch_size"),
    [*((name, 1) for name in CORE), ("logistic", None), ("softmax", None), ("poisson", 10)],
)
def test_descent_iterates(name, batch_size):
    X, y, truth = draw(name, n=47)  # the last batch of ten is short
    solver = jg.GradientDescent(0.05, batch_size=batch_size, epochs=4, shuffle=False, history=True)
    fit = jg.fit(CORE[name], X, y, solver=solver, cov=None)
    theta, size = np.zeros_like(truth), batch_size or len(y)
    assert len(fit.history.params) > 2
    for iterate in fit.history.params:
        assert_close(iterate, theta)
        for at in range(0, len(y), size):
            rows, responses = with_ones(X)[at : at + size], y[at : at + size]
            theta = theta - 0.05 * closed_forms.gradient(name, theta, rows, responses) / len(rows)


def test_descent_on_a_parabola():
    solver = jg.GradientDescent(0.1, epochs=20, history=True)
    history = jg.minimize(lambda x: x**2, -4.0, solver=solver).history
    assert_close(history.params, -4 * (1 - 2 * 0.1) ** np.arange(21))


def test_newton_for_a_root():
    result = jg.root(lambda x: x**3 - 2, 3.0, solver=jg.Newton(exact=True, history=True))
    x = 3.0
    for iterate in result.history.params:
        assert_close(iterate, x)
        x -= (x**3 - 2) / (3 * x**2)
    assert_close(result.params, 2 ** (1 / 3))
