import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from exact import assert_close, by_jax, by_mpmath

from jaxglm import special

# Both sides of every switch between formulas are here.
LINE = [-700, -100, -40, -17, -12.1, -11.9, -6.1, -5.9, -5.1, -4.9, -2.1, -1.9, -0.3, 0, 1e-9]
LINE += [0.4, 2, 4, 6, 7.9, 17, 26.6, 37, 100, 700]
POSITIVE = [1e-100, 1e-17, 1e-5, 0.69, 0.7, 3, 40, 400, 700]

UNARY = {
    "sigmoid": (lambda x: 1 / (1 + mp.exp(-x)), [x for x in LINE if abs(x) > 0.1]),
    "softplus": (lambda x: mp.log1p(mp.exp(x)), LINE),
    "log_sigmoid": (lambda x: -mp.log1p(mp.exp(-x)), LINE),
    "log_softplus": (lambda x: mp.log(mp.log1p(mp.exp(x))), [*LINE, 1e5]),
    "log1mexp": (lambda x: mp.log(-mp.expm1(-x)), POSITIVE),
    "log1mexpexp": (lambda x: mp.log(-mp.expm1(-mp.exp(x))), [x for x in LINE if x < 20]),
    "log_ndtr": (lambda x: mp.log(mp.ncdf(x)), [-1e5, -1e3, *LINE]),
    "log_cauchy_cdf": (lambda x: mp.log(0.5 + mp.atan(x) / mp.pi), [-1e9, *LINE, 1e9]),
    "gammaln_exp": (lambda x: mp.loggamma(mp.exp(x)), [x for x in LINE if 0.1 < abs(x) < 200]),
}


@pytest.mark.parametrize("name", UNARY)
def test_value_and_two_derivatives_agree_with_mpmath(name):
    exact, points = UNARY[name]
    table = by_jax(lambda u: getattr(special, name)(u[0]))
    points = np.array(points, float)[:, None]
    want = np.array([by_mpmath(exact, point) for point in points])
    with jax.enable_x64(True):
        assert_close(table(points), want, 1e-11, points)
    fits = (points[:, 0] > 1e-18) | (points[:, 0] <= 0)
    fits &= abs(want).max(axis=1) < 1e15
    got = table(points[fits].astype(np.float32))
    assert got.dtype == np.float32
    assert_close(got, want[fits], 3e-4, points[fits], atol=1e-35)


def test_log_gamma_ratio_keeps_its_digits_as_it_vanishes():
    def exact(log_a, x):
        a = mp.exp(log_a)
        return mp.log(mp.rf(a, x)) - x * log_a

    points = np.array([(t, x) for t in (-9, -1, 2.2, 2.4, 6, 40, 300) for x in (0.5, 3, 40, 1e6)])
    want = np.array([by_mpmath(exact, [t], x) for t, x in points])
    with jax.enable_x64(True):
        got = by_jax(lambda u, x: special.log_gamma_ratio(x, u[0]))(points[:, :1], points[:, 1])
    assert_close(got, want, 1e-10, points)


@pytest.mark.parametrize(
    ("fn", "edge"), [(special.xlogy, 0.0), (special.xlog1mexp, 0.0), (special.xexpy, 1e5)]
)
def test_a_zero_factor_silences_a_pole(fn, edge):
    got = by_jax(lambda u, x: fn(x, u[0]))(jnp.array([[edge], [1e-30]]), jnp.zeros(2))
    np.testing.assert_array_equal(got, 0)


def test_a_zero_factor_does_not_hide_the_domain():
    assert np.isnan(special.xlogy(0, -1e-9))
    assert np.isnan(special.xlog1mexp(0, -1e-9))


def test_log_softmax_takes_ties_batches_and_integers():
    logits = np.array([[0, 0, 0], [5, 5, -1], [1, 2, 3]])
    np.testing.assert_allclose(special.log_softmax(logits), jax.nn.log_softmax(logits * 1.0), 1e-6)


def test_each_function_shows_in_a_jaxpr_under_its_name():
    for name in special.__all__:
        fn = getattr(special, name)
        (call,) = jax.make_jaxpr(lambda *a, fn=fn: fn(*a))(
            *[jnp.ones(2)] * fn.__wrapped__.__code__.co_argcount
        ).eqns
        assert call.params["name"] == name
