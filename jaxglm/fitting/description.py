"""What a fit remembers besides its numbers."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..backend.precision import Precision
from ..data.coding import Coding, TermColumns
from ..data.intake import Data, take_new
from ..data.labels import Levels
from ..matrices.rows import Rows
from ..models.likelihood import Likelihood
from ..models.model import Model
from .driver import Estimate, estimate
from .goodness import Fitted
from .options import Options, job_for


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

    def new_data(self, X: Any, offset: Any) -> Data:
        """Rows to predict for, checked against the fit. A frame is matched to it by name."""
        k = self.model.predictors
        data, missing = take_new(self.coding, X, offset, k)
        columns = self.columns if isinstance(self.columns, int) else len(self.columns)
        if data.X.shape[1] != columns:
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


@dataclass(frozen=True)
class Record:
    """The rows that a fit keeps, outside its pytree. It owns `fitted`, and only refers to X."""

    fitted: Fitted  # padded, perhaps, with rows of weight zero
    data: Data
    precision: Precision
    options: Options

    def refit(self, model: Model, likelihood: Likelihood, rows: Rows, symmetric: bool) -> Estimate:
        """A plain fit to other rows, with this one's intercept and precision."""
        options = Options(intercept=self.options.intercept, cov=None)
        job = job_for(options, model, likelihood, self.precision, rows.columns)
        return estimate(replace(job, settings=replace(job.settings, symmetric=symmetric)), rows)[0]
