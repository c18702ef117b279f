"""Under vmap, fits to rows of their own are solved a group at a time.

A group's rows stay in cache, and its loops end with its own slowest member.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from ...backend.arrays import Array, PyTree
from ...matrices.rows import Rows
from ...problem.scaling import Scaling
from ..algorithm import Algorithm
from ..attempt import Attempt
from ..specification import Specification

# About how many numbers of X a group holds.
_GROUP = 2**19


def solve_in_groups(algorithm: Algorithm, spec: Specification, rows: Rows) -> Attempt:
    """`algorithm.solve`, with a rule of its own for vmap. It must not be differentiated."""
    attempt, scaling = _solve_under_vmap(algorithm, spec, rows)
    return attempt._replace(scaling=scaling)


@jax.jit  # so that the rule for vmap reuses the trace
def _solve(algorithm: Algorithm, spec: Specification, rows: Rows) -> tuple[Attempt, Scaling]:
    first = algorithm.attempt(spec, rows)
    # The scaling stays the same, but under vmap the first is known to be shared if X is.
    return algorithm.finish(spec, rows, first), first.scaling


_solve_under_vmap = jax.custom_batching.custom_vmap(_solve)


@_solve_under_vmap.def_vmap
@jax.default_matmul_precision("highest")  # a rule may be traced after the call's scope
def _(size: int, batched: list[PyTree], *arguments: PyTree) -> PyTree:
    (leaves, structure), mapped = jax.tree.flatten(arguments), jax.tree.leaves(batched)
    # Members that share X and the weights share a scaling, and so one centred copy of X.
    has_own_rows = any(jax.tree.leaves((batched[-1].matrix, batched[-1].weights)))
    together = jax.vmap(
        lambda *leaves: _solve(*jax.tree.unflatten(structure, leaves)),
        in_axes=tuple(0 if flag else None for flag in mapped),
        out_axes=(0, 0 if has_own_rows else None),
    )

    def chosen(members: Array) -> PyTree:
        pairs = zip(leaves, mapped, strict=True)
        return together(*(leaf[members] if flag else leaf for leaf, flag in pairs))

    pairs = zip(leaves, mapped, strict=True)
    shapes = [jax.ShapeDtypeStruct(a.shape[flag:], a.dtype) for a, flag in pairs]
    count = _group_count(size, jax.tree.unflatten(structure, shapes)[-1]) if has_own_rows else 1
    attempt, scaling = together(*leaves) if count < 3 else _in_turn(chosen, size, count)
    flags = jax.tree.map(lambda _: True, attempt), jax.tree.map(lambda _: has_own_rows, scaling)
    return (attempt, scaling), flags


def _group_count(size: int, member: Rows) -> int:
    # An accelerator wants all members at once, and so does a batch that is split over devices.
    if jax.default_backend() != "cpu" or jax.device_count() > 1:
        return 1
    return min(-(-size * len(member) * max(member.row_size, 8) // _GROUP), size)


def _in_turn(fn: Callable[[Array], PyTree], size: int, count: int) -> PyTree:
    """`fn(members)` for `count` equal groups. The last member fills up what is left."""
    width = -(-size // count)
    members = jnp.minimum(jnp.arange(-(-size // width) * width), size - 1)
    results = lax.map(fn, members.reshape(-1, width))
    return jax.tree.map(lambda a: a.reshape(len(members), *a.shape[2:])[:size], results)
