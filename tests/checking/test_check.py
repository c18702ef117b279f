"""`check` on awkward data and broken formulas, its report, and `check_function`."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from test_check_tables import (
    BINARY,
    CLASSES,
    FEATURES,
    GAMMA,
    INVERSE,
    LOGIT,
    NORMAL,
    POISSON,
    PROBIT,
    REAL,
    SOFTMAX,
    SPREAD,
    WEIBULL,
    N,
    cdf,
    grad_of,
    pdf,
    plus,
    then,
)

import jaxglm as jg

DESIGNS = {
    "huge": FEATURES * 1e6,
    "tiny": FEATURES * 1e-6,
    "mixed": FEATURES * [1e-4, 1, 1e5],
    "timestamps": FEATURES * [1e3, 1, 1] + [1.7e9, 0, 0],
    "heavy tails": np.tan(FEATURES) ** 3,
    "dependent dummies": (FEATURES[:, [0, 1, 1]] > 1).astype(int),
}
RESPONSES = [
    (LOGIT, 1),
    (PROBIT, 1),
    (POISSON, 10**6),
    (NORMAL, 1e6),
    (NORMAL, 1e-6),
    (GAMMA, 1e-6),
    (INVERSE, 1e6),
]


def check_logistic(**options):
    return jg.check(LOGIT.model, FEATURES, BINARY, **options)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("intercept", [True, False])
def test_verdicts_hold_on_any_scale(design, intercept):
    for case, scale in RESPONSES:
        if case is INVERSE and not intercept:
            continue  # these columns take both signs, so no θ makes every η positive

        def check(case=case, y=case.y * scale, **formulas):
            return jg.check(case.model, DESIGNS[design], y, intercept=intercept, **formulas)

        assert check(gradient=case.g, hessian=case.h)
        assert check(gradient=plus(case.g, lambda b: 1e-4 * b)).causes[0] == "missing_term"
        assert check(gradient=then(case.g, lambda g: -g / N)).causes == ["sign", "factor"]


def test_naive_probit_never_raises_an_alarm():
    for seed in range(25):
        random = np.random.default_rng(seed)
        X = random.normal(size=(N, 3))
        y = X[:, 0] * (seed % 4) > random.normal(size=N)
        assert jg.check(PROBIT.model, X, y, gradient=PROBIT.g, hessian=PROBIT.h)


def test_a_small_term_shows_in_a_thousand_rows():
    X, y = np.tile(FEATURES, (17, 1)), np.tile(BINARY, 17)
    for term in (lambda b: 1e-4 * b, lambda b: 1e-4 * b * [0, 0, 1, 0], lambda b: 1e-4 * b**2):
        assert jg.check(LOGIT.model, X, y, gradient=plus(LOGIT.g, term)).causes == ["missing_term"]


def test_an_error_in_the_term_of_a_tiny_response_shows():
    assert not jg.check(NORMAL.model, FEATURES, REAL * 1e-9, gradient=grad_of(lambda e, y: e + y))


def test_the_truth_is_that_of_the_public_derivatives():
    def public(derivative):
        def formula(params, X, y):
            extra = {"log_shape": params[-1]}
            return derivative(WEIBULL.model, params[:-1], X, y, extra=extra, intercept=False)

        return formula

    formulas = dict(value=public(jg.nll), gradient=public(jg.gradient), hessian=public(jg.hessian))
    assert jg.check(WEIBULL.model, FEATURES, WEIBULL.y, **formulas)


def test_ordinal_has_no_column_of_ones_and_keeps_its_cutpoints_in_order():
    def value(params, X, y):
        cuts, eta = np.r_[-np.inf, params[3:], np.inf], X @ params[:3]
        return -np.log(expit(cuts[y + 1] - eta) - expit(cuts[y] - eta)).sum()

    assert jg.check(jg.ordinal(3), FEATURES, CLASSES, value=value)


def test_a_formula_gets_the_labels_of_the_classes():
    labels = np.array(["a", "b", "c"])

    def gradient(b, X, y):
        return SOFTMAX.g(b, X, np.searchsorted(labels, y))

    assert jg.check(jg.softmax(classes=labels), FEATURES, labels[CLASSES], gradient=gradient)


@pytest.mark.parametrize(
    "X, y",
    [
        (pd.DataFrame(FEATURES), pd.Series(BINARY == 1)),
        (jnp.asarray(FEATURES), jnp.asarray(BINARY, jnp.uint8)),
        (FEATURES.tolist(), BINARY[:, None]),
    ],
)
def test_other_kinds_of_input(X, y):
    assert jg.check(LOGIT.model, X, y, gradient=grad_of(lambda e, y: -y + expit(e)))
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize("scale", [1e-4, 1, 1e6])
def test_a_naive_tobit_passes_in_any_units(scale):
    def nll(eta, y, log_sd):
        z = (y[0] - eta) / jnp.exp(log_sd)
        return jnp.where(y[1] == 1, z**2 / 2 + log_sd, -jg.special.log_ndtr(-z))

    def gradient(params, X, y):
        sd = np.exp(params[-1])
        z = (y[:, 0] - X @ params[:-1]) / sd
        pull = np.where(y[:, 1] == 1, z, pdf(z) / (1 - cdf(z)))
        return np.r_[-X.T @ pull / sd, np.sum(y[:, 1] - pull * z)]

    model = jg.Model(nll, responses=2, extra={"log_sd": 0.0})
    assert jg.check(model, FEATURES, np.c_[scale * (5 + REAL), BINARY], gradient=gradient)


def test_a_naive_nll_is_not_held_against_a_stable_formula():
    def nll(eta, y):
        p = jax.scipy.special.ndtr(eta)
        return -jnp.log(jnp.where(y == 1, p, 1 - p))

    def score(e, y):
        return (
            -(2 * y - 1) * np.exp(-(e**2) / 2 - jg.special.log_ndtr((2 * y - 1) * e)) / 2.5066282746
        )

    report = jg.check(nll, FEATURES, BINARY, gradient=grad_of(score), at=[7.5, 0, 0, 0])
    assert report
    assert "autodiff loses digits" in report.notes[0]


def test_overflow_is_a_note_and_no_verdict():
    report = jg.check(PROBIT.model, FEATURES, BINARY, gradient=PROBIT.g)
    assert report.ok
    assert any("overflows" in note for note in report.notes)
    assert check_logistic(gradient=LOGIT.g).notes == []


def test_at_adds_a_point():
    at = np.array([30.0, 0, 0, 0])
    formula = plus(LOGIT.g, lambda b: b[0] == 30)
    assert check_logistic(gradient=formula)
    assert "params = [30, 0, 0, 0]" in repr(check_logistic(gradient=formula, at=at))
    assert check_logistic(gradient=formula, at=at).causes == ["other"]


def test_a_kink_at_the_given_point_is_no_mistake():
    y = np.round(REAL)
    sign = grad_of(lambda e, y: np.sign(e - y))
    report = jg.check(lambda eta, y: abs(y - eta), FEATURES, y, gradient=sign, at=np.zeros(4))
    assert report
    assert "jumps" in report.notes[0]


NOISE = np.random.default_rng(0)


def raises_far_out(b, X, y):
    if abs(X @ b).max() > 8:
        raise ValueError("too far")
    return LOGIT.g(b, X, y)


@pytest.mark.parametrize(
    "formula, words",
    [
        (lambda b, X, y: X @ y, "raised ValueError"),
        (lambda b: b, "raised TypeError"),
        (lambda b, X, y: 1 / 0, "raised ZeroDivisionError"),
        (raises_far_out, "too far"),
        (plus(LOGIT.g, lambda b: NOISE.normal(0, 2e-4, 4)), "called twice"),
        (lambda b, X, y: None, "returned None"),
        (lambda b, X, y: b * 1j, "not real numbers"),
        (then(LOGIT.g, lambda g: g[1:]), "shape (3,), but the gradient has shape (4,)"),
        (lambda b, X, y: X * y[:, None], "Sum over the rows"),
        (lambda b, X, y: b * np.nan, "NaN or infinity at every point"),
        (then(LOGIT.g, lambda g: g * [1, 1, np.nan, 1]), "NaN or infinity at every point"),
        (plus(LOGIT.g, lambda b: 0 * np.log(b[0])), "NaN or infinite"),
    ],
)
def test_a_broken_formula_never_passes(formula, words):
    report = check_logistic(gradient=formula, hessian=LOGIT.h)
    assert not report
    assert words in report.verdicts["gradient"].findings[0].message
    assert report.verdicts["hessian"].ok


@pytest.mark.parametrize(
    "changes, words",
    [
        (dict(gradient=None), "nothing to check"),
        (dict(gradient=np.zeros(4)), "gradient must be a function"),
        (dict(of="likelihood"), "of must be one of"),
        (dict(reduction="none"), "reduction must be one of"),
        (dict(at=np.zeros(3)), "at must have the shape"),
        (dict(at=np.full(4, np.nan)), "at must be a point"),
        (dict(y=BINARY + 1), "y must be between 0 and 1"),
        (dict(y=BINARY[1:]), "y must have shape"),
        (dict(X=FEATURES * [1, np.nan, 1]), "X must be finite"),
        (dict(model=INVERSE.model, y=INVERSE.y, intercept=False), "found no parameters"),
    ],
)
def test_bad_input_is_named(changes, words):
    with pytest.raises(ValueError, match=words):
        jg.check(**dict(model=LOGIT.model, X=FEATURES, y=BINARY, gradient=LOGIT.g) | changes)


@pytest.mark.parametrize(
    "case, formula, words",
    [
        (
            LOGIT,
            then(LOGIT.g, lambda g: -g / N),
            "−1/60 of the gradient: it is that of the mean log",
        ),
        (GAMMA, POISSON.g, "has the extra factor exp(η)"),
        (POISSON, grad_of(lambda e, y: np.exp(e)), "Subtract y"),
        (WEIBULL, then(WEIBULL.g, lambda g: g * [1, 1, 1, 1, 2]), "[4 (log_shape)] is 2 times"),
        (SPREAD, then(SPREAD.g, np.transpose), "the transpose"),
    ],
)
def test_the_report_says_how_to_mend(case, formula, words):
    report = jg.check(case.model, FEATURES, case.y, gradient=formula)
    assert words in " ".join(repr(report).split())


def test_a_users_text_stays_text_in_html():
    def formula(b, X, y):
        raise RuntimeError("<script>")

    model = jg.Model(lambda eta, y: (y - eta) ** 2, name="<img>")
    html = jg.check(model, FEATURES, REAL, gradient=formula)._repr_html_()
    assert "&lt;script&gt;" in html
    assert "&lt;img&gt;" in html


TIMES = np.linspace(0, 2000, 40)
DECAY = 3 * np.exp(-TIMES / 500) + np.sin(TIMES) / 5


def decay_loss(p, t, y):
    return jnp.sum((p[0] * jnp.exp(-p[1] * t) - y) ** 2) / 2


def decay_parts(p, t, y):
    e = np.exp(-p[1] * t)
    return (
        p[0] * e - y,
        np.array([e, -p[0] * t * e]),
        np.array([[0 * t, -t * e], [-t * e, p[0] * t**2 * e]]),
    )


def decay_gradient(p, t, y):
    residual, slope, _ = decay_parts(p, t, y)
    return slope @ residual


def decay_hessian(p, t, y, bend=1):
    residual, slope, second = decay_parts(p, t, y)
    return slope @ slope.T + bend * second @ residual


@pytest.mark.parametrize(
    "formulas, causes",
    [
        (dict(gradient=decay_gradient, hessian=decay_hessian), []),
        (dict(gradient=then(decay_gradient, np.negative)), ["sign"]),
        (dict(gradient=then(decay_gradient, lambda g: 2 * g)), ["factor"]),
        (dict(gradient=then(decay_gradient, np.flip)), ["layout"]),
        (dict(gradient=then(decay_gradient, lambda g: g * [1, -1])), ["entries"]),
        (dict(gradient=plus(decay_gradient, lambda p: 1e-4 * p)), ["missing_term"]),
        (dict(hessian=lambda *a: decay_hessian(*a, bend=0)), ["entries", "missing_term"]),
    ],
)
def test_a_function_that_is_not_linear(formulas, causes):
    report = jg.check_function(decay_loss, [2.5, 0.002], args=(TIMES, DECAY), **formulas)
    assert report.causes[: len(causes) or None] == causes, report


def test_a_function_of_a_pytree():
    def fn(p):
        return jnp.sum((p["mean"] - 1) ** 2) / p["variance"] + jnp.log(p["variance"])

    def gradient(p, log_term=1):
        r, v = p["mean"] - 1, p["variance"]
        return {"mean": 2 * r / v, "variance": log_term / v - r @ r / v**2}

    x0 = {"mean": np.zeros(2), "variance": 0.1}
    assert jg.check_function(fn, x0, gradient=gradient, hessian=jax.jit(jax.hessian(fn)))
    report = jg.check_function(fn, x0, gradient=lambda p: gradient(p, log_term=0))
    assert report.causes == ["entries", "missing_term"]
    assert "['variance']" in repr(report)


def test_a_function_of_a_scalar():
    assert jg.check_function(lambda x: x**2, 0, gradient=lambda x: 2 * x, hessian=lambda x: 2)
    assert not jg.check_function(lambda x: x**2, 0, gradient=lambda x: 2 * np.sin(x))
    report = jg.check_function(lambda x: x * jnp.exp(x), 1.0, gradient=np.exp)
    assert report.causes == ["missing_term"]


def test_a_function_must_be_a_finite_scalar():
    with pytest.raises(ValueError, match="must return a scalar"):
        jg.check_function(jnp.sin, np.ones(2), gradient=np.cos)
    with pytest.raises(ValueError, match="x0 must be a point where"):
        jg.check_function(jnp.log, -1.0, gradient=np.reciprocal)
