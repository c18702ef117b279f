"""Newton's method with a new Hessian at every point: damped, whitened, and the textbook's."""

from dataclasses import dataclass

from ..backend.arrays import Array, Flag, Scalar, namespace
from ..backend.control import pytree, static
from ..backend.linalg import dot, downhill_root, inverse_root, moving, restrict, solve, variances
from ..backend.tolerances import epsilon
from ..problem.objective import Sums
from ..status import Status, first_status
from . import search
from .curvature import Curvature
from .problem import Problem, TwiceDifferentiable
from .search import History, Rules, Search, Solution
from .settings import check_count, check_tolerance


@dataclass(frozen=True)
class Newton:
    """Newton's method with a line search, the default solver.

    Args:
        max_iter: The most iterations.
        tol: The error allowed, relative to the largest parameter. The default suits the
            precision.
        exact: Take the textbook's steps, θ − H⁻¹g, with no damping or approximation.
        history: Record each iterate and its loss.
        recover: Whether to handle dependent columns, separation and boundaries. Without that a
            traced fit compiles far sooner, and a fit that needs it is never `CONVERGED`.
    """

    max_iter: int = 300
    tol: float | None = None
    exact: bool = False
    history: bool = False
    recover: bool = True

    def __post_init__(self) -> None:
        check_count("max_iter", self.max_iter, least=0)
        check_tolerance(self.tol)


@pytree
class Damped:
    """Newton's steps, shortened until the loss falls. If `wary`, a doubtful Hessian stalls it."""

    rules: Rules
    wary: bool = static(default=False)

    def accepts(self, state: Search, sums: Sums) -> Flag:
        return search.falls_enough(state, sums)

    def turn(self, before: Search, state: Search, sums: Sums) -> Search:
        curvature = state.memory.renewed(sums.hessian, self.rules.free)
        return directed(self.rules, state._replace(memory=curvature), curvature, self.wary)

    def advance(self, problem: Problem, state: Search) -> Search:
        return search.step(self, state, problem.sums(state.trial, hessian=True))


@pytree
class Whitened:
    """Each Hessian is summed in the basis that whitens the last, which keeps its small directions.

    `anchor` is a matrix A with AᵀA the Hessian at the start. The search stalls once the
    curvature along its step has fallen to `flat` of what it was there.
    """

    rules: Rules
    anchor: Array
    flat: Scalar

    def accepts(self, state: Search, sums: Sums) -> Flag:
        return search.falls_enough(state, sums)

    def turn(self, before: Search, state: Search, sums: Sums) -> Search:
        xp, basis = namespace(sums.hessian), state.memory.root
        stretch = self.anchor @ basis
        # A floor under the curvature stops rounding from driving the flattest directions.
        floored = sums.hessian + self.flat / 30 * stretch.T @ stretch
        root, definite = downhill_root(floored, moving(basis))
        root = basis @ root
        inflation = (variances(root) * variances(self.anchor.T)).max()
        curvature = state.memory._replace(root=root, definite=definite, inflation=inflation)
        state = aimed(self.rules, state._replace(memory=curvature), curvature)
        # Nearly dependent columns make a point large, and any step small beside it.
        images = xp.array([state.direction, state.point]) @ self.anchor.T
        stride, reach = dot(images, images)
        size = xp.fmax(state.size, xp.sqrt(stride / (reach + xp.abs(state.start_value))))
        # A flat direction that promises a large fall is a slope that leads to an edge, not a drift.
        drifting = -state.slope < xp.minimum(self.flat * stride, state.magnitude)
        return _settled(self.rules, state._replace(size=size), curvature, drifting)

    def advance(self, problem: Problem, state: Search) -> Search:
        return search.step(self, state, problem.sums(state.trial, True, state.memory.root))


@pytree
class Textbook:
    """θ − H⁻¹g, whatever comes of it."""

    rules: Rules

    def accepts(self, state: Search, sums: Sums) -> Flag:
        return True

    def turn(self, before: Search, state: Search, sums: Sums) -> Search:
        curvature = state.memory.renewed(sums.hessian, self.rules.free)
        direction = -solve(restrict(sums.hessian, self.rules.free), state.gradient)
        state = state._replace(memory=curvature)
        state = search.aim(self.rules, state, direction, curvature.least_variance)
        return _settled(self.rules, state, curvature, False)

    def advance(self, problem: Problem, state: Search) -> Search:
        state = search.step(self, state, problem.sums(state.trial, hessian=True))
        status = first_status((state.blocked, Status.DIVERGED), otherwise=state.status)
        return state._replace(status=status)


def start(point: Array, free: Array, history: History | None = None) -> Search:
    """A Newton search from `point`, with no Hessian yet."""
    return search.begin(point, Curvature.unknown(point, free), history)


def aimed(rules: Rules, state: Search, curvature: Curvature) -> Search:
    """The state with the direction that this curvature gives."""
    return search.aim(rules, state, -curvature.solve(state.gradient), curvature.least_variance)


def directed(rules: Rules, state: Search, curvature: Curvature, wary: bool) -> Search:
    """`aimed` and settled, for the exact curvature at the state's point."""
    state = aimed(rules, state, curvature)
    broken = ~namespace(state.direction).isfinite(state.direction).all(axis=-1)
    return _settled(rules, state, curvature, broken | curvature.is_doubtful if wary else broken)


def exact_root(problem: TwiceDifferentiable, point: Array, basis: Array) -> Array:
    """The root of the inverse Hessian at `point`, within the span of `basis`."""
    return basis @ inverse_root(problem.hessian(point, basis), moving(basis))


def confirms(problem: Problem, rules: Rules, point: Array, start_value: Array) -> Array:
    """Whether one Newton step shows `point` to be a minimum, to a few digits short of full."""
    sums, state = problem.sums(point, hessian=True), start(point, rules.free)
    gradient = namespace(sums.gradient).where(rules.free, sums.gradient, 0)
    state = state._replace(value=sums.value, gradient=gradient, start_value=start_value)
    curvature = state.memory.renewed(sums.hessian, rules.free)
    return curvature.definite & (aimed(rules, state, curvature).size <= rules.tol ** (2 / 3))


def confirmed(problem: Problem, rules: Rules, state: Search) -> Solution:
    """The end of a search that formed no Hessian, judged by one."""
    sound = confirms(problem, rules, state.point, state.start_value)
    doubted = state.status == Status.CONVERGED
    cases = (sound, Status.CONVERGED), (doubted, Status.STALLED)
    return state.solution._replace(status=first_status(*cases, otherwise=state.status))


def _settled(rules: Rules, state: Search, curvature: Curvature, stalled: Flag) -> Search:
    still = search.is_negligible(rules, state, 1e3 * epsilon(state.point) * curvature.inflation)
    # A step that vanishes where the Hessian is not positive definite has found no minimum.
    return search.settle(rules, state, still, stalled | (still & ~curvature.definite))
