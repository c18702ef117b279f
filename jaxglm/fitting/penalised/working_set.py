"""Working sets: solve on the columns that seem to matter, then check all the others."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ...backend.control import is_traced, loop, pytree
from ...matrices.rows import Rows
from ...matrices.subset import select_basis, select_columns
from ...problem.objective import Objective, Terms
from ...solvers import proximal, search
from ...solvers.proximal import Proximal
from ...solvers.quadratic import violates
from ...solvers.search import Search, Solution
from ...status import RUNNING, Status

# Up to this many coefficients, all columns are in the working set.
_FEW = 256
# Sizes are few, since each is compiled.
_SIZES = (64, 256, 512, 768, 1024, 1536, 2048, 3072, 4096, 6144, 8000)
_MOST_TRACED = 2048


@pytree
class Part:
    """A working set, and how its last search ended."""

    objective: Objective
    places: Any  # of its coordinates in a whole point, or None if it has them all
    ended: Search | None


@pytree
class Progress:
    """A solution so far. Under another penalty it is a warm start."""

    solution: Solution
    gradient: Array  # of the loss there; needed only where some columns are left out
    part: Part | None = None


def solve(method: Proximal, objective: Objective, progress: Progress) -> Progress:
    """Minimise over all columns. The objective has no penalty, since that is the method's."""
    part, progress = progress.part, _restarted(replace(progress, part=None))
    solution = progress.solution
    if not isinstance(objective.rows, Rows) or len(solution.point) <= _FEW or solution.history:
        part = part or Part(objective, None, None)
        ended = _run(method, part, solution)
        return Progress(ended.solution, progress.gradient, replace(part, ended=ended))

    def with_new_part(progress: Progress) -> Progress:
        progress = replace(progress, part=None)
        return _round(method, objective, progress, _choose(method, objective, progress))

    if part is not None and not _wanting(method, progress, part.places):
        progress = _round(method, objective, progress, part)
    return loop(lambda progress: progress.solution.status == RUNNING, with_new_part, progress)


def _choose(method: Proximal, objective: Objective, progress: Progress) -> Part:
    """The columns in use, and those nearest to being so."""
    rows, terms = objective.rows, objective.terms
    urges, used, wanted = _urges(method, terms, progress)
    k = terms.basis.predictors
    if is_traced(urges):
        size = min(_MOST_TRACED // k, 4 * len(rows) + _FEW)
    else:
        need = k * min(int(wanted) * 1.1, int(used) * 2 + 32)
        size = next((size for size in _SIZES if size >= need + k), _SIZES[-1]) // k
        if used >= size:
            raise ValueError(
                f"penalty: over {_SIZES[-1]:,} coefficients would be in use, and their Hessian is "
                "too large; raise alpha"
            )
    columns, terms, places = _narrowed(terms, urges, min(size, rows.columns))
    rows = rows if size >= rows.columns else select_columns(rows, columns)
    return Part(Objective(rows, terms), places, None)


def _round(method: Proximal, objective: Objective, progress: Progress, part: Part) -> Progress:
    narrow, start = _restricted(method, part.objective.terms, part.places, progress.solution)
    ended = _run(narrow, part, start)
    solution = _widened(ended.solution, part.places, progress.solution.point)
    after = Progress(solution, objective.sums(solution.point).gradient)
    progress = _judged(method, progress, after, part.places)
    # A compiled loop needs a state of one shape, and has no use for the part.
    return progress if is_traced(progress) else replace(progress, part=replace(part, ended=ended))


def _run(method: Proximal, part: Part, solution: Solution) -> Search:
    """Search a working set, from where its last search ended or else from `solution`."""
    rows = part.objective.rows
    at_once = isinstance(rows, Rows) and not rows.threaded
    if part.ended is None:
        # Whether a pass over the rows takes longer than a factor does without LAPACK.
        is_tall = isinstance(rows, Rows) and len(solution.point) ** 2 < 6 * len(rows)
        uses_lapack = at_once or not is_tall
        state = proximal.start(solution.point, solution.history, solution.n_iter, uses_lapack)
    else:
        state = proximal.resume(method, part.ended, solution.n_iter)
    return (_run_at_once if at_once else search.run)(method, part.objective, state)


_run_at_once = jax.jit(search.run)


@jax.jit
def _restarted(progress: Progress) -> Progress:
    solution = replace(progress.solution, status=jnp.int32(RUNNING), n_iter=jnp.int32(0))
    return Progress(solution, progress.gradient)


@jax.jit
def _wanting(method: Proximal, progress: Progress, places: Array) -> Array:
    """Whether some coordinate outside the working set breaks the optimality conditions."""
    wrong = violates(progress.gradient, method.l1) | (progress.solution.point != 0)
    return (wrong & method.rules.free).at[places].set(False).any()


@jax.jit
def _urges(method: Proximal, terms: Terms, progress: Progress) -> tuple[Array, Array, Array]:
    """Each column's claim to a place, and how many are in use, and in use or wanted."""
    in_use = (progress.solution.point != 0) | (method.l1 == 0)
    urges = jnp.where(in_use, jnp.inf, jnp.abs(progress.gradient) / method.l1)
    urges = terms.basis.split(jnp.where(method.rules.free, urges, -1))[0][1:].max(axis=1)
    return urges, jnp.isinf(urges).sum(), (urges > 1).sum()


@partial(jax.jit, static_argnums=2)
def _narrowed(terms: Terms, urges: Array, size: int) -> tuple[Array, Terms, Array]:
    columns = jnp.sort(jax.lax.top_k(urges, size)[1])
    basis, places = select_basis(terms.basis, columns, terms.likelihood.form.extras)
    return columns, replace(terms, basis=basis), places


@jax.jit
def _restricted(
    method: Proximal, terms: Terms, places: Array, solution: Solution
) -> tuple[Proximal, Solution]:
    rules = replace(method.rules, free=method.rules.free[places], view=terms.basis)
    narrow = replace(method, rules=rules, l1=method.l1[places], l2=method.l2[places])
    start = replace(solution, point=solution.point[places])
    return replace(narrow, secant=len(places) <= 2 * _FEW), start


@jax.jit
def _widened(solution: Solution, places: Array, like: Array) -> Solution:
    return replace(solution, point=jnp.zeros_like(like).at[places].set(solution.point))


@jax.jit
def _judged(method: Proximal, before: Progress, progress: Progress, places: Array) -> Progress:
    """Go on if the working set has converged but another column is wanted."""
    solution = progress.solution
    more = (solution.status == Status.CONVERGED) & _wanting(method, progress, places)
    # A round that takes no step counts as one, so that a set which cannot grow comes to an end.
    n_iter = jnp.maximum(solution.n_iter, before.solution.n_iter + more)
    status = jnp.where(n_iter < method.rules.max_iter, RUNNING, Status.MAX_ITER)
    status = jnp.where(more, status, solution.status).astype(jnp.int32)
    return replace(progress, solution=replace(solution, status=status, n_iter=n_iter))
