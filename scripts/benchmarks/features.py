"""Every other feature, through each interface, beside statsmodels at its defaults. All warm."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import closed_forms
import jax
import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

import jaxglm as jg
from jaxglm.sklearn import GLMClassifier

from .harness import once, report, warm
from .problems import regression

Work = Callable[[], Any]
Case = tuple[str, Work, Work | None]


def families(X: np.ndarray) -> Iterator[Case]:
    """Fits with standard errors."""
    rng, ones, n = np.random.default_rng(0), sm.add_constant(X), len(X)
    eta = X @ np.linspace(-1, 1, X.shape[1]) / np.sqrt(X.shape[1])
    mu, kinds, links = np.exp(eta / 2), sm.families, sm.families.links
    positive, counts = rng.gamma(3, mu / 3), rng.poisson(rng.gamma(2, mu))
    glms = {
        "gaussian": (jg.gaussian(), kinds.Gaussian(), rng.normal(eta)),
        "probit": (jg.binomial("probit"), kinds.Binomial(links.Probit()), rng.normal(eta) > 0),
        "gamma": (jg.gamma(), kinds.Gamma(links.Log()), positive),
        "inverse Gaussian": (jg.inverse_gaussian(), kinds.InverseGaussian(links.Log()), positive),
        "Tweedie": (jg.tweedie(1.5), kinds.Tweedie(var_power=1.5), positive * (counts > 0)),
    }
    for name, (model, family, y) in glms.items():
        yield name, _fit(model, X, y), lambda y=y, f=family: sm.GLM(y * 1.0, ones, f).fit().bse
    share = 1 / (1 + mu)
    others = {
        "negative binomial": (
            jg.negative_binomial(),
            counts,
            lambda y: sm.NegativeBinomial(y, ones),
        ),
        "zero-inflated Poisson": (
            jg.zero_inflated_poisson(),
            rng.poisson(3 * mu) * (rng.random(n) < 0.7),
            lambda y: sm.ZeroInflatedPoisson(y, ones, ones),
        ),
        "beta": (jg.beta(), rng.beta(9 * share, 9 * (1 - share)), lambda y: BetaModel(y, ones)),
        "ordinal": (
            jg.ordinal(4),
            np.digitize(rng.logistic(eta), [-1, 0, 1]),
            lambda y: OrderedModel(y, X, distr="logit"),
        ),
    }
    for name, (model, y, peer) in others.items():
        yield (
            name,
            _fit(model, X, y),
            lambda y=y, p=peer: p(y).fit(method="bfgs", maxiter=500, disp=0).bse,
        )
    yield "Student t", _fit(jg.student_t(), X, eta + rng.standard_t(4, n)), None


def uses(X: np.ndarray, y: np.ndarray) -> Iterator[Case]:
    """Other ways into a logistic fit, and what follows one."""
    model, ones, groups = jg.logistic(), sm.add_constant(X), np.arange(len(y)) % 50
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y, g=groups % 5)
    formula = "y ~ C(g) + " + " + ".join(frame.columns[:-2])
    fit, peer = jg.fit(model, X, y), sm.Logit(y, ones).fit(disp=0)
    peer_glm = sm.GLM(y, ones, sm.families.Binomial()).fit()
    jitted = jax.jit(lambda X, y: jg.fit(model, X, y).se)

    def under_jit() -> np.ndarray:
        with jax.enable_x64(True):
            return np.asarray(jitted(X, y))

    def logit(**options: Any) -> Work:
        return lambda: sm.Logit(y, ones).fit(disp=0, **options).bse

    def gradient(theta: np.ndarray, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        return closed_forms.gradient("logistic", theta, X, y)

    yield (
        "glm, from a formula",
        lambda: jg.glm(formula, frame, model).se,
        lambda: smf.logit(formula, frame).fit(disp=0).bse,
    )
    yield "GLMClassifier", lambda: GLMClassifier().fit(X, y), logit()
    yield "under jit", under_jit, logit()
    yield "HC1 errors", _fit(model, X, y, cov="HC1"), logit(cov_type="HC1")
    yield (
        "clustered errors",
        _fit(model, X, y, cluster=groups),
        logit(cov_type="cluster", cov_kwds={"groups": groups}),
    )
    yield (
        "fit and summary",
        lambda: str(jg.fit(model, X, y)),
        lambda: str(sm.Logit(y, ones).fit(disp=0).summary()),
    )
    yield "predict", lambda: fit.predict(X), lambda: peer.predict(ones)
    yield "leverage", fit.leverage, peer_glm.get_hat_matrix_diag
    yield "marginal effects", fit.marginal_effects, lambda: peer.get_margeff().margeff_se
    yield "profile intervals", lambda: fit.conf_int(method="profile"), None
    yield "Firth", _fit(model, X, y, firth=True), None
    yield "check", lambda: jg.check(model, X, y, gradient=gradient), None


def _fit(model: jg.Model, X: np.ndarray, y: np.ndarray, **options: Any) -> Work:
    return lambda: jg.fit(model, X, y, **options).se


def _timed(work: Work) -> float:
    once(work)
    return warm(work, 0.3)


def main() -> None:
    warnings.simplefilter("ignore")
    for n, p in ((500, 5), (100_000, 12)):
        X, y = regression("logistic", n, p)
        for name, ours, theirs in (*families(X), *uses(X, y)):
            peers = {"statsmodels": _timed(theirs)} if theirs else {}
            report(f"{name}, {n:,} × {p}", _timed(ours), peers)


if __name__ == "__main__":
    main()
