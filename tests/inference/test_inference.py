"""Covariances, intervals, tests and effects, against closed forms and statsmodels.

The cases share one X, and so their compiled programs.
"""

import pickle
import subprocess
import sys
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import jaxglm as jg
from jaxglm.fitting.sandwich import cluster_meat, row_meat
from jaxglm.inference.refit import rebuilt, whitening
from jaxglm.problem.information import Information
from jaxglm.problem.objective import Objective

rng = np.random.default_rng(0)
N = 60
X = rng.normal(size=(N, 3)) + np.array([0, 5, 0])
ONES = sm.add_constant(X)
ETA = X @ [0.6, 0.1, 0]
COUNTS = rng.poisson(np.exp(ETA)).astype(float)
SPREAD = rng.negative_binomial(2, 2 / (2 + np.exp(ETA + 1))).astype(float)
MEASURES = ETA + rng.normal(size=N)
GROUPS = rng.integers(0, 9, N) * 100
KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def poisson():
    return jg.fit(jg.poisson(), X, COUNTS)


@pytest.fixture(scope="module")
def gaussian():
    return jg.fit(jg.gaussian(), X, MEASURES)


@pytest.fixture(scope="module")
def negbin():
    return jg.fit(jg.negative_binomial(), X, SPREAD)


def clustered_poisson(fit, weights):
    mu = weights * fit.predict(X)
    scores = (weights * COUNTS - mu)[:, None] * ONES
    sums = np.array([scores[g == GROUPS].sum(0) for g in np.unique(GROUPS[weights > 0])])
    bread = np.linalg.inv(ONES.T * mu @ ONES)
    return len(sums) / (len(sums) - 1) * bread @ sums.T @ sums @ bread


def test_clusters_and_rows_of_weight_zero_do_not_count():
    weights = np.where(GROUPS == 0, 0, 1.0 + np.arange(N) % 3)
    spoilt = np.where(weights[:, None] == 0, np.nan, X)
    fit = jg.fit(jg.poisson(), spoilt, COUNTS, weights=weights, cluster=GROUPS)
    assert_allclose(fit.cov, clustered_poisson(fit, weights), rtol=1e-7)


def test_a_sparse_design_has_the_same_clusters_and_leverage(poisson):
    fit = jg.fit(jg.poisson(), scipy.sparse.csr_array(X), COUNTS, cluster=GROUPS)
    assert_allclose(fit.cov, clustered_poisson(poisson, np.ones(N)), rtol=1e-7)
    assert_allclose(fit.leverage(), poisson.leverage(), rtol=1e-7)


@pytest.mark.parametrize(("cov", "cluster"), [("HC3", None), ("HC0", GROUPS)])
def test_the_meat_is_the_same_in_blocks_and_has_a_derivative(poisson, cov, cluster):
    with poisson.observations.precision.scope():
        rows, loss, point, free = problem = rebuilt(poisson)
        root, _ = whitening(problem.objective, point, free, Information.usual(loss.likelihood))
        rows = replace(rows.on_device(), cluster=cluster)
        meat = partial(row_meat, cov=cov) if cluster is None else cluster_meat

        @jax.jit
        def size(scale, rows):
            return meat(Objective(replace(rows, y=rows.y * scale), loss), point, root).sum()

        value, slope = jax.value_and_grad(size)(1.0, replace(rows, block_size=24))
        assert_allclose(value, size(1.0, rows), rtol=1e-10)
        assert_allclose(slope, (size(1.001, rows) - size(0.999, rows)) / 0.002, rtol=1e-7)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (jg.poisson(), {"cov": "HC4"}, "cov must be one of"),
        (jg.poisson(), {"cov": "HC3", "cluster": GROUPS}, "does not apply with cluster"),
        (jg.poisson(), {"cov": "observed", "cluster": GROUPS}, "does not apply with cluster"),
        (jg.poisson(), {"cov": None, "cluster": GROUPS}, "does not apply with cluster"),
        (jg.poisson(), {"cluster": np.zeros(N)}, "cluster"),
        (jg.poisson(), {"cluster": GROUPS, "penalty": jg.Ridge(1.0)}, "penalised"),
        (jg.negative_binomial(), {"cov": "HC2"}, "no extras"),
    ],
)
def test_a_covariance_that_does_not_apply_raises(model, options, message):
    with pytest.raises(ValueError, match=message):
        jg.fit(model, X, COUNTS, **options)


def test_least_squares_has_t_and_f(gaussian):
    ols = sm.OLS(MEASURES, ONES).fit()
    assert_allclose(gaussian.conf_int(0.9), ols.conf_int(0.1), rtol=1e-8)
    assert_allclose(gaussian.statistic, ols.tvalues, rtol=1e-8)
    expected = ols.f_test(np.eye(4)[2:])
    small = jg.fit(jg.gaussian(), X[:, :1], MEASURES)
    for test in (
        jg.wald_test(gaussian, ["x1", "x2"]),
        jg.wald_test(gaussian, np.eye(4)[2:]),
        jg.wald_test(gaussian, lambda params: params[2:] + 1, value=1),
        jg.lr_test(gaussian, small),
    ):
        assert (test.df, test.df_resid) == (2, N - 4)
        assert_allclose([test.statistic, test.pvalue], [expected.fvalue, expected.pvalue], 1e-8)
    table = jg.anova(small, gaussian)
    assert_allclose(table["deviance"], [small.deviance, ols.ssr], rtol=1e-8)
    assert list(table.frame()["resid_df"]) == [N - 2, N - 4]
    assert len(repr(table).splitlines()) == 3


def test_intervals_for_predictions(gaussian, poisson):
    exact = sm.OLS(MEASURES, ONES).fit().get_prediction(ONES[:4])
    mean = gaussian.predict_interval(X[:4])
    assert_allclose(np.c_[mean.lower, mean.upper], exact.conf_int(), rtol=1e-8)
    new = gaussian.predict_interval(X[:4], kind="response", key=KEY, draws=200_000)
    # The standard error of these quantiles is 0.007; normal ones would be 0.05 too narrow.
    assert_allclose(np.c_[new.lower, new.upper], exact.conf_int(obs=True), atol=0.025)
    linear, mean = (poisson.predict_interval(X[:4], kind=kind) for kind in ("linear", "mean"))
    assert_allclose([mean.lower, mean.upper], np.exp([linear.lower, linear.upper]), rtol=1e-10)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_a_profile_does_not_depend_on_the_units_of_y(gaussian, scale):
    ends = jg.fit(jg.gaussian(), X, scale * MEASURES).conf_int(method="profile") / scale
    reach = stats.norm.ppf(0.975) * gaussian.se
    assert_allclose(ends, np.c_[gaussian.params - reach, gaussian.params + reach], rtol=1e-6)


def test_a_profile_is_the_deviance_of_refits(poisson):
    profile = poisson.profile("x2", level=0.95, points=3)
    held = [jg.fit(jg.poisson(), X[:, :2], COUNTS, offset=b * X[:, 2]) for b in profile.values]
    rises = [fit.deviance - poisson.deviance for fit in held]
    assert_allclose(profile.signed_root**2, rises, atol=1e-8)
    assert_allclose(rises[::2], stats.chi2.ppf(0.95, 1), rtol=1e-6)
    assert_allclose(profile.values[::2], poisson.conf_int(method="profile")[3], rtol=1e-7)


def test_the_profile_of_an_extra_may_have_no_end(negbin):
    for end in negbin.extra_conf_int(method="profile")["log_theta"]:
        held = sm.GLM(SPREAD, ONES, sm.families.NegativeBinomial(alpha=np.exp(-end))).fit(tol=1e-12)
        assert_allclose(2 * (negbin.loglik - held.llf), stats.chi2.ppf(0.95, 1), rtol=1e-6)
    barely = COUNTS + 6 * (np.arange(N) < 2)
    fit = jg.fit(jg.negative_binomial(), X, barely)
    assert jg.lr_test(jg.fit(jg.poisson(), X, barely), fit).pvalue > 0.05
    lower, upper = fit.extra_conf_int(method="profile")["log_theta"]
    assert lower < fit.extra["log_theta"] < upper == np.inf


def test_a_negative_binomial_on_underdispersed_counts_is_poisson():
    counts = np.round(np.exp(ETA))
    with pytest.warns(jg.FitWarning, match="boundary"):
        fit = jg.fit(jg.negative_binomial(), X, counts)
    limit = jg.fit(jg.poisson(), X, counts)
    assert fit.extra["log_theta"] == np.inf
    for name in ("params", "se", "loglik", "deviance", "null_deviance"):
        assert_allclose(getattr(fit, name), getattr(limit, name), rtol=1e-6, err_msg=name)
    assert_allclose(fit.leverage(), limit.leverage(), rtol=1e-6)
    assert_allclose(fit.predict_interval(X).upper, limit.predict_interval(X).upper, rtol=1e-6)
    assert_allclose(fit.marginal_effects().se, limit.marginal_effects().se, rtol=1e-6)


def test_the_delta_method(negbin):
    theta = negbin.delta_method(lambda params, log_theta: jnp.exp(log_theta))
    assert_allclose(theta.se, theta.estimate * negbin.extra_se["log_theta"], rtol=1e-10)
    same = negbin.delta_method(lambda params, log_theta: params)
    assert_allclose(np.c_[same.lower, same.upper], negbin.conf_int(), rtol=1e-10)
    assert_allclose(same.pvalue, negbin.pvalues, rtol=1e-10)


def test_average_effects(poisson):
    expected = sm.Poisson(COUNTS, ONES).fit(disp=0).get_margeff()
    for effects in (poisson.marginal_effects(), poisson.marginal_effects(X)):
        assert_allclose(
            [effects.estimate, effects.se], [expected.margeff, expected.margeff_se], 1e-6
        )
    assert list(effects.frame().index) == ["x0", "x1", "x2"]
    step = np.array([1e-4, 0, 0])
    change = poisson.average_difference(X + step, X - step)
    assert_allclose([change.estimate, change.se], 2e-4 * effects.frame().iloc[0, :2], 1e-6)


def test_a_model_with_several_predictors():
    labels = np.minimum(COUNTS, 2).astype(int)
    fit = jg.fit(jg.softmax(classes=["b", "c", "a"]), X, np.array(list("abc"))[labels])
    theirs = sm.MNLogit(labels, ONES).fit(disp=0)
    effects, expected = fit.marginal_effects(), theirs.get_margeff()
    assert_allclose(effects.estimate, expected.margeff[:, [1, 2, 0]], rtol=1e-6)
    assert_allclose(effects.se, expected.margeff_se[:, [1, 2, 0]], rtol=1e-6)
    assert_allclose(fit.null_deviance, -2 * theirs.llnull, rtol=1e-6)
    assert_allclose(fit.leverage().sum(), 8)
    assert jg.wald_test(fit, "x0").df == 2
    assert_allclose(jg.wald_test(fit, "c:x0").pvalue, fit.pvalues[1, 1])
    shares = fit.predict_interval(X)
    assert np.all((shares.lower > 0) & (shares.lower < shares.estimate) & (shares.upper < 1))
    assert set(fit.simulate(KEY)) == set("abc")


def test_simulated_responses_have_the_fitted_mean_and_variance(gaussian):
    many, weights = np.tile(X[:1], (20_000, 1)), np.full(20_000, 4)
    y = gaussian.simulate(KEY, many, weights=weights)
    assert_allclose(y.mean(), gaussian.fitted[0], atol=0.015)
    assert_allclose(y.var(), gaussian.dispersion / 4, rtol=0.04)


def test_an_aliased_column_changes_nothing_else():
    small = jg.fit(jg.poisson(), X[:, :2], COUNTS, offset=np.zeros(N))
    twice = X[:, [0, 1, 0]]
    with pytest.warns(jg.FitWarning, match="dropped x2"):
        fit = jg.fit(jg.poisson(), twice, COUNTS)
    ends = fit.conf_int(method="profile")
    assert np.isnan(ends[3]).all()
    assert_allclose(
        ends[:3], sm.GLM(COUNTS, ONES[:, :3], sm.families.Poisson()).fit().conf_int(), 0.1, 0.1
    )
    assert_allclose(fit.predict_interval(twice).se ** 2 / fit.fitted, fit.leverage(), rtol=1e-7)
    assert_allclose(fit.bic, small.bic)
    assert_allclose(fit.delta_method(lambda params: params).se, [*small.se, np.nan], rtol=1e-7)
    assert list(jg.anova(fit)["df"][1:]) == [1, 1, 0]
    with pytest.raises(ValueError, match="aliased"):
        jg.wald_test(fit, "x2")


def test_a_separated_coefficient_has_no_effect_or_interval():
    design = np.c_[X[:, :2], (COUNTS == 0) & (X[:, 2] > 0)]
    with pytest.warns(jg.FitWarning, match="separation"):
        fit = jg.fit(jg.poisson(), design, COUNTS)
    assert list(np.isnan(fit.marginal_effects().estimate)) == [False, False, True]
    means = fit.predict_interval(design)
    assert_allclose(means.estimate, fit.predict(design))
    assert_allclose(np.isnan(means.se), design[:, 2])
    with pytest.raises(ValueError, match="SEPARATED"):
        fit.conf_int(method="profile")


def test_tests_refuse_fits_that_are_not_nested(poisson):
    for other, message in [
        (jg.fit(jg.poisson(), X[:59, :1], COUNTS[:59]), "same rows"),
        (jg.fit(jg.poisson(), X[:, :1], COUNTS[::-1]), "same rows"),
        (jg.fit(jg.poisson(), X[:, :1] ** 2, COUNTS), "columns and offset"),
        (jg.fit(jg.gaussian(), X[:, :1], COUNTS), "model"),
        (jg.fit(jg.poisson(), X, COUNTS, cluster=GROUPS), "robust or clustered"),
        (poisson, "both have 4"),
    ]:
        for test in (jg.lr_test, jg.score_test, jg.anova):
            with pytest.raises(ValueError, match=message):
                test(other, poisson)


def test_a_profile_refuses_a_likelihood_that_is_mostly_rounding():
    fit = jg.fit(jg.poisson(), X, 1e14 * COUNTS)
    with pytest.raises(ValueError, match="too large for float64"):
        fit.profile("x0")


def test_a_changed_x_is_noticed(poisson):
    changing = X.copy()
    fit = jg.fit(jg.poisson(), changing, COUNTS)
    changing[7, 0] += 1e-3
    for method in (fit.leverage, fit.marginal_effects, lambda: fit.profile("x0")):
        with pytest.raises(ValueError, match="no longer"):
            method()
    assert_allclose(fit.cooks_distance(X), poisson.cooks_distance())
    assert_allclose(fit.residuals(), poisson.residuals())


def test_wald_statistics_under_jit_and_in_a_batch(gaussian):
    batch = jax.tree.map(lambda leaf: np.stack([leaf, leaf]), gaussian)
    assert_allclose(batch.conf_int()[1], gaussian.conf_int())
    with jax.enable_x64(True):
        ends, pvalues, bic = jax.jit(lambda f: (f.conf_int(), f.pvalues, f.bic))(gaussian)
    assert_allclose(ends, gaussian.conf_int())
    assert_allclose(pvalues, gaussian.pvalues)
    assert_allclose(bic, gaussian.bic)


def test_a_pickle_has_the_summary_but_no_rows():
    scale = np.array(1.0)
    fit = jg.fit(lambda eta, y: scale * (jnp.exp(eta) - y * eta), X, COUNTS)
    stored = pickle.dumps(fit)
    code = (
        "import pickle, sys; fit = pickle.load(sys.stdin.buffer); "
        "print(fit.predict([[1, 2, 3]])[0], fit.bic, fit.conf_int()[1, 0])"
    )
    shown = subprocess.check_output([sys.executable, "-c", code], input=stored).split()
    assert_allclose(
        list(map(float, shown)), [*fit.predict([[1, 2, 3]]), fit.bic, fit.conf_int()[1, 0]]
    )
    with pytest.raises(ValueError, match="pickled"):
        pickle.loads(stored).residuals()
    scale = np.array(2.0)
    with pytest.raises(ValueError, match="has changed since"):
        pickle.dumps(fit)


def test_a_row_gets_the_same_draw_on_every_route(gaussian):
    rows = np.resize(X, (2100, X.shape[1]))  # more than one block
    on_host = gaussian.simulate(KEY, rows)
    assert len(set(on_host)) == len(rows)
    with jax.enable_x64(True):
        assert_allclose(gaussian.simulate(KEY, jax.device_put(rows)), on_host)
        assert_allclose(jax.jit(lambda key: gaussian.simulate(key, rows))(KEY), on_host)


@pytest.mark.parametrize("model", [jg.poisson(), jg.softmax(3)], ids=str)
def test_no_new_rows_give_empty_results(model):
    fit, none = jg.fit(model, X, np.arange(len(X)) % 3), X[:0]
    for kind in ("mean", "linear"):
        assert (
            fit.predict_interval(none, kind=kind).lower.shape == fit.predict(none, kind=kind).shape
        )
    assert fit.simulate(KEY, none).shape == (0,)
    if not model.classes:
        assert fit.predict_interval(none, kind="response", key=KEY).lower.shape == (0,)
