"""What a summary says below its table."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from ..inference.record import FitRecord
from ..status import Status
from .numbers import total

_STATISTICS = {"log-likelihood": "loglik", "deviance": "deviance", "AIC": "aic", "BIC": "bic"}
_MOST_LEVELS = 12
_UNFINISHED = "The solver did not reach the optimum, so none of these numbers can be relied on."
_ABOUT_STATUS = {
    Status.CONVERGED: None,
    Status.SEPARATED: "Separated coefficients have no finite estimate. The others are those of "
    "the limit.",
    Status.BOUNDARY: "The optimum is on the boundary. The estimates are the limit, and the usual "
    "standard errors and tests may not hold.",
    Status.INVALID_INPUT: "The data held a value that is missing or out of range.",
}


def facts_of(fit: FitRecord) -> Iterator[tuple[str, str]]:
    """A single fit's statistics, less those that its model lacks."""
    steps = f"{fit.n_iter:,} iteration{'s' * (fit.n_iter != 1)}"
    yield "status", f"{status_name(int(fit.status))}, {steps}"
    dropped = fit.description.dropped
    yield "rows", f"{fit.n_obs:,}" + f" ({dropped:,} dropped for missing values)" * bool(dropped)
    if fit.status == Status.INVALID_INPUT:
        return
    if fit.description.penalised:
        yield "nonzero", f"{np.count_nonzero(fit.coef):,} of {np.size(fit.coef):,} coefficients"
    elif fit.likelihood.form.is_likelihood:
        yield "residual df", f"{fit.df_resid:,}"
    if fit.estimate.cov is not None:
        yield "covariance", _covariance(fit)
        if fit.uses_t and fit.dispersion is not None:
            yield "dispersion", total(float(fit.dispersion))
    for label, name in _STATISTICS.items():
        with suppress(ValueError):
            yield label, total(getattr(fit, name))


def batch_facts_of(fit: FitRecord) -> Iterator[tuple[str, str]]:
    """How the fits of a batch ended."""
    counts = sorted(Counter(np.ravel(fit.status).tolist()).items())
    yield "status", ", ".join(f"{n:,} {status_name(status)}" for status, n in counts)


def notes_of(fit: FitRecord) -> Iterator[str]:
    """How the response was coded, and whatever limits the reading of the table."""
    description = fit.description
    if levels := description.coding.levels:
        codes = [f"{level} = {code}" for code, level in enumerate(levels[:_MOST_LEVELS])]
        more = ", ..." * (len(levels) > _MOST_LEVELS)
        yield f"The response is coded {', '.join(codes)}{more}."
    if fit.model.symmetric and description.classes:
        yield f"The reference class is {description.classes[-1]}."
    if description.has_offset:
        yield "The fit has an offset."
    if description.firth:
        yield "The estimates have Firth's reduction of bias."
    if description.penalised:
        yield "The fit is penalised, so it has no standard errors."
    elif not fit.likelihood.form.is_likelihood:
        yield "The loss is no likelihood, so there are no standard errors."
    elif fit.estimate.cov is None:
        yield "Standard errors were not computed."
    if fit.shape:
        yield "Index the batch for one fit's table. summary().frame() holds them all."
        return
    if np.any(fit.aliased):
        yield "Aliased columns depend linearly on earlier ones, and were dropped."
    if note := _ABOUT_STATUS.get(Status(int(fit.status)), _UNFINISHED):
        yield note


def status_name(status: int) -> str:
    return Status(status).name.lower().replace("_", " ")


def _covariance(fit: FitRecord) -> str:
    kind, coding = str(fit.description.cov), fit.description.coding
    name = {"model": "model-based", "observed": "observed information"}.get(kind, kind)
    return name + ", clustered" * coding.clustered
