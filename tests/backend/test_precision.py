"""Which precision a call computes in, and which kind of array it returns."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxglm as jg

RNG = np.random.default_rng(0)
X = RNG.normal(size=(50, 2))
Y = RNG.poisson(np.exp(1 + X[:, 0] / 2)).astype(float)
# From NIST's Statistical Reference Datasets.
LONGLEY = [
    -3482258.63459582,
    15.0618722713733,
    -0.358191792925910e-01,
    -2.02022980381683,
    -1.03322686717359,
    -0.511041056535807e-01,
    1829.15146461355,
]


def results(fit, X):
    return fit.params, fit.se, fit.cov, fit.loglik, fit.deviance, fit.predict(X)


def test_longley_has_nine_digits_and_no_setting_changes():
    from statsmodels.datasets import longley

    data, settings = longley.load(), dict(jax.config.values)
    fit = jg.fit(jg.gaussian(), data.exog.to_numpy(), data.endog.to_numpy())
    assert_allclose(fit.params, LONGLEY, rtol=1e-9)
    assert jax.config.values == settings and not jax.config.jax_enable_x64


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_numpy_gives_numpy_float64(x64, dtype):
    with jax.enable_x64(x64):
        for result in results(jg.fit(jg.poisson(), X.astype(dtype), Y), X.astype(dtype)):
            assert isinstance(result, np.ndarray | np.generic) and result.dtype == np.float64


@pytest.mark.parametrize(("x64", "dtype"), [(False, "f4"), (True, "f4"), (True, "f8")])
def test_jax_gives_jax_in_its_own_precision(x64, dtype):
    exact = results(jg.fit(jg.poisson(), X, Y), X)
    with jax.enable_x64(x64):
        x = jnp.asarray(X, dtype)
        found = results(jg.fit(jg.poisson(), x, jnp.asarray(Y, dtype)), x)
    for result, expected in zip(found, exact, strict=True):
        assert isinstance(result, jax.Array) and result.dtype == dtype
        assert_allclose(result, expected, rtol=1e3 * np.finfo(dtype).eps)


def test_float64_beside_a_float32_array_is_not_narrowed():
    fit = jg.fit(jg.poisson(), X, jnp.asarray(Y))
    assert_allclose(fit.params, jg.fit(jg.poisson(), X, Y).params, rtol=1e-12)


def test_a_traced_call_warns_if_it_narrows():
    def loss(params):
        return jg.nll(jg.poisson(), params, X, Y)

    with pytest.warns(UserWarning, match="float64 data is narrowed") as caught:
        assert jax.eval_shape(loss, jnp.zeros(3)).dtype == np.float32
    assert caught[0].filename == __file__
    with jax.enable_x64(True):
        assert jax.eval_shape(loss, jnp.zeros(3, np.float32)).dtype == np.float64


def test_a_fit_of_constants_inside_jit_is_float64():
    fits = []
    jax.eval_shape(lambda: fits.append(jg.fit(jg.poisson(), X, Y)))
    assert (fits[0].params == jg.fit(jg.poisson(), X, Y).params).all()


def test_results_are_on_the_device_of_the_input():
    program = """
import jax, jaxglm as jg
device = jax.devices()[1]
X, y = jax.device_put((jax.numpy.arange(6.0)[:, None], jax.numpy.arange(6.0) % 3), device)
fit = jg.fit(jg.poisson(), X, y)
for result in fit.params, fit.se, fit.loglik, fit.predict(X), jg.nll(fit.model, fit.params, X, y):
    assert result.devices() == {device}
"""
    devices = {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", program], env=os.environ | devices, check=True)
