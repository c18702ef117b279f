"""`Summary`: a fit's table of coefficients, with its statistics."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

import jax
import numpy as np

from ..backend.control import is_traced
from ..backend.optional import require
from ..inference.record import FitRecord
from .numbers import decimals_for, fixed, p_value
from .page import Page, Row
from .remarks import batch_facts_of, facts_of, notes_of, status_name
from .table import EXTRA, ParameterTable, full_names, parameter_table

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    import pyarrow as pa

# A batch shows only so many fits, and so many parameters of each.
_FITS, _PARAMETERS = 10, 6


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """It prints as text, and shows as HTML in a notebook."""

    page: Page
    table: ParameterTable

    def text(self, rows: int | None = 200) -> str:
        """Plain text, with at most this many rows, or all for None."""
        return self.page.shortened(rows).text()

    def html(self, rows: int | None = 200) -> str:
        """An HTML fragment, with at most this many rows, or all for None."""
        return self.page.shortened(rows).html()

    def latex(self) -> str:
        """A `tabular` that needs no LaTeX package."""
        return self.page.latex()

    def frame(self, library: str = "pandas") -> "pd.DataFrame | pl.DataFrame | pa.Table":
        """The table at full precision, as a frame of `"pandas"`, `"polars"` or `"pyarrow"`.

        pandas has `fit` (for a batch), `predictor` (if there are several) and `term` as its index.
        """
        import narwhals as nw

        if library not in ("pandas", "polars", "pyarrow"):
            raise ValueError(f'library must be "pandas", "polars" or "pyarrow", not {library!r}')
        backend = require(library, "formula") if library == "pandas" else import_module(library)
        *batch, size = shape = self.table["estimate"].shape
        columns = {"fit": np.arange(np.prod(shape)) // size} if batch else {}
        for name, values in self.table.items():
            flat = np.broadcast_to(values, shape).flatten()
            columns[name] = flat.tolist() if flat.dtype == object else flat
        keys: list[str] = [name for name in ("fit", "predictor", "term") if name in columns]
        return nw.maybe_set_index(nw.from_dict(columns, backend=backend), keys).to_native()

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        return self.html()


def has_numbers(fit: FitRecord) -> bool:
    """Whether a fit's leaves are numbers, and not tracers or other stand-ins for them."""
    leaves = [fit.estimate.status, *jax.tree.leaves((fit.estimate, fit.totals))]
    arrays = all(isinstance(leaf, np.ndarray | np.generic | jax.Array) for leaf in leaves)
    return arrays and not is_traced(leaves)


def summarise(fit: FitRecord, level: float) -> Summary:
    """See `Fit.summary`."""
    if not has_numbers(fit):
        raise ValueError("a traced fit has no numbers to show yet: return it, and summarise that")
    description = fit.description
    # A finished fit may be printed while something else is being traced.
    with jax.core.eval_context():
        table = parameter_table(fit, level)
        facts = tuple(batch_facts_of(fit) if fit.shape else facts_of(fit))
        header, *rows = _batch_rows(fit, table) if fit.shape else _rows(fit, table, level)
        notes = tuple(notes_of(fit))
    subject = description.formula or description.coding.response
    title = fit.model.name + f": {subject}" * bool(subject)
    if fit.shape:
        title += f" (a batch of {' x '.join(f'{size:,}' for size in fit.shape)} fits)"
    return Summary(Page(title, facts, header, tuple(rows), notes), table)


def _rows(fit: FitRecord, table: ParameterTable, level: float) -> Iterator[Row]:
    decimals = decimals_for(table.get("std_error", table["estimate"]))
    columns: dict[str, Iterable[str]] = {"": table["term"]}
    columns["estimate"] = [fixed(x, decimals) for x in table["estimate"]]
    if "std_error" in table:
        test, tail = "t" if fit.uses_t else "z", 50 * (1 - level)
        columns["std. error"] = [fixed(x, decimals) for x in table["std_error"]]
        columns[test] = [fixed(x, 2) for x in table[test]]
        columns["p"] = [p_value(x) for x in table["p_value"]]
        columns[f"{tail:g}%"] = [fixed(x, decimals) for x in table["lower"]]
        columns[f"{100 - tail:g}%"] = [fixed(x, decimals) for x in table["upper"]]
    if any(table["note"]):
        columns["note"] = table["note"]
    yield tuple(columns)
    layout = fit.description.layout
    size, end = len(fit.names), layout.n_coefs - layout.first
    for at, row in enumerate(zip(*columns.values(), strict=True)):
        if at == end:
            yield (EXTRA,)
        elif at < end and at % size == 0 and "predictor" in table:
            yield (table["predictor"][at],)
        yield row


def _batch_rows(fit: FitRecord, table: ParameterTable) -> Iterator[Row]:
    names, count = full_names(table), int(np.prod(fit.shape))
    estimates = table["estimate"].reshape(count, len(names))[:_FITS, :_PARAMETERS]
    decimals, more = decimals_for(estimates), ("...",) * (len(names) > _PARAMETERS)
    yield "fit", "status", *names[:_PARAMETERS], *more
    for index, status, values in zip(
        np.ndindex(fit.shape), np.ravel(fit.status), estimates, strict=False
    ):
        numbers = (fixed(value, decimals) for value in values)
        yield ", ".join(map(str, index)), status_name(status), *numbers, *more
    if count > _FITS:
        yield (f"... and {count - _FITS:,} more",)
