"""The built-in NLLs against their textbook formulas, and at the ends of their domains."""

import itertools
import pickle
from functools import cache, partial

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from exact import assert_close, by_jax, by_mpmath

import jaxglm as jg
from jaxglm.backend.precision import Precision


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def bernoulli(p, q):
    return lambda eta, y: -y * mp.log(p(eta)) - (1 - y) * mp.log(q(eta))


def symmetric(cdf):
    return bernoulli(cdf, lambda eta: cdf(-eta))


def poisson(mu):
    return lambda eta, y: mu(eta) - y * mp.log(mu(eta))


def gamma(mu):
    return lambda eta, y: y / mu(eta) + mp.log(mu(eta))


def inverse_gaussian(mu):
    return lambda eta, y: y / (2 * mu(eta) ** 2) - 1 / mu(eta)


def tweedie(p, eta, y):
    return mp.exp((2 - p) * eta) / (2 - p) - y * mp.exp((1 - p) * eta) / (1 - p)


def negative_binomial(eta, log_theta, y):
    mu, theta = mp.exp(eta), mp.exp(log_theta)
    with mp.workdps(mp.mp.dps + int(abs(log_theta)) // 2):
        gammas = mp.loggamma(y + theta) - mp.loggamma(theta) - mp.loggamma(y + 1)
        return -gammas + y * mp.log1p(theta / mu) + theta * mp.log1p(mu / theta)


def beta(eta, log_precision, y):
    a, b = mp.exp(log_precision) * sigmoid(eta), mp.exp(log_precision) * sigmoid(-eta)
    return mp.log(mp.beta(a, b)) - a * mp.log(y) - b * mp.log(1 - y)


def student_t(eta, log_scale, log_df, y):
    df, z = mp.exp(log_df), (y - eta) / mp.exp(log_scale)
    gammas = mp.loggamma((df + 1) / 2) - mp.loggamma(df / 2) - mp.log(df / 2) / 2
    return log_scale - gammas + (df + 1) / 2 * mp.log1p(z * z / df)


def softmax(a, b, y):
    return mp.log(mp.exp(a) + mp.exp(b) + 1) - [a, b, 0][int(y)]


def ordinal(eta, low, high, y):
    below = [0, sigmoid(low - eta), sigmoid(high - eta), 1]
    return -mp.log(below[int(y) + 1] - below[int(y)])


def zero_inflated(count, zero, y):
    mu = mp.exp(count)
    return -mp.log(sigmoid(zero) * (y == 0) + sigmoid(-zero) * mp.exp(-mu) * mu**y)


def reciprocal(x):
    return 1 / x


WIDE = [-300, -40, -3, -0.2, 0.7, 4, 40, 300]
POSITIVE = [1e-30, 1e-3, 0.7, 40, 1e12]
SHARES, COUNTS, SIZES = [0, 0.3, 1], [0, 3, 1e9], [3e-6, 2.5, 1e7]

# model: its formula, then the values of each entry of u, then those of y
CASES = {
    jg.gaussian(): (lambda eta, y: (y - eta) ** 2 / 2, WIDE, [-1, 1e9]),
    jg.logistic(): (symmetric(sigmoid), [-700, *WIDE, 0, 700], SHARES),
    jg.binomial("probit"): (symmetric(mp.ncdf), [-1e5, *WIDE, 0, 1e5], SHARES),
    jg.binomial("cloglog"): (
        bernoulli(lambda e: -mp.expm1(-mp.exp(e)), lambda e: mp.exp(-mp.exp(e))),
        [-700, -40, -3, 0, 2, 6, 12],
        SHARES,
    ),
    jg.binomial("log"): (
        bernoulli(mp.exp, lambda e: -mp.expm1(e)),
        [-700, -40, -1, -1e-12],
        SHARES,
    ),
    jg.binomial("cauchit"): (symmetric(lambda e: 0.5 + mp.atan(e) / mp.pi), [*WIDE, 1e9], SHARES),
    jg.poisson(): (poisson(mp.exp), WIDE, COUNTS),
    jg.poisson("identity"): (poisson(lambda e: e), POSITIVE, COUNTS),
    jg.poisson("softplus"): (poisson(lambda e: mp.log1p(mp.exp(e))), WIDE, COUNTS),
    jg.gamma(): (gamma(mp.exp), WIDE, SIZES),
    jg.gamma("inverse"): (gamma(reciprocal), POSITIVE, SIZES),
    jg.inverse_gaussian(): (inverse_gaussian(mp.exp), WIDE, SIZES),
    jg.inverse_gaussian("1/mu^2"): (inverse_gaussian(lambda e: e**-0.5), POSITIVE, SIZES),
    jg.inverse_gaussian("inverse"): (inverse_gaussian(reciprocal), POSITIVE, SIZES),
    jg.tweedie(1.25): (partial(tweedie, 1.25), WIDE, COUNTS),
    jg.softmax(3): (softmax, [-300, -40, 0, 1, 40], [-41, 0, 40, 200], [0, 1, 2]),
    jg.ordinal(3): (ordinal, [-300, -40, 0.2, 40], [-1], [-1 + 1e-6, 2], [0, 1, 2]),
    jg.zero_inflated_poisson(): (zero_inflated, [-40, -1, 2, 5], [-40, -2, 1, 40], [0, 3]),
    jg.negative_binomial(): (negative_binomial, [-40, 1, 25], [-9, 0.5, 4, 40], [0, 3, 70, 1e11]),
    jg.beta(): (beta, [-40, -1, 3, 40], [-5, 1, 9], [1e-9, 0.6]),
    jg.student_t(): (student_t, [0.3], [-9, 1], [-2, 1.5, 4, 40], [0.4, 7, 1e6]),
}
# At a gross outlier, the curvature in a scale is a difference of terms the size of df or φ.
EPS = np.finfo(float).eps
FLOORS = {jg.student_t(): 8 * EPS * np.exp(4), jg.beta(): 8 * EPS * np.exp(9)}


@cache
def table(model):
    return by_jax(model.traced().nll)


def evaluate(model, rows):
    """Value, gradient and Hessian at rows of (*u, y), padded so that one compilation serves."""
    padded = np.resize(np.array(rows, float), (64, len(rows[0])))
    with jax.enable_x64(True):
        return np.array(table(model)(padded[:, :-1], padded[:, -1]))[: len(rows)]


@pytest.mark.parametrize("model", CASES, ids=repr)
def test_value_score_and_curvature_agree_with_mpmath(model):
    formula, *axes = CASES[model]
    rows = list(itertools.product(*axes))
    want = np.array([by_mpmath(formula, row[:-1], row[-1]) for row in rows])
    assert_close(evaluate(model, rows), want, 1e-9, rows, atol=FLOORS.get(model, 1e-300))


@pytest.mark.parametrize(
    "model", [jg.binomial("cloglog"), jg.softmax(3), jg.negative_binomial()], ids=repr
)
def test_float32_keeps_what_digits_it_has(model):
    rows = np.array([row for row in itertools.product(*CASES[model][1:]) if max(np.abs(row)) < 80])
    narrow = rows.astype(np.float32)
    got = by_jax(model.traced(Precision(narrow.dtype)).nll)(narrow[:, :-1], narrow[:, -1])
    assert got.dtype == np.float32
    # At y = 0 the log-gamma terms cancel only to rounding.
    floor = 8 * np.finfo(np.float32).eps if model.extra else 1e-30
    assert_close(got, evaluate(model, narrow), 3e-4, rows, atol=floor)


def test_negative_binomial_tends_to_poisson_with_derivatives_that_keep_their_sign():
    rows = list(itertools.product([1.0], [100, 700, 800, 1e5], [0, 3, 70]))
    got = evaluate(jg.negative_binomial(), rows)
    _, log_theta, y = np.array(rows).T
    excess = ((y - np.e) ** 2 - y) / 2 * np.exp(-log_theta)  # the NLL is Poisson's less this
    poisson = np.e - y + [float(mp.loggamma(n + 1)) for n in y]
    cross = np.e * (np.e - y) * np.exp(-log_theta)
    want = [poisson, np.e - y, excess, np.e + 0 * y, cross, cross, -excess]
    assert_close(got, np.transpose(want), 1e-12, rows, atol=1e-307)


def test_student_t_tends_to_gaussian():
    rows = [(1, 0, log_df, 4) for log_df in (100, 700, 1e5)]
    want = [4.5, -3, -8, 0, 1, 6, 0, 6, 18, 0, 0, 0, 0]
    assert_close(evaluate(jg.student_t(), rows), np.array([want] * 3), 1e-14, rows, atol=1e-40)


FAR = 1e5


@pytest.mark.parametrize(
    ("model", "rows"),
    [
        *[(jg.binomial(link), [(FAR, 1), (-FAR, 0)]) for link in ("probit", "cloglog")],
        (jg.logistic(), [(FAR, 1), (-FAR, 0)]),
        (jg.binomial("log"), [(-FAR, 0)]),
        (jg.poisson(), [(-FAR, 0)]),
        (jg.poisson("softplus"), [(-FAR, 0)]),
        (jg.tweedie(1.25), [(-FAR, 0)]),
        (jg.negative_binomial(), [(-FAR, 0, 0), (-FAR, 800, 0), (-FAR, -600, 0)]),
        (jg.softmax(3), [(FAR, 0, 0), (-FAR, FAR, 1), (-FAR, -FAR, 2)]),
        (jg.ordinal(3), [(-FAR, 0, 1, 0), (0, -FAR, FAR, 1), (FAR, 0, 1, 2)]),
        (jg.zero_inflated_poisson(), [(-FAR, 0, 0), (FAR, FAR, 0), (0, FAR, 0), (-FAR, -FAR, 0)]),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_perfectly_fitted_row_is_silent_however_far_out(model, rows):
    np.testing.assert_allclose(evaluate(model, rows), 0, atol=1e-200)


@pytest.mark.parametrize(
    ("model", "rows"),
    [
        (jg.poisson("identity"), [(-1e-300, 0), (-2, 0), (-2, 3)]),
        (jg.binomial("log"), [(1e-300, 1), (2, 1), (2, 0), (2, 0.5)]),
        (jg.gamma("inverse"), [(-1, 2), (0, 2)]),
        (jg.inverse_gaussian("inverse"), [(-1e-9, 2)]),
        (jg.inverse_gaussian("1/mu^2"), [(-1e-9, 2)]),
        (jg.ordinal(3), [(0, 1, 0.5, y) for y in range(3)]),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_outside_the_domain_no_response_has_a_finite_nll(model, rows):
    assert not (evaluate(model, rows)[:, 0] < np.inf).any()


def test_on_the_edge_of_the_domain_the_limit_is_taken():
    np.testing.assert_array_equal(evaluate(jg.poisson("identity"), [(0, 0)]), [[0, 1, 0]])
    np.testing.assert_array_equal(evaluate(jg.binomial("log"), [(0, 1)]), [[0, -1, 0]])
    assert np.isfinite(evaluate(jg.ordinal(3), [(0, 1, 1, 0), (0, 1, 1, 2)])).all()


def test_the_perceptron_puts_zero_in_class_one():
    got = evaluate(jg.perceptron(), [(0, 0), (0, 1), (-2, 1), (3, 0)])
    np.testing.assert_array_equal(got, [[0, 1, 0], [0, 0, 0], [2, -1, 0], [3, 1, 0]])
    np.testing.assert_array_equal(jg.perceptron().mean([-1, 0, 1]), [0, 1, 1])


def test_logistic_costs_one_exp_and_no_logarithm():
    likelihood = jg.logistic().traced()
    with jax.enable_x64(True):
        code = by_jax(likelihood.nll).lower(jnp.ones((8, 1)), jnp.ones(8)).compile().as_text()
    assert (code.count(" exponential("), code.count(" log")) == (1, 0)


MAKERS = [
    *(jg.gaussian, jg.logistic, jg.perceptron, jg.poisson, jg.quasipoisson, jg.quasibinomial),
    *(jg.gamma, jg.inverse_gaussian, jg.negative_binomial, jg.beta, jg.zero_inflated_poisson),
    *(jg.student_t, lambda: jg.student_t(df=4), lambda: jg.binomial("probit")),
    *(lambda: jg.tweedie(1.5), lambda: jg.tweedie(1.6), lambda: jg.poisson("identity")),
    *(lambda: jg.softmax(3), lambda: jg.softmax(classes=["a", "b", "c"]), lambda: jg.ordinal(3)),
]


def test_equal_arguments_give_equal_models_also_after_pickling():
    models = [make() for make in MAKERS]
    assert len(set(models)) == len(models)
    for model, make in zip(models, MAKERS, strict=True):
        assert {model} == {make(), pickle.loads(pickle.dumps(model))}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jg.binomial("identity"), "link must be one of"),
        (lambda: jg.poisson(jnp.exp), "link must be one of"),
        (lambda: jg.tweedie(0.5), "power must be"),
        (lambda: jg.tweedie(np.nan), "power must be"),
        (lambda: jg.student_t(df=0), "df must be"),
        (lambda: jg.softmax(), "either the number of classes"),
        (lambda: jg.ordinal(3, classes=[1, 2, 3]), "either the number of classes"),
        (lambda: jg.softmax(1), "at least two"),
        (lambda: jg.softmax(2.5), "whole number or a list"),
        (lambda: jg.softmax(classes=["a", "a"]), "different labels"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
