"""Put expressions in the form that a person would write."""

from collections.abc import Iterator
from itertools import islice, product

import sympy as sp

from .functions import Expr, Sigmoid, Softplus
from .proof import KINKS, branches, vanishes

_TOO_BIG_TO_FACTOR = 120
_MOST_BRANCHES = 24


def familiar(expr: Expr) -> Expr:
    """An NLL with softplus and σ recognised, and without branches that only serve stability."""
    expr = expr.replace(lambda e: e.is_Pow and e.exp.is_negative, _reciprocal)
    return _merged(expr).replace(sp.log, _logarithm).replace(sp.exp, _exponential)


def tidy(expr: Expr, responses: list[Expr]) -> Expr:
    """The shortest of several equal forms."""
    if isinstance(expr, sp.Piecewise):
        return sp.Piecewise(*((tidy(value, responses), when) for value, when in expr.args))
    forms = list(_forms(expr, responses))
    if expr.has(sp.Piecewise) and isinstance(folded := sp.piecewise_fold(expr), sp.Piecewise):
        forms += [tidy(folded, responses)] if len(folded.args) < 6 else []
    return min(map(_positive_first, forms), key=_length)


def _merged(expr: Expr) -> Expr:
    """The one form that all branches share, or the expression as it is."""
    if not expr.has(sp.Piecewise, *KINKS):
        return expr
    forms = list(islice(branches(expr, set()), _MOST_BRANCHES + 1))
    if len(forms) <= _MOST_BRANCHES:
        first = min(forms, key=_length)
        if all(vanishes(form - first) for form in forms):
            return first
    return expr.func(*map(_merged, expr.args)) if expr.is_Add or expr.is_Mul else expr


def _one_plus_exp(expr: Expr) -> Expr | None:
    """x, if the expression is 1 + eˣ."""
    return (expr - 1).exp if expr.is_Add and isinstance(expr - 1, sp.exp) else None


def _reciprocal(power: Expr) -> Expr:
    x = _one_plus_exp(power.base)
    return power if x is None else Sigmoid(-x) ** -power.exp


def _logarithm(argument: Expr) -> Expr:
    """log of a sum of exponentials, of σ or of a product, in its simplest terms."""
    if (x := _one_plus_exp(argument)) is not None:
        return Softplus(x)
    argument = min(argument, _factor(_without_exponentials(argument)), key=_length)
    if isinstance(argument, Sigmoid):
        return -Softplus(-argument.args[0])
    if isinstance(1 - argument, Sigmoid):
        return -Softplus((1 - argument).args[0])
    if argument.is_Pow and _is_positive(argument.base):
        return argument.exp * _logarithm(argument.base)
    if argument.is_Mul and all(map(_is_positive, argument.args)) and not argument.is_number:
        number, rest = argument.as_independent(*argument.free_symbols)
        return sp.log(number) + sp.Add(*map(_logarithm, sp.Mul.make_args(rest)))
    return sp.log(argument)


def _exponential(exponent: Expr) -> Expr:
    """exp(a − softplus(x)) as eᵃ(1 − σ(x)), or with σ(x) if that is shorter."""
    for softplus in sorted(exponent.atoms(Softplus), key=sp.default_sort_key):
        x, power = softplus.args[0], -exponent.coeff(softplus)
        if power.is_Integer and power > 0:
            rest = exponent + power * softplus
            if _length(rest - power * x) < _length(rest):
                return _exponential(rest - power * x) * Sigmoid(x) ** power
            return _exponential(rest) * Sigmoid(-x) ** power
    return sp.exp(exponent)


def _is_positive(expr: Expr) -> bool:
    base = expr.base if expr.is_Pow else expr
    return bool(base.is_positive) or isinstance(1 - base, Sigmoid)


def _forms(expr: Expr, responses: list[Expr]) -> Iterator[Expr]:
    yield expr
    if sp.count_ops(expr) > _TOO_BIG_TO_FACTOR:
        return
    expr = expr.replace(sp.sinh, lambda x: sp.tanh(x) * sp.cosh(x)) if expr.has(sp.cosh) else expr
    for start in dict.fromkeys([expr, _without_exponentials(expr)]):
        # Algebra treats each function's value as one symbol, and leaves its argument alone.
        opaque = [e for e in start.atoms(sp.Function, sp.Max, sp.Min) if not isinstance(e, sp.exp)]
        masks = {e: sp.Dummy() for e in sorted(opaque, key=sp.default_sort_key)}
        unmask = {symbol: e for e, symbol in masks.items()}
        masked = start.xreplace(masks)
        for form in [*_rearranged(masked, responses), *_in_residuals(masked, responses)]:
            yield sp.powsimp(form, combine="exp").xreplace(unmask)


def _in_residuals(expr: Expr, responses: list[Expr]) -> Iterator[Expr]:
    """Forms that keep y − η together, if the two occur only so."""
    residual = sp.Dummy()
    for y, eta in product(responses, sorted(expr.free_symbols - set(responses), key=str)):
        if expr.has(y) and not (shifted := expr.subs(y, eta + residual)).has(eta):
            yield from (form.subs(residual, y - eta) for form in _rearranged(shifted, []))


def _rearranged(expr: Expr, responses: list[Expr]) -> Iterator[Expr]:
    expanded = sp.expand(expr)
    yield sp.factor_terms(expr)
    yield sp.Add(*map(_factor, sp.Add.make_args(expr)))
    yield expanded
    yield _factor(expr)
    for y in responses:
        slope = expr.diff(y)
        if expr.has(y) and not slope.has(y):
            at_zero, at_one = (_factor(expr.subs(y, value)) for value in (0, 1))
            yield at_zero + y * _factor(slope)
            yield (1 - y) * at_zero + y * at_one


def _factor(expr: Expr) -> Expr:
    return expr if expr.has(sp.Float) else sp.factor(expr)


def _without_exponentials(expr: Expr) -> Expr:
    """eˣ as σ/(1 − σ) wherever σ(x) occurs too, so that the two can cancel."""
    for sigmoid in sorted(expr.atoms(Sigmoid), key=sp.default_sort_key):
        x, odds = sigmoid.args[0], sigmoid / (1 - sigmoid)
        expr = expr.xreplace({sp.exp(x): odds, sp.exp(-x): 1 / odds, sp.exp(2 * x): odds**2})
    return expr


def _positive_first(expr: Expr) -> Expr:
    """(1 − σ)σ for −(σ − 1)σ: a sign goes into a bracket, and 1 − x is preferred to x − 1."""
    if expr.is_Add:
        return sp.Add(*map(_positive_first, expr.args))
    if not expr.is_Mul:
        return expr
    number, factors = expr.as_coeff_mul()
    powers = [list(factor.as_base_exp()) for factor in factors]
    for power in powers:
        base, exponent = power
        if (
            base.is_Add
            and exponent.is_Integer
            and -1 in base.args
            and not isinstance(base + 1, sp.exp)
        ):
            power[0], number = -base, number * (-1) ** exponent
    for power in powers:
        base, exponent = power
        is_difference = base.is_Add and any(t.could_extract_minus_sign() for t in base.args)
        if number < 0 and exponent == 1 and is_difference and not _is_complement(base):
            power[0], number = -base, -number
    return sp.Mul(number, *(base**exponent for base, exponent in powers))


def _is_complement(expr: Expr) -> bool:
    return len(expr.args) == 2 and 1 in expr.args


def _length(expr: Expr) -> int:
    """The size of an expression, with a product preferred to a sum of about the same size."""
    return sp.count_ops(expr) + len(list(sp.preorder_traversal(expr))) - 2 * expr.is_Mul
