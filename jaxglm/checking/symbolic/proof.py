"""Prove that an expression is zero, by algebra in each of its branches."""

from collections.abc import Callable, Iterator

import sympy as sp
from sympy.core.relational import Relational

from .functions import Expr, spelled_out

KINKS = (sp.Abs, sp.Max, sp.Min, sp.sign, sp.Heaviside)
_Ranges = dict[Expr, tuple[Expr, Expr]]  # the open interval in which each expression lies


def vanishes(expr: Expr, thorough: bool = False) -> bool:
    """Whether an expression without branches is 0. False means only that no proof was found."""
    if expr == 0:
        return True
    expr = spelled_out(expr).rewrite(sp.erfc, sp.erf)
    expr = expr.rewrite([sp.tanh, sp.sinh, sp.cosh, sp.coth, sp.sech], sp.exp)
    expr = expr.replace(sp.log, lambda x: sp.expand_log(sp.log(sp.factor(sp.expand(x)))))
    numerator = sp.together(sp.expand(expr, mul=False, multinomial=False)).as_numer_denom()[0]
    if sp.expand(numerator) == 0:
        return True
    return thorough and sp.simplify(sp.expand_func(expr)) == 0


def branches(expr: Expr, ties_in: set[Expr], ranges: _Ranges | None = None) -> Iterator[Expr]:
    """The forms that an expression takes, one for each way that its conditions can fall.

    Where a comparison is a tie, that is a case of its own only if it concerns the symbols
    `ties_in` alone, or is a test of equality. Any other tie is a kink, with no derivative.
    """
    ranges = ranges or {}
    switches = [s for s in expr.atoms(Relational, *KINKS) if not _has_inner_switch(s)]
    if not switches:
        yield expr
        return
    switch = min(switches, key=sp.default_sort_key)
    gap, outcome = _sides(switch)
    if (gap := sp.expand(gap)).is_number:
        yield from branches(expr.xreplace({switch: outcome(sp.sign(gap))}), ties_in, ranges)
        return
    form, root, slope = _linear_form(gap)
    low, high = ranges.get(form, (-sp.oo, sp.oo))
    for side, span in ((-1, (low, min(root, high))), (1, (max(root, low), high))):
        if span[0] < span[1]:
            decided = expr.xreplace({switch: outcome(side * sp.sign(slope))})
            yield from branches(decided, ties_in, ranges | {form: span})
    if low < root < high and (form.free_symbols <= ties_in or isinstance(switch, sp.Eq | sp.Ne)):
        tied = expr.xreplace({switch: outcome(sp.S.Zero)})
        yield from branches(_on_tie(tied, form, root), ties_in, ranges)


def _has_inner_switch(switch: Expr) -> bool:
    return any(argument.has(sp.Piecewise, *KINKS) for argument in switch.args)


def _sides(switch: Expr) -> tuple[Expr, Callable[[Expr], Expr]]:
    """The expression whose sign decides a comparison or a kink, and the value for each sign."""
    first, *rest = switch.args
    if isinstance(switch, Relational):
        return first - rest[0], lambda sign: switch.func(sign, 0)
    if isinstance(switch, sp.Max | sp.Min):
        gap = first - rest[0] if isinstance(switch, sp.Max) else rest[0] - first
        return gap, lambda sign: switch.func(first if sign > 0 else rest[0], *rest[1:])
    if isinstance(switch, sp.Abs):
        return first, lambda sign: sign * first
    return first, lambda sign: switch.func(sign, *rest)


def _linear_form(gap: Expr) -> tuple[Expr, Expr, Expr]:
    """(f, r, c) such that the gap is c × (f − r)."""
    constant, varying = gap.as_independent(*gap.free_symbols, as_Add=True)
    first = min(sp.Add.make_args(varying), key=lambda t: str(t.as_coeff_Mul()[1]))
    slope = first.as_independent(*first.free_symbols, as_Add=False)[0]
    return sp.expand(varying / slope), -constant / slope, slope


def _on_tie(expr: Expr, form: Expr, root: Expr) -> Expr:
    """The expression where `form` equals `root`, if that fixes a symbol."""
    for symbol in sorted(form.free_symbols, key=str):
        slope = form.diff(symbol)
        if slope.is_number and slope != 0:
            return expr.subs(symbol, sp.expand(symbol - (form - root) / slope))
    return expr
