"""A formula and a frame as the rows of a fit, less those that lack a value."""

from collections.abc import Mapping
from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from ...backend.control import is_traced
from ...models.model import Model
from ..frames import NamedColumns, shared_index
from ..intake import Data, as_numbers, counted_rows, take_in
from ..labels import Coded, Column, code_labels, missing, read_column
from .encoder import Values, complete_rows, learn_formula, numbers_of, total_offset
from .evaluation import scope_for
from .parsing import Factor, Parsed, factors_of, parse


def take_formula(
    formula: str,
    data: object,
    model: Model,
    per_row: Mapping[str, ArrayLike | None],
    caller: Mapping[str, object],
    all_levels: bool,
) -> tuple[Data, bool]:
    """The rows, and whether the formula has an intercept.

    `per_row` holds the weights, offset and cluster, each None, an array or a column's name.
    """
    table = NamedColumns(data, "data")
    n, index = table.n_rows, shared_index(data=data, **per_row)
    named = [value for value in per_row.values() if isinstance(value, str)]
    table.require(named)
    parsed = parse(formula, (k for k in table.columns if isinstance(k, str) and k not in named))
    given = {name: value for name, value in per_row.items() if value is not None}
    parsed = _with_offset(parsed, given.get("offset"))
    if isinstance(given.get("offset"), str):
        del given["offset"]
    if model.form.absorbs_intercept:
        parsed = replace(parsed, intercept=True)
    factors = factors_of([parsed.responses, *parsed.terms, parsed.offsets])
    table.require(factor.text for factor in factors if factor.is_column)
    used = dict.fromkeys(name for f in factors for name in f.values if name in table.columns)
    columns = {name: read_column(f"the column {name!r}", table.columns[name]) for name in used}
    beside = {name: _read(name, value, table) for name, value in given.items()}
    known = [column for column in beside.values() if not is_traced(column)]
    scope = scope_for(factors, columns, caller, n)

    rows = _some(complete_rows(n, [*columns.values(), *known]), n, columns)
    values = scope.evaluate(factors, columns, rows)
    # A transform can make gaps of its own, as log does of a negative number.
    kept = _some(complete_rows(len(rows), values.values()), n, {})
    if len(kept) < len(rows):
        rows, values = rows[kept], {factor: value[kept] for factor, value in values.items()}
    beside = {name: column[rows] for name, column in beside.items()}

    counted = counted_rows(beside.get("weights"))
    encoder, X = learn_formula(parsed, scope, columns, values, counted, all_levels, len(rows))
    offset = total_offset(parsed.offsets, values) if parsed.offsets else beside.get("offset")
    y = _response(parsed.responses, values, model)
    taken = take_in(model, X, y, beside.get("weights"), offset, beside.get("cluster"))
    response = " + ".join(factor.text for factor in parsed.responses)
    coding = replace(
        taken.coding, encoder=encoder, response=response, formula=formula, dropped=n - len(rows)
    )
    labels = rows if index is None else index[rows]
    return replace(taken, row_labels=labels, coding=coding), parsed.intercept


def _with_offset(parsed: Parsed, offset: object) -> Parsed:
    """An offset given by name joins the formula's own, to be read from new data as they are."""
    if isinstance(offset, str):
        return replace(parsed, offsets=(*parsed.offsets, Factor(offset, is_column=True)))
    if offset is not None and parsed.offsets:
        raise ValueError("offset cannot be an array if the formula has offset(); make it a column")
    return parsed


def _read(name: str, value: ArrayLike, table: NamedColumns) -> Column:
    value = table.columns[value] if isinstance(value, str) else value
    if np.shape(value)[:1] != (table.n_rows,):
        raise ValueError(
            f"{name} must be a column's name or have the {table.n_rows} rows of data, "
            f"not shape {np.shape(value)}"
        )
    if is_traced(value):
        return cast(np.ndarray, value)  # it is only indexed, and handed on
    return code_labels(value) if name == "cluster" else np.asarray(as_numbers(name, value))


def _some(rows: np.ndarray, n: int, columns: Mapping[str, Column]) -> np.ndarray:
    if len(rows):
        return rows
    if not n:
        raise ValueError("data has no rows")
    empty = [name for name, column in columns.items() if missing(column).all()]
    cause = f": the column {empty[0]!r} has none at all" if empty else ""
    raise ValueError(f"no row has every value that the fit needs{cause}")


def _response(responses: tuple[Factor, ...], values: Values, model: Model) -> Column:
    first = values[responses[0]]
    if len(responses) == model.responses == 1 and isinstance(first.columns, Coded):
        stated = first.levels
        return first.columns if stated is None else first.columns.matched("y", stated)
    y = np.hstack([numbers_of(factor, values) for factor in responses])
    if y.shape[1] != model.responses:
        advice = ". For successes out of trials, fit their ratio with the trials as weights"
        raise ValueError(
            f"the formula has {y.shape[1]} response columns, but the {model.name} model takes "
            f"{model.responses}{advice * (y.shape[1] == 2 and model.responses == 1)}"
        )
    return y
