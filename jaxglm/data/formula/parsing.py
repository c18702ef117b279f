"""A formula's text as terms, and the names that each of their factors reads."""

import ast
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain

from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser import types

_QUOTED = re.compile(r"`([^`]*)`")


@dataclass(frozen=True)
class Factor:
    """A column's name, or a Python expression."""

    text: str
    is_column: bool

    @property
    def values(self) -> list[str]:
        """The names that it reads as values: columns, or else variables of the caller."""
        if self.is_column:
            return [self.text]
        nodes = self._nodes()
        calls = [node for node in nodes if isinstance(node, ast.Call)]
        called = [call.func for call in calls]
        bare = [node.id for node in nodes if isinstance(node, ast.Name) and node not in called]
        through_q = [
            str(argument.value)
            for call in calls
            for argument in call.args
            if ast.unparse(call.func) == "Q" and isinstance(argument, ast.Constant)
        ]
        return _QUOTED.findall(self.text) + bare + through_q

    @property
    def names(self) -> list[str]:
        """Every Python name in it, functions included."""
        nodes = [] if self.is_column else self._nodes()
        return [node.id for node in nodes if isinstance(node, ast.Name)]

    @property
    def is_offset(self) -> bool:
        return not self.is_column and self.text.startswith("offset(")

    def _nodes(self) -> list[ast.AST]:
        return list(ast.walk(ast.parse(_QUOTED.sub("None", self.text), mode="eval")))


Term = tuple[Factor, ...]


@dataclass(frozen=True)
class Parsed:
    """The parts of `responses ~ terms + offset(...)`."""

    responses: tuple[Factor, ...]
    intercept: bool
    terms: tuple[Term, ...]
    offsets: tuple[Factor, ...]


def parse(formula: str, columns: Iterable[str]) -> Parsed:
    """Read a formula, in which `.` stands for these columns less the responses."""
    if not isinstance(formula, str):
        raise ValueError(f"formula must be a string such as 'y ~ x', not {type(formula).__name__}")
    return _parse(formula, tuple(columns))


@lru_cache(maxsize=64)
def _parse(formula: str, columns: tuple[str, ...]) -> Parsed:
    context = {"__formulaic_variables_available__": list(columns)}
    try:
        whole = Formula.from_spec(formula, context=context)
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(f"cannot read the formula {formula!r}: {error}") from None
    left, right = getattr(whole, "lhs", None), getattr(whole, "rhs", None)
    if not (isinstance(left, SimpleFormula) and isinstance(right, SimpleFormula) and left):
        raise ValueError(f"formula must have the form 'response ~ terms', not {formula!r}")
    responses, terms = _terms(left), _terms(term for term in right if term != "1")
    if any(len(term) > 1 for term in responses):
        raise ValueError("arithmetic on a response goes inside I(), as in 'I(cases / total) ~ x'")
    offsets = [term for term in terms if any(factor.is_offset for factor in term)]
    if any(len(term) > 1 for term in offsets):
        raise ValueError("offset() must be a term of its own, not part of an interaction")
    return Parsed(
        factors_of(responses),
        len(terms) < len(right),
        tuple(term for term in terms if term not in offsets),
        factors_of(offsets),
    )


def factors_of(terms: Iterable[Term]) -> tuple[Factor, ...]:
    """Each factor of these terms, once."""
    return tuple(dict.fromkeys(chain(*terms)))


def _terms(terms: Iterable[types.Term]) -> list[Term]:
    read = []
    for term in terms:
        methods = [(factor.expr, factor.eval_method.value) for factor in term.factors]
        if any(method == "literal" for _, method in methods):
            raise ValueError(f"the term {term} holds a bare constant; put arithmetic inside I()")
        read.append(tuple(Factor(text, method == "lookup") for text, method in methods))
    return read
