"""Each row's influence on a coefficient, from one gradient with respect to the weights."""

import jax
import jax.numpy as jnp

import jaxglm as jg

x_key, y_key = jax.random.split(jax.random.key(0))
X = jax.random.normal(x_key, (300, 2))
y = jnp.exp(X @ jnp.array([0.5, -0.3])) * jax.random.gamma(y_key, 5.0, (300,)) / 5
X, y = X.at[17].set(jnp.array([1.5, 0.0])), y.at[17].set(12.0)  # an outlier


def slope(weights: jax.Array) -> jax.Array:
    return jg.fit(jg.gamma(), X, y, weights=weights, cov=None).coef[0]


ones = jnp.ones(len(y))
influence = jax.jit(jax.grad(slope))(ones)
row = jnp.abs(influence).argmax()
refitted = slope(ones) - slope(ones.at[row].set(0))

print(f"row {row} moves the slope most")
print(f"by {influence[row]:.4f} to first order, and by {refitted:.4f} in a refit without it")
