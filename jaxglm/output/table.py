"""A fit's parameters in long form: one row for each, with the extras last."""

import numpy as np

from ..backend.arrays import Array
from ..inference.distributions import critical_value
from ..inference.naming import flat_names
from ..inference.record import FitRecord
from ..status import Status

ParameterTable = dict[str, np.ndarray]
EXTRA = "extra"


def parameter_table(fit: FitRecord, level: float) -> ParameterTable:
    """Columns by name. Those of numbers, and `note`, have the fit's batch dimensions first.

    `predictor` is there if the model has several, and the columns of inference if the fit has
    a covariance. An extra has no test, as zero is seldom its null value.
    """
    layout = fit.description.layout
    k, extras, first, end = layout.predictors, layout.extras, layout.first, layout.n_coefs
    # Each predictor's coefficients go together.
    order = np.r_[np.arange(first, end).reshape(-1, k).T.ravel(), end : end + extras]

    def column(flat: Array) -> np.ndarray:
        return np.asarray(flat)[..., order]

    def of_params(values: Array | None) -> np.ndarray:
        flat = np.reshape(np.asarray(values), (*fit.shape, end - first))
        widths = [(0, 0)] * len(fit.shape) + [(first, extras)]
        return column(np.pad(flat, widths, constant_values=np.nan))

    table = {}
    if np.ndim(fit.params) > len(fit.shape) + 1:
        predictors = [name for name in fit.description.predictor_names for _ in fit.names]
        table["predictor"] = np.array(predictors + [EXTRA] * extras, object)
    table["term"] = np.array([*fit.names * k, *flat_names(fit)[end:]], object)
    table["estimate"] = estimate = column(fit.flat)
    if fit.estimate.cov is not None:
        errors = np.sqrt(column(np.diagonal(fit.estimate.cov, axis1=-2, axis2=-1)))
        df = np.asarray(fit.df_resid)[..., None] if fit.uses_t else None
        reach = critical_value(level, df, errors) * errors
        table["std_error"] = errors
        table["t" if fit.uses_t else "z"] = of_params(fit.statistic)
        table["p_value"] = of_params(fit.pvalues)
        table["lower"], table["upper"] = estimate - reach, estimate + reach
    at_edge = np.asarray(fit.estimate.status)[..., None] == Status.BOUNDARY
    unbounded = column(fit.estimate.separated)
    table["note"] = np.select(
        [column(fit.estimate.aliased), unbounded & at_edge, unbounded],
        ["aliased", "boundary", "separated"],
        "",
    ).astype(object)
    return table


def full_names(table: ParameterTable) -> list[str]:
    """Names that tell the rows apart without headings."""
    if "predictor" not in table:
        return list(table["term"])
    return [f"{p}:{term}" for p, term in zip(table["predictor"], table["term"], strict=True)]
