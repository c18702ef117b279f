"""Each plot draws the fit's own numbers."""

import io
import sys

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from survey import survey

import jaxglm as jg

DATA = survey()
LOGISTIC = jg.logistic()


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.savefig(io.BytesIO(), dpi=20)  # text that is no valid mathematics would fail here


@pytest.fixture(scope="module")
def fit():
    frame = DATA[["x", "z"]].set_axis(["x", "$^$"], axis=1)
    y = DATA.y.map({0: "$_$", 1: "_yes"})
    return jg.fit(LOGISTIC, frame, y, weights=DATA.index > 0, solver=jg.Newton(history=True))


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_convergence(fit, ax):
    assert jg.plot.convergence({"_run": fit}, ax=ax) is ax
    loss = fit.history.loss
    assert_allclose(ax.lines[0].get_ydata(), loss - loss.min(), atol=1e-15)
    assert (ax.get_yscale(), legend(ax)) == ("log", ["_run"])


def test_coefficients(fit, ax):
    jg.plot.coefficients(fit, level=0.8, ax=ax)
    assert_allclose(ax.lines[-1].get_xdata(), fit.coef)
    assert_allclose(np.array(ax.collections[0].get_segments())[..., 0], fit.conf_int(0.8)[1:])
    assert [label.get_text() for label in ax.get_yticklabels()] == ["x", r"\$^\$"]


@pytest.mark.parametrize("against", ["fitted", "normal", "leverage"])
def test_residuals_leave_out_rows_of_weight_zero(fit, ax, against):
    x, y = jg.plot.residuals(fit, against, kind="pearson", ax=ax).collections[0].get_offsets().T
    residuals = fit.residuals("pearson")[1:]
    if against == "normal":
        assert_allclose([y, x], [np.sort(residuals), -x[::-1]])
    else:
        along = fit.linear_predictor if against == "fitted" else fit.leverage()
        assert_allclose([x, y], [along[1:], residuals])


def test_the_profile_crosses_its_level_at_the_ends_of_the_interval(fit, ax):
    curve, _, level = jg.plot.profile(fit, "x", ax=ax).lines
    heights = np.interp(fit.conf_int(method="profile")[1], *curve.get_data())
    assert_allclose(heights, level.get_ydata(), rtol=0.01)


def test_the_boundary_is_where_the_predictor_is_zero(fit, ax):
    frame = DATA[["z", "x"]].set_axis(["$^$", "x"], axis=1)
    jg.plot.decision_boundary(fit, frame, DATA.y.map({0: "$_$", 1: "_yes"}), ax=ax)
    z, x = ax.collections[1].get_paths()[0].vertices.T
    assert np.abs(fit.predict(np.c_[x, z], kind="linear")).max() < 0.02
    assert legend(ax) == [r"\$_\$", "_yes"]


def test_what_cannot_be_drawn_says_why(fit, monkeypatch):
    with pytest.raises(ValueError, match="two columns"):
        jg.plot.decision_boundary(fit, DATA[["x", "z", "t"]], DATA.y)
    with pytest.raises(ValueError, match="history=True"):
        jg.plot.convergence(jg.fit(LOGISTIC, DATA[["x", "g"]], DATA.y))
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match='"plot" extra'):
        jg.plot.coefficients(fit)
