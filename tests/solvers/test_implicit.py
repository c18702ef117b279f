"""Derivatives of a fit, against finite differences, on links that are not canonical."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxglm as jg

N, STEP = 40, 1e-5
RNG = np.random.default_rng(0)
X = RNG.normal(size=(N, 2))
INPUTS = {
    "X": X,
    "y": np.exp(X @ [0.5, -0.3]) * RNG.gamma(3, 1 / 3, N),
    "weights": RNG.uniform(0.5, 2, N),
    "offset": RNG.normal(size=N) / 5,
    "power": np.array(1.3),
}


@pytest.fixture(autouse=True)
def _x64():
    with jax.enable_x64(True):
        yield


def quantities(X, y, weights, offset, power):
    def gamma(eta, y):
        return y * jnp.exp(-power * eta) + power * eta

    fit = jg.fit(gamma, X, y, weights=weights, offset=offset)
    means = fit.predict(X[:2], offset=offset[:2])
    return jnp.hstack([fit.params, fit.se, fit.loglik, fit.deviance, means])


def with_derivatives(fn):
    """One program for the values and a reverse derivative, and the forward derivative of both."""

    def both(inputs):
        values, pullback = jax.vjp(lambda inputs: fn(**inputs), inputs)
        return values, pullback(mixture(values))[0]

    return jax.jit(lambda inputs, direction: jax.jvp(both, (inputs,), (direction,)))


def mixture(values):
    return np.cos(np.arange(len(values)))


def along(inputs, name, direction):
    return {key: direction if key == name else np.zeros_like(v) for key, v in inputs.items()}


def check(program, inputs, name):
    direction = along(inputs, name, np.random.default_rng(1).normal(size=inputs[name].shape))
    (values, gradient), (forward, second) = program(inputs, direction)
    ahead, behind = (
        program({**inputs, name: inputs[name] + step * direction[name]}, direction)[0]
        for step in (STEP, -STEP)
    )
    slopes, bends = jax.tree.map(lambda a, b: (a - b) / (2 * STEP), ahead, behind)
    assert np.isfinite(values).all() and np.abs(slopes).max() > 1e-3
    assert_allclose(forward, slopes, rtol=1e-5, atol=1e-7)
    assert_allclose(np.sum(gradient[name] * direction[name]), mixture(values) @ forward, rtol=1e-9)
    for key in inputs:
        assert_allclose(second[key], bends[key], rtol=1e-4, atol=1e-6, equal_nan=False)


GAMMA = with_derivatives(quantities)


@pytest.mark.parametrize("name", INPUTS)
def test_first_and_second_derivatives(name):
    check(GAMMA, INPUTS, name)


def test_a_zero_weight_has_the_derivative_of_a_small_one():
    row = np.arange(N) == 7
    at_zero, nearby = (
        GAMMA(
            {**INPUTS, "weights": np.where(row, weight, INPUTS["weights"])},
            along(INPUTS, "weights", 1.0 * row),
        )
        for weight in (0, 1e-10)
    )
    assert (np.abs(nearby[1][0]) > 1e-6).all()
    for found, expected in zip(*map(jax.tree.leaves, (at_zero, nearby)), strict=True):
        assert_allclose(found, expected, rtol=1e-6, atol=1e-8, equal_nan=False)


@pytest.mark.parametrize("name", ["X", "y", "offset"])
def test_nan_in_a_row_of_weight_zero_reaches_no_derivative(name):
    clean = {**INPUTS, "weights": np.where(np.arange(N) == 7, 0, INPUTS["weights"])}
    dirty = {**clean, name: clean[name].copy()}
    dirty[name][7] = np.nan
    direction = along(INPUTS, "power", np.array(1.0))
    found, expected = GAMMA(dirty, direction), GAMMA(clean, direction)
    for result in (found, expected):
        del result[0][1]["weights"], result[1][1]["weights"]  # only the clean row has a slope there
    for a, b in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        assert_allclose(a, b, rtol=1e-7, atol=1e-10, equal_nan=False)


def test_no_derivative_of_a_failed_fit_is_a_number():
    inputs = {**INPUTS, "weights": -INPUTS["weights"]}
    (values, gradient), (forward, second) = GAMMA(inputs, along(inputs, "power", np.array(1.0)))
    for result in (values, forward, *gradient.values(), *second.values()):
        assert np.isnan(result).all()


def test_a_ridge_strength_for_each_column():
    def ridge(alpha, y):
        return jg.fit(jg.gamma(), X, y, penalty=jg.Ridge(alpha)).params

    inputs, program = {"alpha": np.array([0.3, 0.05]), "y": INPUTS["y"]}, with_derivatives(ridge)
    for name in inputs:
        check(program, inputs, name)


def test_descent_is_differentiated_through_its_steps():
    def descent(rate, y):
        return jg.fit(jg.gamma(), X, y, solver=jg.GradientDescent(rate, epochs=3), cov=None).params

    inputs, program = {"rate": np.array(0.2), "y": INPUTS["y"]}, with_derivatives(descent)
    for name in inputs:
        check(program, inputs, name)


def test_a_root_and_a_minimum():
    def solutions(a):
        cube_root = jg.root(lambda x: x**3 - a, 1.0)
        log = jg.minimize(lambda x, a: jnp.exp(x) - a * x, 0.0, args=(a,))
        return jnp.stack([cube_root.params, log.params])

    def with_slopes(a):
        return jax.jvp(lambda a: (solutions(a), jax.jacrev(solutions)(a)), (a,), (1.0,))

    (values, slopes), (_, bends) = jax.jit(jax.vmap(with_slopes))(jnp.array([8.0, -1.0]))
    assert_allclose(values[0], [2, np.log(8)], rtol=1e-8)
    assert_allclose(slopes[0], [1 / 12, 1 / 8], rtol=1e-8)
    assert_allclose(bends[0], [-1 / 144, -1 / 64], rtol=1e-8)
    assert np.isnan([slopes[1, 1], bends[1, 1]]).all()  # eˣ + x has no minimum
