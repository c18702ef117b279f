import gc
import os

import jax
import numpy as np
import pytest
from hypothesis import settings

# Compiling takes most of the time, so deadlines would only measure that.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
os.environ.setdefault("MPLBACKEND", "Agg")


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="the JAX platform to test on: cpu or cuda")


def pytest_configure(config):
    # NumPy data is fitted on the CPU whatever the default device is.
    platforms = dict.fromkeys([config.getoption("--device"), "cpu"])
    jax.config.update("jax_platforms", ",".join(platforms))
    # Most fits are tiny. They get the same XLA programs, with the machine code left unoptimised.
    jax.config.update("jax_disable_most_optimizations", True)
    gc.set_threshold(100_000)  # tracing makes millions of small objects


@pytest.fixture(scope="module")
def optimised():
    """The machine code that users get, for tests of the last digits and of large data."""
    jax.clear_caches()
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
