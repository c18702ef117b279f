"""The functions that people write derivations in, and exact forms of floats."""

import math
from fractions import Fraction
from typing import TypeAlias

import sympy as sp

Expr: TypeAlias = sp.Basic  # a condition or a matrix too, which `sp.Expr` would leave out


class Softplus(sp.Function):
    """log(1 + eˣ)."""

    is_real = is_positive = True

    @classmethod
    def eval(cls, x: Expr) -> Expr:
        if x.is_number:
            return sp.log(1 + sp.exp(x))
        return cls(-x) + x if x.could_extract_minus_sign() else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return Sigmoid(*self.args)


class _Cdf(sp.Function):
    """The distribution function of a variable that is symmetric about 0."""

    is_real = is_positive = True

    @classmethod
    def eval(cls, x: Expr) -> Expr:
        if x.is_zero:
            return sp.S.Half
        return 1 - cls(-x) if x.could_extract_minus_sign() else None


class Sigmoid(_Cdf):
    """σ(x) = 1/(1 + e⁻ˣ)."""

    def fdiff(self, argindex: int = 1) -> Expr:
        return self * (1 - self)


class NormalCdf(_Cdf):
    """Φ(x)."""

    def fdiff(self, argindex: int = 1) -> Expr:
        return NormalPdf(*self.args)


class NormalPdf(sp.Function):
    """φ(x)."""

    is_real = is_positive = True

    @classmethod
    def eval(cls, x: Expr) -> Expr:
        return cls(-x) if x.could_extract_minus_sign() else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return -self.args[0] * self


DEFINITIONS = {
    Softplus: lambda x: sp.log(1 + sp.exp(x)),
    Sigmoid: lambda x: 1 / (1 + sp.exp(-x)),
    NormalCdf: lambda x: (1 + sp.erf(x / sp.sqrt(2))) / 2,
    NormalPdf: lambda x: sp.exp(-(x**2) / 2) / sp.sqrt(2 * sp.pi),
}


def spelled_out(expr: Expr) -> Expr:
    """The expression in SymPy's own functions, which every SymPy routine knows."""
    for function, definition in DEFINITIONS.items():
        expr = expr.replace(function, definition)
    return expr


_ROOTS = [sp.sqrt(2), sp.sqrt(3), sp.sqrt(sp.pi), sp.sqrt(2 * sp.pi)]
_LOGS = [sp.log(2), sp.log(10), sp.log(sp.pi), sp.log(2 * sp.pi)]
_UNITS = [sp.pi, 1 / sp.pi, *_ROOTS, *_LOGS, *(1 / unit for unit in [*_ROOTS[2:], *_LOGS[:2]])]
_SCALES = [(sp.S.One, 1.0, 1000), *((unit, float(unit), 24) for unit in _UNITS)]


def exact(value: float) -> Expr:
    """The number that a float stands for: 1/2, 3/10, log(2π)/2. Others stay floats."""
    if not math.isfinite(value) or value == 0:
        return sp.sympify(value) if value else sp.S.Zero
    if float(f"{value:.8g}") == value or (value.is_integer() and abs(value) < 2**53):
        return sp.Rational(repr(value))
    for unit, size, largest in _SCALES if abs(value) < 1000 else []:
        multiple = Fraction(value / size).limit_denominator(largest)
        if math.isclose(multiple * size, value, rel_tol=5e-16):
            return sp.Rational(multiple) * unit
    return sp.Float(value)
