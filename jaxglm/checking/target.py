"""What a formula is checked against, and the points at which it is checked."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from ..backend.arrays import PyTree

Vector = np.ndarray
Subset = np.ndarray | None  # indices into the data, or None for all of it

NAMES = ("value", "gradient", "hessian")


class Exact(NamedTuple):
    """A derivative by autodiff, flat.

    `size` is the magnitude of the terms that make up each entry. `reach` is larger where the
    problem magnifies rounding errors, so that eps × reach bounds them in a sound formula.
    """

    value: Vector
    size: Vector
    reach: Vector


class Probe(NamedTuple):
    """A point to compare at. A naive formula may overflow if it is `far` or `steep`."""

    point: Vector
    far: bool = False  # in the tails, and so not used to name a mistake
    steep: bool = False  # not far, but the data are very unlikely there


class Target(Protocol):
    """A scalar function of one flat vector, whose first probe is an ordinary one."""

    shape: tuple[int, ...]
    probes: list[Probe]
    rows: int | None
    slopes: Vector  # the mask of the parameters that a penalty would cover

    def exact(self, order: int, point: Vector, rows: Subset = None) -> Exact:
        """The value (order 0), gradient or Hessian."""

    def arguments(self, point: Vector, rows: Subset) -> tuple[PyTree, ...]:
        """Fresh arguments for a user's formula."""

    def label(self, index: int) -> str:
        """What to call one parameter."""

    def locate(self, point: Vector) -> str:
        """A point in words."""

    def orders(self) -> Iterator[tuple[Vector, str]]:
        """Other orders in which a person might list the parameters, with their descriptions."""


def step_inside(is_inside: Callable[[Vector], bool], origin: Vector, step: Vector) -> Vector:
    """`origin + step`, with the step shortened until it is clear of the domain's edge."""
    for _ in range(100):
        if is_inside(origin + step) and is_inside(origin + 1.1 * step):
            return origin + step
        step = step * 0.6
    return origin


def show(values: Vector, most: int = 8) -> str:
    """A short vector in words."""
    words = [f"{x:.4g}" for x in np.ravel(values)]
    return f"[{', '.join(words[:most] + ['…'] * (len(words) > most))}]"
