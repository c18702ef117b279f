"""A plain function of a pytree as the target of a check."""

from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..backend.arrays import PyTree, Scalar
from ..backend.tracing import Traced, trace
from .target import Exact, Probe, Subset, Vector, show, step_inside


@jax.jit
def _derivatives(fn: Traced, point: Array) -> tuple[Array, Array, Array]:
    return fn(point), jax.grad(fn)(point), jax.hessian(fn)(point)


class FunctionTarget:
    """`fn(x, *args)` as a function of the leaves of x, raveled and joined."""

    rows: int | None = None

    def __init__(self, fn: Callable[..., Scalar], x0: PyTree, args: tuple[PyTree, ...]) -> None:
        if isinstance(x0, list) and all(np.isscalar(item) for item in x0):
            x0 = np.array(x0)
        paths, self.structure = jax.tree.flatten_with_path(x0)
        self.shapes = [np.shape(leaf) for _, leaf in paths]
        self.labels = [
            jax.tree_util.keystr(path) + (str(list(index)) if index else "") if path else
            str(index[0] if len(index) == 1 else index or 0)
            for path, leaf in paths
            for index in np.ndindex(np.shape(leaf))
        ]  # fmt: skip
        start = np.array([x for _, leaf in paths for x in np.ravel(leaf)], float)
        self.args, self.start = args, start
        self.shape = self.shapes[0] if not paths[0][0] else start.shape
        self.slopes = np.arange(len(start)) > 0

        def flat(point: Array) -> Array:
            result = fn(self._unravel(point), *self._fresh_args())
            if np.shape(result) != ():
                raise ValueError(f"fn must return a scalar, not shape {np.shape(result)}")
            return jnp.asarray(result, float)

        self.fn = trace(flat, start)
        if not self._is_finite(start):
            raise ValueError("x0 must be a point where fn and its derivatives are finite")
        natural, widest = self._natural_lengths(), np.maximum(abs(start), 1)
        self.lengths = np.minimum(natural, widest)
        self.probes = self._probes(np.where(natural < 1e9 * widest, natural, widest), widest)

    def exact(self, order: int, point: Vector, rows: Subset = None) -> Exact:
        _, gradient, hessian = self._evaluate(point)
        if order == 1:
            size = abs(gradient) + abs(hessian) @ self.lengths / 10
            return Exact(gradient, size, 2 * size + abs(hessian) @ abs(point))
        roots = np.sqrt(abs(np.diag(hessian)) + abs(gradient) / self.lengths / 10)
        size = (abs(hessian) + np.outer(roots, roots)).ravel()
        blur = min((abs(point) / self.lengths).max(), 1e5)
        return Exact(hessian.ravel(), size, size * (10 + blur))

    def arguments(self, point: Vector, rows: Subset) -> tuple[PyTree, ...]:
        return self._unravel(point.copy()), *self._fresh_args()

    def label(self, index: int) -> str:
        return self.labels[index]

    def locate(self, point: Vector) -> str:
        return f"x = {show(point)}"

    def orders(self) -> Iterator[tuple[Vector, str]]:
        yield np.arange(len(self.start)).reshape(self.shape).T.ravel(), "is transposed"

    def _evaluate(self, point: Vector) -> list[np.ndarray]:
        return [np.asarray(part) for part in _derivatives(self.fn, point)]

    def _is_finite(self, point: Vector) -> bool:
        return all((abs(part) < 1e150).all() for part in self._evaluate(point))

    def _natural_lengths(self) -> Vector:
        """How far each coordinate moves before the function changes by its own size."""
        value, gradient, hessian = self._evaluate(self.start)
        height = abs(value) or 1.0
        lengths = np.minimum(np.sqrt(height / abs(np.diag(hessian))), 3 * height / abs(gradient))
        # Near a zero of the function its height says nothing.
        return np.maximum(lengths, abs(self.start) / 100 + 1e-12)

    def _probes(self, natural: Vector, widest: Vector) -> list[Probe]:
        random = np.random.default_rng(0)

        def around(lengths: Vector) -> Vector:
            step = random.uniform(0.3, 1, len(lengths)) * random.choice([-1, 1], len(lengths))
            return step_inside(self._is_finite, self.start, step * lengths)

        near = [
            around(self.lengths * r / len(self.lengths) ** 0.5) for r in (0.1, 0.2, 0.3, 0.4, 0.5)
        ]
        far = [around(natural * r) for r in (1, 2, 4, 10)]
        far += [around(widest * r) for r in (1, 3)]
        return [*map(Probe, near), *(Probe(point, far=True) for point in [self.start, *far])]

    def _unravel(self, point: Vector | Array) -> PyTree:
        stops = np.cumsum([0, *(int(np.prod(shape)) for shape in self.shapes)])
        pieces = zip(stops, stops[1:], self.shapes, strict=False)
        return jax.tree.unflatten(self.structure, [point[a:b].reshape(s)[()] for a, b, s in pieces])

    def _fresh_args(self) -> tuple[PyTree, ...]:
        """Copies of the arrays in `args`, with floats in float64."""

        def fresh(leaf: object) -> object:
            if not isinstance(leaf, np.ndarray | jax.Array):
                return leaf
            wide = float if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf.dtype
            return np.array(leaf, wide) if isinstance(leaf, np.ndarray) else leaf.astype(wide)

        return jax.tree.map(fresh, self.args)
