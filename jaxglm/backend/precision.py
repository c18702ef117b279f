"""Which precision a call computes in, and which kind of array it returns."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from .arrays import Array, PyTree, Tree, to_numpy
from .control import is_traced
from .forks import refuse_if_forked
from .meshes import Spread, mesh_scope, spread_of
from .warning import warn_caller


@dataclass(frozen=True)
class Precision:
    """A call's float type, where its rows are summed, and which kind of array it returns."""

    dtype: np.dtype
    returns_numpy: bool = False
    traced: bool = False
    spread: Spread | None = None  # the mesh of sharded arguments
    device: jax.Device | None = None  # else the device that the arguments are committed to
    on_host: bool = False  # whether NumPy does the arithmetic, around compiled row kernels

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Compute in this precision, on this thread only.

        A call with nothing traced runs at once, even inside someone else's `jit`.
        """
        refuse_if_forked()
        with ExitStack() as scopes:
            scopes.enter_context(np.errstate(all="ignore"))  # as in JAX, NaN is a value
            scopes.enter_context(jax.default_matmul_precision("highest"))
            if not self.traced:
                scopes.enter_context(jax.core.eval_context())
                scopes.enter_context(jax.enable_x64(self.dtype == np.float64))
            if self.device is not None:
                scopes.enter_context(jax.default_device(self.device))
            elif self.on_host and "cpu" in (getattr(jax.config, "jax_platforms", None) or "cpu"):
                scopes.enter_context(jax.default_device("cpu"))
            scopes.enter_context(mesh_scope(self.spread, self.traced))
            yield

    def adopt(self, tree: Tree) -> Tree:
        """The tree with its JAX arrays on the mesh or the device that the call computes on."""
        if self.on_host:
            return to_numpy(tree)
        if self.spread is None and self.device is None:
            return tree
        move = self.spread.inward if self.spread else partial(jax.device_put, device=self.device)
        return jax.tree.map(lambda leaf: move(leaf) if isinstance(leaf, jax.Array) else leaf, tree)

    def cast(self, value: object) -> Array:
        """An array of this float type. NumPy data stays on the host."""
        if isinstance(value, jax.Array):
            return self.adopt(value).astype(self.dtype)
        if is_traced(value):
            return jnp.asarray(value, self.dtype)
        # A fresh view, because JAX remembers how it converted an array object before.
        return np.asarray(value, self.dtype).view()

    def deliver(self, tree: Tree) -> Tree:
        """The results as the caller gets them. Call it inside the scope."""
        if self.returns_numpy:
            return jax.tree.map(lambda leaf: np.array(leaf)[()], tree)
        tree = jax.tree.map(jnp.asarray, tree)
        return jax.tree.map(self.spread.outward, tree) if self.spread else self.adopt(tree)


HOST = Precision(np.dtype(np.float64), returns_numpy=True, on_host=True)


def precision_of(*data: PyTree, settings: PyTree = ()) -> Precision:
    """The precision for a call on `data`. Only a tracer among the `settings` has a say.

    NumPy input is float64. JAX input keeps its type, unless float64 NumPy data comes with it.
    """
    leaves = jax.tree.leaves(data)
    arrays = [leaf for leaf in leaves if isinstance(leaf, jax.Array)]
    traced = is_traced(arrays, settings)
    if not arrays and not traced:
        return HOST
    spread = spread_of(arrays, traced)
    device = None if traced or spread else _device_of(arrays)
    wide = any(_is_wide(leaf) for leaf in leaves)
    floats = [a.dtype for a in arrays if jnp.issubdtype(a.dtype, jnp.floating)]
    widest = jax.dtypes.canonicalize_dtype(np.float64)
    if traced and widest != np.float64:
        if wide:
            warn_caller(
                "float64 data is narrowed to float32, because this call is traced and JAX's "
                "x64 mode is off. Set jax_enable_x64, or convert the data to float32 yourself."
            )
        return Precision(widest, False, traced, spread)
    if wide or np.float64 in floats:
        if widest != np.float64 and not spread and all(array.ndim < 2 for array in arrays):
            return HOST  # X is on the host, and so will the results be
        # Float64 JAX arrays misbehave where x64 is off, so there the results are NumPy's.
        return Precision(np.dtype(np.float64), widest != np.float64, traced, spread, device)
    return Precision(np.dtype(np.float32) if floats else widest, False, traced, spread, device)


def _device_of(arrays: list[jax.Array]) -> jax.Device | None:
    devices = (array.devices() for array in arrays if array.committed)
    return next((min(found) for found in devices if len(found) == 1), None)


def _is_wide(leaf: object) -> bool:
    """Whether this is data on the host that float32 cannot hold."""
    if isinstance(leaf, jax.Array | int | float | np.generic | str):
        return False
    if not isinstance(leaf, np.ndarray):
        return getattr(leaf, "dtype", None) != np.float32  # a frame or a sparse matrix
    if leaf.dtype.kind in "iu":
        return leaf.size > 0 and max(int(leaf.max()), -int(leaf.min())) > 2**24
    return leaf.dtype == np.float64
