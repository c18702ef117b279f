"""A fit's options: checked, given their defaults, and turned into a `Job`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..api.derivatives import flat_params
from ..backend.control import is_traced
from ..backend.precision import Precision
from ..data.intake import as_numbers
from ..models.derived import Structure, structure_of
from ..models.likelihood import Form, Likelihood
from ..models.model import Model
from ..problem.penalties import Penalty, strengths_of
from ..solvers.choice import Solver, check_solver
from ..solvers.descent import GradientDescent
from ..solvers.lbfgs import LBFGS
from ..solvers.newton import Newton
from .covariance import check_covariance
from .layout import descent_layout
from .specification import Job, Settings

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
    init: Any = None
    cov: str | None = "model"
    firth: bool = False

    @property
    def numbers(self) -> Any:
        """The parts that may be traced."""
        solver = self.solver
        return (
            self.penalty,
            self.init,
            isinstance(solver, GradientDescent) and (solver.rate, solver.key),
        )

    def form_of(self, model: Model) -> Model:
        """The model to fit: under a penalty its symmetric form, if it has one."""
        return model.symmetric if self.penalty is not None and model.symmetric else model


def job_for(
    options: Options, model: Model, likelihood: Likelihood, precision: Precision, columns: int
) -> Job:
    """Check the options against the model. Call it inside the precision's scope."""
    fitted, form = options.form_of(model), likelihood.form
    intercept = bool(options.intercept) and not form.absorbs_intercept
    size = (columns + 1) * form.predictors + form.extras
    if columns + intercept + form.extras == 0:
        raise ValueError("X has no columns and intercept is False, so there is nothing to fit")
    strengths = strengths_of(options.penalty, columns, precision.cast)
    cov = _covariance(options, form.is_likelihood)
    kind = structure_of(likelihood) if cov is not None or options.firth else None
    check_covariance(cov, form, kind)
    has_l1 = strengths is not None and strengths.l1 is not None
    likely = form.is_likelihood
    solver = _l1_solver(options, likely) if has_l1 else _solver(options, likely, size)
    if options.firth:
        _check_firth(options, solver, form, kind)
    has_hessian = isinstance(solver, Newton) or cov is not None or size <= _WIDE
    if has_l1 and not solver.history:
        has_hessian = False  # but for its working set
    if has_hessian:
        _check_size(size, "parameters", "Add a penalty, or pass solver=jg.LBFGS() with cov=None")
    elif strengths is not None:
        _check_size(strengths.bare * form.predictors, "unpenalised parameters", "Penalise more")
    descent = None
    if isinstance(solver, GradientDescent):
        layout = descent_layout(form.predictors, columns, intercept)
        descent = solver.traced(layout.unravel(np.zeros(size, precision.dtype)))
    settings = Settings(
        solver=None if isinstance(solver, GradientDescent) else solver,
        intercept=intercept,
        cov=cov,
        kind=kind,
        has_hessian=has_hessian,
        symmetric=fitted is not model,
        traced=precision.traced,
        firth=bool(options.firth),
    )
    init = _initial_point(options.init, fitted, precision, columns, intercept)
    return Job(likelihood, strengths, init, descent, settings)


def _covariance(options: Options, is_likelihood: bool) -> str | None:
    if options.penalty is None and is_likelihood:
        return options.cov
    if options.cov not in ("model", None):
        what = "a penalised fit" if is_likelihood else "a loss that is no likelihood"
        raise ValueError(f"cov={options.cov!r} does not apply: {what} has no standard errors")
    return None


def _solver(options: Options, is_likelihood: bool, size: int) -> Solver:
    if not is_likelihood:
        if options.solver is None:
            return GradientDescent(1.0, batch_size=1, epochs=1000, shuffle=False)
        if not isinstance(check_solver(options.solver), GradientDescent):
            raise ValueError("solver: this loss is no likelihood, so only GradientDescent fits it")
    if options.solver is None and options.penalty is not None and size > _WIDE:
        return LBFGS()
    return check_solver(options.solver)


def _l1_solver(options: Options, is_likelihood: bool) -> Solver:
    solver = check_solver(options.solver)
    if not is_likelihood:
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


def _check_firth(options: Options, solver: Solver, form: Form, kind: Structure | None) -> None:
    assert kind is not None
    if options.penalty is not None:
        raise ValueError("firth=True is a penalty of its own, so it cannot be used with another")
    if not form.is_likelihood:
        raise ValueError("firth=True does not apply: this loss is no likelihood")
    if not isinstance(solver, Newton) or solver.exact:
        raise ValueError("firth=True needs the default solver, or Newton() without exact=True")
    if not (kind.classes or (kind.affine and form.size == 1)):
        raise ValueError(
            "firth=True needs an expected information, which this model lacks: it has no classes, "
            "and it has extras or a score that is not affine in y"
        )


def _initial_point(
    init: Any, model: Model, precision: Precision, columns: int, intercept: bool
) -> Any:
    """`init` is `params`, or `(params, extra)`, as one point."""
    if init is None:
        return None
    has_extra = isinstance(init, tuple) and len(init) == 2 and isinstance(init[1], Mapping)
    params, extra = init if has_extra else (init, model.extra)
    coefs = flat_params(
        "init", model, precision.cast(as_numbers("init", params)), columns, intercept
    )
    parts = [coefs, model.flat_extra(precision, extra)]
    point = (jnp if any(isinstance(part, jax.Array) for part in parts) else np).concatenate(parts)
    if not is_traced(point) and not np.isfinite(point).all():
        raise ValueError("init must be finite")
    return point
