"""The summary of every kind of fit, in every format."""

import re
from dataclasses import replace
from xml.etree import ElementTree

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from survey import dummies, survey

import jaxglm as jg
from jaxglm.output.numbers import decimals_for, fixed, p_value

DATA = survey()
X = DATA[["x", "g"]]
LOGISTIC = jg.logistic()


def row_of(summary, name):
    return next(line.split() for line in str(summary).splitlines() if line.split()[:1] == [name])


@pytest.mark.parametrize(
    ("model", "family", "y", "test"),
    [
        (LOGISTIC, sm.families.Binomial(), DATA.y, "z"),
        (jg.gaussian(), sm.families.Gaussian(), DATA.z, "t"),
    ],
)
def test_the_table_agrees_with_statsmodels(model, family, y, test):
    summary = jg.fit(model, X, y).summary(0.9)
    peer = sm.GLM(y, sm.add_constant(dummies(DATA)), family).fit(use_t=test == "t", tol=1e-12)
    expected = np.c_[peer.params, peer.bse, peer.tvalues, peer.pvalues, peer.conf_int(0.1)]
    columns = ["estimate", "std_error", test, "p_value", "lower", "upper"]
    assert list(summary.frame().index) == ["intercept", "x", "g[b]", "g[c]"]
    assert_allclose(summary.frame()[columns], expected, rtol=1e-6)
    assert_allclose(summary.frame("polars")[columns], expected, rtol=1e-6)
    assert row_of(summary, "estimate")[3:] == [test, "p", "5%", "95%"]
    assert_allclose(np.array(row_of(summary, "x")[1:], float), expected[1], atol=0.005)
    assert float(row_of(summary, "deviance")[1]) == pytest.approx(peer.deviance, abs=0.005)


@pytest.mark.parametrize("intercept", [True, False])
def test_each_predictor_has_a_section_under_its_label(intercept):
    fit = jg.fit(jg.softmax(3), X, DATA.grade, intercept=intercept)
    frame = fit.summary().frame()
    for j, label in enumerate(["high", "low"]):
        expected = np.c_[fit.params[:, j], fit.se[:, j], fit.pvalues[:, j]]
        assert_allclose(frame.loc[label][["estimate", "std_error", "p_value"]], expected)
        assert label in str(fit).splitlines()
    assert "The reference class is mid." in str(fit)


def test_extras_have_intervals_but_no_tests():
    fit = jg.fit(jg.ordinal(3), X, DATA.grade)
    extras = fit.summary().frame().loc[["cutpoints[0]", "cutpoints[1]"]]
    assert_allclose(extras.estimate, fit.extra["cutpoints"])
    assert_allclose(extras[["lower", "upper"]], fit.extra_conf_int()["cutpoints"])
    assert extras.p_value.isna().all()


def test_coefficients_without_an_estimate_say_why():
    frame = X[["x"]].assign(twice=2 * X.x, sure=(DATA.y == 1) & (X.x > 0))
    with pytest.warns(jg.FitWarning):
        summary = jg.fit(LOGISTIC, frame, DATA.y).summary()
    assert row_of(summary, "twice") == ["twice", "0", "aliased"]
    assert row_of(summary, "sure") == ["sure", "inf", "separated"]
    assert r"$\infty$" in summary.latex()


def ended(fit, status, **changes):
    """The fit as if it had ended otherwise, which saves compiling the stages that would do so."""
    status = np.asarray(status, fit.estimate.status.dtype)[()]
    return replace(fit, estimate=replace(fit.estimate, status=status, **changes))


def test_a_boundary_and_an_unfinished_fit_are_reported():
    fit = jg.fit(LOGISTIC, X, DATA.y)
    at_edge = ended(fit, jg.Status.BOUNDARY, separated=np.arange(4) == 3)
    assert at_edge.summary().frame().note.tolist() == ["", "", "", "boundary"]
    assert "on the boundary" in str(at_edge)
    assert "did not reach the optimum" in str(ended(fit, jg.Status.MAX_ITER))


@pytest.mark.parametrize(
    ("model", "options", "reason", "absent"),
    [
        (LOGISTIC, {"cov": None}, "were not computed", "covariance"),
        (LOGISTIC, {"penalty": jg.Ridge(0.1)}, "is penalised", "AIC"),
        (jg.perceptron(), {}, "no likelihood", "deviance"),
    ],
)
def test_a_fit_without_standard_errors_says_why(model, options, reason, absent):
    y = X.x > 0 if model.name == "perceptron" else DATA.y
    summary = jg.fit(model, X.assign(x=X.x + np.sign(X.x)), y, **options).summary()
    assert list(summary.frame().columns) == ["estimate", "note"]
    assert reason in str(summary)
    assert absent not in str(summary)


def test_a_batch_prints():
    first, second = (jg.fit(jg.gaussian(), X, y.to_numpy()) for y in (DATA.z, DATA.t))
    invalid = ended(first, jg.Status.INVALID_INPUT)
    batch = jax.tree.map(lambda *leaves: np.stack(leaves), first, second, invalid)
    assert "2 converged, 1 invalid input" in str(batch)
    assert "missing or out of range" in str(batch[2])
    assert batch.summary().frame().loc[1].equals(second.summary().frame())


def test_a_traced_fit_prints_without_numbers():
    def inspect(fit):
        assert repr(fit) == "Fit(logistic, traced)"
        with pytest.raises(ValueError, match="traced"):
            fit.summary()
        return fit

    assert repr(jax.eval_shape(inspect, jg.fit(LOGISTIC, X, DATA.y))) == "Fit(logistic, traced)"


NAMES = ["<b>&\"'</b>", "[$a_1^2$] 5% #{~}\\input", "two\nlines"]


@pytest.fixture(scope="module")
def odd():
    frame = DATA[["x", "z", "t"]].set_axis(NAMES, axis=1)
    return jg.fit(LOGISTIC, frame, DATA.y.map({0: "<i>", 1: "a&b"}).rename("<u>_"))


def test_names_stay_text_in_html(odd):
    page = ElementTree.fromstring(odd._repr_html_())
    assert not {"b", "i", "u"} & {element.tag for element in page.iter()}
    assert [row[0].text for row in page.find("table/tbody")][1:] == [*NAMES[:2], r"two\nlines"]


def test_names_stay_text_in_latex(odd):
    latex = odd.summary().latex()
    assert (
        r"{[}\$a\_1\textasciicircum{}2\${]} 5\% \#\{\textasciitilde{}\}\textbackslash{}input & $"
    ) in latex
    assert {len(re.findall(r"(?<!\\)&", line)) for line in latex.splitlines()} == {0, 6}
    assert not re.search(r"[<>~]|(?<!\\)[_%#]", re.sub(r"(?<!\\)\$.*?\$", "", latex))


def test_a_long_table_is_cut_short_and_says_so(odd):
    assert "... and 2 more" in odd.summary().text(rows=2)
    assert "two" not in odd.summary().html(rows=2)


def test_numbers_keep_their_digits_at_any_scale():
    values = [3.2e-9, 0.0123, 4.5e12, 0, np.nan]
    shown = [fixed(value, decimals_for(values)) for value in values]
    assert shown == ["3.200e-09", "0.012300", "4.500e+12", "0", ""]
    assert [p_value(p) for p in (0.05, 2e-7, 0)] == ["0.0500", "2.0e-07", "<1e-16"]
