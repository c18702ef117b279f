"""An accelerator multiplies float32 matrices with fewer bits, unless each product forbids it."""

import jax
import jax.numpy as jnp
import pytest

import jaxglm as jg

# Enough rows for several blocks.
ARGUMENTS = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in [(21,), (40_000, 20), (40_000,)]]


def nll(params, X, y):
    return jg.nll(jg.logistic(), params, X, y)


def fitted(params, X, y):
    fit = jg.fit(jg.logistic(), X, y, offset=params[0] * y)
    return fit.predict(X, offset=y).sum() + fit.se.sum()


def minimum(params, X, y):
    return jg.minimize(lambda x: jnp.sum((x - params) ** 2), jnp.zeros(21)).params.sum()


@pytest.mark.parametrize("function", [nll, fitted, minimum])
def test_every_product_asks_for_full_precision_even_in_a_derivative(function):
    traced = jax.jit(jax.value_and_grad(jax.jit(function))).trace(*ARGUMENTS)
    program = traced.lower(lowering_platforms=("tpu",)).as_text()
    products = [line for line in program.splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST" in product for product in products)
