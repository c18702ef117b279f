"""The large-n path: begin at a fit to a sample, and take Hessians from a share of the rows.

Neither decides the answer, which comes from gradients over all rows.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ..matrices.framing import is_compact
from ..problem.objective import Objective, Terms
from ..solvers import newton, search
from ..solvers.search import Rules, Search

# About how many digits are left to gain after the pilot.
_DIGITS = 6.5
# A thinned Hessian comes from at least this many blocks, in case the rows are sorted.
_FEWEST_BLOCKS = 8


class Plan(NamedTuple):
    """How a fit gets its curvature."""

    sample: int | None = None  # the pilot's rows, if there is one
    lazy: bool = False  # whether a Hessian serves for several steps
    patience: float = 0.3
    stride: int = 1  # the first Hessian is from one block in so many


def plan_for(rows: Any, predictors: int) -> Plan:
    """Weigh the cost of a Hessian against that of the gradients which it would save."""
    # In gradient passes. A compact row's products are scattered one by one.
    cost = 1.5 + (rows.row_size + 1) * (predictors + 1) / (7 if is_compact(rows) else 70)
    order = (rows.columns + 1) * predictors**0.5

    def passes(stride: int) -> float:
        rate = min(1.5 * math.sqrt(order * (stride - 1) / len(rows)) + 0.005, 0.9)
        return cost / stride - _DIGITS / math.log10(rate)

    # A compact row informs only a few of the columns.
    for_compact = min(96 * order, len(rows) / 4) * is_compact(rows)
    sample = int(max(len(rows) / 64, 24 * order, 1024, for_compact)) // 256 * 256
    has_pilot = rows.can_sample and 4 * sample <= len(rows)
    if not has_pilot:
        return Plan(lazy=cost > max(4, rows.reading_cost), patience=_patience(cost))
    if cost < rows.reading_cost:
        return Plan(sample, patience=_patience(cost))
    strides = range(1, max(rows.n_blocks // _FEWEST_BLOCKS, 1) + 1)
    return Plan(sample, True, _patience(cost), min(strides[:64], key=passes))


def fit_pilot(objective: Objective, rules: Rules, point: Array, plan: Plan) -> Search:
    """A loose fit to the sample that `objective` is over."""
    terms, method, state = _set_out(objective.terms, rules, point, plan.sample, plan.patience)
    return search.run(method, Objective(objective.rows, terms), state)


def _patience(cost: float) -> float:
    """The rate of convergence past which a new Hessian is cheaper than going on."""
    return max(0.3, 10 ** (-_DIGITS / (cost + 4)))


@jax.jit
def _set_out(
    terms: Terms, rules: Rules, point: Array, size: int, patience: float
) -> tuple[Terms, newton.Lazy, Search]:
    # A ridge worth a fraction of a row keeps a column that is rare in the sample finite.
    table, extras = terms.basis.split(jnp.ones_like(point))
    ridge = jnp.concatenate([table.at[0].set(0).ravel(), 0 * extras]) * 0.1 / size
    terms = replace(terms, l2=ridge if terms.l2 is None else terms.l2 + ridge)
    # The rules keep their types, so that the pilot and the fit share compiled steps.
    loose = replace(rules, max_iter=0 * rules.max_iter + 20, tol=0 * rules.tol + 0.03)
    return terms, newton.Lazy(loose, True, patience), newton.start(point, rules.free)
