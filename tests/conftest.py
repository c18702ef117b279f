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


@pytest.fixture(autouse=True, scope="session")
def _share_compiled_programs(tmp_path_factory):
    """Modules fit the same models, so each worker keeps what it compiles on disk."""
    jax.config.update("jax_compilation_cache_dir", str(tmp_path_factory.mktemp("compiled")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


@pytest.fixture(autouse=True, scope="module")
def _release_compiled_programs():
    """Each compiled program holds memory maps, of which a process has a limited number."""
    yield
    jax.clear_caches()


@pytest.fixture(scope="module")
def quick_compiles():
    """For modules of many tiny fits: the same XLA programs, with machine code left unoptimised."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
