"""`glm`: a fit from a formula and a data frame."""

import sys
from collections import ChainMap
from dataclasses import replace

from numpy.typing import ArrayLike

from ..backend.arrays import PyTree
from ..backend.optional import require
from ..fitting.options import Options
from ..models.model import Function, Model, as_model
from .fit import fit_data
from .result import Fit


def glm(
    formula: str,
    data: object,
    model: Model | Function,
    *,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    cluster: ArrayLike | None = None,
    **fit_options: PyTree,
) -> Fit:
    """Fit a formula such as `"y ~ x + C(g)"`, leaving out the rows that lack a value.

    Args:
        formula: It is run as Python code, and sees the caller's variables.
        data: A pandas, Polars or Arrow frame, or a dict of columns.
        model: A `Model`, or any function `nll(eta, y)` of one row.
        weights: A column's name, or one value for each row. So are `offset` and `cluster`.
        **fit_options: `penalty`, `solver`, `init`, `cov` and `firth`, as in `fit`.
    """
    require("formulaic", "formula")
    from ..data.formula.rows import take_formula

    if "intercept" in fit_options:
        raise ValueError("the formula decides the intercept: write 'y ~ x - 1' for none")
    model, options = as_model(model), Options(**fit_options)
    caller = sys._getframe(1)
    rows, intercept = take_formula(
        formula,
        data,
        options.form_of(model),
        {"weights": weights, "offset": offset, "cluster": cluster},
        ChainMap(caller.f_locals, caller.f_globals),
        all_levels=options.penalty is not None,
    )
    return fit_data(model, rows, replace(options, intercept=intercept))
