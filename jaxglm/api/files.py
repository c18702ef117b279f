"""`save` and `load`, and the one function that every pickle calls."""

import copyreg
import os
import pathlib
import pickle
from collections.abc import Mapping
from typing import get_args

from ..backend.arrays import PyTree
from ..backend.pickling import check_version, reduced_settings
from ..fitting.goodness import Totals
from ..models.model import Function, Model, Recipe, as_model
from ..models.parts import build
from ..solvers.choice import Solver
from ..storage.archive import damaged, pack, unpack, write_atomically
from ..storage.migration import Unpickler
from ..storage.record import Stored, restore
from .path_result import Path
from .result import Fit


def save(fit: Fit, path: str | os.PathLike[str]) -> None:
    """Write a fit, without its rows, to a file of JSON and arrays that later releases can load.

    If the save fails or is interrupted, a file that was at `path` stays as it was.
    """
    if not isinstance(fit, Fit):
        raise ValueError(
            f"save(fit, path) takes a Fit, not a {type(fit).__name__}. Of a Path, save "
            "path.fit(), and of a scikit-learn estimator its fit_"
        )
    write_atomically(pathlib.Path(path), pack(fit._stored().record))


def load(
    path: str | os.PathLike[str],
    *,
    model: Model | Function | None = None,
    context: Mapping[str, object] | None = None,
    trusted: bool = False,
) -> PyTree:
    """Read a `Fit` that `save` wrote, or whatever a pickle of this or an earlier release holds.

    Args:
        model: Your own model, if the fit is of one. It must be the one that was fitted.
        context: The functions that the formula reads, by name. The file holds its constants.
        trusted: Allow the file to run code. A pickle needs this, and so does a formula with more
            than columns, arithmetic, jaxglm's transforms and the names in `context`.
    """
    if not isinstance(context, Mapping | None):
        raise ValueError(f"context must be a dict such as {{'f': f}}, not {context!r}")
    if not isinstance(trusted, bool):  # "no" is true
        raise ValueError(f"trusted must be True or False, not {trusted!r}")
    contents, source = pathlib.Path(path).read_bytes(), os.fspath(path)
    given = None if model is None else as_model(model)
    # Pickles begin with PROTO, or under protocols 0 and 1 with a class or a container.
    if contents.startswith((pickle.PROTO, b"c", b"(", b"]", b"}")):
        return _load_pickle(contents, source, given, context or {}, trusted)
    stored = Stored(unpack(contents, source), given, context or {})
    try:
        return _fit(stored, trusted)
    except (LookupError, TypeError, AttributeError, SyntaxError) as error:
        raise damaged(source, error) from error


def unpickle(kind: str, version: int, contents: bytes) -> object:
    """The inverse of `pickling.reduced`. Pickles call it `jaxglm._unpickle`, so that name stays."""
    check_version(version, "this pickle")
    record = pickle.loads(contents)
    match kind:
        case "fit":
            return _fit(Stored(**record))
        case "path":
            return Path._from_record(record)
        case "built-in model":
            return build(Recipe(**record))
    return record["constructor"](**record["arguments"])


def _fit(stored: Stored, trusted: bool = True) -> Fit:
    description, likelihood, estimate, totals = restore(stored, trusted)
    return Fit(description, likelihood, estimate, None, Totals(**totals))


def _load_pickle(
    contents: bytes, source: str, model: Model | None, context: Mapping[str, object], trusted: bool
) -> object:
    if not trusted:
        raise ValueError(
            f"{source} was not written by jg.save. If it is a pickle, loading it can run any "
            "code: pass trusted=True only if you trust its author"
        )
    try:
        loaded = Unpickler(contents, _fit).load()
    except ValueError as error:
        raise ValueError(f"cannot load {source}: {error}") from error
    except Exception as error:  # a pickle is a program, and can fail in any way
        raise ValueError(
            f"{source} is damaged, or is a pickle of something that cannot be imported here "
            f"({type(error).__name__}: {error})"
        ) from error
    if model is None and not context:
        return loaded
    if not isinstance(loaded, Fit):
        raise ValueError(f"model and context are for a Fit, not a {type(loaded).__name__}")
    held = loaded._stored()
    return _fit(Stored(held.record, model or held.model, {**held.context, **context}))


# A pickled scikit-learn estimator holds its solver.
for solver in get_args(Solver):
    copyreg.pickle(solver, reduced_settings)
