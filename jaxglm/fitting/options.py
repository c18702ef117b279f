"""A fit's options: checked, and turned into a specification and an algorithm."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..backend.arrays import Array, PyTree
from ..backend.control import is_traced
from ..backend.precision import Precision
from ..data.intake import as_numbers
from ..models.likelihood import Likelihood
from ..models.model import Model
from ..problem.layout import Layout
from ..problem.penalties import Penalty, strengths_of
from ..solvers.choice import Solver, check_solver
from ..solvers.descent import GradientDescent
from ..solvers.lbfgs import LBFGS
from ..solvers.newton import Newton
from .algorithm import Algorithm
from .covariance import check_covariance
from .descent import DescentFit
from .firth import FirthFit
from .lbfgs import CheckedLBFGSFit, WideLBFGSFit
from .newton import NewtonFit, TextbookFit
from .penalised.lasso import LassoFit
from .specification import Specification

# A Hessian of this order takes 0.5 GB, and a fit holds several such matrices.
MOST_PARAMETERS = 8000
# Past this order, a fit that needs no Hessian is faster without one.
_WIDE = 2000


@dataclass(frozen=True)
class Options:
    """The options of `fit` that are not data."""

    intercept: bool = True
    penalty: Penalty | None = None
    solver: Solver | None = None
    init: PyTree = None
    cov: str | None = "model"
    firth: bool = False

    @property
    def numbers(self) -> PyTree:
        """The parts that may be traced."""
        solver = self.solver
        descent = isinstance(solver, GradientDescent) and (solver.rate, solver.key)
        return self.penalty, self.init, descent

    def form_of(self, model: Model) -> Model:
        """The model to fit: under a penalty its symmetric form, if it has one."""
        return model.symmetric if self.penalty is not None and model.symmetric else model


def specify(
    options: Options, model: Model, likelihood: Likelihood, precision: Precision, columns: int
) -> Specification:
    """Check the options against the model. Call it inside the precision's scope."""
    fitted, layout = options.form_of(model), Layout.of(likelihood.form, columns, options.intercept)
    if layout.first == layout.size:
        raise ValueError("X has no columns and intercept is False, so there is nothing to fit")
    strengths = strengths_of(options.penalty, columns, precision.cast)
    cov = _covariance(options, likelihood)
    init = None if options.init is None else _initial_point(options.init, fitted, precision, layout)
    return Specification(likelihood, layout, strengths, init, cov, symmetric=fitted is not model)


def choose(options: Options, spec: Specification) -> Algorithm:
    """The one place where the algorithm is decided."""
    layout, strengths = spec.layout, spec.strengths
    has_l1 = strengths is not None and strengths.l1 is not None
    solver = _l1_solver(options, spec) if has_l1 else _solver(options, spec)
    if options.firth:
        _check_firth(options, solver, spec.likelihood)
    has_hessian = isinstance(solver, Newton) or spec.cov is not None or layout.size <= _WIDE
    if has_hessian and (solver.history or not has_l1):  # a lasso's is only of its working set
        _check_size(
            layout.size, "parameters", "Add a penalty, or pass solver=jg.LBFGS() with cov=None"
        )
    elif strengths is not None:
        _check_size(
            strengths.unpenalised * layout.predictors, "unpenalised parameters", "Penalise more"
        )
    if isinstance(solver, GradientDescent):
        zero = np.zeros(layout.size, spec.likelihood.dtype)
        return DescentFit(solver.traced(layout.unravel(zero)), has_hessian)
    if isinstance(solver, LBFGS):
        return CheckedLBFGSFit(solver) if has_hessian else WideLBFGSFit(solver)
    if has_l1:
        return LassoFit(solver)
    if options.firth:
        return FirthFit(solver)
    return TextbookFit(solver) if solver.exact else NewtonFit(solver)


def _covariance(options: Options, likelihood: Likelihood) -> str | None:
    is_likelihood = likelihood.form.is_likelihood
    if options.penalty is None and is_likelihood:
        if options.cov is not None:
            check_covariance(options.cov, likelihood)
        return options.cov
    if options.cov not in ("model", None):
        what = "a penalised fit" if is_likelihood else "a loss that is no likelihood"
        raise ValueError(f"cov={options.cov!r} does not apply: {what} has no standard errors")
    return None


def _solver(options: Options, spec: Specification) -> Solver:
    if not spec.likelihood.form.is_likelihood:
        if options.solver is None:
            return GradientDescent(1.0, batch_size=1, epochs=1000, shuffle=False)
        if not isinstance(check_solver(options.solver), GradientDescent):
            raise ValueError("solver: this loss is no likelihood, so only GradientDescent fits it")
    if options.solver is None and options.penalty is not None and spec.layout.size > _WIDE:
        return LBFGS()
    return check_solver(options.solver)


def _l1_solver(options: Options, spec: Specification) -> Solver:
    solver = check_solver(options.solver)
    if not spec.likelihood.form.is_likelihood:
        raise ValueError("penalty: this loss is no likelihood, so it takes no L1 term; use Ridge")
    if not isinstance(solver, Newton) or solver.exact:
        name = "Newton(exact=True)" if isinstance(solver, Newton) else type(solver).__name__
        raise ValueError(
            f"solver: {name} cannot give the exact zeros of an L1 penalty; leave solver out"
        )
    return solver


def _check_size(size: int, what: str, advice: str) -> None:
    if size > MOST_PARAMETERS:
        raise ValueError(
            f"this fit has {size:,} {what}, so its Hessian would take {size**2 * 8e-9:,.1f} GB; "
            f"the limit is {MOST_PARAMETERS:,}. {advice}"
        )


def _check_firth(options: Options, solver: Solver, likelihood: Likelihood) -> None:
    form, structure = likelihood.form, likelihood.structure
    if options.penalty is not None:
        raise ValueError("firth=True is a penalty of its own, so it cannot be used with another")
    if not form.is_likelihood:
        raise ValueError("firth=True does not apply: this loss is no likelihood")
    if not isinstance(solver, Newton) or solver.exact:
        raise ValueError("firth=True needs the default solver, or Newton() without exact=True")
    if not (structure.classes or (structure.affine and form.size == 1)):
        raise ValueError(
            "firth=True needs an expected information, which this model lacks: it has no classes, "
            "and it has extras or a score that is not affine in y"
        )


def _initial_point(init: PyTree, model: Model, precision: Precision, layout: Layout) -> Array:
    """`init` is `params`, or `(params, extra)`, as one point."""
    has_extra = isinstance(init, tuple) and len(init) == 2 and isinstance(init[1], Mapping)
    params, extra = init if has_extra else (init, model.extra)
    params = precision.cast(as_numbers("init", params))
    point = layout.from_params("init", params, model.flat_extra(precision, extra))
    if is_traced(point):
        return point
    if not np.isfinite(point).all():
        raise ValueError("init must be finite")
    return np.asarray(point)
