"""A formula's encoder in a record. This module needs formulaic, so it is imported late."""

from collections.abc import Mapping

import numpy as np

from ..backend.pickling import Record
from ..data.formula.encoder import FormulaEncoder
from ..data.formula.evaluation import Scope
from ..data.formula.parsing import Factor, Parsed, factors_of
from ..data.labels import listed
from .expressions import check_expression
from .values import is_plain


def formula_record(encoder: FormulaEncoder) -> tuple[Record, dict[str, object]]:
    """The record, and the caller's variables that a file cannot hold, such as functions."""
    parsed = encoder.parsed
    # Every formula can use `np`, whether or not its caller had imported it.
    variables = {k: v for k, v in encoder.scope.variables.items() if k != "np" or v is not np}
    context = {name: value for name, value in variables.items() if not is_plain(value)}
    record = {
        "kind": "formula",
        "responses": [_pair(factor) for factor in parsed.responses],
        "intercept": parsed.intercept,
        "factors": [[_pair(factor) for factor in term] for term in parsed.terms],
        "offsets": [_pair(factor) for factor in parsed.offsets],
        "constants": {name: value for name, value in variables.items() if name not in context},
        "context": list(context),
        "state": encoder.scope.state,
        "columns": dict(encoder.labelled),
        "levels": [[_pair(factor), levels] for factor, levels in encoder.levels.items()],
        "all_levels": encoder.all_levels,
        "names": encoder.names,
        "terms": encoder.terms,
    }
    return record, context


def formula_from(record: Record, context: Mapping[str, object], trusted: bool) -> FormulaEncoder:
    """The encoder. Unless it is trusted, every expression that it could evaluate is checked."""
    if absent := [name for name in record["context"] if name not in context]:
        raise ValueError(
            f"this fit's formula reads {listed(absent)}, which a file cannot hold: pass it again, "
            f"as jg.load(path, context={{{absent[0]!r}: ...}})"
        )
    variables = record["constants"] | {name: context[name] for name in record["context"]}
    parsed = Parsed(
        _factors(record["responses"]),
        record["intercept"],
        tuple(map(_factors, record["factors"])),
        _factors(record["offsets"]),
    )
    if not trusted:
        for factor in factors_of([parsed.responses, *parsed.terms, parsed.offsets]):
            check_expression(factor, record["columns"], variables)
    return FormulaEncoder(
        parsed,
        Scope(variables, record["state"]),
        record["columns"],
        {Factor(*pair): levels for pair, levels in record["levels"]},
        record["all_levels"],
        record["names"],
        record["terms"],
    )


def _pair(factor: Factor) -> list[str | bool]:
    return [factor.text, factor.is_column]


def _factors(pairs: list[tuple[str, bool]]) -> tuple[Factor, ...]:
    return tuple(Factor(*pair) for pair in pairs)
