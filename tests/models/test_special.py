import itertools

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from exact import assert_close, by_jax, by_mpmath

from jaxglm import special
from jaxglm.special.tools import with_partials

pytestmark = pytest.mark.usefixtures("optimised")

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


def test_log_ndtr_is_exact_between_the_points_that_its_polynomial_was_fitted_at():
    points = np.r_[np.linspace(-9, 5, 57), -np.geomspace(10, 1e6, 16)][:, None]
    want = np.array([by_mpmath(UNARY["log_ndtr"][0], point) for point in points])
    with jax.enable_x64(True):
        assert_close(by_jax(lambda u: special.log_ndtr(u[0]))(points), want, 1e-14, points)


def log_negative_binomial(y, log_mu, log_theta):
    mu, theta = mp.exp(log_mu), mp.exp(log_theta)
    gammas = mp.loggamma(y + theta) - mp.loggamma(theta) - mp.loggamma(y + 1)
    return gammas - y * mp.log1p(theta / mu) - theta * mp.log1p(mu / theta)


# function: its formula, then the values of each argument, which float32 holds exactly
NEAR = [-17, -5.5, -2.5, -0.25, 0.5, 2.5, 6]
THIRD = {
    **{name: (formula, NEAR) for name, (formula, _) in UNARY.items()},
    "log1mexp": (UNARY["log1mexp"][0], [2**-10, 0.5, 3, 17]),
    "scaled_log1p": (
        lambda x, t: mp.exp(t) * mp.log1p(x / mp.exp(t)),
        [-(2**-9), 0, 0.5, 40],
        [-5, 1, 4, 12],
    ),
    "log_gamma_ratio": (
        lambda x, t: mp.loggamma(x + mp.exp(t)) - mp.loggamma(mp.exp(t)) - x * t,
        [0, 0.5, 3, 400],
        [-5, 1, 2.5, 12],
    ),
    "log_negative_binomial": (log_negative_binomial, [0, 3, 70], [-9, 1.125, 6], [-5, 0.5, 4, 12]),
    "log_inflated_zero": (
        lambda eta, z: mp.log((mp.exp(z) + mp.exp(-mp.exp(eta))) / (1 + mp.exp(z))),
        [-9, -1, 2],
        [-9, -2, 0, 9],
    ),
}


@pytest.mark.parametrize("name", THIRD)
@pytest.mark.parametrize(
    ("jacobian", "dtype", "rtol", "atol"),
    [(jax.jacfwd, "float64", 1e-9, 1e-13), (jax.jacrev, "float32", 1e-3, 2e-5)],
    ids=["forward", "reverse"],
)
def test_third_derivatives_in_all_arguments_agree_with_mpmath(name, jacobian, dtype, rtol, atol):
    formula, *axes = THIRD[name]
    points = np.array(list(itertools.product(*axes)), dtype)
    triples = itertools.product(range(len(axes)), repeat=3)
    orders = [tuple(triple.count(i) for i in range(len(axes))) for triple in triples]
    with mp.workdps(40):
        exact = [{n: mp.diff(formula, row, n) for n in set(orders)} for row in points.tolist()]
    want = np.array([[float(row[n]) for n in orders] for row in exact])
    third = jacobian(jacobian(jacobian(lambda u: getattr(special, name)(*u))))
    with jax.enable_x64(dtype == "float64"):
        got = np.array(jax.jit(jax.vmap(third))(points))
    assert got.dtype == dtype
    assert_close(got.reshape(want.shape), want, rtol, points, atol)


def test_negative_binomial_has_its_slopes_in_y_too():
    points = np.array(list(itertools.product([0, 2.5, 1e6], [-40, 1, 25], [-9, 0.5, 4, 40])))
    want = np.array([by_mpmath(log_negative_binomial, point) for point in points])
    with jax.enable_x64(True):
        got = by_jax(lambda u: special.log_negative_binomial(*u))(points)
    assert_close(got, want, 1e-9, points)


def test_negative_binomial_is_finite_where_mu_or_theta_is_out_of_range():
    rows = [(1e-20, 0, -800), (1, 0, -1e5), (7, 800, 0), (7, -800, -800), (7, 0, 1e5)]
    y, *u = np.transpose(rows)
    with jax.enable_x64(True):
        got = by_jax(lambda u, y: special.log_negative_binomial(y, *u))(np.transpose(u), y)
    assert np.isfinite(got).all()


def test_a_tangent_is_broadcast_like_its_value():
    x = jnp.array([0.5, 3.0, 40.0])
    together = jax.jacfwd(special.log_gamma_ratio, 1)(x, 1.0)
    apart = jax.vmap(jax.grad(special.log_gamma_ratio, 1), (0, None))(x, 1.0)
    np.testing.assert_allclose(together, apart, 1e-5)


def test_a_partial_is_not_traced_unless_its_argument_varies():
    product = with_partials(lambda x, y: y, lambda x, y: pytest.fail("traced"))(lambda x, y: x * y)
    assert jax.grad(jax.jit(product))(2.0, 3.0) == 3


def test_negative_binomial_compiles_to_few_loops():
    table = by_jax(lambda u, y: special.log_negative_binomial(y, *u))
    with jax.enable_x64(True):
        code = table.lower(jnp.ones((512, 2)), jnp.ones(512)).compile().as_text()
    assert code.count(" fusion(") <= 20  # a division that two series share would add 20
