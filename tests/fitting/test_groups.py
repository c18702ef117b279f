"""A batch that is too large for the cache is solved in groups, with the same results."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import jaxglm as jg
from jaxglm import Status

# No number of groups divides a prime.
FITS, N = 2003, 100


@pytest.fixture(autouse=True)
def _x64():
    with jax.enable_x64(True):
        yield


def slope(X, y):
    fit = jg.fit(jg.logistic(), X, y, cov=None)
    return fit.params[1], (fit.params, fit.status)


def test_each_member_of_a_large_batch_gets_its_own_fit_and_gradient(rng):
    X = rng.normal(size=(FITS, N, 2))
    y = 1.0 * (rng.logistic(size=(FITS, N)) < X[..., 0])
    y[700], X[1400, 5] = X[700, :, 0] > 0, np.nan
    both = jax.jit(jax.vmap(jax.grad(slope, argnums=1, has_aux=True)))
    gradients, (params, status) = jax.device_get(both(X, y))

    assert status[[700, 1400]].tolist() == [Status.SEPARATED, Status.INVALID_INPUT]
    sound = status == Status.CONVERGED
    assert sound.sum() == FITS - 2
    Z = np.insert(X[sound], 0, 1, axis=2)
    mu = expit(np.einsum("bnp,bp->bn", Z, params[sound]))
    assert_allclose(np.einsum("bnp,bn->bp", Z, y[sound] - mu), 0, atol=1e-6)
    hessians = np.einsum("bnp,bn,bnq->bpq", Z, mu * (1 - mu), Z)
    assert_allclose(gradients[sound], np.linalg.solve(hessians, Z.mT)[:, 1], atol=1e-7)
