"""What `fit`, `glm`, `fit_many`, `fit_stream` and `path` all do before and after the driver."""

from dataclasses import dataclass, replace

from ..backend.arrays import PyTree
from ..backend.control import is_traced
from ..backend.precision import Precision
from ..data.intake import Data
from ..data.placing import place
from ..fitting.algorithm import Algorithm
from ..fitting.covariance import clustered
from ..fitting.description import Description
from ..fitting.estimate import Estimate
from ..fitting.firth import FirthFit
from ..fitting.options import Options, choose, specify
from ..fitting.specification import Specification
from ..inference.record import Observations
from ..matrices.rows import Rows
from ..models.model import Model
from ..problem.penalties import check_labels
from ..solvers.choice import trimmed
from .result import Fit
from .verdict import explain_invalid


@dataclass(frozen=True)
class Call:
    """A user's arguments, checked, with what follows from them."""

    model: Model  # the form that is fitted
    data: Data
    precision: Precision
    spec: Specification
    algorithm: Algorithm

    @classmethod
    def of(cls, model: Model, data: Data, options: Options) -> "Call":
        """Check the options against the model and the data, and settle the precision."""
        if data.cluster is not None:
            options = replace(options, cov=clustered(options.cov))
        if data.coding.encoder:
            check_labels(options.penalty, data.coding.encoder.names)
        form = options.form_of(model)

        def with_numbers(numbers: PyTree) -> "Call":
            precision, likelihood = form.prepare(*data.arrays, settings=numbers)
            with precision.scope():
                spec = specify(options, model, likelihood, precision, data.X.shape[1])
                return cls(form, data, precision, spec, choose(options, spec))

        call = with_numbers((options.numbers, data.cluster))
        # An optax optimiser may turn out to close over a traced rate.
        is_late = not call.precision.traced and is_traced(call.algorithm)
        return with_numbers(call.algorithm) if is_late else call

    def rows(self) -> Rows:
        """The data, ready to be summed. Call it inside the precision's scope."""
        return place(self.data, self.precision, self.spec.likelihood.form.size)

    def refusal(self) -> ValueError:
        """The error for data that could not be fitted. Call it inside the precision's scope."""
        return ValueError(explain_invalid(self.data, self.model, self.spec.likelihood))

    def result(
        self, estimate: Estimate, observations: Observations | None = None, totals: PyTree = None
    ) -> Fit:
        """The `Fit`, which has either the rows or the totals over them."""
        spec, coding = self.spec, self.data.coding
        description = Description(
            self.model,
            coding.encoder.names if coding.encoder else spec.layout.columns,
            spec.layout.intercept,
            self.data.offset is not None,
            spec.cov,
            spec.strengths is not None,
            coding,
            isinstance(self.algorithm, FirthFit),
        )
        if not (self.precision.traced or estimate.status.ndim):
            estimate = replace(estimate, history=trimmed(estimate.history, int(estimate.n_iter)))
        return Fit(description, spec.likelihood, estimate, observations, totals)
