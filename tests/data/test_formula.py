"""`glm`: formulas, missing values, and what is carried over to prediction."""

import pickle
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from survey import FLAVOURS, dummies, survey

import jaxglm as jg
from jaxglm.data import frames
from jaxglm.data.formula import encoder
from jaxglm.data.formula.rows import take_formula

DATA = survey()
LOGISTIC, POISSON = jg.logistic(), jg.poisson()


def design(formula, data=DATA, model=LOGISTIC, all_levels=False, **per_row):
    return take_formula(formula, data, model, per_row, {}, all_levels)[0]


def holed(**rows):
    return DATA.assign(**{name: DATA[name].mask(DATA.index == at) for name, at in rows.items()})


def test_a_formula_agrees_with_statsmodels():
    formula = "visits ~ x * C(g) + I(z ** 2) + np.log(size)"
    fit = jg.glm(formula, DATA, POISSON, offset="t")
    peer = smf.glm(formula, DATA, family=sm.families.Poisson(), offset=DATA.t).fit(tol=1e-12)
    names = ["Intercept", *fit.names[1:]]
    assert_allclose([fit.params, fit.se], [peer.params[names], peer.bse[names]], rtol=1e-6)
    assert dict(fit.description.terms) == {
        "x": (0,),
        "C(g)": (1, 2),
        "I(z ** 2)": (3,),
        "np.log(size)": (4,),
        "x:C(g)": (5, 6),
    }


@pytest.mark.parametrize("flavour", FLAVOURS.values(), ids=FLAVOURS)
def test_every_kind_of_frame_loses_the_same_rows(flavour):
    data = flavour(holed(x=1, g=2, y=3, size=4, z=5))
    rows, clean = design("y ~ scale(x) + g + C(size)", data), DATA.drop([1, 2, 3, 4])
    expected = design("y ~ scale(x) + g + C(size)", clean)
    assert rows.coding.encoder.names[1:] == ("g[T.b]", "g[T.c]", "C(size)[T.2]", "C(size)[T.3]")
    assert_allclose(rows.X, expected.X)
    assert_array_equal(rows.y, clean.y)
    assert_array_equal(rows.row_labels, clean.index)


@pytest.mark.parametrize("by_name", [True, False])
def test_rows_are_dropped_from_everything_together_and_counted(by_name):
    data = holed(x=1, g=2, visits=3, size=4, t=5, grade=6, z=7)
    names = {"weights": "size", "offset": "t", "cluster": "grade"}
    given = names if by_name else {key: data[name].to_numpy() for key, name in names.items()}
    fit, clean = jg.glm("visits ~ x + g", data, POISSON, **given), DATA.drop(range(1, 7))
    arrays = {key: clean[name].to_numpy() for key, name in names.items()}
    expected = jg.fit(POISSON, dummies(clean), clean.visits.to_numpy(), **arrays)
    assert_allclose([fit.params, fit.se], [expected.params, expected.se], rtol=1e-10)
    assert "54 (6 dropped for missing values)" in str(fit)
    assert "HC0, clustered" in str(fit)


def test_predictions_keep_one_value_for_each_row():
    fit = jg.glm("y ~ log(t) + g", DATA, LOGISTIC)
    new = holed(t=0, g=9, y=3)
    new.loc[20, "t"] = -1
    expected = np.where(DATA.index.isin([0, 9, 20]), np.nan, fit.predict(DATA))
    assert_allclose(fit.predict(new), expected)
    assert_array_equal(fit.predict(DATA[:2].assign(g=None)), [np.nan] * 2)
    assert fit.predict(DATA[:0]).shape == (0,)


@pytest.mark.parametrize(
    "terms",
    [
        "scale(x) + center(z)",
        "poly(x, 2) + bs(z, df=4) + cr(t, df=3)",
        "C(g, contr.sum) * x",
        "C(size) + I(x > 0) + g.str.upper()",
        "Q('x') + `z`:g - 1",
    ],
)
def test_transforms_and_levels_keep_their_training_state(terms):
    rows = design(f"y ~ {terms}")
    for subset in ([5], [9, 2, 4]):
        new = DATA.iloc[subset, ::-1].drop(columns="y")
        assert_allclose(rows.coding.encoder.encode(new).X, rows.X[subset], atol=1e-12)


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (DATA.drop(columns="x"), "no column 'x'"),
        (DATA.assign(g="d"), "g holds 'd'"),
        (DATA.assign(size=9), r"C\(size\) holds 9"),
        (DATA.assign(x="1"), "'x' must hold numbers"),
        (np.ones((2, 5)), "must be a frame"),
    ],
)
def test_new_rows_that_do_not_match_are_refused(new, message):
    with pytest.raises(ValueError, match=message):
        jg.glm("y ~ scale(x) + g + C(size)", DATA, LOGISTIC).predict(new)


def test_an_offset_is_read_from_the_new_data():
    data, new = DATA.assign(log_t=np.log(DATA.t)), DATA.assign(t=2.0, log_t=np.log(2))
    by_array = jg.glm("visits ~ x + g", data, POISSON, offset=data.log_t)
    expected = by_array.predict(new, offset=new.log_t)
    with pytest.raises(ValueError, match="predict needs one too"):
        by_array.predict(new)
    for fit in (
        jg.glm("visits ~ x + g", data, POISSON, offset="log_t"),
        jg.glm("visits ~ x + g + offset(log(t))", data, POISSON),
    ):
        assert_allclose(fit.predict(new), expected)
        assert_allclose(fit.predict(new[["x", "g"]], offset=np.zeros(60)), expected / 2)
        with pytest.raises(ValueError, match=r"no column '(log_)?t'"):
            fit.predict(new[["x", "g"]])


def test_unused_levels_are_dropped_before_the_reference_is_chosen():
    declared = DATA.assign(g=pd.Categorical(DATA.g, ["unused", "c", "b", "a"]))
    assert design("y ~ g", declared).coding.encoder.names == ("g[T.b]", "g[T.a]")
    others = DATA.g != "a"
    for rows in (
        design("y ~ g", DATA.assign(y=DATA.y.where(others))),
        design("log(t) ~ g", DATA.assign(t=DATA.t.where(others, -1))),
        design("y ~ g", weights=others),
    ):
        assert rows.coding.encoder.names == ("g[T.c]",)


def test_stated_levels_set_the_order_and_must_cover_the_data():
    rows = design("y ~ C(g, levels=['d', 'c', 'b', 'a'])")
    assert_array_equal(rows.X, np.column_stack([DATA.g == "b", DATA.g == "a"]))
    assert_array_equal(design("y ~ C(g, Treatment('c'))").X[:, 0], DATA.g == "a")
    with pytest.raises(ValueError, match="holds 'c'"):
        design("y ~ C(g, levels=['a', 'b'])")


@pytest.mark.parametrize("argument", ["weights", "offset", "cluster"])
def test_different_indexes_are_never_paired(argument):
    with pytest.raises(ValueError, match=f"{argument} and data have different indexes"):
        jg.glm("y ~ x", DATA, LOGISTIC, **{argument: DATA.t[::-1]})


def test_a_repeated_index_changes_nothing():
    data = holed(x=1)
    repeated = data.set_axis(np.arange(60) // 7)
    assert_array_equal(design("y ~ x * C(g)", repeated).X, design("y ~ x * C(g)", data).X)


@pytest.mark.parametrize("response", ["flag", "word", "C(y)", "I(y > 0)"])
def test_true_and_the_later_level_are_the_event(response):
    data = DATA.assign(flag=DATA.y == 1, word=np.where(DATA.y == 1, "yes", "no"))
    assert_array_equal(design(f"{response} ~ x", data).y, DATA.y)


def test_a_response_may_have_several_columns():
    model = jg.Model(lambda eta, y: y[0] * jax.numpy.exp(eta) - y[1] * eta, responses=2)
    rows = design("t + event ~ x", DATA.assign(event=DATA.y == 1), model)
    assert_array_equal(rows.y, DATA[["t", "y"]])


def test_the_formula_decides_the_intercept():
    assert jg.glm("y ~ g - 1", DATA, LOGISTIC).names == ("g[a]", "g[b]", "g[c]")
    only = jg.glm("y ~ 1", DATA, LOGISTIC)
    assert_allclose(only.predict(DATA), np.full(60, DATA.y.mean()))
    assert design("grade ~ g - 1", model=jg.ordinal(3)).X.shape[1] == 2
    assert design("y ~ g", all_levels=True).X.shape[1] == 3


def test_a_dot_is_every_other_column_and_names_may_be_odd():
    data = {"y": DATA.y, "a.b": DATA.x, "c d": DATA.t, "scale": DATA.z, "w": DATA.t}
    assert design("y ~ .", data, weights="w").coding.encoder.names == ("a.b", "c d", "scale")
    assert_allclose(design("y ~ a.b + log(`c d`)", data).X, np.c_[DATA.x, np.log(DATA.t)])


def test_the_callers_variables_are_kept_as_they_were():
    power = np.array(2.0)
    fit = jg.glm("y ~ I(t ** power) + g", DATA, LOGISTIC)
    before = fit.predict(DATA)
    power[...] = 3
    assert_array_equal(fit.predict(DATA), before)
    stray = DATA.x.to_numpy()  # noqa: F841
    with pytest.raises(ValueError, match="stray, which has a value for each row"):
        jg.glm("y ~ I(stray)", DATA, LOGISTIC)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("x + g", {}, "response ~ terms"),
        ("y ~ x | g", {}, "response ~ terms"),
        ("y ~ (x", {}, "cannot read the formula"),
        ("y ~ age", {}, "no column 'age'"),
        ("y ~ log(age)", {}, "'age' is not defined"),
        ("y ~ x.mean()", {}, "one value for each row"),
        ("y ~ x.sort_values()", {}, "in order"),
        ("y + size ~ x", {}, "ratio with the trials as weights"),
        ("y:size ~ x", {}, "inside I"),
        ("y ~ 2:x", {}, "bare constant"),
        ("y ~ x:offset(t)", {}, "a term of its own"),
        ("y ~ offset(t)", {"offset": DATA.t}, "cannot be an array"),
        ("y ~ log(-t)", {}, "no row has every value"),
        ("y ~ I(1 / (size - 1)) + g", {}, r"column 'I\(1 / \(size - 1\)\)' is inf"),
        ("y ~ x", {"weights": "w"}, "no column 'w'"),
        ("y ~ x", {"weights": [1, 2]}, "the 60 rows of data"),
        ("y ~ x", {"intercept": False}, "the formula decides"),
    ],
)
def test_a_bad_formula_says_why(formula, options, message):
    with pytest.raises(ValueError, match=message):
        jg.glm(formula, DATA, LOGISTIC, **options)


@pytest.mark.parametrize("all_levels", [False, True])
@pytest.mark.parametrize(
    ("terms", "kind"),
    [
        ("x + g + poly(z, 2) + C(size) + x:z", "Sparse"),
        ("g + grade - 1", "Sparse"),
        ("g:grade:C(size)", "Sparse"),
        ("C(g, contr.sum) + x", "ndarray"),
    ],
)
def test_a_large_design_is_the_same_without_its_zeros(monkeypatch, terms, kind, all_levels):
    dense = design(f"y ~ {terms}", all_levels=all_levels).X
    monkeypatch.setattr(frames, "SMALL", 0)
    monkeypatch.setattr(encoder, "SMALL", 0)
    X = design(f"y ~ {terms}", all_levels=all_levels).X
    assert kind in type(X).__name__
    assert_array_equal(X if kind == "ndarray" else X.toarray(), dense)


def test_a_pickled_fit_predicts_the_same_in_a_new_process():
    def bend(x):
        return np.abs(x - 0.25)

    fit = jg.glm("y ~ scale(bend(x)) + C(g, contr.sum) + offset(np.log(t))", DATA, LOGISTIC)
    new = DATA[:5].to_dict("list")
    script = (
        "import pickle, sys; fit, new = pickle.load(sys.stdin.buffer);"
        "pickle.dump((fit.predict(new), str(fit)), sys.stdout.buffer)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], input=pickle.dumps((fit, new)), capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    predicted, table = pickle.loads(done.stdout)
    assert_allclose(predicted, fit.predict(new), rtol=1e-12)
    assert table == str(fit)


def test_the_callers_functions_do_not_replace_the_formulas_own():
    caller = {"scale": lambda x: x / x.std(), "C": 1.0, "center": 2.0}
    rows, _ = take_formula("y ~ scale(x) + C(g) + I(z - center)", DATA, LOGISTIC, {}, caller, False)
    assert_allclose(rows.X, design("y ~ scale(x) + C(g) + I(z - 2)").X)


def test_weights_may_be_traced():
    kept = jax.jit(lambda weights: design("y ~ x + g", holed(x=0), weights=weights).weights)
    assert_array_equal(kept(np.arange(60)), np.arange(1, 60))


def test_a_missing_package_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "formulaic", None)
    with pytest.raises(ImportError, match='"formula" extra'):
        jg.glm("y ~ x", DATA, LOGISTIC)
