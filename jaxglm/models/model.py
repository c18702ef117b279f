"""`Model`: one row's negative log-likelihood, and what an NLL cannot say for itself."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from numpy.typing import ArrayLike

from ..backend.arrays import Array, PyTree, join, namespace, to_numpy
from ..backend.control import is_traced
from ..backend.pickling import Record, Reduced, reduced
from ..backend.precision import HOST, Precision, precision_of
from ..backend.programs import compiled_for_jax
from . import derived
from .likelihood import Form, Likelihood
from .staging import Function, stage

Labelled = TypeVar("Labelled", bound=ArrayLike)


class Recipe(NamedTuple):
    """The call that made a built-in model, which is stored under these fields' names."""

    constructor: str
    arguments: Record
    symmetric: bool = False  # whether the model is the symmetric form of that call's result


@dataclass(frozen=True, init=False, repr=False)
class Model:
    """A regression model, given by `nll(eta, y, **extra)` of one row.

    Args:
        nll: The negative log-likelihood at dispersion 1. It is NaN or infinite where η is
            outside the model's domain.
        predictors: The length of η. With 1, η is a scalar.
        responses: The number of columns of y. With 1, y is a scalar.
        extra: Parameters to estimate beside the coefficients, by name, with their starts.
        classes: The number of classes, or their labels. `nll` gets y as an integer from 0.
        valid: `fn(y)`, true for a response in the model's range.
        support: That range in words, for error messages.
        mean: `fn(eta, **extra)`, where no mean can be derived.
        sample: `fn(key, eta, weight, dispersion, **extra)`, which draws one response.
        dispersion: Whether a dispersion is estimated.
        constant: `fn(y, weight, dispersion)`, the terms that weight × nll / dispersion leaves
            out of the row's whole NLL. Only `loglik` uses it.
        is_likelihood: False for a loss that has no probabilities, such as the perceptron's.
        absorbs_intercept: Whether the extras stand in for the intercept.
        symmetric: The same model with one predictor for each class, for penalised fits.
        predictor_names: What tables call the predictors.
        name: What tables call the model.
        pure: A promise that the functions read no value that changes, so one trace serves.
    """

    row_nll: Function
    row_mean: Function | None
    row_sample: Function | None
    valid: Function | None
    constant: Function | None
    form: Form
    starts: tuple[float, ...]
    classes: tuple[Hashable, ...] | None
    symmetric: "Model | None"
    support: str
    predictor_names: tuple[str, ...]
    name: str
    pure: bool = field(compare=False)
    recipe: Recipe | None = field(default=None, compare=False)

    def __init__(
        self,
        nll: Function,
        *,
        predictors: int = 1,
        responses: int = 1,
        extra: Mapping[str, ArrayLike] | None = None,
        classes: int | Sequence[Hashable] | None = None,
        valid: Function | None = None,
        support: str = "in the model's range",
        mean: Function | None = None,
        sample: Function | None = None,
        dispersion: bool = False,
        constant: Function | None = None,
        is_likelihood: bool = True,
        absorbs_intercept: bool = False,
        symmetric: "Model | None" = None,
        predictor_names: Sequence[str] | None = None,
        name: str | None = None,
        pure: bool = False,
    ) -> None:
        if not callable(nll):
            raise ValueError(f"model must be a Model or a function nll(eta, y), not {nll!r}")
        for keyword, count in (("predictors", predictors), ("responses", responses)):
            if not isinstance(count, int | np.integer) or count < 1:
                raise ValueError(f"{keyword} must be a whole number of at least 1, not {count!r}")
        labels = None if classes is None else class_labels(classes)
        starts = {key: np.asarray(start, float) for key, start in (extra or {}).items()}
        if not all(np.isfinite(start).all() for start in starts.values()):
            raise ValueError(f"extra must give each parameter a finite start, not {extra}")
        if labels and responses > 1:
            raise ValueError("a model with classes has one response, so responses must be 1")
        if predictor_names is not None and len(predictor_names) != predictors:
            raise ValueError(f"predictor_names must have {predictors} names: {predictor_names}")
        has_own_class = labels and len(labels) - predictors in (0, 1)
        names = predictor_names or (labels if labels and has_own_class else range(predictors))
        form = Form(
            int(predictors),
            int(responses),
            tuple((key, start.shape) for key, start in starts.items()),
            len(labels) if labels else None,
            dispersion,
            is_likelihood,
            absorbs_intercept,
        )
        vars(self).update(
            row_nll=nll,
            row_mean=mean,
            row_sample=sample,
            valid=valid,
            constant=constant,
            form=form,
            starts=tuple(float(x) for start in starts.values() for x in start.flat),
            classes=labels,
            symmetric=symmetric,
            support=f"one of the classes {list(labels)}" if labels else support,
            predictor_names=tuple(map(str, names))[:predictors],
            name=name or getattr(nll, "__name__", "model").strip("<>"),
            pure=pure,
        )

    def __repr__(self) -> str:
        return f"Model({self.name})"

    def __reduce__(self) -> Reduced:
        if self.recipe:
            return reduced("built-in model", self.recipe._asdict())
        return reduced("call", {"constructor": Model, "arguments": self.arguments})

    @property
    def arguments(self) -> Record:
        """The keywords from which `Model` makes an equal model."""
        return {
            "nll": self.row_nll,
            "predictors": self.predictors,
            "responses": self.responses,
            "extra": self.extra,
            "classes": self.classes,
            "valid": self.valid,
            "support": self.support,
            "mean": self.row_mean,
            "sample": self.row_sample,
            "dispersion": self.form.dispersion,
            "constant": self.constant,
            "is_likelihood": self.form.is_likelihood,
            "absorbs_intercept": self.form.absorbs_intercept,
            "symmetric": self.symmetric,
            "predictor_names": self.predictor_names,
            "name": self.name,
            "pure": self.pure,
        }

    @property
    def predictors(self) -> int:
        """The length of η."""
        return self.form.predictors

    @property
    def responses(self) -> int:
        """The number of columns of y."""
        return self.form.responses

    @property
    def extra(self) -> dict[str, Array]:
        """The extras' starting values."""
        return self.form.name_extras(np.array(self.starts))

    def nll(self, eta: ArrayLike, y: ArrayLike, **extra: ArrayLike) -> Array:
        """Each row's loss, over any leading dimensions. An invalid response gives NaN."""
        y = self.encode(y)
        model, has_axis = self._reading(np.shape(eta), np.shape(y))
        if self.responses > 1 and np.shape(y)[-1:] != (self.responses,):
            raise ValueError(f"y must end in an axis of {self.responses}, not be {np.shape(y)}")
        precision, likelihood = model.prepare(eta, y, extra)
        with precision.scope():
            u = model._local(precision, eta, has_axis, extra)
            return precision.deliver(_losses(likelihood, u, precision.cast(y)))

    def mean(self, eta: ArrayLike, **extra: ArrayLike) -> Array:
        """Means, or class probabilities, over any leading dimensions."""
        model, has_axis = self._reading(np.shape(eta))
        precision, likelihood = model.prepare(eta, extra)
        with precision.scope():
            u = model._local(precision, eta, has_axis, extra)
            return precision.deliver(_means(likelihood, u))

    def _reading(
        self, eta_shape: tuple[int, ...], y_shape: tuple[int, ...] | None = None
    ) -> tuple["Model", bool]:
        """The form that η is meant for, and whether its last axis runs over predictors."""
        if self.predictors > 1:
            return self.taking(eta_shape[-1:]), True
        # A two-class softmax takes a scalar, one logit or two.
        has_axis = bool(self.symmetric) and eta_shape != y_shape and eta_shape[-1:] in [(1,), (2,)]
        return self.taking(eta_shape[-1:]) if has_axis else self, has_axis

    def taking(self, eta_shape: tuple[int, ...]) -> "Model":
        """The symmetric form, if η has its length, and otherwise the model itself."""
        symmetric = self.symmetric
        return symmetric if symmetric and eta_shape == (symmetric.predictors,) else self

    def encode(self, y: Labelled) -> Labelled | Array:
        """Class labels as their positions, NaN for an unknown one. Other responses pass."""
        if self.classes is None or self.classes == tuple(range(len(self.classes))):
            return y
        xp = namespace(y)
        y = xp.asarray(y)
        codes = xp.full(y.shape, np.nan, np.float32)
        for code, label in enumerate(self.classes):
            codes = xp.where(y == label, code, codes)
        return codes

    def prepare(self, *data: PyTree, settings: PyTree = ()) -> tuple[Precision, Likelihood]:
        """The precision of a call on `data`, and the model traced for it."""
        if not self.pure and not is_traced(data, settings):
            # Only a trace shows whether the functions close over a tracer.
            precision = precision_of(*data)
            likelihood = self.traced(precision)
            if not is_traced(likelihood):
                return precision, likelihood
            settings = likelihood
        precision = precision_of(*data, settings=settings)
        return precision, self.traced(precision)

    def traced(self, precision: Precision = HOST) -> Likelihood:
        """The model's functions as they stand now, in one float type."""
        x64 = jax.enable_x64.value if precision.traced else precision.dtype == np.float64
        likelihood = (_kept_trace if self.pure else stage)(self, precision.dtype, x64)
        if precision.on_host:
            return likelihood if self.pure else to_numpy(likelihood)
        if precision.spread is None:
            return likelihood
        with precision.scope():  # the functions may close over arrays on another mesh
            return precision.adopt(likelihood)

    def _local(
        self, precision: Precision, eta: ArrayLike, has_axis: bool, extra: Mapping[str, ArrayLike]
    ) -> Array:
        """η and the extras joined along a last axis."""
        eta = precision.cast(eta)
        eta = eta if has_axis else eta[..., None]
        if eta.shape[-1:] != (self.predictors,):
            raise ValueError(f"eta must end in an axis of {self.predictors}, not be {eta.shape}")
        flat = self.flat_extra(precision, extra)
        return join(eta, namespace(flat).broadcast_to(flat, eta.shape[:-1] + flat.shape))

    def flat_extra(self, precision: Precision, extra: Mapping[str, ArrayLike] | None) -> Array:
        """The named extras as one vector, checked against what the model declares."""
        given = {name: np.shape(value) for name, value in (extra or {}).items()}
        if given != dict(self.form.extra_shapes):
            raise ValueError(
                f"extra must have the names and shapes {dict(self.form.extra_shapes)}, not {given}"
            )
        if not extra:
            return np.zeros(0, precision.dtype)
        return join(*(precision.cast(extra[name]).ravel() for name in self.extra))


def as_model(model: Model | Function) -> Model:
    """A bare `nll(eta, y)` serves wherever a model does."""
    return model if isinstance(model, Model) else Model(model)


@compiled_for_jax
def _means(likelihood: Likelihood, u: Array) -> Array:
    flat = likelihood.over_rows(derived.mean, u.reshape(-1, u.shape[-1]).T)
    return namespace(flat).moveaxis(flat, -1, 0).reshape(u.shape[:-1] + flat.shape[:-1])


@compiled_for_jax
def _losses(likelihood: Likelihood, u: Array, y: Array) -> Array:
    # Each row is a batch of its own, so that the leading dimensions broadcast.
    u, y = u[..., None], y[..., None]
    invalid = namespace(y).where(likelihood.allows(y), 1, np.nan).astype(y.dtype)
    return (likelihood.derivatives(u, y, 0).loss * invalid)[..., 0]


def class_labels(classes: int | Sequence[Hashable]) -> tuple[Hashable, ...]:
    """The labels of a number of classes, or the given labels as plain Python values."""
    if not isinstance(classes, int | np.integer) and (
        isinstance(classes, str) or not hasattr(classes, "__len__")
    ):
        raise ValueError(f"classes must be a whole number or a list of labels, not {classes!r}")
    listed = range(classes) if isinstance(classes, int | np.integer) else classes
    labels = tuple(x.item() if isinstance(x, np.generic | jax.Array) else x for x in listed)
    if len(labels) < 2 or len(set(labels)) < len(labels):
        raise ValueError(f"classes must be at least two different labels, not {list(labels)}")
    return labels


_kept_trace = lru_cache(maxsize=256)(stage)
