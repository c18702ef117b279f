"""Derivatives in the presence of things that do not count: a row of weight zero, a failed fit.

Autodiff multiplies a zero cotangent by whatever it meets, and 0 × NaN is NaN. Nothing here
changes a value, so none of it costs anything in a program that is not differentiated.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero

from .arrays import Array, Flag, PyTree, Tree, namespace
from .control import is_traced


def detached(tree: Tree) -> Tree:
    """The same values, as constants to autodiff."""
    return jax.tree.map(lambda leaf: lax.stop_gradient(leaf) if _varies(leaf) else leaf, tree)


def detached_unless(keep: Array, tree: PyTree) -> PyTree:
    """The same values, but constants to autodiff unless `keep` holds."""
    return jax.tree.map(
        lambda leaf: jnp.where(keep, leaf, lax.stop_gradient(leaf)) if _varies(leaf) else leaf, tree
    )


def guarded(sound: Flag, fn: Callable[..., PyTree], *inputs: PyTree) -> PyTree:
    """`fn(*inputs)`, whose derivatives are NaN unless it is `sound`.

    A caller who masks the outputs out gets exact zeros, whatever `fn` met on the way.
    `fn` may not close over tracers.
    """

    def safe(sound: Array, inputs: PyTree) -> PyTree:
        return _alarmed(sound, inputs, fn(*detached_unless(sound, inputs)))

    if not is_traced(inputs):
        return fn(*inputs)
    return differentiated_as(safe, lambda _, inputs: fn(*inputs), sound, inputs)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def differentiated_as(
    safe: Callable[..., PyTree], plain: Callable[..., PyTree], *args: PyTree
) -> PyTree:
    """`plain(*args)`, with the derivatives of `safe`, which gives the same values.

    They are taken before any vmap of the caller's is applied, whichever the caller asks for first.
    """
    return _tied(args, plain(*args))


@partial(differentiated_as.defjvp, symbolic_zeros=True)
@jax.default_matmul_precision("highest")  # a rule is traced after the call's scope has ended
def _(
    safe: Callable[..., PyTree], plain: Callable[..., PyTree], primals: PyTree, tangents: PyTree
) -> tuple[PyTree, PyTree]:
    return sparse_jvp(lambda *args: _tied(args, safe(*args)), primals, tangents)


def counted(weights: Array, could_count: Callable[..., Array], *args: PyTree) -> Array:
    """The rows to evaluate: those with a weight. Differentiate it within `differentiated_as`.

    A row of weight zero adds nothing, but the derivative with respect to its weight is not zero.
    So where that derivative is taken, the rows for which `could_count(*args)` holds join in.
    """
    return _counted(could_count, False, weights, args) if is_traced(weights) else weights != 0


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _counted(could_count: Callable[..., Array], tied: bool, weights: Array, args: PyTree) -> Array:
    return (_tied(args, weights) if tied else weights) != 0


@partial(_counted.defjvp, symbolic_zeros=True)
def _(
    could_count: Callable[..., Array], tied: bool, primals: PyTree, tangents: PyTree
) -> tuple[Array, PyTree]:
    weights, args = primals
    if _moves(tangents[0]):
        keep = (_tied(args, weights) != 0) | could_count(*lax.stop_gradient(args))
    else:
        keep = _counted(could_count, True, weights, args)  # the next derivative may be in them
    return keep, np.zeros(keep.shape, jax.dtypes.float0)


def sparse_jvp(
    fn: Callable[..., PyTree], primals: PyTree, tangents: PyTree
) -> tuple[PyTree, PyTree]:
    """`jax.jvp` in only those leaves whose tangent is not a symbolic zero.

    A zero tangent for y would ask for a derivative in y, which may be infinite or not exist.
    """
    (leaves, structure), moves = jax.tree.flatten(primals), jax.tree.leaves(tangents)
    chosen = [i for i, tangent in enumerate(moves) if _moves(tangent)]

    def of_chosen(*values: Array) -> PyTree:
        new = dict(zip(chosen, values, strict=True))
        return fn(
            *jax.tree.unflatten(structure, [new.get(i, leaf) for i, leaf in enumerate(leaves)])
        )

    return jax.jvp(of_chosen, [leaves[i] for i in chosen], [moves[i] for i in chosen])


def root_of(variances: Array) -> Array:
    """A square root through which an unused NaN sends no NaN back."""
    xp = namespace(variances)
    unknown = xp.isnan(variances)
    return xp.where(unknown, variances, xp.sqrt(xp.where(unknown, 1, variances)))


def _moves(tangent: PyTree) -> bool:
    return not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0


def _varies(leaf: PyTree) -> bool:
    return isinstance(leaf, jax.core.Tracer) and jnp.issubdtype(leaf.dtype, jnp.floating)


def _tied(inputs: PyTree, outputs: PyTree) -> PyTree:
    """The outputs, batched under vmap if any input is. XLA removes the tie.

    JAX fails if a `custom_jvp` gives an output that is batched only once it is differentiated.
    """
    tie = jnp.asarray(True)
    for leaf in jax.tree.leaves(inputs):
        if isinstance(leaf, jax.core.Tracer) and not jnp.issubdtype(
            leaf.dtype, jax.dtypes.prng_key
        ):
            tie &= lax.stop_gradient(leaf).any()
    return jax.tree.map(lambda leaf: jnp.where(tie, leaf, leaf), outputs)


@jax.custom_jvp
def _alarmed(sound: Array, inputs: PyTree, outputs: PyTree) -> PyTree:
    return _tied((sound, inputs), outputs)


@partial(_alarmed.defjvp, symbolic_zeros=True)
def _(primals: tuple[PyTree, ...], tangents: tuple[PyTree, ...]) -> tuple[PyTree, PyTree]:
    # A second path from inputs to outputs, which carries nothing but zero or NaN.
    sound, outputs = primals[0], _alarmed(*primals)
    pairs = zip(jax.tree.leaves(primals[1]), jax.tree.leaves(tangents[1]), strict=True)
    alarms = [_alarm(sound, *pair).sum() for pair in pairs if _moves(pair[1])]

    def raised(output: Array, tangent: PyTree) -> PyTree:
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
