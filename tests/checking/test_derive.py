"""`derive` gives the forms of a textbook, and `verify` proves only what is true."""

import subprocess
import sys
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sympy as sp
from jax import nn
from jax.scipy import special, stats
from test_check_tables import SPREAD, WEIBULL

import jaxglm as jg
from jaxglm.checking.symbolic.functions import exact, spelled_out
from jaxglm.checking.symbolic.operations import FUNCTIONS, PRIMITIVES

eta, y = sp.symbols("eta y", real=True)
sigma = 1 / (1 + sp.exp(-eta))
derive = cache(jg.derive)


def huber(eta, y):
    r = abs(y - eta)
    return jnp.where(r <= 1.5, r**2 / 2, 1.5 * (r - 0.75))


def series(eta, y):
    return jax.lax.scan(lambda total, c: (total * eta + c, None), y, jnp.arange(3.0))[0] ** 2


MODELS = {
    "gaussian": jg.gaussian(),
    "poisson": jg.poisson(),
    "gamma": jg.gamma("inverse"),
    "tweedie": jg.tweedie(1.5),
    "probit": jg.binomial("probit"),
    "cloglog": jg.binomial("cloglog"),
    "perceptron": jg.perceptron(),
    "softmax": jg.softmax(3),
    "ordinal": jg.ordinal(3),
    "weibull": WEIBULL.model,
    "spread": SPREAD.model,
    "huber": jg.Model(huber),
    "quantile": jg.Model(lambda e, y: jnp.maximum(0.3 * (y - e), 0.7 * (e - y))),
    "log cosh": jg.Model(lambda e, y: jnp.log(jnp.cosh(y - e))),
    "logpmf": jg.Model(lambda e, y: -stats.poisson.logpmf(y, jnp.exp(e))),
    "betaln": jg.Model(lambda e, y: special.betaln(jnp.exp(e), 2.0) + y * e),
    "gamma function": jg.Model(lambda e, y: special.gamma(jnp.exp(e)) - y * jnp.log10(1 + e**2)),
    "scan": jg.Model(series),
    "arrays": jg.Model(
        lambda e, y: jnp.cumsum(e.at[0].set(y) * e)[::-1] @ np.array([0.5, 2]), predictors=2
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_expressions_equal_autodiff(name):
    model = MODELS[name]
    d, likelihood = derive(model), model.traced()
    u = np.array([0.7, -0.45, 0.9])[: len(d.variables)]
    response = np.array([1.5, 1.0] if model.responses == 2 else 1.0)
    with jax.enable_x64(True):
        functions = likelihood.nll, jax.grad(likelihood.nll), jax.hessian(likelihood.nll)
        expected = jax.jit(lambda *a: [fn(*a) for fn in functions])(u, response)
    point = dict(zip([*d.variables, *np.ravel(d.y)], [*u, *response.flat], strict=True))
    for expr, value in zip((d.nll, d.score, d.curvature), expected, strict=True):
        found = np.array(expr.subs({s: sp.Rational(x) for s, x in point.items()}).evalf(), float)
        np.testing.assert_allclose(found.ravel(), np.asarray(value).ravel(), 1e-12, 1e-14)


@pytest.mark.parametrize("name", sorted(set(jg.special.__all__) - {"log_softmax"}))
def test_each_special_function_has_its_definition(name):
    function = getattr(jg.special, name)
    arguments = [2.0, 0.75, -0.5][: function.__wrapped__.__code__.co_argcount]
    with jax.enable_x64(True):
        expected = float(function(*arguments))
    found = spelled_out(FUNCTIONS[name](*map(exact, arguments)))
    assert float(found) == pytest.approx(expected, rel=1e-12)


def test_each_primitive_has_its_definition():
    unary = "exp log sqrt rsqrt cbrt square expm1 log1p logistic lgamma digamma erf erfc erf_inv"
    for name in [*unary.split(), "exp2", "round", "bessel_i0e", "bessel_i1e"]:
        with jax.enable_x64(True):
            expected = float(getattr(jax.lax, name)(0.625))
        found = spelled_out(PRIMITIVES[name](exact(0.625)))
        assert float(found) == pytest.approx(expected, rel=1e-12), name


@pytest.mark.parametrize(
    "model",
    [
        jg.logistic(),
        lambda e, y: nn.softplus(e) - y * e,
        lambda e, y: nn.logsumexp(jnp.array([0, e])) - y * e,
        lambda e, y: jnp.maximum(e, 0) + jnp.log1p(jnp.exp(-abs(e))) - y * e,
        lambda e, y: -y * jnp.log(nn.sigmoid(e)) - (1 - y) * jnp.log(1 / (1 + jnp.exp(e))),
    ],
)
def test_logistic_reads_as_in_a_textbook_however_it_is_written(model):
    d = derive(model)
    assert d.score == sigma - y
    assert "= σ(η) − y\n" in repr(d)
    assert r"\sigma\left(\eta\right) - y" in d.latex()
    assert "XᵀWX" in repr(d)


def test_softmax_names_its_probabilities():
    own = jg.Model(lambda e, y: -nn.log_softmax(jnp.append(e, 0))[y], predictors=2, classes=3)
    for model in (MODELS["softmax"], own):
        for line in ("p₀ − [y = 0]", "p₁·(1 − p₁)", "−p₀·p₁"):
            assert f"= {line}\n" in repr(derive(model))


def test_a_users_function_is_not_taken_for_its_namesake():
    @jax.jit
    def softplus(x):
        return x**4

    assert derive(lambda e, y: softplus(e) - y * e).score == 4 * eta**3 - y


def test_stop_gradient_is_held_as_autodiff_holds_it():
    assert derive(lambda e, y: jax.lax.stop_gradient(e) * e * y).score == eta * y


def test_an_operation_without_a_translation_is_named():
    with pytest.raises(ValueError, match="`sort`"):
        jg.derive(lambda e, y: jnp.sort(jnp.array([e, y]))[0])


def test_a_custom_derivative_that_disagrees_is_reported():
    square = jax.custom_jvp(lambda x: x * x)
    square.defjvps(lambda dx, _, x: 3 * x * dx)
    with pytest.raises(ValueError, match="custom derivative"):
        jg.derive(lambda e, y: square(e - y))


Phi, phi = sp.erfc(-eta / sp.sqrt(2)) / 2, sp.exp(-(eta**2) / 2) / sp.sqrt(2 * sp.pi)
odds = [sp.exp(sp.Symbol(f"eta{j}")) for j in range(2)]
p = sp.Matrix(odds) / (1 + sum(odds))


@pytest.mark.parametrize(
    "model, results",
    [
        (jg.logistic(), dict(score=sigma - y, curvature=sigma * (1 - sigma))),
        (jg.logistic(), dict(score=0.5 + sp.tanh(eta / 2) / 2 - sp.Symbol("y"))),
        (jg.logistic(), dict(curvature="1 / (4 * cosh(eta / 2)**2)")),
        (MODELS["probit"], dict(score=-y * phi / Phi + (1 - y) * phi / (1 - Phi))),
        (MODELS["tweedie"], dict(score="exp(0.5 * eta) - y * exp(-0.5 * eta)")),
        (MODELS["perceptron"], dict(score=sp.Heaviside(eta) - y**2, curvature=0)),
        (MODELS["huber"], dict(score=sp.Max(-1.5, sp.Min(1.5, eta - y)))),
        (MODELS["softmax"], dict(curvature=sp.diag(*p) - p * p.T)),
        (MODELS["softmax"], dict(score=[p[0] - (y - 1) * (y - 2) / 2, p[1] - y * (2 - y)])),
        (SPREAD.model, dict(score=["(eta0 - y) / exp(2*eta1)", "1 - (y - eta0)**2 / exp(2*eta1)"])),
    ],
)
def test_a_right_result_is_proved(model, results):
    verification = derive(model).verify(**results)
    assert verification.ok, verification
    assert verification.status == "proved"


@pytest.mark.parametrize(
    "wrong",
    [
        y - sigma,
        sigma - y + eta / 10**20,
        sigma - y**2,
        sigma.subs(eta, sp.Min(eta, 30)) - y,
    ],
)
def test_a_wrong_result_is_refuted_at_a_point(wrong):
    verification = derive(jg.logistic()).verify(score=wrong, curvature=sigma * (1 - sigma))
    assert not verification
    assert verification.status == "refuted"
    point = {s: sp.Rational(verification.point[s.name]) for s in (eta, y)}
    assert (wrong - sigma + y).subs(point).evalf(30) != 0


def test_a_numerical_match_is_no_proof():
    hidden = sp.Piecewise((1, (eta > 1000) & (eta < 1001)), (0, True))
    verification = derive(jg.logistic()).verify(score=sigma - y + hidden)
    assert verification.status == "undecided"
    assert not verification.ok


@pytest.mark.parametrize(
    "results, words",
    [({}, "give score="), (dict(score="mu - y"), "'mu'"), (dict(score=[y, y]), "1 entries")],
)
def test_verify_names_bad_input(results, words):
    with pytest.raises(ValueError, match=words):
        derive(jg.logistic()).verify(**results)


def test_the_name_of_an_extra_stays_text_in_latex():
    model = jg.Model(lambda e, y, **extra: (e - y - extra["a_$%"]) ** 2, extra={"a_$%": 0.0})
    assert r"\mathit{a\_\$\%}" in derive(model).latex()


def test_floats_become_the_numbers_that_they_stand_for():
    for number in (sp.Rational(3, 10), sp.Rational(1, 3), sp.log(2 * sp.pi) / 2, 1 / sp.sqrt(2)):
        assert exact(float(number)) == number
    assert isinstance(exact(0.123456789123456), sp.Float)


def test_sympy_is_optional_and_its_extra_is_named():
    code = "import sys; sys.modules['sympy'] = None; import jaxglm as jg; jg.derive(jg.poisson())"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[symbolic]"' in result.stderr
