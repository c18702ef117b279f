"""A model's NLL, score and curvature as SymPy expressions."""

from collections.abc import Iterator
from functools import cached_property
from itertools import product

import numpy as np
import sympy as sp

from ...backend.precision import HOST
from ...models.likelihood import Likelihood
from ..model_target import row_derivatives
from . import printing
from .functions import DEFINITIONS, Expr, Softplus, spelled_out
from .proof import vanishes
from .tidy import familiar, tidy
from .translation import Translator, Untranslatable
from .verification import Point, Verification, evaluator, parse, settle

_RESPONSES = [1, 0, 2, 0.25, 5, 0.75, -1, -1.5, 3.5, 12]
_PREDICTORS = [0.5, -0.75, 1.75, -2.25, 0.125, 4.5, -6.5, 13, -13, 37, -37, 150, -150]


class Derivation:
    """One row's `nll`, `score` and `curvature` in the real symbols `eta`, `y` and `extra`.

    With several predictors or with extras, `score` and `curvature` are matrices, in the order
    of `variables`. It prints as text, and as LaTeX in a notebook.
    """

    def __init__(self, name: str, likelihood: Likelihood) -> None:
        form = likelihood.form
        self.name, self._likelihood = name, likelihood
        etas, self._responses = _symbols("eta", form.predictors), _symbols("y", form.responses)
        self.eta = etas[0] if len(etas) == 1 else tuple(etas)
        self.y = self._responses[0] if form.responses == 1 else tuple(self._responses)
        extras = [
            sp.Symbol("_".join([key, *map(str, index)]), real=True)
            for key, shape in form.extra_shapes
            for index in np.ndindex(shape)
        ]
        self.extra = form.name_extras(np.array(extras, object))
        self.variables = (*etas, *extras)
        self._classes = form.classes or likelihood.structure.classes
        self._is_by_class = bool(form.classes or (self._classes and form.predictors > 1))
        self._shares: dict[Expr, Expr] = {}
        self._nll, self._score, self._curvature = self._differentiate()
        self.nll = self._plain(self._nll)
        self.score = self._plain(self._score[0] if form.size == 1 else self._score)
        self.curvature = self._plain(self._curvature[0] if form.size == 1 else self._curvature)
        self._test_against_autodiff()

    def verify(self, *, score: object = None, curvature: object = None) -> Verification:
        """Prove or refute hand results, given as SymPy expressions, matrices or strings."""
        given = {"score": (score, self._score), "curvature": (curvature, self._curvature)}
        symbols, outcomes = [*self.variables, *self._responses], {}
        for name, (formula, right) in given.items():
            if formula is None:
                continue
            yours = parse(name, formula, symbols)
            entries = list(yours) if yours.is_Matrix else [yours]
            if len(entries) != len(right):
                raise ValueError(f"{name} must have {len(right)} entries, not {len(entries)}")
            points = [point for point, _ in self._autodiff]
            right = list(right.xreplace(self._shares))
            outcomes[name] = settle(entries, right, self._domain, self._responses, points)
        if not outcomes:
            raise ValueError("give score=, curvature= or both")
        return Verification(outcomes)

    def latex(self) -> str:
        """The derivation as an `aligned` block for maths mode."""
        rows = [rf"{left} &= {printing.latex(right)}" for _, left, right in self._lines()]
        rows += [
            rf"{printing.latex(left)} &= {printing.latex(right)}"
            for left, right in self._notation()
        ]
        rows += [form for _, form in self._matrix_forms()]
        return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"

    def _repr_latex_(self) -> str:
        return f"$${self.latex()}$$"

    def __repr__(self) -> str:
        lines = [(left, printing.text(right)) for left, _, right in self._lines()]
        lines += [(printing.text(left), printing.text(right)) for left, right in self._notation()]
        width = max(len(left) for left, _ in lines)
        return "\n".join(
            [
                f"One row of {self.name}:",
                *(f"  {left:<{width}} = {right}" for left, right in lines),
                "All rows, with η = Xθ:",
                *(f"  {form}" for form, _ in self._matrix_forms()),
            ]
        )

    def _differentiate(self) -> tuple[Expr, Expr, Expr]:
        translate = Translator()
        nll = self._translate(translate)
        score = [_slope(nll, u) for u in self.variables]
        size, responses = len(score), self._responses
        score = [tidy(s, responses) for s in score]
        upper = {
            (a, b): _slope(score[a], self.variables[b]) for a in range(size) for b in range(a + 1)
        }
        lower = {key: self._finish(value, nll, translate) for key, value in upper.items()}
        return (
            tidy(nll.xreplace(translate.held), responses),
            sp.ImmutableMatrix([self._finish(s, nll, translate) for s in score]),
            sp.ImmutableMatrix(size, size, lambda a, b: lower[max(a, b), min(a, b)]),
        )

    def _translate(self, translate: Translator) -> Expr:
        def nll_at(y: Expr | tuple[Expr, ...]) -> Expr:
            expr = translate(self._likelihood.nll, np.array(self.variables), np.array(y, object))
            # logsumexp holds a shift constant that cancels.
            for symbol in expr.free_symbols & set(translate.held):
                expr = expr.subs(symbol, 0) if vanishes(expr.diff(symbol)) else expr
            return familiar(expr)

        if not self._is_by_class:
            return nll_at(self.y)
        by_class = [nll_at(sp.Integer(label)) for label in range(self._classes or 0)]
        shared = set.intersection(*(set(sp.Add.make_args(nll)) for nll in by_class))
        common = sp.Add(*shared)
        return common + sum(
            sp.KroneckerDelta(self.y, j) * (nll - common) for j, nll in enumerate(by_class)
        )

    def _finish(self, expr: Expr, nll: Expr, translate: Translator) -> Expr:
        """Tidy a derivative, with softmax's probabilities by name."""
        totals = [log.args[0] for log in nll.atoms(sp.log) if _is_sum_of_exponentials(log.args[0])]
        if len(totals) == 1:
            total = sp.Dummy()
            named = expr.subs(totals[0], total)
            shares = {}
            for index, eta in enumerate(self.variables):
                if sp.exp(eta) in totals[0].args:
                    share = sp.Symbol(f"p_{index}", positive=True)
                    shares[share] = sp.exp(eta) / totals[0]
                    named = named.subs(sp.exp(eta), share * total)
            if not (named := sp.expand(named)).has(total):
                expr = named
                self._shares |= shares
        return tidy(expr.xreplace(translate.held), self._responses)

    def _plain(self, expr: Expr) -> Expr:
        return spelled_out(expr.xreplace(self._shares))

    @cached_property
    def _domain(self) -> Expr:
        """The condition that a response meets, as far as it is known."""
        valid = self._likelihood.valid
        if self._is_by_class or (self._classes and valid is None):
            return sp.Or(*(sp.Eq(self.y, label) for label in range(self._classes or 0)))
        try:
            with HOST.scope():
                return sp.true if valid is None else Translator()(valid, np.array(self.y, object))
        except Untranslatable:
            return sp.true

    @cached_property
    def _autodiff(self) -> list[tuple[Point, np.ndarray]]:
        """Points inside the domain, plainest first, with the NLL, score and curvature there."""
        form, random = self._likelihood.form, np.random.default_rng(0)
        values = range(self._classes or 0) if self._is_by_class else _RESPONSES
        responses = list(product(values, repeat=min(form.responses, 2)))
        u = np.array([[eta] * form.size for eta in _PREDICTORS for _ in responses])
        u[:, 1:] = random.integers(-40, 41, u[:, 1:].shape) / 32 + 1 / 64
        u[:, form.predictors :] += self._likelihood.extra_start
        y = np.array(responses * len(_PREDICTORS), float)
        y = np.hstack([y, random.choice(_RESPONSES[:4], (len(y), max(form.responses - 2, 0)))])
        with HOST.scope():
            parts = row_derivatives(self._likelihood, u, y[:, 0] if form.responses == 1 else y)
        results = np.hstack([part.reshape(len(u), -1) for part in parts])
        symbols = [*self.variables, *self._responses]
        points = [dict(zip(symbols, row, strict=True)) for row in np.hstack([u, y]).tolist()]
        return [
            (point, result)
            for point, result in zip(points, results, strict=True)
            if np.isfinite(result).all() and self._domain.xreplace(point) == sp.true
        ]

    def _test_against_autodiff(self) -> None:
        """Guard against a wrong translation, and a custom derivative that is not the true one."""
        entries = [self._nll, *self._score, *self._curvature]
        names = ["NLL", *["score"] * len(self._score), *["curvature"] * len(self._curvature)]
        ordinary = [pair for pair in self._autodiff if abs(pair[0][self.variables[0]]) < 2]
        for index, (name, entry) in enumerate(zip(names, entries, strict=True)):
            evaluate = evaluator(self._plain(entry), [*self.variables, *self._responses])
            pairs = [
                (evaluate(p, 40), result[index])
                for p, result in ordinary[:: len(ordinary) // 12 + 1]
            ]
            wrong = [(a, b) for a, b in pairs if abs(a - b) > 1e-5 * (1 + abs(b))]
            # A naive NLL may lose its digits at a few points, and a kink has no one slope.
            if 4 * len(wrong) > len(pairs):
                raise ValueError(
                    f"the {name} that SymPy derives is {complex(wrong[0][0]).real:.6g} where JAX "
                    f"gives {wrong[0][1]:.6g}. Look for a custom derivative rule that is wrong."
                )

    def _lines(self) -> Iterator[tuple[str, str, Expr]]:
        """Each result with its name, in text and in LaTeX."""
        yield "nll", r"\operatorname{nll}", self._nll
        if len(self.variables) == 1:
            yield "s = ∂nll/∂η", r"s = \partial_\eta \operatorname{nll}", self._score[0]
            yield "w = ∂s/∂η", r"w = \partial_\eta s", self._curvature[0]
            return
        names = [(printing.text(u), printing.latex(u)) for u in self.variables]
        for (text, latex), score in zip(names, self._score, strict=True):
            yield f"s[{text}]", f"s_{{{latex}}}", score
        for a, b in zip(*np.triu_indices(len(names)), strict=True):
            text, latex = (", ".join(pair) for pair in zip(names[a], names[b], strict=True))
            yield f"w[{text}]", f"w_{{{latex}}}", self._curvature[a, b]

    def _notation(self) -> Iterator[tuple[Expr, Expr]]:
        yield from self._shares.items()
        t = sp.Symbol("t", real=True)
        for function, definition in DEFINITIONS.items():
            if function is not Softplus and any(e.has(function) for _, _, e in self._lines()):
                yield function(t), definition(t)

    def _matrix_forms(self) -> list[tuple[str, str]]:
        form = self._likelihood.form
        if form.size == 1:
            return [
                ("gradient = Xᵀs", r"\nabla_\theta &= X^\top s"),
                (
                    "Hessian  = XᵀWX, with W = diag(w)",
                    r"\nabla^2_\theta &= X^\top W X, \quad W = \operatorname{diag}(w)",
                ),
            ]
        forms = [
            ("gradient, block a   = Xᵀs[a]", r"\nabla_a &= X^\top s_a"),
            (
                "Hessian, block a, b = XᵀWX, with W = diag(w[a, b])",
                r"\nabla^2_{a,b} &= X^\top W X, \quad W = \operatorname{diag}(w_{a,b})",
            ),
        ]
        words = "On the side of an extra, X is a column of ones."
        return forms + [(words, rf"&\text{{{words}}}")] * bool(form.extras)


def _symbols(name: str, count: int) -> list[Expr]:
    names = [name] if count == 1 else [f"{name}_{index}" for index in range(count)]
    return [sp.Symbol(each, real=True) for each in names]


def _slope(expr: Expr, variable: Expr) -> Expr:
    """The derivative wherever there is one: as in autodiff, a jump contributes nothing."""
    slope = expr.diff(variable).replace(sp.DiracDelta, lambda *_: sp.S.Zero)
    slope = slope.replace(sp.Heaviside, lambda x, *_: sp.Piecewise((1, x > 0), (0, True)))
    return slope.replace(
        lambda e: (
            isinstance(e, sp.Derivative) and isinstance(e.expr, sp.sign | sp.floor | sp.ceiling)
        ),
        lambda _: sp.S.Zero,
    )


def _is_sum_of_exponentials(expr: Expr) -> bool:
    return expr.is_Add and all(term == 1 or isinstance(term, sp.exp) for term in expr.args)
