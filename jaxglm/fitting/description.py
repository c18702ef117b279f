"""What a fit remembers besides its numbers."""

from dataclasses import dataclass, field

from ..design.intake import Data
from ..inference.goodness import Fitted
from ..models.model import Model
from ..precision import Precision
from .options import Options


@dataclass(frozen=True)
class Description:
    """The part of a fit that is structure, not numbers."""

    model: Model = field(compare=False)  # the likelihood's trace stands for it
    columns: tuple[str, ...] | int  # X's names, or how many there are
    intercept: bool
    has_offset: bool
    cov: str | None
    penalised: bool


@dataclass(frozen=True)
class Record:
    """The rows that a fit keeps, outside its pytree. It owns `fitted`, and only refers to X."""

    fitted: Fitted  # padded, perhaps, with rows of weight zero
    data: Data
    precision: Precision
    options: Options
