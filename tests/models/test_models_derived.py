"""What follows from a built-in NLL: mean, variance, saturated NLL, log-likelihood and draws."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import expit, xlogy

import jaxglm as jg
from jaxglm.backend.precision import HOST
from jaxglm.models import derived
from jaxglm.models.sampling import sample
from jaxglm.models.saturated import saturated_nll


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def over_rows(fn, model):
    return jax.jit(jax.vmap(partial(fn, model.traced())))


def saturated(model, y):
    """At the extras' starts."""
    u = np.tile([9.0, *model.starts], (len(y), 1)).T
    with HOST.scope():
        return saturated_nll(model.traced(), u, np.array(y, float).T, np.ones(len(y), bool))


E = np.e
WIDE = np.array([-300, -40, -1, 0, 2, 40, 300.0])
NARROW = WIDE / 10


@pytest.mark.parametrize(
    ("model", "eta", "mean", "variance"),
    [
        (jg.gaussian(), WIDE, WIDE, 1),
        (jg.logistic(), 2 * WIDE, expit(2 * WIDE), expit(2 * WIDE) * expit(-2 * WIDE)),
        (jg.binomial("probit"), NARROW, (p := stats.norm.cdf(NARROW)), p * stats.norm.sf(NARROW)),
        (jg.poisson(), 2 * WIDE, np.exp(2 * WIDE), np.exp(2 * WIDE)),
        (jg.poisson("identity"), abs(WIDE), abs(WIDE), abs(WIDE)),
        (jg.gamma(), WIDE, np.exp(WIDE), np.exp(2 * WIDE)),
        (jg.inverse_gaussian("1/mu^2"), np.exp(NARROW), np.exp(-NARROW / 2), np.exp(-1.5 * NARROW)),
        (jg.tweedie(1.25), WIDE, np.exp(WIDE), np.exp(1.25 * WIDE)),
        (jg.negative_binomial(), WIDE, np.exp(WIDE), np.exp(WIDE) + np.exp(2 * WIDE)),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_mean_and_variance_hold_in_the_tails(model, eta, mean, variance):
    u = np.column_stack([eta, np.tile(model.starts, (len(eta), 1))])
    got = over_rows(lambda *a: (derived.mean(*a), derived.variance(*a)), model)(u)
    np.testing.assert_allclose(got[0], mean, 1e-12)
    np.testing.assert_allclose(got[1], variance, 1e-12)


def test_a_log_binomial_mean_goes_on_past_one():
    model, eta = jg.binomial("log"), jnp.array([-2, 0, 1e-17, 0.5])
    means, slopes = jax.jit(jax.vmap(jax.value_and_grad(model.mean)))(eta)
    np.testing.assert_allclose([means, slopes], [np.exp(eta)] * 2, 1e-12)


@pytest.mark.parametrize("model", [jg.beta(), jg.softmax(3), jg.ordinal(3)], ids=repr)
def test_a_variance_that_cannot_be_derived_is_refused(model):
    with pytest.raises(ValueError, match="no variance"):
        over_rows(derived.variance, model)(np.zeros((1, model.form.size)))


SHARES = np.array([0, 1e-9, 0.3, 0.5, 0.999, 1])
ENTROPY = -xlogy(SHARES, SHARES) - xlogy(1 - SHARES, 1 - SHARES)
COUNTS = np.array([0, 1e-8, 1, np.e, 40, 1e12])
SIZES = np.array([1e-12, 0.5, 1, 1e3, 1e12])


@pytest.mark.parametrize(
    ("model", "y", "want"),
    [
        (jg.gaussian(), [-1e9, 0, 0.3], 0),
        (jg.binomial("probit"), SHARES, ENTROPY),
        (jg.binomial("log"), SHARES, ENTROPY),
        (jg.poisson("identity"), COUNTS, COUNTS - xlogy(COUNTS, COUNTS)),
        (jg.poisson("softplus"), COUNTS, COUNTS - xlogy(COUNTS, COUNTS)),
        (jg.tweedie(1.99), COUNTS, COUNTS**0.01 / (0.01 * 0.99)),
        (jg.ordinal(3), [0, 1, 2], 0),
        (jg.softmax(3), [0, 1, 2], 0),
        # No guess is right for the next ones: a plateau, edges, a kink, censoring, no bound.
        (
            jg.Model(lambda e, y: jnp.exp(-e / 3) * (y * jnp.exp(-e / 3) / 2 - 1)),
            SIZES,
            -0.5 / SIZES,
        ),
        (
            jg.Model(lambda e, y: -jax.scipy.stats.poisson.logpmf(y, e + 0.2)),
            [0, 1, 7],
            -stats.poisson.logpmf([0, 1, 7], [0, 1, 7]),
        ),
        (jg.Model(lambda e, y: jnp.where(e > 0.1, (y - e) ** 2, jnp.inf)), [-1, 3], [1.21, 0]),
        (jg.Model(lambda e, y: 1 + abs(y - 3 * e)), [-7, 0, 1e3], 1),
        (
            jg.Model(lambda e, y: y[0] * jnp.exp(-e) + y[1] * e, responses=2),
            [(5, 1), (5, 0)],
            [1 + np.log(5), 0],
        ),
        (jg.Model(lambda e, y: e * e - 2 * y * jnp.log(e)), [0, 1], [0, 1]),
        (jg.Model(lambda e, y: y * e), [1, 2], np.nan),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_saturated_nll(model, y, want):
    np.testing.assert_allclose(saturated(model, y), want, rtol=1e-11, atol=1e-15)


def test_saturated_nll_does_not_dig_into_the_rounding_error_of_a_tail():
    def truncated_poisson(eta, y):
        return jnp.exp(eta) - y * eta + jnp.log(1 - jnp.exp(-jnp.exp(eta)))

    # Half of the digits are all that this formula has near its limit.
    assert abs(saturated(jg.Model(truncated_poisson), [1])) < 1e-7


def test_saturated_nll_holds_the_extras():
    model, ys = jg.beta(), [1e-9, 0.3, 0.9]
    searches = [
        optimize.minimize_scalar(
            lambda e, y=y: -stats.beta.logpdf(y, E * expit(e), E * expit(-e)) - np.log(y - y * y)
        )
        for y in ys
    ]
    np.testing.assert_allclose(saturated(model, ys), [search.fun for search in searches], 1e-12)


def test_saturated_nll_has_two_derivatives_in_y_extras_and_closed_over_values():
    def least(point):
        y, power, shift = point
        model = jg.Model(
            lambda eta, y, power: jnp.exp(power * eta + shift) - y * eta, extra={"power": 1.0}
        )
        _, likelihood = model.prepare(y)
        u, keep = jnp.stack([0, power])[:, None], np.ones(1, bool)
        return saturated_nll(likelihood, u, y[None], keep)[0]

    def exact(point):
        y, power, shift = point
        return y / power * (1 + shift - jnp.log(y / power))

    def both(fn):
        return jax.jit(lambda x: jnp.vstack([jax.grad(fn)(x), jax.hessian(fn)(x)]))

    got = both(least)
    point = jnp.array([3.0, 0.7, 0.4])
    np.testing.assert_allclose(got(point), both(exact)(point), 1e-7, atol=1e-12)
    assert np.isfinite(got(point.at[0].set(0))).all()


def test_several_predictors_have_no_saturated_nll():
    with pytest.raises(ValueError, match="several predictors"):
        saturated(jg.zero_inflated_poisson(), [0])


def log_densities(model, eta, y, weight=1.0, dispersion=1.0, **extra):
    y, weight = np.broadcast_arrays(np.array(y, float), weight)
    constant = 0 if model.constant is None else jax.jit(jax.vmap(model.constant, (0, 0, None)))
    constant = constant and constant(y, weight, dispersion)
    return np.array(-weight * model.nll(eta, y, **extra) / dispersion - constant)


X, W = np.array([-1, -0.3, 0.2, 0.9, 1.4, 2]), np.array([1.0, 2, 5, 3, 4, 2])
Y, N, P = [0.4, 1.1, 0.9, 2.5, 2.2, 6], [0, 2, 1, 4, 3, 9], [0, 0.5, 0.4, 1 / 3, 1, 0.5]


# In R, m <- glm(y ~ X, family, weights = W); c(coef(m), deviance(m), logLik(m))
@pytest.mark.parametrize(
    ("model", "y", "count", "recorded"),
    [
        (
            jg.gaussian(),
            Y,
            6,
            (0.981755934266586, 1.59915804422804, 13.3659682491377, -8.17616871064693),
        ),
        (
            jg.gamma("log"),
            Y,
            W.sum(),
            (-0.0236617873883729, 0.787954726420547, 1.16614457707408, -9.67702888920212),
        ),
        (
            jg.inverse_gaussian("log"),
            Y,
            W.sum(),
            (-0.0105215180173187, 0.7616126202631, 0.821983697197719, -10.7239679811419),
        ),
        (
            jg.poisson(),
            N,
            None,
            (0.193495931326571, 0.922687609305838, 7.54964796820497, -26.3244617615936),
        ),
        (
            jg.binomial("probit"),
            P,
            None,
            (-0.306757861731232, 0.555317917619473, 5.33408881842907, -5.92674222860299),
        ),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_log_likelihood_with_weights_is_rs(model, y, count, recorded):
    intercept, slope, deviance, loglik = recorded
    dispersion = deviance / count if count else 1.0
    got = log_densities(model, intercept + slope * X, y, W, dispersion).sum()
    np.testing.assert_allclose(got, loglik, 1e-12)


def test_log_densities_are_scipys():
    mu, y, n = np.exp(X), np.array(Y), np.array(N)
    pairs = [
        (
            log_densities(jg.negative_binomial(), X, n, log_theta=np.log(3)),
            stats.nbinom(3, 3 / (3 + mu)).logpmf(n),
        ),
        (log_densities(jg.student_t(df=5), X, y, log_scale=np.log(2)), stats.t(5, X, 2).logpdf(y)),
        (
            log_densities(jg.beta(), X, y / 7, log_precision=np.log(4)),
            stats.beta(4 * expit(X), 4 * expit(-X)).logpdf(y / 7),
        ),
        (
            log_densities(jg.zero_inflated_poisson(), np.c_[X, 0 * X], n),
            np.log((n == 0) / 2 + stats.poisson(mu).pmf(n) / 2),
        ),
        (log_densities(jg.tweedie(0), X, y, 1.0, 4.0), stats.norm(mu, 2).logpdf(y)),
        (log_densities(jg.tweedie(2), X, y, 1.0, 0.5), stats.gamma(2, scale=mu / 2).logpdf(y)),
        (log_densities(jg.tweedie(3), X, y, 1.0, 0.5), stats.invgauss(mu / 2, scale=2).logpdf(y)),
    ]
    for got, want in pairs:
        np.testing.assert_allclose(got, want, 1e-12)


@pytest.mark.parametrize("power", [1.02, 1.5, 1.97])
def test_the_tweedie_density_is_a_poisson_mixture_of_gammas(power):
    y, mu, dispersion = np.array([0, 1e-4, 0.3, 2, 30, 700]), np.array([1, 1, 1, 1, 25, 720]), 0.05
    rate = mu ** (2 - power) / (dispersion * (2 - power))
    claims = np.arange(1, 30_000)[:, None]
    scale = dispersion * (power - 1) * mu ** (power - 1)
    terms = stats.gamma.logpdf(y[1:], claims * (2 - power) / (power - 1), scale=scale[1:])
    want = [-rate[0], *np.logaddexp.reduce(terms + stats.poisson.logpmf(claims, rate[1:]))]
    got = log_densities(jg.tweedie(power), np.log(mu), y, 1.0, dispersion)
    np.testing.assert_allclose(got, want, 1e-9)


def draw(model, u, weight=1.0, dispersion=1.0):
    one = partial(sample, model, model.traced())
    keys = jax.random.split(jax.random.key(0), 20_000)
    return np.array(
        jax.jit(jax.vmap(one, (0, None, None, None)))(keys, np.array(u, float), weight, dispersion)
    )


@pytest.mark.parametrize(
    ("model", "u", "mean", "variance"),
    [
        (jg.gaussian(), [1], 1, 0.25),
        (jg.logistic(), [1], expit(1), expit(1) * expit(-1) / 2),
        (jg.poisson(), [25], E**25, E**25),
        (jg.gamma("inverse"), [0.5], 2, 1),
        (jg.inverse_gaussian(), [-1], 1 / E, E**-3 / 4),
        (jg.tweedie(1.5), [1], E, E**1.5 / 4),
        (jg.negative_binomial(), [1, 1], E, 2 * E),
        (jg.zero_inflated_poisson(), [1, 0], E / 2, E / 2 + E**2 / 4),
        (jg.beta(), [1, 1], expit(1), expit(1) * expit(-1) / (1 + E)),
        (jg.student_t(), [1, 1, np.log(12)], 1, 1.2 * E**2),
        (jg.softmax(3), np.log([1, 2]), 1, 0.5),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_draws_have_the_models_moments(model, u, mean, variance):
    y = draw(model, u, weight=2.0, dispersion=0.5 if model.form.dispersion else 1.0)
    assert abs(y.mean() - mean) < 4 * np.sqrt(variance / len(y))
    assert abs(y.var() - variance) < 4 * np.std((y - mean) ** 2) / np.sqrt(len(y))


@pytest.mark.parametrize("model", [jg.quasibinomial(), jg.quasipoisson(), jg.perceptron()])
def test_a_model_that_cannot_draw_says_what_to_declare(model):
    with pytest.raises(ValueError, match=r"Model\(nll, sample=fn\)"):
        draw(model, [0])


def test_the_infinite_extra_of_a_boundary_fit_gives_the_limiting_model():
    counts, robust = jg.negative_binomial(), jg.student_t()
    got = log_densities(counts, X, N, log_theta=np.inf)
    np.testing.assert_allclose(got, stats.poisson.logpmf(N, np.exp(X)), 1e-12)
    np.testing.assert_allclose(counts.mean(X, log_theta=np.inf), np.exp(X), 1e-12)
    got = log_densities(robust, X, Y, log_scale=0.0, log_df=np.inf)
    np.testing.assert_allclose(got, stats.norm.logpdf(Y, X), 1e-12)


def test_an_nll_that_overflows_for_every_class_has_no_mean():
    naive = jg.Model(lambda eta, y: jnp.log(1 + jnp.exp(eta)) - y * eta)
    np.testing.assert_allclose(naive.mean(np.array([-800.0, 0, 800])), [0, 0.5, np.nan])
