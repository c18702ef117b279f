"""What a solver asks of the function that it minimises."""

from typing import Protocol

from ..backend.arrays import Array
from ..problem.objective import Sums


class Problem(Protocol):
    """A function of a point."""

    def sums(self, point: Array, hessian: bool = False, basis: Array | None = None) -> Sums:
        """The value and the gradient, and the Hessian H if asked. With a basis B, that is BᵀHB."""


class TwiceDifferentiable(Problem, Protocol):
    """A problem that also gives each derivative alone."""

    def gradient(self, point: Array) -> Array: ...

    def hessian(self, point: Array, basis: Array | None = None) -> Array: ...


class OverRows(TwiceDifferentiable, Protocol):
    """A problem that is a mean over rows."""

    def rough_hessian(self, point: Array, stride: Array) -> Array:
        """The Hessian from about one row in every `stride`."""
