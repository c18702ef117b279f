"""`check`, `check_function` and `derive`. What they need is imported on first use."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from ..backend.arrays import PyTree
from ..backend.optional import require
from ..backend.precision import HOST
from ..data.intake import as_numbers, find_fault, take_in
from ..matrices.sparse import Sparse
from ..models.model import Function, Model, as_model
from .function_target import FunctionTarget
from .model_target import ModelTarget
from .probes import probes_for
from .report import Report
from .target import NAMES, Target
from .trial import Trial

if TYPE_CHECKING:
    from .symbolic.derivation import Derivation


def check(
    model: Model | Function,
    X: object,
    y: object,
    *,
    value: Function | None = None,
    gradient: Function | None = None,
    hessian: Function | None = None,
    of: str = "nll",
    reduction: str = "sum",
    at: object = None,
    intercept: bool = True,
) -> Report:
    """Compare formulas worked out by hand with autodiff, and name any mistake.

    Args:
        model: A `Model`, or a function `nll(eta, y)`.
        X: The design matrix, without a column of ones.
        y: The responses.
        value: `fn(params, X, y)`, compared up to a constant. Each formula gets float64 arrays,
            X with its leading ones, and any subset of the rows. With extras, `params` is flat.
        gradient: The same, shaped as `params`.
        hessian: The same, square or shaped `params.shape * 2`.
        of: "nll" for formulas of −ℓ, or "loglik" for formulas of ℓ.
        reduction: "sum" or "mean" over the rows, or "row" for `fn(params, x, y)` of one row.
        at: Parameters at which to compare, besides the seeded points.
        intercept: Whether X gets a leading column of ones.
    """
    for name, given, options in (
        ("of", of, ("nll", "loglik")),
        ("reduction", reduction, ("sum", "mean", "row")),
    ):
        if given not in options:
            raise ValueError(f"{name} must be one of {list(options)}, not {given!r}")
    model = as_model(model)
    point = None if at is None else np.array(as_numbers("at", at), float)
    if point is not None:
        model = model.taking(point.shape[1:])
    with _quiet_float64():
        target = _model_target(model, X, y, intercept)
        target.probes = probes_for(target, point)
        subject = f"{model.name} on {target.rows} rows"
        return _report(subject, target, (value, gradient, hessian), of, reduction)


def check_function(
    fn: Function,
    x0: PyTree,
    *,
    args: tuple[PyTree, ...] = (),
    gradient: Function | None = None,
    hessian: Function | None = None,
) -> Report:
    """`check` for any scalar JAX function `fn(x, *args)`, at `x0` and at points around it.

    `x0` is an array or a pytree. The formulas take the arguments that `fn` takes.
    """
    if not isinstance(args, tuple | list):
        raise ValueError("args must be a tuple of further arguments, such as args=(X, y)")
    with _quiet_float64():
        target = FunctionTarget(fn, x0, tuple(args))
        return _report(getattr(fn, "__name__", "function"), target, (None, gradient, hessian))


def derive(model: Model | Function) -> Derivation:
    """One row's NLL, score and curvature as SymPy expressions. Needs the extra `symbolic`."""
    require("sympy", "symbolic")
    from .symbolic.derivation import Derivation

    model = as_model(model)
    with _quiet_float64():
        return Derivation(model.name, model.traced())


def _report(
    subject: str, target: Target, formulas: tuple[Function | None, ...], *convention: str
) -> Report:
    from .verdict import judge

    given = {order: formula for order, formula in enumerate(formulas) if formula is not None}
    if not given:
        raise ValueError("there is nothing to check: give a formula, such as gradient=")
    trials = [Trial(target, formula, order, *convention) for order, formula in given.items()]
    verdicts = {NAMES[trial.order]: judge(trial) for trial in trials}
    return Report(f"{subject}, at {len(target.probes)} points", verdicts)


@contextmanager
def _quiet_float64() -> Iterator[None]:
    """Overflow is expected at far points, and the report speaks of it."""
    with HOST.scope(), np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        yield


def _model_target(model: Model, X: object, y: object, intercept: bool) -> ModelTarget:
    """The inputs, checked as `fit` checks them, in plain float64 arrays."""
    data, likelihood = take_in(model, X, y), model.traced()
    codes = np.array(data.y, float)
    if fault := find_fault(data, model, likelihood):
        raise ValueError(fault)
    intercept = intercept and not model.form.absorbs_intercept
    dense = data.X.toarray() if isinstance(data.X, Sparse) else np.asarray(data.X, float)
    X = np.column_stack([np.ones((len(codes), int(intercept))), dense])
    if not X.size:
        raise ValueError("X has no columns and there is no intercept, so there is nothing to check")
    # A formula may index with whole numbers, and gets class labels as the user knows them.
    if model.classes:
        shown = np.array(model.classes)[codes.astype(int)]
    else:
        shown = codes.astype(np.int64) if data.y.dtype.kind in "biu" else codes
    return ModelTarget(likelihood, X, codes, shown, intercept)
