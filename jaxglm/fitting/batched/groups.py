"""Under vmap, fits to rows of their own are solved a group at a time.

A group's rows stay in cache, and its loops end with its own slowest member.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ...matrices.rows import Rows
from ...problem.scaling import Basis
from ..specification import Attempt, Job

# About how many numbers of X a group holds.
_GROUP = 2**19

Solve = Callable[[Job, Rows], Attempt]


def grouped(solve: Solve) -> Solve:
    """`solve`, with a rule of its own for vmap. It must not be differentiated."""

    @jax.jit
    def with_basis(job: Job, rows: Rows) -> tuple[Attempt, Basis]:
        attempt = solve(job, rows)
        return attempt, attempt.terms.basis

    wrapped = jax.custom_batching.custom_vmap(with_basis)

    @wrapped.def_vmap
    @jax.default_matmul_precision("highest")  # a rule may be traced after the call's scope
    def _(size: int, batched: list[Any], job: Job, rows: Rows) -> tuple[Any, Any]:
        leaves, structure = jax.tree.flatten((job, rows))
        mapped = jax.tree.leaves(batched)
        # Members that share X and the weights share a basis, and so one centred copy of X.
        has_own_rows = any(jax.tree.leaves((batched[1].matrix, batched[1].weights)))
        together = jax.vmap(
            lambda *leaves: with_basis(*jax.tree.unflatten(structure, leaves)),
            in_axes=tuple(0 if flag else None for flag in mapped),
            out_axes=(0, 0 if has_own_rows else None),
        )

        def chosen(members: Array) -> Any:
            pairs = zip(leaves, mapped, strict=True)
            return together(*(leaf[members] if flag else leaf for leaf, flag in pairs))

        pairs = zip(leaves, mapped, strict=True)
        shapes = [jax.ShapeDtypeStruct(a.shape[flag:], a.dtype) for a, flag in pairs]
        count = _group_count(size, jax.tree.unflatten(structure, shapes)[1]) if has_own_rows else 1
        attempt, basis = together(*leaves) if count < 3 else _in_turn(chosen, size, count)
        flags = jax.tree.map(lambda _: True, attempt), jax.tree.map(lambda _: has_own_rows, basis)
        return (attempt, basis), flags

    def run(job: Job, rows: Rows) -> Attempt:
        attempt, basis = wrapped(job, rows)
        return replace(attempt, terms=replace(attempt.terms, basis=basis))

    return run


def _group_count(size: int, member: Rows) -> int:
    # An accelerator wants all members at once, and so does a batch that is split over devices.
    if jax.default_backend() != "cpu" or jax.device_count() > 1:
        return 1
    return min(-(-size * len(member) * max(member.row_size, 8) // _GROUP), size)


def _in_turn(fn: Callable[[Array], Any], size: int, count: int) -> Any:
    """`fn(members)` for `count` equal groups. The last member fills up what is left."""
    width = -(-size // count)
    members = jnp.minimum(jnp.arange(-(-size // width) * width), size - 1)
    results = lax.map(fn, members.reshape(-1, width))
    return jax.tree.map(lambda a: a.reshape(len(members), *a.shape[2:])[:size], results)
