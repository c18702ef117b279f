import jax
import numpy as np
import pytest

from jaxglm.backend.linalg import inverse_root


@pytest.mark.parametrize("size", [5, 131, 810])
@pytest.mark.parametrize("root_of", [inverse_root, jax.jit(inverse_root)], ids=["host", "traced"])
def test_inverse_root(root_of, size, rng):
    A = rng.normal(size=(2 * size, size)) * np.logspace(-4, 4, size)
    matrix, free = A.T @ A, np.arange(size) != 2
    with jax.enable_x64(True):
        root = np.array(root_of(matrix, free))
        indefinite = np.array(root_of(matrix - 2 * np.diag(np.diag(matrix)), free))
    np.testing.assert_allclose(root.T @ matrix @ root, np.diag(free * 1.0), atol=1e-12)
    assert not root[2].any() and np.isnan(indefinite).any()
