"""Public data sets against R. scripts/r_reference.R records the numbers, each with its call."""

import json
from functools import cache
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from statsmodels import datasets

import jaxglm as jg

R = json.loads((Path(__file__).parent / "r_reference.json").read_text())


def weibull(eta, y, log_shape):
    time, event = y
    z = jnp.exp(log_shape) * (jnp.log(time) - eta)
    return jnp.exp(z) - event * (z + log_shape - jnp.log(time))


WEIBULL = jg.Model(weibull, responses=2, extra={"log_shape": 0.0})
STAR98 = "NABOVE/(NABOVE+NBELOW) ~ LOWINC PERASIAN AVYRSEXP", {"weights": "NABOVE+NBELOW"}
# Each case: the model, "responses ~ columns" as pandas expressions, and any other arguments.
CASES = {
    "spector_logit": (jg.logistic(), "GRADE ~ GPA TUCE PSI"),
    "spector_probit": (jg.binomial("probit"), "GRADE ~ GPA TUCE PSI"),
    "star98": (jg.binomial("cloglog"), *STAR98),
    "star98_quasi": (jg.quasibinomial(), *STAR98),
    "cpunish": (jg.poisson(), "EXECUTIONS ~ INCOME PERPOVERTY SOUTH"),
    "cancer": (jg.quasipoisson(), "cancer ~ log(population)", {"offset": "log(population)"}),
    "scotland": (jg.gamma("inverse"), "YES ~ COUTAX UNEMPF MOR"),
    "engel": (jg.gamma(), "foodexp ~ log(income)"),
    "strikes": (jg.inverse_gaussian(), "duration ~ iprod"),
    "longley": (jg.gaussian(), "TOTEMP ~ GNPDEFL GNP UNEMP ARMED POP YEAR"),
    "stackloss": (jg.gaussian(), "STACKLOSS ~ AIRFLOW WATERTEMP ACIDCONC"),
    "ccard": (jg.tweedie(1.5), "AVGEXP ~ AGE INCOME OWNRENT"),
    "grunfeld": (jg.gaussian(), "invest ~ value capital"),
    "committee": (jg.negative_binomial(), "BILLS104 ~ SIZE STAFF PRESTIGE"),
    "anes96_zeros": (jg.zero_inflated_poisson(), "TVnews ~ age educ"),
    "fair": (jg.ordinal(classes=[1, 2, 3, 4, 5]), "rate_marriage ~ religious children"),
    "anes96_parties": (jg.softmax(7), "PID ~ selfLR educ"),
    "heart": (WEIBULL, "survival censors ~ age"),
    "statecrime": (jg.beta(), "poverty/100 ~ hs_grad urban"),
}


@cache
def data(name):
    return getattr(datasets, name.split("_")[0]).load_pandas().data


def arguments(name):
    model, formula, *more = CASES[name]
    y, X = (np.column_stack([data(name).eval(e) for e in s.split()]) for s in formula.split("~"))
    return model, X, y, {k: data(name).eval(e).to_numpy() for m in more for k, e in m.items()}


@cache
def fitted(name, cov="model", cluster=None):
    model, X, y, more = arguments(name)
    cluster = None if cluster is None else data(name)[cluster].to_numpy()
    return jg.fit(model, X, y, cov=cov, cluster=cluster, **more)


def score_pvalue(name):
    model, X, y, _ = arguments(name)
    return jg.score_test(jg.fit(model, X[:, :1], y), fitted(name)).pvalue


def ours(name, quantity):
    fit = fitted(name)
    special = {
        "leverage": fit.leverage,
        "cooks_distance": fit.cooks_distance,
        "deviance_residuals": fit.residuals,
        "profile": lambda: fit.conf_int(method="profile"),
        "mean_se": lambda: fit.predict_interval(arguments(name)[1]).se,
        "drops": lambda: jg.anova(fit)["drop"][1:],
        "drop_pvalues": lambda: jg.anova(fit)["pvalue"][1:],
        "score": lambda: score_pvalue(name),
        "clustered": lambda: fitted(name, cluster="firm").se,
        "clustered_HC1": lambda: fitted(name, "HC1", "firm").se,
    }
    if quantity in special:
        return special[quantity]()
    if quantity.startswith("HC"):
        return fitted(name, quantity).se
    if quantity in ("pearson", "response", "working", "standardized"):
        return fit.residuals(quantity)
    return fit.extra[quantity] if quantity in fit.extra else getattr(fit, quantity)


@pytest.mark.parametrize("name", CASES)
def test_matches_r(name):
    assert fitted(name).converged
    for quantity, recorded in R[name].items():
        if quantity != "m":
            expected = np.atleast_1d(recorded["value"])
            found = np.atleast_1d(ours(name, quantity))[: len(expected)]  # R's may be the first few
            np.testing.assert_allclose(found, expected, rtol=1e-5, err_msg=recorded["call"])
