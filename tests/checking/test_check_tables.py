"""Right derivations pass, and each planted mistake gets its own name."""

import math
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats
from scipy.special import expit

import jaxglm as jg

N = 60
_random = np.random.default_rng(3)
FEATURES = _random.normal(size=(N, 3))
_eta = 0.3 + FEATURES @ [0.5, -0.4, 0.2]
BINARY = _random.binomial(1, expit(_eta))
COUNTS = _random.poisson(np.exp(_eta))
POSITIVE = _random.gamma(3, np.exp(_eta) / 3)
REAL = _eta + _random.normal(size=N)
CLASSES = _random.integers(3, size=N)
SURVIVAL = np.column_stack([POSITIVE, BINARY])
pdf, cdf = stats.norm.pdf, stats.norm.cdf


def grad_of(score):
    return lambda b, X, y: X.T @ score(X @ b, y)


def hess_of(curvature):
    return lambda b, X, y: X.T @ ((curvature(X @ b, y) + 0 * y)[:, None] * X)


def family(model, y, score, curvature):
    return SimpleNamespace(model=model, y=y, g=grad_of(score), h=hess_of(curvature))


def mills(e, y):
    return np.where(y == 1, pdf(e) / cdf(e), -pdf(e) / (1 - cdf(e)))


def cloglog_score(e, y):
    mu = 1 - np.exp(-np.exp(e))
    return (mu - y) / (mu * (1 - mu)) * np.exp(e - np.exp(e))


def shares(b, X):
    odds = np.exp(X @ b)
    return odds / (1 + odds.sum(1, keepdims=True))


def softmax_gradient(b, X, y):
    return X.T @ (shares(b, X) - np.eye(3)[y][:, :2])


def softmax_hessian(b, X, y, cross=1):
    p = shares(b, X)
    W = p[:, :, None] * np.eye(2) - cross * p[:, :, None] * p[:, None, :]
    return np.einsum("ni,nab,nj->iajb", X, W, X)


def weibull_nll(eta, y, log_shape):
    z = jnp.exp(log_shape) * (jnp.log(y[0]) - eta)
    return jnp.exp(z) - y[1] * (log_shape + z)


def weibull_gradient(params, X, y):
    shape, event = np.exp(params[-1]), y[:, 1]
    z = shape * (np.log(y[:, 0]) - X @ params[:-1])
    return np.r_[X.T @ (shape * (event - np.exp(z))), np.sum(z * np.exp(z) - event * (1 + z))]


def spread_parts(b, X, y):
    mean, log_sd = (X @ b).T
    return y - mean, np.exp(-2 * log_sd)


def spread_gradient(b, X, y):
    r, precision = spread_parts(b, X, y)
    return X.T @ np.column_stack([-r * precision, 1 - r**2 * precision])


def spread_hessian(b, X, y, expected=False):
    r, precision = spread_parts(b, X, y)
    r, square = (0 * r, 1 / precision) if expected else (r, r**2)
    W = precision * np.array([[1 + 0 * r, 2 * r], [2 * r, 2 * square]])
    return np.einsum("ni,abn,nj->iajb", X, W, X)


def negbin_gradient(params, X, y):
    mu, r = np.exp(X @ params[:-1]), np.exp(params[-1])
    by_r = special.psi(r) - special.psi(y + r) + np.log1p(mu / r) + (y - mu) / (r + mu)
    return np.r_[X.T @ (r * (mu - y) / (r + mu)), r * by_r.sum()]


LOGIT = family(jg.logistic(), BINARY, lambda e, y: expit(e) - y, lambda e, y: expit(e) * expit(-e))
POISSON = family(jg.poisson(), COUNTS, lambda e, y: np.exp(e) - y, lambda e, y: np.exp(e))
NORMAL = family(jg.gaussian(), REAL, lambda e, y: e - y, lambda e, y: 1)
GAMMA = family(jg.gamma(), POSITIVE, lambda e, y: 1 - y / np.exp(e), lambda e, y: y / np.exp(e))
INVERSE = family(jg.gamma("inverse"), POSITIVE, lambda e, y: y - 1 / e, lambda e, y: e**-2)
PROBIT = family(
    jg.binomial("probit"),
    BINARY,
    lambda e, y: -mills(e, y),
    lambda e, y: mills(e, y) * (mills(e, y) + e),
)
CLOGLOG = family(jg.binomial("cloglog"), BINARY, cloglog_score, None)
LOG = family(jg.binomial("log"), BINARY, lambda e, y: (np.exp(e) - y) / (1 - np.exp(e)), None)
PERCEPTRON = family(jg.perceptron(), BINARY, lambda e, y: (e >= 0) - y, lambda e, y: 0)
STUDENT = family(
    lambda eta, y: 2.5 * jnp.log1p((y - eta) ** 2 / 4),
    REAL,
    lambda e, y: 5 * (e - y) / (4 + (y - e) ** 2),
    lambda e, y: 5 * (4 - (y - e) ** 2) / (4 + (y - e) ** 2) ** 2,
)
TRUNCATED = family(
    lambda eta, y: jnp.exp(eta) - y * eta + jg.special.log1mexpexp(eta),
    COUNTS + 1,
    lambda e, y: np.exp(e) / (1 - np.exp(-np.exp(e))) - y,
    None,
)
OWN_COUNTS = family(
    lambda eta, y: (y + 2) * jnp.log(2 + jnp.exp(eta)) - y * eta,
    COUNTS,
    lambda e, y: 2 * (np.exp(e) - y) / (2 + np.exp(e)),
    lambda e, y: 2 * (y + 2) * np.exp(e) / (2 + np.exp(e)) ** 2,
)
SOFTMAX = SimpleNamespace(model=jg.softmax(3), y=CLASSES, g=softmax_gradient, h=softmax_hessian)
WEIBULL = SimpleNamespace(
    model=jg.Model(weibull_nll, responses=2, extra={"log_shape": 0.0}),
    y=SURVIVAL,
    g=weibull_gradient,
)
SPREAD = SimpleNamespace(
    model=jg.Model(lambda e, y: e[1] + (y - e[0]) ** 2 * jnp.exp(-2 * e[1]) / 2, predictors=2),
    y=REAL,
    g=spread_gradient,
    h=spread_hessian,
)
NEGBIN = SimpleNamespace(model=jg.negative_binomial(), y=COUNTS, g=negbin_gradient)


def then(formula, change):
    return lambda b, X, y: change(formula(b, X, y))


def plus(formula, term):
    return lambda b, X, y: formula(b, X, y) + term(b)


def looped_gradient(b, X, y, first=0):
    total = [0.0] * len(b)
    for i in range(first, len(y)):
        p = 1 / (1 + math.exp(-sum(b[j] * X[i][j] for j in range(len(b)))))
        for j in range(len(b)):
            total[j] += (p - y[i]) * X[i][j]
    return total


def cross_entropy(b, X, y, guard=0.0):
    p = 1 / (1 + np.exp(-X @ b))
    return -np.sum(y * np.log(p + guard) + (1 - y) * np.log(1 - p + guard))


def mutating_gradient(b, X, y):
    X *= (np.exp(X @ b) - y)[:, None]
    b[:] = y[:] = 0
    return X.sum(0)


def jax_loop_gradient(b, X, y):
    def add_row(i, total):
        return total + (jnp.exp(X[i] @ b) - y[i]) * X[i]

    return jax.lax.fori_loop(0, len(y), add_row, jnp.zeros_like(b))


def single_precision(b, X, y):
    b, X = b.astype(np.float32), X.astype(np.float32)
    return X.T @ (np.exp(X @ b) - y.astype(np.float32))


def naive_sigmoid(e):
    return np.exp(e) / (1 + np.exp(e))


RIGHT = {
    "logistic": (LOGIT, dict(value=cross_entropy, gradient=LOGIT.g, hessian=LOGIT.h)),
    "naive sigmoid": (LOGIT, dict(gradient=grad_of(lambda e, y: naive_sigmoid(e) - y))),
    "p(1 - p)": (LOGIT, dict(hessian=hess_of(lambda e, y: expit(e) * (1 - expit(e))))),
    "tanh": (LOGIT, dict(gradient=grad_of(lambda e, y: (1 + np.tanh(e / 2)) / 2 - y))),
    "loops": (LOGIT, dict(gradient=looped_gradient)),
    "tiny guard": (LOGIT, dict(value=lambda b, X, y: cross_entropy(b, X, y, 1e-12))),
    "loglik": (LOGIT, dict(gradient=grad_of(lambda e, y: y - expit(e)), of="loglik")),
    "mean": (LOGIT, dict(gradient=lambda b, X, y: LOGIT.g(b, X, y) / len(y), reduction="mean")),
    "fixed count": (LOGIT, dict(gradient=then(LOGIT.g, lambda g: g / N), reduction="mean")),
    "global y": (LOGIT, dict(gradient=lambda b, X, y: LOGIT.g(b, X, BINARY))),
    "row": (LOGIT, dict(gradient=lambda b, x, y: (expit(x @ b) - y) * x, reduction="row")),
    "row in JAX": (
        POISSON,
        dict(
            hessian=lambda b, x, y: -jnp.exp(x @ b) * jnp.outer(x, x), reduction="row", of="loglik"
        ),
    ),
    "poisson": (POISSON, dict(gradient=POISSON.g, hessian=POISSON.h)),
    "value with log y!": (
        POISSON,
        dict(value=lambda b, X, y: stats.poisson.logpmf(y, np.exp(X @ b)).sum(), of="loglik"),
    ),
    "JAX loop": (POISSON, dict(gradient=jax_loop_gradient)),
    "changes its arguments": (POISSON, dict(gradient=mutating_gradient)),
    "float32": (POISSON, dict(gradient=single_precision)),
    "normal equations": (NORMAL, dict(gradient=lambda b, X, y: X.T @ X @ b - X.T @ y)),
    "gamma": (GAMMA, dict(gradient=GAMMA.g, hessian=GAMMA.h)),
    "positive eta only": (INVERSE, dict(gradient=INVERSE.g, hessian=INVERSE.h)),
    "negative eta only": (LOG, dict(gradient=LOG.g)),
    "pdf / cdf": (PROBIT, dict(gradient=PROBIT.g, hessian=PROBIT.h)),
    "probit as a GLM": (
        PROBIT,
        dict(gradient=grad_of(lambda e, y: (cdf(e) - y) * pdf(e) / (cdf(e) * (1 - cdf(e))))),
    ),
    "naive cloglog": (CLOGLOG, dict(gradient=CLOGLOG.g)),
    "perceptron": (PERCEPTRON, dict(gradient=PERCEPTRON.g, hessian=PERCEPTRON.h, at=np.zeros(4))),
    "student": (STUDENT, dict(gradient=STUDENT.g, hessian=STUDENT.h)),
    "truncated": (TRUNCATED, dict(gradient=TRUNCATED.g)),
    "softmax": (SOFTMAX, dict(gradient=SOFTMAX.g, hessian=SOFTMAX.h)),
    "softmax, square": (SOFTMAX, dict(hessian=then(SOFTMAX.h, lambda h: h.reshape(8, 8)))),
    "extra and two responses": (WEIBULL, dict(gradient=WEIBULL.g)),
    "two predictors": (SPREAD, dict(gradient=SPREAD.g, hessian=SPREAD.h)),
    "negative binomial": (NEGBIN, dict(gradient=NEGBIN.g)),
}


@pytest.mark.parametrize("name", RIGHT)
def test_right_derivation_passes(name):
    case, formulas = RIGHT[name]
    report = jg.check(case.model, FEATURES, case.y, **formulas)
    assert report
    assert report.causes == []


def g(case, formula, **options):
    return case, dict(gradient=formula, **options)


def h(case, formula, **options):
    return case, dict(hessian=formula, **options)


def probit_information(e, y):
    return pdf(e) ** 2 / (cdf(e) * cdf(-e))


# Each name starts with the causes that the report must start with.
WRONG = {
    "sign: logistic": g(LOGIT, grad_of(lambda e, y: y - expit(e))),
    "sign: Hessian": h(POISSON, then(POISSON.h, np.negative)),
    "sign: declared as loglik": g(GAMMA, GAMMA.g, of="loglik"),
    "sign: value": (LOGIT, dict(value=then(cross_entropy, np.negative))),
    "sign: row": g(POISSON, lambda b, x, y: (y - np.exp(x @ b)) * x, reduction="row"),
    "sign: naive probit": g(PROBIT, grad_of(mills)),
    "sign: extras": g(WEIBULL, then(WEIBULL.g, np.negative)),
    "factor: mean": g(LOGIT, lambda b, X, y: LOGIT.g(b, X, y) / len(y)),
    "factor: sum for mean": g(POISSON, POISSON.g, reduction="mean"),
    "factor: 2": g(NORMAL, then(NORMAL.g, lambda g: 2 * g)),
    "factor: half": h(NORMAL, then(NORMAL.h, lambda h: h / 2)),
    "factor: 1.0001": g(GAMMA, then(GAMMA.g, lambda g: 1.0001 * g)),
    "factor: log2": (LOGIT, dict(value=then(cross_entropy, lambda v: v / np.log(2)))),
    "sign factor: mean loglik": g(LOGIT, then(LOGIT.g, lambda g: -g / N)),
    "layout: transposed": g(SOFTMAX, then(SOFTMAX.g, np.transpose)),
    "layout: class by class": g(SOFTMAX, then(SOFTMAX.g, lambda g: g.T.ravel())),
    "layout: blocks": h(SOFTMAX, then(SOFTMAX.h, lambda h: h.transpose(1, 0, 3, 2).reshape(8, 8))),
    "layout: axes": h(SOFTMAX, then(SOFTMAX.h, lambda h: h.transpose(1, 3, 0, 2))),
    "layout: intercept last": g(LOGIT, then(LOGIT.g, lambda g: np.roll(g, -1))),
    "layout: reversed": h(POISSON, then(POISSON.h, lambda h: h[::-1, ::-1])),
    "layout: extra first": g(WEIBULL, then(WEIBULL.g, lambda g: np.roll(g, 1))),
    "layout: column": g(NORMAL, then(NORMAL.g, lambda g: g[:, None])),
    "layout sign: transposed loglik": g(SOFTMAX, then(SOFTMAX.g, lambda g: -g.T)),
    "row_factor: extra slope": g(
        LOGIT, grad_of(lambda e, y: (expit(e) - y) * expit(e) * expit(-e))
    ),
    "row_factor: no weights": h(LOGIT, NORMAL.h),
    "row_factor: p for p(1 - p)": h(LOGIT, hess_of(lambda e, y: expit(e))),
    "row_factor: slope in mu": g(POISSON, grad_of(lambda e, y: 1 - y / np.exp(e))),
    "row_factor: squared mean": h(POISSON, hess_of(lambda e, y: np.exp(2 * e))),
    "row_factor: probit as logit": g(PROBIT, grad_of(lambda e, y: cdf(e) - y)),
    "row_factor: no density": g(PROBIT, grad_of(lambda e, y: -mills(e, y) / pdf(e))),
    "row_factor: gamma as poisson": g(GAMMA, POISSON.g),
    "row_factor: cloglog": g(CLOGLOG, grad_of(lambda e, y: 1 - np.exp(-np.exp(e)) - y)),
    "row_factor: own counts": g(OWN_COUNTS, POISSON.g),
    "row_factor: in one term": g(
        TRUNCATED, grad_of(lambda e, y: np.exp(e) - y + 1 / np.expm1(np.exp(e)))
    ),
    "row_factor: student": g(STUDENT, NORMAL.g),
    "row_factor sign: gamma": g(GAMMA, then(POISSON.g, np.negative)),
    "row_factor factor: gamma": g(GAMMA, lambda b, X, y: POISSON.g(b, X, y) / len(y)),
    "expected_information: probit": h(PROBIT, hess_of(probit_information)),
    "expected_information: gamma": h(GAMMA, NORMAL.h),
    "expected_information: own": h(OWN_COUNTS, hess_of(lambda e, y: 2 / (1 + 2 / np.exp(e)))),
    "expected_information: student": h(STUDENT, hess_of(lambda e, y: 5 / 7)),
    "expected_information: spread": h(SPREAD, lambda *a: spread_hessian(*a, expected=True)),
    "expected_information sign: probit": h(PROBIT, hess_of(lambda *a: -probit_information(*a))),
    "entries: no intercept": g(LOGIT, then(LOGIT.g, lambda g: g * [0, 1, 1, 1])),
    "entries: one doubled": g(POISSON, then(POISSON.g, lambda g: g * [1, 1, 2, 1])),
    "entries: one shifted": g(NORMAL, plus(NORMAL.g, lambda b: [0, 0, 0, 0.01])),
    "entries: diagonal only": h(GAMMA, then(GAMMA.h, lambda h: np.diag(np.diag(h)))),
    "entries: one triangle": h(LOGIT, then(LOGIT.h, np.triu)),
    "entries: no cross blocks": h(SOFTMAX, then(SOFTMAX.h, lambda h: h * np.eye(2)[:, None])),
    "entries: the extra": g(
        NEGBIN, lambda b, X, y: NEGBIN.g(b, X, y) / np.r_[np.ones(4), np.exp(b[-1])]
    ),
    "entries sign: one doubled": g(POISSON, then(POISSON.g, lambda g: g * [-1, -1, -2, -1])),
    "missing_term: no y": g(POISSON, grad_of(lambda e, y: np.exp(e))),
    "missing_term: no 1": g(GAMMA, grad_of(lambda e, y: -y * np.exp(-e))),
    "missing_term: sign of y": g(LOGIT, grad_of(lambda e, y: expit(e) + y)),
    "missing_term: events only": g(LOGIT, grad_of(lambda e, y: -y * expit(-e))),
    "missing_term: ridge": g(LOGIT, plus(LOGIT.g, lambda b: 1e-4 * b)),
    "missing_term: ridge on slopes": g(POISSON, plus(POISSON.g, lambda b: b * [0, 1, 1, 1])),
    "missing_term: jitter": h(POISSON, plus(POISSON.h, lambda b: 1e-4 * np.eye(4))),
    "missing_term: cube": g(GAMMA, plus(GAMMA.g, lambda b: b**3)),
    "missing_term: first row": g(LOGIT, lambda *a: looped_gradient(*a, first=1)),
    "missing_term: outer product": h(PROBIT, hess_of(lambda e, y: mills(e, y) ** 2)),
    "missing_term: no truncation": g(TRUNCATED, POISSON.g),
    "missing_term: no indicator": g(SOFTMAX, lambda b, X, y: X.T @ shares(b, X)),
    "missing_term: no outer product": h(SOFTMAX, lambda *a: softmax_hessian(*a, cross=0)),
    "missing_term: value": (POISSON, dict(value=lambda b, X, y: np.exp(X @ b).sum())),
    "missing_term sign: ridge": g(LOGIT, lambda b, X, y: 0.1 * b - LOGIT.g(b, X, y)),
    "other: clipped eta": g(LOGIT, grad_of(lambda e, y: expit(np.clip(e, -5, 5)) - y)),
    "other: clipped p": g(LOGIT, grad_of(lambda e, y: np.clip(expit(e), 1e-3, 1 - 1e-3) - y)),
    "other: clipped above": g(POISSON, grad_of(lambda e, y: np.exp(np.minimum(e, 8)) - y)),
    "other: clipped and naive": g(PROBIT, grad_of(lambda e, y: -mills(np.clip(e, -4, 4), y))),
    "other: right only at 0": g(LOGIT, grad_of(lambda e, y: 0.5 + e / 4 - y)),
    "other: wrong function": g(LOGIT, grad_of(lambda e, y: np.arctan(e) - y)),
    "other: zero": g(LOGIT, lambda b, X, y: np.zeros(4)),
    "other: noise": g(LOGIT, grad_of(lambda e, y: expit(e) - y + np.sin(1e9 * e * y))),
}


@pytest.mark.parametrize("name", WRONG)
def test_mistake_is_named(name):
    case, formulas = WRONG[name]
    report = jg.check(case.model, FEATURES, case.y, **formulas)
    causes = name.partition(":")[0].split()
    assert not report
    assert report.causes[: len(causes)] == causes, report
