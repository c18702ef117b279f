"""A fit as a record of plain values, and back. The keys are the format, so they never change."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np

from ..backend.arrays import Scalar
from ..backend.control import is_traced
from ..backend.optional import require
from ..backend.pickling import Record
from ..backend.precision import Precision
from ..data.coding import Coding
from ..data.frames import FrameEncoder
from ..fitting.description import Description
from ..fitting.estimate import Estimate
from ..models.likelihood import Likelihood
from ..models.model import Model
from ..solvers.search import History
from .models import model_from, model_record

_DESCRIPTION = ("columns", "intercept", "has_offset", "cov", "penalised", "firth")
_CODING = ("response", "levels", "formula", "dropped", "clustered")
_ESTIMATE = (
    *("finite", "direction", "least_move", "cov", "dispersion", "aliased", "separated"),
    *("status", "n_iter", "n_obs", "n_params"),
)


class Stored(NamedTuple):
    """A record, and the code that goes with it: a pickle holds that, and a file does not.

    A pickle stores these three by name, so the names are part of the format.
    """

    record: Record
    model: Model | None
    context: Mapping[str, object]


def store(
    description: Description,
    dtype: np.dtype,
    estimate: Estimate,
    loglik: Scalar | None,
    deviance: Scalar | None,
) -> Stored:
    """A fit without its rows. A statistic that its model lacks is None."""
    if is_traced(estimate):
        raise ValueError("a traced fit has no numbers to store: return it from jit or vmap first")
    numbers = {key: getattr(estimate, key) for key in _ESTIMATE} | {
        "loglik": loglik,
        "deviance": deviance,
    }
    numbers["history"] = estimate.history and estimate.history._asdict()
    numbers = jax.tree.map(np.asarray, numbers)
    model, layout = description.model, description.layout
    extras = layout.extras_of(numbers["finite"])
    coding, context = _coding_record(description.coding)
    record = {
        **{key: getattr(description, key) for key in _DESCRIPTION},
        "dtype": dtype.name,
        "model": model_record(model, np.resize(extras, layout.extras)),
        "coding": coding,
        "numbers": numbers,
    }
    return Stored(record, None if model.recipe else model, context)


def restore(stored: Stored, trusted: bool) -> tuple[Description, Likelihood, Estimate, Record]:
    """The inverse of `store`, with the model traced again."""
    record = stored.record
    model = model_from(record["model"], stored.model, record["penalised"])
    coding = _coding_from(record["coding"], stored.context, trusted)
    description = Description(model, coding=coding, **{key: record[key] for key in _DESCRIPTION})
    numbers = jax.tree.map(lambda leaf: np.asarray(leaf)[()], record["numbers"])
    batch = np.shape(numbers["status"])
    _check_shapes(description, numbers, batch)
    history = numbers["history"] and History(**numbers["history"])
    estimate = Estimate(**{key: numbers[key] for key in _ESTIMATE}, history=history)
    likelihood = model.traced(Precision(np.dtype(record["dtype"])))
    if batch:
        likelihood = jax.tree.map(lambda x: np.broadcast_to(x, batch + np.shape(x)), likelihood)
    return description, likelihood, estimate, {key: numbers[key] for key in ("loglik", "deviance")}


def _coding_record(coding: Coding) -> tuple[Record, dict[str, object]]:
    """How labelled data becomes numbers, and the context of its formula."""
    record = {key: getattr(coding, key) for key in _CODING} | {"encoder": None}
    encoder = coding.encoder
    context: dict[str, object] = {}
    if isinstance(encoder, FrameEncoder):
        record["encoder"] = {
            "kind": "frame",
            "columns": encoder.columns,
            "all_levels": encoder.all_levels,
        }
    elif encoder is not None:
        from .formulas import FormulaEncoder, formula_record

        assert isinstance(encoder, FormulaEncoder)
        record["encoder"], context = formula_record(encoder)
    return record, context


def _coding_from(record: Record, context: Mapping[str, object], trusted: bool) -> Coding:
    """The inverse of `_coding_record`."""
    encoder = record["encoder"]
    if encoder is not None and encoder["kind"] == "frame":
        encoder = FrameEncoder(encoder["columns"], encoder["all_levels"])
    elif encoder is not None:
        require("formulaic", "formula")
        from .formulas import formula_from

        encoder = formula_from(encoder, context, trusted)
    return Coding(encoder, **{key: record[key] for key in _CODING})


def _check_shapes(description: Description, numbers: Record, batch: tuple[int, ...]) -> None:
    size = description.layout.size
    shapes = dict.fromkeys(("finite", "direction", "aliased", "separated"), (*batch, size))
    if numbers["cov"] is not None:
        shapes["cov"] = (*batch, size, size)
    for key, shape in shapes.items():
        if np.shape(numbers[key]) != shape:
            raise ValueError(
                f"the stored fit is damaged: {key} has shape {np.shape(numbers[key])}, but its "
                f"model and columns need {shape}"
            )
