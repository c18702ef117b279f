"""An analyst's script of 23 formula fits, in jaxglm or in statsmodels, which `formula.py` times.

It prints each fit's table, and then a line of all the log-likelihoods.
"""

import json
import sys
from collections.abc import Iterator

import numpy as np
import pandas as pd


def survey(n: int) -> pd.DataFrame:
    """People, whether they are insured, and their counts of visits and of nights in hospital."""
    rng = np.random.default_rng(n)
    age, income, health = rng.normal(size=(3, n))
    female, region = rng.integers(2, size=n), rng.integers(4, size=n)
    eta = 0.3 * age + 0.2 * income - 0.4 * health + 0.2 * female + 0.1 * region
    return pd.DataFrame(
        {
            "age": age,
            "income": income,
            "health": health,
            "female": female,
            "region": np.array(["east", "north", "south", "west"])[region],
            "insured": (rng.logistic(size=n) < eta).astype(int),
            "visits": rng.poisson(rng.gamma(2, np.exp(eta) / 2)),
            "nights": rng.poisson(np.exp(1 + eta / 2)) * (rng.logistic(size=n) < 0.5 + age / 2),
        }
    )


def steps() -> Iterator[tuple[str, str, pd.DataFrame]]:
    """The family, formula and rows of each fit."""
    pilot, people = survey(600), survey(20_000)
    trimmed, women = people[people.income.abs() < 2], people[people.female == 1]
    north, old = people[people.region == "north"], people[people.age > 2]
    few = "age + income"
    more = f"{few} + health"
    full = f"{more} + female + C(region)"
    for terms in ("age", few, more):
        yield "logistic", f"insured ~ {terms}", pilot
    yield "logistic", f"insured ~ {full}", people
    yield "logistic", f"insured ~ {full} + age:female + I(age**2)", people
    yield "logistic", f"insured ~ {full}", trimmed
    yield "logistic", f"insured ~ {more} + C(region)", women
    yield "logistic", f"insured ~ {more}", old
    yield "probit", f"insured ~ {more}", pilot
    yield "probit", f"insured ~ {full}", people
    yield "probit", f"insured ~ {more} + female", north
    for terms in (few, more):
        yield "poisson", f"visits ~ {terms}", pilot
    yield "poisson", f"visits ~ {full}", people
    yield "poisson", f"visits ~ {full} + insured", people[people.visits < 15]
    yield "poisson", f"nights ~ {more}", north
    yield "negative binomial", f"visits ~ {more}", pilot
    yield "negative binomial", f"visits ~ {full}", people
    yield "negative binomial", f"visits ~ {full} + insured", trimmed
    yield "negative binomial", f"visits ~ {more} + C(region)", women
    yield "zero-inflated Poisson", f"nights ~ {few}", pilot
    yield "zero-inflated Poisson", f"nights ~ {more}", north
    yield "zero-inflated Poisson", f"nights ~ {more} + female", people


def with_jaxglm(family: str, formula: str, rows: pd.DataFrame) -> float:
    import jaxglm as jg

    model = {
        "logistic": jg.logistic,
        "probit": lambda: jg.binomial("probit"),
        "poisson": jg.poisson,
        "negative binomial": jg.negative_binomial,
        "zero-inflated Poisson": jg.zero_inflated_poisson,
    }[family]()
    fit = jg.glm(formula, rows, model)
    print(fit)
    return float(fit.loglik)


def with_statsmodels(family: str, formula: str, rows: pd.DataFrame) -> float:
    import statsmodels.formula.api as smf
    from statsmodels.discrete.count_model import ZeroInflatedPoisson

    model = {
        "logistic": smf.logit,
        "probit": smf.probit,
        "poisson": smf.poisson,
        "negative binomial": smf.negativebinomial,
        "zero-inflated Poisson": smf.poisson,
    }[family](formula, rows)
    if family == "zero-inflated Poisson":  # with the same terms in both parts, as ours has
        X = model.data.orig_exog
        model = ZeroInflatedPoisson(model.data.orig_endog, X, exog_infl=X)
    fit = model.fit(disp=0, maxiter=500)
    print(fit.summary())
    return float(fit.llf)


if __name__ == "__main__":
    analyse = {"jaxglm": with_jaxglm, "statsmodels": with_statsmodels}[sys.argv[1]]
    print(json.dumps([analyse(*step) for step in steps()]))
