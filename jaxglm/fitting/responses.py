"""The first look at the rows: counts, faults and moments. It needs no X."""

from typing import NamedTuple

import numpy as np

from ..backend.arrays import Array, namespace
from ..matrices.rows import Block
from ..models.likelihood import Likelihood


class ResponseSums(NamedTuple):
    """Sums over the rows that count."""

    n_obs: Array
    weight: Array
    y: tuple[Array, Array]  # Σwy and Σwy², of the first column
    offset: tuple[Array, Array]  # Σwo and Σwo², for each predictor
    faults: Array  # rows with a bad response, weight or offset

    @property
    def is_valid(self) -> Array:
        return (self.faults == 0) & (self.n_obs > 0)

    def mean_and_deviation(self, powers: tuple[Array, Array]) -> tuple[Array, Array]:
        """Of `y` or of `offset`."""
        xp, mean = namespace(self.weight, *powers), powers[0] / self.weight
        return mean, xp.sqrt(xp.maximum(powers[1] / self.weight - mean**2, 0))


def response_sums(block: Block, likelihood: Likelihood) -> ResponseSums:
    """One block's part of the sums."""
    xp, w, keep, form = namespace(block.y), block.weights, block.keep, likelihood.form
    sound = likelihood.allows(block.y) & (w > 0) & xp.isfinite(w)

    def powers(values: Array) -> tuple[Array, Array]:
        values = xp.where(keep, values, 0)
        return values @ w, values**2 @ w

    zero: Array = np.zeros(form.predictors, w.dtype)
    offset = zero, zero
    if block.offset is not None:
        offset, sound = powers(block.offset), sound & xp.isfinite(block.offset).all(axis=0)
    y = powers(block.y[..., 0, :] if form.responses > 1 else block.y)
    return ResponseSums(keep.sum(), w.sum(), y, offset, (keep & ~sound).sum(axis=-1))
