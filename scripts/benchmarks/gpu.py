"""A large logistic fit in float64, with the data already on the device."""

import sys

import jax
import jax.numpy as jnp
import numpy as np

import jaxglm as jg

from .harness import fastest, report, warm
from .peers import glmax
from .problems import regression


def main(n: int = 10_000_000, p: int = 100) -> None:
    jax.config.update("jax_enable_x64", True)
    X, y = jax.device_put(regression("logistic", n, p))
    optimum = np.asarray(jg.fit(jg.logistic(), X, y, cov=None).params)
    time = warm(lambda: np.asarray(jg.fit(jg.logistic(), X, y, cov=None).params))
    with_ones = jnp.column_stack([jnp.ones(n), X])
    peers = fastest({"glmax": lambda tol: glmax("logistic", with_ones, y, tol)}, optimum)
    report(f"logistic {n:,} × {p} on {jax.devices()[0].device_kind}", time, peers)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
