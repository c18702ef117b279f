"""What follows from the solver that a user names."""

import jax

from ..backend.arrays import Array
from ..status import Status
from .descent import GradientDescent
from .lbfgs import LBFGS
from .newton import Newton
from .search import History, Rules, default_tolerance

Solver = Newton | GradientDescent | LBFGS


def check_solver(solver: object) -> Solver:
    """The solver to use, Newton if none is named."""
    if solver is None:
        return Newton()
    if not isinstance(solver, Solver):
        raise ValueError(
            f"solver must be Newton(), GradientDescent(rate) or LBFGS(), not {solver!r}"
        )
    return solver


def rules_for(solver: Newton | LBFGS | None, point: Array, free: Array) -> Rules:
    """A solver's stopping rules. Descent has none of its own, and passes None."""
    if solver is None:
        return Rules(0, default_tolerance(point), free)
    return Rules(
        solver.max_iter, default_tolerance(point) if solver.tol is None else solver.tol, free
    )


def history_for(solver: Newton | LBFGS, point: Array) -> History | None:
    """Room for the history, if one is wanted."""
    return History.blank(point, solver.max_iter) if solver.history else None


def trimmed(history: History | None, n_iter: int) -> History | None:
    """The history without its unused rows."""
    return jax.tree.map(lambda rows: rows[: n_iter + 1], history)


def complaint(status: Status, n_iter: int, solver: Solver | None) -> str | None:
    """What to tell the user of a solver that failed, if it did.

    Descent and the textbook's Newton take as many steps as the user asked for, so their
    status says that they stopped short, and no warning does.
    """
    counted = isinstance(solver, GradientDescent) or (isinstance(solver, Newton) and solver.exact)
    if status == Status.MAX_ITER and not counted:
        return f"the solver did not converge in {n_iter} iterations; allow it more"
    if status == Status.DIVERGED and isinstance(solver, GradientDescent):
        return "gradient descent diverged; lower the rate, or scale the inputs"
    if status == Status.DIVERGED:
        return (
            f"the solver diverged after {n_iter} iterations: the loss or its derivatives are not "
            "finite there; start from another point"
        )
    if status == Status.STALLED and isinstance(solver, Newton) and not solver.recover:
        return (
            f"the solver did not converge: it stalled after {n_iter} iterations. Leave out "
            "recover=False, to handle dependent columns, separation and boundaries"
        )
    if status == Status.STALLED:
        return (
            f"the solver did not converge: it stalled after {n_iter} iterations. The loss may be "
            "flat, not smooth or unbounded there, or this may be a saddle point"
        )
    return None
