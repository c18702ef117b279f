"""Every other feature, through each interface, beside statsmodels at its defaults."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import closed_forms
import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

import jaxglm as jg
from jaxglm.sklearn import GLMClassifier

from .harness import Work, duration, each_once, ratio, row, scaled, smaller_shape, timed_shapes
from .peers import with_ones
from .problems import regression

# Our work, and statsmodels' if it has the feature.
Pair = tuple[Work, Work | None]
Cases = Callable[[int, int], dict[str, Pair]]


def families(n: int, p: int) -> dict[str, Pair]:
    """Fits with standard errors."""
    X, rng = regression("logistic", n, p)[0], np.random.default_rng(0)
    ones, eta = with_ones(X), X @ np.linspace(-1, 1, p) / np.sqrt(p)
    mu, kinds, links = np.exp(eta / 2), sm.families, sm.families.links
    positive, counts = rng.gamma(3, mu / 3), rng.poisson(rng.gamma(2, mu))
    share = 1 / (1 + mu)

    def glm(model: jg.Model, y: np.ndarray, family: Any) -> Pair:
        return _fit(model, X, y), lambda: sm.GLM(y * 1.0, ones, family).fit().bse

    def other(model: jg.Model, y: np.ndarray, peer: Any, *designs: Any, **options: Any) -> Pair:
        search = {"method": "bfgs", "maxiter": 500, "disp": 0}
        return _fit(model, X, y), lambda: peer(y, *designs, **options).fit(**search).bse

    inflated = rng.poisson(3 * mu) * (rng.random(n) < 0.7)
    grades = np.digitize(rng.logistic(eta), [-1, 0, 1])
    return {
        "Gaussian": glm(jg.gaussian(), rng.normal(eta), kinds.Gaussian()),
        "probit": glm(jg.binomial("probit"), rng.normal(eta) > 0, kinds.Binomial(links.Probit())),
        "gamma": glm(jg.gamma(), positive, kinds.Gamma(links.Log())),
        "inverse Gaussian": glm(
            jg.inverse_gaussian(), positive, kinds.InverseGaussian(links.Log())
        ),
        "Tweedie": glm(jg.tweedie(1.5), positive * (counts > 0), kinds.Tweedie(var_power=1.5)),
        "negative binomial": other(jg.negative_binomial(), counts, sm.NegativeBinomial, ones),
        "zero-inflated Poisson": other(
            jg.zero_inflated_poisson(), inflated, sm.ZeroInflatedPoisson, ones, ones
        ),
        "beta": other(jg.beta(), rng.beta(9 * share, 9 * (1 - share)), BetaModel, ones),
        "ordinal": other(jg.ordinal(4), grades, OrderedModel, X, distr="logit"),
        "Student t": (_fit(jg.student_t(), X, eta + rng.standard_t(4, n)), None),
    }


def interfaces(n: int, p: int) -> dict[str, Pair]:
    """Other ways into a logistic fit."""
    X, y = regression("logistic", n, p)
    model, ones, groups = jg.logistic(), with_ones(X), np.arange(n) % 50
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y, g=groups % 5)
    formula = "y ~ C(g) + " + " + ".join(frame.columns[:-2])
    gradient = partial(closed_forms.gradient, "logistic")

    def logit(**options: Any) -> Work:
        return lambda: sm.Logit(y, ones).fit(disp=0, **options).bse

    return {
        "`glm`, from a formula": (
            lambda: jg.glm(formula, frame, model).se,
            lambda: smf.logit(formula, frame).fit(disp=0).bse,
        ),
        "`GLMClassifier`": (lambda: GLMClassifier().fit(X, y), logit()),
        "HC1 errors": (_fit(model, X, y, cov="HC1"), logit(cov_type="HC1")),
        "clustered errors": (
            _fit(model, X, y, cluster=groups),
            logit(cov_type="cluster", cov_kwds={"groups": groups}),
        ),
        "fit and summary": (
            lambda: str(jg.fit(model, X, y)),
            lambda: str(sm.Logit(y, ones).fit(disp=0).summary()),
        ),
        "Firth": (_fit(model, X, y, firth=True), None),
        "`check`": (lambda: jg.check(model, X, y, gradient=gradient), None),
    }


def after_a_fit(n: int, p: int) -> dict[str, Pair]:
    """What follows a logistic fit, which is not itself timed."""
    X, y = regression("logistic", n, p)
    ones = with_ones(X)
    fit, peer = jg.fit(jg.logistic(), X, y), sm.Logit(y, ones).fit(disp=0)
    peer_glm = sm.GLM(y, ones, sm.families.Binomial()).fit(start_params=peer.params)
    return {
        "`predict`": (lambda: fit.predict(X), lambda: peer.predict(ones)),
        "leverage": (fit.leverage, peer_glm.get_hat_matrix_diag),
        "marginal effects": (fit.marginal_effects, lambda: peer.get_margeff().margeff_se),
        "profile intervals": (lambda: fit.conf_int(method="profile"), None),
    }


def _fit(model: jg.Model, X: np.ndarray, y: np.ndarray, **options: Any) -> Work:
    return lambda: jg.fit(model, X, y, **options).se


def cells(cases: Cases, name: str, n: int, p: int) -> tuple[str, str]:
    """Our time for one case and its ratio, on shapes that no other case has."""
    for work in filter(None, cases(*smaller_shape(n, p))[name]):
        work()
    ours, theirs = zip(*(cases(*shape)[name] for shape in timed_shapes(n, p)), strict=True)
    time = each_once(ours)[0]
    return duration(time), ratio(each_once(theirs)[0], time) if all(theirs) else ""


def main() -> None:
    warnings.simplefilter("ignore")
    for cases in (families, interfaces, after_a_fit):
        for name in cases(100, 2):
            row(name, *cells(cases, name, 500, 5), *cells(cases, name, scaled(100_000), 12))


if __name__ == "__main__":
    main()
