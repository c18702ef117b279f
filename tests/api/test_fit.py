"""`fit` on ordinary data, and on bad input."""

import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from problems import CORE, draw, newton_optimum, with_ones

import jaxglm as jg

X, y, _ = draw("poisson")


def shipped(name):
    data = getattr(sm.datasets, name).load_pandas()
    return data.exog.to_numpy(float), data.endog.to_numpy(float)


@pytest.mark.parametrize(
    ("dataset", "model", "family"),
    [
        ("spector", jg.logistic(), sm.families.Binomial()),
        ("randhie", jg.poisson(), sm.families.Poisson()),
        ("stackloss", jg.gaussian(), sm.families.Gaussian()),
    ],
)
def test_agrees_with_statsmodels(dataset, model, family):
    X, y = shipped(dataset)
    fit, peer = jg.fit(model, X, y), sm.GLM(y, with_ones(X), family).fit(tol=1e-13)
    np.testing.assert_allclose(fit.params, peer.params, rtol=1e-6)
    np.testing.assert_allclose(fit.se, peer.bse, rtol=1e-6)
    np.testing.assert_allclose(fit.predict(X), peer.fittedvalues, rtol=1e-6)
    np.testing.assert_allclose([fit.loglik, fit.deviance], [peer.llf, peer.deviance], rtol=1e-9)


def test_softmax_agrees_with_statsmodels():
    X, y = shipped("anes96")
    # Its reference class is the first, and ours is the last.
    fit, peer = jg.fit(jg.softmax(7), X, (y - 1) % 7), sm.MNLogit(y, with_ones(X)).fit(disp=0)
    np.testing.assert_allclose(fit.params, peer.params, rtol=1e-6)
    np.testing.assert_allclose(fit.se, peer.bse, rtol=1e-6)
    assert fit.loglik == pytest.approx(peer.llf, rel=1e-10)


@pytest.mark.parametrize("intercept", [True, False])
def test_weights_and_offset_agree_with_statsmodels(intercept, rng):
    weights, offset = rng.integers(1, 4, len(y)), rng.normal(size=len(y))
    fit = jg.fit(jg.poisson(), X, y, weights=weights, offset=offset, intercept=intercept)
    design = with_ones(X) if intercept else X
    peer = sm.GLM(y, design, sm.families.Poisson(), offset, freq_weights=weights).fit(tol=1e-13)
    np.testing.assert_allclose([fit.params, fit.se], [peer.params, peer.bse], rtol=1e-6)
    np.testing.assert_allclose(fit.predict(X, offset=offset), peer.fittedvalues, rtol=1e-6)
    assert fit.loglik == pytest.approx(peer.llf, rel=1e-10)
    with pytest.raises(ValueError, match="offset"):
        fit.predict(X)


def test_a_user_s_nll_gets_everything():
    fit, built_in = jg.fit(lambda eta, y: jnp.exp(eta) - y * eta, X, y), jg.fit(jg.poisson(), X, y)
    np.testing.assert_allclose([fit.params, fit.se], newton_optimum("poisson", X, y), rtol=1e-8)
    np.testing.assert_allclose(fit.predict(X), built_in.predict(X), rtol=1e-8)
    assert fit.deviance == pytest.approx(built_in.deviance, rel=1e-10)


def test_predictions_of_each_kind():
    X, codes, _ = draw("softmax")
    labels = np.array(["a", "b", "c"])
    fit = jg.fit(jg.softmax(classes=list(labels)), X, labels[codes])
    eta, shares = fit.predict(X, kind="linear"), fit.predict(X)
    np.testing.assert_allclose(eta, with_ones(X) @ fit.params, atol=1e-13)
    np.testing.assert_allclose(np.log(shares[:, :2] / shares[:, 2:]), eta, atol=1e-13)
    np.testing.assert_array_equal(fit.predict(X, kind="class"), labels[shares.argmax(axis=1)])


@pytest.mark.parametrize(
    "form",
    [np.asfortranarray, np.ndarray.tolist, lambda a: a.astype(">f8"), lambda a: a.astype(object)],
)
def test_other_forms_of_the_same_numbers(form):
    expected = jg.fit(jg.poisson(), X, y).params
    np.testing.assert_array_equal(jg.fit(jg.poisson(), form(X), form(y[:, None])).params, expected)


def test_the_caller_s_arrays_are_neither_changed_nor_relied_on():
    rows, responses = X.copy(), y.copy()
    fit = jg.fit(jg.poisson(), rows, responses)
    np.testing.assert_array_equal(rows, X)
    np.testing.assert_array_equal(responses, y)
    rows[:], responses[:] = 0, 0
    assert fit.loglik == jg.fit(jg.poisson(), X, y).loglik


def spoiled(array, index, value):
    array = np.array(array, float)
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": X[:, 0]}, r"X must have shape \(rows, columns\)"),
        ({"X": X[:0], "y": y[:0]}, "X has no rows"),
        ({"X": X.astype(str)}, "X must"),
        ({"X": X + 1j}, "X must hold real numbers"),
        ({"X": spoiled(X, (7, 2), np.nan)}, "X must be finite, but row 7, column 2 is NaN"),
        ({"X": spoiled(X, (9, 0), -np.inf)}, "X must be finite, but row 9, column 0 is -inf"),
        ({"X": np.ma.masked_equal(X, X[4, 1])}, "row 4, column 1 is NaN"),
        ({"y": y[1:]}, r"y must have shape \(60,\)"),
        ({"y": spoiled(y, 3, np.nan)}, "y must be finite, but row 3 is NaN"),
        ({"y": spoiled(y, 5, -1)}, "y must be .* row 5 is -1"),
        ({"weights": spoiled(y * 0 + 1, 2, -1)}, "weights must .* row 2 is -1"),
        ({"weights": 0 * y}, "weights are all zero"),
        ({"weights": np.ones(3)}, "weights must have shape"),
        ({"offset": spoiled(y, 8, np.inf)}, "offset must be finite, but row 8 is inf"),
        ({"init": np.zeros(3)}, r"init must have shape \(4,\)"),
        ({"model": lambda eta, y: jnp.stack([eta, y])}, "scalar"),
        ({"model": "poisson"}, "model must be"),
        ({"model": CORE["logistic"], "y": spoiled(0 * y, 6, 2)}, "y must be .* row 6 is 2"),
        ({"model": CORE["softmax"], "y": spoiled(0 * y, 1, 3)}, "y must be .* row 1 is 3"),
        ({"X": spoiled(X, (7, 2), np.nan), "solver": jg.GradientDescent(0.1)}, "row 7, column 2"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        jg.fit(**{"model": jg.poisson(), "X": X, "y": y} | changes)


def test_a_hessian_that_cannot_fit_is_refused_at_once():
    with pytest.raises(ValueError, match=r"50,001 parameters.*LBFGS"):
        jg.fit(jg.poisson(), np.zeros((2, 50_000)), np.ones(2))
