"""Firth's estimates, against R's brglm2 and against the penalised likelihood."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from problems import with_ones

import jaxglm as jg

X = np.column_stack(
    [
        [-2.1, -1.4, -0.9, -0.5, -0.2, 0.1, 0.4, 0.8, 1.1, 1.5, 1.9, 2.6],
        [0, 1, 0, 1, 1, 0, 0, 1, 0, 1, 0, 1],
    ]
)
SPLIT = np.repeat([0.0, 1.0], 6)  # completely separated
COUNTS = np.array([1, 0, 2, 0, 0, 3, 2, 0, 5, 0, 9, 0.0])  # all zero where x1 is one
CLASSES = np.array([0, 0, 1, 0, 2, 1, 0, 2, 1, 2, 2, 2])


# glm(y ~ X, family, method = "brglmFit", control = brglmControl(type = "AS_mean"))
@pytest.mark.parametrize(
    ("model", "y", "params", "se"),
    [
        (
            jg.logistic(),
            SPLIT,
            [-0.4535518779, 2.12955841191, -0.322121578249],
            [1.23687646318, 1.20079630552, 1.74860184762],
        ),
        (
            jg.binomial("probit"),
            SPLIT,
            [-0.189599647646, 1.07741503639, -0.241559137132],
            [0.67599109806, 0.535654894429, 0.945564437898],
        ),
        (
            jg.binomial("cloglog"),
            SPLIT,
            [-0.624426023641, 0.986310255639, -0.301264486665],
            [0.738085656416, 0.51503619998, 0.985353096136],
        ),
        (
            jg.poisson(),
            COUNTS,
            [1.05596753969, 0.563545951041, -4.05470945111],
            [0.270878809201, 0.197127699613, 1.41340063561],
        ),
    ],
)
def test_agrees_with_brglm2(model, y, params, se):
    fit = jg.fit(model, X, y, firth=True)
    assert fit.converged
    np.testing.assert_allclose([fit.params, fit.se], [params, se], rtol=1e-6)


def test_softmax_agrees_with_brglm2():
    # brmultinom(factor(y) ~ X, ref = 3, type = "AS_mean")
    expected = [
        1.6594774738,
        2.12422624488,
        -1.93432961913,
        -1.43927856487,
        -2.21809847867,
        -3.84411368745,
    ]
    fit = jg.fit(jg.softmax(3), X, CLASSES, firth=True)
    np.testing.assert_allclose(fit.params.ravel(), expected, rtol=1e-6)


def test_a_user_s_nll_maximises_the_likelihood_plus_half_the_log_determinant():
    def nll(eta, y):
        return jnp.logaddexp(0, eta) - y * eta

    def penalised(theta):
        eta = with_ones(X) @ theta
        curvature = jax.nn.sigmoid(eta) * jax.nn.sigmoid(-eta)
        return (
            nll(eta, SPLIT).sum()
            - jnp.linalg.slogdet(with_ones(X).T * curvature @ with_ones(X))[1] / 2
        )

    expected = jg.minimize(penalised, np.zeros(3)).params
    np.testing.assert_allclose(jg.fit(nll, X, SPLIT, firth=True).params, expected, rtol=1e-7)


def test_an_aliased_column_is_still_dropped():
    with pytest.warns(jg.FitWarning, match="dropped x2"):
        fit = jg.fit(jg.logistic(), np.c_[X, X.sum(axis=1)], SPLIT, firth=True)
    expected = jg.fit(jg.logistic(), X, SPLIT, firth=True).params
    np.testing.assert_allclose(fit.params, [*expected, 0], rtol=1e-7)


def test_the_estimates_differentiate():
    def slope(weights):
        return jg.fit(jg.binomial("probit"), X, SPLIT, weights=weights, firth=True).params[1]

    ones, bump = np.ones(12), 1e-3 * np.eye(12)[5]
    with jax.enable_x64(True):
        derivative = float(jax.jit(jax.grad(slope))(ones)[5])
    assert derivative == pytest.approx((slope(ones + bump) - slope(ones - bump)) / 2e-3, rel=1e-4)


@pytest.mark.parametrize(
    "options",
    [{"model": jg.student_t()}, {"penalty": jg.Ridge(1.0)}, {"solver": jg.GradientDescent(0.1)}],
)
def test_is_refused_where_it_does_not_apply(options):
    with pytest.raises(ValueError, match="firth"):
        jg.fit(**{"model": jg.logistic(), "X": X, "y": SPLIT, "firth": True} | options)
