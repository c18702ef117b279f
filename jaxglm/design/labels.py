"""Labels of any type as integer codes."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np


class Coded(NamedTuple):
    """The levels that occur, in order, and each value's position among them: −1 if missing."""

    levels: tuple[Hashable, ...]
    codes: np.ndarray


def code_labels(values: Any) -> Coded:
    """Code an array's values in sorted order."""
    array = np.asarray(values)
    missing = (array != array) | np.equal(array.astype(object), None)
    levels, inverse = np.unique(array[~missing], return_inverse=True)
    codes = np.full(array.shape, -1, np.int32)
    codes[~missing] = inverse
    return Coded(tuple(levels.tolist()), codes)
