"""NumPy arrays, JAX arrays and a traced call give the same answers and statuses."""

import warnings
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxglm as jg
from jaxglm import Status

N = 80
RNG = np.random.default_rng(0)
GROUP = np.arange(N) < 12
X = np.column_stack([RNG.normal(size=(N, 2)), GROUP])
DEPENDENT = np.column_stack([X[:, 0], 1 - 2 * X[:, 0], GROUP])
YEARS = np.column_stack([(years := 2000.0 + np.arange(N) % 20), years**2, GROUP])
HOLED = np.where(np.arange(N)[:, None] == 5, np.nan, X)
EVENTS = 1.0 * (RNG.random(N) < 0.3)
COUNTS = 1.0 * RNG.negative_binomial(2, 2 / (2 + np.exp(1 + X[:, 0] / 2)))
CLASSES = 1.0 * RNG.integers(0, 3, N)
ONES = np.ones(N)

# The cases of one kind of fit share its compiled programs.
FITS = {
    "log-binomial": partial(jg.fit, jg.binomial("log")),
    "negative binomial": partial(jg.fit, jg.negative_binomial(), cov="HC0"),
    "softmax lasso": partial(jg.fit, jg.softmax(3), penalty=jg.Lasso(np.array([0.02, 0.02, 0]))),
    "no recovery": partial(jg.fit, jg.logistic(), solver=jg.Newton(recover=False)),
}
CASES = [
    ("log-binomial", "ordinary", X, EVENTS, ONES, Status.CONVERGED),
    ("log-binomial", "dependent", DEPENDENT, EVENTS, ONES, Status.CONVERGED),
    ("log-binomial", "nearly dependent", YEARS, EVENTS, ONES, Status.CONVERGED),
    ("log-binomial", "no events in a group", X, EVENTS * ~GROUP, ONES, Status.SEPARATED),
    ("log-binomial", "both", DEPENDENT, EVENTS * ~GROUP, ONES, Status.SEPARATED),
    (
        "log-binomial",
        "a chance of 1",
        X * [0, 0, 1],
        np.maximum(EVENTS, GROUP),
        ONES,
        Status.BOUNDARY,
    ),
    ("log-binomial", "NaN without weight", HOLED, EVENTS, np.arange(N) % 5 * 1.0, Status.CONVERGED),
    ("log-binomial", "NaN", HOLED, EVENTS, ONES, Status.INVALID_INPUT),
    ("log-binomial", "out of range", X, 2 * EVENTS, ONES, Status.INVALID_INPUT),
    ("log-binomial", "negative weight", X, EVENTS, ONES - 2 * GROUP, Status.INVALID_INPUT),
    ("negative binomial", "ordinary", X, COUNTS, ONES, Status.CONVERGED),
    ("negative binomial", "zero counts", X, COUNTS * ~GROUP, ONES, Status.SEPARATED),
    ("negative binomial", "Poisson limit", X, 3 + EVENTS, ONES, Status.BOUNDARY),
    ("softmax lasso", "ordinary", X, CLASSES, ONES, Status.CONVERGED),
    ("softmax lasso", "free column separates", X, CLASSES * ~GROUP, ONES, Status.SEPARATED),
    ("softmax lasso", "NaN", HOLED, CLASSES, ONES, Status.INVALID_INPUT),
    ("no recovery", "ordinary", X, EVENTS, ONES, Status.CONVERGED),
    ("no recovery", "dependent", DEPENDENT, EVENTS, ONES, Status.STALLED),
    ("no recovery", "separated", X, EVENTS * ~GROUP, ONES, Status.STALLED),
    ("no recovery", "NaN", HOLED, EVENTS, ONES, Status.INVALID_INPUT),
]


@cache
def traced(kind):
    return jax.jit(lambda X, y, weights: FITS[kind](X, y, weights=weights))


def direct(kind, X, y, weights):
    with warnings.catch_warnings(action="ignore", category=jg.FitWarning):
        return FITS[kind](X, y, weights=weights)


def assert_same(fit, expected, tolerance):
    assert fit.status == expected.status
    if expected.status == Status.STALLED:
        return
    assert_array_equal(fit.aliased, expected.aliased)
    assert_array_equal(fit.separated, expected.separated)
    finite = ~expected.separated
    assert_allclose(np.array(fit.params)[finite], expected.params[finite], tolerance, tolerance)
    assert_allclose([fit.loglik, fit.deviance], [expected.loglik, expected.deviance], tolerance)
    if expected.se is not None and expected.status != Status.BOUNDARY:
        assert_allclose(fit.se, expected.se, 10 * tolerance)


@pytest.mark.parametrize(
    ("kind", "X", "y", "weights", "status"),
    [pytest.param(kind, *rest, id=f"{kind}: {name}") for kind, name, *rest in CASES],
)
def test_every_route_ends_alike(kind, X, y, weights, status):
    with jax.enable_x64(True):
        arrays = jax.device_put((X, y, weights))
        under_jit = traced(kind)(*arrays)
        assert under_jit.status == status
        if status == Status.INVALID_INPUT:
            assert np.isnan(under_jit.params).all()
            for inputs in (X, y, weights), arrays:
                with pytest.raises(ValueError, match="must be"):
                    direct(kind, *inputs)
            return
        on_host = direct(kind, X, y, weights)
        assert_same(under_jit, on_host, 1e-7)
        assert_same(direct(kind, *arrays), on_host, 1e-7)


@pytest.mark.parametrize("case", [1, 3, 5], ids=["dependent", "separated", "boundary"])
def test_recovery_keeps_float32_arrays_in_float32(case):
    kind, _, X, y, weights, _ = CASES[case]
    fit = direct(kind, *(jnp.asarray(array, np.float32) for array in (X, y, weights)))
    assert fit.params.dtype == fit.se.dtype == fit.loglik.dtype == np.float32
    assert_same(fit, direct(kind, X, y, weights), 1e-3)


def test_without_recovery_the_warning_says_how_to_get_it():
    with pytest.warns(jg.FitWarning, match="Leave out recover=False"):
        FITS["no recovery"](DEPENDENT, EVENTS)


@pytest.mark.parametrize(
    "options",
    [{"penalty": jg.Lasso([0.01, 0.01, 0])}, {"penalty": jg.Ridge([0.01, 0.01, 0])}, {}],
    ids=["lasso", "ridge", "plain"],
)
def test_a_fit_that_needs_recovery_never_converges_without_it(options):
    with pytest.warns(jg.FitWarning):
        assert not FITS["no recovery"](X, EVENTS * ~GROUP, **options).converged
