"""Every fit is right, or says why not. Most problems are 60 × 3, so they share compiled code."""

import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from problems import CORE, draw, newton_optimum, with_ones
from scipy import optimize

import jaxglm as jg

USER_LOGISTIC = {
    "built in": jg.logistic(),
    "softplus": lambda eta, y: jnp.logaddexp(0, eta) - y * eta,
    "overflowing": lambda eta, y: jnp.log(1 + jnp.exp(eta)) - y * eta,
}


def warned(status, match, *arguments, **options):
    with pytest.warns(jg.FitWarning, match=match):
        fit = jg.fit(*arguments, **options)
    assert fit.status == status
    return fit


def with_group(X, rows):
    X = X.copy()
    X[:, 2] = np.arange(len(X)) < rows
    return X


def precise_poisson(X, y, start, offset=None):
    """Newton's method at 60 digits."""
    with mpmath.workdps(60):
        A, theta = mpmath.matrix(with_ones(X).tolist()), mpmath.matrix(list(start))
        shift = mpmath.matrix(list(0 * y if offset is None else offset))
        for _ in range(6):
            mu = (A * theta + shift).apply(mpmath.exp)
            inverse = (A.T * mpmath.diag(mu) * A) ** -1
            theta -= inverse * (A.T * (mu - mpmath.matrix(list(y))))
        return np.array(
            [[theta[j], mpmath.sqrt(inverse[j, j])] for j in range(len(theta))], float
        ).T


@pytest.mark.parametrize(
    "model", [*USER_LOGISTIC.values(), jg.binomial("cloglog"), jg.binomial("cauchit")]
)
def test_complete_separation(model):
    X, _, _ = draw("logistic")
    y = X[:, 0] + 0.5 * X[:, 1] > 0.2
    fit = warned(jg.Status.SEPARATED, "x0, x1.*firth", model, X, y)
    assert fit.separated.all() and (fit.params[1:3] == np.inf).all() and np.isnan(fit.se).all()
    np.testing.assert_allclose(fit.predict(X), y, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "model", "value"),
    [*(("logistic", model, 1) for model in USER_LOGISTIC.values()), ("poisson", jg.poisson(), 0)],
)
@pytest.mark.parametrize("is_reference", [False, True])
def test_a_separated_group_leaves_the_other_estimates_right(name, model, value, is_reference):
    X, y, _ = draw(name)
    X, y[:5] = with_group(X, 5), value
    X[:, 2] = 1 - X[:, 2] if is_reference else X[:, 2]
    fit = warned(jg.Status.SEPARATED, "x2", model, X, y)
    np.testing.assert_array_equal(fit.separated, [is_reference, False, False, True])
    params, se = newton_optimum(name, X[5:, :2], y[5:])
    np.testing.assert_allclose([fit.params[1:3], fit.se[1:3]], [params[1:], se[1:]], rtol=1e-7)
    rest = CORE[name].mean(with_ones(X[5:, :2]) @ params)
    np.testing.assert_allclose(fit.predict(X), np.r_[y[:5], rest], atol=1e-8)


@pytest.mark.parametrize("missing", [0, 2])
def test_a_class_that_one_group_lacks(missing):
    X, y, _ = draw("softmax")
    X, y[:8] = with_group(X, 8), [(missing + 1) % 3, (missing + 2) % 3] * 4
    fit = warned(jg.Status.SEPARATED, "x2", CORE["softmax"], X, y)
    assert not fit.separated[:3].any()
    np.testing.assert_array_equal(fit.separated[3], [True, missing == 2])
    shares = fit.predict(X)
    np.testing.assert_allclose(shares[:8, missing], 0, atol=1e-12)
    np.testing.assert_allclose(with_ones(X).T @ (shares - np.eye(3)[y]), 0, atol=1e-6)


@pytest.mark.parametrize(("name", "value"), [("logistic", 1), ("poisson", 0), ("softmax", 1)])
def test_one_class_only(name, value):
    X, y, _ = draw(name)
    fit = warned(jg.Status.SEPARATED, "intercept", CORE[name], X, 0 * y + value)
    assert np.isfinite(fit.predict(X)).all()


@pytest.mark.parametrize("overlap", [1e-2, 1e-5, 1e-8])
def test_classes_that_barely_overlap_have_a_finite_estimate(overlap):
    x = np.r_[np.linspace(-3, -0.1, 29), np.linspace(0.1, 3, 29), overlap, -overlap]
    y = np.r_[np.zeros(29), np.ones(29), 0, 1]
    fit = jg.fit(jg.logistic(), x[:, None], y)
    slope = optimize.brentq(lambda b: x @ (jg.logistic().mean(b * x) - y), 1, 1e3, xtol=1e-13)
    assert fit.converged and fit.params[1] == pytest.approx(slope, rel=1e-6)


def test_rows_whose_probability_rounds_to_one_are_no_separation():
    X, y, theta = draw("logistic")
    X[:2], y[:2] = 1e4 * np.outer([1, -1], theta[1:]), [1, 0]
    fit = jg.fit(jg.logistic(), X, y)
    np.testing.assert_allclose([fit.params, fit.se], newton_optimum("logistic", X[2:], y[2:]), 1e-7)


@pytest.mark.parametrize(
    "column",
    [
        lambda X: X[:, 0],
        lambda X: 0.1 * X[:, 0] - 1e6 * X[:, 1] + 1e9,
        lambda X: 0 * X[:, 0],
        lambda X: 0 * X[:, 0] + 0.1,
    ],
)
@pytest.mark.parametrize("solver", [None, jg.LBFGS()])
def test_the_later_of_dependent_columns_is_dropped(column, solver):
    X, y, _ = draw("poisson")
    X[:, 2] = column(X)
    fit = warned(jg.Status.CONVERGED, "dropped x2", jg.poisson(), X, y, solver=solver)
    np.testing.assert_array_equal(fit.aliased, [False, False, False, True])
    params, se = newton_optimum("poisson", X[:, :2], y)
    np.testing.assert_allclose([fit.params, fit.se], [[*params, 0], [*se, np.nan]], rtol=1e-6)


def test_more_columns_than_rows():
    X, y, _ = draw("gaussian", n=3)
    fit = warned(jg.Status.CONVERGED, "dropped x2", jg.gaussian(), X, y)
    np.testing.assert_allclose(fit.predict(X), y, rtol=1e-10)
    assert fit.df_resid == 0 and np.isnan(fit.se).all()


YEARS = np.arange(1961.0, 2021)[:, None]


@pytest.mark.parametrize(
    "change",
    [
        lambda X, y: (X * [1e-12, 1, 1e14], y),
        lambda X, y: (X + np.array([1.7e9, 0, -1e6]), y),
        lambda X, y: (YEARS ** [1, 2, 3], y),
        lambda X, y: (np.c_[X[:, :2], X[:, 0] + 1e-7 * X[:, 2]], y),
        lambda X, y: (X, np.round(1e14 * (y + 0.5))),
        lambda X, y: (
            with_group(X, 30),
            np.where(np.arange(60) < 30, y, np.round(1e12 * np.exp(X[:, 0] + X[:, 1]))),
        ),
        lambda X, y: ((X * 1e9).astype(np.int64), y.astype(np.int8)),
        lambda X, y: ((X / 100 + 512).astype(np.float32), y.astype(np.float32)),
    ],
)
def test_hard_but_well_posed(change):
    X, y = change(*draw("poisson")[:2])
    fit = jg.fit(jg.poisson(), X, y)
    assert fit.converged and not fit.aliased.any()
    expected = precise_poisson(X.astype(float), y.astype(float), fit.params)
    np.testing.assert_allclose([fit.params, fit.se], expected, rtol=1e-6)


@pytest.mark.parametrize("slope", [0, 400])
def test_a_huge_offset(slope):
    X, y, _ = draw("poisson")
    fit = jg.fit(jg.poisson(), X, y, offset=800 + slope * X[:, 0])
    np.testing.assert_allclose(
        fit.params + np.array([800, slope, 0, 0]), newton_optimum("poisson", X, y)[0], 1e-7
    )


@pytest.mark.parametrize("weight", [1e-200, 1e-12, 1e12])
def test_extreme_weights(weight):
    X, y, _ = draw("logistic")
    fit = jg.fit(jg.logistic(), X, y, weights=np.full(60, weight))
    np.testing.assert_allclose(
        [fit.params, fit.se * weight**0.5], newton_optimum("logistic", X, y), 1e-8
    )


def test_rare_events():
    X, y, _ = draw("logistic")
    weights = np.where(y == 1, 1, 1e13)
    fit = jg.fit(jg.logistic(), X, y, weights=weights)
    step = jg.newton_step(jg.logistic(), fit.params, X, y, weights=weights)
    assert fit.converged and fit.params[0] < -25
    np.testing.assert_allclose(step, fit.params, rtol=1e-8)


def test_a_row_of_weight_zero_may_hold_anything():
    X, y, _ = draw("poisson")
    expected = newton_optimum("poisson", X[3:], y[3:])
    X[0], X[1], y[2] = np.nan, 1e300, -1
    fit = jg.fit(jg.poisson(), X, y, weights=np.arange(60) >= 3)
    np.testing.assert_allclose([fit.params, fit.se], expected, rtol=1e-8)
    assert fit.df_resid == 53 and np.isfinite(fit.deviance)


def test_heavy_tails_on_which_plain_irls_cycles(rng):
    X = draw("gaussian")[0]
    y = np.exp(4 * rng.standard_t(3, size=60))
    fit = jg.fit(jg.gamma(), X, y)
    np.testing.assert_allclose(with_ones(X).T @ (1 - y / fit.predict(X)), 0, atol=1e-7)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("model", "side"),
    [
        (jg.binomial("log"), -1),
        (jg.poisson("identity"), 1),
        (lambda eta, y: eta - y * jnp.log(eta), 1),
    ],
)
def test_an_optimum_on_the_edge(model, side, seed):
    rng = np.random.default_rng(seed)
    X = rng.random((60, 3))
    chance = np.clip(2.5 * X[:, 0] - 0.7, 0.02, None)
    y = rng.poisson(chance * (X[:, 0] > 0.3)) if side > 0 else rng.random(60) < chance
    fit = warned(jg.Status.BOUNDARY, "boundary", model, X, y)
    gaps = side * fit.predict(X, kind="linear")
    assert 0 <= gaps.min() < 1e-8
    # The Karush–Kuhn–Tucker conditions: rows on the edge hold the gradient back, and only push.
    gradient = jg.gradient(model, fit.params, X, y)
    assert optimize.nnls(side * with_ones(X)[gaps < 1e-6].T, gradient)[1] < 1e-6


def test_a_group_on_the_edge_has_its_exact_limit():
    X, y, _ = draw("poisson")
    y[:10] = 0
    fit = warned(
        jg.Status.BOUNDARY, "boundary", jg.poisson("identity"), with_group(X, 10)[:, 2:], y
    )
    np.testing.assert_allclose(fit.params, [y[10:].mean(), -y[10:].mean()], rtol=1e-8)


@pytest.mark.parametrize("intercept", [True, False])
def test_a_start_outside_the_domain(intercept, rng):
    X = rng.random((60, 3)) ** 3
    y, offset = rng.poisson(5 + 20 * X.sum(axis=1)), (-30 * X[:, 0] if intercept else None)
    fit = jg.fit(jg.poisson("identity"), X, y, offset=offset, intercept=intercept)
    gradient = jg.gradient(fit.model, fit.params, X, y, offset=offset, intercept=intercept)
    assert fit.converged and np.abs(gradient).max() < 1e-7


def test_a_response_outside_a_user_s_range_is_named():
    X, y, _ = draw("poisson")
    with pytest.raises(ValueError, match=f"row {np.argmax(y == 0)}"):
        jg.fit(lambda eta, y: (jnp.log(y) - eta) ** 2, X, y)
