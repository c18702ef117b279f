"""A large logistic fit in float64, with the data already on the device.

JAX arrays compile a program for each shape, so this is timed warm, against glmax.
"""

import jax

from .harness import scaled
from .problems import regression
from .warm import against_glmax


def main() -> None:
    n, p = scaled(10_000_000), 100
    work = f"logistic, {n:,} × {p}, on {jax.devices()[0].device_kind}"
    against_glmax(work, lambda fit: fit, *regression("logistic", n, p))


if __name__ == "__main__":
    main()
