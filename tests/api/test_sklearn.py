"""The scikit-learn estimators."""

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.linear_model import PoissonRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import jaxglm as jg
from jaxglm.sklearn import GLMClassifier, GLMRegressor


def flowers():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 3))
    grade = np.digitize(3 * X[:, 0] + rng.logistic(size=60), [-1.5, 1.5])
    return X, np.array(["low", "mid", "high"])[grade]


# The checks fit more columns than rows, and skip those that need other array libraries.
@pytest.mark.filterwarnings("ignore::jaxglm.FitWarning")
@pytest.mark.parametrize("estimator", [GLMClassifier(), GLMRegressor()], ids=repr)
def test_check_estimator(estimator):
    results = check_estimator(estimator, on_skip=None, on_fail=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
    assert sum(r["status"] == "passed" for r in results) > 40


def test_a_grid_search_over_a_pipeline():
    X, y = flowers()
    pipeline = make_pipeline(StandardScaler(), GLMClassifier())
    grid = {"glmclassifier__alpha": [0.01, 100.0]}
    search = GridSearchCV(pipeline, grid, cv=3, scoring="neg_log_loss").fit(X, y)
    assert search.best_params_ == {"glmclassifier__alpha": 0.01}
    assert search.score(X, y) > -0.7


def test_a_bare_nll_agrees_with_scikit_learn():
    X, _ = flowers()
    y = np.random.default_rng(1).poisson(np.exp(X[:, 0]))
    ours = GLMRegressor(lambda eta, y: np.e**eta - y * eta, alpha=0.1).fit(X, y)
    theirs = PoissonRegressor(alpha=0.1, solver="newton-cholesky", tol=1e-12).fit(X, y)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-7)


def test_a_model_with_its_own_order_of_classes():
    X, y = flowers()
    named = GLMClassifier(jg.softmax(classes=["low", "mid", "high"])).fit(X, y)
    plain = GLMClassifier().fit(X, y)
    np.testing.assert_allclose(named.predict_proba(X), plain.predict_proba(X), atol=1e-7)
    np.testing.assert_allclose(named.coef_, plain.coef_, atol=1e-6)
    with pytest.raises(ValueError, match="but the logistic model has"):
        GLMClassifier(jg.logistic()).fit(X, y)


def test_a_frame_keeps_its_categories_and_a_gap_gets_no_class():
    X, y = flowers()
    frame = pd.DataFrame({"size": X[:, 0], "soil": np.where(X[:, 1] > 0, "clay", "sand")})
    classifier = GLMClassifier().fit(frame, y == "low")
    assert classifier.feature_names_in_.tolist() == ["size", "soil"]
    assert classifier.coef_.shape == (1, 3)
    frame.loc[4, "size"] = np.nan
    with pytest.raises(ValueError, match="row 4 holds NaN"):
        classifier.predict(frame)


def test_a_grid_search_scores_with_a_routed_offset():
    X, _ = flowers()
    offset = 2 + X[:, 1]
    y = np.random.default_rng(1).poisson(np.exp(X[:, 0] + offset))
    with config_context(enable_metadata_routing=True):
        regressor = GLMRegressor(jg.poisson()).set_fit_request(offset=True)
        search = GridSearchCV(regressor.set_score_request(offset=True), {"alpha": [99, 0.1]}, cv=3)
        search.fit(X, y, offset=offset)
    assert search.best_params_ == {"alpha": 0.1} and search.best_score_ > 0.8
