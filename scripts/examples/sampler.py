"""Bayesian Poisson regression: `jg.nll` and a prior are the log density of BlackJAX's NUTS."""

import blackjax
import jax
import jax.numpy as jnp
from blackjax.mcmc.hmc import HMCState

import jaxglm as jg

x_key, y_key, chain_key = jax.random.split(jax.random.key(0), 3)
X = jax.random.normal(x_key, (300, 2))
y = jax.random.poisson(y_key, jnp.exp(0.5 + X @ jnp.array([0.4, -0.2])))
model = jg.poisson()


def log_density(params: jax.Array) -> jax.Array:
    return -jg.nll(model, params, X, y) - params @ params / (2 * 5**2)


# The fit gives the chain its start and its mass matrix, so it needs no warm-up.
fit = jg.fit(model, X, y)
nuts = blackjax.nuts(log_density, step_size=0.7, inverse_mass_matrix=fit.cov)


def step(state: HMCState, key: jax.Array) -> tuple:
    state, _ = nuts.step(key, state)
    return state, state.position


_, draws = jax.lax.scan(step, nuts.init(fit.params), jax.random.split(chain_key, 4000))

print("posterior mean:", draws.mean(axis=0), " estimate:", fit.params)
print("posterior deviation:", draws.std(axis=0), " standard error:", fit.se)
