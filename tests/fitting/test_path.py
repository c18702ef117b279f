"""`path`: its grid, its fits, its cross-validation and its plots."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from test_penalties import N, P, binary

import jaxglm as jg

FOLDS = np.arange(N) % 3


@pytest.fixture(scope="module")
def validated():
    return jg.path(jg.logistic(), *binary(), alphas=20, min_ratio=1e-3, cv=FOLDS)


def test_the_grid_starts_where_the_first_column_enters(validated):
    X, y = binary()
    assert validated.alphas[0] == pytest.approx(np.abs((y - y.mean()) @ X).max() / N)
    assert validated.alphas[-1] / validated.alphas[0] == pytest.approx(1e-3)
    assert not validated.coef[0].any()
    assert validated.coef[1].any()


@pytest.mark.parametrize(("width", "ratio"), [(P, 1.0), (P, 0.0), (600, 1.0), (600, 0.7)])
def test_every_fit_is_optimal(width, ratio):
    X, y = binary(N, width)
    factors = np.where(np.arange(width) == 1, 0.5, 1)
    path = jg.path(jg.logistic(), X, y, alphas=25, l1_ratio=ratio, factors=factors)
    assert (path.status == jg.Status.CONVERGED).all()
    residuals = 1 / (1 + np.exp(-path.intercept[:, None] - path.coef @ X.T)) - y
    l1, l2 = (np.outer(path.alphas, factors) * share for share in (ratio, 1 - ratio))
    pull = residuals @ X / N + l2 * path.coef
    excess = np.where(path.coef == 0, np.abs(pull) - l1, np.abs(pull + l1 * np.sign(path.coef)))
    assert excess.max() < 1e-7
    np.testing.assert_allclose(path.fit(path.alphas[20]).params, path.params[20], atol=1e-7)


def test_a_fold_is_scored_by_a_fit_that_never_saw_it(validated):
    (X, y), held = binary(), FOLDS == 1
    penalty = jg.Lasso(validated.alphas[10])
    fit = jg.fit(jg.logistic(), X[~held], y[~held], penalty=penalty)
    loss = jg.nll(jg.logistic(), fit.params, X[held], y[held]) / held.sum()
    assert validated.validation.losses[1, 10] == pytest.approx(loss, rel=1e-7)


def test_the_two_choices(validated):
    losses, alphas = validated.validation.losses, validated.alphas
    mean, se = losses.mean(axis=0), losses.std(axis=0, ddof=1) / 3**0.5
    best = mean.argmin()
    assert validated.alpha_min == alphas[best]
    assert validated.alpha_1se == alphas[mean <= mean[best] + se[best]].max()
    np.testing.assert_allclose(validated.fit().params, validated.params[best], atol=1e-7)


def test_dealt_folds_are_seeded_and_skip_rows_of_weight_zero():
    X, y = binary()
    weights = np.arange(N) >= 20
    X[0] = np.nan
    first, again, other = (
        jg.path(jg.logistic(), X, y, alphas=[0.01, 0.1], cv=5, seed=seed, weights=weights)
        for seed in (0, 0, 1)
    )
    assert first.alphas.tolist() == [0.1, 0.01]
    assert first.validation.weights.tolist() == [20] * 5
    np.testing.assert_array_equal(first.validation.losses, again.validation.losses)
    assert (first.validation.losses != other.validation.losses).all()


def test_fits_that_stop_short_are_counted():
    with pytest.warns(jg.FitWarning) as caught:
        jg.path(jg.logistic(), *binary(), alphas=[0.02, 0.01], solver=jg.Newton(1), cv=FOLDS)
    messages = " ".join(str(warning.message) for warning in caught)
    assert "2 of the path's 2 fits" in messages
    assert "6 of the 6 fits to training folds" in messages


def test_plots_show_the_numbers_and_keep_names_as_text():
    X, y = binary()
    names = [rf"_$\bad{j}$" for j in range(P)]
    path = jg.path(jg.logistic(), pd.DataFrame(X, columns=names), y, alphas=10, cv=FOLDS)
    figure = Figure()
    left, right = figure.subplots(1, 2)
    assert path.plot(left) is left
    path.plot_cv(right)
    figure.draw_without_rendering()
    first = names.index(left.get_legend().get_texts()[0].get_text())
    np.testing.assert_array_equal(left.lines[0].get_ydata(), path.coef[:, first])
    np.testing.assert_array_equal(right.lines[0].get_ydata(), path.validation.mean)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alphas": 0.1}, "alphas must be"),
        ({"alphas": [1, -1]}, "positive, finite"),
        ({"min_ratio": 2}, "min_ratio"),
        ({"l1_ratio": -1}, "l1_ratio"),
        ({"factors": 0}, "no column is penalised"),
        ({"cv": 1}, "from 2 to 120"),
        ({"cv": [1, 2]}, "each of the 120 rows"),
        ({"cv": np.where(FOLDS, FOLDS, np.nan)}, "no label for row 0"),
        ({"weights": -np.ones(N)}, "not negative"),
        ({"solver": jg.LBFGS()}, "LBFGS cannot"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        jg.path(jg.logistic(), *binary(), **options)


def test_a_choice_needs_cross_validation():
    with pytest.raises(ValueError, match="not cross-validated"):
        jg.path(jg.logistic(), *binary(), alphas=2).fit("1se")
