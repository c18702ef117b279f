"""Tune a ridge strength by the gradient of the validation loss, taken through the fit."""

import jax
import jax.numpy as jnp

import jaxglm as jg

x_key, coef_key, y_key = jax.random.split(jax.random.key(0), 3)
X = jax.random.normal(x_key, (500, 30))
y = jax.random.bernoulli(y_key, jax.nn.sigmoid(X @ jax.random.normal(coef_key, (30,)) / 3))
model, train, held_out = jg.logistic(), slice(100), slice(100, None)


@jax.jit
@jax.value_and_grad
def validation_loss(log_alpha: jax.Array) -> jax.Array:
    # A ridge keeps the estimates finite and unique, so recovery need not be compiled.
    penalty, solver = jg.Ridge(jnp.exp(log_alpha)), jg.Newton(recover=False)
    fit = jg.fit(model, X[train], y[train], penalty=penalty, solver=solver)
    return jg.nll(model, fit.params, X[held_out], y[held_out]) / len(y[held_out])


log_alpha = jnp.float32(-6)
for step in range(31):
    loss, slope = validation_loss(log_alpha)
    if step % 10 == 0:
        print(f"step {step:2}: alpha {jnp.exp(log_alpha):.4f}, validation loss {loss:.4f}")
    log_alpha -= 10 * slope
