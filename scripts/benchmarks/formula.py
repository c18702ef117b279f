"""Formula fits with their printed tables, one at a time and as a whole script."""

from statistics import median

import numpy as np
import statsmodels.formula.api as smf

import jaxglm as jg

from . import analysis
from .harness import PROCESSES, in_new_process, note, report, scaled
from .race import ACCURACY, Contest, race

TERMS = ("C(region)", "age", "income", "health", "female", "age:female")


def fit_and_table(n: int, terms: int) -> Contest:
    """The libraries may order their terms differently, so the estimates are compared sorted."""
    rows, formula = analysis.survey(n), "insured ~ " + " + ".join(TERMS[:terms])

    def ours(solver: jg.Newton | None = None) -> np.ndarray:
        fit = jg.glm(formula, rows, jg.logistic(), solver=solver)
        str(fit)
        return np.sort(fit.params)

    def theirs(tol: float) -> np.ndarray:
        fit = smf.logit(formula, rows).fit(disp=0, tol=tol)
        str(fit.summary())
        return np.sort(fit.params)

    return Contest(ours, lambda: ours(jg.Newton(tol=1e-12)), {"statsmodels": theirs})


def whole_script() -> None:
    """The wall time of a process, from Python's start to its exit."""
    times, logliks = {}, {}
    for name in ("jaxglm", "statsmodels"):
        runs = [in_new_process(analysis.__name__, name) for _ in range(PROCESSES)]
        times[name], logliks[name] = median(run[0] for run in runs), np.array(runs[0][1])
    gaps = np.abs(logliks["jaxglm"] / logliks["statsmodels"] - 1)
    assert gaps.max() <= ACCURACY, f"the log-likelihoods differ, most in fit {gaps.argmax()}"
    work = f"a script of {len(gaps)} formula fits and tables, in a new process"
    report(work, times.pop("jaxglm"), times, goal=0.67)
    note(f"the log-likelihoods agree to {gaps.max():.0e}, relatively")


def main() -> None:
    for n in (200, 2000, scaled(20_000)):
        report(f"a formula fit and its table, {n:,} rows", *race(fit_and_table, n, 5), goal=1)
    whole_script()


if __name__ == "__main__":
    main()
