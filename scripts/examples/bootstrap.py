"""10,000 bootstrap fits in one `vmap`. A resample is a vector of weights, so X is shared."""

import jax
import jax.numpy as jnp

import jaxglm as jg

n = 200
x_key, y_key, resample_key = jax.random.split(jax.random.key(0), 3)
X = jax.random.normal(x_key, (n, 2))
y = jax.random.bernoulli(y_key, jax.nn.sigmoid(X @ jnp.array([1.0, -0.5])))


def refit(key: jax.Array) -> tuple[jax.Array, jax.Array]:
    counts = jnp.bincount(jax.random.randint(key, (n,), 0, n), length=n)
    fit = jg.fit(jg.logistic(), X, y, weights=counts, cov=None)
    return fit.params, fit.converged


params, converged = jax.jit(jax.vmap(refit))(jax.random.split(resample_key, 10_000))
bootstrap_se = params[converged].std(axis=0)
sandwich_se = jg.fit(jg.logistic(), X, y, cov="HC0").se

print(f"{converged.sum()} of {len(converged)} resamples converged")
print("bootstrap standard errors:", bootstrap_se)
print("sandwich standard errors: ", sandwich_se)
