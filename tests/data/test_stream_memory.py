"""Data that is larger than the memory which a process may take."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxglm as jg
from jaxglm.backend.precision import HOST
from jaxglm.data import batches as batching
from jaxglm.data.placing import rows_of
from jaxglm.matrices.matrix import Centres

pytestmark = pytest.mark.usefixtures("optimised")

VIEWS = {
    "whole": ("<f8", 0, lambda X: X),
    "small integers": ("i1", 0, lambda X: X[3:]),
    "column-major": ("<f4", 0, lambda X: X.T),
    "some columns": ("<f8", 0, lambda X: X[:, 1:]),
    "rows of a column-major": ("<f4", 0, lambda X: X.T[2:]),
    "stepped and reversed": ("<i2", 0, lambda X: X[::-2, ::3]),
    "booleans": ("?", 0, lambda X: X[:, ::-1]),
    "big-endian": (">f8", 0, lambda X: X),
    "after a short header": ("<f8", 4, lambda X: X),
}


@pytest.mark.parametrize("name", VIEWS)
def test_any_view_of_a_mapped_file_is_read_in_place(name, tmp_path, rng):
    dtype, header, view = VIEWS[name]
    values = rng.integers(0, 2 if dtype == "?" else 100, (700, 600)).astype(dtype)
    (tmp_path / "X").write_bytes(bytes(header) + values.tobytes())
    file = np.memmap(tmp_path / "X", dtype, "r", header, values.shape)
    X, rows = view(file), np.array([0, 7, len(view(file)) - 1])
    matrix = rows_of(X, HOST, 1, np.zeros(len(X)), None).matrix
    assert np.shares_memory(matrix.values, file)
    assert_array_equal(matrix.take(rows).values, X[rows])
    design = matrix.window(5, 4).design(Centres(np.zeros(X.shape[1]), False), np.ones(4, bool))
    assert_array_equal(design.matmul(np.eye(X.shape[1] + 1)[1:]).T, X[5:9])


@pytest.mark.skipif(sys.platform != "linux", reason="the limit is Linux's")
def test_fits_under_a_memory_limit(tmp_path):
    settings = {"JAX_PLATFORMS": "cpu", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, __file__, tmp_path / "X"]
    run = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


@contextmanager
def room_for(size):
    """Let the process allocate only so many more bytes."""
    import resource

    used = 1024 * int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    before = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (used + size, before[1]))
    try:
        with pytest.raises(MemoryError):
            np.ones(10 * size, np.uint8)
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def check_a_stream_and_a_mapped_file(path):
    n, p, rng = 2**19, 64, np.random.default_rng(0)
    with open(path, "wb") as file:
        for _ in range(64):
            rng.random((n // 64, p + 1)).tofile(file)
    table = np.memmap(path, float, "r", shape=(n, p + 1))
    X, y = table[:, 1:], table[:, 0] + table[:, 1]
    batching.CHUNK = 2**16

    def streamed(rows):
        batches = [(X[at : at + 1024], y[at : at + 1024]) for at in range(0, rows, 1024)]
        return jg.fit_stream(jg.gaussian(), batches, progress=False)

    # Compiling takes memory too, so it is done first.
    streamed(n // 16)
    with room_for(X.nbytes // 10):
        fit = streamed(n)
    jg.fit(jg.gaussian(), X, y)
    with room_for(X.nbytes // 4):  # `fit` keeps y, η and the weights
        mapped = jg.fit(jg.gaussian(), X, y)
    assert_allclose(fit.params, [0.5, 1, *[0] * (p - 1)], atol=0.02)
    assert_allclose(mapped.params, fit.params, atol=1e-8)
    assert_allclose(mapped.se, fit.se, rtol=1e-8)


if __name__ == "__main__":
    check_a_stream_and_a_mapped_file(sys.argv[1])
