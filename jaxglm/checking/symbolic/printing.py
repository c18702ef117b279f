"""Write expressions as text and as LaTeX, in the notation of a statistics course."""

import re
from typing import ClassVar

import sympy as sp
from sympy.printing.latex import LatexPrinter, greek_letters_set
from sympy.printing.str import StrPrinter

from .functions import Expr, spelled_out

_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_INDEXED = re.compile(r"(eta|y|p)_(\d+)")
_ESCAPES = {"\\": r"\backslash ", "^": r"\wedge ", "~": r"\sim ", " ": r"\ "}


class _PositiveTermsFirst:
    def _as_ordered_terms(self, expr: Expr, order: str | None = None) -> list[Expr]:
        terms = expr.as_ordered_terms(order=order)
        return sorted(terms, key=lambda t: (t.could_extract_minus_sign(), t != 1))


class _Text(_PositiveTermsFirst, StrPrinter):
    names: ClassVar = {"Sigmoid": "σ", "NormalCdf": "Φ", "NormalPdf": "φ", "loggamma": "log Γ"}

    def _print_Function(self, expr: Expr) -> str:
        name = type(expr).__name__
        return f"{self.names.get(name, name)}({self.stringify(expr.args, ', ')})"

    def _print_Softplus(self, expr: Expr) -> str:
        return self._print(spelled_out(expr))

    def _print_Abs(self, expr: Expr) -> str:
        return f"|{self._print(expr.args[0])}|"

    def _print_polygamma(self, expr: Expr) -> str:
        order, x = expr.args
        return f"ψ{str(order or '').translate(_SUBSCRIPTS)}({self._print(x)})"

    def _print_KroneckerDelta(self, expr: Expr) -> str:
        label, y = expr.args
        return f"[{self._print(y)} = {label}]"

    def _print_Relational(self, expr: Expr) -> str:
        sign = {"==": "=", "!=": "≠", "<=": "≤", ">=": "≥"}.get(expr.rel_op, expr.rel_op)
        return f"{self._print(expr.lhs)} {sign} {self._print(expr.rhs)}"

    def _print_Piecewise(self, expr: Expr) -> str:
        *first, (last, _) = expr.args
        cases = [f"{self._print(value)} if {self._print(when)}" for value, when in first]
        return f"({', '.join(cases)}, else {self._print(last)})"

    def _print_Symbol(self, expr: Expr) -> str:
        indexed = _INDEXED.fullmatch(expr.name)
        name, index = indexed.groups() if indexed else (expr.name, "")
        return ("η" if name == "eta" else name) + index.translate(_SUBSCRIPTS)

    def _print_Pi(self, expr: Expr) -> str:
        return "π"


class _Latex(_PositiveTermsFirst, LatexPrinter):
    def _applied(self, name: str, expr: Expr, exp: str | None) -> str:
        call = rf"{name}\left({self._print(expr.args[-1])}\right)"
        return call if exp is None else f"{call}^{{{exp}}}"

    def _print_Sigmoid(self, expr: Expr, exp: str | None = None) -> str:
        return self._applied(r"\sigma", expr, exp)

    def _print_NormalCdf(self, expr: Expr, exp: str | None = None) -> str:
        return self._applied(r"\Phi", expr, exp)

    def _print_NormalPdf(self, expr: Expr, exp: str | None = None) -> str:
        return self._applied(r"\varphi", expr, exp)

    def _print_loggamma(self, expr: Expr, exp: str | None = None) -> str:
        return self._applied(r"\log\Gamma", expr, exp)

    def _print_polygamma(self, expr: Expr, exp: str | None = None) -> str:
        return self._applied(rf"\psi_{{{expr.args[0] or ''}}}".removesuffix("_{}"), expr, exp)

    def _print_Softplus(self, expr: Expr, exp: str | None = None) -> str:
        return self._applied(r"\log", spelled_out(expr), exp)

    def _print_KroneckerDelta(self, expr: Expr, exp: str | None = None) -> str:
        return rf"\left[{self._print(expr.args[1])} = {expr.args[0]}\right]"

    def _print_Symbol(self, expr: Expr, style: str = "plain") -> str:
        if _INDEXED.fullmatch(expr.name) or expr.name in greek_letters_set or expr.name == "y":
            return super()._print_Symbol(expr, style)
        # The name of an extra is the user's text.
        escaped = re.sub(r"[\\^~ #$%&_{}]", lambda m: _ESCAPES.get(m[0], "\\" + m[0]), expr.name)
        return rf"\mathit{{{escaped}}}"


def _with_decimals(expr: Expr) -> Expr:
    """1.345 for 269/200."""
    long = [r for r in expr.atoms(sp.Rational) if r.q > 16 and 10**12 % r.q == 0]
    return expr.xreplace({r: sp.Float(r) for r in long})


def text(expr: Expr) -> str:
    """One line of plain text."""
    line = re.sub(
        r"\*\*([23])(?![\d.])",
        lambda m: "²³"[int(m[1]) - 2],
        _Text({"full_prec": False}).doprint(_with_decimals(expr)),
    )
    return re.sub(r"(?<!\de)-", "−", line.replace("**", "^").replace("*", "·"))


def latex(expr: Expr) -> str:
    """LaTeX for maths mode."""
    return _Latex().doprint(_with_decimals(expr))
