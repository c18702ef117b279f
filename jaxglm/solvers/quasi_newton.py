"""Newton's method for costly Hessians: BFGS updates of an old one, for as long as they serve.

Only the gradient decides the answer, so the Hessian may be old, rough or from a sample.
"""

from typing import NamedTuple

import numpy as np

from ..backend.arrays import Array, Flag, Scalar, namespace
from ..backend.control import loop, pytree, select, when
from ..problem.objective import Sums
from . import newton, search
from .curvature import Curvature
from .problem import OverRows
from .search import History, Rules, Search

# At this variance inflation, float32 still leaves a Hessian two or three digits.
_ROUGH_INFLATION = 1e4


class _Memory(NamedTuple):
    curvature: Curvature
    stale: Array
    stride: Array  # the next rough Hessian is from one row in so many; 0 asks for an exact one


@pytree
class QuasiNewton:
    """A Hessian serves while each step shrinks to `patience` of the last. A doubtful one stalls."""

    rules: Rules
    patience: Scalar

    def start(
        self, point: Array, curvature: Curvature, stride: int, history: History | None
    ) -> Search:
        """A search from `point`. A `definite` curvature is trusted for one step."""
        strides = np.full(point.shape[:-1], stride, np.int32)
        return search.begin(point, _Memory(curvature, strides > 0, strides), history)

    def accepts(self, state: Search, sums: Sums) -> Flag:
        return search.falls_enough(state, sums)

    def turn(self, before: Search, state: Search, sums: Sums) -> Search:
        curvature, stale, stride = state.memory
        change = state.gradient - before.gradient
        curvature = curvature.updated(before.length, before.gradient, change)
        state = newton.aimed(self.rules, state, curvature)
        slow = (state.size > self.patience * state.last_size) | (before.length < 1)
        known = ~stale & curvature.definite
        state = search.settle(self.rules, state, known & search.is_negligible(self.rules, state, 0))
        return state._replace(memory=_Memory(curvature, state.running & (slow | ~known), stride))

    def advance(self, problem: OverRows, state: Search) -> Search:
        def roughly(state: Search) -> Search:
            return self._if_sound(state, problem.rough_hessian(state.point, state.memory.stride))

        def exactly(state: Search) -> Search:
            curvature = state.memory.curvature.renewed(
                problem.hessian(state.point), self.rules.free
            )
            state = state._replace(memory=_fresh(curvature, state.memory.stride))
            return newton.directed(self.rules, state, curvature, wary=True)

        state = search.step(self, state, problem.sums(state.trial))
        state = loop(lambda state: _is_due(state) & (state.memory.stride > 0), roughly, state)
        return when(_is_due(state), exactly, state)

    def _if_sound(self, state: Search, hessian: Array) -> Search:
        """Use a rough Hessian only if it stands clear of its rounding, which proves full rank."""
        memory, xp = state.memory, namespace(hessian)
        curvature = memory.curvature.renewed(hessian, self.rules.free, mend=False)
        sound = ~curvature.is_doubtful & (curvature.inflation < _ROUGH_INFLATION)
        renewed = state._replace(memory=_fresh(curvature, xp.ones_like(memory.stride)))
        refused = memory._replace(stride=(memory.stride > 1).astype(np.int32))
        renewed = newton.aimed(self.rules, renewed, curvature)
        return select(sound, renewed, state._replace(memory=refused))


def _fresh(curvature: Curvature, stride: Array) -> _Memory:
    return _Memory(curvature, np.zeros(stride.shape, bool), stride)


def _is_due(state: Search) -> Array:
    """Whether a new Hessian is."""
    memory = state.memory
    return state.running & memory.stale & ((state.n_iter > 0) | ~memory.curvature.definite)
