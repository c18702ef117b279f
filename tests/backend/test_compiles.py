"""What is compiled again, and what must not be reused."""

import gc
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import jaxglm as jg
from jaxglm.backend import programs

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


def drawn(n, p):
    rng = np.random.default_rng(n)
    X = rng.normal(size=(n, p))
    return X, rng.poisson(np.exp(1 + X[:, 0] / 2)) * 1.0


def analysis(n, p):
    X, y = drawn(n, p)
    small, fit = (jg.fit(jg.poisson(), X[:, :columns], y) for columns in (1, p))
    str(fit), fit.null_deviance, fit.fitted, fit.predict(X), fit.predict_interval(X[: n // 2])
    fit.residuals("standardized"), fit.cooks_distance(), fit.profile("x0", points=3)
    jg.lr_test(small, fit), jg.score_test(small, fit), jg.wald_test(fit, "x1"), jg.anova(small, fit)
    fit.marginal_effects(), fit.average_difference(X + 1, X)
    key = jax.random.key(n)
    fit.simulate(key), fit.predict_interval(X[:p], kind="response", key=key, draws=100)
    jg.hessian(jg.poisson(), fit.params, X, y), jg.poisson().nll(X[:, 0], y)


def options(n, p):
    X, y = drawn(n, p)
    for given in [
        {"cov": "HC3", "weights": np.arange(n) % 3, "offset": X[:, 1]},
        {"cluster": np.arange(n) // 3},
        {"firth": True},
        {"solver": jg.LBFGS()},
        {"solver": jg.Newton(exact=True, history=True)},
        {"penalty": jg.Ridge(0.1)},
        {"penalty": jg.Lasso(0.05)},
    ]:
        assert jg.fit(jg.poisson(), X, y, **given).converged


def recovery(n, p):
    X, y = drawn(n, p)
    rare = np.arange(n) % 9 == 0
    with pytest.warns(jg.FitWarning):
        fit = jg.fit(jg.poisson(), np.c_[X, X[:, 0], rare], y * ~rare)
        edge = jg.fit(jg.poisson("identity"), rare[:, None], y * ~rare)
    assert fit.aliased.any() and fit.separated.any() and edge.status == jg.Status.BOUNDARY
    str(fit), fit.predict(np.c_[X, X[:, :2]])


def inputs(n, p):
    X, y = drawn(n, p)
    frame = pd.DataFrame(X).add_prefix("x").assign(g=np.arange(n) % (3 * p), y=y)
    str(jg.glm("y ~ x0 * x1 + C(g)", frame, jg.poisson()))
    jg.fit(jg.poisson(), sp.csr_array(X * (X > 1)), y).predict(sp.csr_array(X))
    jg.fit_stream(jg.poisson(), [(X[:40], y[:40]), (X[40:], y[40:])], progress=False)


def batches(n, p):
    X, y = drawn(n, p)
    fits = jg.fit_many(jg.softmax(4), X, np.column_stack([(y + j) % 4 for j in range(p)]))
    fits.loglik, fits.predict(X), str(fits[0])
    jg.path(jg.poisson(), X, y, alphas=3, cv=2).fit()


@pytest.mark.parametrize("work", [analysis, options, recovery, inputs, batches])
def test_a_new_shape_compiles_nothing(work):
    work(200, 2)
    with compiles() as seen:
        work(311, 3)
        work(40_001, 5)
    assert not seen


def memory_maps():
    return len(Path("/proc/self/maps").read_text().splitlines())


@pytest.mark.parametrize("softplus", [jax.nn.softplus, jg.special.softplus], ids=["jax", "ours"])
def test_a_new_python_number_compiles_nothing(softplus):
    def slope(scale, n):
        fit = jg.fit(lambda eta, y: softplus(scale * eta) - y * scale * eta, X[:n], Y[:n] > 2)
        return fit.coef[0] * scale

    slope(0.7, 100), slope(3, 100)
    with compiles() as seen:
        slopes = [slope(scale, 339) for scale in (0.5, 1.0, 2.0, 7, -1.5)]
    assert not seen
    assert_allclose(slopes, jg.fit(jg.logistic(), X, Y > 2).coef[0], rtol=1e-8)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_only_so_many_programs_are_kept():
    def maps_after(sizes):
        for n in sizes:
            jg.gaussian().mean(jax.device_put(np.zeros(n, np.float32)))
        gc.collect()
        return memory_maps()

    most = programs.MOST_PROGRAMS
    empty, full = maps_after([]), maps_after(range(1, most + 1))
    assert maps_after(range(most + 1, 2 * most + 1)) <= max(full, empty) + most // 2


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_forked_process_is_told_to_spawn():
    program = """
import multiprocessing, jaxglm as jg
def slope(_): return jg.fit(jg.gaussian(), [[0], [1], [2]], [1, 3, 5]).coef[0]
def in_a_fork():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.map(slope, [0])[0]
print(round(in_a_fork(), 9), round(slope(0), 9))
in_a_fork()
"""
    run = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, timeout=90
    )
    assert run.stdout == "2.0 2.0\n"
    assert "RuntimeError: this process was forked" in run.stderr and '"spawn"' in run.stderr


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
