"""A formula's terms as X. Formulaic decides the columns, from factors that are ready made."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from math import prod
from typing import TYPE_CHECKING

import formulaic
import numpy as np
import pandas as pd
from formulaic.parser import types
from formulaic.transforms import C

from ..coding import DesignMatrix, Encoded, TermColumns
from ..frames import SMALL, NamedColumns, assemble
from ..intake import as_matrix
from ..labels import Coded, Column, Levels, code_labels, missing, read_numbers
from .evaluation import Scope, Value, categorical
from .parsing import Factor, Parsed, Term, factors_of

if TYPE_CHECKING:
    from scipy.sparse import csc_matrix

Values = Mapping[Factor, Value]
# Past this share of nonzero entries, a dense matrix is the faster.
_DENSE = 0.2


@dataclass(frozen=True, eq=False)
class FormulaEncoder:
    """A formula with what it learnt from the training rows. It equals only itself."""

    parsed: Parsed
    scope: Scope
    labelled: Mapping[str, Levels | None]  # the data's columns, with levels if they hold labels
    levels: Mapping[Factor, Levels]
    all_levels: bool
    names: tuple[str, ...] = ()
    terms: TermColumns = ()

    @cached_property
    def transforms(self) -> bool:
        return not all(f.is_column and f not in self.levels for f in factors_of(self.parsed.terms))

    def encode(self, table: object, read_offset: bool = True) -> Encoded:
        source = NamedColumns(table, "X")
        offsets = self.parsed.offsets if read_offset else ()
        factors = factors_of([*self.parsed.terms, offsets])
        wanted = dict.fromkeys(name for f in factors for name in f.values if name in self.labelled)
        source.require(wanted)
        columns = {name: self._read(name, source.columns[name]) for name in wanted}
        n, rows = source.n_rows, complete_rows(source.n_rows, columns.values())
        values, gaps = {}, np.ones(n, bool)
        if len(rows) or not factors:
            values = self.scope.evaluate(factors, columns, rows)
            kept = complete_rows(len(rows), values.values())
            gaps[rows[kept]] = False
        if gaps.all():
            return Encoded(
                np.zeros((n, len(self.names))), gaps, np.zeros((n, 1)) if offsets else None
            )
        if gaps.any():
            # Each incomplete row borrows a complete one, to keep its place.
            borrowed = kept[np.maximum(np.cumsum(~gaps) - 1, 0)]
            values = {factor: value[borrowed] for factor, value in values.items()}
        for factor, levels in self.levels.items():
            coded = code_labels(values[factor].columns).matched(factor.text, levels)
            values[factor] = replace(values[factor], columns=coded)
        return Encoded(self.matrix(values, n), gaps, total_offset(offsets, values))

    def matrix(self, values: Values, n: int) -> DesignMatrix:
        """X, from complete values whose labels are coded by `levels`."""
        terms = self.parsed.terms
        if not self.levels or n * len(self.names) <= SMALL:
            return self._expand(values, n, "numpy")[0]
        with_labels = [term for term in terms if any(factor in self.levels for factor in term)]
        if any(len(term) > 1 or values[term[0]].contrasts is not None for term in with_labels):
            X: csc_matrix = self._expand(values, n, "sparse")[0]
            return X.toarray() if X.nnz > _DENSE * n * X.shape[1] else as_matrix(X)
        numeric = replace(self.parsed, terms=tuple(t for t in terms if t not in with_labels))
        numbers = iter(replace(self, parsed=numeric)._expand(values, n, "numpy")[0].T)
        parts: list[Column] = []
        for term, (_, at) in zip(terms, self.terms, strict=True):
            if term in with_labels:
                coded = code_labels(values[term[0]].columns)
                parts.append(coded.among(coded.levels[len(coded.levels) - len(at) :]))
            else:
                parts.extend(next(numbers) for _ in at)
        return assemble(n, parts)

    def learn(self, values: Values, n: int) -> tuple["FormulaEncoder", DesignMatrix]:
        """The encoder with the names of its columns, and X."""
        widest = sum(prod(values[factor].width for factor in term) for term in self.parsed.terms)
        if not self.levels or n * widest <= SMALL:
            X, spec = self._expand(values, n, "numpy")
            return self._named(spec), X
        # The number of columns decides whether X is sparse, and no rows are needed to find it.
        spec = self._expand({factor: value[:0] for factor, value in values.items()}, 0, "sparse")[1]
        named = self._named(spec)
        return named, named.matrix(values, n)

    def _named(self, spec: formulaic.ModelSpec) -> "FormulaEncoder":
        skip = int(self.parsed.intercept)
        terms = tuple(
            (":".join(factor.text for factor in term), tuple(j - skip for j in at))
            for term, at in zip(
                self.parsed.terms, [*spec.term_indices.values()][skip:], strict=True
            )
        )
        return replace(self, names=tuple(spec.column_names[skip:]), terms=terms)

    def _expand(
        self, values: Values, n: int, output: str
    ) -> tuple["np.ndarray | csc_matrix", formulaic.ModelSpec]:
        # The intercept is made too, since it decides which factors lose a level.
        terms = [types.Term([types.Factor("1", eval_method="literal")])] * self.parsed.intercept
        terms += map(_looked_up, self.parsed.terms)
        whole = formulaic.SimpleFormula(terms, _ordering="none").get_model_matrix(
            pd.DataFrame(index=range(n)),
            context={f.text: _ready(values[f]) for f in factors_of(self.parsed.terms)},
            output=output,
            ensure_full_rank=not self.all_levels,
            na_action="ignore",
        )
        return whole.__wrapped__[:, int(self.parsed.intercept) :], whole.model_spec

    def _read(self, name: str, values: object) -> Column:
        called, levels = f"X's column {name!r}", self.labelled[name]
        if levels is None:
            return read_numbers(called, values)
        # The training order comes first, and an unseen label matters only if a factor keeps it.
        coded = code_labels(values)
        known = set(levels)
        return coded.among([*levels, *(label for label in coded.used() if label not in known)])


def learn_formula(
    parsed: Parsed,
    scope: Scope,
    columns: Mapping[str, Column],
    values: Values,
    counted: np.ndarray | None,
    all_levels: bool,
    n: int,
) -> tuple[FormulaEncoder, DesignMatrix]:
    """An encoder for these values, and their X. Only the `counted` rows have a say in levels."""
    levels, coded = {}, dict(values)
    for factor in factors_of(parsed.terms):
        value = values[factor]
        if isinstance(column := value.columns, Coded):
            levels[factor] = _levels(factor, column, value.levels, counted)
            coded[factor] = replace(value, columns=column.among(levels[factor]))
    labelled = {k: v.levels if isinstance(v, Coded) else None for k, v in columns.items()}
    return FormulaEncoder(parsed, scope, labelled, levels, all_levels).learn(coded, n)


def complete_rows(n: int, columns: Iterable[Column | Value]) -> np.ndarray:
    """The positions of the rows in which nothing is missing."""
    gaps = [c.missing if isinstance(c, Value) else missing(c) for c in columns]
    return np.flatnonzero(~np.any([np.zeros(n, bool), *gaps], axis=0))


def numbers_of(factor: Factor, values: Values) -> np.ndarray:
    """A factor that must be numbers, as a matrix."""
    columns = values[factor].columns
    parts = columns.values() if isinstance(columns, dict) else [columns]
    return np.column_stack([read_numbers(factor.text, part) for part in parts])


def total_offset(offsets: tuple[Factor, ...], values: Values) -> np.ndarray | None:
    """The sum of these offsets, or None."""
    return reduce(np.add, (numbers_of(factor, values) for factor in offsets)) if offsets else None


def _levels(
    factor: Factor, column: Coded, stated: Levels | None, counted: np.ndarray | None
) -> Levels:
    if stated is not None:
        column = column.matched(factor.text, stated)
    levels = column.used(counted)
    # Formulaic keys a factor's columns by name, and skips those that look private.
    if len(set(map(str, levels))) < len(levels) or any(str(x).startswith("__") for x in levels):
        raise ValueError(f"the levels of {factor.text} must print differently, and not begin '__'")
    return levels


def _looked_up(term: Term) -> types.Term:
    return types.Term([types.Factor(factor.text, eval_method="lookup") for factor in term])


def _ready(value: Value) -> object:
    columns = value.columns
    if not isinstance(columns, Coded):
        return columns
    return C(categorical(columns), value.contrasts)
