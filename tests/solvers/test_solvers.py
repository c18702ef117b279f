import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from problems import CORE, draw, newton_optimum

import jaxglm as jg
from jaxglm.solvers.shuffling import permutation

X, y, _ = draw("logistic")
OPTIMUM, ERRORS = newton_optimum("logistic", X, y)


def rosenbrock(p):
    return (1 - p["x"]) ** 2 + 100 * (p["y"] - p["x"] ** 2) ** 2


@pytest.mark.parametrize(
    "solver",
    [
        jg.LBFGS(),
        jg.GradientDescent(2.0, epochs=300),
        jg.GradientDescent(optax.sgd(1.0, momentum=0.7), epochs=300),
        jg.GradientDescent(optax.linear_schedule(3.0, 2.0, 100), epochs=300),
    ],
)
def test_every_solver_reaches_the_optimum(solver):
    fit = jg.fit(jg.logistic(), X, y, solver=solver)
    assert fit.converged
    np.testing.assert_allclose(fit.params, OPTIMUM, atol=1e-7)
    np.testing.assert_allclose(fit.se, ERRORS, rtol=1e-6)


@pytest.mark.parametrize("solver", [jg.Newton(history=True), jg.LBFGS(history=True)])
def test_history_runs_from_the_start_to_the_answer(solver):
    fit = jg.fit(jg.logistic(), X * 50 + 7, y, solver=solver, init=np.zeros(4))
    params, losses = fit.history
    assert len(params) == fit.n_iter + 1
    np.testing.assert_array_equal(params[0], 0)
    np.testing.assert_allclose(params[-1], fit.params, rtol=1e-12)
    means = [jg.nll(jg.logistic(), point, X * 50 + 7, y) / len(y) for point in params]
    np.testing.assert_allclose(losses, means, rtol=1e-11)


def test_shuffles_follow_the_key():
    def run(key):
        solver = jg.GradientDescent(0.1, batch_size=7, epochs=3, key=key)
        return jg.fit(jg.logistic(), X, y, solver=solver, cov=None).params

    np.testing.assert_array_equal(run(1), run(jax.random.key(1)))
    assert not np.allclose(run(1), run(2))


def test_descent_passes_over_rows_of_weight_zero():
    solver, weights = jg.GradientDescent(0.1, batch_size=7, epochs=3), np.arange(len(y)) % 4
    masked = jg.fit(jg.logistic(), X, y, weights=weights, solver=solver, cov=None)
    keep = weights > 0
    removed = jg.fit(
        jg.logistic(), X[keep], y[keep], weights=weights[keep], solver=solver, cov=None
    )
    np.testing.assert_allclose(masked.params, removed.params, rtol=1e-12)


def test_shuffled_batches_use_each_row_once():
    # With a score that is constant in η, the end point only counts the rows that were used.
    counted = jg.Model(lambda eta, y: -y * eta, name="sum")
    values = np.arange(4999.0)
    solver = jg.GradientDescent(1.0, batch_size=1, epochs=1)
    fit = jg.fit(counted, np.empty((4999, 0)), values, solver=solver, cov=None)
    assert fit.params[0] == pytest.approx(values.sum(), rel=1e-12)


@pytest.mark.parametrize("n", [2, 10, 1001])
def test_permutations_are_whole_and_fair(n):
    keys = jax.random.split(jax.random.key(0), 2000)
    orders = np.array(jax.vmap(lambda key: permutation(key, n, n))(keys))
    np.testing.assert_array_equal(np.sort(orders), np.tile(np.arange(n), (2000, 1)))
    assert abs(np.mean(orders[:, 0] < orders[:, 1]) - 0.5) < 0.05
    assert abs(orders[:, 0].mean() - (n - 1) / 2) < 0.05 * n


def test_the_perceptron_stops_after_an_epoch_without_mistakes():
    X, y, _ = draw("perceptron")
    fit = jg.fit(jg.perceptron(), X, y)
    assert fit.converged and fit.se is None
    np.testing.assert_array_equal(fit.predict(X, kind="class"), y)
    with pytest.warns(jg.FitWarning, match="mistakes"):
        assert jg.fit(jg.perceptron(), X, draw("logistic")[1]).status == jg.Status.MAX_ITER
    with pytest.raises(ValueError, match="no likelihood"):
        jg.fit(jg.perceptron(), X, y, solver=jg.Newton())


def test_running_out_of_iterations_is_reported():
    with pytest.warns(jg.FitWarning, match="did not converge in 1 iter"):
        assert (
            jg.fit(jg.logistic(), X, y, solver=jg.Newton(max_iter=1)).status == jg.Status.MAX_ITER
        )
    assert not jg.fit(jg.logistic(), X, y, solver=jg.GradientDescent(1e-3, epochs=300)).converged


@pytest.mark.parametrize("rate", [2.1, 1e6])
def test_diverging_descent_is_reported(rate):
    X, y, _ = draw("gaussian")
    with pytest.warns(jg.FitWarning, match="diverged"):
        fit = jg.fit(CORE["gaussian"], X, y, solver=jg.GradientDescent(rate))
    assert fit.status == jg.Status.DIVERGED


def test_the_textbook_newton_can_diverge_where_the_default_does_not():
    far = np.full(4, 8.0)
    with pytest.warns(jg.FitWarning):
        assert not jg.fit(jg.logistic(), X, y, solver=jg.Newton(exact=True), init=far).converged
    np.testing.assert_allclose(jg.fit(jg.logistic(), X, y, init=far).params, OPTIMUM, atol=1e-8)


@pytest.mark.parametrize("solver", [None, jg.LBFGS()])
def test_minimize_takes_any_pytree(solver):
    result = jg.minimize(rosenbrock, {"x": -1.2, "y": 1.0}, solver=solver)
    assert result.converged
    assert result.params == pytest.approx({"x": 1, "y": 1}, abs=1e-7)


def test_a_minimum_has_standard_errors():
    def nll(theta, X, y):
        eta = theta[0] + X @ theta[1:]
        return jnp.sum(jnp.logaddexp(0, eta) - y * eta)

    result = jg.minimize(nll, np.zeros(4), args=(X, y))
    np.testing.assert_allclose(result.params, OPTIMUM, atol=1e-9)
    np.testing.assert_allclose(result.se, ERRORS, rtol=1e-8)


def test_minimize_minds_each_parameter_s_scale():
    result = jg.minimize(lambda p: jnp.cosh(p[0] / 1e9 - 1) + jnp.cosh(p[1] * 1e9 - 3), [0.0, 0.0])
    np.testing.assert_allclose(result.params, [1e9, 3e-9], rtol=1e-7)


@pytest.mark.parametrize(
    ("fn", "x0"), [(lambda x: -(x**2), 0.0), (lambda x: x, 1.0), (lambda x: 1 + jnp.exp(x), 0.0)]
)
def test_a_function_with_no_minimum_does_not_converge(fn, x0):
    with pytest.warns(jg.FitWarning):
        assert not jg.minimize(fn, x0).converged


def test_root_is_safeguarded_and_admits_defeat():
    assert jg.root(jnp.arctan, 5.0).params == pytest.approx(0, abs=1e-12)
    pair = jg.root(lambda v: (v[0] ** 2 + v[1] ** 2 - 2, v[0] - v[1]), [3.0, 1.0])
    np.testing.assert_allclose(pair.params, [1, 1], rtol=1e-10)
    with pytest.warns(jg.FitWarning):
        assert not jg.root(lambda x: x**2 + 1, 2.0).converged


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jg.minimize(lambda x: x, np.ones(2)), "scalar"),
        (lambda: jg.minimize(jnp.sum, np.nan), "x0"),
        (lambda: jg.root(jnp.sum, np.ones(2)), "as many"),
        (lambda: jg.minimize(jnp.sum, 1.0, solver=jg.GradientDescent(1, batch_size=1)), "rows"),
        (lambda: jg.GradientDescent(-1.0), "rate"),
        (lambda: jg.GradientDescent(0.1, batch_size=0), "batch_size"),
        (lambda: jg.Newton(tol=-1), "tol"),
        (lambda: jg.fit(jg.logistic(), X, y, solver="newton"), "solver"),
    ],
)
def test_bad_settings_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
