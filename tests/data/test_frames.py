"""Frames and labelled responses given straight to `fit`."""

import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from survey import FLAVOURS, dummies, survey

import jaxglm as jg
from jaxglm.data import frames
from jaxglm.data.intake import take_in
from jaxglm.matrices.sparse import Sparse

DATA = survey()
X, Y = DATA[["x", "g"]], DATA.y
LOGISTIC = jg.logistic()


@pytest.fixture(scope="module")
def plain():
    return jg.fit(LOGISTIC, dummies(DATA), Y.to_numpy())


@pytest.fixture(scope="module")
def fit():
    return jg.fit(LOGISTIC, X, Y)


@pytest.mark.parametrize("flavour", FLAVOURS.values(), ids=FLAVOURS)
def test_every_kind_of_frame_fits_and_predicts_as_its_dummies_do(flavour, plain, fit):
    own = jg.fit(LOGISTIC, flavour(X), flavour(DATA)["y"])
    assert own.names == ("intercept", "x", "g[b]", "g[c]")
    assert own.description.terms == (("x", (0,)), ("g", (1, 2)))
    assert_allclose(own.params, plain.params, rtol=1e-12)
    assert_allclose(fit.predict(flavour(DATA)), plain.predict(dummies(DATA)), rtol=1e-12)


@pytest.mark.parametrize("flavour", FLAVOURS.values(), ids=FLAVOURS)
@pytest.mark.parametrize("column", ["x", "g"])
def test_a_missing_value_is_named_in_a_fit_and_predicted_as_nan(flavour, column, fit):
    holed = flavour(X.assign(**{column: X[column].mask(X.index == 7)}))
    with pytest.raises(ValueError, match=f"row 7.*'{column}'|'{column}'.*row 7"):
        jg.fit(LOGISTIC, holed, Y.to_numpy())
    assert_allclose(fit.predict(holed), np.where(X.index == 7, np.nan, fit.predict(X)))


def test_errors_name_rows_by_their_index():
    holed = X.assign(x=X.x.mask(X.index == 7)).set_axis(X.index + 100)
    with pytest.raises(ValueError, match="row 107, column 'x' is NaN"):
        jg.fit(LOGISTIC, holed, Y.to_numpy())


def test_columns_and_levels_are_matched_by_name(fit):
    rows = DATA[DATA.g != "a"]
    new = rows[["z", "g", "x"]].assign(g=pd.Categorical(rows.g, ["unused", "c", "b"]))
    assert_allclose(fit.predict(new), fit.predict(dummies(rows)))
    assert_allclose(fit.predict({"g": ["c"], "x": [0.5]}), fit.predict([[0.5, 0, 1]]))


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (X[["x"]], "no column 'g'"),
        (X.assign(g="d"), "'g' holds 'd', not among its levels 'a', 'b', 'c'"),
        (X.assign(g=1), "'g' holds 1, not among"),
        (X.assign(x="1.5"), "'x' must hold numbers"),
        ({"x": [1, 2], "g": ["a"]}, "columns of one length"),
    ],
)
def test_new_rows_that_do_not_match_are_refused(fit, new, message):
    with pytest.raises(ValueError, match=message):
        fit.predict(new)


def test_unused_levels_are_dropped_before_the_reference_is_chosen():
    data = take_in(LOGISTIC, X.assign(g=pd.Categorical(X.g, ["unused", "c", "b", "a"])), Y)
    assert data.coding.encoder.names == ("x", "g[b]", "g[a]")
    assert_array_equal(data.X[:, 1:], np.column_stack([X.g == "b", X.g == "a"]))


def test_declared_orders_are_kept():
    order = ["c", "a", "b"]
    ordered = X.assign(g=pd.Categorical(X.g, order, ordered=True))
    for frame in (pl.from_pandas(X).cast({"g": pl.Enum(order)}), FLAVOURS["pyarrow"](ordered)):
        assert take_in(LOGISTIC, frame, Y).coding.encoder.names == ("x", "g[a]", "g[b]")


def test_a_row_of_weight_zero_has_no_say_in_the_levels():
    odd = X.assign(g=["0", None, *X.g[2:]])
    weighted = jg.fit(LOGISTIC, odd, Y, weights=pd.Series(X.index >= 2))
    assert_allclose(weighted.params, jg.fit(LOGISTIC, X[2:], Y[2:]).params, rtol=1e-9)


def test_a_penalty_keeps_every_level():
    ridge = jg.fit(LOGISTIC, X, Y, penalty=jg.Ridge(0.1))
    assert ridge.names == ("intercept", "x", "g[a]", "g[b]", "g[c]")
    assert abs(ridge.coef[1:].sum()) < 1e-8


@pytest.mark.parametrize("argument", ["y", "weights", "offset", "cluster"])
def test_different_indexes_are_never_paired(argument):
    with pytest.raises(ValueError, match=f"{argument} and X have different indexes"):
        jg.fit(LOGISTIC, X, **{"y": Y, argument: Y[::-1]})


def test_different_indexes_are_not_paired_in_a_prediction(fit):
    with pytest.raises(ValueError, match="offset and X have different indexes"):
        fit.predict(X, offset=DATA.t[::-1])


WORDS = np.where(Y == 1, "yes", "no")


@pytest.mark.parametrize(
    ("y", "labels"),
    [
        (WORDS, ("no", "yes")),
        (list(WORDS), ("no", "yes")),
        (pl.Series(WORDS), ("no", "yes")),
        (pd.DataFrame({"y": WORDS}), ("no", "yes")),
        (pd.Categorical(np.where(Y == 1, "a", "b"), ["unused", "b", "a"]), ("b", "a")),
        (Y == 1, (False, True)),
        ((Y == 1).astype("boolean"), (False, True)),
        (pd.Categorical(Y == 1, [True, False]), (False, True)),
    ],
)
def test_a_labelled_response_is_coded_in_level_order_and_true_is_the_event(y, labels, plain):
    own = jg.fit(LOGISTIC, X, y)
    assert_allclose(own.params, plain.params, rtol=1e-12)
    assert_array_equal(own.predict(X, kind="class"), np.take(labels, own.predict(X) >= 0.5))
    assert f"coded {labels[0]} = 0, {labels[1]} = 1" in str(own)


def test_classes_take_the_order_of_the_model_or_else_of_the_data():
    order = ["low", "mid", "high"]
    codes = [order.index(grade) for grade in DATA.grade]
    ordered = pd.Series(pd.Categorical(DATA.grade, order))
    assert_array_equal(take_in(jg.ordinal(3), X, ordered).y, codes)
    assert_array_equal(take_in(jg.softmax(classes=order), X, DATA.grade).y, codes)
    assert take_in(jg.softmax(3), X, DATA.grade).coding.levels == ("high", "low", "mid")


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (LOGISTIC, DATA.grade, "y has 3 levels"),
        (jg.poisson(), DATA.visits.astype("category"), "takes numbers or two levels"),
        (jg.softmax(4), DATA.grade, "has 4 classes"),
        (jg.softmax(classes=["low", "high"]), DATA.grade, "holds 'mid'"),
        (LOGISTIC, [None, *WORDS[1:]], "row 0 is NaN"),
        (LOGISTIC, [np.nan, *WORDS[1:]], "row 0 is NaN"),
    ],
)
def test_a_response_that_does_not_suit_the_model_is_refused(model, y, message):
    with pytest.raises(ValueError, match=message):
        jg.fit(model, X, y)


def test_booleans_and_decimals_are_numbers():
    frame = pd.DataFrame({"flag": X.x > 0, "price": [Decimal(i) / 4 for i in X.index]})
    for source in (frame, pl.from_pandas(frame)):
        assert_array_equal(take_in(LOGISTIC, source, Y).X, np.column_stack([X.x > 0, X.index / 4]))


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (X.assign(day=pd.Timestamp("2020-01-01")), "'day' must hold numbers, .* not Timestamp"),
        (X.assign(g=[1, *X.g[1:]]), "'g' must hold .* not int and str"),
        (X.set_axis(["x", "x"], axis=1), "unique column names"),
        (pl.from_pandas(X).lazy(), "a data frame in memory"),
    ],
)
def test_a_frame_that_cannot_be_read_says_why(frame, message):
    with pytest.raises(ValueError, match=message):
        jg.fit(LOGISTIC, frame, Y)


def test_a_large_frame_has_sparse_dummies(monkeypatch, plain):
    monkeypatch.setattr(frames, "SMALL", 0)
    own = jg.fit(LOGISTIC, X, Y)
    assert isinstance(own.observations.data.X, Sparse)
    assert_allclose([own.params, own.se], [plain.params, plain.se], rtol=1e-8)
    holed = X.assign(g=[None, *X.g[1:]])
    assert_allclose(own.predict(holed), [np.nan, *plain.predict(dummies(DATA))[1:]], rtol=1e-8)


@pytest.mark.parametrize("labels", [DATA.g, list(DATA.g), pl.Series(DATA.g), DATA.g.map(ord) / 2])
def test_cluster_labels_become_codes(labels):
    assert_array_equal(take_in(LOGISTIC, X, Y, cluster=labels).cluster, DATA.g.map(ord) - 97)


@pytest.mark.parametrize(
    ("labels", "message"),
    [([None, *DATA.g[1:]], "row 0 is missing"), (np.ones(60), "at least two"), ([1, 2], "shape")],
)
def test_bad_clusters_are_refused(labels, message):
    with pytest.raises(ValueError, match=message):
        jg.fit(LOGISTIC, X, Y, cluster=labels)


def test_the_encoder_is_structure_and_survives_a_pickle(fit):
    restored = pickle.loads(pickle.dumps(fit))
    assert len({restored.description, fit.description}) == 1
    assert_array_equal(restored.predict(X), fit.predict(X))


def test_the_nll_takes_frames(fit):
    assert jg.nll(LOGISTIC, fit.params, X, WORDS) == pytest.approx(-fit.loglik)
