"""Values and two derivatives, from mpmath and from JAX, laid out alike."""

import itertools

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np

DIGITS = 400  # a curvature of 1e-304 must show in a second difference


def by_mpmath(fn, point, *args):
    """The value, gradient and Hessian of `fn(*point, *args)` in `point`, as one flat vector."""
    with mp.workdps(DIGITS):
        point, args = [mp.mpf(float(x)) for x in point], [mp.mpf(float(x)) for x in args]
        steps = [mp.mpf(10) ** -20 * (min(abs(x), 1) or 1) for x in point]
        cache = {}

        def at(*moves):
            shift = tuple(sum(sign for i, sign in moves if i == j) for j in range(len(point)))
            if shift not in cache:
                moved = [x + n * h for x, n, h in zip(point, shift, steps, strict=True)]
                cache[shift] = fn(*moved, *args)
            return cache[shift]

        gradient = [(at((i, 1)) - at((i, -1))) / (2 * h) for i, h in enumerate(steps)]
        hessian = [
            sum(a * b * at((i, a), (j, b)) for a in (1, -1) for b in (1, -1)) / (4 * h * k)
            for (i, h), (j, k) in itertools.product(enumerate(steps), repeat=2)
        ]
        return np.array([float(x) for x in [at(), *gradient, *hessian]])


def by_jax(fn):
    """The same for `fn(u, *args)`, compiled, for each row of its arguments."""

    def row(u, *args):
        def gradient(u):
            value, gradient = jax.value_and_grad(fn)(u, *args)
            return gradient, (value, gradient)

        hessian, (value, gradient) = jax.jacfwd(gradient, has_aux=True)(u)
        return jnp.concatenate([value[None], gradient, hessian.ravel()])

    return jax.jit(jax.vmap(row))


def assert_close(got, want, rtol, points, atol=1e-300):
    """Each entry by itself, however small, naming the points that fail."""
    got = np.asarray(got)
    with np.errstate(invalid="ignore"):
        bad = ~(abs(got - want) <= rtol * abs(want) + atol)
    failures = [(points[i], j, got[i, j], want[i, j]) for i, j in np.argwhere(bad)]
    assert not failures, "\n".join(map(str, failures))
