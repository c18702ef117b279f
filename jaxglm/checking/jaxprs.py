"""Run a jaxpr with a rule of one's own for its operations."""

from collections.abc import Callable, Sequence

from jax.extend import core

from ..backend.arrays import Array

Rule = Callable[[core.JaxprEqn, list[Array]], Sequence[Array]]


def interpret(
    jaxpr: core.Jaxpr, constants: Sequence[Array], inputs: Sequence[Array], rule: Rule
) -> list[Array]:
    """The jaxpr's outputs, with `rule` giving the results of each operation."""
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

    def read(var: core.Var | core.Literal) -> Array:
        return var.val if isinstance(var, core.Literal) else values[var]

    for eqn in jaxpr.eqns:
        values.update(zip(eqn.outvars, rule(eqn, list(map(read, eqn.invars))), strict=True))
    return list(map(read, jaxpr.outvars))


def bind(eqn: core.JaxprEqn, values: Sequence[Array]) -> list[Array]:
    """One operation's results, as JAX computes them."""
    results = eqn.primitive.bind(*values, **eqn.primitive.get_bind_params(eqn.params))
    return results if eqn.primitive.multiple_results else [results]
