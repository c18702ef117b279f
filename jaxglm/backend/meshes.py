"""Rows that are spread over a mesh of devices.

A fit is sums over rows, which XLA partitions by itself on an Auto mesh. An Explicit mesh would
want every such product annotated, so a call works on the Auto twin of the caller's mesh and
hands its results back. Neither move copies any rows.
"""

from contextlib import AbstractContextManager
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

from .arrays import Array


@dataclass(frozen=True)
class Spread:
    """The caller's mesh, and the axes of it that split `rows` rows, as far as they are known."""

    mesh: Mesh | AbstractMesh  # abstract in a traced call
    axes: str | tuple[str, ...] | None = None
    rows: int | None = None

    @property
    def traced(self) -> bool:
        return isinstance(self.mesh, AbstractMesh)

    @property
    def twin(self) -> Mesh | AbstractMesh:
        """The same mesh with Auto axes."""
        if isinstance(self.mesh, AbstractMesh):
            return self.mesh.update_axis_types(dict.fromkeys(self.mesh.axis_names, AxisType.Auto))
        return Mesh(self.mesh.devices, self.mesh.axis_names)

    def inward(self, array: Array) -> Array:
        """An argument on the twin. NumPy rows go straight to the devices that need them."""
        if not self.traced:
            return jax.device_put(array, self._sharding(self.twin, np.shape(array)))
        if isinstance(array, jax.Array) and jax.typeof(array).sharding.mesh.explicit_axes:
            # On Auto axes this constrains nothing.
            return jax.sharding.reshard(array, NamedSharding(self.twin, PartitionSpec()))
        return array

    def outward(self, array: Array) -> Array:
        """A result for the caller: split as the rows are if it has them, and otherwise whole."""
        if not self.mesh.explicit_axes:
            return array
        sharding = self._sharding(self.mesh, np.shape(array))
        if isinstance(self.mesh, AbstractMesh):
            with jax.sharding.use_abstract_mesh(self.mesh):
                return jax.sharding.reshard(array, sharding)
        if sharding.spec:
            return jax.device_put(array, sharding)
        # An array that is committed to no device mixes with any, whether a mesh is set or not.
        return jnp.asarray(np.asarray(array))

    def _sharding(self, mesh: Mesh | AbstractMesh, shape: tuple[int, ...]) -> NamedSharding:
        spec = (None,) * shape.index(self.rows) + (self.axes,) if self.rows in shape else ()
        return NamedSharding(mesh, PartitionSpec(*spec))


def spread_of(arrays: list[jax.Array], traced: bool) -> Spread | None:
    """The mesh of a call's arrays. A traced call needs one only if it has Explicit axes."""
    spreads = [Spread(jax.sharding.get_abstract_mesh())] if traced else []
    for array in arrays:
        sharding = jax.typeof(array).sharding if traced else array.sharding
        if isinstance(sharding, NamedSharding):
            rows = (sharding.spec[0], len(array)) if any(sharding.spec[:1]) else ()
            spreads.append(Spread(sharding.mesh, *rows))
    needed = [s for s in spreads if s.mesh.explicit_axes or (not traced and s.mesh.size > 1)]
    return max(needed, key=lambda spread: spread.rows or 0, default=None)


def mesh_scope(spread: Spread | None, traced: bool) -> AbstractContextManager[object]:
    """Where a call computes: on the twin if it is traced, and else wherever its arrays are."""
    if not traced:
        return jax.set_mesh(None)
    # JAX runs a rule with the mesh set, if only to an empty one, and traces anew if that differs.
    mesh = jax.sharding.get_abstract_mesh() if spread is None else spread.twin.abstract_mesh
    return jax.sharding.use_abstract_mesh(mesh)


def no_mesh() -> AbstractContextManager[object]:
    """A scope to trace in, since a jaxpr remembers the mesh that was set when it was made."""
    return jax.sharding.use_abstract_mesh(AbstractMesh((), ()))
