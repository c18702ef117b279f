"""Prove or refute a result worked out by hand."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import mpmath
import sympy as sp

from .functions import Expr, exact, spelled_out
from .proof import branches, vanishes

Conclusion = Literal["proved", "refuted", "undecided"]
Point = dict[Expr, float]


@dataclass(frozen=True)
class Outcome:
    """The answer for one formula. `point` is where a refuted one differs, by symbol name."""

    status: Conclusion
    message: str
    point: dict[str, float] | None = None


@dataclass(frozen=True, repr=False)
class Verification:
    """The result of `verify`. It is true only if every formula is proved."""

    outcomes: dict[str, Outcome]

    @property
    def status(self) -> Conclusion:
        """The worst of the outcomes."""
        found = {outcome.status for outcome in self.outcomes.values()}
        return (
            "refuted" if "refuted" in found else "undecided" if "undecided" in found else "proved"
        )

    @property
    def ok(self) -> bool:
        """Whether every formula is proved."""
        return self.status == "proved"

    @property
    def point(self) -> dict[str, float] | None:
        """Where the first refuted formula differs."""
        return next((outcome.point for outcome in self.outcomes.values() if outcome.point), None)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return "\n".join(f"{name}: {o.status}. {o.message}" for name, o in self.outcomes.items())


def parse(name: str, given: object, symbols: list[Expr]) -> Expr:
    """A user's expression or matrix in our symbols, matched by name, with exact numbers."""
    ours = {key: s for s in symbols for key in (s.name, s.name.replace("_", ""))}
    ours |= {key.replace("eta", "η"): s for key, s in ours.items() if key.startswith("eta")}
    expr = sp.sympify(given, locals=ours)
    expr = sp.Matrix(expr) if isinstance(expr, list | tuple | sp.Tuple | sp.NDimArray) else expr
    if not isinstance(expr, sp.Expr | sp.MatrixBase):
        raise ValueError(f"{name} must be a SymPy expression, a matrix or a string, not {given!r}")
    unknown = {s.name for s in expr.free_symbols} - set(ours)
    unknown |= {call.name for call in expr.atoms(sp.core.function.AppliedUndef)}
    if unknown:
        raise ValueError(
            f"{name} has the unknown names {sorted(unknown)}: write it in SymPy's functions of "
            f"{', '.join(s.name for s in symbols)}"
        )
    numbers = {number: exact(float(number)) for number in expr.atoms(sp.Float)}
    return expr.xreplace({s: ours[s.name] for s in expr.free_symbols} | numbers).doit()


def settle(
    yours: list[Expr], right: list[Expr], domain: Expr, responses: list[Expr], points: list[Point]
) -> Outcome:
    """Compare entry by entry, for responses that satisfy `domain`."""
    unproved = [
        (index, a, b)
        for index, (a, b) in enumerate(zip(yours, right, strict=True))
        if not _prove(a - b, domain, responses, thorough=False)
    ]
    for index, a, b in unproved:
        for point, mine, true in _differences(a, spelled_out(b), points):
            place = {symbol.name: value for symbol, value in point.items()}
            where = ", ".join(f"{name} = {value:g}" for name, value in place.items())
            which = f"entry {index} of yours" if len(yours) > 1 else "yours"
            digits = 6 + max(0, int(mpmath.log10((abs(true) + abs(mine)) / abs(mine - true))))
            mine, true = (mpmath.nstr(value, digits) for value in (mine, true))
            return Outcome("refuted", f"At {where}, {which} is {mine} and should be {true}.", place)
    if all(_prove(a - b, domain, responses, thorough=True) for _, a, b in unproved):
        return Outcome("proved", "The difference simplifies to 0.")
    return Outcome(
        "undecided",
        "No point was found where the two differ, but SymPy cannot reduce their difference to 0. "
        "That is no proof.",
    )


def evaluator(expr: Expr, symbols: list[Expr]) -> Callable[[Point, int], mpmath.mpf]:
    """A function that evaluates `expr` at a point with so many digits, or gives NaN."""
    function = sp.lambdify(symbols, expr, "mpmath", dummify=True)

    def evaluate(point: Point, digits: int) -> mpmath.mpf:
        with mpmath.workdps(digits), suppress(ArithmeticError, ValueError, TypeError, NameError):
            return mpmath.mpmathify(function(*(mpmath.mpf(point[s]) for s in symbols)))
        return mpmath.nan

    return evaluate


def _prove(difference: Expr, domain: Expr, responses: list[Expr], thorough: bool) -> bool:
    difference = difference.rewrite(sp.KroneckerDelta, sp.Piecewise)
    # One identity for all y is the quickest proof; the domain matters only if that fails.
    return any(
        all(vanishes(form, thorough) for form in branches(expr, set(responses)))
        for expr in dict.fromkeys([difference, sp.Piecewise((difference, domain), (0, True))])
    )


def _differences(
    a: Expr, b: Expr, points: list[Point]
) -> Iterator[tuple[Point, mpmath.mpf, mpmath.mpf]]:
    """Points where two expressions differ by the same amount at two precisions."""
    # A float is known to only 16 digits.
    least = 1e-13 if (a - b).has(sp.Float) else 1e-40
    first, second = (evaluator(expr, list(points[0]) if points else []) for expr in (a, b))
    for point in points:
        with mpmath.workdps(200):
            rough = first(point, 80) - second(point, 80)
            if not mpmath.isfinite(rough) or rough == 0:
                continue
            mine, true = first(point, 200), second(point, 200)
            gap = abs(mine - true)
            is_real = (
                gap > least * (abs(mine) + abs(true)) and abs(mine - true - rough) < gap * 1e-6
            )
        if is_real:
            yield point, mine, true
