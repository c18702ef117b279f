"""What each of JAX's elementwise operations and named functions means in SymPy."""

import operator
from collections.abc import Callable

import numpy as np
import sympy as sp

from .functions import Expr, NormalCdf, Sigmoid, Softplus


def _select(which: Expr, *cases: Expr) -> Expr:
    if len(cases) == 2 and isinstance(which, sp.logic.boolalg.Boolean) and not which.is_Symbol:
        conditions = [~which, which]
    else:
        conditions = [sp.Eq(which, index) for index in range(len(cases))]
    branches = [pair for pair in zip(cases, conditions, strict=True) if pair[1] != sp.false][::-1]
    if isinstance(cases[0], sp.logic.boolalg.Boolean) and not cases[0].is_Symbol:
        return sp.Or(*(case & condition for case, condition in branches))
    branches = [(_given(case, condition), condition) for case, condition in branches]
    # A branch of NaN or infinity only marks the edge of the domain.
    finite = [pair for pair in branches if not pair[0].has(sp.nan, sp.oo, -sp.oo, sp.zoo)]
    *first, (last, _) = finite or branches
    return sp.Piecewise(*first, (last, True))


def _given(expr: Expr, condition: Expr) -> Expr:
    """An expression where a condition holds, which undoes the masking of an idle branch."""
    facts = sp.And.make_args(sp.to_nnf(condition, simplify=False))
    return expr.xreplace(dict.fromkeys(facts, sp.true) | {~fact: sp.false for fact in facts})


def _comparison(relation: Callable[[Expr, Expr], Expr]) -> Callable[[Expr, Expr], Expr]:
    """A comparison of values that are taken to be finite, as they are inside the domain."""

    def compare(a: Expr, b: Expr) -> Expr:
        if a.has(sp.nan) or b.has(sp.nan):
            return sp.sympify(relation is sp.Ne)
        if {a, b} & {sp.oo, -sp.oo}:
            return relation(*(x if x.is_number else 0 for x in (a, b)))
        return relation(a, b)

    return compare


def _log_add_exp(a: Expr, b: Expr) -> Expr:
    base, other = (b, a) if b.is_number or sp.count_ops(b) < sp.count_ops(a) else (a, b)
    return base + Softplus(other - base)


def _log1mexp(x: Expr) -> Expr:
    return sp.log(1 - sp.exp(-x))


def _log_beta(a: Expr, b: Expr) -> Expr:
    return sp.loggamma(a) + sp.loggamma(b) - sp.loggamma(a + b)


def _log_rising(x: Expr, a: Expr) -> Expr:
    return sp.loggamma(a + x) - sp.loggamma(a)


def _log_negative_binomial(y: Expr, log_mu: Expr, log_theta: Expr) -> Expr:
    theta, log_total = sp.exp(log_theta), sp.log(sp.exp(log_mu) + sp.exp(log_theta))
    gammas = _log_rising(y, theta) - sp.loggamma(y + 1)
    return gammas + y * log_mu + theta * log_theta - (y + theta) * log_total


_SAME_NAME = "exp log sqrt sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh atan2"

PRIMITIVES: dict[str, Callable[..., Expr]] = {
    **{name: getattr(sp, name) for name in [*_SAME_NAME.split(), "sign", "floor"]},
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "pow")},
    **{
        name: _comparison(getattr(sp, name.title()))
        for name in ("eq", "ne", "lt", "le", "gt", "ge")
    },
    "add_any": operator.add,
    "div": operator.truediv,
    "abs": sp.Abs,
    "max": sp.Max,
    "min": sp.Min,
    "ceil": sp.ceiling,
    "round": lambda x: sp.floor(x + sp.S.Half),
    "and": sp.And,
    "or": sp.Or,
    "not": sp.Not,
    "xor": sp.Xor,
    "select_n": _select,
    "is_finite": lambda x: sp.true,
    "clamp": lambda low, x, high: sp.Min(sp.Max(x, low), high),
    "rem": lambda x, y: sp.sign(x) * sp.Mod(abs(x), abs(y)),
    "fmuladd": lambda a, b, c: a * b + c,
    "polynomial": lambda x, *coefficients: sum(c * x**n for n, c in enumerate(coefficients)),
    "square": lambda x: x**2,
    "rsqrt": lambda x: 1 / sp.sqrt(x),
    "cbrt": lambda x: sp.real_root(x, 3),
    "exp2": lambda x: 2**x,
    "log2": lambda x: sp.log(x, 2),
    "expm1": lambda x: sp.exp(x) - 1,
    "log1p": lambda x: sp.log(1 + x),
    "one_minus_square": lambda x: 1 - x**2,
    "logistic": Sigmoid,
    "lgamma": sp.loggamma,
    "digamma": lambda x: sp.polygamma(0, x),
    "polygamma": sp.polygamma,
    "erf": lambda x: 2 * NormalCdf(sp.sqrt(2) * x) - 1,
    "erfc": lambda x: 2 - 2 * NormalCdf(sp.sqrt(2) * x),
    "erf_inv": sp.erfinv,
    "ndtr": NormalCdf,
    "log_ndtr": lambda x: sp.log(NormalCdf(x)),
    "erfcx": lambda x: sp.exp(x**2) * (2 - 2 * NormalCdf(sp.sqrt(2) * x)),
    "igamma": lambda a, x: sp.lowergamma(a, x) / sp.gamma(a),
    "igammac": lambda a, x: sp.uppergamma(a, x) / sp.gamma(a),
    "bessel_i0e": lambda x: sp.besseli(0, x) * sp.exp(-abs(x)),
    "bessel_i1e": lambda x: sp.besseli(1, x) * sp.exp(-abs(x)),
}

# Functions of JAX and of `jaxglm.special` whose bodies are numerical methods, not definitions.
FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "sigmoid": Sigmoid,
    "softplus": Softplus,
    "log_sigmoid": lambda x: -Softplus(-x),
    "log_softplus": lambda x: sp.log(Softplus(x)),
    "logaddexp": _log_add_exp,
    "_logaddexp": _log_add_exp,
    "log1mexp": _log1mexp,
    "log1mexpexp": lambda x: _log1mexp(sp.exp(x)),
    "log_cauchy_cdf": lambda x: sp.log(sp.S.Half + sp.atan(x) / sp.pi),
    **{name: PRIMITIVES[name] for name in ("ndtr", "log_ndtr", "erfcx")},
    "xlogy": lambda x, y: x * sp.log(y) if x != 0 else x,
    "xlog1py": lambda x, y: x * sp.log(1 + y) if x != 0 else x,
    "xlog1mexp": lambda x, y: x * _log1mexp(y),
    "xexpy": lambda x, y: x * sp.exp(y),
    "gammaln_exp": lambda x: sp.loggamma(sp.exp(x)),
    "scaled_log1p": lambda x, log_a: sp.exp(log_a) * sp.log(1 + x * sp.exp(-log_a)),
    "log_gamma_ratio": lambda x, log_a: _log_rising(x, sp.exp(log_a)) - x * log_a,
    "log_negative_binomial": _log_negative_binomial,
    "log_inflated_zero": lambda log_mu, logit: (
        Softplus(logit + sp.exp(log_mu)) - sp.exp(log_mu) - Softplus(logit)
    ),
    "betaln": _log_beta,
    "_betaln": _log_beta,
    "signbit": lambda x: x < 0,
    "gamma_real": sp.gamma,
    **dict.fromkeys(["ndtri", "_ndtri"], lambda p: sp.sqrt(2) * sp.erfinv(2 * p - 1)),
    "hypot": lambda a, b: sp.sqrt(a**2 + b**2),
}

REDUCTIONS: dict[str, Callable[..., Expr]] = {
    "sum": sp.Add,
    "prod": sp.Mul,
    "max": sp.Max,
    "min": sp.Min,
    "and": sp.And,
    "or": sp.Or,
    "logsumexp": lambda *terms: sp.log(sp.Add(*map(sp.exp, terms))),
}


def elementwise(fn: Callable[..., Expr], *arrays: np.ndarray) -> np.ndarray:
    """Apply `fn` to arrays of expressions, with broadcasting."""
    return np.asarray(np.frompyfunc(fn, len(arrays), 1)(*arrays), object)


def reduced(name: str, array: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """A sum, product or the like over some axes."""
    moved = np.moveaxis(array, axes, range(-len(axes), 0))
    result = np.empty(moved.shape[: array.ndim - len(axes)], object)
    for index in np.ndindex(result.shape):
        result[index] = REDUCTIONS[name](*moved[(*index, ...)].flat)
    return result


def log_softmax(logits: np.ndarray) -> np.ndarray:
    """xⱼ − log Σ exp(x), along the last axis."""
    return logits - reduced("logsumexp", logits, (-1,))[..., None]
