"""A Poisson head, fitted exactly at every step, on the features of a network that optax trains."""

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

import jaxglm as jg

x_key, y_key, network_key = jax.random.split(jax.random.key(0), 3)
X = jax.random.normal(x_key, (600, 2))
y = jax.random.poisson(y_key, jnp.exp(1 + jnp.sin(2 * X[:, 0]) * X[:, 1] / 2))
model, optimiser = jg.poisson(), optax.adam(0.02)


def loss(network: eqx.nn.MLP) -> jax.Array:
    features = jax.vmap(network)(X)
    solver = jg.Newton(recover=False)  # a ridge needs no recovery, which is slow to compile
    head = jg.fit(model, features[:300], y[:300], penalty=jg.Ridge(0.01), solver=solver)
    # The head is scored on other rows, so the network learns through the fit's own derivative.
    return jg.nll(model, head.params, features[300:], y[300:]) / 300


@eqx.filter_jit
def step(network: eqx.nn.MLP, state: optax.OptState) -> tuple:
    value, gradient = eqx.filter_value_and_grad(loss)(network)
    updates, state = optimiser.update(gradient, state)
    return eqx.apply_updates(network, updates), state, value


network = eqx.nn.MLP(2, 4, 16, 1, jnp.tanh, final_activation=jnp.tanh, key=network_key)
state, losses = optimiser.init(eqx.filter(network, eqx.is_array)), []
for _ in range(200):
    network, state, value = step(network, state)
    losses.append(value)

print(f"mean NLL: {losses[0]:.3f} at the start, {losses[-1]:.3f} after {len(losses)} steps")
