"""What a fit remembers besides its numbers."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ..data.coding import Coding, TermColumns
from ..data.intake import Data, take_new
from ..data.labels import Levels
from ..models.model import Model
from ..problem.layout import Layout


@dataclass(frozen=True)
class Description:
    """The part of a fit that is structure, not numbers."""

    model: Model = field(compare=False)  # the likelihood's trace stands for it
    columns: tuple[str, ...] | int  # X's names, or how many there are
    intercept: bool
    has_offset: bool
    cov: str | None
    penalised: bool
    coding: Coding = field(default_factory=Coding)
    firth: bool = False

    @cached_property
    def layout(self) -> Layout:
        columns = self.columns if isinstance(self.columns, int) else len(self.columns)
        return Layout.of(self.model.form, columns, self.intercept)

    @property
    def terms(self) -> TermColumns:
        """Each term's name and its columns of X, which does not hold the intercept."""
        if self.coding.encoder:
            return self.coding.encoder.terms
        return tuple((name, (j,)) for j, name in enumerate(self.column_names))

    @property
    def column_names(self) -> tuple[str, ...]:
        columns = self.columns
        return tuple(f"x{j}" for j in range(columns)) if isinstance(columns, int) else columns

    @property
    def classes(self) -> Levels | None:
        """The response's labels in the order of their codes: the data's, or else the model's."""
        return self.coding.levels or self.model.classes

    @property
    def predictor_names(self) -> tuple[str, ...]:
        """The model's, with a class called by the label that it has in the data."""
        model, levels = self.model, self.coding.levels
        k = model.predictors
        if levels and model.predictor_names == tuple(map(str, model.classes or ()))[:k]:
            return tuple(map(str, levels[:k]))
        return model.predictor_names

    @property
    def formula(self) -> str | None:
        return self.coding.formula

    @property
    def dropped(self) -> int:
        """How many rows were left out for their missing values."""
        return self.coding.dropped

    def new_data(self, X: object, offset: object) -> Data:
        """Rows to predict for, checked against the fit. A frame is matched to it by name."""
        k = self.model.predictors
        data, missing = take_new(self.coding, X, offset, k)
        if data.X.shape[1] != (columns := self.layout.columns):
            raise ValueError(f"X must have the {columns} columns of the fit, not {data.X.shape[1]}")
        if data.offset is None and self.has_offset:
            raise ValueError(
                "this fit has an offset, so predict needs one too; pass zeros for none"
            )
        if missing is None or not missing.any():
            return data
        # A code cannot be NaN, so the offset carries the gap to the prediction.
        gaps = np.where(missing[:, None], np.nan, np.zeros(k)).astype(np.float32)
        return replace(data, offset=gaps if data.offset is None else data.offset + gaps)
