"""Derivatives in the presence of things that do not count: a row of weight zero, a failed fit.

Autodiff multiplies a zero cotangent by whatever it meets, and 0 × NaN is NaN. Nothing here
changes a value, so none of it costs anything in a program that is not differentiated.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero


def detached_unless(keep: Array, tree: Any) -> Any:
    """The same values, but constants to autodiff unless `keep` holds."""
    return jax.tree.map(partial(_detached_unless, keep), tree)


def guarded(sound: Array, fn: Callable[..., Any], *inputs: Any) -> Any:
    """`fn(*inputs)`, whose derivatives are NaN unless it is `sound`.

    A caller who masks the outputs out gets exact zeros, whatever `fn` met on the way.
    """
    return _alarmed(sound, inputs, fn(*detached_unless(sound, inputs)))


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def counted(weights: Array, could_count: Callable[..., Array], *args: Any) -> Array:
    """The rows to evaluate: those with a weight.

    A row of weight zero adds nothing, but the derivative with respect to its weight is not zero.
    So where that derivative is taken, the rows for which `could_count(*args)` holds join in.
    """
    return weights != 0


@partial(counted.defjvp, symbolic_zeros=True)
def _(could_count: Any, primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Any]:
    weights, *args = primals
    if isinstance(tangents[0], SymbolicZero):
        keep = counted(weights, could_count, *args)
    else:
        keep = (weights != 0) | could_count(*lax.stop_gradient(args))
    return keep, np.zeros(keep.shape, jax.dtypes.float0)


def sparse_jvp(fn: Callable[..., Any], primals: Any, tangents: Any) -> tuple[Any, Any]:
    """`jax.jvp` in only those leaves whose tangent is not a symbolic zero.

    A zero tangent for y would ask for a derivative in y, which may be infinite or not exist.
    """
    (leaves, structure), moves = jax.tree.flatten(primals), jax.tree.leaves(tangents)
    chosen = [i for i, tangent in enumerate(moves) if _moves(tangent)]

    def of_chosen(*values: Array) -> Any:
        new = dict(zip(chosen, values, strict=True))
        return fn(*structure.unflatten([new.get(i, leaf) for i, leaf in enumerate(leaves)]))

    return jax.jvp(of_chosen, [leaves[i] for i in chosen], [moves[i] for i in chosen])


def root_of(variances: Array) -> Array:
    """A square root through which an unused NaN sends no NaN back."""
    unknown = jnp.isnan(variances)
    return jnp.where(unknown, variances, jnp.sqrt(jnp.where(unknown, 1, variances)))


def _moves(tangent: Any) -> bool:
    return not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0


def _detached_unless(keep: Array, value: Any) -> Any:
    # Only a tracer can carry a derivative.
    is_float = isinstance(value, jax.core.Tracer) and jnp.issubdtype(value.dtype, jnp.floating)
    return _gated(keep, value) if is_float else value


@jax.custom_jvp
def _gated(keep: Array, value: Array) -> Array:
    return value


@partial(_gated.defjvp, symbolic_zeros=True)
def _(primals: tuple[Array, Array], tangents: tuple[Any, Any]) -> tuple[Array, Any]:
    keep, tangent = primals[0], tangents[1]
    return _gated(*primals), jnp.where(keep, tangent, 0) if _moves(tangent) else tangent


@jax.custom_jvp
def _alarmed(sound: Array, inputs: Any, outputs: Any) -> Any:
    return outputs


@partial(_alarmed.defjvp, symbolic_zeros=True)
def _(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
    # A second path from inputs to outputs, which carries nothing but zero or NaN.
    sound, outputs = primals[0], _alarmed(*primals)
    pairs = zip(jax.tree.leaves(primals[1]), jax.tree.leaves(tangents[1]), strict=True)
    alarms = [_alarm(sound, *pair).sum() for pair in pairs if _moves(pair[1])]

    def raised(output: Array, tangent: Any) -> Any:
        if not alarms or not jnp.issubdtype(output.dtype, jnp.floating):
            return tangent
        alarm = _alarm(sound, output, jnp.full_like(output, sum(alarms)))
        return alarm + tangent if _moves(tangent) else alarm

    return outputs, jax.tree.map(raised, outputs, tangents[2])


def _alarm(sound: Array, value: Array, tangent: Array) -> Array:
    """NaN where the tangent is not zero, unless `sound`, and in reverse mode the same.

    This is not linear, but `custom_linear_solve` takes our word. Its matrix only matters to the
    next derivative, which it makes NaN wherever this one is.
    """
    return lax.custom_linear_solve(
        lambda v: jnp.where(v == 0, 0, v * value),
        tangent,
        lambda _, v: jnp.where(sound | (v == 0), jnp.zeros_like(v), jnp.nan),
        symmetric=True,
    )
