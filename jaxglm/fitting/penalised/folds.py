"""Folds for cross-validation. They differ only in their weights, so they share X and all code."""

from dataclasses import replace

import numpy as np

from ...backend.arrays import PyTree
from ...data.intake import Data
from ...matrices.rows import Rows

# A response with no more values than this is spread evenly over the folds.
_MOST_STRATA = 20


def folds_for(cv: PyTree, seed: int, data: Data, rows: Rows) -> list[tuple[Rows, Rows]]:
    """For each fold, the rows to fit and the rows held out."""
    weights = np.asarray(rows.row_weights)
    counted = np.flatnonzero(weights)
    folds = np.full(len(rows), -1)
    cv = np.array(cv, object) if isinstance(cv, list | tuple) else cv  # it may be ragged
    if np.ndim(cv):
        folds[counted] = _given(np.asarray(cv), data.X.shape[0], counted)
    else:
        folds[counted] = _dealt(cv, seed, np.asarray(data.y)[counted])

    def only(kept: np.ndarray) -> Rows:
        return replace(rows, weights=weights * kept)

    return [(only(folds != fold), only(folds == fold)) for fold in range(folds.max() + 1)]


def _given(labels: np.ndarray, n: int, counted: np.ndarray) -> np.ndarray:
    if labels.shape != (n,):
        raise ValueError(f"cv must have a label for each of the {n} rows, not shape {labels.shape}")
    labels = labels[counted]
    try:
        names, codes = np.unique(labels, return_inverse=True)
    except TypeError:
        raise ValueError("cv must hold labels of one type, none of them missing") from None
    if (labels != labels).any():
        raise ValueError(f"cv has no label for row {counted[(labels != labels).argmax()]}")
    if len(names) < 2:
        raise ValueError("cv must name at least two folds")
    return codes


def _dealt(count: PyTree, seed: int, y: np.ndarray) -> np.ndarray:
    if not isinstance(count, int | np.integer) or not 2 <= count <= len(y):
        raise ValueError(
            f"cv must be a number of folds from 2 to {len(y)}, or a label for each row, "
            f"not {count!r}"
        )
    order = np.random.default_rng(seed).permutation(len(y))
    if y.ndim == 1 and len(np.unique(y)) <= _MOST_STRATA:
        order = order[np.argsort(y[order], kind="stable")]
    return np.argsort(order) % count
